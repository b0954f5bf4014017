//! What the C library needs in order to behave like libzmq, what a node needs for its links, and
//! what the doctor needs. None of it is in Fanwire's stable API.

mod control;
mod event_queue;
pub mod inspect;
mod links;

pub use crate::options::quirks::{Hook, Notice, Prepare, Quirks, Screen, Spell, Tap};
pub use crate::transport::mark;
pub use control::WeakSocket;
pub use event_queue::EventQueue;
pub use fanwire_zmtp::{Mechanism, PingPlan, Properties, ProtocolError, SocketType};
pub use links::{PeerSender, frames_of, size_of_gap};

pub use crate::engine::Burst;
pub use crate::handle::{Moderation, TimeSlice};
pub use crate::message::Origin;
pub use crate::monitor::next_within;
pub use crate::sockets::{AnySocket, Lent};

/// Whether a socket of this user, in this network namespace, is bound to an `shm://` endpoint.
pub fn is_shared(endpoint: &crate::Endpoint) -> bool {
    matches!(endpoint.target(), fanwire_core::endpoint::Target::Shm(name) if crate::transport::shm::is_bound(name))
}

/// The calling thread is about to wait for something else than a socket. It must hold no socket's lock.
pub fn about_to_wait() {
    crate::handle::thread::pause();
}
