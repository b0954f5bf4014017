//! Numbering messages and checking them.
//!
//! A message ends with its sequence number, which leaves the start free for a topic or a time.

use anyhow::{Result, ensure};

use crate::contenders::{Publish, Subscribe};
use crate::workload::Workload;

const FIELD: usize = size_of::<u64>();
/// An outbox's messages stay within the first-level cache, unless a single one is larger.
const RING_BYTES: usize = 4096;

/// A publisher with an endless supply of numbered messages.
///
/// Copying bytes that were only just written stalls the processor for longer than the fastest
/// contenders take to send. So messages form a ring, and each is numbered a whole turn ahead.
pub struct Outbox<P> {
    publisher: P,
    ring: Vec<u8>,
    size: usize,
    offset: usize,
    next_number: u64,
}

/// A subscriber that fails on any message but the next in sequence.
pub struct Inbox<S> {
    subscriber: S,
    sequence: Sequence,
}

struct Sequence {
    size: usize,
    expected: u64,
    may_start_late: bool,
}

impl<P: Publish> Outbox<P> {
    /// Prepares messages of `size` bytes, numbered from zero.
    pub fn new(publisher: P, size: usize) -> Self {
        let slots = RING_BYTES.div_ceil(size);
        let mut ring = vec![b'x'; slots * size];
        for (message, number) in ring.chunks_mut(size).zip(0..) {
            set_number(message, number);
        }
        Self { publisher, ring, size, offset: 0, next_number: slots as u64 }
    }

    /// Sends the next message.
    #[inline(always)]
    pub fn send(&mut self) -> Result<()> {
        let end = self.offset + self.size;
        let message = &mut self.ring[self.offset..end];
        self.publisher.send(message)?;
        set_number(message, self.next_number);
        self.next_number += 1;
        self.offset = if end == self.ring.len() { 0 } else { end };
        Ok(())
    }

    /// See [`Publish::pause_until`].
    pub fn pause_until(&mut self, due: u64) -> Result<()> {
        self.publisher.pause_until(due)
    }

    /// Sends the next message with a time in it.
    pub fn send_time(&mut self, nanoseconds: u64) -> Result<()> {
        self.ring[self.offset..][..FIELD].copy_from_slice(&nanoseconds.to_le_bytes());
        self.send()
    }
}

impl<S: Subscribe> Inbox<S> {
    /// Expects the messages of `workload`.
    pub fn new(subscriber: S, workload: Workload) -> Self {
        // A PGM receiver starts at the first packet it sees, and the very first may be lost.
        let may_start_late = workload.loss_per_mille > 0;
        Self { subscriber, sequence: Sequence { size: workload.size, expected: 0, may_start_late } }
    }

    /// Receives and checks as many messages as its library gives at once, and returns their number.
    #[inline(always)]
    pub fn recv_some(&mut self) -> Result<usize> {
        self.subscriber.recv_some(|message| self.sequence.check(message))
    }

    /// Receives and checks the next message.
    #[inline(always)]
    pub fn recv(&mut self) -> Result<()> {
        self.recv_with(|_| ())
    }

    /// Receives the next message and returns the time in it.
    pub fn recv_time(&mut self) -> Result<u64> {
        self.recv_with(|message| field(message.first_chunk()))
    }

    /// Receives the next message and shows it to `read`.
    #[inline(always)]
    pub fn recv_with<T>(&mut self, read: impl FnOnce(&[u8]) -> T) -> Result<T> {
        self.subscriber.recv(|message| self.sequence.check(message).map(|()| read(message)))?
    }
}

impl Sequence {
    #[inline(always)]
    fn check(&mut self, message: &[u8]) -> Result<()> {
        let (size, number) = (message.len(), field(message.last_chunk()));
        if size != self.size || number != self.expected {
            self.allow_late_start(size, number)?;
        }
        self.expected = number + 1;
        Ok(())
    }

    /// Fails on an unexpected message, unless it is a permitted late start.
    #[cold]
    fn allow_late_start(&self, size: usize, number: u64) -> Result<()> {
        let expected = self.expected;
        ensure!(size == self.size, "message {expected} has {size} bytes");
        let late_start = self.may_start_late && expected == 0;
        ensure!(late_start, "gap: expected message {expected}, got {number}");
        Ok(())
    }
}

/// Writes a message's sequence number.
#[inline(always)]
pub fn set_number(message: &mut [u8], number: u64) {
    let field = message.last_chunk_mut().expect("messages hold a number");
    *field = number.to_le_bytes();
}

/// A message too short for the field fails the check of its size.
#[inline(always)]
fn field(bytes: Option<&[u8; FIELD]>) -> u64 {
    bytes.map_or(0, |bytes| u64::from_le_bytes(*bytes))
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

    /// How many of 200 messages pass the check after `damage`.
    fn accepted(loss_per_mille: u16, damage: impl FnOnce(&mut Queue)) -> usize {
        let mut outbox = Outbox::new(Queue::new(), 64);
        (0..200).for_each(|_| outbox.send().unwrap());
        damage(&mut outbox.publisher);
        let workload =
            Workload { loss_per_mille, ..Workload::new(Pattern::Stream, Transport::Epgm, 64) };
        let mut inbox = Inbox::new(outbox.publisher, workload);
        std::iter::from_fn(|| inbox.recv().ok()).count()
    }

    #[test]
    fn any_damage_fails_where_it_is() {
        assert_eq!(accepted(0, |_| ()), 200);
        assert_eq!(accepted(0, |queue| drop(queue.remove(100))), 100);
        assert_eq!(accepted(0, |queue| queue.swap(70, 71)), 70);
        assert_eq!(accepted(0, |queue| queue[9].insert(0, 0)), 9);
    }

    #[test]
    fn only_a_lossy_stream_may_start_late() {
        assert_eq!(accepted(0, |queue| drop(queue.remove(0))), 0);
        assert_eq!(accepted(10, |queue| drop(queue.remove(0))), 199);
        assert_eq!(accepted(10, |queue| drop(queue.remove(1))), 1);
    }
}
