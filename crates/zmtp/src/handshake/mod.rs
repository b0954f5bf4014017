//! The greeting, and the commands of the NULL, PLAIN and CURVE mechanisms up to READY.

pub mod greeting;
mod plain;
#[cfg(test)]
mod tests;

use std::{fmt, mem};

use zeroize::{Zeroize, Zeroizing};

use crate::command::{self, split_short};
use crate::curve::{self, Decrypter, Encrypter, Entropy, Key};
use crate::error::printable;
use crate::frame::{self, COMMAND, LONG};
use crate::{Command, Metadata, Properties, ProtocolError, SocketType};

/// The longest command that a peer may send, and the most bytes that it may send while it waits for a
/// verdict.
const MAX_COMMAND: usize = 64 * 1024;

/// The security mechanism of a connection, and this end's role in it.
#[derive(Clone, Default)]
pub enum Mechanism {
    /// The connection is neither authenticated nor encrypted.
    #[default]
    Null,
    /// This end sends a name and a password in the clear. Each has at most 255 bytes.
    PlainClient {
        /// The name.
        user: Vec<u8>,
        /// The password.
        password: Vec<u8>,
    },
    /// This end asks for a name and a password.
    PlainServer,
    /// This end encrypts, and knows the server's public key.
    CurveClient {
        /// Its own secret key.
        secret: Key,
        /// The server's public key.
        server: Key,
    },
    /// This end encrypts, and its clients know its public key.
    CurveServer {
        /// Its own secret key.
        secret: Key,
    },
}

/// The credentials that a peer has presented.
#[derive(Clone, PartialEq, Eq)]
#[expect(missing_debug_implementations, reason = "it can hold a password")]
pub enum Credentials {
    /// The peer has none, as under the NULL mechanism.
    None,
    /// A name and a password.
    Plain {
        /// The name.
        user: Vec<u8>,
        /// The password.
        password: Vec<u8>,
    },
    /// The peer's public key. It has proved that it holds the secret one.
    Curve(Key),
}

/// A connection from its first byte until both sides are ready.
pub struct Handshake {
    ours: Metadata,
    /// The encoding of `ours`.
    metadata: Vec<u8>,
    partners: &'static [SocketType],
    mechanism: Mechanism,
    /// This is wiped when dropped, because it has the transient secret key that would open recorded
    /// traffic.
    entropy: Zeroizing<Entropy>,
    /// A CURVE server's further secret keys.
    other_secrets: Zeroizing<Vec<Key>>,
    state: State,
    is_zmtp_3_0: bool,
    /// Whether this end is an XPUB that becomes an XSUB for a peer that publishes.
    mirrors: bool,
    /// The end of our greeting, while it waits for the peer's version.
    held_back: Vec<u8>,
}

/// What the handshake waits for.
enum State {
    Greeting,
    Hello,
    Welcome,
    Initiate(Option<curve::Server>),
    Ready(Option<curve::Client>),
    /// The peer's READY, which a mirroring end needs before it can send its own.
    PeerReadyFirst,
    /// The caller's decision whether to admit the peer, and then the next call of `advance`.
    Verdict {
        admitted: bool,
        curve: Option<(curve::Server, Vec<u8>)>,
    },
}

/// How far a handshake has come.
#[expect(missing_debug_implementations, reason = "it can hold a password")]
pub enum Step {
    /// The handshake needs more input, or a verdict.
    Wait,
    /// The peer has presented its credentials. The handshake continues after [`Handshake::admit`].
    Ask(Credentials),
    /// The handshake is complete.
    Done(Box<Established>),
}

/// The outcome of a handshake.
#[derive(Debug)]
pub struct Established {
    /// What the two ends will do.
    pub negotiated: Negotiated,
    /// All that the peer said about itself.
    pub properties: Properties,
    /// Under CURVE, the ciphers through which every further frame goes.
    pub ciphers: Option<(Encrypter, Decrypter)>,
}

/// What a finished handshake settled.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Negotiated {
    /// What the peer said about itself.
    pub peer: Metadata,
    /// The peer speaks ZMTP 3.0, where subscriptions are messages and PING may be unknown.
    pub is_zmtp_3_0: bool,
}

impl Mechanism {
    /// Returns the mechanism's name on the wire.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Null => "NULL",
            Self::PlainClient { .. } | Self::PlainServer => "PLAIN",
            Self::CurveClient { .. } | Self::CurveServer { .. } => "CURVE",
        }
    }

    /// Whether this end is the one that receives credentials.
    pub fn is_server(&self) -> bool {
        matches!(self, Self::PlainServer | Self::CurveServer { .. })
    }
}

impl Handshake {
    /// Starts a handshake, and appends our greeting to `out`.
    pub fn start(
        ours: Metadata,
        identity: &[u8],
        mechanism: Mechanism,
        entropy: Entropy,
        out: &mut Vec<u8>,
    ) -> Self {
        greeting::put(out, &mechanism);
        Self {
            ours,
            metadata: ours.encode(identity),
            partners: ours.socket_type.partners(),
            mechanism,
            entropy: entropy.into(),
            other_secrets: Zeroizing::default(),
            state: State::Greeting,
            is_zmtp_3_0: false,
            mirrors: false,
            held_back: Vec::new(),
        }
    }

    /// Makes an accepting XPUB wait for the peer's type, and answer a publisher as an XSUB.
    pub fn mirror(&mut self) {
        self.mirrors = true;
    }

    /// Takes the end of our greeting back from `out`, where [`Self::start`] has just put it, until the
    /// peer has sent its version (RFC 37, "Version Negotiation"). JeroMQ 0.3 closes without a word
    /// if a whole greeting comes first, and so could not be named as too old.
    pub fn hold_back(&mut self, out: &mut Vec<u8>) {
        self.held_back = out.split_off(out.len() - (greeting::LEN - greeting::OPENING));
    }

    /// Adds properties of the program's own to those that the peer is sent.
    pub fn announce(&mut self, properties: &Properties) {
        self.metadata.extend_from_slice(properties.as_bytes());
    }

    /// Lets a CURVE server also answer the clients that know the public half of one of these keys.
    pub fn accept_also(&mut self, secrets: impl IntoIterator<Item = Key>) {
        self.other_secrets = Vec::from_iter(secrets).into();
    }

    /// Lets the peer be a socket of any type.
    pub fn accept_any_type(&mut self) {
        self.partners = SocketType::ZMTP_TYPES;
    }

    /// Takes what belongs to the handshake off the front of `input`, and appends our answers to `out`.
    pub fn advance(&mut self, input: &mut &[u8], out: &mut Vec<u8>) -> Result<Step, ProtocolError> {
        if input.len() >= greeting::OPENING {
            out.append(&mut self.held_back);
        }
        loop {
            let step = match self.state {
                State::Greeting => match greeting::check(input, &self.mechanism)? {
                    Some(version) => {
                        self.is_zmtp_3_0 = version == (3, 0);
                        *input = &input[greeting::LEN..];
                        self.begin(out)?
                    }
                    None => return Ok(Step::Wait),
                },
                State::Verdict { admitted: true, .. } => self.resume(out)?,
                State::Verdict { .. } if input.len() > MAX_COMMAND => {
                    return Err(ProtocolError::Unexpected("nothing"));
                }
                State::Verdict { .. } => return Ok(Step::Wait),
                _ => match take_command(input, self.awaited())? {
                    Some(data) => self.answer(data, out)?,
                    None => return Ok(Step::Wait),
                },
            };
            if !matches!(step, Step::Wait) {
                return Ok(step);
            }
        }
    }

    /// Whether the peer has sent its whole greeting.
    pub fn has_greeted(&self) -> bool {
        !matches!(self.state, State::Greeting)
    }

    /// Admits the peer whose credentials [`Step::Ask`] has shown.
    pub fn admit(&mut self) {
        if let State::Verdict { admitted, .. } = &mut self.state {
            *admitted = true;
        }
    }

    fn awaited(&self) -> &'static str {
        match self.state {
            State::Hello => "HELLO",
            State::Welcome => "WELCOME",
            State::Initiate(_) => "INITIATE",
            _ => "READY",
        }
    }

    fn begin(&mut self, out: &mut Vec<u8>) -> Result<Step, ProtocolError> {
        match &self.mechanism {
            Mechanism::Null => return Ok(self.request_verdict(Credentials::None, None)),
            Mechanism::PlainClient { user, password } => plain::put_hello(out, user, password),
            Mechanism::CurveClient { server, .. } => {
                command::put(out, "HELLO", &[], &curve::Client::hello(&self.entropy, server)?)
            }
            Mechanism::PlainServer | Mechanism::CurveServer { .. } => {}
        }
        self.state = if self.mechanism.is_server() { State::Hello } else { State::Welcome };
        Ok(Step::Wait)
    }

    fn answer(&mut self, data: &[u8], out: &mut Vec<u8>) -> Result<Step, ProtocolError> {
        if let (State::Hello, Mechanism::CurveServer { secret }) =
            (&self.state, &mut self.mechanism)
            && let Some(known) = self
                .other_secrets
                .iter()
                .find(|other| curve::Server::welcome(&self.entropy, other, data).is_ok())
        {
            *secret = *known;
        }
        let (name, answer, next) =
            match (mem::replace(&mut self.state, State::Greeting), &self.mechanism) {
                (State::Hello, Mechanism::CurveServer { secret }) => {
                    let (server, welcome) = curve::Server::welcome(&self.entropy, secret, data)?;
                    ("WELCOME", welcome, State::Initiate(Some(server)))
                }
                (State::Hello, _) => {
                    return Ok(self.request_verdict(plain::parse_hello(data)?, None));
                }
                (State::Welcome, Mechanism::CurveClient { secret, server }) => {
                    let (client, initiate) = curve::Client::initiate(
                        &self.entropy,
                        secret,
                        server,
                        data,
                        &self.metadata,
                    )?;
                    ("INITIATE", initiate, State::Ready(Some(client)))
                }
                (State::Welcome, _) if !data.is_empty() => {
                    return Err(ProtocolError::Malformed("PLAIN WELCOME"));
                }
                (State::Welcome, _) => ("INITIATE", self.metadata.clone(), State::Ready(None)),
                (State::Initiate(Some(mut server)), Mechanism::CurveServer { secret }) => {
                    let (client, metadata) = server.check(&self.entropy, secret, data)?;
                    return Ok(
                        self.request_verdict(Credentials::Curve(client), Some((server, metadata)))
                    );
                }
                (State::Initiate(_) | State::PeerReadyFirst, _) => {
                    self.mirror_type(data);
                    command::put(out, "READY", &[], &self.metadata);
                    return self.finish(data, None);
                }
                (State::Ready(Some(client)), _) => {
                    let (metadata, ciphers) = client.finish(data)?;
                    return self.finish(&metadata, Some(ciphers));
                }
                _ => return self.finish(data, None),
            };
        command::put(out, name, &[], &answer);
        self.state = next;
        Ok(Step::Wait)
    }

    fn request_verdict(
        &mut self,
        credentials: Credentials,
        curve: Option<(curve::Server, Vec<u8>)>,
    ) -> Step {
        self.state = State::Verdict { admitted: false, curve };
        Step::Ask(credentials)
    }

    fn resume(&mut self, out: &mut Vec<u8>) -> Result<Step, ProtocolError> {
        match (mem::replace(&mut self.state, State::Ready(None)), &self.mechanism) {
            (State::Verdict { curve: Some((server, theirs)), .. }, _) => {
                self.mirror_type(&theirs);
                let (ready, ciphers) = server.finish(&self.metadata);
                command::put(out, "READY", &[], &ready);
                return self.finish(&theirs, Some(ciphers));
            }
            (_, Mechanism::PlainServer) => {
                command::put(out, "WELCOME", &[], &[]);
                self.state = State::Initiate(None);
            }
            _ if self.mirrors => self.state = State::PeerReadyFirst,
            _ => command::put(out, "READY", &[], &self.metadata),
        }
        Ok(Step::Wait)
    }

    /// Turns a mirroring end into an XSUB if the peer's `metadata` shows that it publishes.
    fn mirror_type(&mut self, metadata: &[u8]) {
        let socket_type = SocketType::XSub;
        let partners = SocketType::XSub.partners();
        let publishes = |theirs| Metadata::parse(&theirs, socket_type, partners).is_ok();
        if self.mirrors && Properties::parse(metadata).is_ok_and(publishes) {
            self.ours.socket_type = socket_type;
            self.metadata = self.ours.encode(&[]);
            self.partners = partners;
        }
    }

    fn finish(
        &self,
        metadata: &[u8],
        ciphers: Option<(Encrypter, Decrypter)>,
    ) -> Result<Step, ProtocolError> {
        let properties = Properties::of_peer(metadata)?;
        if properties.identity().len() > 255 {
            return Err(ProtocolError::Malformed("Identity: it has more than 255 bytes"));
        }
        let negotiated = Negotiated {
            peer: Metadata::parse(&properties, self.ours.socket_type, self.partners)?,
            is_zmtp_3_0: self.is_zmtp_3_0,
        };
        Ok(Step::Done(Box::new(Established { negotiated, properties, ciphers })))
    }
}

/// Takes the next command once all of it is there, and returns its data. It must be the `awaited` one.
fn take_command<'a>(
    input: &mut &'a [u8],
    awaited: &'static str,
) -> Result<Option<&'a [u8]>, ProtocolError> {
    let Some((flags, _, size)) = frame::peek(input) else { return Ok(None) };
    if flags & !LONG != COMMAND {
        return Err(ProtocolError::Unexpected(awaited));
    }
    if size > MAX_COMMAND as u64 {
        return Err(ProtocolError::CommandTooLarge { size, limit: MAX_COMMAND });
    }
    let Some(frame) = frame::take_frame(input) else { return Ok(None) };
    match (split_short(frame.body), Command::parse(frame.body)) {
        (Some((name, data)), _) if name == awaited.as_bytes() => Ok(Some(data)),
        (_, Ok(Command::Error(reason))) => Err(ProtocolError::Refused(printable(reason))),
        // libzmq's PLAIN server runs the name's length and its first letter together into one byte.
        _ if frame.body.starts_with(b"\x5eRROR") => {
            Err(ProtocolError::Refused(printable(frame.body.get(6..).unwrap_or_default())))
        }
        _ => Err(ProtocolError::Unexpected(awaited)),
    }
}

impl Negotiated {
    /// Whether the peer is a PUB, an XPUB or a RADIO.
    pub fn peer_publishes(&self) -> bool {
        matches!(self.peer.socket_type, SocketType::Pub | SocketType::XPub | SocketType::Radio)
    }

    /// Appends a subscription or its cancellation in the form that this peer understands.
    pub fn put_subscription(&self, out: &mut Vec<u8>, subscribe: bool, prefix: &[u8]) {
        let is_radio = self.peer.socket_type == SocketType::Radio;
        match (self.is_zmtp_3_0, subscribe) {
            (_, true) if is_radio => Command::Join(prefix).put(out),
            (_, false) if is_radio => Command::Leave(prefix).put(out),
            (true, _) => Command::put_as_message(out, subscribe, prefix),
            (false, true) => Command::Subscribe(prefix).put(out),
            (false, false) => Command::Cancel(prefix).put(out),
        }
    }
}

impl Drop for Mechanism {
    fn drop(&mut self) {
        match self {
            Self::Null | Self::PlainServer => {}
            Self::PlainClient { password, .. } => password.zeroize(),
            Self::CurveClient { secret, .. } | Self::CurveServer { secret } => secret.zeroize(),
        }
    }
}

impl fmt::Debug for Mechanism {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl fmt::Debug for Handshake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handshake").field("mechanism", &self.mechanism).finish_non_exhaustive()
    }
}
