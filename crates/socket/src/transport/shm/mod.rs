//! `shm://`: a stream through shared memory, which behaves like a socket so that the engine need not care.
//!
//! An abstract Unix socket carries the memory's descriptor, wakes a peer that has asked for that, and tells
//! of its death. A publisher writes what several peers get only once, to its `lender`'s pool.

mod end;
mod lender;

use std::io;

use fanwire_sys::shared;
use socket2::Socket;

use super::ipc;
use crate::Options;
pub(crate) use end::{End, LARGEST_BATCH, Probe};
pub(crate) use lender::Lender;

/// The abstract socket of a name. With the version in it, a later protocol can have its own beside it.
pub(crate) fn path(name: &str) -> String {
    format!("@fanwire/shm/1/{name}")
}

/// Whether a socket of this user is bound to the name.
pub(crate) fn is_bound(name: &str) -> bool {
    let options = Options::new();
    ipc::connect(&path(name), &options).and_then(|socket| admit(&socket, &options)).is_ok()
}

fn admit(socket: &Socket, options: &Options) -> io::Result<()> {
    match shared::peer_user(socket)?.filter(|user| !options.shm_users.contains(user)) {
        None => Ok(()),
        Some(user) => Err(io::Error::new(
            io::ErrorKind::PermissionDenied,
            format!("it runs as user {user}, whom both ends must allow to share memory"),
        )),
    }
}
