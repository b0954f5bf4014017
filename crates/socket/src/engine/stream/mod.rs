//! ZMTP connections over `tcp://`, `ipc://`, `shm://` and `inproc://`.

mod admission;
mod connection;
mod ending;
mod inbound;
mod metering;
mod opening;
mod reader;
mod sharing;
mod sweep;
mod wire;

pub(super) use connection::Connection;
pub(super) use reader::Reader;
pub(super) use sharing::Sharing;
