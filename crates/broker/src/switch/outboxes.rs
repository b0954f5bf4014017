//! The frames that are on their way to the nodes. They are gathered for one turn, and bounded for
//! each node.

use std::fmt::Debug;
use std::mem;

use bytes::Bytes;
use fanwire_node_proto::protocol::relay::Message;
use fanwire_node_proto::protocol::{BATCH, ConnId, seal, seal_with_tail};
use fanwire_zmtp::frame::MAX_HEADER;
use foldhash::HashMap;

use super::Limits;

/// A node's frames are sent as soon as they reach this size, while they are still in the cache.
const SEND_AT: usize = 64 * 1024;
/// All frames are sent once those of all nodes together reach this size.
const MAX_GATHERED: usize = 1 << 20;
/// Requests, records and control messages may take this much on top of a node's queue and one
/// value.
const SLACK: usize = 8 << 20;

/// A broker's connections. None of these methods waits.
pub trait Ports: Debug {
    /// Sends whole frames. None is dropped while the connection lasts.
    fn send(&mut self, conn: ConnId, frames: &[u8]);

    /// Like [`Self::send`], for frames whose last one ends with `tail`. That should not be copied.
    fn send_with_tail(&mut self, conn: ConnId, head: &[u8], tail: &Bytes) {
        self.send(conn, &[head, tail].concat());
    }

    /// Returns the bytes that have been sent on a connection and still wait at the broker.
    fn backlog(&self, conn: ConnId) -> usize;

    /// Ends a connection.
    fn expel(&mut self, conn: ConnId, why: &str);

    /// Returns the number of plain subscribers of a topic.
    fn plain_subscribers(&self, topic: &str) -> usize;
}

#[derive(Debug)]
pub(super) struct Outboxes<P> {
    pub(super) ports: P,
    gathered: HashMap<ConnId, Vec<u8>>,
    gathered_bytes: usize,
    /// An empty buffer that is kept for reuse.
    spare: Vec<u8>,
    /// A node gets no more batches while more than this waits for it.
    queue_limit: usize,
    /// A node is expelled when more than this waits for it.
    hard_limit: usize,
}

impl<P: Ports> Outboxes<P> {
    pub(super) fn new(ports: P, limits: &Limits) -> Self {
        Self {
            ports,
            gathered: HashMap::default(),
            gathered_bytes: 0,
            spare: Vec::new(),
            queue_limit: limits.queue,
            hard_limit: limits.queue + limits.largest + SLACK,
        }
    }

    /// Returns all the bytes that wait for a node.
    pub(super) fn load(&self, conn: ConnId) -> usize {
        self.ports.backlog(conn) + self.gathered.get(&conn).map_or(0, Vec::len)
    }

    /// Whether a node's queue is within its limit.
    pub(super) fn has_room(&self, conn: ConnId) -> bool {
        self.load(conn) <= self.queue_limit
    }

    /// Whether a node's queue is at most half full.
    pub(super) fn is_idle(&self, conn: ConnId) -> bool {
        self.load(conn) <= self.queue_limit / 2
    }

    /// Whether a request of `len` bytes can be forwarded. A full queue still takes requests, or a
    /// publisher that reads slowly would lose its subscribers.
    pub(super) fn has_room_for_request(&self, conn: ConnId, len: usize) -> bool {
        len <= SLACK / 2 && self.load(conn) + len <= self.hard_limit - SLACK / 2
    }

    /// Queues a message, or expels the node if far too much waits for it.
    pub(super) fn put(&mut self, conn: ConnId, message: Message<'_>) {
        if !self.gathered.contains_key(&conn) && self.ports.backlog(conn) > self.hard_limit {
            self.ports.expel(conn, "it does not read what it asks for");
            return;
        }
        self.put_with(conn, message, []);
    }

    /// Queues a message that can be done without, unless the node's queue is more than half full.
    pub(super) fn put_if_idle(&mut self, conn: ConnId, message: Message<'_>) {
        if self.is_idle(conn) {
            self.put(conn, message);
        }
    }

    /// Queues a message with `pieces` appended to its last field. The caller must have checked that
    /// there is room.
    pub(super) fn put_with<'a>(
        &mut self,
        conn: ConnId,
        message: Message<'_>,
        pieces: impl IntoIterator<Item = &'a [u8]>,
    ) {
        let out = self.gathered.entry(conn).or_insert_with(|| mem::take(&mut self.spare));
        let start = out.len();
        message.put(out);
        for piece in pieces {
            out.extend_from_slice(piece);
        }
        seal(&mut out[start..]);
        self.gathered_bytes += out.len() - start;
        if out.len() >= SEND_AT
            && let Some(frames) = self.gathered.remove(&conn)
        {
            self.send(conn, frames);
        } else if self.gathered_bytes >= MAX_GATHERED {
            self.flush();
        }
    }

    /// Like [`Self::put_with`], but the message ends with `tail`, and is sent at once.
    pub(super) fn send_with_tail<'a>(
        &mut self,
        conn: ConnId,
        message: Message<'_>,
        pieces: impl IntoIterator<Item = &'a [u8]>,
        tail: &Bytes,
    ) {
        let mut out = self.gathered.remove(&conn).unwrap_or_default();
        let start = out.len();
        self.gathered_bytes -= start;
        message.put(&mut out);
        pieces.into_iter().for_each(|piece| out.extend_from_slice(piece));
        seal_with_tail(&mut out[start..], tail.len());
        self.ports.send_with_tail(conn, &out, tail);
    }

    pub(super) fn flush(&mut self) {
        let mut gathered = mem::take(&mut self.gathered);
        for (conn, frames) in gathered.drain() {
            self.send(conn, frames);
        }
        // Draining a map takes time in proportion to its capacity.
        gathered.shrink_to(64);
        self.gathered = gathered;
    }

    fn send(&mut self, conn: ConnId, mut frames: Vec<u8>) {
        self.gathered_bytes -= frames.len();
        self.ports.send(conn, &frames);
        if (self.spare.capacity()..=4 * BATCH + MAX_HEADER).contains(&frames.capacity()) {
            frames.clear();
            self.spare = frames;
        }
    }
}
