//! The options for keys, security mechanisms and admission.

use std::sync::Arc;

use fanwire_sys::process::as_program;
use fanwire_zmtp::Mechanism;

use crate::{
    Applicant, Credentials, KeyError, KeyPair, OptionError, Options, PublicKey, SharedKey,
};
use fanwire_core::auth::{self, Gate};
use fanwire_core::limits::within;

/// Security. Client and server are roles in the handshake: either may bind. `inproc://` never leaves
/// the process, and is not secured.
impl Options {
    /// Our CURVE pair, which encrypts `tcp://`, `ws://`, `ipc://` and `shm://`. Without a
    /// [server's key](Self::curve_server_key) we are the server, and let in any client that knows our
    /// public key, unless [`Self::allow`] or [`Self::authenticate`] is set.
    pub fn curve_key(mut self, pair: &KeyPair) -> Self {
        let (mechanism, secret) = (&mut self.0.engine.session.mechanism, *pair.secret());
        *mechanism = match *mechanism {
            Mechanism::CurveClient { server, .. } => Mechanism::CurveClient { secret, server },
            _ => Mechanism::CurveServer { secret },
        };
        self
    }

    /// Makes the socket a CURVE client, which talks only to the holder of this key. With no
    /// [pair of its own](Self::curve_key) it makes one up, which will do for a server that lets anyone in.
    pub fn curve_server_key(mut self, server: PublicKey) -> Result<Self, KeyError> {
        let secret = match self.0.engine.session.mechanism {
            Mechanism::CurveClient { secret, .. } | Mechanism::CurveServer { secret } => secret,
            _ => *KeyPair::generate()?.secret(),
        };
        self.0.engine.session.mechanism =
            Mechanism::CurveClient { secret, server: server.to_bytes() };
        Ok(self)
    }

    /// Asks peers for a name and a password, which [`Self::allow`] or [`Self::authenticate`] must
    /// check. Nothing is encrypted, not even the password.
    pub fn plain_server(mut self) -> Self {
        self.0.engine.session.mechanism = Mechanism::PlainServer;
        self
    }

    /// Gives a PLAIN server this name and password, of at most 255 bytes each, in the clear.
    pub fn plain_client(
        mut self,
        user: impl AsRef<[u8]>,
        password: impl AsRef<[u8]>,
    ) -> Result<Self, OptionError> {
        let (user, password) = (user.as_ref().to_vec(), password.as_ref().to_vec());
        within("the length of a user's name", user.len(), 0..=255)?;
        within("the length of a password", password.len(), 0..=255)?;
        self.0.engine.session.mechanism = Mechanism::PlainClient { user, password };
        Ok(self)
    }

    /// Lets in only the peers with these public keys or [passwords](Credentials::password). It
    /// replaces any earlier list or callback.
    pub fn allow(mut self, list: impl IntoIterator<Item = impl Into<Credentials>>) -> Self {
        self.0.engine.session.gate = Some(Gate::List(list.into_iter().map(Into::into).collect()));
        self
    }

    /// Lets in only the peers for which `check` returns true. It runs on a thread of its own, and may
    /// take until the handshake's timeout. It replaces any earlier list or callback.
    pub fn authenticate(
        mut self,
        check: impl Fn(&Applicant) -> bool + Send + Sync + 'static,
    ) -> Self {
        let authenticator =
            move |applicant: &Applicant| auth::verdict(as_program(|| check(applicant)));
        self.0.engine.session.gate = Some(Gate::Callback(Arc::new(authenticator)));
        self
    }

    /// Lets web pages from this origin, such as `https://desk.example:8443`, connect to the socket's `ws://`
    /// endpoints. Call it for each origin. By default no page can, since any page that a browser shows could try.
    /// Other programs send no origin, and need none.
    pub fn ws_origin(mut self, origin: impl AsRef<str>) -> Result<Self, OptionError> {
        let origin = origin.as_ref().trim();
        let bare = origin.strip_suffix('/').unwrap_or(origin);
        let is_host = |host: &str| {
            !host.is_empty()
                && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._:[]".contains(c))
        };
        // Browsers leave out a scheme's usual port.
        let (bare, host) = match bare.split_once("://") {
            Some((scheme, host)) if scheme.eq_ignore_ascii_case("http") => {
                (bare.strip_suffix(":80").unwrap_or(bare), host)
            }
            Some((scheme, host)) if scheme.eq_ignore_ascii_case("https") => {
                (bare.strip_suffix(":443").unwrap_or(bare), host)
            }
            other => (bare, other.unwrap_or_default().1),
        };
        if bare == "null" {
            let allowed =
                "a server's, because any site can take the origin null; serve the page by HTTP";
            return Err(OptionError::new("a page's origin", "null", allowed));
        }
        if !is_host(host) {
            let allowed = "a scheme and a host with an optional port and no path, such as https://desk.example:8443";
            return Err(OptionError::new("a page's origin", format!("{origin:?}"), allowed));
        }
        self.0.transports.ws_origins.push(bare.into());
        Ok(self)
    }

    /// Encrypts and authenticates all that the socket sends to a multicast group, and refuses whatever is not.
    /// The socket then refuses `tcp://` and `ipc://` too, unless it has CURVE. It follows the changes of a key's file. Default: none.
    pub fn key(mut self, key: SharedKey) -> Self {
        self.0.transports.multicast.key = Some(key);
        self
    }
}
