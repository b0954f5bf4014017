//! Sockets as nodes and brokers use them: one thread receives, and any thread sends, to one peer or to all.

use std::sync::Arc;

use bytes::Bytes;
use fanwire_engine::payload::{Measured, Size};
use fanwire_sys::lending::Lender;
use fanwire_zmtp::Gap;

use super::AnySocket;
use crate::driver::Shared;
use crate::{Error, Message, Payload, PeerId};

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

    /// Like [`Self::send_to`], for frames whose last one ends with `tail`. That is not copied.
    pub fn send_with_tail(&self, peer: PeerId, head: &[u8], tail: &Bytes) -> bool {
        self.0
            .lock()
            .is_ok_and(|mut driver| driver.routing().peers.send_with_tail(peer, head, tail))
    }

    /// Whether a peer would read `value` where it lies.
    pub fn reads_in_place(&self, peer: PeerId, value: &[u8]) -> bool {
        self.0.lock().is_ok_and(|driver| driver.core.peers().reads_in_place(peer, value))
    }

    /// The source of the socket's large buffers, for a caller that is about to take one.
    pub fn lender(&self) -> Result<Arc<Lender>, Error> {
        self.0.lender()
    }

    /// Publishes one message under the socket's overflow policy, and shares its large parts instead of copying them.
    pub fn publish_large(&self, parts: impl Payload) {
        let message = Measured { size: Size::of(&parts), parts, is_shared: true };
        drop(self.0.lock().map(|mut driver| driver.routing().send(message)));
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

/// A message's first part with no copy, if it is large.
#[inline]
pub fn share_first(message: &Message<'_>) -> Option<Bytes> {
    message.share(message.first())
}
