//! Decides when a peer is dead, and when it is owed a heartbeat.
//!
//! A PING waits behind a full TCP window, so it cannot tell a slow reader from a dead one. Fanwire
//! peers instead send heartbeats unprompted, and count as dead when they fall silent. For libzmq's
//! peers, and for peers that we are not reading, TCP's acknowledgements decide.

use std::time::{Duration, Instant};

use crate::Negotiated;

/// The number of heartbeats and checks in one timeout.
const CHECKS: u32 = 4;
/// TCP is asked about a peer that may be silent at most this many times in one timeout. The limit is
/// needed because one peer with a fast heartbeat can make a socket check all of its peers a hundred
/// times a second.
const TCP_CHECKS: u32 = 16;
/// Every timeout already allows for a round trip of this length.
const USUAL_ROUND_TRIP: Duration = Duration::from_millis(500);
/// A longer round trip extends a timeout by at most this much.
const LONGEST_GRACE: Duration = Duration::from_secs(60);

/// What the transport knows about a peer that has been quiet.
#[derive(Debug, Clone, Copy, Default)]
pub struct Evidence {
    /// Bytes from the peer are waiting, or we have stopped reading. So we have caused the silence
    /// ourselves.
    pub unread: bool,
    /// For how long TCP has been asking its host for an answer in vain.
    pub unanswered: Option<Duration>,
    /// The longest round trip that TCP expects.
    pub round_trip: Duration,
}

impl Evidence {
    /// Returns the time that a long link or a deep queue adds to a timeout.
    pub fn grace(&self) -> Duration {
        (2 * self.round_trip.saturating_sub(USUAL_ROUND_TRIP)).min(LONGEST_GRACE)
    }
}

/// The liveness timers of one connection.
#[derive(Debug)]
pub struct Liveness {
    timeout: Option<Duration>,
    /// After this much silence the peer counts as dead. It is set only if the peer has promised to
    /// send.
    allowed_silence: Option<Duration>,
    /// The promise came from a PING's TTL, and the next traffic fulfils it.
    is_ttl_promise: bool,
    heard: Instant,
    tcp_checked: Instant,
    beat_interval: Option<Duration>,
    beat_sent: Instant,
}

impl Liveness {
    /// Returns the heartbeat interval to ask of a Fanwire peer, given our `timeout`.
    pub fn heartbeat_for(timeout: Duration) -> Duration {
        timeout / CHECKS
    }

    /// Starts the clocks after a handshake.
    pub fn new(timeout: Option<Duration>, negotiated: &Negotiated, now: Instant) -> Self {
        let extension = negotiated.peer.extension;
        Self {
            timeout,
            allowed_silence: extension.and(timeout),
            is_ttl_promise: false,
            heard: now,
            tcp_checked: now,
            beat_interval: extension.and_then(|extension| extension.heartbeat),
            beat_sent: now,
        }
    }

    /// Notes that traffic has come. Any traffic is a sign of life.
    pub fn heard(&mut self, now: Instant) {
        self.heard = now;
        if std::mem::take(&mut self.is_ttl_promise) {
            self.allowed_silence = None;
        }
    }

    /// When the last traffic came.
    pub fn last_heard(&self) -> Instant {
        self.heard
    }

    /// Notes that a libzmq peer's PING has promised more traffic within `ttl`.
    pub fn promised(&mut self, ttl: Duration) {
        if self.allowed_silence.is_none() {
            self.allowed_silence = Some(ttl);
            self.is_ttl_promise = true;
        }
    }

    /// Returns how often [`Self::take_beat`] and [`Self::is_dead`] must be called.
    pub fn check_interval(&self) -> Option<Duration> {
        let own = [self.timeout, self.allowed_silence].into_iter().flatten();
        own.map(Self::heartbeat_for).chain(self.beat_interval).min()
    }

    /// Returns whether to send a heartbeat now. A heartbeat may go early, so that one timer can serve
    /// all of a socket's peers.
    pub fn take_beat(&mut self, now: Instant) -> bool {
        let due = self.beat_interval.is_some_and(|interval| now >= self.beat_sent + interval / 2);
        if due {
            self.beat_sent = now;
        }
        due
    }

    /// Whether the peer is dead. `evidence` costs system calls, so it is asked only in doubt.
    pub fn is_dead(&mut self, now: Instant, evidence: impl FnOnce() -> Evidence) -> bool {
        let silence = now.saturating_duration_since(self.heard);
        let over = |limit: Option<Duration>| limit.is_some_and(|limit| silence >= limit);
        let is_due =
            self.timeout.is_some_and(|timeout| now >= self.tcp_checked + timeout / TCP_CHECKS);
        if !(over(self.allowed_silence) || (over(self.timeout) && is_due)) {
            return false;
        }
        self.tcp_checked = now;
        let evidence @ Evidence { unread, unanswered, .. } = evidence();
        let exceeds = |time: Duration, limit| time.checked_sub(evidence.grace()) >= Some(limit);
        let host_is_gone =
            unanswered.zip(self.timeout).is_some_and(|(waited, limit)| exceeds(waited, limit));
        host_is_gone
            || (self.allowed_silence.is_some_and(|limit| exceeds(silence, limit)) && !unread)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Extension, Metadata, SocketType};

    const TIMEOUT: Duration = Duration::from_secs(8);

    fn liveness(extension: Option<Extension>, now: Instant) -> Liveness {
        let peer = Metadata { socket_type: SocketType::Sub, extension };
        Liveness::new(Some(TIMEOUT), &Negotiated { peer, is_zmtp_3_0: false }, now)
    }

    #[test]
    fn a_fanwire_peer_dies_of_silence_unless_we_are_not_reading() {
        let start = Instant::now();
        let mut peer = liveness(Some(Extension::default()), start);
        assert!(!peer.is_dead(start + TIMEOUT / 2, Evidence::default));
        assert!(peer.is_dead(start + TIMEOUT, Evidence::default));
        assert!(
            !peer.is_dead(start + TIMEOUT, || Evidence { unread: true, ..Evidence::default() })
        );
        assert!(peer.is_dead(start + TIMEOUT, || Evidence {
            unread: true,
            unanswered: Some(TIMEOUT),
            round_trip: Duration::ZERO
        }));
    }

    #[test]
    fn a_deep_queue_is_not_taken_for_a_death() {
        let start = Instant::now();
        let round_trip = Duration::from_secs(6);
        let mut peer = liveness(Some(Extension::default()), start);
        for (silence, is_dead) in [(TIMEOUT + round_trip, false), (TIMEOUT + 2 * round_trip, true)]
        {
            let evidence = || Evidence { unread: false, unanswered: Some(silence), round_trip };
            assert_eq!(peer.is_dead(start + silence, evidence), is_dead);
        }
    }

    #[test]
    fn a_stock_peer_may_be_silent_while_its_host_answers() {
        let start = Instant::now();
        let mut peer = liveness(None, start);
        let later = start + 100 * TIMEOUT;
        assert!(!peer.is_dead(later, Evidence::default));
        assert!(!peer.is_dead(later + TIMEOUT / 100, || panic!("TCP has just been asked")));
        let later = later + TIMEOUT / CHECKS;
        assert!(peer.is_dead(later, || Evidence {
            unread: false,
            unanswered: Some(TIMEOUT),
            round_trip: Duration::ZERO
        }));
        assert!(!peer.take_beat(later));

        peer.promised(Duration::from_secs(1));
        assert!(peer.is_dead(start + Duration::from_secs(1), Evidence::default));
        peer.heard(start);
        assert!(!peer.is_dead(later, Evidence::default));
    }

    #[test]
    fn heartbeats_follow_the_peers_wish() {
        let start = Instant::now();
        let wish = Duration::from_millis(100);
        let mut peer =
            liveness(Some(Extension { heartbeat: Some(wish), ..Extension::default() }), start);
        assert_eq!(peer.check_interval(), Some(wish));
        assert!(peer.take_beat(start + wish));
        assert!(!peer.take_beat(start + wish));
    }
}
