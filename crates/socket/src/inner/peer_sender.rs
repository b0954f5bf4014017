//! Sockets as nodes and brokers use them: one thread receives, and any thread sends, to one peer or to all.

use std::sync::Arc;

use bytes::Bytes;
use fanwire_zmtp::Gap;

use super::AnySocket;
use crate::driver::Shared;
use crate::{Message, PeerId};

/// Sends on a socket from any thread, at once and without waiting.
#[derive(Debug, Clone)]
pub struct PeerSender(Arc<Shared>);

impl PeerSender {
    /// A way to send on `socket`.
    pub fn of(socket: &AnySocket) -> Self {
        Self(Arc::clone(&socket.handle.shared))
    }

    /// Sends whole messages, given as frames, to one peer. No queue drops them, so the caller bounds what
    /// is on its way. Returns whether the peer is still there.
    pub fn send_to(&self, peer: PeerId, frames: &[u8]) -> bool {
        self.0.lock().is_ok_and(|mut driver| driver.routing().peers.send_past_queue(peer, frames))
    }

    /// With several I/O threads, those wait for this call.
    pub fn flush(&self) {
        drop(self.0.lock().map(|mut driver| driver.routing().peers.flush()));
    }

    /// The bytes of those that still wait for a peer in this process.
    pub fn backlog(&self, peer: PeerId) -> usize {
        self.0.lock().map_or(0, |driver| driver.core.peers().backlog(peer))
    }

    /// Publishes messages, given as frames, under the socket's overflow policy.
    pub fn publish(&self, frames: Bytes, messages: usize) {
        drop(
            self.0
                .lock()
                .map(|mut driver| driver.routing().send_frames(&frames, messages, frames.len())),
        );
    }

    /// Tells the subscribers of a gap in what is being forwarded to them. A count becomes an upper bound.
    pub fn publish_gap(&self, gap: Gap) {
        drop(self.0.lock().map(|mut driver| driver.routing().forward_gap(gap)));
    }

    /// Whether a publisher is connected to this two-way socket.
    pub fn has_publishers(&self) -> bool {
        self.0.lock().is_ok_and(|mut driver| driver.routing().has_publishers())
    }

    /// Whether every peer's queue has room for `len` bytes.
    pub fn has_room(&self, len: usize) -> bool {
        self.0.lock().is_ok_and(|driver| driver.core.peers().all_have_room(len))
    }

    /// The number of peers with a prefix of `topic`.
    pub fn subscribers(&self, topic: &[u8]) -> usize {
        self.0.lock().map_or(0, |mut driver| driver.routing().count_recipients(topic))
    }

    /// Drops a peer.
    pub fn expel(&self, peer: PeerId, why: &str) {
        drop(self.0.lock().map(|mut driver| driver.routing().peers.expel(peer, why.into())));
    }
}

/// A message as it is on the wire.
#[inline]
pub fn frames_of<'a>(message: &Message<'a>) -> &'a [u8] {
    message.framed.bytes
}

/// A gap as it is on the wire.
pub fn size_of_gap(gap: crate::Gap) -> Gap {
    gap.size
}
