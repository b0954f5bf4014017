//! Round trips of messages with no topic, on plain sockets. One end sends each message back.

use std::time::{Duration, Instant};

use fanwire::{Endpoint, Error, Message, Options, Publisher, Received, Subscriber};

use super::stream::{END, SILENCE, has_stamp, stamp};
use crate::failure::{Failure, Outcome};
use crate::stop::{GLANCE, Stop};

/// Sent until it comes back, which shows that both directions work. It has three parts.
const HELLO: (&str, &str, &str) = ("", "", "hello");

/// One end's two sockets.
pub(super) struct End {
    publisher: Publisher,
    subscriber: Subscriber,
    stop: &'static Stop,
}

impl End {
    pub(super) fn new(options: &Options, stop: &'static Stop) -> Outcome<Self> {
        let mut subscriber = Subscriber::with_options(options.clone())?;
        subscriber.subscribe("")?;
        Ok(Self { publisher: Publisher::with_options(options.clone())?, subscriber, stop })
    }

    pub(super) fn connect(&self, there: &Endpoint, back: &Endpoint) -> Outcome {
        self.subscriber.connect(there)?;
        Ok(self.publisher.connect(back)?)
    }

    /// Binds both directions, and returns the endpoints without their wildcards.
    pub(super) fn bind(&self, there: &Endpoint, back: &Endpoint) -> Outcome<(Endpoint, Endpoint)> {
        Ok((self.publisher.bind(there)?, self.subscriber.bind(back)?))
    }

    pub(super) fn into_sockets(self) -> (Publisher, Subscriber) {
        (self.publisher, self.subscriber)
    }

    pub(super) fn echo(&mut self, mut patience: Duration) -> Outcome {
        let answer = |message: Message<'_>, publisher: &mut Publisher| match message.parts().count()
        {
            2 => Ok(false),
            _ => publisher.send(message).map(|()| true),
        };
        while self.next(patience, answer)?.ok_or_else(silence)?? {
            patience = SILENCE;
        }
        Ok(())
    }

    pub(super) fn greet(&mut self, patience: Duration) -> Outcome {
        let start = Instant::now();
        while start.elapsed() < patience {
            self.publisher.send(HELLO)?;
            if self.next(GLANCE, |_, _| ())?.is_some() {
                return Ok(());
            }
        }
        Err(silence())
    }

    /// Sends `ping` with this number in it, and returns how long it took to come back.
    pub(super) fn round_trip(&mut self, ping: &mut [u8], number: u64) -> Outcome<Duration> {
        stamp(ping, number);
        // It gives `None` for a late echo of the greeting.
        let check = |echo: Message<'_>, _: &mut Publisher| {
            echo.part(1)
                .is_none()
                .then(|| echo.first().len() == ping.len() && has_stamp(echo.first(), number))
        };
        let sent = Instant::now();
        self.publisher.send(&*ping)?;
        loop {
            match self.next(SILENCE, check)?.ok_or_else(silence)? {
                Some(true) => return Ok(sent.elapsed()),
                Some(false) => {
                    return Err(Failure::Runtime(
                        "a wrong message came back; is another program using the endpoint?".into(),
                    ));
                }
                None => {}
            }
        }
    }

    /// Tells the other end that the measurement is over.
    pub(super) fn finish(mut self) -> Outcome {
        Ok(self.publisher.send(END)?)
    }

    /// Shows the next message to `read`, unless `patience` runs out first.
    fn next<T>(
        &mut self,
        patience: Duration,
        read: impl FnOnce(Message<'_>, &mut Publisher) -> T,
    ) -> Outcome<Option<T>> {
        let mut waited = Duration::ZERO;
        while waited < patience {
            self.stop.check()?;
            match self.subscriber.recv_timeout(GLANCE) {
                Ok(Received::Message(message)) => {
                    return Ok(Some(read(message, &mut self.publisher)));
                }
                Ok(Received::Gap(gap)) => {
                    return Err(Failure::Runtime(format!("the measurement broke: {gap}")));
                }
                Err(Error::Timeout) => waited += GLANCE,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(None)
    }
}

fn silence() -> Failure {
    Failure::Runtime("nothing came from the other end".into())
}
