//! Z85 (RFC 32), in which ZeroMQ writes keys: five characters for each four bytes.

const DIGITS: &[u8; 85] =
    b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#";

/// Encodes `bytes`. Returns `None` unless their number is a multiple of four.
pub fn encode(bytes: &[u8]) -> Option<String> {
    let (words, []) = bytes.as_chunks() else { return None };
    let digits = |word: &[u8; 4]| {
        [4, 3, 2, 1, 0]
            .map(|place| DIGITS[(u32::from_be_bytes(*word) / 85_u32.pow(place) % 85) as usize])
    };
    Some(words.iter().flat_map(digits).map(char::from).collect())
}

/// Decodes `text`. Returns `None` unless it is Z85.
pub fn decode(text: &[u8]) -> Option<Vec<u8>> {
    let (groups, []) = text.as_chunks::<5>() else { return None };
    let word = |group: &[u8; 5]| {
        let add = |sum: u32, char| {
            sum.checked_mul(85)?.checked_add(DIGITS.iter().position(|digit| digit == char)? as u32)
        };
        group.iter().try_fold(0, add).map(u32::to_be_bytes)
    };
    groups.iter().map(word).collect::<Option<Vec<_>>>().map(Vec::into_flattened)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn follows_the_rfc_and_refuses_the_rest() {
        let bytes = [0x86, 0x4F, 0xD2, 0x6F, 0xB5, 0x59, 0xF7, 0x5B];
        assert_eq!(
            (encode(&bytes).unwrap().as_str(), decode(b"HelloWorld").unwrap()),
            ("HelloWorld", bytes.into())
        );
        assert_eq!(
            (encode(b"abc"), [&b"abcd"[..], b"ab cd", b"#####"].map(decode)),
            (None, [None, None, None])
        );
    }
}
