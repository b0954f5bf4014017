//! The messages that a caller takes out of an inbox at once.

use std::sync::Arc;

use bytes::Bytes;
use fanwire_core::PeerId;
use fanwire_zmtp::Gaps;

use super::origin::Origin;
use crate::keys::InboxKey;

/// Some of one peer's messages, which the caller reads without the socket's lock. Their inbox hands out no
/// further batch until this one is returned.
#[derive(Debug)]
pub struct ReceiveBatch {
    /// The inbox that the batch came from.
    pub(super) inbox: Option<InboxKey>,
    /// The peer that sent the messages.
    pub peer: PeerId,
    /// Their connection, if they came over one.
    pub origin: Option<Arc<Origin>>,
    /// What is missing before the messages.
    pub gaps: Gaps,
    /// The messages, as ZMTP frames.
    pub frames: Bytes,
    /// The bytes of `frames` that have been read.
    pub read: usize,
    /// The number of messages in `frames`.
    pub messages: usize,
    /// The memory that `frames` keeps alive.
    pub pinned: usize,
}

impl Default for ReceiveBatch {
    fn default() -> Self {
        Self {
            inbox: None,
            peer: PeerId::NONE,
            origin: None,
            gaps: Gaps::NONE,
            frames: Bytes::new(),
            read: 0,
            messages: 0,
            pinned: 0,
        }
    }
}

impl ReceiveBatch {
    /// Whether all of its messages and gaps have been read.
    #[inline]
    pub fn is_spent(&self) -> bool {
        self.read == self.frames.len() && self.gaps.is_empty()
    }
}
