//! Counts the packets of a source that have not arrived.

/// Follows the numbers of a stream's data packets, which wrap.
#[derive(Debug, Default)]
pub(super) struct Sequence {
    next: Option<u32>,
    /// Bit n is set if the packet n + 1 before the next is missing. It may only have been overtaken.
    holes: u128,
    pub(super) missed: u64,
}

impl Sequence {
    /// Records that all packets before `next` have been sent. Returns whether some of them turn out to be missing.
    pub(super) fn reach(&mut self, next: u32) -> bool {
        let ahead = next.wrapping_sub(*self.next.get_or_insert(next));
        if ahead as i32 <= 0 {
            return false;
        }
        self.holes = self.holes.unbounded_shl(ahead) | !u128::MAX.unbounded_shl(ahead);
        self.next = Some(next);
        self.missed += u64::from(ahead);
        true
    }

    /// Records a packet's arrival, after [`Self::reach`] has been called with its number. Returns whether it is the newest.
    pub(super) fn take(&mut self, number: u32) -> bool {
        let behind = self.next.unwrap_or(number).wrapping_sub(number);
        if behind == 0 {
            self.next = Some(number.wrapping_add(1));
            self.holes <<= 1;
            return true;
        }
        let hole = self.holes & 1_u128.unbounded_shl(behind - 1);
        if hole != 0 {
            self.holes ^= hole;
            self.missed -= 1;
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn missed(numbers: &[u32]) -> u64 {
        let mut sequence = Sequence::default();
        for &number in numbers {
            sequence.reach(number);
            sequence.take(number);
        }
        sequence.missed
    }

    #[test]
    fn only_what_never_comes_is_missed() {
        assert_eq!(missed(&[u32::MAX - 1, u32::MAX, 0, 1]), 0);
        assert_eq!(missed(&[5, 8, 1000]), 993);
        assert_eq!(missed(&[5, 8, 6, 6, 8, 4]), 1);
    }
}
