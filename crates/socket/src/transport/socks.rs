//! `tcp://` through a SOCKS5 proxy (RFC 1928), whose handshake `tokio-socks` speaks. It needs no runtime for that.

use std::fmt;
use std::io::{self, IoSlice, Read};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::BytesMut;
use fanwire_core::endpoint::Host;
use fanwire_engine::{ByteStream, Connector, Destination, Token};
use fanwire_sys::fork::keep_from_children;
use fanwire_sys::poll::Interest;
use fanwire_sys::stream;
use fanwire_zmtp::Evidence;
use socket2::Socket;
use tokio_socks::TargetAddr;
use tokio_socks::io::AsyncSocket;
use tokio_socks::tcp::Socks5Stream;

use super::layer::calls_of_tcp;
use super::setup::Setup;
use super::tcp::{TcpConnector, TcpStream};

/// Takes the place of an empty password, which libzmq sends and `tokio-socks` refuses. It never reaches the proxy.
const STAND_IN: &str = "-";

/// Makes the connections to a host, through the socket's proxy if it has one. The proxy looks up the host's name.
pub(super) fn connector(
    source: Option<&(Host, u16)>,
    host: &Host,
    port: u16,
    setup: &Arc<Setup>,
) -> io::Result<Box<dyn Connector>> {
    let Some(socks) = &setup.config.socks else {
        return Ok(Box::new(TcpConnector::new(source, host, port, setup)?));
    };
    let target = match host {
        Host::Ip(ip) => TargetAddr::Ip((*ip, port).into()),
        _ => TargetAddr::Domain(host.to_string().into(), port),
    };
    let proxy = TcpConnector::new(
        socks.source.as_ref().or(source),
        &socks.address.0,
        socks.address.1,
        setup,
    )?;
    Ok(Box::new(SocksConnector { proxy, target }))
}

#[derive(Debug)]
struct SocksConnector {
    proxy: TcpConnector,
    target: TargetAddr<'static>,
}

impl Connector for SocksConnector {
    fn destination(&self) -> Destination {
        self.proxy.destination()
    }

    fn connect(&mut self, address: Option<SocketAddr>) -> io::Result<Box<dyn ByteStream>> {
        let tcp = self.proxy.open(address)?;
        let mut socket = Nonblocking { socket: tcp.socket.try_clone()?, omits_password: false };
        keep_from_children(&socket.socket)?;
        let target = self.target.to_owned();
        let login = self.proxy.setup.config.socks.as_ref().and_then(|socks| socks.login.clone());
        let handshake = Box::pin(async move {
            let outcome = match &login {
                Some((user, password)) => {
                    socket.omits_password = password.is_empty();
                    let password = if password.is_empty() { STAND_IN } else { password };
                    Socks5Stream::connect_with_password_and_socket(socket, target, user, password)
                        .await
                }
                None => Socks5Stream::connect_with_socket(socket, target).await,
            };
            outcome
                .map(drop)
                .map_err(|error| io::Error::other(format!("the SOCKS proxy has failed: {error}")))
        });
        Ok(Box::new(SocksStream { tcp, has_proxy: false, handshake: Some(handshake) }))
    }
}

struct SocksStream {
    tcp: TcpStream,
    /// Whether the connection to the proxy has been made.
    has_proxy: bool,
    handshake: Option<Pin<Box<dyn Future<Output = io::Result<()>> + Send>>>,
}

impl ByteStream for SocksStream {
    calls_of_tcp!();

    fn is_connected(&mut self) -> io::Result<bool> {
        self.has_proxy = self.has_proxy || self.tcp.is_connected()?;
        if let Some(handshake) = self.handshake.as_mut().filter(|_| self.has_proxy)
            && let Poll::Ready(outcome) =
                handshake.as_mut().poll(&mut Context::from_waker(Waker::noop()))
        {
            self.handshake = None;
            outcome?;
        }
        Ok(self.handshake.is_none())
    }

    fn read(&mut self, buffer: &mut BytesMut, most: usize) -> io::Result<usize> {
        self.tcp.read(buffer, most)
    }

    fn write(&mut self, pieces: &[IoSlice<'_>]) -> io::Result<usize> {
        self.tcp.write(pieces)
    }

    /// The handshake waits only for answers, since its few bytes always fit into a new connection.
    fn watch(&mut self, token: Token, interest: Interest) -> io::Result<()> {
        let awaits_answer =
            self.has_proxy && self.handshake.is_some() && interest != Interest::NONE;
        self.tcp.watch(token, if awaits_answer { Interest::READ } else { interest })
    }

    fn unconfirmed(&self) -> usize {
        self.tcp.unconfirmed()
    }

    fn evidence(&self) -> Evidence {
        self.tcp.evidence()
    }

    fn leave_to_kernel(&mut self) {
        self.tcp.leave_to_kernel();
    }

    fn finish(&mut self) {
        self.tcp.finish();
    }
}

impl fmt::Debug for SocksStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SocksStream").field(&self.tcp).finish()
    }
}

/// The handshake's socket. It wakes nobody, because the stream polls the handshake whenever the poller reports it.
struct Nonblocking {
    socket: Socket,
    omits_password: bool,
}

impl AsyncSocket for Nonblocking {
    fn poll_read(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        pending_if_blocked(self.socket.read(buffer))
    }

    fn poll_write(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        pending_if_blocked(match bytes {
            // Of the handshake's messages, only the login begins with 1. It ends with the password and its length.
            [1, login @ .., _, _] if self.omits_password => {
                let pieces = [&[1], login, &[0]].map(IoSlice::new);
                stream::write(&self.socket, &pieces).map(|written| written + STAND_IN.len())
            }
            _ => stream::write(&self.socket, &[IoSlice::new(bytes)]),
        })
    }
}

fn pending_if_blocked(outcome: io::Result<usize>) -> Poll<io::Result<usize>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Poll::Pending,
        outcome => Poll::Ready(outcome),
    }
}
