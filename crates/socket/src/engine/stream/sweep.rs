//! The periodic look at every connection: heartbeats, dead peers, and stalled handshakes and messages.

use std::time::Duration;

use fanwire_zmtp::Command;

use crate::Reason;
use crate::engine::state::connection::{Connection, Phase};
use crate::engine::{Engine, Timer};

/// Each sweep visits every peer, so handshakes that expire within this time share one.
const EXPIRIES: Duration = Duration::from_millis(50);

impl Engine {
    pub(in crate::engine) fn sweep(&mut self) {
        for key in self.peers.iter().map(|(key, _)| key).collect::<Vec<_>>() {
            if self.is_alive(key) && self.answers_pings(key) {
                self.ping(key);
                self.probe_proxy(key);
                self.beat(key, false);
                self.check_overflow(key);
            } else {
                self.doom(key, Reason::TimedOut);
            }
        }
        self.drop_stalled_messages();
        self.review_proxies();
    }

    /// Judges a peer, and arranges the next look.
    fn is_alive(&mut self, key: usize) -> bool {
        let Some(connection) = self.peers[key].connection() else { return true };
        let next = match &mut connection.phase {
            Phase::Connecting { deadline } if *deadline <= self.now => return false,
            Phase::Handshake { deadline, .. } if *deadline <= self.now => {
                // A handshake takes up to three round trips.
                let grace = connection.stream.evidence().grace() * 3 / 2;
                if *deadline + grace <= self.now {
                    return false;
                }
                Some(*deadline + grace)
            }
            Phase::Connecting { deadline } | Phase::Handshake { deadline, .. } => {
                Some((*deadline).max(self.now + EXPIRIES))
            }
            Phase::Open(_) if !connection.stream.is_remote() => None,
            Phase::Open(session) => {
                if session.liveness.is_dead(self.now, || connection.stream.evidence()) {
                    return false;
                }
                session.liveness.check_interval().map(|interval| self.now + interval)
            }
        };
        next.into_iter().for_each(|next| self.timers.by(Timer::Sweep, next));
        true
    }

    fn answers_pings(&mut self, key: usize) -> bool {
        let Some(Connection { phase: Phase::Open(session), stream, .. }) =
            self.peers[key].connection()
        else {
            return true;
        };
        let (heard, unread) = (session.liveness.last_heard(), || stream.evidence().unread);
        !session.pings.as_mut().is_some_and(|pings| pings.is_overdue(self.now, heard, unread))
    }

    /// Sends a PING if one is due, and arranges the next.
    fn ping(&mut self, key: usize) {
        let Some(connection) = self.peers[key].connection() else { return };
        let Some(mut pings) = connection.session_mut().and_then(|session| session.pings) else {
            return;
        };
        let due = pings.take_due(self.now);
        due.into_iter().for_each(|plan| connection.send_ping(plan.ttl));
        // As in libzmq, no answer is due to one that waits behind messages. A Fanwire peer is
        // judged by its heartbeats, which it sends even while it is not reading.
        let awaited = due.is_some() && !connection.is_fanwire();
        self.write(key);
        let Some(connection) = self.peers[key].connection() else { return };
        if awaited && connection.is_idle() {
            pings.sent(self.now);
        }
        self.timers.by(Timer::Sweep, pings.deadline());
        connection.session_mut().into_iter().for_each(|session| session.pings = Some(pings));
    }

    /// Sends a heartbeat if there are drops to report, or if one is due and not `only_for_drops`.
    pub(in crate::engine) fn beat(&mut self, key: usize, only_for_drops: bool) {
        let peer = &mut self.peers[key];
        let dropped = peer.inbox.map_or(0, |inbox| self.inboxes.queue(inbox).dropped());
        let Some(connection) = peer.connection().filter(|connection| connection.is_fanwire())
        else {
            return;
        };
        let periodic = connection.stream.is_remote() && !only_for_drops;
        let Some(session) = connection.session_mut() else { return };
        let due =
            (periodic && session.liveness.take_beat(self.now)) || session.told_dropped != dropped;
        if due && connection.send_sign_of_life(Command::Beat { dropped }) {
            connection.session_mut().into_iter().for_each(|session| session.told_dropped = dropped);
            self.write(key);
        }
    }
}
