//! All of discovery's timers, in one queue.

use std::collections::BTreeMap;
use std::time::Instant;

use super::codec::Identity;
use crate::NodeId;

/// What to do when a timer expires. Timers are never cancelled, so each handler checks whether its
/// timer still applies.
#[derive(Debug)]
pub(super) enum Timer {
    /// Send a beacon.
    Beacon,
    /// Try the seeds, and the addresses of lost members.
    Search,
    /// Check whether the node has met all members that were there at its start.
    Settle,
    /// Send a node a hello, or ask it for the rest of its record.
    Contact(NodeId),
    /// Send a member this node's new record.
    SendRecord(NodeId),
    /// Send the record to all members once more, if it still has this version.
    RepeatRecord(u32),
    /// Compare member lists with this node.
    Compare(NodeId),
    /// Compare member lists with a random member.
    CompareRound,
    /// Suspect the members that have not answered a roll call. SWIM's timers need this token.
    EndRollCall(foca::TimerToken),
    /// Run one of SWIM's own timers.
    Swim(foca::Timer<Identity>),
    /// Tell a member that it is suspected in this incarnation.
    WarnSuspect(Identity, u16),
    /// Report or forget a node that has been down since this time.
    CheckDead(NodeId, Instant),
}

#[derive(Debug, Default)]
pub(super) struct Timers {
    /// The second part of each key keeps timers with the same deadline in the order in which they
    /// were set.
    queue: BTreeMap<(Instant, u64), Timer>,
    count: u64,
}

impl Timers {
    pub(super) fn set(&mut self, due: Instant, timer: Timer) {
        self.count += 1;
        self.queue.insert((due, self.count), timer);
    }

    /// Removes the earliest timer if it has expired, and returns it with its deadline.
    pub(super) fn pop_due(&mut self, now: Instant) -> Option<(Instant, Timer)> {
        let first = self.queue.first_entry().filter(|entry| entry.key().0 <= now)?;
        let ((due, _), timer) = first.remove_entry();
        Some((due, timer))
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.queue.first_key_value().map(|(&(due, _), _)| due)
    }

    #[cfg(test)]
    pub(super) fn len(&self) -> usize {
        self.queue.len()
    }
}
