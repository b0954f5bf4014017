//! Publishers that number their messages, and subscribers that check them.
//!
//! A message ends with its sequence number, which leaves the start free for a topic or a time. The C and
//! Python workers use the same layout.

use anyhow::{Context, Result};
use fanwire_workload::numbered::{AtEnd, Checker, Source};

use crate::contenders::{Publish, Subscribe};
use crate::workload::Workload;

/// A publisher with an endless supply of numbered messages.
pub struct Writer<P> {
    publisher: P,
    source: Source<AtEnd>,
}

/// A subscriber that fails on any message but the next in sequence.
pub struct Reader<S> {
    subscriber: S,
    checker: Checker<AtEnd>,
}

impl<P: Publish> Writer<P> {
    /// Prepares messages of `size` bytes, numbered from zero.
    pub fn new(publisher: P, size: usize) -> Self {
        Self { publisher, source: Source::new(size, b'x') }
    }

    /// Sends the next message.
    #[inline(always)]
    pub fn send(&mut self) -> Result<()> {
        self.source.send_with(
            #[inline(always)]
            |message| self.publisher.send(message),
        )
    }

    /// See [`Publish::pause_until`].
    pub fn pause_until(&mut self, due: u64) -> Result<()> {
        self.publisher.pause_until(due)
    }

    /// Sends the next message with a time at its start.
    pub fn send_time(&mut self, nanoseconds: u64) -> Result<()> {
        self.source.next_mut()[..size_of::<u64>()].copy_from_slice(&nanoseconds.to_le_bytes());
        self.send()
    }
}

impl<S: Subscribe> Reader<S> {
    /// Expects the messages of `workload`.
    pub fn new(subscriber: S, workload: Workload) -> Self {
        // A PGM receiver starts at the first packet it sees, and the very first may be lost.
        let checker = if workload.loss_per_mille > 0 {
            Checker::from_any_number(workload.size)
        } else {
            Checker::from_start(workload.size)
        };
        Self { subscriber, checker }
    }

    /// Receives and checks as many messages as its library gives at once, and returns their number.
    #[inline(always)]
    pub fn recv_some(&mut self) -> Result<usize> {
        self.subscriber.recv_some(|message| Ok(self.checker.check(message)?))
    }

    /// Receives and checks the next message.
    #[inline(always)]
    pub fn recv(&mut self) -> Result<()> {
        self.recv_with(|_| ())
    }

    /// Receives the next message and returns the time at its start.
    pub fn recv_time(&mut self) -> Result<u64> {
        let time =
            self.recv_with(|message| message.first_chunk().copied().map(u64::from_le_bytes))?;
        time.context("a message is too short to hold a time")
    }

    /// Receives and checks the next message, and passes it to `read`.
    #[inline(always)]
    pub fn recv_with<T>(&mut self, read: impl FnOnce(&[u8]) -> T) -> Result<T> {
        self.subscriber.recv(|message| {
            self.checker.check(message)?;
            Ok(read(message))
        })?
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use anyhow::anyhow;

    use super::*;
    use crate::workload::{Pattern, Transport};

    type Queue = VecDeque<Vec<u8>>;

    impl Publish for Queue {
        fn wait_for_subscribers(&mut self, _: usize, _: &[&str]) -> Result<()> {
            Ok(())
        }

        fn send(&mut self, message: &[u8]) -> Result<()> {
            self.push_back(message.into());
            Ok(())
        }
    }

    impl Subscribe for Queue {
        fn recv<T>(&mut self, read: impl FnOnce(&[u8]) -> T) -> Result<T> {
            Ok(read(&self.pop_front().ok_or(anyhow!("empty"))?))
        }
    }

    /// How many of 200 messages pass the check when the one with index `lost` is missing.
    fn accepted(loss_per_mille: u16, lost: usize) -> usize {
        let mut writer = Writer::new(Queue::new(), 64);
        for _ in 0..200 {
            writer.send().unwrap();
        }
        writer.publisher.remove(lost);
        let workload =
            Workload { loss_per_mille, ..Workload::new(Pattern::Stream, Transport::Epgm, 64) };
        let mut reader = Reader::new(writer.publisher, workload);
        std::iter::from_fn(|| reader.recv().ok()).count()
    }

    #[test]
    fn only_a_lossy_stream_may_start_late() {
        assert_eq!(accepted(0, 0), 0);
        assert_eq!(accepted(0, 100), 100);
        assert_eq!(accepted(10, 0), 199);
        assert_eq!(accepted(10, 1), 1);
    }
}
