//! What a `connect` keeps from one connection to the next: where to try, and how long to pause.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use fanwire_core::Reason;

use super::transport::{Connector, Destination};
use crate::link::{ByteStream, Context};

/// A connection that has lasted this long was a success, and the back-off starts over.
const STABLE: Duration = Duration::from_secs(1);
/// The pipe of a `connect` that dials only once lasts at least this long. A program that sends right after it has
/// connected would otherwise wait for ever if the refusal were quick. In libzmq the refusal takes longer than that send.
const SHORTEST_LIFE: Duration = Duration::from_millis(20);

/// The settings of a `connect`. It keeps those that it was made with.
#[derive(Debug, Clone)]
pub struct DialConfig {
    /// The first and the longest pause before dialling again.
    pub pauses: RangeInclusive<Duration>,
    /// Whether a connection that fails or ends is not made again.
    pub once: bool,
    /// Whether dialling ends once a connection is refused.
    pub ends_if_refused: bool,
    /// Whether dialling ends once a connection has ended in its handshake.
    pub ends_if_rebuffed: bool,
    /// Whether each `connect` makes a connection, even to an endpoint that has one.
    pub repeats: bool,
}

impl Default for DialConfig {
    fn default() -> Self {
        let pauses = Duration::from_millis(10)..=Duration::from_millis(500);
        Self {
            pauses,
            once: false,
            ends_if_refused: false,
            ends_if_rebuffed: false,
            repeats: false,
        }
    }
}

#[derive(Debug)]
pub(super) struct Dialer {
    connector: Box<dyn Connector>,
    config: DialConfig,
    /// A random number by which a subscriber knows which of its connections a new one replaces.
    pub(super) caller: u64,
    /// Whether its last connection ended before the handshake was done.
    pub(super) was_rebuffed: bool,
    /// Whether it has given up, and only waits for the end of its [shortest life](SHORTEST_LIFE).
    pub(super) is_ending: bool,
    /// The addresses of a name that this round has not tried yet.
    untried: VecDeque<SocketAddr>,
    pause: Duration,
    dialled: Option<Instant>,
}

/// What has come of dialling.
pub(super) enum Attempt {
    /// A connection has been started, to this address if it has one.
    Started(Box<dyn ByteStream>, Option<SocketAddr>),
    /// This host and port have to be looked up first.
    Resolve(String, u16),
    Failed(io::Error),
}

impl Dialer {
    pub(super) fn new(connector: Box<dyn Connector>, config: DialConfig, caller: u64) -> Self {
        let (untried, pause) = (VecDeque::new(), Duration::ZERO);
        Self {
            connector,
            config,
            caller,
            was_rebuffed: false,
            is_ending: false,
            untried,
            pause,
            dialled: None,
        }
    }

    pub(super) fn dial(&mut self, now: Instant) -> Attempt {
        self.dialled = Some(now);
        let address = match (self.untried.pop_front(), self.connector.destination()) {
            (Some(address), _) | (None, Destination::Address(address)) => Some(address),
            (None, Destination::Name(name, port)) => return Attempt::Resolve(name, port),
            (None, Destination::Local) => None,
        };
        match self.connector.connect(address) {
            Ok(stream) => Attempt::Started(stream, address),
            Err(error) => Attempt::Failed(error),
        }
    }

    pub(super) fn on_resolved(&mut self, addresses: Vec<SocketAddr>) {
        self.untried = addresses.into();
    }

    pub(super) fn has_untried(&self) -> bool {
        !self.untried.is_empty()
    }

    /// Whether there is to be no further attempt, after this `failure` to connect or else after a connection's end.
    pub(super) fn gives_up(&self, failure: Option<&Reason>) -> bool {
        self.config.once
            || match failure {
                Some(Reason::System(io::ErrorKind::ConnectionRefused, _)) => {
                    self.config.ends_if_refused
                }
                Some(_) => false,
                None => self.was_rebuffed && self.config.ends_if_rebuffed,
            }
    }

    /// How long its pipe must still last, now that it gives up.
    pub(super) fn life_left(&self, now: Instant) -> Option<Duration> {
        (self.dialled.filter(|_| self.config.once)? + SHORTEST_LIFE).checked_duration_since(now)
    }

    /// Ends a round of attempts, and returns the pause before the next. Each pause is twice the last, and is
    /// shortened at random by up to half.
    pub(super) fn next_pause(&mut self, had_connected: bool, socket: &mut Context) -> Duration {
        self.untried.clear();
        if had_connected && self.dialled.is_some_and(|dialled| socket.now >= dialled + STABLE) {
            self.pause = Duration::ZERO;
        }
        self.pause = (self.pause * 2).clamp(*self.config.pauses.start(), *self.config.pauses.end());
        self.pause.mul_f64(1.0 - socket.random.f64() / 2.0)
    }
}
