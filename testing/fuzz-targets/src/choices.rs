//! The kinds of choices that the targets read from a fuzzer's input.
//!
//! The saved inputs and seeds in the tests depend on how many bytes each choice takes.

use std::time::Duration;

use arbitrary::Unstructured;

/// Choices that cannot fail. Once the input is used up, each takes its mildest value, so that a
/// target can finish the step that it has begun.
pub(crate) trait Choices<'a> {
    /// Returns a number below `end`, and below 65,536. If `end` is zero, so is the number.
    fn below(&mut self, end: usize) -> usize;

    /// Returns up to `most` bytes of the input as they are.
    fn bytes_up_to(&mut self, most: usize) -> &'a [u8];

    fn byte(&mut self) -> u8 {
        self.below(256) as u8
    }

    /// Returns true once in `count` times. Unlike [`Unstructured::ratio`], it is false at the input's end.
    fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == count - 1
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Returns a number up to `most`. Each order of magnitude is equally likely.
    fn size(&mut self, most: usize) -> usize {
        let bits = self.below(most.max(1).ilog2() as usize + 1) + 1;
        (self.below(1 << bits) << bits.saturating_sub(16)).min(most)
    }

    /// Returns a time that is usually as long as a protocol's timers. Now and then it is over two
    /// months, so that 32 bits of milliseconds wrap.
    fn duration(&mut self) -> Duration {
        let bits = if self.one_in(16) { self.below(36) } else { self.below(15) };
        Duration::from_micros(u64::from(self.byte()) << bits)
    }

    /// Returns a number near a power of two or its negative, where arithmetic tends to go wrong.
    fn boundary_value(&mut self) -> u64 {
        let bits = if self.one_in(2) { self.below(64) } else { self.pick(&[64, 63, 32, 31, 16]) };
        let near = 1_u64.unbounded_shl(bits as u32).wrapping_add_signed(self.pick(&[0, -1, 1, -8]));
        if self.one_in(4) { near.wrapping_neg() } else { near }
    }

    /// Makes up to three changes. Each alters a numeric field, or overwrites, inserts or removes bytes.
    fn mutate(&mut self, bytes: &mut Vec<u8>) {
        for _ in 0..self.pick(&[1, 1, 2, 3]) {
            // Most fields are in the headers, so half of the changes go there.
            let reach = if self.one_in(2) { bytes.len() } else { bytes.len().min(96) };
            let at = self.below(reach + 1);
            let end = bytes.len().min(at + self.pick(&[1, 2, 4, 4, 8, 8]));
            let old = bytes[at..end].iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte));
            let field = |number: u64| number.to_be_bytes()[8 - (end - at)..].to_vec();
            let (span, new) = match self.below(12) {
                0 | 1 => (at..end, field(old.wrapping_add_signed(self.pick(&[1, -1, 2, -2, 60])))),
                2 => (at..end, field(old.wrapping_add(self.boundary_value()))),
                3 | 4 => (at..end, field(self.boundary_value())),
                5 => (at..end, field(self.byte().into())),
                6 | 7 => {
                    let new = self.bytes_up_to(64).to_vec();
                    (at..bytes.len().min(at + new.len()), new)
                }
                8 => (at..at, self.bytes_up_to(255).to_vec()),
                9 => (at..bytes.len().min(at + self.size(bytes.len())), Vec::new()),
                // The last two copy bytes from elsewhere, over the field or in front of it.
                kind => {
                    let from = &bytes[self.below(bytes.len())..];
                    let (span, len) =
                        if kind == 10 { (at..end, end - at) } else { (at..at, self.size(255)) };
                    (span, from[..len.min(from.len())].to_vec())
                }
            };
            bytes.splice(span, new);
        }
    }
}

impl<'a> Choices<'a> for Unstructured<'a> {
    fn below(&mut self, end: usize) -> usize {
        // A choice with one outcome still takes a byte. So the choices after it stay the same when
        // the state before it has one more peer or packet to choose from.
        let outcomes = end.clamp(2, 1 << 16);
        self.choose_index(outcomes).expect("there is an outcome to choose") % end.max(1)
    }

    fn bytes_up_to(&mut self, most: usize) -> &'a [u8] {
        let len = self.size(most).min(self.len());
        self.bytes(len).expect("the input has that many bytes left")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_choice_takes_the_bytes_that_the_saved_inputs_expect() {
        let mut input = Unstructured::new(&[9, 9, 9, 255, 1, 2, 3, 4]);
        let ends = [0, 1, 7, 256, 257, 1 << 20];
        assert_eq!(ends.map(|end| input.below(end)), [0, 0, 2, 255, 1, 0x0304]);
        assert!(input.is_empty() && !input.one_in(2) && input.bytes_up_to(9).is_empty());
    }
}
