//! The program behind a receiver, which checks all that it is given.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use fanwire_pgm::{Departure, InboxState, Interest, PacketError, Sink, SourceId, SourceStats, Tsi};
use fanwire_zmtp::{Gap, Limits};

use crate::zmtp::checked_messages;

pub(super) const LIMITS: Limits = Limits { message: 4000, parts: 4, command: 0 };

pub(super) struct Program {
    /// Nothing forged can reach it, so each message must be one that was sent, in its place.
    is_unforged: bool,
    pub(super) has_room: bool,
    pub(super) outbox: Vec<(SocketAddr, Vec<u8>)>,
    prefix: Vec<u8>,
    interest: Interest,
    lost: u64,
    sources: BTreeMap<SourceId, Place>,
}

/// The lowest number that a source's next message can have, and whether it must have exactly that one.
#[derive(Default)]
struct Place {
    next: u64,
    is_known: bool,
}

/// Makes a message that starts with its number, from which the rest follows.
pub(super) fn message(number: u64, parts: usize, len: usize) -> Vec<Vec<u8>> {
    vec![[&number.to_be_bytes()[..], &vec![number as u8; len]].concat(); parts]
}

impl Program {
    pub(super) fn new(is_unforged: bool) -> Self {
        Self {
            is_unforged,
            has_room: true,
            outbox: Vec::new(),
            prefix: Vec::new(),
            interest: Interest::default(),
            lost: 0,
            sources: BTreeMap::new(),
        }
    }

    pub(super) fn restart(&mut self) {
        self.sources.clear();
    }

    pub(super) fn want(&mut self, prefix: &[u8]) {
        self.interest = Interest::covering(prefix.split(|&byte| byte < 8).map(Vec::from).collect());
        self.prefix = prefix.into();
    }

    fn place(&mut self, id: SourceId) -> &mut Place {
        self.sources.get_mut(&id).expect("the source has joined, and has not left")
    }
}

impl Sink for Program {
    fn joined(&mut self, id: SourceId, _: IpAddr, _: Tsi, _: bool) {
        assert!(self.sources.insert(id, Place::default()).is_none());
    }

    fn has_room(&self, _: SourceId) -> bool {
        self.has_room
    }

    fn messages(&mut self, id: SourceId, frames: &[u8], count: usize) {
        let is_unforged = self.is_unforged;
        let place = self.place(id);
        for parts in checked_messages(frames, count, LIMITS).into_iter().filter(|_| is_unforged) {
            let number = u64::from_be_bytes(*parts[0].first_chunk().unwrap());
            assert!(parts == message(number, parts.len(), parts[0].len() - 8));
            assert!(number >= place.next, "message {number} has come again");
            assert!(number == place.next || !place.is_known, "{number} follows a silent loss");
            *place = Place { next: number + 1, is_known: true };
        }
    }

    fn gap(&mut self, id: SourceId, gap: Gap) {
        self.lost = self.lost.saturating_add(gap.count().unwrap_or(0));
        let place = self.place(id);
        match gap.count().filter(|_| place.is_known) {
            Some(count) => place.next += count,
            None => place.is_known = false,
        }
    }

    fn malformed(&mut self, id: SourceId) {
        self.place(id);
    }

    fn left(&mut self, id: SourceId, _: SourceStats, _: Departure) {
        assert!(self.sources.remove(&id).is_some(), "a source has left twice");
    }

    fn backlog(&self, _: SourceId) -> InboxState {
        InboxState { lost: self.lost, queued: 0 }
    }

    fn wants(&self, topic: &[u8]) -> bool {
        topic.is_empty() || topic.starts_with(&self.prefix)
    }

    fn interest(&self) -> &Interest {
        &self.interest
    }

    fn refused(&mut self, _: IpAddr, _: PacketError, _: u64) {}

    fn send(&mut self, to: SocketAddr, datagram: &[u8]) {
        self.outbox.push((to, datagram.into()));
    }
}
