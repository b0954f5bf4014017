//! The messages and gaps that are about to go to the plain subscribers.

use std::mem;

use fanwire_socket::inner::PeerSender;
use fanwire_zmtp::{Gap, Gaps};

/// Messages go in batches of up to this size.
const BATCH: usize = 256 * 1024;

#[derive(Debug)]
pub(super) struct Batch {
    pub(super) sender: PeerSender,
    frames: Vec<u8>,
    messages: usize,
    /// The messages that are missing after `frames`. A node that dies leaves a gap for each of its
    /// topics, and plain subscribers need only the sum of those.
    gaps: Gaps,
}

impl Batch {
    pub(super) fn new(sender: PeerSender) -> Self {
        Self { sender, frames: Vec::new(), messages: 0, gaps: Gaps::NONE }
    }

    /// Adds one message, which `write` appends to the buffer.
    #[inline]
    pub(super) fn put(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        if !self.gaps.is_empty() {
            self.flush();
        }
        write(&mut self.frames);
        self.messages += 1;
        if self.frames.len() >= BATCH {
            self.flush();
        }
    }

    pub(super) fn put_gap(&mut self, gap: Gap) {
        self.gaps.add(gap);
    }

    pub(super) fn flush(&mut self) {
        if self.messages > 0 {
            // The frames are copied because a queue is charged only for the messages, and must not
            // keep spare capacity alive.
            self.sender.publish(self.frames.clone().into(), mem::take(&mut self.messages));
            self.frames.clear();
            self.frames.shrink_to(2 * BATCH);
        }
        for gap in self.gaps.by_ref() {
            self.sender.publish_gap(gap);
        }
    }
}
