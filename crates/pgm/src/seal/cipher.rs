//! Derives each sender's key from the one that the group shares.

use std::net::{IpAddr, SocketAddr};

use ring::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use ring::hkdf::{self, HKDF_SHA256, Prk};

pub(super) const TAG: usize = 16;
/// A sender changes its key after 2^28 packets: the bound that RFC 9001, appendix B.1.1, derives
/// for AES-GCM on packets of up to 2 KiB.
const PACKETS_PER_KEY_LOG2: u32 = 28;

/// Names one sender for as long as its socket lives.
pub(crate) type Salt = [u8; 16];

/// The shared key, bound to one group.
#[derive(Debug)]
pub(super) struct GroupKey(Prk);

/// One sender's key.
#[derive(Debug)]
pub(super) struct Cipher {
    aead: LessSafeKey,
    generation: u64,
}

impl GroupKey {
    pub(super) fn new(key: &[u8; 32], group: SocketAddr) -> Self {
        let address = match group.ip() {
            IpAddr::V4(address) => address.to_ipv6_mapped(),
            IpAddr::V6(address) => address,
        };
        let group = [&address.octets()[..], &group.port().to_be_bytes()].concat();
        Self(hkdf::Salt::new(HKDF_SHA256, &group).extract(key))
    }

    /// Derives the key for one sender's packet with this counter.
    pub(super) fn derive(&self, salt: &Salt, counter: u64) -> Cipher {
        let generation = counter >> PACKETS_PER_KEY_LOG2;
        let info = [&b"fanwire pgm 1"[..], salt, &generation.to_be_bytes()];
        let key = self.0.expand(&info, &AES_256_GCM).expect("HKDF can give 32 bytes");
        Cipher { aead: LessSafeKey::new(UnboundKey::from(key)), generation }
    }
}

impl Cipher {
    pub(super) fn covers(&self, counter: u64) -> bool {
        counter >> PACKETS_PER_KEY_LOG2 == self.generation
    }

    pub(super) fn encrypt(
        &self,
        counter: u64,
        header: &[u8],
        text: &mut [u8],
    ) -> impl AsRef<[u8]> + use<> {
        let tag = self.aead.seal_in_place_separate_tag(nonce(counter), Aad::from(header), text);
        tag.expect("a packet is far below AES-GCM's limit")
    }

    /// Returns whether the packet is authentic.
    pub(super) fn decrypt(
        &self,
        counter: u64,
        header: &[u8],
        text: &mut [u8],
        tag: &[u8; TAG],
    ) -> bool {
        self.aead
            .open_in_place_separate_tag(nonce(counter), Aad::from(header), (*tag).into(), text, 0..)
            .is_ok()
    }
}

fn nonce(counter: u64) -> Nonce {
    let mut nonce = [0; 12];
    nonce[4..].copy_from_slice(&counter.to_be_bytes());
    Nonce::assume_unique_for_key(nonce)
}
