//! Hands messages and gaps to the program.
//!
//! The node writes what arrives into a `block`, and gives whole blocks to a receiver's `queue`. The
//! `reader` takes a block at a time, so neither side locks or allocates for a single message. While
//! a reader is behind, its queue sorts the waiting messages by topic, in the `backlog`. Kept values
//! wait separately, in the `snapshot`.

mod backlog;
mod block;
mod chain;
mod message;
mod name;
mod queue;
mod reader;
mod snapshot;

pub use crate::loss::Loss;
pub(crate) use block::{Block, Blocks};
pub(crate) use message::Label;
pub use message::{Delivery, TopicGap, TopicMessage};
pub(crate) use name::{Name, OwnedName};
pub(crate) use queue::{Producer, Queue};
pub use reader::Reader;
