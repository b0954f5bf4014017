//! Finds how each message of a stream begins, and keeps nothing else of it.

use crate::payload::{self, NO_START};

/// Follows one source's frames through its data packets.
#[derive(Debug, Default)]
pub struct Heads {
    /// The next byte's place in the stream of frames is known.
    is_synchronised: bool,
    /// The start of a frame's header that a packet's end has cut.
    header: Vec<u8>,
    /// The bytes of the current frame's body that have yet to come. It is `None` between frames.
    body: Option<u64>,
    /// The current frame, or else the last, is followed by another of its message.
    more: bool,
    /// The current frame starts a message, and its head has not been shown yet.
    collecting: bool,
    head: Vec<u8>,
}

impl Heads {
    /// Notes that packets are missing before the next one.
    pub fn lose(&mut self) {
        *self = Self::default();
    }

    /// Takes the next packet's payload. For each message, it calls `found` with the first `len` bytes
    /// of the first part, and with whether there are more parts.
    pub fn feed(&mut self, payload: &[u8], len: usize, mut found: impl FnMut(&[u8], bool)) {
        let bytes = match payload.split_first_chunk() {
            Some((_, bytes)) if self.is_synchronised => Some(bytes),
            Some((&NO_START, _)) | None => None,
            Some((offset, bytes)) => bytes.get(usize::from(u16::from_be_bytes(*offset))..),
        };
        let Some(mut bytes) = bytes else { return self.lose() };
        self.is_synchronised = true;
        while let Some(remaining) = self.body.or_else(|| self.begin_frame(&mut bytes)) {
            let piece;
            (piece, bytes) = bytes.split_at(remaining.min(bytes.len() as u64) as usize);
            self.body = Some(remaining - piece.len() as u64).filter(|&remaining| remaining > 0);
            if self.collecting {
                self.head.extend_from_slice(
                    &piece[..piece.len().min(len.saturating_sub(self.head.len()))],
                );
                self.collecting = self.body.is_some() && self.head.len() < len;
                if !self.collecting {
                    found(&self.head, self.more);
                }
            }
            if bytes.is_empty() {
                break;
            }
        }
    }

    /// Returns the size of the next frame's body, once its header is complete.
    fn begin_frame(&mut self, bytes: &mut &[u8]) -> Option<u64> {
        let had = self.header.len();
        self.header.extend_from_slice(&bytes[..bytes.len().min(payload::MAX_HEADER - had)]);
        let header = payload::peek(&self.header)?;
        self.header.clear();
        self.head.clear();
        *bytes = &bytes[header.len - had..];
        self.collecting = !std::mem::replace(&mut self.more, header.more);
        if header.size.is_none() {
            self.lose();
        }
        header.size
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn heads_of<'a>(packets: impl IntoIterator<Item = &'a [u8]>) -> Vec<(String, bool)> {
        let mut heads = Heads::default();
        let mut seen = Vec::new();
        for packet in packets {
            heads.feed(packet, 4, |head, more| seen.push((head.escape_ascii().to_string(), more)));
        }
        seen
    }

    #[test]
    fn heads_are_found_wherever_the_stream_is_cut() {
        let long = [&[255, 0, 0, 0, 0, 0, 0, 1, 1, 0][..], &[b'x'; 256]].concat();
        let stream = [b"\x03\x01ab\x03\x00cd\x01\x00", &long[..], b"\x02\x00z"].concat();
        let expected = [("ab", true), ("", false), ("xxxx", false), ("z", false)];
        for size in 1..=stream.len() {
            let packets =
                Vec::from_iter(stream.chunks(size).map(|slice| [&[0, 0], slice].concat()));
            let seen = heads_of(packets.iter().map(Vec::as_slice));
            assert_eq!(seen, expected.map(|(head, more)| (head.into(), more)), "{size}");
        }
    }

    #[test]
    fn it_starts_at_an_offset_and_again_after_nonsense() {
        let packets = [
            &b"\xff\xff\x02\0a"[..],
            b"\0\x09x",
            b"",
            b"\0\x01x\x02\0b\0\0\x02\0c",
            b"\0\0\x02\0d",
        ];
        assert_eq!(heads_of(packets), [("b".into(), false), ("d".into(), false)]);
    }
}
