//! `shm://`: a stream through shared memory.
//!
//! A Unix socket with no file carries the memory's descriptor, wakes a peer that has asked for that, and tells of
//! its death. A publisher writes what several peers get only once, to its `pool`.

mod pool;
mod stream;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use fanwire_core::endpoint::Target;
use fanwire_engine::{Accepted, Connector, Listener, Stream};
use fanwire_sys::shared;
use socket2::Socket;

use super::ipc;
use super::kernel::SocketListener;
use super::setup::{KernelConfig, Setup};
use stream::ShmStream;

pub(super) fn bind(name: &str, setup: &Arc<Setup>) -> io::Result<(Box<dyn Listener>, Target)> {
    let name = if name == "*" { ipc::random_name()? } else { name.into() };
    let socket = ipc::listen(&path(&name), &setup.config.kernel)?;
    let accepted = |socket, _, setup: &Arc<Setup>| {
        Accepted::Stream(Box::new(ShmStream::new(socket, setup)), None)
    };
    Ok((SocketListener::boxed(socket, None, accepted, setup), Target::Shm(name)))
}

pub(super) fn connector(name: &str, setup: &Arc<Setup>) -> Box<dyn Connector> {
    Box::new(ShmConnector { path: path(name), setup: Arc::clone(setup) })
}

#[derive(Debug)]
struct ShmConnector {
    path: String,
    setup: Arc<Setup>,
}

impl Connector for ShmConnector {
    fn connect(&mut self, _: Option<SocketAddr>) -> io::Result<Box<dyn Stream>> {
        let socket = ipc::connect(&self.path, &self.setup.config.kernel)?;
        Ok(Box::new(ShmStream::new(socket, &self.setup)))
    }
}

/// Whether a socket of this user is bound to the name.
pub(crate) fn is_bound(name: &str) -> bool {
    let connected = ipc::connect(&path(name), &KernelConfig::default());
    connected.and_then(|socket| check_user(&socket, &[])).is_ok()
}

/// The path of a name's Unix socket. It has the version in it, so that a later protocol can have its own beside it.
fn path(name: &str) -> String {
    format!("@fanwire/shm/1/{name}")
}

/// Refuses a peer that runs as another user than this process, unless that user is `allowed`.
fn check_user(socket: &Socket, allowed: &[u32]) -> io::Result<()> {
    match shared::peer_user(socket)?.filter(|user| !allowed.contains(user)) {
        None => Ok(()),
        Some(user) => Err(io::Error::new(
            io::ErrorKind::PermissionDenied,
            format!("it runs as user {user}, whom both ends must allow to share memory"),
        )),
    }
}
