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

/// Returns the public key that goes with a secret one.
pub fn public_key(secret: &Key) -> Key {
    MontgomeryPoint::mul_base_clamped(*secret).to_bytes()
}

/// NaCl's box for one secret key and one public key.
struct CryptoBox(XSalsa20Poly1305);

impl CryptoBox {
    /// A public key of low order is refused, as libsodium does: anyone could make and open its boxes.
    fn new(secret: &Key, public: &Key) -> Result<Self, ProtocolError> {
        let shared = Zeroizing::new(MontgomeryPoint(*public).mul_clamped(*secret));
        if shared.is_identity() {
            Err(ProtocolError::WeakKey)
        } else {
            Ok(Self::from_shared_secret(&shared.0))
        }
    }

    fn from_shared_secret(shared: &Key) -> Self {
        let key = Zeroizing::new(XSalsa20Poly1305::kdf(shared.into(), &[0; 16].into()));
        Self(XSalsa20Poly1305::new(&key))
    }

    /// Appends the variable part of the nonce and then the encrypted `pieces`, as every command has
    /// them.
    fn seal(&self, prefix: &[u8], nonce: &[u8], pieces: &[&[u8]], out: &mut Vec<u8>) {
        out.extend_from_slice(nonce);
        let start = out.len();
        out.extend_from_slice(&[0; TAG]);
        for piece in pieces {
            out.extend_from_slice(piece);
        }
        let (tag, text) = out[start..].split_at_mut(TAG);
        let made = self.0.encrypt_in_place_detached(&full_nonce(prefix, nonce).into(), &[], text);
        tag.copy_from_slice(&made.expect("it fails only with associated data"));
    }

    /// Decrypts in place what [`Self::seal`] has written, and returns the plain text.
    fn open<'a>(&self, prefix: &[u8], bytes: &'a mut [u8]) -> Option<&'a mut [u8]> {
        let (nonce, rest) = bytes.split_at_mut_checked(24 - prefix.len())?;
        let (tag, text) = rest.split_first_chunk_mut::<TAG>()?;
        self.0
            .decrypt_in_place_detached(&full_nonce(prefix, nonce).into(), &[], text, &(*tag).into())
            .ok()?;
        Some(text)
    }
}

/// Advances `last` to the short nonce at the start of `bytes`, which must be the next one. If a gap
/// were allowed, anyone on the path could cut messages or parts out of the stream unnoticed.
fn advance_nonce(last: &mut u64, bytes: &[u8]) -> Result<(), ProtocolError> {
    *last = last
        .checked_add(1)
        .filter(|&next| next == short_nonce(bytes))
        .ok_or(ProtocolError::OutOfSequence)?;
    Ok(())
}

fn short_nonce(bytes: &[u8]) -> u64 {
    bytes.first_chunk().copied().map_or(0, u64::from_be_bytes)
}

fn full_nonce(prefix: &[u8], end: &[u8]) -> [u8; 24] {
    let mut nonce = [0; 24];
    let (front, back) = nonce.split_at_mut(prefix.len());
    front.copy_from_slice(prefix);
    back.copy_from_slice(end);
    nonce
}

impl std::fmt::Debug for CryptoBox {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("CryptoBox(..)")
    }
}
