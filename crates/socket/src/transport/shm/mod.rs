//! `shm://`: a stream through shared memory.
//!
//! A Unix socket with no file carries the memory's descriptor, wakes a peer that has asked for that, and tells of
//! its death. A publisher writes what several peers get only once, to its `pool`. A large value lies in a slot
//! of its own, which a peer of the same user reads in place.

mod outgoing_slots;
mod pool;
mod reserve;
mod stream;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use fanwire_core::endpoint::Target;
use fanwire_engine::{Accepted, ByteStream, Connector, Listener};
use fanwire_sys::shared;
use socket2::Socket;

use super::ipc;
use super::kernel::SocketListener;
use super::setup::{KernelConfig, Setup};
use stream::ShmStream;

const VERSION: u8 = 2;
/// The bytes on the socket: a wake-up, and those that come with the file of a ring, a pool and a slot.
const WAKE_UP: u8 = 0;
const WITH_RING: u8 = 1;
const WITH_POOL: u8 = 2;
const WITH_SLOT: u8 = 3;

pub(super) fn bind(name: &str, setup: &Arc<Setup>) -> io::Result<(Box<dyn Listener>, Target)> {
    let name = if name == "*" { ipc::random_name()? } else { name.into() };
    let socket = ipc::listen(&path(VERSION, &name), &setup.config.kernel)?;
    let accepted = |socket, _, setup: &Arc<Setup>| {
        Accepted::Stream(Box::new(ShmStream::new(socket, setup)), None)
    };
    Ok((SocketListener::boxed(socket, None, accepted, setup), Target::Shm(name)))
}

pub(super) fn connector(name: &str, setup: &Arc<Setup>) -> Box<dyn Connector> {
    Box::new(ShmConnector { name: name.into(), setup: Arc::clone(setup) })
}

#[derive(Debug)]
struct ShmConnector {
    name: String,
    setup: Arc<Setup>,
}

impl Connector for ShmConnector {
    fn connect(&mut self, _: Option<SocketAddr>) -> io::Result<Box<dyn ByteStream>> {
        let connect = |version| ipc::connect(&path(version, &self.name), &self.setup.config.kernel);
        let socket = connect(VERSION).map_err(|error| match connect(VERSION - 1) {
            Ok(_) => io::Error::other(format!(
                "it is bound by an older Fanwire, which speaks version {} of shm:// and not version {VERSION}",
                VERSION - 1
            )),
            Err(_) => error,
        })?;
        Ok(Box::new(ShmStream::new(socket, &self.setup)))
    }
}

/// Whether a socket of this user is bound to the name.
pub(crate) fn is_bound(name: &str) -> bool {
    let connected = ipc::connect(&path(VERSION, name), &KernelConfig::default());
    connected.and_then(|socket| check_user(&socket, &[])).is_ok()
}

/// The path of a name's Unix socket. Each version of the protocol has its own.
fn path(version: u8, name: &str) -> String {
    format!("@fanwire/shm/{version}/{name}")
}

/// Refuses a peer that runs as another user than this process, unless that user is `allowed`. Returns whether the
/// peer runs as our own.
fn check_user(socket: &Socket, allowed: &[u32]) -> io::Result<bool> {
    match shared::peer_user(socket)? {
        None => Ok(true),
        Some(user) if allowed.contains(&user) => Ok(false),
        Some(user) => Err(io::Error::new(
            io::ErrorKind::PermissionDenied,
            format!("it runs as user {user}, whom both ends must allow to share memory"),
        )),
    }
}
