//! CurveZMQ (RFC 25 and 26).

mod exchange;
mod traffic;

use dryoc::classic::crypto_box::{
    crypto_box_beforenm, crypto_box_detached_afternm_inplace,
    crypto_box_open_detached_afternm_inplace,
};
use dryoc::classic::crypto_core::crypto_scalarmult_base;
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
    let mut public = [0; 32];
    crypto_scalarmult_base(&mut public, secret);
    public
}

/// NaCl's box for one secret key and one public key.
struct CryptoBox(Zeroizing<Key>);

impl CryptoBox {
    /// A public key of low order is refused, as libsodium does: anyone could make and open its boxes.
    fn new(secret: &Key, public: &Key) -> Result<Self, ProtocolError> {
        let key = crypto_box_beforenm(public, secret).map_err(|_| ProtocolError::WeakKey)?;
        Ok(Self(Zeroizing::new(key)))
    }

    /// The box of a given result of X25519.
    #[cfg(test)]
    fn from_shared_secret(shared: &Key) -> Self {
        let mut key = Zeroizing::new([0; 32]);
        dryoc::classic::crypto_core::crypto_core_hsalsa20(&mut key, &[0; 16], shared, None);
        Self(key)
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
        let (tag, text) =
            out[start..].split_first_chunk_mut().expect("the tag has just been added");
        crypto_box_detached_afternm_inplace(text, tag, &full_nonce(prefix, nonce), &self.0);
    }

    /// Decrypts in place what [`Self::seal`] has written, and returns the plain text.
    fn open<'a>(&self, prefix: &[u8], bytes: &'a mut [u8]) -> Option<&'a mut [u8]> {
        let (nonce, rest) = bytes.split_at_mut_checked(24 - prefix.len())?;
        let (tag, text) = rest.split_first_chunk_mut::<TAG>()?;
        crypto_box_open_detached_afternm_inplace(text, tag, &full_nonce(prefix, nonce), &self.0)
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
