//! The options for keys, security mechanisms and admission.

use std::sync::Arc;

use fanwire_sys::process::as_program;
use fanwire_zmtp::Mechanism;

use crate::{
    Applicant, Credentials, Endpoint, EndpointError, KeyError, KeyPair, OptionError, Options,
    PublicKey, SharedKey,
};
use fanwire_core::auth::{self, Gate};
use fanwire_core::endpoint::Target;
use fanwire_core::limits::within;

/// Security. Client and server are roles in the handshake: either may bind. `inproc://` never leaves
/// the process, and is not secured.
impl Options {
    /// Our CURVE pair, which encrypts `tcp://`, `ipc://` and `shm://`. Without a
    /// [server's key](Self::curve_server_key) we are the server, and let in any client that knows our
    /// public key, unless [`Self::allow`] or [`Self::authenticate`] is set.
    pub fn curve_key(self, pair: &KeyPair) -> Self {
        let mechanism = match self.mechanism {
            Mechanism::CurveClient { server, .. } => {
                Mechanism::CurveClient { secret: *pair.secret(), server }
            }
            _ => Mechanism::CurveServer { secret: *pair.secret() },
        };
        Self { mechanism, ..self }
    }

    /// Makes the socket a CURVE client, which talks only to the holder of this key. With no
    /// [pair of its own](Self::curve_key) it makes one up, which will do for a server that lets anyone in.
    pub fn curve_server_key(self, server: PublicKey) -> Result<Self, KeyError> {
        let secret = match self.mechanism {
            Mechanism::CurveClient { secret, .. } | Mechanism::CurveServer { secret } => secret,
            _ => *KeyPair::generate()?.secret(),
        };
        Ok(Self { mechanism: Mechanism::CurveClient { secret, server: server.to_bytes() }, ..self })
    }

    /// Asks peers for a name and a password, which [`Self::allow`] or [`Self::authenticate`] must
    /// check. Nothing is encrypted, not even the password.
    pub fn plain_server(self) -> Self {
        Self { mechanism: Mechanism::PlainServer, ..self }
    }

    /// Gives a PLAIN server this name and password, of at most 255 bytes each, in the clear.
    pub fn plain_client(
        self,
        user: impl AsRef<[u8]>,
        password: impl AsRef<[u8]>,
    ) -> Result<Self, OptionError> {
        let (user, password) = (user.as_ref().to_vec(), password.as_ref().to_vec());
        within("the length of a user's name", user.len(), 0..=255)?;
        within("the length of a password", password.len(), 0..=255)?;
        Ok(Self { mechanism: Mechanism::PlainClient { user, password }, ..self })
    }

    /// Lets in only the peers with these public keys or [passwords](Credentials::password). It
    /// replaces any earlier list or callback.
    pub fn allow(self, list: impl IntoIterator<Item = impl Into<Credentials>>) -> Self {
        Self { gate: Some(Gate::List(list.into_iter().map(Into::into).collect())), ..self }
    }

    /// Lets in only the peers for which `check` returns true. It runs on a thread of its own, and may
    /// take until the handshake's timeout. It replaces any earlier list or callback.
    pub fn authenticate(self, check: impl Fn(&Applicant) -> bool + Send + Sync + 'static) -> Self {
        let judge = move |applicant: &Applicant| auth::verdict(as_program(|| check(applicant)));
        Self { gate: Some(Gate::Callback(Arc::new(judge))), ..self }
    }

    /// Encrypts and authenticates all that the socket sends to a multicast group, and refuses whatever is not.
    /// The socket then refuses `tcp://` and `ipc://` too, unless it has CURVE. Default: none.
    pub fn key(self, key: SharedKey) -> Self {
        Self { key: Some(key), ..self }
    }

    /// Refuses an endpoint on which the socket would be less secure than it was told to be.
    pub(crate) fn check_covers(&self, endpoint: &Endpoint) -> Result<(), EndpointError> {
        use Mechanism::*;
        let (keyed, gated) = (self.key.is_some(), self.gate.is_some());
        let problem = match (endpoint.target(), &self.mechanism, &self.gate) {
            (Target::Inproc(_), ..) => return Ok(()),
            (Target::Multicast(_), mechanism, _)
                if !keyed && (gated || !matches!(mechanism, Null)) =>
            {
                "CURVE, PLAIN and authentication do not work on multicast; a group needs a shared key"
            }
            (Target::Multicast(_), ..) => return Ok(()),
            (_, Null | PlainClient { .. } | PlainServer, _) if keyed => {
                "the socket has a multicast key, which would not encrypt this endpoint; give it CURVE too"
            }
            (_, PlainServer, None) => {
                "a PLAIN server needs a list of users or a callback, or any password would do"
            }
            (_, PlainClient { .. } | CurveClient { .. }, Some(_)) => {
                "only a server is shown credentials, so a client cannot check them"
            }
            (_, Null, Some(Gate::List(_))) => {
                "a list of keys or passwords needs a CURVE or PLAIN server"
            }
            _ => return Ok(()),
        };
        Err(endpoint.error(problem))
    }
}
