//! A stream of numbered messages at full speed, and a reader that checks each one.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use fanwire::{Error, Publisher, Received, Subscriber};

use crate::failure::{Failure, Outcome};
use crate::stop::{GLANCE, Stop};

/// A stream that is silent for this long has lost its publisher.
pub(crate) const SILENCE: Duration = Duration::from_secs(15);
/// The only message with two parts.
pub(super) const END: (&str, &str) = ("", "end");

/// The clock is read after this many bytes.
pub(super) const STRIDE: usize = 64 * 1024;

/// What one subscriber got.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Tally {
    pub(crate) messages: u64,
    pub(crate) lost: u64,
    /// From its first message to its last.
    pub(crate) seconds: f64,
}

impl Tally {
    pub(crate) fn rate(self) -> f64 {
        if self.seconds > 0.0 { self.messages as f64 / self.seconds } else { 0.0 }
    }
}

/// Puts as much of `number` into a message as fits.
#[inline]
pub(super) fn stamp(message: &mut [u8], number: u64) {
    match message.first_chunk_mut() {
        Some(head) => *head = number.to_le_bytes(),
        None => message.copy_from_slice(&number.to_le_bytes()[..message.len()]),
    }
}

#[inline]
pub(super) fn has_stamp(message: &[u8], number: u64) -> bool {
    message.first_chunk().map_or_else(
        || number.to_le_bytes().starts_with(message),
        |head| *head == number.to_le_bytes(),
    )
}

/// Sends for `duration`, and then the end. Returns the number of messages.
pub(crate) fn produce(
    publisher: &mut Publisher,
    size: usize,
    duration: Duration,
    stop: &Stop,
) -> Outcome<u64> {
    let mut send =
        |message: &[u8]| stop.persist(|timeout| publisher.send_timeout(message, timeout));
    let sent = flood(&mut send, size, 0, duration, stop)?;
    stop.persist(|timeout| publisher.send_timeout(END, timeout)).map(|()| sent)
}

/// Sends messages numbered from `first` for `duration`, and at least one. Returns the next number.
pub(super) fn flood(
    send: &mut impl FnMut(&[u8]) -> Outcome,
    size: usize,
    first: u64,
    duration: Duration,
    stop: &Stop,
) -> Outcome<u64> {
    // Reading a message just after changing it stalls the processor, so each is stamped a turn ahead.
    let (mut next, mut following) = (vec![0; size], vec![0; size]);
    stamp(&mut next, first);
    stamp(&mut following, first + 1);
    let (start, mut number) = (Instant::now(), first);
    while number == first || start.elapsed() < duration {
        for _ in 0..STRIDE.div_ceil(size + 2) {
            send(&next)?;
            stamp(&mut next, number + 2);
            (next, following, number) = (following, next, number + 1);
        }
        stop.check()?;
    }
    Ok(number)
}

/// Receives until the end, and shows its count in `progress` as it goes.
pub(crate) fn consume(
    subscriber: &mut Subscriber,
    size: usize,
    patience: Duration,
    progress: &AtomicU64,
    stop: &Stop,
) -> Outcome<Tally> {
    let (mut tally, mut start, mut silence) = (Tally::default(), None, Duration::ZERO);
    // Unknown at first, since a subscriber may join a running stream.
    let mut expected: Option<u64> = None;
    loop {
        let message = match subscriber.recv_timeout(GLANCE) {
            Ok(Received::Message(message)) => message,
            Ok(Received::Gap(gap)) => {
                let lost = gap.lost().ok_or_else(|| {
                    Failure::Runtime("the publisher vanished in mid-stream".into())
                })?;
                (tally.lost, expected) = (tally.lost + lost, expected.map(|number| number + lost));
                continue;
            }
            Err(Error::Timeout) => {
                silence += GLANCE;
                if silence > if start.is_some() { SILENCE } else { patience } {
                    return Err(Failure::Runtime("nothing came from the publisher".into()));
                }
                stop.check()?;
                continue;
            }
            Err(error) => return Err(error.into()),
        };
        let body = message.first();
        if body.is_empty() && message.part(1).is_some() {
            progress.store(tally.messages, Ordering::Relaxed);
            return Ok(Tally {
                seconds: start.map_or(0.0, |start: Instant| start.elapsed().as_secs_f64()),
                ..tally
            });
        }
        let number = *expected.get_or_insert_with(|| {
            start = Some(Instant::now());
            body.iter().take(8).rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
        });
        if body.len() != size || !has_stamp(body, number) {
            return Err(wrong_message(body.len(), size, number));
        }
        (tally.messages, expected, silence) =
            (tally.messages + 1, Some(number + 1), Duration::ZERO);
        if tally.messages % 1024 == 0 || size >= STRIDE {
            progress.store(tally.messages, Ordering::Relaxed);
            stop.check()?;
        }
    }
}

#[cold]
fn wrong_message(len: usize, size: usize, number: u64) -> Failure {
    Failure::Runtime(match len == size {
        true => {
            format!("message {number} is out of sequence; is another publisher using the endpoint?")
        }
        false => {
            format!(
                "a message has {len} bytes instead of {size}; give both ends the same --size and --topics"
            )
        }
    })
}
