//! One key of a cluster or a group, and what it yields for each purpose.

use std::fmt;

use ring::hkdf::{HKDF_SHA256, Salt};
use ring::hmac;
use zeroize::Zeroizing;

use super::KeyPair;

/// The size of a [proof](Secret::prove).
pub const PROOF: usize = 32;

/// The 256 bits of one key. They are wiped when they are dropped.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(Zeroizing<[u8; 32]>);

/// The keys of one file, in its order.
pub type Secrets = Vec<Secret>;

impl Secret {
    pub(super) fn new(bytes: [u8; 32]) -> Self {
        Self(Zeroizing::new(bytes))
    }

    /// Returns the key's bytes.
    pub fn bytes(&self) -> &[u8; 32] {
        &self.0
    }

    /// Returns the secret of a cluster's discovery.
    pub fn discovery(&self) -> Self {
        self.derive("discovery")
    }

    /// Returns the CURVE pair of a cluster's publishers and brokers.
    pub fn server(&self) -> KeyPair {
        KeyPair::from_secret(*self.derive("server").0)
    }

    /// Returns the CURVE pair of a cluster's subscribers.
    pub fn client(&self) -> KeyPair {
        KeyPair::from_secret(*self.derive("client").0)
    }

    /// Returns what only a holder of this key can make of a `challenge`.
    pub fn prove(&self, challenge: &[u8]) -> impl AsRef<[u8]> + use<> {
        hmac::sign(&self.proof_key(), challenge)
    }

    /// Whether `proof` is what [`Self::prove`] returns. The time that this takes tells nothing of the right one.
    pub fn accepts(&self, challenge: &[u8], proof: &[u8]) -> bool {
        hmac::verify(&self.proof_key(), challenge, proof).is_ok()
    }

    pub(super) fn groups(&self) -> Self {
        self.derive("groups")
    }

    fn proof_key(&self) -> hmac::Key {
        hmac::Key::new(hmac::HMAC_SHA256, self.derive("proof").bytes())
    }

    /// Returns an unrelated secret for each purpose, by HKDF-SHA256.
    fn derive(&self, purpose: &str) -> Self {
        let mut secret = Self::new([0; 32]);
        let extracted = Salt::new(HKDF_SHA256, b"fanwire cluster 1").extract(&*self.0);
        (extracted.expand(&[purpose.as_bytes()], HKDF_SHA256))
            .and_then(|expanded| expanded.fill(&mut *secret.0))
            .expect("the secret is as long as the hash");
        secret
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}
