//! Decides when a peer is dead, and when it is owed a heartbeat.
//!
//! A PING waits behind a full TCP window, so it cannot tell a slow reader from a dead one.
//! Fanwire peers instead send heartbeats unprompted, and are judged by their silence. Stock peers,
//! and peers that we are not reading, are judged by TCP's acknowledgements.

use std::time::{Duration, Instant};

use crate::Negotiated;

/// Heartbeats and checks in one timeout.
const CHECKS: u32 = 4;
/// The most times in one timeout that TCP is asked about a peer which may be silent. Another peer
/// can have all of a socket's looked at a hundred times a second.
const INQUIRIES: u32 = 16;
/// Every timeout allows for a round trip of this length, and none grows by more than the second.
const USUAL_ROUND_TRIP: Duration = Duration::from_millis(500);
const LONGEST_GRACE: Duration = Duration::from_secs(60);

/// What the transport knows about a peer that has been quiet.
#[derive(Debug, Clone, Copy, Default)]
pub struct Evidence {
    /// Bytes from it are waiting, or we have stopped reading: the silence is our doing.
    pub unread: bool,
    /// For how long TCP has been asking its host for an answer in vain.
    pub unanswered: Option<Duration>,
    /// The longest round trip that TCP expects.
    pub round_trip: Duration,
}

impl Evidence {
    /// The time that a long link or a deep queue adds to a timeout.
    pub fn grace(&self) -> Duration {
        (2 * self.round_trip.saturating_sub(USUAL_ROUND_TRIP)).min(LONGEST_GRACE)
    }
}

/// The clocks of one connection.
#[derive(Debug)]
pub struct Liveness {
    timeout: Option<Duration>,
    /// The silence that means death, if the peer has promised to speak.
    allowed_silence: Option<Duration>,
    /// The promise came from a PING's TTL, and the next traffic fulfils it.
    once: bool,
    heard: Instant,
    inquired: Instant,
    beat_interval: Option<Duration>,
    beaten: Instant,
}

impl Liveness {
    /// How often to ask a Fanwire peer for a heartbeat, given our `timeout`.
    pub fn heartbeat_for(timeout: Duration) -> Duration {
        timeout / CHECKS
    }

    /// Starts the clocks after a handshake.
    pub fn new(timeout: Option<Duration>, negotiated: &Negotiated, now: Instant) -> Self {
        let extension = negotiated.peer.extension;
        Self {
            timeout,
            allowed_silence: extension.and(timeout),
            once: false,
            heard: now,
            inquired: now,
            beat_interval: extension.and_then(|extension| extension.heartbeat),
            beaten: now,
        }
    }

    /// Any traffic is a sign of life.
    pub fn heard(&mut self, now: Instant) {
        self.heard = now;
        if std::mem::take(&mut self.once) {
            self.allowed_silence = None;
        }
    }

    /// When the last traffic came.
    pub fn last_heard(&self) -> Instant {
        self.heard
    }

    /// A stock peer's PING promised more traffic within `ttl`.
    pub fn promised(&mut self, ttl: Duration) {
        if self.allowed_silence.is_none() {
            (self.allowed_silence, self.once) = (Some(ttl), true);
        }
    }

    /// How often [`Self::take_beat`] and [`Self::is_dead`] must be asked.
    pub fn check_interval(&self) -> Option<Duration> {
        let own = [self.timeout, self.allowed_silence].into_iter().flatten();
        own.map(Self::heartbeat_for).chain(self.beat_interval).min()
    }

    /// Whether to send a heartbeat now. It is early rather than late, so that one timer can serve
    /// all of a socket's peers.
    pub fn take_beat(&mut self, now: Instant) -> bool {
        let due = self.beat_interval.is_some_and(|interval| now >= self.beaten + interval / 2);
        if due {
            self.beaten = now;
        }
        due
    }

    /// Whether the peer is dead. `evidence` costs system calls, so it is asked only in doubt.
    pub fn is_dead(&mut self, now: Instant, evidence: impl FnOnce() -> Evidence) -> bool {
        let silence = now.saturating_duration_since(self.heard);
        let over = |limit: Option<Duration>| limit.is_some_and(|limit| silence >= limit);
        let is_due = self.timeout.is_some_and(|timeout| now >= self.inquired + timeout / INQUIRIES);
        if !(over(self.allowed_silence) || (over(self.timeout) && is_due)) {
            return false;
        }
        self.inquired = now;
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
        Liveness::new(Some(TIMEOUT), &Negotiated { peer, legacy: false }, now)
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
        let (start, round_trip) = (Instant::now(), Duration::from_secs(6));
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
