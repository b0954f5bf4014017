//! ZeroMQ over WebSocket, which is ZWS 2.0 of ZeroMQ's RFC 45, with no I/O.
//!
//! ZWS carries ZMTP's frames, each as one binary WebSocket message, and agrees on the mechanism in the HTTP upgrade
//! and not in a greeting. So a [`Translator`] turns the bytes of one into those of the other, and an ordinary
//! ZMTP session runs on top of it. `tungstenite` reads and writes the upgrade and the frames' headers. Bodies stream
//! through, so that a large one is never held here.
//!
//! This crate is internal to Fanwire and has no stable API; programs use the `fanwire` crate.

mod config;
mod decoder;
mod encoder;
mod error;
#[cfg(test)]
mod tests;
mod translator;
mod upgrade;

pub use config::Config;
pub use error::Error;
pub use translator::Translator;

/// The most bytes of an upgrade's request or response.
pub const MAX_UPGRADE: usize = 16 * 1024;
/// The most bytes of a message that comes in fragments. It is held whole, because ZMTP needs its length first.
pub const MAX_FRAGMENTED: usize = 1 << 20;

/// The flags in the first byte of a ZWS message.
const MORE: u8 = 0x01;
const COMMAND: u8 = 0x02;
/// The first byte of a WebSocket frame that is a whole binary message, and the most that its second byte can count.
const WHOLE_BINARY: u8 = 0x82;
const MAX_SHORT: usize = 125;

/// Masks or unmasks the next bytes of a payload, and leaves the key ready for those that follow (RFC 6455, 5.3).
#[inline]
fn apply_mask(bytes: &mut [u8], key: &mut Option<[u8; 4]>) {
    let Some(key) = key else { return };
    let word = u32::from_le_bytes(*key);
    let (words, rest) = bytes.as_chunks_mut::<4>();
    for bytes in words {
        *bytes = (u32::from_le_bytes(*bytes) ^ word).to_le_bytes();
    }
    for (byte, key) in rest.iter_mut().zip(*key) {
        *byte ^= key;
    }
    *key = word.rotate_right(8 * rest.len() as u32).to_le_bytes();
}
