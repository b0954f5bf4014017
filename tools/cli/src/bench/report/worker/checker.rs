//! What a message holds, and the check of each one.
//!
//! A value starts with a label of eight bytes. The two that are shorter are signals.

use crate::failure::{Failure, Outcome};

/// A publisher's last value.
pub(super) const END: &[u8] = b"end";
/// Ends the warm-up of a flood.
pub(super) const WARM: &[u8] = b"warm";

const NUMBER_BITS: u32 = 48;

pub(super) fn label(publisher: usize, number: u64) -> u64 {
    (publisher as u64) << NUMBER_BITS | number
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Checked {
    Message { publisher: usize, number: u64 },
    Warm,
    End,
}

pub(super) struct Checker {
    size: usize,
    /// The lowest number that each publisher may send next.
    expected: Vec<u64>,
}

impl Checker {
    pub(super) fn new(publishers: usize, size: usize) -> Self {
        Self { size, expected: vec![0; publishers] }
    }

    /// Numbers may be skipped: what is missing comes out when the counts of both ends are compared.
    #[inline]
    pub(super) fn check(&mut self, value: &[u8]) -> Outcome<Checked> {
        let label = match value.first_chunk() {
            Some(label) if value.len() == self.size => u64::from_le_bytes(*label),
            _ if value == WARM => return Ok(Checked::Warm),
            _ if value == END => return Ok(Checked::End),
            _ => return Err(wrong("has the wrong size")),
        };
        let (publisher, number) = ((label >> NUMBER_BITS) as usize, label % (1 << NUMBER_BITS));
        match self.expected.get_mut(publisher) {
            Some(expected) if number >= *expected => *expected = number + 1,
            Some(_) => return Err(wrong("came twice or out of order")),
            None => return Err(wrong("is from no publisher of this run")),
        }
        Ok(Checked::Message { publisher, number })
    }
}

#[cold]
fn wrong(how: &str) -> Failure {
    Failure::Runtime(format!("a message {how}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_publisher_must_count_upwards_in_messages_of_the_right_size() {
        let mut checker = Checker::new(2, 8);
        let mut check = |publisher, number| checker.check(&label(publisher, number).to_le_bytes());
        assert_eq!(check(1, 5).unwrap(), Checked::Message { publisher: 1, number: 5 });
        assert_eq!(check(0, 0).unwrap(), Checked::Message { publisher: 0, number: 0 });
        assert!(check(1, 5).is_err() && check(1, 4).is_err() && check(2, 0).is_err());
        assert!(checker.check(&[1, 0, 0, 0, 0, 0, 0, 0, 0]).is_err());
    }
}
