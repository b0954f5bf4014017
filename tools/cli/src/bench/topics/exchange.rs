//! Round trips on topics. Each direction is a feed, so a reply has the size and number of its request.

use std::time::Duration;

use fanwire_workload::clock::now;
use fanwire_workload::{Checker, Source};

use super::ends::{Arrival, ReceiveTopics, SendTopics, wrong_message};
use super::names::Topics;
use crate::bench::stream::SILENCE;
use crate::failure::{Failure, Outcome};
use crate::stop::Stop;

/// One end of the round trips.
pub(in crate::bench) struct Exchange<S, R> {
    sender: S,
    outgoing: Topics,
    source: Source,
    receiver: R,
    /// The topic on which the other end says that it has finished.
    incoming_end: String,
    checker: Checker,
    stop: &'static Stop,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Incoming {
    Message,
    End,
}

impl<S: SendTopics, R: ReceiveTopics> Exchange<S, R> {
    pub(in crate::bench) fn new(
        sender: S,
        outgoing: &Topics,
        receiver: R,
        incoming: &Topics,
        stop: &'static Stop,
    ) -> Self {
        Self {
            sender,
            outgoing: outgoing.clone(),
            source: Source::new(&outgoing.feed),
            receiver,
            incoming_end: incoming.end.clone(),
            checker: Checker::new(&incoming.feed, 0),
            stop,
        }
    }

    /// Returns once the other end would get what this one sends.
    pub(in crate::bench) fn await_other_end(&mut self, timeout: Duration) -> Outcome {
        self.outgoing.await_subscribers(&mut self.sender, 1, timeout, self.stop)
    }

    /// Sends the next message, and waits for its reply. Returns when it was sent.
    pub(in crate::bench) fn round_trip(&mut self) -> Outcome<Duration> {
        let sent = now();
        self.send()?;
        match self.receive(SILENCE)? {
            Incoming::Message => Ok(sent),
            Incoming::End => Err(Failure::Runtime("the other end is not --role sub".into())),
        }
    }

    /// Tells the other end that the measurement is over.
    pub(in crate::bench) fn finish(mut self) -> Outcome {
        self.sender.send_value(&self.outgoing.end, &[], self.stop)
    }

    /// Replies to each message until the other end finishes.
    pub(in crate::bench) fn answer(mut self, mut timeout: Duration) -> Outcome {
        self.await_other_end(timeout)?;
        while self.receive(timeout)? == Incoming::Message {
            self.send()?;
            timeout = SILENCE;
        }
        Ok(())
    }

    fn send(&mut self) -> Outcome {
        let message = self.source.message();
        self.sender.send_value(message.topic, message.value, self.stop)?;
        self.source.advance();
        Ok(())
    }

    fn receive(&mut self, timeout: Duration) -> Outcome<Incoming> {
        self.receiver.receive(timeout, self.stop, |arrival| match arrival {
            Arrival::Message { topic, .. } if topic == self.incoming_end.as_bytes() => {
                Ok(Incoming::End)
            }
            Arrival::Message { topic, value } => {
                self.checker.check(topic, value).map_err(wrong_message)?;
                Ok(Incoming::Message)
            }
            Arrival::Lost(count) => {
                Err(Failure::Runtime(format!("the measurement broke: {count} messages were lost")))
            }
        })
    }
}
