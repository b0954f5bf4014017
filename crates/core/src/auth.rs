//! Deciding who may connect.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use fanwire_zmtp::Properties;

use crate::PublicKey;

/// What a peer has shown in its handshake.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Credentials {
    /// Nothing, since the socket has no security mechanism.
    None,
    /// Under PLAIN.
    #[non_exhaustive]
    Password {
        /// The user's name.
        user: Vec<u8>,
        /// The password.
        password: Vec<u8>,
    },
    /// Under CURVE: a key whose secret half it has proved to hold.
    Key(PublicKey),
}

/// A peer that asks to be let in.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Applicant {
    /// What it has shown.
    pub credentials: Credentials,
    /// Its address, on TCP.
    pub address: Option<IpAddr>,
    /// The same address as text, in the form of its messages' `Peer-Address` property.
    #[doc(hidden)]
    pub address_text: String,
}

/// The properties that an admitted peer's messages get, or the status with which it is refused.
pub type Verdict = Result<Properties, u16>;

/// A function that decides whether an applicant is let in.
pub type Authenticator = Arc<dyn Fn(&Applicant) -> Verdict + Send + Sync>;

/// How a socket decides which peers to let in.
#[derive(Clone)]
pub enum Gate {
    /// It lets in the peers that show one of these.
    List(Arc<[Credentials]>),
    /// It asks this function. That may block, so it runs on a thread of its own.
    Callback(Authenticator),
}

/// The status of RFC 27 for a refusal that is only temporary.
pub const TRY_LATER: u16 = 300;
/// The status for credentials that are not accepted.
pub const DENIED: u16 = 400;
/// The status for a failure of the authenticator itself.
pub const BROKEN: u16 = 500;

/// The verdict that lets a peer in with no properties, or denies it.
pub fn verdict(admitted: bool) -> Verdict {
    admitted.then(Properties::default).ok_or(DENIED)
}

impl Credentials {
    /// A user's name and password.
    pub fn password(user: impl AsRef<[u8]>, password: impl AsRef<[u8]>) -> Self {
        Self::Password { user: user.as_ref().into(), password: password.as_ref().into() }
    }

    /// Like `==`, but its time does not tell how much of a password was right.
    #[doc(hidden)]
    pub fn matches(&self, other: &Self) -> bool {
        match (self, other) {
            (
                Self::Password { user, password },
                Self::Password { user: theirs, password: given },
            ) => {
                use subtle::ConstantTimeEq;
                (user.ct_eq(theirs) & password.ct_eq(given)).into()
            }
            _ => self == other,
        }
    }

    /// The user's name or the key, safe to print.
    #[doc(hidden)]
    pub fn user(&self) -> Option<String> {
        match self {
            Self::None => None,
            Self::Password { user, .. } => Some(user.escape_ascii().to_string()),
            Self::Key(key) => Some(key.to_string()),
        }
    }
}

impl From<PublicKey> for Credentials {
    fn from(key: PublicKey) -> Self {
        Self::Key(key)
    }
}

impl Applicant {
    /// A peer that has shown these credentials in its handshake.
    #[doc(hidden)]
    pub fn new(
        shown: fanwire_zmtp::Credentials,
        address: Option<IpAddr>,
        address_text: String,
    ) -> Self {
        let credentials = match shown {
            fanwire_zmtp::Credentials::None => Credentials::None,
            fanwire_zmtp::Credentials::Plain { user, password } => {
                Credentials::Password { user, password }
            }
            fanwire_zmtp::Credentials::Curve(key) => Credentials::Key(PublicKey::from_bytes(key)),
        };
        Self { credentials, address, address_text }
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Credentials").field(&self.user()).finish()
    }
}

impl fmt::Debug for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Gate")
    }
}
