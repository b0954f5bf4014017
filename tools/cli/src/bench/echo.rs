//! Round trips of messages with no topic, on plain sockets. One end sends each message back.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use fanwire::{Endpoint, Error, Message, Options, Publisher, Received, Subscriber};
use fanwire_workload::clock::now;
use fanwire_workload::numbered::{AtStart, Position};

use super::stream::{END, SILENCE};
use crate::failure::{Failure, Outcome};
use crate::stop::{SIGNAL_POLL_PERIOD, Stop};

/// The greeting, which is sent until it comes back. That shows that both directions work.
const HELLO: (&str, &str, &str) = ("", "", "hello");

/// What came back while a round trip was being timed.
#[derive(Debug, Clone, Copy)]
enum Reply {
    Echo,
    /// The echo of a greeting that was repeated before the first one came back.
    LateGreeting,
    Wrong,
}

/// The two sockets at one end of the round trips.
pub(super) struct SocketPair {
    publisher: Publisher,
    subscriber: Subscriber,
    stop: &'static Stop,
}

impl SocketPair {
    pub(super) fn new(options: &Options, stop: &'static Stop) -> Outcome<Self> {
        let mut subscriber = Subscriber::with_options(options.clone())?;
        subscriber.subscribe("")?;
        Ok(Self { publisher: Publisher::with_options(options.clone())?, subscriber, stop })
    }

    pub(super) fn connect(&self, requests: &Endpoint, replies: &Endpoint) -> Outcome {
        self.subscriber.connect(requests)?;
        Ok(self.publisher.connect(replies)?)
    }

    /// Binds both directions, and returns the endpoints with their wildcards filled in.
    pub(super) fn bind(
        &self,
        requests: &Endpoint,
        replies: &Endpoint,
    ) -> Outcome<(Endpoint, Endpoint)> {
        Ok((self.publisher.bind(requests)?, self.subscriber.bind(replies)?))
    }

    pub(super) fn into_sockets(self) -> (Publisher, Subscriber) {
        (self.publisher, self.subscriber)
    }

    /// Sends each message back until the other end finishes. The first must come within `timeout`.
    pub(super) fn echo(&mut self, mut timeout: Duration) -> Outcome {
        let answer = |message: Message<'_>, publisher: &mut Publisher| {
            let is_end = message.parts().count() == 2;
            if is_end {
                return Ok(ControlFlow::Break(()));
            }
            publisher.send(message).map(ControlFlow::Continue)
        };
        while self.next(timeout, answer)?.ok_or_else(silence)??.is_continue() {
            timeout = SILENCE;
        }
        Ok(())
    }

    /// Returns once the other end has echoed a greeting.
    pub(super) fn greet(&mut self, timeout: Duration) -> Outcome {
        let start = Instant::now();
        while start.elapsed() < timeout {
            self.publisher.send(HELLO)?;
            if self.next(SIGNAL_POLL_PERIOD, |_, _| ())?.is_some() {
                return Ok(());
            }
        }
        Err(silence())
    }

    /// Sends `ping` with this number in it, and waits until it has come back. Returns when it was sent.
    pub(super) fn round_trip(&mut self, ping: &mut [u8], number: u64) -> Outcome<Duration> {
        AtStart::write(ping, number);
        let classify = |reply: Message<'_>, _: &mut Publisher| {
            if reply.part(1).is_some() {
                Reply::LateGreeting
            } else if reply.first().len() == ping.len() && AtStart::holds(reply.first(), number) {
                Reply::Echo
            } else {
                Reply::Wrong
            }
        };
        let sent = now();
        self.publisher.send(&*ping)?;
        loop {
            match self.next(SILENCE, classify)?.ok_or_else(silence)? {
                Reply::Echo => return Ok(sent),
                Reply::Wrong => {
                    return Err(Failure::Runtime(
                        "a wrong message came back; is another program using the endpoint?".into(),
                    ));
                }
                Reply::LateGreeting => {}
            }
        }
    }

    /// Tells the other end that the measurement is over.
    pub(super) fn finish(mut self) -> Outcome {
        Ok(self.publisher.send(END)?)
    }

    /// Passes the next message to `read`, or returns `None` if `timeout` passes first.
    fn next<T>(
        &mut self,
        timeout: Duration,
        read: impl FnOnce(Message<'_>, &mut Publisher) -> T,
    ) -> Outcome<Option<T>> {
        let mut waited = Duration::ZERO;
        while waited < timeout {
            self.stop.check()?;
            match self.subscriber.recv_timeout(SIGNAL_POLL_PERIOD) {
                Ok(Received::Message(message)) => {
                    return Ok(Some(read(message, &mut self.publisher)));
                }
                Ok(Received::Gap(gap)) => {
                    return Err(Failure::Runtime(format!("the measurement broke: {gap}")));
                }
                Err(Error::Timeout) => waited += SIGNAL_POLL_PERIOD,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(None)
    }
}

fn silence() -> Failure {
    Failure::Runtime("nothing came from the other end".into())
}
