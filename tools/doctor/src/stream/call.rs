//! One handshake, in which the peer is made to speak first.
//!
//! libzmq hangs up on a mismatch without a word, often before it has sent the very bytes that would show
//! the mismatch. So each of our steps is held back for a moment, until the peer has taken its own.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::time::{Duration, Instant};

use fanwire_socket::Endpoint;
use fanwire_socket::inner::inspect::addresses;
use fanwire_zmtp::frame::{self, COMMAND};
use fanwire_zmtp::{
    Command, Established, Extension, Handshake, Mechanism, Metadata, SocketType, Stall, Step,
};
use socket2::{SockAddr, Socket, Type};

use super::{Caller, Trouble};

/// The signature and the major version, for which libzmq sends the rest of its greeting (RFC 37).
const OPENING: usize = 11;
const GREETING: usize = 64;
/// How long a step is held back. A broker does not say its type before it knows ours.
const COURTESY: Duration = Duration::from_millis(400);
/// So much of a stranger's first words is kept.
const EXCERPT: usize = 40;

/// Who has answered.
#[derive(Debug)]
pub(crate) struct Answer {
    pub(crate) socket_type: SocketType,
    pub(crate) fanwire: bool,
    pub(super) stall: Option<Stall>,
    /// It let us speak first.
    pub(super) waited: bool,
}

#[derive(Debug)]
struct Line {
    socket: Socket,
    /// All that we have to say, of which `sent` bytes have gone.
    out: Vec<u8>,
    sent: usize,
    input: Vec<u8>,
    received: usize,
    /// The peer has kept us waiting, so nothing is held back any more.
    waited: bool,
}

impl Caller<'_> {
    /// Whether the caller can talk to a socket of this type.
    pub(crate) fn suits(self, theirs: SocketType) -> bool {
        match self.publishes {
            true => matches!(theirs, SocketType::Sub | SocketType::XSub),
            false => matches!(theirs, SocketType::Pub | SocketType::XPub),
        }
    }

    /// Shakes hands and hangs up. It neither subscribes nor publishes.
    pub(crate) fn call(self, endpoint: &Endpoint) -> Result<Answer, Trouble> {
        let socket = self.dial(&addresses(endpoint).map_err(Trouble::Unresolved)?)?;
        let mut line = Line {
            socket,
            out: Vec::new(),
            sent: 0,
            input: Vec::new(),
            received: 0,
            waited: false,
        };
        let established = self.shake(&mut line)?;
        let Metadata { socket_type, extension } = established.negotiated.peer;
        let stall = extension.and_then(|extension| extension.stall);
        let answer =
            Answer { socket_type, fanwire: extension.is_some(), stall, waited: line.waited };
        if self.suits(socket_type) {
            line.take_leave(*established, self.publishes && answer.fanwire);
        }
        Ok(answer)
    }

    /// Of several addresses, the first one's failure is told.
    fn dial(self, addresses: &[SockAddr]) -> Result<Socket, Trouble> {
        let mut first = None;
        for address in addresses {
            let socket = Socket::new(address.domain(), Type::STREAM, None);
            match socket
                .and_then(|socket| socket.connect_timeout(address, self.limit).map(|()| socket))
            {
                Ok(socket) => return Ok(socket),
                Err(error) => first = first.or(Some(error)),
            }
        }
        Err(Trouble::Dialling(first.unwrap_or_else(|| io::ErrorKind::NotFound.into())))
    }

    fn shake(self, line: &mut Line) -> Result<Box<Established>, Trouble> {
        let (mut handshake, start) = (self.start(&mut line.out)?, Instant::now());
        loop {
            let mut input = &line.input[..];
            let step = handshake.advance(&mut input, &mut line.out);
            let step = step.map_err(|error| {
                Trouble::Protocol(error, line.input.iter().copied().take(EXCERPT).collect())
            })?;
            line.input.drain(..line.input.len() - input.len());
            match step {
                Step::Done(established) => return Ok(established),
                Step::Ask(_) => handshake.admit(),
                Step::Wait => {
                    let most = match (handshake.has_greeted(), self.mechanism) {
                        (false, _) => OPENING,
                        (true, Mechanism::Null) => GREETING,
                        (true, _) => usize::MAX,
                    };
                    line.exchange(most, self.limit.saturating_sub(start.elapsed()))?;
                }
            }
        }
    }

    fn start(self, out: &mut Vec<u8>) -> Result<Handshake, Trouble> {
        let mut entropy = [0; _];
        getrandom::fill(&mut entropy).map_err(|error| Trouble::Dialling(error.into()))?;
        let socket_type = if self.publishes { SocketType::Pub } else { SocketType::Sub };
        let ours = Metadata { socket_type, extension: Some(Extension::default()) };
        let mut handshake = Handshake::start(ours, &[], self.mechanism.clone(), entropy, out);
        handshake.accept_any_type();
        Ok(handshake)
    }
}

impl Line {
    /// Sends up to the byte `most`, and waits for the peer.
    fn exchange(&mut self, most: usize, left: Duration) -> Result<(), Trouble> {
        let holds = !self.waited && most < self.out.len();
        // A peer that has hung up may have left its last words to be read.
        let _ = self.flush(if holds { most } else { self.out.len() });
        let mut buffer = [0; 1024];
        let patience = if holds { COURTESY.min(left / 2) } else { left };
        let read = self.socket.set_read_timeout(Some(patience.max(Duration::from_millis(1))));
        match read.and_then(|()| self.socket.read(&mut buffer)).map_err(|error| error.kind()) {
            Ok(len @ 1..) if !left.is_zero() => {
                self.input.extend_from_slice(&buffer[..len]);
                self.received += len;
            }
            Err(io::ErrorKind::Interrupted) => {}
            Err(io::ErrorKind::WouldBlock) if holds => self.waited = true,
            Ok(1..) | Err(io::ErrorKind::WouldBlock) => {
                return Err(Trouble::Silent { greeted: self.received >= GREETING });
            }
            Ok(0) | Err(_) => {
                return Err(Trouble::HungUp { past_greeting: self.received.checked_sub(GREETING) });
            }
        }
        Ok(())
    }

    fn flush(&mut self, end: usize) -> io::Result<()> {
        let start = std::mem::replace(&mut self.sent, end);
        self.socket.write_all(self.out.get(start..end).unwrap_or_default())
    }

    /// Ends as a good peer does. Without a goodbye, a Fanwire subscriber would report a gap.
    fn take_leave(mut self, established: Established, goodbye: bool) {
        let mut bye = Vec::new();
        goodbye.then(|| Command::Bye.put(&mut bye));
        match (established.ciphers, frame::take_frame(&mut &bye[..])) {
            (Some((mut encrypter, _)), Some(frame)) => {
                encrypter.put(COMMAND, frame.body, &mut self.out)
            }
            _ => self.out.extend_from_slice(&bye),
        }
        // Closing over unread bytes would be a reset, which can overtake what has been sent.
        let _ = (self.flush(self.out.len()))
            .and_then(|()| self.socket.shutdown(Shutdown::Write))
            .and_then(|()| self.socket.set_read_timeout(Some(COURTESY)))
            .and_then(|()| self.socket.read(&mut [0; 4096]));
    }
}
