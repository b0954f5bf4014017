//! ZMTP connections over `tcp://`, `ipc://`, `shm://` and `inproc://`.

mod admission;
mod connection;
mod ending;
mod inbound;
mod metering;
mod opening;
mod reader;
mod retiring;
mod sharing;
mod sweep;
mod unfinished;
mod wire;

pub(super) use connection::Connection;
pub(super) use reader::Reader;
pub(super) use retiring::Retiring;
pub(super) use sharing::Sharing;
pub(super) use unfinished::Unfinished;
