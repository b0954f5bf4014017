//! A feed at full speed, and a reader that checks each message.

use std::time::{Duration, Instant};

use fanwire_workload::run::at_full_speed;
use fanwire_workload::{Checker, Source};

use super::ends::{Arrival, ReceiveTopics, SendTopics, wrong_message};
use super::names::Topics;
use crate::bench::stream::{SILENCE, Tally};
use crate::failure::{Failure, Outcome};
use crate::stop::Stop;

/// Sends for `duration`, and then sends the end. Returns the number of messages, which is at least one.
///
/// The end's value is text: the number of topics, a space, and the number of messages.
pub(in crate::bench) fn produce(
    sender: &mut impl SendTopics,
    topics: &Topics,
    duration: Duration,
    stop: &Stop,
) -> Outcome<u64> {
    let mut source = Source::new(&topics.feed);
    let step = &mut || {
        let message = source.message();
        sender.send_value(message.topic, message.value, stop)?;
        source.advance();
        Ok(1)
    };
    let sent = at_full_speed(topics.size as usize, duration, step, || stop.check())? as u64;
    let end = format!("{} {sent}", topics.count());
    sender.send_value(&topics.end, end.as_bytes(), stop)?;
    Ok(sent)
}

/// Receives until every message has arrived or has been reported lost.
///
/// A node keeps the order only within a topic, so the end may overtake the last messages.
pub(in crate::bench) fn consume(
    receiver: &mut impl ReceiveTopics,
    topics: &Topics,
    mut timeout: Duration,
    stop: &Stop,
) -> Outcome<Tally> {
    let mut checker = Checker::new(&topics.feed, 0);
    let mut tally = Tally::default();
    let mut start = None;
    let mut sent = None;
    while sent.is_none_or(|sent| tally.messages + tally.lost < sent) {
        receiver.receive(timeout, stop, |arrival| {
            match arrival {
                Arrival::Message { topic, value } if topic == topics.end.as_bytes() => {
                    sent = Some(read_end(value, topics)?);
                }
                Arrival::Message { topic, value } => {
                    checker.check(topic, value).map_err(wrong_message)?;
                    tally.messages += 1;
                }
                Arrival::Lost(count) => {
                    checker.allow_loss(count);
                    tally.lost += count;
                }
            }
            Ok(())
        })?;
        start.get_or_insert_with(Instant::now);
        timeout = SILENCE;
    }
    Ok(Tally { seconds: start.map_or(0.0, |start| start.elapsed().as_secs_f64()), ..tally })
}

/// Reads from the end's value how many messages the publisher has sent.
#[cold]
fn read_end(value: &[u8], topics: &Topics) -> Outcome<u64> {
    let sent = value.strip_prefix(format!("{} ", topics.count()).as_bytes());
    sent.and_then(|sent| str::from_utf8(sent).ok()?.parse().ok()).ok_or_else(|| {
        Failure::Runtime(
            "the publisher has another number of topics; give both ends the same --topics".into(),
        )
    })
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use fanwire::Error;

    use super::*;

    /// Messages on their way. `None` stands for one whose loss is reported.
    type Queue = VecDeque<Option<(String, Vec<u8>)>>;

    impl SendTopics for Queue {
        fn send_timeout(&mut self, topic: &str, value: &[u8], _: Duration) -> Result<(), Error> {
            self.push_back(Some((topic.into(), value.into())));
            Ok(())
        }

        fn wait_timeout(&mut self, _: &str, _: usize, _: Duration) -> Result<(), Error> {
            Ok(())
        }
    }

    impl ReceiveTopics for Queue {
        fn receive_briefly<T>(
            &mut self,
            read: impl FnOnce(Arrival<'_>) -> Outcome<T>,
        ) -> Outcome<Option<T>> {
            match self.pop_front() {
                Some(Some((topic, value))) => {
                    read(Arrival::Message { topic: topic.as_bytes(), value: &value }).map(Some)
                }
                Some(None) => read(Arrival::Lost(1)).map(Some),
                None => Ok(None),
            }
        }
    }

    /// How many of 1,024 messages are received and how many are reported lost, after `damage` to the queue.
    fn after(damage: impl FnOnce(&mut Queue)) -> Outcome<(u64, u64)> {
        let (topics, stop) = (Topics::new("t/", 4, 62)?, Stop::on_signals()?);
        let mut queue = Queue::new();
        assert_eq!(produce(&mut queue, &topics, Duration::ZERO, stop)?, 1024);
        damage(&mut queue);
        consume(&mut queue, &topics, SILENCE, stop).map(|tally| (tally.messages, tally.lost))
    }

    #[test]
    fn the_end_may_overtake_messages() {
        assert_eq!(after(|queue| queue.rotate_right(1)).unwrap(), (1024, 0));
    }

    #[test]
    fn a_reported_loss_is_counted() {
        assert_eq!(after(|queue| queue[9] = None).unwrap(), (1023, 1));
    }

    #[test]
    fn a_silent_loss_fails_even_if_it_is_the_last_message() {
        for (index, cause) in [(9, "in the place of"), (1023, "nothing came")] {
            let outcome = after(|queue| drop(queue.remove(index)));
            assert!(
                matches!(&outcome, Err(Failure::Runtime(text)) if text.contains(cause)),
                "{outcome:?}"
            );
        }
    }
}
