//! `ipc://`: Unix stream sockets, and the files that they leave behind.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt};
use std::sync::Arc;
use std::{env, fs, path};

use bytes::BytesMut;
use fanwire_core::endpoint::Target;
use fanwire_engine::{
    Accepted, ByteStream, Connector, FRESH_BATCH, Listener, StreamCapabilities, Token,
};
use fanwire_sys::poll::Interest;
use fanwire_sys::stream;
use fanwire_zmtp::Evidence;
use socket2::{Domain, SockAddr, Socket};

use super::kernel::{self, Cleanup, SocketListener};
use super::setup::{KernelConfig, Setup, Watch};

/// A Unix socket does not tune its buffer, and its default is smaller than one batch.
const SEND_BUFFER: usize = 512 * 1024;

pub(super) fn bind(path: &str, setup: &Arc<Setup>) -> io::Result<(Box<dyn Listener>, Target)> {
    let (is_like_libzmq, is_wildcard) = (setup.config.has_libzmqs_ipc_files, path == "*");
    let keeps_file = is_like_libzmq && !is_wildcard;
    let folder = (is_like_libzmq && is_wildcard).then(PrivateFolder::new).transpose()?;
    let path = match &folder {
        Some(folder) => format!("{}/socket", folder.0.display()),
        None if is_wildcard => format!("{}/{}", env::temp_dir().display(), random_name()?),
        None => path.into(),
    };
    let is_file = !path.starts_with('@');
    if is_file {
        remove_stale(&path, &setup.config.kernel)?;
    }
    let socket = listen(&path, &setup.config.kernel)?;
    let cleanup = (is_file && !keeps_file).then(|| file_remover(&path, folder)).transpose()?;
    Ok((SocketListener::boxed(socket, cleanup, accepted, setup), Target::Ipc(path)))
}

pub(super) fn accepted(socket: Socket, _: Option<SocketAddr>, setup: &Arc<Setup>) -> Accepted {
    kernel::filter(socket, None, &setup.config.kernel, |socket| UnixStream {
        socket,
        watch: Watch::new(setup),
    })
}

pub(super) fn connector(path: &str, setup: &Arc<Setup>) -> Box<dyn Connector> {
    Box::new(UnixConnector { path: path.into(), setup: Arc::clone(setup) })
}

#[derive(Debug)]
struct UnixConnector {
    path: String,
    setup: Arc<Setup>,
}

impl Connector for UnixConnector {
    fn connect(&mut self, _: Option<SocketAddr>) -> io::Result<Box<dyn ByteStream>> {
        let socket = connect(&self.path, &self.setup.config.kernel)?;
        Ok(Box::new(UnixStream { socket, watch: Watch::new(&self.setup) }))
    }
}

#[derive(Debug)]
struct UnixStream {
    socket: Socket,
    watch: Watch,
}

impl ByteStream for UnixStream {
    fn capabilities(&self) -> StreamCapabilities {
        StreamCapabilities { crosses_processes: true, writes_in_kernel: true, ..Default::default() }
    }

    fn prepare(&mut self, keeps_fresh: bool) -> io::Result<()> {
        let config = &self.watch.setup.config.kernel;
        if keeps_fresh && config.send_buffer.is_none() {
            return self.socket.set_send_buffer_size(FRESH_BATCH);
        }
        self.socket.set_send_buffer_size(SEND_BUFFER)?;
        kernel::size_buffers(&self.socket, config)
    }

    fn read(&mut self, buffer: &mut BytesMut, most: usize) -> io::Result<usize> {
        stream::read(&self.socket, buffer, most)
    }

    fn write(&mut self, pieces: &[IoSlice<'_>]) -> io::Result<usize> {
        kernel::write(&self.socket, pieces)
    }

    fn watch(&mut self, token: Token, interest: Interest) -> io::Result<()> {
        self.watch.set(&self.socket, token, interest)
    }

    fn evidence(&self) -> Evidence {
        Evidence { unread: kernel::has_unread(&self.socket), ..Evidence::default() }
    }

    fn finish(&mut self) {
        kernel::finish(&self.socket);
    }

    fn descriptor(&self) -> Option<RawFd> {
        Some(self.socket.as_raw_fd())
    }
}

pub(super) fn random_name() -> io::Result<String> {
    let number = getrandom::u64()?;
    Ok(format!("fanwire-{number:016x}"))
}

pub(super) fn listen(path: &str, config: &KernelConfig) -> io::Result<Socket> {
    let socket = kernel::open(Domain::UNIX, config)?;
    kernel::listen(&socket, &address(path)?, config).map(|()| socket)
}

pub(super) fn connect(path: &str, config: &KernelConfig) -> io::Result<Socket> {
    let socket = kernel::open(Domain::UNIX, config)?;
    socket.connect(&address(path)?).map(|()| socket)
}

/// The address of a path. One that starts with `@` names no file.
pub(crate) fn address(path: &str) -> io::Result<SockAddr> {
    match path.strip_prefix('@') {
        Some(name) => stream::fileless_address(name),
        None => SockAddr::unix(path),
    }
}

/// A temporary folder that only our user can enter, so that no other can reach a socket in it.
struct PrivateFolder(path::PathBuf);

impl PrivateFolder {
    fn new() -> io::Result<Self> {
        let path = path::absolute(env::temp_dir().join(random_name()?))?;
        fs::DirBuilder::new().mode(0o700).create(&path).map(|()| Self(path))
    }
}

impl Drop for PrivateFolder {
    fn drop(&mut self) {
        // It stays if the program has put something else there.
        let _ = fs::remove_dir(&self.0);
    }
}

fn file_remover(path: &str, folder: Option<PrivateFolder>) -> io::Result<Cleanup> {
    let (path, inode) = (path::absolute(path)?, fs::symlink_metadata(path)?.ino());
    Ok(Box::new(move |_| {
        // libzmq takes over a path that is in use, so the file may no longer be ours.
        if fs::symlink_metadata(&path).is_ok_and(|file| file.ino() == inode) {
            let _ = fs::remove_file(path);
        }
        drop(folder);
    }))
}

/// Removes the socket file of a process that has died. Any other file stays.
fn remove_stale(path: &str, config: &KernelConfig) -> io::Result<()> {
    let Ok(file) = fs::symlink_metadata(path) else { return Ok(()) };
    if !file.file_type().is_socket() {
        return Err(io::Error::new(
            io::ErrorKind::AlreadyExists,
            "a file that is not a socket has this path",
        ));
    }
    match connect(path, config) {
        Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => fs::remove_file(path),
        _ => Ok(()),
    }
}
