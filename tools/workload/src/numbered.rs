//! Messages of one size that carry a sequence number, for streams at full speed.
//!
//! The number has eight little-endian bytes. A shorter message holds as many of the low bytes as fit.

use std::marker::PhantomData;

/// A source's messages stay within the first-level cache, unless a single one is larger than this.
const RING_BYTES: usize = 4096;
/// The bits of a [`label`] that hold the sequence number. The bits above them hold the publisher.
const NUMBER_BITS: u32 = 48;

/// Where in a message its number stands. This is a type, so that the choice costs nothing at run time.
pub trait Position {
    /// The eight bytes of the number, unless the message is shorter than that.
    fn field(message: &[u8]) -> Option<&[u8; 8]>;

    /// Like [`Self::field`], for writing.
    fn field_mut(message: &mut [u8]) -> Option<&mut [u8; 8]>;

    /// Writes `number` into `message`.
    #[inline(always)]
    fn write(message: &mut [u8], number: u64) {
        match Self::field_mut(message) {
            Some(field) => *field = number.to_le_bytes(),
            None => message.copy_from_slice(&number.to_le_bytes()[..message.len()]),
        }
    }

    /// Whether `message` carries `number`.
    #[inline(always)]
    fn holds(message: &[u8], number: u64) -> bool {
        match Self::field(message) {
            Some(field) => *field == number.to_le_bytes(),
            None => number.to_le_bytes().starts_with(message),
        }
    }

    /// The number in `message`, or as much of it as the message holds.
    fn read(message: &[u8]) -> u64 {
        let field = Self::field(message).map_or(message, |field| field);
        let mut bytes = [0; 8];
        bytes[..field.len()].copy_from_slice(field);
        u64::from_le_bytes(bytes)
    }
}

/// The number starts the message.
#[derive(Debug)]
pub enum AtStart {}

/// The number ends the message, which leaves the start free for a topic or a time.
#[derive(Debug)]
pub enum AtEnd {}

/// An endless supply of messages, numbered from zero.
///
/// Copying bytes that were only just written stalls the processor for longer than a fast library takes
/// to send. So the messages form a ring, and each is numbered a whole turn before it is sent.
#[derive(Debug)]
pub struct Source<P> {
    ring: Vec<u8>,
    size: usize,
    ring_len: u64,
    /// Where in the ring the next message to send starts.
    offset: usize,
    /// The next number to write, which is a turn ahead of the next message to send.
    next_number: u64,
    position: PhantomData<P>,
}

/// Checks that one publisher's messages have the right size and come in order, with none missing.
#[derive(Debug)]
pub struct Checker<P> {
    size: usize,
    expected: u64,
    may_start_late: bool,
    position: PhantomData<P>,
}

/// Checks the messages of several publishers, each of which starts its messages with a [`label`].
///
/// A publisher's numbers must rise, but may skip. The caller finds losses by comparing the counts of both ends.
#[derive(Debug)]
pub struct LabelChecker {
    size: usize,
    /// The lowest number that each publisher may send next.
    expected: Vec<u64>,
}

/// Why a numbered message failed its check.
#[derive(Clone, Copy, Debug, Eq, PartialEq, thiserror::Error)]
pub enum Mismatch {
    /// The message is longer or shorter than it should be.
    #[error("a message has {size} bytes instead of {expected}")]
    Size {
        /// The bytes that it has.
        size: usize,
        /// The bytes that it should have.
        expected: usize,
    },
    /// A message was lost, repeated or overtaken.
    #[error("message {number} came in the place of message {expected}")]
    Sequence {
        /// The number of the message that came.
        number: u64,
        /// The number that was due.
        expected: u64,
    },
    /// The message's label names a publisher that does not exist.
    #[error("a message came from the unknown publisher {0}")]
    Publisher(usize),
}

/// Combines a publisher's index and a sequence number. For publisher 0, the label is the number itself.
pub fn label(publisher: usize, number: u64) -> u64 {
    (publisher as u64) << NUMBER_BITS | number
}

impl Position for AtStart {
    #[inline(always)]
    fn field(message: &[u8]) -> Option<&[u8; 8]> {
        message.first_chunk()
    }

    #[inline(always)]
    fn field_mut(message: &mut [u8]) -> Option<&mut [u8; 8]> {
        message.first_chunk_mut()
    }
}

impl Position for AtEnd {
    #[inline(always)]
    fn field(message: &[u8]) -> Option<&[u8; 8]> {
        message.last_chunk()
    }

    #[inline(always)]
    fn field_mut(message: &mut [u8]) -> Option<&mut [u8; 8]> {
        message.last_chunk_mut()
    }
}

impl<P: Position> Source<P> {
    /// Prepares messages of `size` bytes, in which every byte outside the number is `filler`.
    pub fn new(size: usize, filler: u8) -> Self {
        let ring_len = RING_BYTES.div_ceil(size.max(1));
        let mut ring = vec![filler; ring_len * size];
        for index in 0..ring_len {
            P::write(&mut ring[index * size..][..size], index as u64);
        }
        let ring_len = ring_len as u64;
        Self { ring, size, ring_len, offset: 0, next_number: ring_len, position: PhantomData }
    }

    /// The bytes in each message.
    pub fn size(&self) -> usize {
        self.size
    }

    /// How many messages have been sent.
    pub fn sent(&self) -> u64 {
        self.next_number - self.ring_len
    }

    /// The message that is sent next, for a caller that puts more into it than its number.
    pub fn next_mut(&mut self) -> &mut [u8] {
        &mut self.ring[self.offset..][..self.size]
    }

    /// Passes the next message to `send`, and moves on if that succeeds.
    #[inline(always)]
    pub fn send_with<E>(&mut self, send: impl FnOnce(&[u8]) -> Result<(), E>) -> Result<(), E> {
        let end = self.offset + self.size;
        let message = &mut self.ring[self.offset..end];
        send(message)?;
        P::write(message, self.next_number);
        self.next_number += 1;
        self.offset = if end == self.ring.len() { 0 } else { end };
        Ok(())
    }
}

impl<P: Position> Checker<P> {
    /// Expects messages of `size` bytes, starting with number zero.
    pub fn from_start(size: usize) -> Self {
        Self { size, expected: 0, may_start_late: false, position: PhantomData }
    }

    /// Expects messages of `size` bytes from a stream that may be running already. The first may have any number.
    pub fn from_any_number(size: usize) -> Self {
        Self { may_start_late: true, ..Self::from_start(size) }
    }

    /// Checks the next message.
    #[inline(always)]
    pub fn check(&mut self, message: &[u8]) -> Result<(), Mismatch> {
        if message.len() != self.size || !P::holds(message, self.expected) {
            self.expected = self.check_late_start(message)?;
        }
        self.expected = self.expected.wrapping_add(1);
        Ok(())
    }

    /// Expects exactly `lost` messages to be missing at this point, because the library has reported their loss.
    pub fn skip(&mut self, lost: u64) {
        if !self.accepts_any_number() {
            self.expected = self.expected.wrapping_add(lost);
        }
    }

    fn accepts_any_number(&self) -> bool {
        self.may_start_late && self.expected == 0
    }

    /// Returns the number of an unexpected message if the stream may start with it, and fails otherwise.
    #[cold]
    fn check_late_start(&self, message: &[u8]) -> Result<u64, Mismatch> {
        if message.len() != self.size {
            return Err(Mismatch::Size { size: message.len(), expected: self.size });
        }
        let number = P::read(message);
        if !self.accepts_any_number() {
            return Err(Mismatch::Sequence { number, expected: self.expected });
        }
        Ok(number)
    }
}

impl LabelChecker {
    /// Expects messages of `size` bytes, which must be at least eight, from this many publishers.
    pub fn new(publishers: usize, size: usize) -> Self {
        Self { size, expected: vec![0; publishers] }
    }

    /// Checks the next message, and returns its publisher's index and its number.
    #[inline(always)]
    pub fn check(&mut self, message: &[u8]) -> Result<(usize, u64), Mismatch> {
        let label = match AtStart::field(message) {
            Some(field) if message.len() == self.size => u64::from_le_bytes(*field),
            _ => return Err(Mismatch::Size { size: message.len(), expected: self.size }),
        };
        let publisher = (label >> NUMBER_BITS) as usize;
        let number = label % (1 << NUMBER_BITS);
        let expected = self.expected.get_mut(publisher).ok_or(Mismatch::Publisher(publisher))?;
        if number < *expected {
            return Err(Mismatch::Sequence { number, expected: *expected });
        }
        *expected = number + 1;
        Ok((publisher, number))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Messages = Vec<Vec<u8>>;

    /// Enough messages to go round the ring of every size, and to overflow a number of one byte.
    const COUNT: usize = 5000;

    fn messages<P: Position>(size: usize) -> Messages {
        let mut source = Source::<P>::new(size, b'x');
        let mut messages = Vec::new();
        while source.sent() < COUNT as u64 {
            let keep = |message: &[u8]| {
                messages.push(message.into());
                Ok::<(), ()>(())
            };
            source.send_with(keep).unwrap();
        }
        messages
    }

    /// How many messages pass before the first that fails.
    fn accepted<P: Position>(checker: &mut Checker<P>, messages: &[Vec<u8>]) -> usize {
        messages.iter().take_while(|message| checker.check(message).is_ok()).count()
    }

    #[test]
    fn the_number_stands_at_its_position_in_little_endian() {
        assert_eq!(messages::<AtStart>(10)[258], b"\x02\x01\0\0\0\0\0\0xx");
        assert_eq!(messages::<AtEnd>(10)[258], b"xx\x02\x01\0\0\0\0\0\0");
        assert_eq!(messages::<AtStart>(1)[258], [2]);
    }

    #[test]
    fn a_whole_stream_passes_at_every_size() {
        for size in [0, 1, 7, 8, 64, RING_BYTES + 1] {
            let mut checker = Checker::<AtStart>::from_start(size);
            assert_eq!(accepted(&mut checker, &messages::<AtStart>(size)), COUNT, "{size} bytes");
        }
    }

    #[test]
    fn a_loss_a_swap_and_a_wrong_size_fail_where_they_are() {
        let accepted_after = |damage: fn(&mut Messages)| {
            let mut messages = messages::<AtEnd>(64);
            damage(&mut messages);
            accepted(&mut Checker::<AtEnd>::from_start(64), &messages)
        };
        assert_eq!(accepted_after(|all| drop(all.remove(0))), 0);
        assert_eq!(accepted_after(|all| drop(all.remove(100))), 100);
        assert_eq!(accepted_after(|all| all.swap(70, 71)), 70);
        assert_eq!(accepted_after(|all| all[9].insert(0, 0)), 9);
    }

    #[test]
    fn after_a_late_start_only_a_reported_loss_may_be_missing() {
        for size in [1, 64] {
            let all = messages::<AtStart>(size);
            let mut checker = Checker::<AtStart>::from_any_number(size);
            checker.skip(3);
            assert_eq!(accepted(&mut checker, &all[300..400]), 100);
            assert_eq!(accepted(&mut checker, &all[405..]), 0);
            checker.skip(5);
            assert_eq!(accepted(&mut checker, &all[404..]), 0);
            assert_eq!(accepted(&mut checker, &all[405..]), COUNT - 405);
        }
    }

    #[test]
    fn each_publisher_must_count_upwards_in_messages_of_the_right_size() {
        let mut checker = LabelChecker::new(2, 8);
        let mut check = |publisher, number| checker.check(&label(publisher, number).to_le_bytes());
        assert_eq!(check(1, 5), Ok((1, 5)));
        assert_eq!(check(0, 0), Ok((0, 0)));
        assert_eq!(check(1, 5), Err(Mismatch::Sequence { number: 5, expected: 6 }));
        assert_eq!(check(1, 4), Err(Mismatch::Sequence { number: 4, expected: 6 }));
        assert_eq!(check(2, 0), Err(Mismatch::Publisher(2)));
        assert_eq!(checker.check(&[1; 9]), Err(Mismatch::Size { size: 9, expected: 8 }));
    }
}
