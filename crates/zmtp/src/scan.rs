//! Finds the whole messages and the commands in what a peer has sent, and enforces limits.

use std::ops::Range;

use crate::ProtocolError;
use crate::frame::{self, COMMAND, LONG, MORE};

/// The limits on what a peer may send.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// The largest sum of a message's parts, in bytes.
    pub message: usize,
    /// The most parts in a message.
    pub parts: usize,
    /// The largest command, in bytes.
    pub command: usize,
}

/// The next item in the input. The caller must remove `consumed` bytes from the front before the next
/// call.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Item {
    /// The first `len` bytes hold `count` whole messages.
    Messages {
        /// Their length, headers included.
        len: usize,
        /// Their number.
        count: usize,
        /// Bytes to remove.
        consumed: usize,
    },
    /// A command.
    Command {
        /// Where its body lies.
        body: Range<usize>,
        /// Bytes to remove. That is none for a command between the parts of a message, which is removed
        /// with that message.
        consumed: usize,
    },
    /// Nothing is complete.
    Incomplete {
        /// How many more bytes the current frame declares. The peer controls this number, so it is only
        /// a hint.
        missing: usize,
    },
}

/// Scans one connection's input, each byte once.
#[derive(Debug)]
pub struct Scanner {
    limits: Limits,
    partial: PartialMessage,
}

/// A message of which only some frames have arrived.
#[derive(Debug, Default)]
struct PartialMessage {
    /// The length of its frames so far.
    len: usize,
    /// libzmq can put a PING between two parts. Later parts move down over such commands, which
    /// leaves this many dead bytes behind the message.
    hole: usize,
    parts: usize,
    size: usize,
}

impl Scanner {
    /// A scanner at the start of the traffic.
    pub fn new(limits: Limits) -> Self {
        Self { limits, partial: PartialMessage::default() }
    }

    /// Finds the next item at the front of `input`, which it may rearrange.
    pub fn next(&mut self, input: &mut [u8]) -> Result<Item, ProtocolError> {
        if self.partial.parts == 0 {
            let (len, count) = self.whole_messages(input);
            if count > 0 {
                return Ok(Item::Messages { len, count, consumed: len });
            }
        }
        self.frame_by_frame(input)
    }

    /// Whether `input` is one message that lacks only the end of its last part. [`Self::next`] must just have found
    /// it incomplete.
    pub fn lacks_only_end(&self, input: &[u8]) -> bool {
        let header = frame::peek(&input[self.partial.len..]);
        self.partial.hole == 0 && header.is_some_and(|(flags, ..)| flags & !LONG == 0)
    }

    /// Starts anew, because the caller has completed the unfinished message elsewhere and has emptied the input.
    pub fn restart(&mut self) {
        self.partial = PartialMessage::default();
    }

    /// The fast path: measures the run of whole, legal messages at the front. It stops at anything
    /// else, and leaves that for [`Self::frame_by_frame`] to judge.
    fn whole_messages(&self, input: &[u8]) -> (usize, usize) {
        let mut len = 0;
        let mut count = 0;
        let mut at = 0;
        let mut parts = 0;
        let mut total = 0;
        while let Some((flags, header, size)) = frame::peek(&input[at..]) {
            if flags > (MORE | LONG) || size > (input.len() - at - header) as u64 {
                break;
            }
            at += header + size as usize;
            parts += 1;
            total += size as usize;
            if flags & MORE == 0 {
                if parts > self.limits.parts || total > self.limits.message {
                    break;
                }
                // Each header's place depends on the one before. Guessing that the next message is
                // like this one lets the processor check many at once.
                let stride = at - len;
                let alike = [0, size as u8];
                if (parts, flags) == (1, 0) {
                    while input[at..].len() >= stride && input[at..at + 2] == alike {
                        at += stride;
                        count += 1;
                    }
                }
                len = at;
                count += 1;
                parts = 0;
                total = 0;
            }
        }
        (len, count)
    }

    fn frame_by_frame(&mut self, input: &mut [u8]) -> Result<Item, ProtocolError> {
        loop {
            let start = self.partial.len + self.partial.hole;
            let Some((flags, header, size)) = frame::peek(&input[start..]) else {
                return Ok(Item::Incomplete { missing: 1 });
            };
            self.check(flags, size)?;
            let end = (start + header).saturating_add(size as usize);
            if end > input.len() {
                return Ok(Item::Incomplete { missing: end - input.len() });
            }
            if flags & COMMAND != 0 {
                let body = start + header..end;
                if self.partial.parts == 0 {
                    return Ok(Item::Command { body, consumed: end });
                }
                self.partial.hole += end - start;
                return Ok(Item::Command { body, consumed: 0 });
            }
            if self.partial.hole > 0 {
                input.copy_within(start..end, self.partial.len);
            }
            self.partial.len += end - start;
            self.partial.parts += 1;
            self.partial.size += size as usize;
            if flags & MORE == 0 {
                let len = std::mem::take(&mut self.partial).len;
                return Ok(Item::Messages { len, count: 1, consumed: end });
            }
        }
    }

    /// Checks a frame's header against the limits, before its body arrives.
    fn check(&self, flags: u8, size: u64) -> Result<(), ProtocolError> {
        let Limits { message, parts, command } = self.limits;
        match flags & !LONG {
            COMMAND => match size.saturating_add(self.partial.hole as u64) {
                size if size > command as u64 => {
                    Err(ProtocolError::CommandTooLarge { size, limit: command })
                }
                _ => Ok(()),
            },
            0 | MORE if self.partial.parts >= parts => Err(ProtocolError::TooManyParts(parts)),
            0 | MORE => match size.saturating_add(self.partial.size as u64) {
                size if size > message as u64 => {
                    Err(ProtocolError::MessageTooLarge { size, limit: message })
                }
                _ => Ok(()),
            },
            _ => Err(ProtocolError::Flags(flags)),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::Command;

    const LIMITS: Limits = Limits { message: 2000, parts: 4, command: 100 };

    /// One part of a message, whose body is `len` times `byte`.
    #[derive(Debug, Clone)]
    struct Part {
        follows_ping: bool,
        byte: u8,
        len: usize,
    }

    fn messages() -> impl Strategy<Value = Vec<Vec<Part>>> {
        // Parts of equal length take the fast path.
        let len = prop_oneof![Just(3), 0..500_usize];
        let part = (proptest::bool::weighted(0.125), any::<u8>(), len)
            .prop_map(|(follows_ping, byte, len)| Part { follows_ping, byte, len });
        vec(vec(part, 1..=LIMITS.parts), 0..60)
    }

    /// Feeds `input` in reads of the given sizes, which repeat. Returns the bytes of the messages,
    /// their number, and the number of commands.
    fn scan(input: &[u8], read_sizes: &[usize]) -> Result<(Vec<u8>, usize, usize), ProtocolError> {
        let mut read_sizes = read_sizes.iter().cycle();
        let mut scanner = Scanner::new(LIMITS);
        let mut buffer = Vec::new();
        let mut rest = input;
        let mut bytes = Vec::new();
        let mut messages = 0;
        let mut commands = 0;
        loop {
            match scanner.next(&mut buffer)? {
                Item::Messages { len, count, consumed } => {
                    bytes.extend_from_slice(&buffer[..len]);
                    messages += count;
                    buffer.drain(..consumed);
                }
                Item::Command { consumed, .. } => {
                    commands += 1;
                    buffer.drain(..consumed);
                }
                Item::Incomplete { .. } if rest.is_empty() => {
                    return Ok((bytes, messages, commands));
                }
                Item::Incomplete { .. } => {
                    let (piece, later) = rest.split_at(rest.len().min(*read_sizes.next().unwrap()));
                    buffer.extend_from_slice(piece);
                    rest = later;
                }
            }
        }
    }

    proptest! {
        #![proptest_config(crate::seeded_cases(300))]

        #[test]
        fn messages_come_out_whole_wherever_commands_and_reads_fall(
            messages in messages(),
            read_sizes in vec(1..=900_usize, 1..40),
        ) {
            let mut input = Vec::new();
            let mut expected = Vec::new();
            let mut commands = 0;
            for parts in &messages {
                for (index, part) in parts.iter().enumerate() {
                    if part.follows_ping {
                        Command::Ping { ttl: None, context: b"" }.put(&mut input);
                        commands += 1;
                    }
                    let flags = if index + 1 < parts.len() { MORE } else { 0 };
                    for out in [&mut input, &mut expected] {
                        frame::put(out, flags, &vec![part.byte; part.len]);
                    }
                }
            }
            prop_assert_eq!(scan(&input, &read_sizes), Ok((expected, messages.len(), commands)));
        }
    }

    #[test]
    fn limits_apply_before_the_body_arrives() {
        let fault = |input: &[u8]| scan(input, &[5]).unwrap_err();
        let huge = [2, 255, 255, 255, 255, 255, 255, 255, 255];
        assert_eq!(fault(&huge), ProtocolError::MessageTooLarge { size: u64::MAX, limit: 2000 });
        assert_eq!(fault(&[1, 0, 1, 0, 1, 0, 1, 0, 0, 0]), ProtocolError::TooManyParts(4));
        assert_eq!(fault(&[4, 101]), ProtocolError::CommandTooLarge { size: 101, limit: 100 });
        assert_eq!(fault(&[5, 0]), ProtocolError::Flags(5));
        assert_eq!(fault(&[8, 0]), ProtocolError::Flags(8));
        let endless_pings = [&[1, 0][..], &b"\x04\x07\x04PING\0\0".repeat(20)].concat();
        assert!(matches!(fault(&endless_pings), ProtocolError::CommandTooLarge { .. }));
    }

    proptest! {
        #![proptest_config(crate::seeded_cases(4000))]

        #[test]
        fn whatever_passes_from_noise_is_whole_messages(
            noise in vec(0..5_u8, 0..=24),
            read_sizes in vec(1..=24_usize, 1..4),
        ) {
            if let Ok((bytes, count, _)) = scan(&noise, &read_sizes) {
                prop_assert_eq!(frame::messages(&bytes).count(), count);
            }
        }
    }

    #[test]
    fn the_longest_frame_is_only_incomplete_where_there_is_no_limit() {
        let mut scanner = Scanner::new(Limits { message: usize::MAX, parts: 1, command: 0 });
        let mut header = [&[LONG][..], &[0xFF; 8]].concat();
        assert!(matches!(scanner.next(&mut header), Ok(Item::Incomplete { .. })));
    }
}
