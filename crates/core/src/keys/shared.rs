//! The secret that a group shares, and its file.

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::{fmt, io};

use zeroize::Zeroizing;

use super::file::{self, KeyError};
use super::secret::{Secret, Secrets};
use super::{KeyPair, PublicKey, random};
use crate::text_file::invalid;

const PREFIX: &str = "fanwire-key-";
const VERSION: &str = "1";
/// The most keys in one file. A packet that has none of them is tried with each.
const MAX_KEYS: usize = 8;

/// A secret of 256 bits that all members of a multicast group, or of a cluster, hold.
///
/// Its file is text with a line `fanwire-key-1:` and 64 hexadecimal digits. Blank lines, and
/// comments that start with `#`, are skipped. Such text can also be [parsed](str::parse).
///
/// A file can have up to eight keys. The first is used, and all are accepted. Sockets, nodes and brokers follow the
/// changes of a file that their key was [loaded](Self::load) from.
#[derive(Clone)]
pub struct SharedKey {
    ring: Arc<Ring>,
    /// Whether this stands for what the ring's keys yield for a cluster's groups.
    is_for_groups: bool,
}

/// The keys that all clones of a [`SharedKey`] share.
struct Ring {
    secrets: Mutex<Secrets>,
    /// This grows whenever the keys change.
    version: AtomicU64,
    file: Option<PathBuf>,
}

impl SharedKey {
    /// A new key from the operating system's random generator.
    pub fn generate() -> Result<Self, KeyError> {
        random().map(Self::from_bytes).map_err(KeyError::new("cannot make a key"))
    }

    /// A key of these bytes, which must be random: a password is not.
    pub fn from_bytes(bytes: [u8; 32]) -> Self {
        Self::new(vec![Secret::new(bytes)], None)
    }

    /// Reads a key file, as [`Self::save`] and `fanwire keygen` write it.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, KeyError> {
        // A pipe can be read only once. A link is not resolved, because replacing it is a way to change the file.
        let path = path.as_ref();
        let followed = std::path::absolute(path).ok().filter(|path| path.is_file());
        Ok(Self::new(file::load(path, parse)?, followed))
    }

    /// What a CURVE client needs to subscribe at a node of the cluster with this key: its own pair,
    /// and the node's public key.
    pub fn cluster_client(&self) -> (KeyPair, PublicKey) {
        let first = self.first();
        (first.client(), first.server().public())
    }

    /// Writes a new file that only its owner can read. It never replaces one.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), KeyError> {
        let mut text = String::with_capacity(100 * (MAX_KEYS + 1));
        text.push_str("# Whoever has this key can read and publish.\n");
        for secret in self.secrets() {
            text.extend([PREFIX, VERSION, ":", &Zeroizing::new(hex::encode(secret.bytes())), "\n"]);
        }
        file::save(path.as_ref(), file::SECRET, text)
    }

    /// The present keys. There is at least one.
    #[doc(hidden)]
    pub fn secrets(&self) -> Secrets {
        let secrets = self.ring.secrets.lock().unwrap_or_else(PoisonError::into_inner).clone();
        if self.is_for_groups { secrets.iter().map(Secret::groups).collect() } else { secrets }
    }

    /// The key that is used.
    #[doc(hidden)]
    pub fn first(&self) -> Secret {
        self.secrets().swap_remove(0)
    }

    /// A number that changes with the keys, and is never 0. Read it before the keys.
    #[doc(hidden)]
    pub fn version(&self) -> u64 {
        self.ring.version.load(Ordering::Acquire)
    }

    /// The key of the multicast groups of the cluster that has this key. It changes with this one.
    #[doc(hidden)]
    pub fn for_groups(&self) -> Self {
        Self { ring: Arc::clone(&self.ring), is_for_groups: true }
    }

    /// The file that is to be followed.
    #[doc(hidden)]
    pub fn file(&self) -> Option<&Path> {
        self.ring.file.as_deref()
    }

    /// Reads the keys of a file.
    pub(crate) fn read_secrets(path: &Path) -> Result<Secrets, KeyError> {
        file::load(path, parse)
    }

    pub(crate) fn replace(&self, secrets: Secrets) {
        let mut present = self.ring.secrets.lock().unwrap_or_else(PoisonError::into_inner);
        if *present != secrets {
            *present = secrets;
            self.ring.version.fetch_add(1, Ordering::Release);
        }
    }

    fn new(secrets: Secrets, file: Option<PathBuf>) -> Self {
        Self {
            ring: Arc::new(Ring { secrets: secrets.into(), version: 1.into(), file }),
            is_for_groups: false,
        }
    }
}

impl FromStr for SharedKey {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        parse(text).map(|secrets| Self::new(secrets, None)).map_err(KeyError::new("not a key"))
    }
}

impl fmt::Debug for SharedKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SharedKey(..)")
    }
}

fn parse(text: &str) -> io::Result<Secrets> {
    let mut secrets = Vec::with_capacity(MAX_KEYS);
    for (index, line) in file::lines(text).enumerate() {
        if index == MAX_KEYS {
            return Err(invalid("it has more than 8 keys"));
        }
        secrets.push(parse_line(line.split('#').next().unwrap_or_default()).map_err(|error| {
            match index {
                0 => error,
                _ => invalid(&format!(
                    "key number {} is wrong: {error}; comments start with #",
                    index + 1
                )),
            }
        })?);
    }
    if secrets.is_empty() {
        return Err(invalid("it is empty; `fanwire keygen` makes a key"));
    }
    Ok(secrets)
}

fn parse_line(line: &str) -> io::Result<Secret> {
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
    if digits.contains(PREFIX) {
        return Err(invalid("it has two keys on one line, and each key needs a line of its own"));
    }
    let mut key = Zeroizing::new([0; 32]);
    hex::decode_to_slice(digits.trim(), &mut *key).map_err(|_| {
        let count = digits.trim().chars().take_while(char::is_ascii_hexdigit).count();
        invalid(&match count {
            64 => "it has other text after the key's 64 hexadecimal digits".into(),
            _ => format!("after the colon it must have 64 hexadecimal digits and no more, but has {count} in a row"),
        })
    })?;
    Ok(Secret::new(*key))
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
                parse(&crate::text_file::decode(&bytes).unwrap()).unwrap()[0]
                    .bytes()
                    .iter()
                    .copied()
                    .eq(0..32)
            );
        }
    }

    /// The secrets are from Python's `cryptography`.
    #[test]
    fn a_cluster_derives_the_secrets_of_version_1() {
        let key = LINE.parse::<SharedKey>().unwrap().first();
        assert_eq!(
            [*key.discovery().bytes(), *key.groups().bytes(), *key.server().0, *key.client().0]
                .map(hex::encode),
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
            (&format!("{LINE}\n{}", &LINE[..77]), "key number 2 is wrong"),
            (&format!("{LINE}\n").repeat(9), "more than 8"),
        ] {
            let error = text.parse::<SharedKey>().unwrap_err().to_string();
            assert!(error.contains(cause) && !error.contains("0102"), "{error}");
        }
        assert_eq!(format!("{:?}", LINE.parse::<SharedKey>().unwrap()), "SharedKey(..)");
    }
}
