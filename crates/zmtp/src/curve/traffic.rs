//! After the handshake, each frame travels in a MESSAGE of its own.

use std::sync::Arc;

use super::{Boxes, TAG, follow};
use crate::frame::{self, COMMAND, Header, MORE};
use crate::{Limits, ProtocolError};

const NAME: &[u8] = b"\x07MESSAGE";
const FROM_CLIENT: &[u8] = b"CurveZMQMESSAGEC";
const FROM_SERVER: &[u8] = b"CurveZMQMESSAGES";
/// The name, the nonce, the tag and the flags.
const OVERHEAD: usize = NAME.len() + 8 + TAG + 1;
/// The flag of a command, inside the box. RFC 26 reserves this bit, and libzmq uses it so.
const INNER_COMMAND: u8 = 0x02;

/// Encrypts what one end sends.
#[derive(Debug)]
pub struct Encrypter(Direction);

/// Decrypts what one end receives.
#[derive(Debug)]
pub struct Decrypter(Direction);

#[derive(Debug)]
struct Direction {
    boxes: Arc<Boxes>,
    prefix: &'static [u8],
    /// The last one used.
    nonce: u64,
}

pub(super) fn pair(
    boxes: Arc<Boxes>,
    server: bool,
    sent: u64,
    heard: u64,
) -> (Encrypter, Decrypter) {
    let (ours, theirs) =
        if server { (FROM_SERVER, FROM_CLIENT) } else { (FROM_CLIENT, FROM_SERVER) };
    let direction = |prefix, nonce| Direction { boxes: Arc::clone(&boxes), prefix, nonce };
    (Encrypter(direction(ours, sent)), Decrypter(direction(theirs, heard)))
}

impl Encrypter {
    /// Appends one frame, encrypted.
    pub fn put(&mut self, flags: u8, body: &[u8], out: &mut Vec<u8>) {
        let Direction { boxes, prefix, nonce } = &mut self.0;
        let inner = flags & MORE | if flags & COMMAND == 0 { 0 } else { INNER_COMMAND };
        *nonce += 1;
        out.extend_from_slice(Header::new(0, OVERHEAD + body.len()).as_bytes());
        out.extend_from_slice(NAME);
        boxes.close(prefix, &nonce.to_be_bytes(), &[&[inner], body], out);
    }
}

impl Decrypter {
    /// Replaces the whole MESSAGEs at the front of `input` with the frames inside them, which are
    /// shorter, and moves the rest down after them. Returns the length of those frames, the length
    /// of the rest, and how much the next MESSAGE lacks.
    pub fn open(
        &mut self,
        input: &mut [u8],
        limits: Limits,
    ) -> Result<(usize, usize, usize), ProtocolError> {
        let (mut read, mut written, limit) = (0, 0, limits.message.max(limits.command));
        let missing = loop {
            let Some((_, header, size)) = frame::peek(&input[read..]) else { break 1 };
            if size > limit.saturating_add(OVERHEAD) as u64 {
                return Err(ProtocolError::MessageTooLarge {
                    size: size - OVERHEAD as u64,
                    limit: limits.message,
                });
            }
            let end = (read + header).saturating_add(size as usize);
            let Some(message) = input.get_mut(read + header..end) else { break end - input.len() };
            let (flags, len) = self.open_one(message)?;
            let header = Header::new(flags, len);
            let body = written + header.as_bytes().len();
            input[written..body].copy_from_slice(header.as_bytes());
            input.copy_within(end - len..end, body);
            (read, written) = (end, body + len);
        };
        if read > written {
            input.copy_within(read.., written);
        }
        Ok((written, input.len() - read, missing))
    }

    /// Returns the frame's flags, and the length of its body, which ends `message`.
    fn open_one(&mut self, message: &mut [u8]) -> Result<(u8, usize), ProtocolError> {
        let Direction { boxes, prefix, nonce } = &mut self.0;
        let named = message.len() >= OVERHEAD && message.starts_with(NAME);
        let rest = message
            .get_mut(NAME.len()..)
            .filter(|_| named)
            .ok_or(ProtocolError::Malformed("CURVE MESSAGE"))?;
        follow(nonce, rest)?;
        let inside = boxes.open(prefix, rest).ok_or(ProtocolError::Cryptographic("message"))?;
        match inside[0] {
            flags @ (0 | MORE) => Ok((flags, inside.len() - 1)),
            INNER_COMMAND => Ok((COMMAND, inside.len() - 1)),
            flags => Err(ProtocolError::Flags(flags)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reserved_flags_are_refused() {
        for flags in [MORE | INNER_COMMAND, 0x04, 0x80] {
            let (boxes, mut message) = (Boxes::of(&[1; 32]), NAME.to_vec());
            boxes.close(FROM_CLIENT, &3_u64.to_be_bytes(), &[&[flags]], &mut message);
            let (_, mut decrypter) = pair(boxes.into(), true, 1, 2);
            assert_eq!(decrypter.open_one(&mut message), Err(ProtocolError::Flags(flags)));
        }
    }
}
