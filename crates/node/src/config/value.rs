//! The values of options, between a front end that has read them and the typed setter that takes them.

use std::path::{Path, PathBuf};
use std::time::Duration;

use fanwire_socket::{Endpoint, KeyError, KeyPair, Overflow, PublicKey};

use super::units;

/// The overflow policies, by the names that users write.
pub const OVERFLOW_POLICIES: [(&str, Overflow); 5] = [
    ("block", Overflow::Block),
    ("drop-newest", Overflow::DropNewest),
    ("drop-oldest", Overflow::DropOldest),
    ("latest-per-topic", Overflow::LatestPerTopic),
    ("disconnect", Overflow::Disconnect),
];

/// What an option takes. This tells each front end how to read the value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// On or off.
    Switch,
    /// A whole number of 32 bits.
    Number {
        /// Completes the error message "expected a number".
        range: &'static str,
    },
    /// A number of things.
    Count,
    /// A number of bytes, with an optional unit in text.
    Size,
    /// Bits a second.
    Rate,
    /// A time, which has a unit in text and is seconds in Python.
    Duration,
    /// Two times.
    DurationPair,
    /// One of the [`OVERFLOW_POLICIES`].
    Overflow,
    /// Text that the setter checks.
    Text,
    /// An endpoint.
    Endpoint,
    /// ZooKeeper's `HOSTS/PATH`.
    ZooKeeper,
    /// The path of a file.
    Path,
    /// A user and a password. In text, it is the path of a file that holds them.
    Login,
    /// Several users, each with a password.
    Logins,
    /// A CURVE key pair. In text, it is the path of its file.
    KeyPair,
    /// A public CURVE key, as [`public_key`] reads it.
    PublicKey,
    /// Any number of those, which the setter takes together.
    PublicKeys,
}

/// One value of an option.
#[derive(Debug, Clone)]
pub enum Value {
    /// On or off.
    Switch(bool),
    /// A number, a count, a size or a rate.
    Number(u64),
    /// A time.
    Duration(Duration),
    /// A time without end.
    NoLimit,
    /// Two times.
    DurationPair(Duration, Duration),
    /// An overflow policy.
    Overflow(Overflow),
    /// Text, which may also spell an endpoint or ZooKeeper's place.
    Text(String),
    /// An endpoint that has been parsed.
    Endpoint(Endpoint),
    /// The path of a file.
    Path(PathBuf),
    /// A user and a password.
    Login(String, String),
    /// Several users, each with a password.
    Logins(Vec<(String, String)>),
    /// A CURVE key pair.
    KeyPair(KeyPair),
    /// A public CURVE key.
    PublicKey(PublicKey),
    /// Several public CURVE keys.
    PublicKeys(Vec<PublicKey>),
}

/// Reads a public key from its file, or from its 40 characters if there is no such file.
pub fn public_key(text: &Path) -> Result<PublicKey, KeyError> {
    let spelt = text.to_str().filter(|_| !text.exists()).and_then(|text| text.parse().ok());
    spelt.map_or_else(|| PublicKey::load(text), Ok)
}

impl Kind {
    /// Reads a value as it is written in a settings file or a variable.
    pub(super) fn parse(self, text: &str) -> Result<Value, String> {
        match self {
            Self::Switch => units::switch(text).map(Value::Switch),
            Self::Number { range } => match text.parse::<u32>() {
                Ok(number) => Ok(Value::Number(number.into())),
                Err(_) => Err(format!("expected a number {range}")),
            },
            Self::Count => text.parse().map(Value::Number).map_err(|_| "expected a number".into()),
            Self::Size => units::size(text).map(|bytes| Value::Number(bytes as u64)),
            Self::Rate => units::rate(text).map(Value::Number),
            Self::Duration => units::duration(text).map(Value::Duration),
            Self::Overflow => Value::overflow(&text.trim().to_ascii_lowercase()).ok_or_else(|| {
                "expected block, drop-oldest, drop-newest, latest-per-topic or disconnect".into()
            }),
            Self::Text | Self::ZooKeeper => Ok(Value::Text(text.into())),
            Self::Endpoint => text.parse().map(Value::Endpoint).map_err(|error| error.to_string()),
            Self::Path | Self::Login => Ok(Value::Path(text.into())),
            Self::DurationPair
            | Self::Logins
            | Self::KeyPair
            | Self::PublicKey
            | Self::PublicKeys => Err("this option is not a setting".into()),
        }
    }
}

impl Value {
    /// The overflow policy of this name, in which `_` may stand for `-`.
    pub fn overflow(name: &str) -> Option<Self> {
        let name = name.replace('_', "-");
        let (_, policy) = OVERFLOW_POLICIES.iter().find(|(known, _)| *known == name)?;
        Some(Self::Overflow(*policy))
    }
}

/// A type that a setter takes.
pub trait FromValue: Sized {
    /// Whether the type has a value of its own for [`Value::NoLimit`].
    const HAS_NO_LIMIT: bool = false;

    /// Returns `None` if the value is of another kind.
    fn from_value(value: Value) -> Option<Self>;
}

macro_rules! from_value {
    ($($type:ty: $($pattern:pat => $converted:expr),+;)+) => {$(
        impl FromValue for $type {
            fn from_value(value: Value) -> Option<Self> {
                match value {
                    $($pattern => Some($converted),)+
                    _ => None,
                }
            }
        }
    )+};
}

from_value! {
    bool: Value::Switch(on) => on;
    u32: Value::Number(number) => number.try_into().ok()?;
    u64: Value::Number(number) => number;
    usize: Value::Number(number) => number.try_into().ok()?;
    Duration: Value::Duration(time) => time, Value::NoLimit => Duration::MAX;
    (Duration, Duration): Value::DurationPair(first, second) => (first, second);
    Overflow: Value::Overflow(policy) => policy;
    String: Value::Text(text) => text, Value::Endpoint(endpoint) => endpoint.as_ref().to_owned();
    PathBuf: Value::Path(path) => path;
    (String, String): Value::Login(user, password) => (user, password);
    Vec<(String, String)>: Value::Logins(logins) => logins;
    KeyPair: Value::KeyPair(pair) => pair;
    PublicKey: Value::PublicKey(key) => key;
    Vec<PublicKey>: Value::PublicKeys(keys) => keys;
}

impl FromValue for Option<Duration> {
    const HAS_NO_LIMIT: bool = true;

    fn from_value(value: Value) -> Option<Self> {
        match value {
            Value::Duration(time) => Some(Some(time)),
            Value::NoLimit => Some(None),
            _ => None,
        }
    }
}

impl FromValue for Value {
    fn from_value(value: Value) -> Option<Self> {
        Some(value)
    }
}
