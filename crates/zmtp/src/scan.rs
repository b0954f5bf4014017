//! Finds the whole messages and the commands in what a peer has sent, and enforces limits.

use std::ops::Range;

use crate::ProtocolError;
use crate::frame::{self, COMMAND, LONG, MORE};

/// What a peer may send.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// The largest sum of a message's parts, in bytes.
    pub message: usize,
    /// The most parts in a message.
    pub parts: usize,
    /// The largest command, in bytes.
    pub command: usize,
}

/// The next thing in the input. `consumed` bytes leave the front before the next call.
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
        /// Bytes to remove.
        consumed: usize,
    },
    /// Nothing is complete.
    Incomplete {
        /// How many more bytes the current frame declares. A hint that the peer controls.
        missing: usize,
    },
}

/// Scans one connection's input, each byte once.
#[derive(Debug)]
pub struct Scanner {
    limits: Limits,
    open: Open,
}

/// A message of which only some frames have arrived.
#[derive(Debug, Default)]
struct Open {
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
        Self { limits, open: Open::default() }
    }

    /// Finds the next item at the front of `input`, which it may rearrange.
    pub fn next(&mut self, input: &mut [u8]) -> Result<Item, ProtocolError> {
        if self.open.parts == 0 {
            let (len, count) = self.plain_messages(input);
            if count > 0 {
                return Ok(Item::Messages { len, count, consumed: len });
            }
        }
        self.frame_by_frame(input)
    }

    /// The fast path: measures the run of whole, legal messages at the front. It stops at anything
    /// else, and leaves that for [`Self::frame_by_frame`] to judge.
    fn plain_messages(&self, input: &[u8]) -> (usize, usize) {
        let (mut len, mut count) = (0, 0);
        let (mut at, mut parts, mut total) = (0, 0, 0);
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
                let (stride, alike) = (at - len, [0, size as u8]);
                if (parts, flags) == (1, 0) {
                    while input[at..].len() >= stride && input[at..at + 2] == alike {
                        (at, count) = (at + stride, count + 1);
                    }
                }
                (len, count, parts, total) = (at, count + 1, 0, 0);
            }
        }
        (len, count)
    }

    fn frame_by_frame(&mut self, input: &mut [u8]) -> Result<Item, ProtocolError> {
        loop {
            let start = self.open.len + self.open.hole;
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
                if self.open.parts == 0 {
                    return Ok(Item::Command { body, consumed: end });
                }
                self.open.hole += end - start;
                return Ok(Item::Command { body, consumed: 0 });
            }
            if self.open.hole > 0 {
                input.copy_within(start..end, self.open.len);
            }
            self.open.len += end - start;
            self.open.parts += 1;
            self.open.size += size as usize;
            if flags & MORE == 0 {
                let len = std::mem::take(&mut self.open).len;
                return Ok(Item::Messages { len, count: 1, consumed: end });
            }
        }
    }

    /// Judges a frame by its header, before its body arrives.
    fn check(&self, flags: u8, size: u64) -> Result<(), ProtocolError> {
        let Limits { message, parts, command } = self.limits;
        match flags & !LONG {
            COMMAND => match size.saturating_add(self.open.hole as u64) {
                size if size > command as u64 => {
                    Err(ProtocolError::CommandTooLarge { size, limit: command })
                }
                _ => Ok(()),
            },
            0 | MORE if self.open.parts >= parts => Err(ProtocolError::TooManyParts(parts)),
            0 | MORE => match size.saturating_add(self.open.size as u64) {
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
    use super::*;
    use crate::Command;

    const LIMITS: Limits = Limits { message: 2000, parts: 4, command: 100 };

    /// Feeds `input` in random pieces. Returns the message bytes, their count and the commands' count.
    fn scan(
        input: &[u8],
        rng: &mut fastrand::Rng,
    ) -> Result<(Vec<u8>, usize, usize), ProtocolError> {
        let (mut scanner, mut buffer, mut rest) = (Scanner::new(LIMITS), Vec::new(), input);
        let (mut bytes, mut messages, mut commands) = (Vec::new(), 0, 0);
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
                    let (piece, later) = rest.split_at(rng.usize(1..=rest.len().min(900)));
                    buffer.extend_from_slice(piece);
                    rest = later;
                }
            }
        }
    }

    #[test]
    fn messages_come_out_whole_wherever_commands_and_reads_fall() {
        for seed in 0..300 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut input, mut expected, mut commands) = (Vec::new(), Vec::new(), 0);
            for _ in 0..30 {
                for left in (0..rng.usize(1..=4)).rev() {
                    if rng.u8(..8) == 0 {
                        Command::Ping { ttl: None, context: b"" }.put(&mut input);
                        commands += 1;
                    }
                    let body = vec![rng.u8(..); rng.usize(..500)];
                    for out in [&mut input, &mut expected] {
                        frame::put(out, if left > 0 { MORE } else { 0 }, &body);
                    }
                }
            }
            assert_eq!(scan(&input, &mut rng), Ok((expected, 30, commands)), "seed {seed}");
        }
    }

    #[test]
    fn limits_apply_before_the_body_arrives() {
        let fault = |input: &[u8]| scan(input, &mut fastrand::Rng::with_seed(1)).unwrap_err();
        let huge = [2, 255, 255, 255, 255, 255, 255, 255, 255];
        assert_eq!(fault(&huge), ProtocolError::MessageTooLarge { size: u64::MAX, limit: 2000 });
        assert_eq!(fault(&[1, 0, 1, 0, 1, 0, 1, 0, 0, 0]), ProtocolError::TooManyParts(4));
        assert_eq!(fault(&[4, 101]), ProtocolError::CommandTooLarge { size: 101, limit: 100 });
        assert_eq!(fault(&[5, 0]), ProtocolError::Flags(5));
        assert_eq!(fault(&[8, 0]), ProtocolError::Flags(8));
        let endless_pings = [&[1, 0][..], &b"\x04\x07\x04PING\0\0".repeat(20)].concat();
        assert!(matches!(fault(&endless_pings), ProtocolError::CommandTooLarge { .. }));
    }

    #[test]
    fn whatever_passes_from_noise_is_whole_messages() {
        for seed in 0..2000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let noise: Vec<u8> = (0..24).map(|_| rng.u8(..5)).collect();
            if let Ok((bytes, count, _)) = scan(&noise, &mut rng) {
                assert_eq!(frame::messages(&bytes).count(), count, "seed {seed}");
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
