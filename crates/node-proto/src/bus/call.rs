//! A **call** is one request of this node's, from its start until the program has taken its outcome.

use std::task::Waker;
use std::time::Instant;

use fanwire_core::Error;
use slab::Slab;

use crate::NodeId;
use crate::delivery::{Label, Name, TopicMessage};
use crate::protocol::record::LARGE;

pub(super) const INDEX_BITS: u32 = 16;
/// The most calls of one node.
pub(super) const MAX_CALLS: usize = 1 << INDEX_BITS;

/// Names a call. Its lowest bits are an index, and the others count the node's calls.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CallId(pub(super) u64);

#[derive(Debug)]
pub(super) struct Call {
    pub(super) id: CallId,
    pub(super) route: usize,
    /// The value and its trailer.
    pub(super) bytes: Vec<u8>,
    pub(super) time: u64,
    pub(super) deadline: Option<Instant>,
    pub(super) retries: u32,
    pub(super) only_server: Option<NodeId>,
    pub(super) stage: Stage,
    pub(super) waker: Option<Waker>,
}

#[derive(Debug)]
pub(super) enum Stage {
    /// The call has waited for a server since this time.
    Waiting(Instant),
    Sent(NodeId),
    Done(Result<Reply, Error>),
}

/// A reply becomes a message only on its caller's thread, which can use the memory of earlier ones again.
#[derive(Debug)]
pub(super) struct Reply {
    pub(super) label: Label,
    pub(super) value: Vec<u8>,
}

impl Reply {
    pub(super) fn into_message(self, topic: &str) -> TopicMessage {
        if self.value.len() < LARGE {
            TopicMessage::small(self.label, Name::Long(topic), &self.value)
        } else {
            TopicMessage::large(self.label, Name::Long(topic), self.value.into())
        }
    }
}

impl CallId {
    pub(super) fn index(self) -> usize {
        self.0 as usize % MAX_CALLS
    }
}

/// Returns the label of a call's request or reply. Its number is that of the calls which the caller had made before.
pub(super) fn label_of(call: u64, sender: NodeId, time: u64) -> Label {
    let sequence = (call >> INDEX_BITS).saturating_sub(1);
    Label { publisher: sender, registration: 0, sequence, time, is_kept: false }
}

pub(super) fn find(calls: &mut Slab<Call>, id: CallId) -> Option<&mut Call> {
    calls.get_mut(id.index()).filter(|call| call.id == id)
}

pub(super) fn is_waiting(calls: &mut Slab<Call>, id: CallId) -> bool {
    matches!(find(calls, id), Some(Call { stage: Stage::Waiting(_), .. }))
}
