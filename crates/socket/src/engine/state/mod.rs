//! What the engine knows of each endpoint and peer. The other modules are steps that act on it.

pub(super) mod attachment;
pub(super) mod cancelled;
pub(super) mod connection;
pub(super) mod dialer;
pub(super) mod member;
pub(super) mod peer;
pub(super) mod reader;
pub(super) mod refusals;
pub(super) mod reporter;
pub(super) mod sender;
pub(super) mod wants;
pub(super) mod wire;
