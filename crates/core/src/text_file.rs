//! Reading the small text files that hold keys, passwords and settings.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use zeroize::Zeroizing;

const MAX_BYTES: usize = 64 * 1024;

/// Reads a file of UTF-8, or of UTF-16 with a byte order mark. The text may be secret, so each copy of it is
/// wiped when it is dropped.
pub fn read(path: &Path) -> io::Result<Zeroizing<String>> {
    let mut bytes = Zeroizing::new(Vec::with_capacity(MAX_BYTES + 1));
    if File::open(path)?.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)? > MAX_BYTES {
        return Err(invalid("it has more than 64 KiB, which is too much for such a file"));
    }
    decode(&bytes)
}

/// Turns the bytes of such a file into text.
pub fn decode(bytes: &[u8]) -> io::Result<Zeroizing<String>> {
    let mut decoder = encoding_rs::UTF_8.new_decoder();
    // The string gets its full size at once, because growing would leave an unwiped copy behind.
    let capacity = decoder.max_utf8_buffer_length(bytes.len()).expect("the file is small");
    let mut text = Zeroizing::new(String::with_capacity(capacity));
    // An invalid byte becomes a replacement character, which does no harm in a comment.
    let _ = decoder.decode_to_string(bytes, &mut text, true);
    if text.contains('\0') {
        return Err(invalid(
            "it contains NUL bytes, as UTF-16 without a byte order mark does; save it as UTF-8",
        ));
    }
    Ok(text)
}

/// The error for a file whose content is wrong.
pub(crate) fn invalid(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_order_mark_names_the_encoding_and_is_removed() {
        let marked = "\u{FEFF}clé";
        let wide =
            |unit: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(unit).collect::<Vec<_>>();
        for bytes in ["clé".into(), marked.into(), wide(u16::to_le_bytes), wide(u16::to_be_bytes)]
        {
            assert_eq!(*decode(&bytes).unwrap(), "clé");
        }
        assert_eq!(*decode(b"# cl\xE9").unwrap(), "# cl\u{FFFD}");
    }

    #[test]
    fn utf_16_without_a_mark_is_named() {
        assert!(decode(b"k\0e\0y\0").unwrap_err().to_string().contains("UTF-16"));
    }
}
