//! CURVE keys, and their files: ZeroMQ's certificates, as pyzmq and CZMQ write them.

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::{fmt, io};

use fanwire_zmtp::{curve, z85};
use zeroize::Zeroizing;

use super::file::{self, KeyError};
use super::random;
use crate::text_file::invalid;

/// One end's secret and public CURVE key.
#[derive(Clone)]
pub struct KeyPair(pub(crate) Zeroizing<curve::Key>);

/// The half of a [`KeyPair`] that others may know. As text it is 40 characters of Z85.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct PublicKey(pub(crate) curve::Key);

impl KeyPair {
    /// A new pair from the operating system's random generator.
    pub fn generate() -> Result<Self, KeyError> {
        random().map(Self::from_secret).map_err(KeyError::new("cannot make a key"))
    }

    /// The pair of this secret key.
    pub fn from_secret(secret: [u8; 32]) -> Self {
        Self(Zeroizing::new(secret))
    }

    /// Its secret key.
    #[doc(hidden)]
    pub fn secret(&self) -> &curve::Key {
        &self.0
    }

    /// Its public key.
    pub fn public(&self) -> PublicKey {
        PublicKey(curve::public_key(&self.0))
    }

    /// Reads a certificate with a secret key, such as a `.key_secret` file of pyzmq.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, KeyError> {
        file::load(path.as_ref(), |text| {
            let secret = field(text, "secret-key")?.ok_or_else(|| {
                invalid("it has no secret-key; `fanwire keygen --curve` makes a file with one")
            })?;
            let pair = Self::from_secret(secret);
            match field(text, "public-key")? {
                Some(public) if public != pair.public().0 => {
                    Err(invalid("its public-key does not belong to its secret-key"))
                }
                _ => Ok(pair),
            }
        })
    }

    /// Writes a new certificate that only its owner can read. It never replaces a file.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), KeyError> {
        let (public, secret) =
            (self.public(), Zeroizing::new(z85::encode(&*self.0).unwrap_or_default()));
        let text = format!(
            "# A secret CURVE key. Give it to nobody.\ncurve\n    public-key = \"{public}\"\n    secret-key = \"{}\"\n",
            *secret
        );
        file::save(path.as_ref(), file::SECRET, text)
    }

    /// Like [`Self::save`], and writes a `public` key to that path with a further `extension`. It writes both files or neither,
    /// and returns the path of the second.
    #[doc(hidden)]
    pub fn save_with(
        &self,
        path: &Path,
        public: PublicKey,
        extension: &str,
    ) -> Result<PathBuf, KeyError> {
        let second = path.with_added_extension(extension);
        self.save(path)?;
        public.save(&second).inspect_err(|_| drop(std::fs::remove_file(path)))?;
        Ok(second)
    }
}

impl PublicKey {
    /// The key of these bytes.
    pub fn from_bytes(bytes: [u8; 32]) -> Self {
        Self(bytes)
    }

    /// Its bytes.
    pub fn to_bytes(self) -> [u8; 32] {
        self.0
    }

    /// Reads the public key of any certificate.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, KeyError> {
        file::load(path.as_ref(), |text| {
            field(text, "public-key")?.map(Self).ok_or_else(|| {
                invalid("it has no public-key; `fanwire keygen --curve` makes a file with one")
            })
        })
    }

    /// Writes a new certificate with this key alone. It never replaces a file.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), KeyError> {
        file::save(
            path.as_ref(),
            file::PUBLIC,
            format!("# A public CURVE key.\ncurve\n    public-key = \"{self}\"\n"),
        )
    }
}

impl FromStr for PublicKey {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        decode(text.trim()).map(Self).map_err(KeyError::new("not a public key"))
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&z85::encode(&self.0).unwrap_or_default())
    }
}

impl fmt::Debug for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PublicKey({self})")
    }
}

impl fmt::Debug for KeyPair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "KeyPair({}, ..)", self.public())
    }
}

/// The key on the line `name = "..."`, if there is one. Z85 has `#` and `=`, but no quote or space.
fn field(text: &str, name: &str) -> io::Result<Option<curve::Key>> {
    let pairs = file::lines(text).filter_map(|line| line.split_once('='));
    let mut values =
        pairs.filter(|(key, _)| key.trim().eq_ignore_ascii_case(name)).map(|(_, value)| value);
    let Some(value) = values.next() else { return Ok(None) };
    if values.next().is_some() {
        return Err(invalid(&format!("it has more than one {name}; give each its own file")));
    }
    let bare = value
        .split(|char: char| char.is_whitespace() || "\"'“”".contains(char))
        .find(|word| !word.is_empty());
    decode(bare.unwrap_or_default())
        .map(Some)
        .map_err(|error| invalid(&format!("its {name} is wrong: {error}")))
}

fn decode(text: &str) -> io::Result<curve::Key> {
    let key = z85::decode(text.as_bytes()).and_then(|bytes| bytes.try_into().ok());
    key.ok_or_else(|| {
        invalid(&format!(
            "a key is 40 characters of Z85, and these {} are not",
            text.chars().count()
        ))
    })
}
