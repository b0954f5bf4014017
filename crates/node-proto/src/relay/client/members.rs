//! The members of the cluster, as the brokers report them. A member is present while any broker
//! lists it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fanwire_core::Reason;
use smallvec::SmallVec;

use crate::NodeId;
use crate::config::{LIVENESS, MAX_ROUND_TRIP, connecting_time};
use crate::discovery::{Member, Record};
use crate::encoding::Position;
use crate::protocol::farewell::Farewell;
use crate::protocol::relay::{Departure, Keep, MAX_CLIENTS, Revision};
use crate::protocol::{ConnId, ParseError};

/// A member whose last connection has ended has at least this long to make another.
const RETURNING: Duration = Duration::from_secs(2);
/// The limit allows for all nodes that a broker can have, and as many again that are missing.
const MAX_MEMBERS: usize = 2 * MAX_CLIENTS;
/// This many members are remembered after they have closed.
const MAX_CLOSED: usize = 4096;

#[derive(Debug)]
pub(super) struct MemberList {
    liveness: Duration,
    entries: BTreeMap<NodeId, Entry>,
    /// The members that no broker lists, each with the time at which it is given up.
    missing: BTreeMap<NodeId, Instant>,
    /// The members that have closed, the latest first. A broker that is behind may still list them,
    /// and their streams must not end a second time.
    closed: VecDeque<NodeId>,
    /// For each broker whose last `Keep` was refused, the publisher of that message and the
    /// position after it.
    passed_over: BTreeMap<ConnId, (NodeId, Position)>,
}

#[derive(Debug)]
pub(super) struct Entry {
    pub(super) member: Member,
    version: u64,
    pub(super) brokers: SmallVec<[ConnId; 3]>,
    pub(super) has_said_goodbye: bool,
    /// Why the member is leaving, if its farewell has come.
    reason: Option<Reason>,
}

impl MemberList {
    pub(super) fn new(liveness: Duration) -> Self {
        Self {
            liveness,
            entries: Default::default(),
            missing: Default::default(),
            closed: Default::default(),
            passed_over: Default::default(),
        }
    }

    pub(super) fn get(&self, node: NodeId) -> Option<&Entry> {
        self.entries.get(&node)
    }

    /// Returns the number of members plus the number of their topics.
    pub(super) fn size(&self) -> usize {
        self.entries.values().map(|entry| entry.member.record.published.len() + 1).sum()
    }

    pub(super) fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.entries.keys().copied()
    }

    /// Whether to accept values that a broker has kept. They are refused while any broker lists
    /// their publisher, which then serves them itself. The rest of a refused topic is refused too,
    /// because it must not be mistaken for all of the values.
    pub(super) fn takes_kept(&mut self, conn: ConnId, keep: &Keep<'_>) -> bool {
        let publisher = keep.publisher;
        let is_rest = self.passed_over.remove(&conn) == Some((publisher, keep.start));
        let is_refused =
            is_rest || self.get(publisher).is_some_and(|entry| !entry.brokers.is_empty());
        if is_refused {
            self.passed_over.insert(conn, (publisher, (keep.start.0, keep.end())));
        }
        !is_refused
    }

    /// Applies a revision of a member's record, from a broker that is this `round_trip` away.
    /// Returns the member's previous record, which is empty for a new member. Returns `None` if the
    /// revision is not new, because one broker may be behind another.
    pub(super) fn on_member(
        &mut self,
        (conn, round_trip): (ConnId, Duration),
        node: NodeId,
        revision: Revision<'_>,
    ) -> Result<Option<Arc<Record>>, ParseError> {
        let entry = self.entries.get(&node);
        let Revision { from, to, deltas, .. } = revision;
        if entry.is_none() && self.closed.contains(&node) {
            return Ok(None);
        }
        let record = match entry {
            Some(entry) if entry.version >= to => None,
            Some(entry) if (1..=entry.version).contains(&from) => {
                Some(entry.member.record.after(deltas))
            }
            _ => Some(
                Record::parse(deltas).filter(|_| from == 0 && self.entries.len() < MAX_MEMBERS),
            ),
        };
        let record = record.map(|record| record.ok_or(ParseError::Malformed)).transpose()?;
        self.missing.remove(&node);
        let entry = self.entries.entry(node).or_insert_with(|| {
            let member = Member::without_address(node, Arc::default());
            let brokers = SmallVec::new();
            Entry { member, version: 0, brokers, has_said_goodbye: false, reason: None }
        });
        if !entry.brokers.contains(&conn) {
            entry.brokers.push(conn);
        }
        entry.version = entry.version.max(to);
        entry.member.round_trip = round_trip.min(MAX_ROUND_TRIP) + revision.round_trip;
        Ok(record.map(|record| std::mem::replace(&mut entry.member.record, Arc::new(record))))
    }

    /// Notes that a node has sent its farewell. Returns whether the node is a member.
    pub(super) fn on_farewell(&mut self, node: NodeId, farewell: &Farewell, now: Instant) -> bool {
        if let Some(deadline) = self.missing.get_mut(&node) {
            *deadline = now;
        }
        let Some(entry) = self.entries.get_mut(&node) else { return false };
        entry.has_said_goodbye = true;
        entry.reason = Some(farewell.reason());
        true
    }

    pub(super) fn on_gone(
        &mut self,
        conn: ConnId,
        node: NodeId,
        departure: Departure,
        now: Instant,
    ) {
        let Some(entry) = self.entries.get_mut(&node) else { return };
        entry.has_said_goodbye |= departure == Departure::Goodbye;
        // A broker reports a silence only after the usual liveness time.
        let least = if departure == Departure::Break { RETURNING } else { Duration::ZERO };
        let timeout = least + self.liveness.saturating_sub(LIVENESS) + 6 * entry.member.round_trip;
        if let Some(deadline) = entry.remove_broker(conn, now, timeout) {
            self.missing.insert(node, deadline);
        }
    }

    /// Removes a broker from all members. Returns the members that it listed.
    pub(super) fn on_disconnect(&mut self, conn: ConnId, now: Instant) -> Vec<NodeId> {
        self.passed_over.remove(&conn);
        let mut listed = Vec::new();
        for (&node, entry) in
            self.entries.iter_mut().filter(|(_, entry)| entry.brokers.contains(&conn))
        {
            let timeout = connecting_time(self.liveness, entry.member.round_trip);
            if let Some(deadline) = entry.remove_broker(conn, now, timeout) {
                self.missing.insert(node, deadline);
            }
            listed.push(node);
        }
        listed
    }

    /// Restarts the time of the missing members. This node has reached a broker again, and they
    /// need time to find it too.
    pub(super) fn renew(&mut self, now: Instant) {
        for (node, deadline) in
            self.missing.iter_mut().filter(|(node, _)| !self.entries[node].has_said_goodbye)
        {
            *deadline = now + connecting_time(self.liveness, self.entries[node].member.round_trip);
        }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.missing.values().min().copied()
    }

    /// Removes and returns the members whose time is over. A node that `is_isolated` cannot know
    /// whether the others live, so it removes only those that have said goodbye.
    pub(super) fn expire(&mut self, is_isolated: bool, now: Instant) -> Vec<(Member, Reason)> {
        let is_over = |node: &NodeId, deadline: &mut Instant| {
            *deadline <= now && (!is_isolated || self.entries[node].has_said_goodbye)
        };
        let mut expired = Vec::new();
        for (node, _) in Vec::from_iter(self.missing.extract_if(.., is_over)) {
            let Some(entry) = self.entries.remove(&node) else { continue };
            if entry.has_said_goodbye {
                self.closed.push_front(node);
                self.closed.truncate(MAX_CLOSED);
            }
            let otherwise = if entry.has_said_goodbye { Reason::Closed } else { Reason::TimedOut };
            expired.push((entry.member, entry.reason.unwrap_or(otherwise)));
        }
        expired
    }
}

impl Entry {
    /// Removes a broker. If that was the member's last one, returns when the member is to be given
    /// up.
    fn remove_broker(&mut self, conn: ConnId, now: Instant, timeout: Duration) -> Option<Instant> {
        self.brokers.retain(|other| *other != conn);
        self.brokers.is_empty().then(|| if self.has_said_goodbye { now } else { now + timeout })
    }
}
