//! Telling when a new node has met all the members that it is going to.

use std::time::Duration;

use super::peer::{Peer, State};
use super::{Change, Discovery, Task};

/// By this age, a node has been answered by the others of its subnet, or those that started with it.
pub(crate) const DISCOVERY: Duration = Duration::from_millis(300);
/// A node that never stops meeting new ones counts as settled at this age.
const LATEST: Duration = Duration::from_secs(30);
const PERIOD: Duration = Duration::from_millis(10);
/// The last new member has this long, and two round trips, to name others.
const QUIET: Duration = Duration::from_millis(100);

impl Discovery {
    pub(super) fn settle(&mut self) {
        let age = self.now - self.created;
        let is_pending = |peer: &Peer| match peer.state {
            State::Unverified => true,
            State::Alive => peer.listed.is_none() || peer.version < peer.newest_when_met,
            State::Down(_) | State::Left(_) => false,
        };
        let round_trip = self.peers.values().map(|peer| peer.round_trip).max().unwrap_or_default();
        let is_busy = self.peers.values().any(is_pending)
            || self.met.is_some_and(|met| self.now < met + QUIET + 2 * round_trip)
            || (self.search.awaits_seeds() && age < self.liveness);
        if is_busy && age < LATEST {
            self.schedule(PERIOD, Task::Settle);
        } else {
            self.changes.push_back(Change::Settled);
        }
    }
}
