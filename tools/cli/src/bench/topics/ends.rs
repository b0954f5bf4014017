//! Sending and receiving by topic, in the same way for plain sockets and for nodes.

use std::time::Duration;

use fanwire::{Delivery, Error, Node, Publisher, Received, Receiver, Subscriber};
use fanwire_workload::Fault;

use crate::failure::{Failure, Outcome};
use crate::stop::{GLANCE, Stop};

pub(in crate::bench) trait SendTopics {
    fn send_timeout(&mut self, topic: &str, value: &[u8], timeout: Duration) -> Result<(), Error>;

    fn wait_timeout(&mut self, topic: &str, count: usize, timeout: Duration) -> Result<(), Error>;

    /// Sends one message, and waits for room until a signal comes.
    #[inline]
    fn send_value(&mut self, topic: &str, value: &[u8], stop: &Stop) -> Outcome {
        stop.persist(|timeout| self.send_timeout(topic, value, timeout))
    }

    /// Returns once `count` subscribers would get `topic`.
    fn await_subscribers(
        &mut self,
        topic: &str,
        count: usize,
        patience: Duration,
        stop: &Stop,
    ) -> Outcome {
        let waited =
            stop.within(Some(patience), |timeout| self.wait_timeout(topic, count, timeout));
        waited?.ok_or_else(|| {
            Failure::Runtime(format!(
                "the other end did not subscribe within {} s; can both ends reach the endpoint or broker?",
                patience.as_secs()
            ))
        })
    }
}

pub(in crate::bench) trait ReceiveTopics {
    /// Shows the next arrival to `read`, or returns `None` if there is none for a [`GLANCE`].
    fn glance<T>(&mut self, read: impl FnOnce(Arrival<'_>) -> Outcome<T>) -> Outcome<Option<T>>;

    /// Shows the next arrival to `read`, and fails if there is none within `patience`.
    #[inline]
    fn receive<T>(
        &mut self,
        patience: Duration,
        stop: &Stop,
        mut read: impl FnMut(Arrival<'_>) -> Outcome<T>,
    ) -> Outcome<T> {
        let mut waited = Duration::ZERO;
        while waited < patience {
            stop.check()?;
            match self.glance(&mut read)? {
                Some(result) => return Ok(result),
                None => waited += GLANCE,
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
    fn glance<T>(&mut self, read: impl FnOnce(Arrival<'_>) -> Outcome<T>) -> Outcome<Option<T>> {
        let arrival =
            match self.recv_timeout(GLANCE) {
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
    fn glance<T>(&mut self, read: impl FnOnce(Arrival<'_>) -> Outcome<T>) -> Outcome<Option<T>> {
        match self.recv_timeout(GLANCE) {
            Ok(Delivery::Message(message)) => {
                let (topic, value) = (message.topic().as_bytes(), message.value());
                read(Arrival::Message { topic, value }).map(Some)
            }
            // With no count, or no topic to count it on, the result could not be stated.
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
pub(super) fn wrong_message(fault: Fault) -> Failure {
    Failure::Runtime(format!(
        "{fault}; give both ends the same --topics and --size, and run one measurement at a time"
    ))
}
