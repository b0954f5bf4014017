//! The secret that a group shares, and its file.

use std::path::Path;
use std::str::FromStr;
use std::{fmt, io};

use ring::hkdf::{HKDF_SHA256, Salt};
use zeroize::Zeroizing;

use super::file::{self, KeyError};
use super::{KeyPair, PublicKey, random};
use crate::text_file::invalid;

const PREFIX: &str = "fanwire-key-";
const VERSION: &str = "1";

/// A secret of 256 bits that all members of a multicast group, or of a cluster, hold.
///
/// Its file is text with one line `fanwire-key-1:` and 64 hexadecimal digits. Blank lines, and
/// comments that start with `#`, are skipped. Such text can also be [parsed](str::parse).
#[derive(Clone)]
pub struct SharedKey(pub(crate) Zeroizing<[u8; 32]>);

impl SharedKey {
    /// A new key from the operating system's random generator.
    pub fn generate() -> Result<Self, KeyError> {
        random().map(Self::from_bytes).map_err(KeyError::new("cannot make a key"))
    }

    /// A key of these bytes, which must be random: a password is not.
    pub fn from_bytes(bytes: [u8; 32]) -> Self {
        Self(Zeroizing::new(bytes))
    }

    /// The key's bytes.
    #[doc(hidden)]
    pub fn secret(&self) -> &[u8; 32] {
        &self.0
    }

    /// Reads a key file, as [`Self::save`] and `fanwire keygen` write it.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, KeyError> {
        file::load(path.as_ref(), parse)
    }

    /// What a CURVE client needs to subscribe at a node of the cluster with this key: its own pair,
    /// and the node's public key.
    pub fn cluster_client(&self) -> (KeyPair, PublicKey) {
        let (_, _, server, client) = cluster_keys(self);
        (client, server.public())
    }

    /// An unrelated secret for each purpose, by HKDF-SHA256.
    pub(crate) fn derive(&self, purpose: &str) -> Zeroizing<[u8; 32]> {
        let mut secret = Zeroizing::new([0; 32]);
        let extracted = Salt::new(HKDF_SHA256, b"fanwire cluster 1").extract(&*self.0);
        (extracted.expand(&[purpose.as_bytes()], HKDF_SHA256))
            .and_then(|expanded| expanded.fill(&mut *secret))
            .expect("the secret is as long as the hash");
        secret
    }

    /// Writes a new file that only its owner can read. It never replaces one.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), KeyError> {
        let (warning, digits) =
            ("Whoever has this key can read and publish.", Zeroizing::new(hex::encode(&self.0)));
        file::save(
            path.as_ref(),
            file::SECRET,
            format!("# {warning}\n{PREFIX}{VERSION}:{}\n", *digits),
        )
    }
}

impl FromStr for SharedKey {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        parse(text).map_err(KeyError::new("not a key"))
    }
}

impl fmt::Debug for SharedKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SharedKey(..)")
    }
}

fn parse(text: &str) -> io::Result<SharedKey> {
    let mut lines = file::lines(text).map(|line| line.split('#').next().unwrap_or_default());
    let line = lines.next().ok_or_else(|| invalid("it is empty; `fanwire keygen` makes a key"))?;
    let (label, digits) = line.split_once(':').unwrap_or_default();
    let label = label.trim().to_ascii_lowercase();
    match label.strip_prefix(PREFIX) {
        None => {
            return Err(invalid(
                "it does not start with fanwire-key-1:, as those of `fanwire keygen` do",
            ));
        }
        Some(version) if version != VERSION => {
            return Err(invalid("its format is not version 1; a newer Fanwire may read it"));
        }
        Some(_) => {}
    }
    let mut key = SharedKey::from_bytes([0; 32]);
    hex::decode_to_slice(digits.trim(), &mut *key.0).map_err(|_| {
        let count = digits.trim().chars().take_while(char::is_ascii_hexdigit).count();
        invalid(&format!("after the colon it must have 64 hexadecimal digits and no more, but has {count} in a row"))
    })?;
    match lines.next() {
        Some(_) => Err(invalid(
            "it goes on after the key; there can be only one, and comments start with #",
        )),
        None => Ok(key),
    }
}

/// What a cluster's key yields: the secret of its discovery, the key of its groups, and the CURVE
/// pairs of its publishers and of its subscribers.
pub fn cluster_keys(key: &SharedKey) -> (Zeroizing<[u8; 32]>, SharedKey, KeyPair, KeyPair) {
    let [groups, server, client] =
        ["groups", "server", "client"].map(|purpose| *key.derive(purpose));
    let (server, client) = (KeyPair::from_secret(server), KeyPair::from_secret(client));
    (key.derive("discovery"), SharedKey::from_bytes(groups), server, client)
}

#[cfg(test)]
mod tests {
    use super::*;

    const LINE: &str =
        "fanwire-key-1:000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f";

    #[test]
    fn a_key_is_read_as_people_save_it() {
        let windows = format!(
            "\u{FEFF}# clé\r\n\r\n {} \t# ours\r\n",
            LINE.to_uppercase().replace(':', " : ")
        );
        let wide = |unit: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(unit).collect();
        for bytes in [
            LINE.into(),
            windows.clone().into_bytes(),
            wide(u16::to_le_bytes),
            wide(u16::to_be_bytes),
        ] {
            assert!(
                parse(&crate::text_file::decode(&bytes).unwrap())
                    .unwrap()
                    .0
                    .iter()
                    .copied()
                    .eq(0..32)
            );
        }
    }

    /// The secrets are from Python's `cryptography`.
    #[test]
    fn a_cluster_derives_the_secrets_of_version_1() {
        let (discovery, groups, server, client) = cluster_keys(&LINE.parse().unwrap());
        assert_eq!(
            [*discovery, *groups.0, *server.0, *client.0].map(hex::encode),
            [
                "9d41e8c58ae409fc43cc9111daa8c55859f8cfed3953fbb7dfb6b1f5d4426a04",
                "31e93b2b39a5840f581c3500e23e1b894183315a93d97360a3c7d3bec51c8fdc",
                "074d8743b482810aef337390a7e9bc82a7b298eb64ff8e7c8c5707683e9c8c77",
                "709a0a712dcb821c355e9d3e7a9aeb22e547708ad83981c23705d0b440ea28d6",
            ]
        );
    }

    #[test]
    fn a_mistake_is_named_and_the_key_is_not_shown() {
        for (text, cause) in [
            ("# nothing", "empty"),
            (&LINE[14..], "does not start with"),
            (&LINE[..77], "has 63"),
            (&LINE.replace("0a", "0g"), "has 21"),
            (&LINE.replace("-1", "-2"), "not version 1"),
            (&format!("{LINE}\n{LINE}"), "only one"),
        ] {
            let error = text.parse::<SharedKey>().unwrap_err().to_string();
            assert!(error.contains(cause) && !error.contains("0102"), "{error}");
        }
        assert_eq!(format!("{:?}", LINE.parse::<SharedKey>().unwrap()), "SharedKey(..)");
    }
}
