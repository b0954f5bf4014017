//! A stream of numbered messages at full speed, and a reader that checks each one.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use fanwire::{Error, Publisher, Received, Subscriber};
use fanwire_workload::numbered::{AtStart, Checker, Mismatch, Source};
use fanwire_workload::run::at_full_speed;
use serde::Deserialize;

use crate::failure::{Failure, Outcome};
use crate::stop::{SIGNAL_POLL_PERIOD, Stop};

/// How long a stream may be silent before its publisher counts as gone.
pub(crate) const SILENCE: Duration = Duration::from_secs(15);
/// The message that ends a stream. No other message has two parts.
pub(super) const END: (&str, &str) = ("", "end");

/// From this size on, the progress is reported after each message.
const LARGE: usize = 64 * 1024;

/// The messages that one end has sent or received.
#[derive(Debug, Clone, Copy, Default, Deserialize)]
pub(crate) struct Tally {
    pub(crate) messages: u64,
    pub(crate) lost: u64,
    /// The time from the first message to the last.
    pub(crate) seconds: f64,
}

impl Tally {
    pub(crate) fn rate(self) -> f64 {
        if self.seconds > 0.0 { self.messages as f64 / self.seconds } else { 0.0 }
    }
}

/// Sends for `duration`, and then sends the end. Returns the number of messages.
pub(crate) fn produce(
    publisher: &mut Publisher,
    size: usize,
    duration: Duration,
    stop: &Stop,
) -> Outcome<u64> {
    let mut source = Source::new(size, 0);
    let send = |message: &[u8]| stop.persist(|timeout| publisher.send_timeout(message, timeout));
    send_at_full_speed(&mut source, send, duration, stop)?;
    stop.persist(|timeout| publisher.send_timeout(END, timeout))?;
    Ok(source.sent())
}

/// Passes messages to `send` for `duration`. It sends at least one.
pub(super) fn send_at_full_speed(
    source: &mut Source<AtStart>,
    mut send: impl FnMut(&[u8]) -> Outcome,
    duration: Duration,
    stop: &Stop,
) -> Outcome {
    let size = source.size();
    let step = &mut || source.send_with(&mut send).map(|()| 1);
    at_full_speed(size, duration, step, || stop.check()).map(drop)
}

/// Receives and checks messages until the end, and keeps their count in `progress`.
///
/// The first message must come within `timeout`.
pub(crate) fn consume(
    subscriber: &mut Subscriber,
    size: usize,
    timeout: Duration,
    progress: &AtomicU64,
    stop: &Stop,
) -> Outcome<Tally> {
    let mut checker = Checker::<AtStart>::from_any_number(size);
    let mut tally = Tally::default();
    let mut start: Option<Instant> = None;
    let mut silence = Duration::ZERO;
    loop {
        let message = match subscriber.recv_timeout(SIGNAL_POLL_PERIOD) {
            Ok(Received::Message(message)) => message,
            Ok(Received::Gap(gap)) => {
                let lost = gap.lost().ok_or_else(|| {
                    Failure::Runtime("the publisher vanished in mid-stream".into())
                })?;
                tally.lost += lost;
                checker.skip(lost);
                continue;
            }
            Err(Error::Timeout) => {
                silence += SIGNAL_POLL_PERIOD;
                let limit = if start.is_some() { SILENCE } else { timeout };
                if silence > limit {
                    return Err(Failure::Runtime("nothing came from the publisher".into()));
                }
                stop.check()?;
                continue;
            }
            Err(error) => return Err(error.into()),
        };
        let body = message.first();
        let is_end = body.is_empty() && message.part(1).is_some();
        if is_end {
            progress.store(tally.messages, Ordering::Relaxed);
            tally.seconds = start.map_or(0.0, |start| start.elapsed().as_secs_f64());
            return Ok(tally);
        }
        start.get_or_insert_with(Instant::now);
        checker.check(body).map_err(wrong_message)?;
        tally.messages += 1;
        silence = Duration::ZERO;
        if tally.messages % 1024 == 0 || size >= LARGE {
            progress.store(tally.messages, Ordering::Relaxed);
            stop.check()?;
        }
    }
}

#[cold]
fn wrong_message(mismatch: Mismatch) -> Failure {
    Failure::Runtime(match mismatch {
        Mismatch::Sequence { expected, .. } => {
            format!(
                "message {expected} is out of sequence; is another publisher using the endpoint?"
            )
        }
        _ => format!("{mismatch}; give both ends the same --size and --topics"),
    })
}
