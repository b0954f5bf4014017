//! After the handshake, each frame travels in a MESSAGE of its own.

use std::sync::Arc;

use super::{CryptoBox, TAG, advance_nonce};
use crate::frame::{self, COMMAND, Header, MORE};
use crate::{Limits, ProtocolError};

const NAME: &[u8] = b"\x07MESSAGE";
const FROM_CLIENT: &[u8] = b"CurveZMQMESSAGEC";
const FROM_SERVER: &[u8] = b"CurveZMQMESSAGES";
/// No message has a nonce that starts like this.
const BINDING: &[u8] = b"FanwireBINDING--";
/// The bytes that a MESSAGE adds to a frame's body: its name, the nonce, the tag and the flags.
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
    crypto_box: Arc<CryptoBox>,
    prefix: &'static [u8],
    /// The last nonce that was used.
    nonce: u64,
}

/// Which end of the handshake we were.
#[derive(Debug, Clone, Copy)]
pub(super) enum Role {
    Client,
    Server,
}

/// Makes both ciphers of one end. `sent` and `heard` are the last nonces of the handshake.
pub(super) fn pair(
    crypto_box: Arc<CryptoBox>,
    role: Role,
    sent: u64,
    heard: u64,
) -> (Encrypter, Decrypter) {
    let (ours, theirs) = match role {
        Role::Client => (FROM_CLIENT, FROM_SERVER),
        Role::Server => (FROM_SERVER, FROM_CLIENT),
    };
    let direction =
        |prefix, nonce| Direction { crypto_box: Arc::clone(&crypto_box), prefix, nonce };
    (Encrypter(direction(ours, sent)), Decrypter(direction(theirs, heard)))
}

impl Encrypter {
    /// Returns a value that only the two ends of this connection know, and that no other connection has.
    pub fn binding(&self) -> Vec<u8> {
        let mut sealed = Vec::new();
        self.0.crypto_box.seal(BINDING, &[0; 8], &[&[0; 16]], &mut sealed);
        sealed.split_off(8)
    }

    /// Appends one frame, encrypted.
    pub fn put(&mut self, flags: u8, body: &[u8], out: &mut Vec<u8>) {
        let Direction { crypto_box, prefix, nonce } = &mut self.0;
        let inner = flags & MORE | if flags & COMMAND == 0 { 0 } else { INNER_COMMAND };
        *nonce += 1;
        out.extend_from_slice(Header::new(0, OVERHEAD + body.len()).as_bytes());
        out.extend_from_slice(NAME);
        crypto_box.seal(prefix, &nonce.to_be_bytes(), &[&[inner], body], out);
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
        let mut read = 0;
        let mut written = 0;
        let limit = limits.message.max(limits.command);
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
            read = end;
            written = body + len;
        };
        if read > written {
            input.copy_within(read.., written);
        }
        Ok((written, input.len() - read, missing))
    }

    /// Returns the frame's flags, and the length of its body, which ends `message`.
    fn open_one(&mut self, message: &mut [u8]) -> Result<(u8, usize), ProtocolError> {
        let Direction { crypto_box, prefix, nonce } = &mut self.0;
        let named = message.len() >= OVERHEAD && message.starts_with(NAME);
        let rest = message
            .get_mut(NAME.len()..)
            .filter(|_| named)
            .ok_or(ProtocolError::Malformed("CURVE MESSAGE"))?;
        advance_nonce(nonce, rest)?;
        let inside =
            crypto_box.open(prefix, rest).ok_or(ProtocolError::Cryptographic("message"))?;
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
            let crypto_box = CryptoBox::from_shared_secret(&[1; 32]);
            let mut message = NAME.to_vec();
            crypto_box.seal(FROM_CLIENT, &3_u64.to_be_bytes(), &[&[flags]], &mut message);
            let (_, mut decrypter) = pair(crypto_box.into(), Role::Server, 1, 2);
            assert_eq!(decrypter.open_one(&mut message), Err(ProtocolError::Flags(flags)));
        }
    }
}
