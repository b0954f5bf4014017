//! An input, read as a series of choices. Past its end, each is the tamest.

use std::time::Duration;

pub(crate) struct Tape<'a>(&'a [u8]);

impl<'a> Tape<'a> {
    pub(crate) fn new(input: &'a [u8]) -> Self {
        Self(input)
    }

    pub(crate) fn is_over(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    /// Up to `most` bytes, as they are.
    pub(crate) fn bytes(&mut self, most: usize) -> &'a [u8] {
        let len = self.size(most).min(self.0.len());
        self.0.split_off(..len).unwrap_or_default()
    }

    pub(crate) fn below(&mut self, end: usize) -> usize {
        let high = if end > 256 { self.byte() } else { 0 };
        usize::from(u16::from_be_bytes([high, self.byte()])) % end.max(1)
    }

    pub(crate) fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == count - 1
    }

    pub(crate) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Up to `most`, with each order of magnitude as likely.
    pub(crate) fn size(&mut self, most: usize) -> usize {
        let bits = self.below(most.max(1).ilog2() as usize + 1) + 1;
        (self.below(1 << bits) << bits.saturating_sub(16)).min(most)
    }

    /// Mostly as long as a protocol's timers, and at times over two months, in which 32 bits of
    /// milliseconds wrap.
    pub(crate) fn pause(&mut self) -> Duration {
        let bits = if self.one_in(16) { self.below(36) } else { self.below(15) };
        Duration::from_micros(u64::from(self.byte()) << bits)
    }

    /// A number near a power of two or its negative, where arithmetic goes wrong.
    pub(crate) fn edge(&mut self) -> u64 {
        let bits = if self.one_in(2) { self.below(64) } else { self.pick(&[64, 63, 32, 31, 16]) };
        let near = 1_u64.unbounded_shl(bits as u32).wrapping_add_signed(self.pick(&[0, -1, 1, -8]));
        if self.one_in(4) { near.wrapping_neg() } else { near }
    }

    /// Makes a few changes.
    pub(crate) fn tamper(&mut self, bytes: &mut Vec<u8>) {
        for _ in 0..self.pick(&[1, 1, 2, 3]) {
            // Most fields are in the headers.
            let reach = if self.one_in(2) { bytes.len() } else { bytes.len().min(96) };
            let at = self.below(reach + 1);
            let end = bytes.len().min(at + self.pick(&[1, 2, 4, 4, 8, 8]));
            let old = bytes[at..end].iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte));
            let field = |number: u64| number.to_be_bytes()[8 - (end - at)..].to_vec();
            let (span, new) = match self.below(12) {
                0 | 1 => (at..end, field(old.wrapping_add_signed(self.pick(&[1, -1, 2, -2, 60])))),
                2 => (at..end, field(old.wrapping_add(self.edge()))),
                3 | 4 => (at..end, field(self.edge())),
                5 => (at..end, field(self.byte().into())),
                6 | 7 => {
                    let new = self.bytes(64).to_vec();
                    (at..bytes.len().min(at + new.len()), new)
                }
                8 => (at..at, self.bytes(255).to_vec()),
                9 => (at..bytes.len().min(at + self.size(bytes.len())), Vec::new()),
                kind => {
                    let from = &bytes[self.below(bytes.len())..];
                    let len = if kind == 10 { end - at } else { self.size(255) };
                    (at..if kind == 10 { end } else { at }, from[..len.min(from.len())].to_vec())
                }
            };
            bytes.splice(span, new);
        }
    }
}
