//! What the C library needs in order to behave like libzmq, what a node needs for its links, and
//! what the doctor needs. None of it is in Fanwire's stable API.

mod control;
mod event_queue;
pub mod inspect;
mod links;

pub use crate::options::quirks::{Hook, Notice, Prepare, Quirks, Screen, Spell, Tap};
pub use crate::options::within;
pub use crate::security::shared_key::cluster_keys;
pub use crate::throttle::{Remark, Throttle};
pub use crate::transport::mark;
pub use control::Remote;
pub use event_queue::EventQueue;
pub use fanwire_zmtp::{Mechanism, PingPlan, Properties, ProtocolError, SocketType};
pub use links::{
    Courier, check_connectable, check_limit, frames_of, peer_id, read_text, refusal, size_of_gap,
    unavailable,
};

pub use crate::engine::Burst;
pub use crate::handle::{Moderation, TimeSlice};
pub use crate::message::Origin;
pub use crate::monitor::next_within;
pub use crate::security::gate::Verdict;
pub use crate::sockets::{AnySocket, Lent};

/// Whether a socket of this user, in this network namespace, is bound to an `shm://` endpoint.
pub fn is_shared(endpoint: &crate::Endpoint) -> bool {
    matches!(endpoint.address(), crate::endpoint::Address::Shm(name) if crate::transport::shm::is_bound(name))
}

/// The calling thread is about to wait for something else than a socket. It must hold no socket's lock.
pub fn about_to_wait() {
    crate::handle::thread::pause();
}
