//! Sending and receiving by topic, in the same way for plain sockets and for nodes.

use std::time::Duration;

use fanwire::{Delivery, Error, Node, Publisher, Received, Receiver, Subscriber};
use fanwire_workload::CheckError;

use crate::failure::{Failure, Outcome};
use crate::stop::{SIGNAL_POLL_PERIOD, Stop};

/// A sender of messages with topics: a publisher socket or a node.
pub(in crate::bench) trait SendTopics {
    fn send_timeout(&mut self, topic: &str, value: &[u8], timeout: Duration) -> Result<(), Error>;

    /// Waits up to `timeout` until `count` subscribers would get `topic`.
    fn wait_timeout(&mut self, topic: &str, count: usize, timeout: Duration) -> Result<(), Error>;

    /// Sends one message. If there is no room, it waits until there is or until a signal comes.
    #[inline]
    fn send_value(&mut self, topic: &str, value: &[u8], stop: &Stop) -> Outcome {
        stop.persist(|timeout| self.send_timeout(topic, value, timeout))
    }

    /// Returns once `count` subscribers would get `topic`.
    fn await_subscribers(
        &mut self,
        topic: &str,
        count: usize,
        timeout: Duration,
        stop: &Stop,
    ) -> Outcome {
        let waited = stop.within(Some(timeout), |step| self.wait_timeout(topic, count, step));
        waited?.ok_or_else(|| {
            Failure::Runtime(format!(
                "the other end did not subscribe within {} s; can both ends reach the endpoint or broker?",
                timeout.as_secs()
            ))
        })
    }
}

/// A receiver of messages with topics: a subscriber socket or a node's receiver.
pub(in crate::bench) trait ReceiveTopics {
    /// Passes the next arrival to `read`, or returns `None` if nothing arrives within a [`SIGNAL_POLL_PERIOD`].
    fn receive_briefly<T>(
        &mut self,
        read: impl FnOnce(Arrival<'_>) -> Outcome<T>,
    ) -> Outcome<Option<T>>;

    /// Passes the next arrival to `read`, and fails if nothing arrives within `timeout`.
    #[inline]
    fn receive<T>(
        &mut self,
        timeout: Duration,
        stop: &Stop,
        mut read: impl FnMut(Arrival<'_>) -> Outcome<T>,
    ) -> Outcome<T> {
        let mut waited = Duration::ZERO;
        while waited < timeout {
            stop.check()?;
            match self.receive_briefly(&mut read)? {
                Some(result) => return Ok(result),
                None => waited += SIGNAL_POLL_PERIOD,
            }
        }
        Err(Failure::Runtime("nothing came from the other end".into()))
    }
}

#[derive(Debug, Clone, Copy)]
pub(in crate::bench) enum Arrival<'a> {
    Message {
        topic: &'a [u8],
        value: &'a [u8],
    },
    /// This many messages are missing.
    Lost(u64),
}

impl SendTopics for Publisher {
    #[inline]
    fn send_timeout(&mut self, topic: &str, value: &[u8], timeout: Duration) -> Result<(), Error> {
        Self::send_timeout(self, (topic, value), timeout)
    }

    fn wait_timeout(&mut self, topic: &str, count: usize, timeout: Duration) -> Result<(), Error> {
        self.wait_for_subscribers(topic, count, timeout)
    }
}

impl SendTopics for Node {
    #[inline]
    fn send_timeout(&mut self, topic: &str, value: &[u8], timeout: Duration) -> Result<(), Error> {
        self.publish_timeout(topic, value, timeout)
    }

    fn wait_timeout(&mut self, topic: &str, count: usize, timeout: Duration) -> Result<(), Error> {
        self.wait_for_subscribers(topic, count, timeout)
    }
}

impl ReceiveTopics for Subscriber {
    #[inline]
    fn receive_briefly<T>(
        &mut self,
        read: impl FnOnce(Arrival<'_>) -> Outcome<T>,
    ) -> Outcome<Option<T>> {
        let arrival =
            match self.recv_timeout(SIGNAL_POLL_PERIOD) {
                Ok(Received::Message(message)) => {
                    let value = message.part(1).ok_or_else(|| {
                        Failure::Runtime(
                            "a message has no topic; give both ends the same --topics".into(),
                        )
                    })?;
                    Arrival::Message { topic: message.first(), value }
                }
                Ok(Received::Gap(gap)) => Arrival::Lost(gap.lost().ok_or_else(|| {
                    Failure::Runtime("the publisher vanished in mid-stream".into())
                })?),
                Err(Error::Timeout) => return Ok(None),
                Err(error) => return Err(error.into()),
            };
        read(arrival).map(Some)
    }
}

impl ReceiveTopics for Receiver {
    #[inline]
    fn receive_briefly<T>(
        &mut self,
        read: impl FnOnce(Arrival<'_>) -> Outcome<T>,
    ) -> Outcome<Option<T>> {
        match self.recv_timeout(SIGNAL_POLL_PERIOD) {
            Ok(Delivery::Message(message)) => {
                let (topic, value) = (message.topic().as_bytes(), message.value());
                read(Arrival::Message { topic, value }).map(Some)
            }
            // Such a gap has no count or no topic, so the result could not say how much was lost.
            Ok(Delivery::Gap(gap)) if gap.is_open() || gap.is_coarse() => {
                Err(Failure::Runtime(gap.to_string()))
            }
            Ok(Delivery::Gap(gap)) => read(Arrival::Lost(gap.lost())).map(Some),
            Err(Error::Timeout) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }
}

/// The failure for a message that did not pass its check.
#[cold]
pub(super) fn wrong_message(error: CheckError) -> Failure {
    Failure::Runtime(format!(
        "{error}; give both ends the same --topics and --size, and run one measurement at a time"
    ))
}
