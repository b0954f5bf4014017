//! The members, as the brokers tell of them. One that any broker lists is present.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fanwire_socket::Reason;
use smallvec::SmallVec;

use crate::NodeId;
use crate::discovery::Member;
use crate::protocol::ConnId;
use crate::protocol::relay::{Keep, MAX_CLIENTS, Parting};
use crate::publisher::CONNECTING;
use crate::wire::Position;

/// A member whose last connection has ended has this long to make another.
const RETURNING: Duration = Duration::from_secs(2);
/// All that a broker can have, and as many again that are missing.
const MAX_MEMBERS: usize = 2 * MAX_CLIENTS;

#[derive(Debug, Default)]
pub(super) struct Roster {
    entries: BTreeMap<NodeId, Entry>,
    /// Those that no broker lists, and when each is given up.
    missing: BTreeMap<NodeId, Instant>,
    /// Where the last run of kept values that was not taken from each broker ends.
    passed_over: BTreeMap<ConnId, (NodeId, Position)>,
}

#[derive(Debug)]
pub(super) struct Entry {
    pub(super) member: Member,
    version: u64,
    pub(super) brokers: SmallVec<[ConnId; 3]>,
    pub(super) has_said_goodbye: bool,
}

impl Roster {
    pub(super) fn get(&self, node: NodeId) -> Option<&Entry> {
        self.entries.get(&node)
    }

    /// The number of members and of their topics.
    pub(super) fn size(&self) -> usize {
        self.entries.values().map(|entry| entry.member.record.published.len() + 1).sum()
    }

    pub(super) fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.entries.keys().copied()
    }

    /// Whether to take values that a broker has kept. While some broker has the publisher, that serves its
    /// own last values. If it goes in the middle of them, their rest must not pass for all.
    pub(super) fn takes_kept(&mut self, conn: ConnId, keep: &Keep<'_>) -> bool {
        let publisher = keep.publisher;
        let is_rest = self.passed_over.remove(&conn) == Some((publisher, keep.start));
        let is_refused =
            is_rest || self.get(publisher).is_some_and(|entry| !entry.brokers.is_empty());
        self.passed_over
            .extend(is_refused.then(|| (conn, (publisher, (keep.start.0, keep.end())))));
        !is_refused
    }

    /// Returns whether this is news, or nothing if there are too many. One broker may be behind another.
    pub(super) fn on_member(&mut self, conn: ConnId, member: Member, version: u64) -> Option<bool> {
        self.missing.remove(&member.id);
        let Some(entry) = self.entries.get_mut(&member.id) else {
            (self.entries.len() < MAX_MEMBERS).then_some(())?;
            let brokers = SmallVec::from_iter([conn]);
            self.entries
                .insert(member.id, Entry { member, version, brokers, has_said_goodbye: false });
            return Some(true);
        };
        if !entry.brokers.contains(&conn) {
            entry.brokers.push(conn);
        }
        let is_newer = entry.version < version;
        if is_newer {
            (entry.member, entry.version) = (member, version);
        }
        Some(is_newer)
    }

    pub(super) fn on_gone(&mut self, conn: ConnId, node: NodeId, parting: Parting, now: Instant) {
        let Some(entry) = self.entries.get_mut(&node) else { return };
        entry.has_said_goodbye |= parting == Parting::Goodbye;
        let patience = if parting == Parting::Break { RETURNING } else { Duration::ZERO };
        self.missing.extend(entry.strike(conn, now, patience).map(|deadline| (node, deadline)));
    }

    /// Returns the members that the broker had.
    pub(super) fn on_disconnect(&mut self, conn: ConnId, now: Instant) -> Vec<NodeId> {
        self.passed_over.remove(&conn);
        let listed = self.entries.iter_mut().filter(|(_, entry)| entry.brokers.contains(&conn));
        let strike = |(&node, entry): (_, &mut Entry)| {
            self.missing
                .extend(entry.strike(conn, now, CONNECTING).map(|deadline| (node, deadline)));
            node
        };
        listed.map(strike).collect()
    }

    /// There is a broker again, which the missing have yet to find.
    pub(super) fn renew(&mut self, now: Instant) {
        self.missing.values_mut().for_each(|deadline| *deadline = now + CONNECTING);
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.missing.values().min().copied()
    }

    pub(super) fn expire(&mut self, now: Instant) -> Vec<(NodeId, Reason)> {
        let expired = self.missing.extract_if(.., |_, deadline| *deadline <= now);
        let remove = |(node, _)| {
            let is_closed = self.entries.remove(&node).is_some_and(|entry| entry.has_said_goodbye);
            (node, if is_closed { Reason::Closed } else { Reason::TimedOut })
        };
        expired.map(remove).collect()
    }
}

impl Entry {
    /// Returns when the member is given up, if that was its last broker.
    fn strike(&mut self, conn: ConnId, now: Instant, patience: Duration) -> Option<Instant> {
        self.brokers.retain(|other| *other != conn);
        self.brokers.is_empty().then(|| if self.has_said_goodbye { now } else { now + patience })
    }
}
