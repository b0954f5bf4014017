//! CurveZMQ (RFC 25 and 26).
//!
//! NaCl's box is put together here from X25519 and the secret box. The `crypto_box` crate reduces the
//! secret key modulo the group's order, so a peer's point with a part of low order would reveal some of it.

mod exchange;
mod traffic;

use crypto_secretbox::{AeadInPlace, Kdf, KeyInit, XSalsa20Poly1305};
use curve25519_dalek::MontgomeryPoint;
use curve25519_dalek::traits::IsIdentity;
use zeroize::Zeroizing;

use crate::ProtocolError;
pub(crate) use exchange::{Client, Server};
pub use traffic::{Decrypter, Encrypter};

/// Bytes from a secure random generator, for one CURVE handshake.
pub type Entropy = [u8; 144];
/// A Curve25519 key, public or secret.
pub type Key = [u8; 32];

const TAG: usize = 16;

/// The public key that goes with a secret one.
pub fn public_key(secret: &Key) -> Key {
    MontgomeryPoint::mul_base_clamped(*secret).to_bytes()
}

/// The boxes between one secret and one public key.
struct Boxes(XSalsa20Poly1305);

impl Boxes {
    /// A public key of low order is refused, as libsodium does: anyone could make and open its boxes.
    fn new(secret: &Key, public: &Key) -> Result<Self, ProtocolError> {
        let shared = Zeroizing::new(MontgomeryPoint(*public).mul_clamped(*secret));
        if shared.is_identity() { Err(ProtocolError::WeakKey) } else { Ok(Self::of(&shared.0)) }
    }

    fn of(shared: &Key) -> Self {
        let key = Zeroizing::new(XSalsa20Poly1305::kdf(shared.into(), &[0; 16].into()));
        Self(XSalsa20Poly1305::new(&key))
    }

    /// Appends the end of the nonce and then the box, as every command has them.
    fn close(&self, prefix: &[u8], nonce: &[u8], pieces: &[&[u8]], out: &mut Vec<u8>) {
        out.extend_from_slice(nonce);
        let start = out.len();
        out.extend_from_slice(&[0; TAG]);
        pieces.iter().for_each(|piece| out.extend_from_slice(piece));
        let (tag, text) = out[start..].split_at_mut(TAG);
        let made = self.0.encrypt_in_place_detached(&join(prefix, nonce).into(), &[], text);
        tag.copy_from_slice(&made.expect("it fails only with associated data"));
    }

    /// Opens the end of a nonce and a box in place, and returns what was inside.
    fn open<'a>(&self, prefix: &[u8], bytes: &'a mut [u8]) -> Option<&'a mut [u8]> {
        let (nonce, rest) = bytes.split_at_mut_checked(24 - prefix.len())?;
        let (tag, text) = rest.split_first_chunk_mut::<TAG>()?;
        self.0
            .decrypt_in_place_detached(&join(prefix, nonce).into(), &[], text, &(*tag).into())
            .ok()?;
        Some(text)
    }
}

/// Moves `last` on to the short nonce that starts `bytes`, which must be the next one. With a gap
/// allowed, whoever is on the path could cut messages, or parts of one, out of the stream unnoticed.
fn follow(last: &mut u64, bytes: &[u8]) -> Result<(), ProtocolError> {
    *last = last
        .checked_add(1)
        .filter(|&next| next == short_nonce(bytes))
        .ok_or(ProtocolError::OutOfSequence)?;
    Ok(())
}

fn short_nonce(bytes: &[u8]) -> u64 {
    bytes.first_chunk().copied().map_or(0, u64::from_be_bytes)
}

fn join(prefix: &[u8], end: &[u8]) -> [u8; 24] {
    let mut nonce = [0; 24];
    let (front, back) = nonce.split_at_mut(prefix.len());
    front.copy_from_slice(prefix);
    back.copy_from_slice(end);
    nonce
}

impl std::fmt::Debug for Boxes {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Boxes(..)")
    }
}
