//! Measurements in which each message has a topic, on plain sockets or between nodes.

mod ends;
mod exchange;
mod names;
mod stream;

pub(super) use ends::{ReceiveTopics, SendTopics};
pub(super) use exchange::Exchange;
pub(super) use names::Topics;
pub(super) use stream::{consume, produce};
