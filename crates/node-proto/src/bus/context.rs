//! What all parts of the bus share.

use std::collections::BTreeMap;
use std::task::Waker;
use std::time::Instant;

use super::post::Post;
use crate::NodeId;
use crate::discovery::Member;

#[derive(Debug)]
pub(super) struct Context {
    pub(super) post: Post,
    /// The members. The node itself is one of them.
    pub(super) members: BTreeMap<NodeId, Member>,
    /// Whether the node has had the time to hear of all members that concern it.
    pub(super) is_informed: bool,
    /// These are the program's code, so they are woken only after the bus has been unlocked.
    pub(super) wakers: Vec<Waker>,
    pub(super) now: Instant,
}

/// Remembers who is to be woken, if anybody is.
pub(super) fn remember(slot: &mut Option<Waker>, waker: Option<&Waker>) {
    match (slot, waker) {
        (Some(known), Some(waker)) => known.clone_from(waker),
        (slot, waker) => *slot = waker.cloned(),
    }
}
