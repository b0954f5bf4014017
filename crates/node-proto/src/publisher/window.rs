//! Limits how much may be in flight to one subscriber, or to one broker.
//!
//! Whatever has been sent waits in order in the network's queues, where no quiet topic can pass it.
//! So the window is only as large as is needed to fill the path. That is what the subscriber takes
//! in two round trips, and a little more. The rest waits in the history, where topics take turns.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::log::Place;
use crate::config::MAX_ROUND_TRIP;
use crate::protocol::relay::TAKEN_STEP;
use crate::protocol::request::Ack;
use crate::protocol::{MAX_WINDOW, Urgency};

/// The bounds of a subscriber's window. Its time in queues covers a subscriber whose thread has to
/// wait for a processor.
const SUBSCRIBER: Bounds = Bounds { least: 16 * 1024, queueing: Duration::from_millis(25) };
/// The bounds of the window to a broker. This window has to close before those of the subscribers
/// behind the broker.
const BROKER: Bounds = Bounds { least: 3 * TAKEN_STEP, queueing: Duration::from_millis(10) };
/// A window starts at this size, and grows by a factor of up to four with each round trip.
const FIRST_SIZE: u64 = 64 * 1024;
/// Flights are merged beyond this number, which only delays their confirmation.
const MAX_FLIGHTS: usize = 128;
const FLIGHT_BYTES: u64 = 64 * 1024;

#[derive(Debug, Clone, Copy)]
struct Bounds {
    least: u64,
    queueing: Duration,
}

#[derive(Debug)]
pub(super) struct Window {
    bounds: Bounds,
    /// The bytes of items that have been sent.
    sent: u64,
    /// The bytes that have arrived.
    received: u64,
    /// The bytes that the subscriber has had room for.
    credited: u64,
    size: u64,
    shortest_trip: Duration,
    last_trip: Duration,
    /// Since when the publisher has been waiting for an acknowledgement, or for credit.
    waiting_since: Option<Instant>,
    /// When the path was last probed for a shorter round trip, and the byte count at which that
    /// probe ends.
    probe: Option<(Instant, u64)>,
    flights: VecDeque<Flight>,
    /// The sum of the flights' loads.
    unconfirmed: Load,
}

/// The messages that some items carry.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Load {
    pub(super) messages: u64,
    /// None of the messages has an earlier place in the log than this.
    pub(super) earliest: Place,
}

/// Items that were sent together and have not been confirmed.
#[derive(Debug)]
struct Flight {
    start: u64,
    end: u64,
    at: Instant,
    /// The bytes that had arrived when this flight was sent.
    received: u64,
    load: Load,
}

impl Load {
    pub(super) const NONE: Self = Self { messages: 0, earliest: Place::MAX };

    pub(super) fn add(&mut self, other: Self) {
        self.messages += other.messages;
        self.earliest = self.earliest.min(other.earliest);
    }
}

impl Window {
    pub(super) fn new() -> Self {
        Self {
            bounds: SUBSCRIBER,
            sent: 0,
            received: 0,
            credited: 0,
            size: FIRST_SIZE,
            shortest_trip: Duration::MAX,
            last_trip: Duration::ZERO,
            waiting_since: None,
            probe: None,
            flights: VecDeque::new(),
            unconfirmed: Load::NONE,
        }
    }

    pub(super) fn for_broker() -> Self {
        Self { bounds: BROKER, size: BROKER.least, ..Self::new() }
    }

    /// Returns the window for the peer's next connection. It starts smaller, because a full queue
    /// at a broker may have ended this one.
    pub(super) fn successor(&self) -> Self {
        Self { size: (self.size / 2).clamp(self.bounds.least, FIRST_SIZE), ..Self::new() }
    }

    pub(super) fn size(&self) -> usize {
        self.size as usize
    }

    /// Returns the bytes that may be sent now.
    pub(super) fn room(&self) -> usize {
        (self.received + self.size).min(self.credited + MAX_WINDOW).saturating_sub(self.sent)
            as usize
    }

    /// Whether the peer can be added to items that go to other peers at its broker anyway. This
    /// allows twice the window. The peers' acknowledgements come at slightly different times, and
    /// without that slack each would get copies of its own.
    pub(super) fn can_follow(&self) -> bool {
        self.sent < (self.received + 2 * self.size).min(self.credited + MAX_WINDOW)
    }

    pub(super) fn sent(&self) -> u64 {
        self.sent
    }

    pub(super) fn received(&self) -> u64 {
        self.received
    }

    pub(super) fn unconfirmed(&self) -> Load {
        self.unconfirmed
    }

    pub(super) fn is_confirmed(&self) -> bool {
        self.received == self.sent
    }

    /// Returns the latest round trip, including the time in queues.
    pub(super) fn round_trip(&self) -> Duration {
        self.last_trip.min(MAX_ROUND_TRIP)
    }

    /// Whether the subscriber owes an answer, and has been silent for longer than `patience` plus
    /// two round trips.
    pub(super) fn is_stalled(&self, patience: Duration, now: Instant) -> bool {
        self.waiting_since.is_some_and(|since| now >= since + patience + 2 * self.round_trip())
    }

    /// Notes items that are being sent. Returns how soon they must be acknowledged to keep the
    /// window open.
    pub(super) fn on_send(&mut self, bytes: usize, load: Load, now: Instant) -> Urgency {
        let start = self.sent;
        let must_merge = self.flights.len() >= MAX_FLIGHTS;
        self.sent += bytes as u64;
        self.waiting_since.get_or_insert(now);
        self.unconfirmed.add(load);
        match self.flights.back_mut() {
            Some(last) if must_merge || (last.at == now && start - last.start < FLIGHT_BYTES) => {
                last.end = self.sent;
                last.at = now;
                last.received = self.received;
                last.load.add(load);
            }
            _ => {
                let end = self.sent;
                let received = self.received;
                self.flights.push_back(Flight { start, end, at: now, received, load });
            }
        }
        if self.sent - self.received >= self.size / 4 {
            Urgency::Immediate
        } else {
            Urgency::Leisurely
        }
    }

    pub(super) fn on_ack(&mut self, ack: &Ack, now: Instant) {
        self.received = ack.received.clamp(self.received, self.sent);
        self.credited = ack.credited.clamp(self.credited, self.received);
        self.waiting_since = (self.credited < self.sent).then_some(now);
        let confirmed = self.flights.partition_point(|flight| flight.end <= self.received);
        let Some(last) = self.flights.drain(..confirmed).next_back() else { return };
        self.unconfirmed = Load::NONE;
        for flight in self.flights.iter() {
            self.unconfirmed.add(flight.load);
        }
        let trip = now.saturating_duration_since(last.at).saturating_sub(ack.delay);
        self.last_trip = trip;
        self.resize(last.end - last.received, trip, now);
    }

    /// Adapts the size, given that `delivered` bytes have arrived within one round `trip`.
    fn resize(&mut self, delivered: u64, trip: Duration, now: Instant) {
        let Bounds { least, queueing } = self.bounds;
        // The smallest window fills no queue, so its round trip is that of the path, even if that
        // has grown.
        self.shortest_trip = if self.size == least { trip } else { self.shortest_trip.min(trip) };
        let horizon = 2 * self.shortest_trip + queueing;
        let fitting = (delivered as f64 * horizon.div_duration_f64(trip)) as u64;
        // The shortest trip may be that of an earlier path, or may include a queue that this window
        // keeps full. So a long one is tested now and then, with a window that is a little too
        // small to fill the path.
        let (probed, probe_end) = *self.probe.get_or_insert((now, 0));
        if self.received <= probe_end {
            return;
        }
        if self.shortest_trip > queueing / 2
            && now > probed + 8 * horizon
            && 2 * delivered > self.size
        {
            let filling = delivered as f64 * self.shortest_trip.div_duration_f64(trip);
            self.size = least.max((filling * 0.75) as u64);
            self.probe = Some((now, self.sent + self.size / 2));
            return;
        }
        let size = if trip > horizon {
            // The window shrinks only by a quarter, because one late answer may just mean that a
            // thread was not scheduled.
            fitting.clamp(self.size / 4 * 3, self.size)
        } else {
            fitting.min(4 * delivered).max(self.size)
        };
        self.size = size.clamp(least, MAX_WINDOW);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MEASURED: Duration = Duration::from_secs(10);

    /// Sends for a while over a link with an endless queue. Returns the share of the link that was
    /// used in the last seconds, and the longest time in the queue during those.
    fn saturate(
        window: &mut Window,
        now: &mut Instant,
        rate: f64,
        trip: Duration,
    ) -> (f64, Duration) {
        let end = *now + Duration::from_secs(40);
        let mut free = *now;
        let mut acks = VecDeque::new();
        let mut bytes = 0;
        let mut longest = Duration::ZERO;
        loop {
            while *now < end && window.room() > 0 {
                let len = window.size() / 8;
                window.on_send(len, Load::NONE, *now);
                free = free.max(*now) + Duration::from_secs_f64(len as f64 / rate);
                acks.push_back((free + trip, window.sent));
                if end - *now < MEASURED {
                    bytes += len;
                    longest = longest.max(free - *now);
                }
            }
            let Some((at, received)) = acks.pop_front() else {
                return (bytes as f64 / rate / MEASURED.as_secs_f64(), longest);
            };
            *now = at;
            window.on_ack(&Ack { received, credited: received, ..Ack::default() }, at);
        }
    }

    #[test]
    fn the_window_fills_each_path_and_keeps_its_queue_short() {
        let mut window = Window::new();
        let mut now = Instant::now();
        // The same connection goes through all of these paths in turn.
        for (rate, trip) in [(12.5e6, 1), (1.25e6, 1), (125e6, 10), (12.5e6, 150), (12.5e6, 1)] {
            let trip = Duration::from_millis(trip);
            let (used, queued) = saturate(&mut window, &mut now, rate, trip);
            assert!(used > 0.85, "{used} of {rate} B/s with a round trip of {trip:?}");
            assert!(
                queued < 2 * (SUBSCRIBER.queueing + trip),
                "{queued:?} at {rate} B/s and {trip:?}"
            );
        }
    }
}
