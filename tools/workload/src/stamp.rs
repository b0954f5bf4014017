//! Values that say who sent them and when, and in which every byte can be checked.

use std::time::Duration;

use fastrand::Rng;
use serde::{Deserialize, Serialize};

/// The start of a value. The rest of the value is noise that depends on the stamp and on the value's length.
///
/// Only the noise shows that a stamp is intact, so a value should have at least eight bytes of it.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub struct Stamp {
    /// The number of the process or node that sent the value.
    pub publisher: u32,
    /// How many values that publisher had sent before this one.
    pub sequence: u64,
    /// When the value was sent, by [`clock::now`](crate::clock::now).
    pub sent: Duration,
}

impl Stamp {
    /// The bytes that a stamp takes. Its three fields are big-endian, and the time is in nanoseconds.
    pub const BYTES: usize = 20;

    /// Overwrites all of `value` with the stamp and its noise.
    ///
    /// # Panics
    ///
    /// If `value` is shorter than [`Self::BYTES`].
    pub fn fill(self, value: &mut [u8]) {
        let mut noise = self.noise(value.len());
        value[..4].copy_from_slice(&self.publisher.to_be_bytes());
        value[4..12].copy_from_slice(&self.sequence.to_be_bytes());
        value[12..Self::BYTES].copy_from_slice(&self.sent_ns().to_be_bytes());
        let (words, rest) = value[Self::BYTES..].as_chunks_mut();
        for word in words {
            *word = noise();
        }
        rest.copy_from_slice(&noise()[..rest.len()]);
    }

    /// Returns the stamp of `value`, unless the value's bytes or its length differ from what was sent.
    pub fn verify(value: &[u8]) -> Option<Self> {
        let stamp = Self::read(value)?;
        let mut noise = stamp.noise(value.len());
        let (words, rest) = value[Self::BYTES..].as_chunks();
        let is_intact = words.iter().all(|word| *word == noise()) && noise().starts_with(rest);
        is_intact.then_some(stamp)
    }

    /// Returns the stamp at the start of `value`, and checks nothing.
    pub fn read(value: &[u8]) -> Option<Self> {
        let (publisher, rest) = value.split_first_chunk()?;
        let (sequence, rest) = rest.split_first_chunk()?;
        Some(Self {
            publisher: u32::from_be_bytes(*publisher),
            sequence: u64::from_be_bytes(*sequence),
            sent: Duration::from_nanos(u64::from_be_bytes(*rest.first_chunk()?)),
        })
    }

    /// Returns a generator of the noise in a value of `len` bytes.
    fn noise(self, len: usize) -> impl FnMut() -> [u8; 8] {
        let mut rng = Rng::with_seed(len as u64);
        for field in [self.publisher.into(), self.sequence, self.sent_ns()] {
            rng = Rng::with_seed(rng.u64(..) ^ field);
        }
        move || rng.u64(..).to_le_bytes()
    }

    fn sent_ns(self) -> u64 {
        self.sent.as_nanos() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_to_any_byte_or_to_the_length_is_found() {
        let stamp = Stamp { publisher: 7, sequence: 300, sent: Duration::from_millis(1500) };
        let mut value = [0; 63];
        stamp.fill(&mut value);
        assert_eq!(Stamp::verify(&value), Some(stamp));
        for index in 0..value.len() {
            let mut altered = value;
            altered[index] ^= 1;
            assert_eq!(Stamp::verify(&altered), None, "byte {index}");
        }
        for len in [0, Stamp::BYTES - 1, 28, 62] {
            assert_eq!(Stamp::verify(&value[..len]), None, "{len} bytes");
        }
    }
}
