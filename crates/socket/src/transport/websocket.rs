//! `ws://`: a TCP stream, with a translator between the session's ZMTP and WebSocket.

use std::cell::{Cell, RefCell};
use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::sync::Arc;

use bytes::BytesMut;
use fanwire_core::endpoint::{Host, Target};
use fanwire_engine::{Accepted, ByteStream, Connector, Destination, Listener, Token};
use fanwire_sys::poll::Interest;
use fanwire_zmtp::Evidence;
use fanwire_zws::{Config, Translator};
use socket2::Socket;

use super::kernel;
use super::layer::calls_of_tcp;
use super::setup::Setup;
use super::tcp::{self, TcpConnector, TcpStream};

/// So many bytes are translated at a time. No overflow policy can drop them any more.
const CHUNK: usize = 64 * 1024;
/// One write translates at most so many chunks, so that the other peers get their turns.
const MAX_CHUNKS: usize = 16;

thread_local! {
    /// What is translated goes here, and stays with a connection only if its socket is full.
    static OUTPUT: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
    /// Takes what is read until it has been translated, so that an idle connection holds no buffer.
    static SCRATCH: RefCell<BytesMut> = RefCell::default();
}

pub(super) fn bind(
    host: &Host,
    port: u16,
    path: &str,
    setup: &Arc<Setup>,
) -> io::Result<(Box<dyn Listener>, Target)> {
    let (listener, bound) = tcp::bind(host, port, accepted, setup)?;
    Ok((listener, Target::WebSocket { host: bound.into(), port: bound.port(), path: path.into() }))
}

fn accepted(socket: Socket, address: Option<SocketAddr>, setup: &Arc<Setup>) -> Accepted {
    kernel::filter(socket, address, &setup.config.kernel, |socket| {
        WebSocket::new(TcpStream::new(socket, setup), Translator::server(config(setup)))
    })
}

pub(super) fn connector(
    host: &Host,
    port: u16,
    path: &str,
    setup: &Arc<Setup>,
) -> io::Result<Box<dyn Connector>> {
    if setup.config.socks.is_some() {
        return Err(io::Error::new(
            io::ErrorKind::InvalidInput,
            "ws:// cannot go through a SOCKS proxy",
        ));
    }
    let tcp = TcpConnector::new(None, host, port, setup)?;
    Ok(Box::new(WebSocketConnector { tcp, url: format!("ws://{host}:{port}{path}") }))
}

fn config(setup: &Setup) -> Config {
    Config {
        socket_type: setup.role.socket_type,
        mechanism: setup.engine.session.mechanism.name(),
        routing_id: setup.engine.session.routing_id.clone(),
        origins: setup.config.ws_origins.clone(),
    }
}

#[derive(Debug)]
struct WebSocketConnector {
    tcp: TcpConnector,
    url: String,
}

impl Connector for WebSocketConnector {
    fn destination(&self) -> Destination {
        self.tcp.destination()
    }

    fn connect(&mut self, address: Option<SocketAddr>) -> io::Result<Box<dyn ByteStream>> {
        let translator = Translator::client(config(&self.tcp.setup), &self.url).map_err(invalid)?;
        Ok(Box::new(WebSocket::new(self.tcp.open(address)?, translator)))
    }
}

#[derive(Debug)]
struct WebSocket {
    tcp: TcpStream,
    translator: Translator,
    /// Why the stream cannot go on. That is told once all that came before has been read.
    failure: Option<io::Error>,
    /// Whether our direction is to end once the translator's output has gone.
    is_finishing: bool,
    /// Whether bytes have come that the session may not have seen, such as a pong, since it last asked.
    has_heard: Cell<bool>,
}

impl WebSocket {
    fn new(tcp: TcpStream, translator: Translator) -> Self {
        Self { tcp, translator, failure: None, is_finishing: false, has_heard: Cell::new(false) }
    }

    /// Writes the translator's output. Returns whether all of it has gone. If that fails, the output is given up.
    fn flush(&mut self) -> io::Result<bool> {
        while let output @ [_, ..] = self.translator.output() {
            let (len, written) = (output.len(), self.tcp.write(&[IoSlice::new(output)]));
            self.translator.advance(*written.as_ref().unwrap_or(&len));
            if written? < len {
                return Ok(false);
            }
        }
        if std::mem::take(&mut self.is_finishing) {
            self.tcp.finish();
        }
        Ok(true)
    }

    /// Translates and writes a chunk at a time, until the socket is full. Returns the bytes that it has taken.
    fn write_chunks(&mut self, pieces: &[IoSlice<'_>]) -> io::Result<usize> {
        let mut chunks = pieces.iter().flat_map(|piece| piece.chunks(CHUNK)).peekable();
        let mut taken = 0;
        while self.flush()? && chunks.peek().is_some() && taken < MAX_CHUNKS * CHUNK {
            while self.translator.unwritten() < CHUNK
                && let Some(chunk) = chunks.next()
            {
                self.translator.send(chunk);
                taken += chunk.len();
            }
        }
        Ok(taken)
    }

    /// Flushes for a caller that cannot fail. A broken connection shows in the next read or write too.
    fn try_flush(&mut self) {
        let _ = self.flush();
        self.translator.swap_buffer(&mut Vec::new());
    }

    fn has_ended(&self) -> bool {
        self.failure.is_some() || self.translator.is_over()
    }
}

impl ByteStream for WebSocket {
    calls_of_tcp!();

    fn is_connected(&mut self) -> io::Result<bool> {
        self.tcp.is_connected()
    }

    /// A message that has come in fragments is given whole, for which the buffer may grow.
    fn read(&mut self, buffer: &mut BytesMut, most: usize) -> io::Result<usize> {
        let start = buffer.len();
        if !self.has_ended() {
            let most = most.min(4 * CHUNK).min(buffer.capacity() - start);
            // The thread may be ending, and have no scratch space any more.
            let mut input = SCRATCH.try_with(RefCell::take).unwrap_or_default();
            input.reserve(most);
            let count = self.tcp.read(&mut input, most);
            self.failure = self.translator.receive(&input, buffer).err().map(invalid);
            input.clear();
            let _ = SCRATCH.try_with(|scratch| scratch.replace(input));
            if count? == 0 {
                return Ok(0);
            }
            self.has_heard.set(buffer.len() == start);
            self.try_flush();
        }
        match buffer.len() - start {
            0 if self.has_ended() => self.failure.take().map_or(Ok(0), Err),
            0 => Err(io::ErrorKind::WouldBlock.into()),
            count => Ok(count),
        }
    }

    fn write(&mut self, pieces: &[IoSlice<'_>]) -> io::Result<usize> {
        if self.translator.is_over() {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        let _ = OUTPUT.try_with(|shared| self.translator.swap_buffer(&mut shared.borrow_mut()));
        let taken = self.write_chunks(pieces);
        let mut used = Vec::new();
        self.translator.swap_buffer(&mut used);
        let _ = OUTPUT.try_with(|shared| shared.replace(used));
        taken
    }

    /// The socket is nearly always writable, so asking the poller for that is how the stream says that it has ended.
    fn watch(&mut self, token: Token, interest: Interest) -> io::Result<()> {
        let has_output = !self.translator.output().is_empty();
        let write = interest.write || has_output || (interest.read && self.has_ended());
        self.tcp.watch(token, Interest { write, ..interest })
    }

    fn readiness(&mut self, reported: Interest) -> Interest {
        if reported.write {
            self.try_flush();
        }
        Interest { read: reported.read || self.has_ended(), ..reported }
    }

    fn unconfirmed(&self) -> usize {
        // The end counts as a byte, as it does in TCP.
        self.tcp.unconfirmed() + self.translator.unwritten() + usize::from(self.is_finishing)
    }

    fn evidence(&self) -> Evidence {
        let evidence = self.tcp.evidence();
        Evidence { unread: self.has_heard.take() || evidence.unread, ..evidence }
    }

    fn ping(&mut self) -> bool {
        self.translator.ping();
        self.try_flush();
        true
    }

    fn leave_to_kernel(&mut self) {
        self.tcp.leave_to_kernel();
    }

    fn finish(&mut self) {
        self.translator.close();
        self.is_finishing = true;
        self.try_flush();
    }
}

fn invalid(error: fanwire_zws::Error) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, error)
}
