//! What is on its way to the nodes: gathered for a turn, and bounded for each.

use std::fmt::Debug;

use fanwire_zmtp::frame::MAX_HEADER;
use foldhash::HashMap;

use super::Limits;
use crate::protocol::relay::Message;
use crate::protocol::{BATCH, ConnId, seal};

/// So much for one node goes at once, while it is in the cache.
const ENOUGH: usize = 64 * 1024;
/// For all nodes together.
const MAX_GATHERED: usize = 1 << 20;
/// What may wait for a node besides its queue and one value: requests, records and short words.
const SLACK: usize = 8 << 20;

/// A broker's connections. Nothing here waits.
pub trait Ports: Debug {
    /// Sends whole frames. None is dropped while the connection lasts.
    fn send(&mut self, conn: ConnId, frames: &[u8]);

    /// The bytes of those that still wait at the broker.
    fn backlog(&self, conn: ConnId) -> usize;

    /// Ends a connection.
    fn expel(&mut self, conn: ConnId, why: &str);

    /// The number of plain subscribers of a topic.
    fn crowd(&self, topic: &str) -> usize;
}

#[derive(Debug)]
pub(super) struct Post<P> {
    pub(super) ports: P,
    gathered: HashMap<ConnId, Vec<u8>>,
    size: usize,
    spare: Vec<u8>,
    limit: usize,
}

impl<P: Ports> Post<P> {
    pub(super) fn new(ports: P, limits: &Limits) -> Self {
        let limit = limits.queue + limits.largest + SLACK;
        Self { ports, gathered: HashMap::default(), size: 0, spare: Vec::new(), limit }
    }

    /// All that waits for a node.
    pub(super) fn load(&self, conn: ConnId) -> usize {
        self.ports.backlog(conn) + self.gathered.get(&conn).map_or(0, Vec::len)
    }

    /// A full queue is no reason to refuse one, or a publisher that reads slowly would lose its subscribers.
    pub(super) fn has_room_for_request(&self, conn: ConnId, len: usize) -> bool {
        len <= SLACK / 2 && self.load(conn) + len <= self.limit - SLACK / 2
    }

    pub(super) fn put(&mut self, conn: ConnId, message: Message<'_>) {
        if !self.gathered.contains_key(&conn) && self.ports.backlog(conn) > self.limit {
            return self.ports.expel(conn, "it does not read what it asks for");
        }
        self.put_with(conn, message, []);
    }

    /// The message's last field goes on with these pieces. The caller has looked at the load.
    pub(super) fn put_with<'a>(
        &mut self,
        conn: ConnId,
        message: Message<'_>,
        pieces: impl IntoIterator<Item = &'a [u8]>,
    ) {
        let out = self.gathered.entry(conn).or_insert_with(|| std::mem::take(&mut self.spare));
        let start = out.len();
        message.put(out);
        pieces.into_iter().for_each(|piece| out.extend_from_slice(piece));
        seal(&mut out[start..]);
        self.size += out.len() - start;
        if out.len() >= ENOUGH {
            self.gathered.remove(&conn).into_iter().for_each(|frames| self.send(conn, frames));
        } else if self.size >= MAX_GATHERED {
            self.flush();
        }
    }

    pub(super) fn flush(&mut self) {
        let mut gathered = std::mem::take(&mut self.gathered);
        gathered.drain().for_each(|(conn, frames)| self.send(conn, frames));
        // Emptying takes time in proportion to the room.
        gathered.shrink_to(64);
        self.gathered = gathered;
    }

    fn send(&mut self, conn: ConnId, mut frames: Vec<u8>) {
        self.size -= frames.len();
        self.ports.send(conn, &frames);
        if (self.spare.capacity()..=4 * BATCH + MAX_HEADER).contains(&frames.capacity()) {
            frames.clear();
            self.spare = frames;
        }
    }
}
