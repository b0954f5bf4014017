//! The Internet checksum (RFC 1071) of a whole PGM packet.

pub(crate) const FIELD: std::ops::Range<usize> = 6..8;

/// Fills in a packet's checksum. Zero would mean "none", so it is sent as all ones.
pub(crate) fn fill(packet: &mut [u8]) {
    packet[FIELD].fill(0);
    let checksum = match !sum(packet) {
        0 => u16::MAX,
        checksum => checksum,
    };
    packet[FIELD].copy_from_slice(&checksum.to_ne_bytes());
}

pub(crate) fn is_valid(packet: &[u8]) -> bool {
    sum(packet) == u16::MAX
}

/// The sum does not depend on byte order, so it adds native words in a loop that vectorises.
fn sum(bytes: &[u8]) -> u16 {
    let (words, tail) = bytes.as_chunks::<4>();
    let mut last = [0; 4];
    last[..tail.len()].copy_from_slice(tail);
    let wide = |word: &[u8; 4]| u64::from(u32::from_ne_bytes(*word));
    let mut sum = words.iter().map(wide).fold(wide(&last), u64::wrapping_add);
    while sum > 0xFFFF {
        sum = (sum & 0xFFFF) + (sum >> 16);
    }
    sum as u16
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_the_example_of_rfc_1071() {
        assert_eq!(
            sum(&[0x00, 0x01, 0xF2, 0x03, 0xF4, 0xF5, 0xF6, 0xF7]).to_ne_bytes(),
            [0xDD, 0xF2]
        );
    }

    #[test]
    fn is_never_sent_as_zero() {
        let mut packet = [0xFF, 0xFF, 0, 0, 0, 0, 9, 9, 0];
        fill(&mut packet);
        assert_eq!(packet[FIELD], [0xFF, 0xFF]);
        assert!(is_valid(&packet));
    }
}
