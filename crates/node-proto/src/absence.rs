//! Notices when a node may have missed a publisher altogether, because it was not running or was cut off.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::discovery::Change;
use crate::protocol::farewell::may_return;
use crate::{Config, NodeId};

/// A node whose periodic work is this late has not been running.
const STALL: Duration = Duration::from_secs(1);
/// A recorder in the mesh has a turn this often. If it misses a few, a publisher has had the time to come and go.
const PULSE: Duration = Duration::from_millis(50);
const MISSED_PULSES: u32 = 5;
/// The node remembers this many members that it has given up.
const MAX_GIVEN_UP: usize = 64;

/// A time in which a publisher may have come and gone unseen.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Absence {
    /// When it began at the earliest.
    pub since: Instant,
    /// When it ended.
    pub until: Instant,
    /// The node was not running for a second or more. Otherwise it has only paused, or has lost touch with others that
    /// may have been away themselves.
    pub was_stalled: bool,
}

#[derive(Debug)]
pub(crate) struct Absences {
    liveness: Duration,
    /// Whether the node is a recorder in the mesh. A broker keeps a publisher waiting for a recorder that only pauses.
    has_pulse: bool,
    /// When the node was last known to run.
    ran: Instant,
    /// The members of the mesh that have been given up, each with the time of that.
    given_up: VecDeque<(NodeId, Instant)>,
    /// Whether the node has a broker, and otherwise when it lost its last one.
    has_broker: bool,
    lost_broker: Option<Instant>,
    /// All absences that have not been taken, as one.
    pub(crate) untaken: Option<Absence>,
}

impl Absence {
    /// Returns one absence that covers both.
    #[must_use]
    pub fn join(self, earlier: Option<Self>) -> Self {
        let earlier = earlier.unwrap_or(self);
        let was_stalled = self.was_stalled || earlier.was_stalled;
        Self { since: self.since.min(earlier.since), until: self.until, was_stalled }
    }
}

impl Absences {
    pub(crate) fn new(config: &Config, now: Instant) -> Self {
        Self {
            liveness: config.liveness,
            has_pulse: config.is_patient && !config.uses_brokers,
            ran: now,
            given_up: VecDeque::new(),
            has_broker: false,
            lost_broker: None,
            untaken: None,
        }
    }

    /// Returns when [`Self::check_stall`] is due.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.has_pulse.then(|| self.ran + PULSE)
    }

    /// Returns whether the node has stalled, given that its periodic work was `due` at a time.
    pub(crate) fn check_stall(&mut self, due: Instant, now: Instant) -> bool {
        let was_stalled = now > due + STALL;
        if was_stalled || (self.has_pulse && now > self.ran + MISSED_PULSES * PULSE) {
            self.add(self.ran, now, was_stalled);
        }
        self.ran = now;
        was_stalled
    }

    /// Follows the members of the mesh. One that was given up and comes back shows that the network was divided.
    pub(crate) fn on_change(&mut self, change: &Change, now: Instant) {
        match change {
            Change::Absent(node, reason) if may_return(reason) => {
                self.given_up.truncate(MAX_GIVEN_UP - 1);
                self.given_up.push_front((*node, now));
            }
            Change::Present(member) => {
                let index = self.given_up.iter().position(|&(node, _)| node == member.id);
                if let Some((_, lost)) = index.and_then(|index| self.given_up.remove(index)) {
                    self.add_silence(lost, now);
                }
            }
            _ => {}
        }
    }

    /// Follows whether the node has any broker.
    pub(crate) fn on_brokers(&mut self, has_broker: bool, now: Instant) {
        let had_broker = std::mem::replace(&mut self.has_broker, has_broker);
        if had_broker && !has_broker {
            self.lost_broker = Some(now);
        } else if let Some(lost) = self.lost_broker.take_if(|_| has_broker) {
            self.add_silence(lost, now);
        }
    }

    /// A silence has begun up to a liveness time before it was `noticed`.
    fn add_silence(&mut self, noticed: Instant, now: Instant) {
        let was_stalled = false;
        self.add(noticed.checked_sub(self.liveness).unwrap_or(noticed), now, was_stalled);
    }

    fn add(&mut self, since: Instant, until: Instant, was_stalled: bool) {
        self.untaken = Some(Absence { since, until, was_stalled }.join(self.untaken));
    }
}
