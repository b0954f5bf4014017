//! What the transports on the kernel's stream sockets have in common.

use std::fmt;
use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::sync::Arc;

use fanwire_engine::{Accepted, ByteStream, Listener, Token};
use fanwire_sys::fork::keep_from_children;
use fanwire_sys::stream;
use socket2::{Domain, SockAddr, Socket, Type};

use super::interface;
use super::setup::{KernelConfig, Setup, Watch};

/// The kernel shortens this to its own limit.
const BACKLOG: i32 = 4096;

/// Makes a transport's stream of a socket that has been accepted, and of its peer's address.
pub(super) type Wrap = fn(Socket, Option<SocketAddr>, &Arc<Setup>) -> Accepted;

/// Frees a listening socket's address, just before the socket is closed.
pub(super) type Cleanup = Box<dyn FnOnce(&Socket) + Send>;

/// A listening socket of the kernel.
pub(super) struct SocketListener {
    socket: Socket,
    watch: Watch,
    wrap: Wrap,
    cleanup: Option<Cleanup>,
}

impl SocketListener {
    pub(super) fn boxed(
        socket: Socket,
        cleanup: Option<Cleanup>,
        wrap: Wrap,
        setup: &Arc<Setup>,
    ) -> Box<dyn Listener> {
        Box::new(Self { socket, watch: Watch::new(setup), wrap, cleanup })
    }
}

impl Drop for SocketListener {
    fn drop(&mut self) {
        if let Some(cleanup) = self.cleanup.take() {
            cleanup(&self.socket);
        }
    }
}

impl fmt::Debug for SocketListener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SocketListener").field(&self.socket).finish()
    }
}

impl Listener for SocketListener {
    fn watch(&mut self, token: Option<Token>) -> io::Result<()> {
        self.watch.set_readable(&self.socket, token)
    }

    fn accept(&mut self) -> io::Result<Accepted> {
        let (socket, address) = self.socket.accept()?;
        keep_from_children(&socket)?;
        socket.set_nonblocking(true)?;
        Ok((self.wrap)(socket, address.as_socket(), &self.watch.setup))
    }
}

/// Accepts a socket as the stream that `wrap` makes of it, unless the settings' filter refuses it.
pub(super) fn filter<S: ByteStream + 'static>(
    socket: Socket,
    address: Option<SocketAddr>,
    config: &KernelConfig,
    wrap: impl FnOnce(Socket) -> S,
) -> Accepted {
    match &config.accept_filter {
        Some(filter) if !filter.0(&socket) => Accepted::Refused,
        _ => Accepted::Stream(Box::new(wrap(socket)), address),
    }
}

/// A non-blocking stream socket. Its buffers are sized first, since TCP's window scale follows them.
pub(super) fn open(domain: Domain, config: &KernelConfig) -> io::Result<Socket> {
    let socket = Socket::new(domain, Type::STREAM.nonblocking(), None)?;
    keep_from_children(&socket)?;
    size_buffers(&socket, config)?;
    if let Some(dscp) = config.dscp.filter(|_| domain != Domain::UNIX) {
        set_dscp(&socket, dscp)?;
    }
    if let Some(prepare) = &config.prepare {
        prepare.0(&socket)?;
    }
    Ok(socket)
}

/// Binds a socket and has it listen. A failure that has a remedy names it.
pub(super) fn listen(socket: &Socket, address: &SockAddr, config: &KernelConfig) -> io::Result<()> {
    let listening =
        socket.bind(address).and_then(|()| socket.listen(config.backlog.unwrap_or(BACKLOG)));
    listening.map_err(|error| {
        let remedy = match error.kind() {
            io::ErrorKind::AddrInUse => {
                "another socket holds it; stop that one or choose another".into()
            }
            io::ErrorKind::AddrNotAvailable => {
                format!(
                    "only an address of this host can be listened at; {}",
                    interface::listing(true)
                )
            }
            _ => return error,
        };
        io::Error::new(error.kind(), format!("{error}: {remedy}"))
    })
}

/// Writes as much as fits now, which may be nothing.
#[inline]
pub(super) fn write(socket: &Socket, pieces: &[IoSlice<'_>]) -> io::Result<usize> {
    match stream::write(socket, pieces) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(0),
        written => written,
    }
}

pub(super) fn has_unread(socket: &Socket) -> bool {
    stream::unread(socket).is_ok_and(|bytes| bytes > 0)
}

/// Ends our direction. Unlike closing, this also works while a forked child has the descriptor.
pub(super) fn finish(socket: &Socket) {
    // It fails only if the connection is gone already.
    let _ = socket.shutdown(std::net::Shutdown::Write);
}

/// Marks what an IP socket sends. An IPv6 socket gets both settings, since it may have IPv4 peers too.
/// Accepted connections inherit the mark.
pub(crate) fn set_dscp(socket: &Socket, dscp: u8) -> io::Result<()> {
    let field = u32::from(dscp) << 2;
    if socket.domain()? == Domain::IPV6 {
        socket.set_tclass_v6(field)?;
    }
    socket.set_tos_v4(field)
}

pub(super) fn size_buffers(socket: &Socket, config: &KernelConfig) -> io::Result<()> {
    config.send_buffer.map_or(Ok(()), |bytes| socket.set_send_buffer_size(bytes))?;
    config.receive_buffer.map_or(Ok(()), |bytes| socket.set_recv_buffer_size(bytes))
}
