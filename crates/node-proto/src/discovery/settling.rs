//! Decides when a new node has met all the members that were there at its start.

use std::time::Duration;

use super::Change;
use super::local::LocalNode;
use super::peer::{Peer, State};
use super::peers::Peers;
use super::search::Search;
use super::timers::Timer;

/// By this age, a node has had answers from the others on its subnet, including those that started
/// with it.
pub(crate) const DISCOVERY: Duration = Duration::from_millis(300);
/// A node that never stops meeting new members counts as settled at this age.
const LATEST: Duration = Duration::from_secs(30);
const CHECK_PERIOD: Duration = Duration::from_millis(10);
/// The last new member has this long, and two round trips, to name further members.
const QUIET: Duration = Duration::from_millis(100);

/// Reports [`Change::Settled`], or else schedules another check.
pub(super) fn check(search: &Search, liveness: Duration, peers: &Peers, local: &mut LocalNode) {
    let is_pending = |peer: &Peer| match peer.state {
        State::Unverified => true,
        State::Alive => peer.listed.is_none() || peer.version < peer.newest_when_met,
        State::Down(_) | State::Left(_) => false,
    };
    let round_trip = peers.iter().map(|(_, peer)| peer.round_trip).max().unwrap_or_default();
    let is_busy = peers.iter().any(|(_, peer)| is_pending(peer))
        || peers.last_joined.is_some_and(|joined| local.now < joined + QUIET + 2 * round_trip)
        || (search.awaits_seeds() && local.age() < liveness);
    if is_busy && local.age() < LATEST {
        local.schedule(CHECK_PERIOD, Timer::Settle);
    } else {
        local.changes.push_back(Change::Settled);
    }
}
