//! Memory that two processes share.
//!
//! Each `region` is written by one process, and is read-only to all others. `ring` is the protocol on top, and
//! `passing` gets a region to a peer. With those, neither process has to trust the other: a reader only ever copies
//! out of a region, and checks what it has copied.
//!
//! A large value lies in a **slot**, which is a region of its own. A reader that trusts the writer reads it in
//! place (`slot_reader`), and signs a `receipt` when it has finished. The writer (`slot_writer`) uses the slot again
//! only after that.

mod mapping;
mod passing;
mod receipt;
mod region;
mod ring;
mod slot_reader;
pub(crate) mod slot_writer;

pub use passing::{Passed, peek_highest, peer_user, receive, send_descriptor};
pub use receipt::NUMBERS as MAX_SLOTS;
pub use region::{Probe, Region, View};
pub use ring::{Corrupt, HEADER, Pool, Reference, Ring, SlotRecord, Stop, WakeReason};
pub use slot_reader::{RECEIPT_BYTES, SlotReader};
pub use slot_writer::{Slot, SlotWriter};
