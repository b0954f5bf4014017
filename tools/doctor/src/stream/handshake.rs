//! One handshake, in which the peer is made to speak first.
//!
//! On a mismatch, libzmq closes the connection silently, often before it has sent the bytes that would show
//! the mismatch. So the doctor holds each of its steps back for a moment, until the peer has taken its own.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use fanwire_socket::Endpoint;
use fanwire_socket::inner::inspect::{addresses, source};
use fanwire_zmtp::frame::{self, COMMAND};
use fanwire_zmtp::{
    Command, Established, Extension, Handshake, Mechanism, Metadata, SocketType, Stall, Step,
};
use fanwire_zws::Translator;
use socket2::{SockAddr, Socket, Type};

use super::{Client, HandshakeError};

/// The bytes of the signature and the major version. libzmq answers them with the rest of its greeting (RFC 37).
const OPENING: usize = 11;
const GREETING: usize = 64;
/// How long a step is held back at most. The limit is needed because a broker tells its type only after ours.
const HOLD_TIME: Duration = Duration::from_millis(400);
/// How many bytes are quoted from a peer that does not speak ZMTP.
const EXCERPT: usize = 40;

/// What the handshake has shown about the peer.
#[derive(Debug)]
pub(crate) struct Answer {
    pub(crate) socket_type: SocketType,
    pub(crate) fanwire: bool,
    pub(super) stall: Option<Stall>,
    /// Whether the peer waited for us to speak first.
    pub(super) waited: bool,
}

#[derive(Debug)]
struct Connection {
    socket: Socket,
    /// On `ws://`, all bytes pass through this.
    translator: Option<Translator>,
    /// All of our bytes so far, of which the first `sent` have been written.
    out: Vec<u8>,
    sent: usize,
    input: Vec<u8>,
    received: usize,
    /// Whether the peer has waited for us once. After that, no step is held back.
    waited: bool,
}

impl Client<'_> {
    /// Whether this client can talk to a socket of this type.
    pub(crate) fn suits(self, theirs: SocketType) -> bool {
        if self.publishes {
            matches!(theirs, SocketType::Sub | SocketType::XSub)
        } else {
            matches!(theirs, SocketType::Pub | SocketType::XPub)
        }
    }

    /// Connects, completes the handshake and disconnects. It neither subscribes nor publishes.
    pub(crate) fn handshake(self, endpoint: &Endpoint) -> Result<Answer, HandshakeError> {
        let source = source(endpoint).map_err(HandshakeError::Dialling)?;
        let socket =
            self.dial(source.as_ref(), &addresses(endpoint).map_err(HandshakeError::Unresolved)?)?;
        let mut connection = Connection {
            socket,
            translator: (endpoint.scheme() == "ws")
                .then(|| self.translator(endpoint))
                .transpose()?,
            out: Vec::new(),
            sent: 0,
            input: Vec::new(),
            received: 0,
            waited: false,
        };
        let established = self.run_handshake(&mut connection)?;
        let Metadata { socket_type, extension } = established.negotiated.peer;
        let stall = extension.and_then(|extension| extension.stall);
        let answer =
            Answer { socket_type, fanwire: extension.is_some(), stall, waited: connection.waited };
        if self.suits(socket_type) {
            connection.close(*established, self.publishes && answer.fanwire);
        }
        Ok(answer)
    }

    /// Connects to the first address that works. If none does, it returns the first one's error.
    fn dial(
        self,
        source: Option<&SockAddr>,
        addresses: &[SockAddr],
    ) -> Result<Socket, HandshakeError> {
        let mut first = None;
        for address in addresses {
            let socket = Socket::new(address.domain(), Type::STREAM, None);
            let connect = |socket: Socket| {
                source.map_or(Ok(()), |source| socket.bind(source))?;
                socket.connect_timeout(address, self.limit).map(|()| socket)
            };
            match socket.and_then(connect) {
                Ok(socket) => return Ok(socket),
                Err(error) => first = first.or(Some(error)),
            }
        }
        Err(HandshakeError::Dialling(first.unwrap_or_else(|| io::ErrorKind::NotFound.into())))
    }

    fn run_handshake(
        self,
        connection: &mut Connection,
    ) -> Result<Box<Established>, HandshakeError> {
        let mut handshake = self.start(&mut connection.out)?;
        let start = Instant::now();
        loop {
            let mut input = &connection.input[..];
            let step = handshake.advance(&mut input, &mut connection.out);
            let step = step.map_err(|error| {
                HandshakeError::Protocol(
                    error,
                    connection.input.iter().copied().take(EXCERPT).collect(),
                )
            })?;
            connection.input.drain(..connection.input.len() - input.len());
            match step {
                Step::Done(established) => return Ok(established),
                Step::Ask(_) => handshake.admit(),
                Step::Wait => {
                    let most = match (handshake.has_greeted(), self.mechanism) {
                        (false, _) => OPENING,
                        (true, Mechanism::Null) => GREETING,
                        (true, _) => usize::MAX,
                    };
                    connection.exchange(most, self.limit.saturating_sub(start.elapsed()))?;
                }
            }
        }
    }

    fn socket_type(self) -> SocketType {
        if self.publishes { SocketType::Pub } else { SocketType::Sub }
    }

    fn translator(self, endpoint: &Endpoint) -> Result<Translator, HandshakeError> {
        let config = fanwire_zws::Config {
            socket_type: self.socket_type(),
            mechanism: self.mechanism.name(),
            routing_id: Vec::new(),
            origins: Vec::new(),
        };
        Translator::client(config, endpoint.as_ref()).map_err(HandshakeError::WebSocket)
    }

    fn start(self, out: &mut Vec<u8>) -> Result<Handshake, HandshakeError> {
        let mut entropy = [0; _];
        getrandom::fill(&mut entropy).map_err(|error| HandshakeError::Dialling(error.into()))?;
        let ours =
            Metadata { socket_type: self.socket_type(), extension: Some(Extension::default()) };
        let mut handshake = Handshake::start(ours, &[], self.mechanism.clone(), entropy, out);
        handshake.accept_any_type();
        Ok(handshake)
    }
}

impl Connection {
    /// Sends our bytes up to the offset `most`, and waits up to `left` for the peer's next bytes.
    fn exchange(&mut self, most: usize, left: Duration) -> Result<(), HandshakeError> {
        let holds = !self.waited && most < self.out.len();
        // A write error is ignored, because a peer that has closed may have left bytes to read.
        let _ = self.flush(if holds { most } else { self.out.len() });
        let mut buffer = [0; 1024];
        let timeout = if holds { HOLD_TIME.min(left / 2) } else { left };
        let read = self.socket.set_read_timeout(Some(timeout.max(Duration::from_millis(1))));
        match read.and_then(|()| self.socket.read(&mut buffer)).map_err(|error| error.kind()) {
            Ok(len @ 1..) if !left.is_zero() => {
                let mut zmtp = BytesMut::new();
                match &mut self.translator {
                    Some(translator) => translator
                        .receive(&buffer[..len], &mut zmtp)
                        .map_err(HandshakeError::WebSocket)?,
                    None => zmtp.extend_from_slice(&buffer[..len]),
                }
                self.input.extend_from_slice(&zmtp);
                self.received += zmtp.len();
            }
            Err(io::ErrorKind::Interrupted) => {}
            Err(io::ErrorKind::WouldBlock) if holds => self.waited = true,
            Ok(1..) | Err(io::ErrorKind::WouldBlock) => {
                return Err(HandshakeError::Silent { greeted: self.received >= GREETING });
            }
            Ok(0) | Err(_) => {
                return Err(HandshakeError::Closed {
                    past_greeting: self.received.checked_sub(GREETING),
                });
            }
        }
        Ok(())
    }

    fn flush(&mut self, end: usize) -> io::Result<()> {
        let start = std::mem::replace(&mut self.sent, end);
        let zmtp = self.out.get(start..end).unwrap_or_default();
        let Some(translator) = &mut self.translator else { return self.socket.write_all(zmtp) };
        translator.send(zmtp);
        let output = translator.output().to_vec();
        translator.advance(output.len());
        self.socket.write_all(&output)
    }

    /// Closes the connection in good order. Without a goodbye, a Fanwire subscriber would report a gap.
    fn close(mut self, established: Established, says_goodbye: bool) {
        let mut bye = Vec::new();
        if says_goodbye {
            Command::Bye.put(&mut bye);
        }
        match (established.ciphers, frame::take_frame(&mut &bye[..])) {
            (Some((mut encrypter, _)), Some(frame)) => {
                encrypter.put(COMMAND, frame.body, &mut self.out)
            }
            _ => self.out.extend_from_slice(&bye),
        }
        // Closing with unread bytes would send a reset, which can overtake what has been sent.
        let _ = (self.flush(self.out.len()))
            .and_then(|()| self.socket.shutdown(Shutdown::Write))
            .and_then(|()| self.socket.set_read_timeout(Some(HOLD_TIME)))
            .and_then(|()| self.socket.read(&mut [0; 4096]));
    }
}
