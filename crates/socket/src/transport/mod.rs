//! The ways to carry bytes: stream transports behind one interface, and multicast sockets.

mod inproc;
mod interface;
pub(crate) mod ipc;
pub(crate) mod multicast;
pub(crate) mod shm;
mod tcp;

use std::io::{self, IoSlice};
use std::net::{IpAddr, Shutdown, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};

use bytes::BytesMut;
use fanwire_sys::fork::keep_from_children;
use fanwire_sys::poll::{Epoll, Interest};
use fanwire_sys::stream;
use fanwire_zmtp::{Evidence, Liveness};
use socket2::{Domain, Socket, Type};

use crate::queue::FRESH_BATCH;
use crate::{Endpoint, Options};
use fanwire_core::endpoint::Target;
pub(crate) use inproc::{Ends, Marks};
pub(crate) use interface::locate;
pub(crate) use tcp::resolve;

/// The kernel shortens this to `net.core.somaxconn`.
const BACKLOG: i32 = 4096;
/// A Unix socket does not tune its buffer, and its default is smaller than one batch.
const UNIX_BUFFER: usize = 512 * 1024;

/// A non-blocking, ordered stream of bytes to one peer.
#[derive(Debug)]
pub(crate) struct Stream {
    kind: Kind,
    interest: Interest,
}

#[derive(Debug)]
enum Kind {
    Tcp(Socket),
    Unix(Socket),
    Pipe(inproc::End),
    Shared(Box<shm::End>),
}

impl Stream {
    fn new(kind: Kind) -> Self {
        Self { kind, interest: Interest::NONE }
    }

    /// Starts connecting over TCP. [`Self::is_connected`] tells the outcome.
    pub(crate) fn connect_tcp(address: SocketAddr, options: &Options) -> io::Result<Self> {
        tcp::connect(address, options).map(Kind::Tcp).map(Self::new)
    }

    pub(crate) fn connect_ipc(path: &str, options: &Options) -> io::Result<Self> {
        ipc::connect(path, options).map(Kind::Unix).map(Self::new)
    }

    pub(crate) fn connect_shm(name: &str, options: &Options) -> io::Result<Self> {
        ipc::connect(&shm::path(name), options).map(|socket| Self::sharing(socket, options))
    }

    fn sharing(socket: Socket, options: &Options) -> Self {
        Self::new(Kind::Shared(Box::new(shm::End::new(socket, options))))
    }

    pub(crate) fn shared(&self) -> Option<&shm::End> {
        if let Kind::Shared(end) = &self.kind { Some(end) } else { None }
    }

    pub(crate) fn shared_mut(&mut self) -> Option<&mut shm::End> {
        if let Kind::Shared(end) = &mut self.kind { Some(end) } else { None }
    }

    /// If it succeeds, it uses up the `ends` that were made beforehand.
    pub(crate) fn connect_inproc(name: &str, ends: &mut Option<Ends>) -> io::Result<Self> {
        inproc::connect(name, ends).map(Kind::Pipe).map(Self::new)
    }

    pub(crate) fn pipe(&mut self) -> Option<&mut inproc::End> {
        if let Kind::Pipe(pipe) = &mut self.kind { Some(pipe) } else { None }
    }

    pub(crate) fn is_connected(&self) -> io::Result<bool> {
        let Kind::Tcp(socket) = &self.kind else { return Ok(true) };
        socket.take_error()?.map_or(Ok(()), Err)?;
        Ok(socket.peer_addr().is_ok())
    }

    pub(crate) fn descriptor(&self) -> Option<RawFd> {
        match &self.kind {
            Kind::Tcp(socket) | Kind::Unix(socket) => Some(socket.as_raw_fd()),
            Kind::Pipe(_) | Kind::Shared(_) => None,
        }
    }

    /// A TCP peer's address, and its text as the options would have it written.
    pub(crate) fn peer_ip(&self, options: &Options) -> Option<(IpAddr, String)> {
        let Kind::Tcp(socket) = &self.kind else { return None };
        let peer = socket.peer_addr().ok()?.as_socket()?;
        let (ip, spell) = (peer.ip().to_canonical(), options.quirks.spell.as_ref());
        Some((ip, spell.map_or_else(|| ip.to_string(), |spell| spell.0(peer))))
    }

    /// Whether an accepted connection passes the options' filter.
    pub(crate) fn is_screened(&self, options: &Options) -> bool {
        match (&self.kind, &options.quirks.screen) {
            (Kind::Tcp(socket) | Kind::Unix(socket), Some(screen)) => screen.0(socket),
            _ => true,
        }
    }

    pub(crate) fn is_tcp(&self) -> bool {
        matches!(self.kind, Kind::Tcp(_))
    }

    /// Whether the peer can die without this process.
    pub(crate) fn is_remote(&self) -> bool {
        !matches!(self.kind, Kind::Pipe(_))
    }

    /// Sets up a connected stream. With `fresh`, the kernel may hold only a little unsent data.
    pub(crate) fn tune(&mut self, options: &Options, fresh: bool) -> io::Result<()> {
        match &mut self.kind {
            Kind::Tcp(socket) => {
                socket.set_tcp_nodelay(true)?;
                if let Some(timeout) = options.liveness {
                    stream::probe_every(socket, Liveness::heartbeat_for(timeout))?;
                }
                if fresh { stream::limit_unsent(socket, FRESH_BATCH as i32) } else { Ok(()) }
            }
            Kind::Unix(socket) if fresh && options.kernel_send_buffer.is_none() => {
                socket.set_send_buffer_size(FRESH_BATCH)
            }
            Kind::Unix(socket) => socket
                .set_send_buffer_size(UNIX_BUFFER)
                .and_then(|()| size_buffers(socket, options)),
            Kind::Shared(end) if fresh && options.overflow.is_some() => {
                end.limit(FRESH_BATCH);
                Ok(())
            }
            Kind::Pipe(_) | Kind::Shared(_) => Ok(()),
        }
    }

    /// Appends up to `most` bytes to `buffer`, within its capacity. Zero means the end.
    pub(crate) fn read(&mut self, buffer: &mut BytesMut, most: usize) -> io::Result<usize> {
        match &mut self.kind {
            Kind::Tcp(socket) | Kind::Unix(socket) => stream::read(socket, buffer, most),
            Kind::Pipe(pipe) => pipe.read(buffer, most),
            Kind::Shared(end) => end.read(buffer, most),
        }
    }

    /// Writes what fits now, which may be nothing.
    pub(crate) fn write(&mut self, pieces: &[IoSlice<'_>]) -> io::Result<usize> {
        let result = match &mut self.kind {
            Kind::Tcp(socket) | Kind::Unix(socket) => stream::write(socket, pieces),
            Kind::Pipe(pipe) => pipe.write(pieces),
            Kind::Shared(end) => end.write(pieces),
        };
        result.or_else(
            |error| if error.kind() == io::ErrorKind::WouldBlock { Ok(0) } else { Err(error) },
        )
    }

    /// Has `epoll` report `token` for as long as the stream is ready for `interest`.
    pub(crate) fn watch(
        &mut self,
        epoll: &Epoll,
        token: u64,
        interest: Interest,
    ) -> io::Result<()> {
        let old = std::mem::replace(&mut self.interest, interest);
        match &mut self.kind {
            Kind::Shared(end) => end.watch(epoll, token, interest),
            _ if old == interest => Ok(()),
            Kind::Tcp(socket) | Kind::Unix(socket) => epoll.change(socket, token, old, interest),
            Kind::Pipe(pipe) => {
                pipe.watch(interest);
                let flag = |interest| Interest { read: interest != Interest::NONE, write: false };
                epoll.change(pipe, token, flag(old), flag(interest))
            }
        }
    }

    /// What the stream is ready for, given what epoll reported for its descriptor.
    pub(crate) fn readiness(&mut self, reported: Interest) -> Interest {
        let ready = match &mut self.kind {
            Kind::Tcp(_) | Kind::Unix(_) => reported,
            Kind::Pipe(_) => self.interest,
            Kind::Shared(end) => {
                reported.read.then(|| end.listen());
                self.interest
            }
        };
        Interest {
            read: ready.read && self.interest.read,
            write: ready.write && self.interest.write,
        }
    }

    /// Bytes written that would be lost if the stream were closed now.
    pub(crate) fn unconfirmed(&self) -> usize {
        match &self.kind {
            Kind::Tcp(socket) => stream::unacknowledged(socket).unwrap_or(0),
            Kind::Unix(_) | Kind::Pipe(_) | Kind::Shared(_) => 0,
        }
    }

    pub(crate) fn evidence(&self) -> Evidence {
        let has_unread = |socket| stream::unread(socket).is_ok_and(|bytes| bytes > 0);
        match &self.kind {
            Kind::Tcp(socket) => Evidence {
                unread: !self.interest.read || has_unread(socket),
                unanswered: stream::unanswered(socket).unwrap_or_default(),
                round_trip: stream::longest_round_trip(socket).unwrap_or_default(),
            },
            Kind::Unix(socket) => Evidence {
                unread: !self.interest.read || has_unread(socket),
                ..Evidence::default()
            },
            Kind::Shared(end) => {
                Evidence { unread: !self.interest.read || end.has_data(), ..Evidence::default() }
            }
            Kind::Pipe(_) => Evidence { unread: true, ..Evidence::default() },
        }
    }

    /// Ends our direction. Unlike closing, this also works while a forked child has the descriptor.
    pub(crate) fn finish(&self) {
        let socket = match &self.kind {
            Kind::Tcp(socket) | Kind::Unix(socket) => socket,
            Kind::Shared(end) => &end.socket,
            Kind::Pipe(_) => return,
        };
        // It fails only if the connection is gone already.
        let _ = socket.shutdown(Shutdown::Write);
    }
}

/// A bound stream endpoint.
#[derive(Debug)]
pub(crate) enum Listener {
    Tcp(tcp::Listener),
    /// Whoever opened it, such as systemd, may go on listening, so it is never shut down.
    Adopted(Socket),
    Ipc(ipc::Listener),
    Shm(ipc::Listener),
    Inproc(inproc::Listener),
}

impl Listener {
    /// Binds, and returns the endpoint with its wildcards filled in.
    pub(crate) fn bind(endpoint: &Endpoint, options: &Options) -> io::Result<(Self, Endpoint)> {
        match endpoint.target() {
            Target::Tcp { host, port } => {
                let (listener, bound) = tcp::Listener::bind(host, *port, options)?;
                Ok((Self::Tcp(listener), Target::from(bound).into()))
            }
            Target::Ipc(path) => {
                let (listener, bound) = ipc::Listener::bind(path, options)?;
                Ok((Self::Ipc(listener), Target::Ipc(bound).into()))
            }
            Target::Shm(name) => {
                let name = if name == "*" { ipc::random_name()? } else { name.clone() };
                let (listener, _) = ipc::Listener::bind(&shm::path(&name), options)?;
                Ok((Self::Shm(listener), Target::Shm(name).into()))
            }
            Target::Inproc(name) => {
                Ok((Self::Inproc(inproc::Listener::bind(name)?), endpoint.clone()))
            }
            Target::Multicast(_) => Err(io::ErrorKind::Unsupported.into()),
        }
    }

    /// Takes over a socket that is listening already.
    pub(crate) fn adopt(socket: Socket) -> io::Result<Self> {
        socket.set_nonblocking(true).map(|()| Self::Adopted(socket))
    }

    /// The next waiting connection, and where it is from if that can be told.
    pub(crate) fn accept(&self, options: &Options) -> io::Result<(Stream, Option<SocketAddr>)> {
        let accept = |listener: &Socket| {
            let (socket, address) = listener.accept()?;
            keep_from_children(&socket)?;
            socket.set_nonblocking(true)?;
            io::Result::Ok((socket, address.as_socket()))
        };
        match self {
            Self::Tcp(tcp::Listener(listener)) | Self::Adopted(listener) => {
                accept(listener).map(|(socket, from)| {
                    (
                        Stream::new(if from.is_some() {
                            Kind::Tcp(socket)
                        } else {
                            Kind::Unix(socket)
                        }),
                        from,
                    )
                })
            }
            Self::Ipc(listener) => {
                accept(&listener.socket).map(|(socket, _)| (Stream::new(Kind::Unix(socket)), None))
            }
            Self::Shm(listener) => {
                accept(&listener.socket).map(|(socket, _)| (Stream::sharing(socket, options), None))
            }
            Self::Inproc(listener) => {
                listener.accept().map(|end| (Stream::new(Kind::Pipe(end)), None))
            }
        }
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Tcp(tcp::Listener(socket)) | Self::Adopted(socket) => socket.as_fd(),
            Self::Ipc(listener) | Self::Shm(listener) => listener.socket.as_fd(),
            Self::Inproc(listener) => listener.as_fd(),
        }
    }
}

fn backlog(options: &Options) -> i32 {
    options.quirks.backlog.unwrap_or(BACKLOG)
}

/// A non-blocking stream socket. Its buffers are sized first, since TCP's window scale follows them.
fn stream_socket(domain: Domain, options: &Options) -> io::Result<Socket> {
    let socket = Socket::new(domain, Type::STREAM.nonblocking(), None)?;
    keep_from_children(&socket)?;
    size_buffers(&socket, options)?;
    if domain != Domain::UNIX {
        mark(&socket, options)?;
    }
    options.quirks.prepare.iter().try_for_each(|prepare| prepare.0(&socket))?;
    Ok(socket)
}

/// Marks what an IP socket sends, if the options ask for that. Accepted connections inherit the mark.
pub fn mark(socket: &Socket, options: &Options) -> io::Result<()> {
    options.dscp.map_or(Ok(()), |dscp| set_dscp(socket, dscp))
}

/// An IPv6 socket gets both settings, since it may have IPv4 peers too.
fn set_dscp(socket: &Socket, dscp: u8) -> io::Result<()> {
    let field = u32::from(dscp) << 2;
    if socket.domain()? == Domain::IPV6 {
        socket.set_tclass_v6(field)?;
    }
    socket.set_tos_v4(field)
}

fn size_buffers(socket: &Socket, options: &Options) -> io::Result<()> {
    options.kernel_send_buffer.map_or(Ok(()), |bytes| socket.set_send_buffer_size(bytes))?;
    options.kernel_receive_buffer.map_or(Ok(()), |bytes| socket.set_recv_buffer_size(bytes))
}

/// Adds a remedy to the failures of `bind` that have one.
fn explain_bind(error: io::Error) -> io::Error {
    let remedy = match error.kind() {
        io::ErrorKind::AddrInUse => {
            "another socket holds it; stop that one or choose another".into()
        }
        io::ErrorKind::AddrNotAvailable => {
            format!("only an address of this host can be listened at; {}", interface::listing(true))
        }
        _ => return error,
    };
    io::Error::new(error.kind(), format!("{error}: {remedy}"))
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn an_adopted_socket_still_listens_for_whoever_opened_it() {
        let theirs = TcpListener::bind("127.0.0.1:0").unwrap();
        drop(Listener::adopt(theirs.try_clone().unwrap().into()).unwrap());
        TcpStream::connect(theirs.local_addr().unwrap()).unwrap();
    }
}
