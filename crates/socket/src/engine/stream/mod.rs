//! ZMTP connections over `tcp://`, `ipc://`, `shm://` and `inproc://`.

mod admission;
mod ending;
mod inbound;
mod metering;
mod opening;
mod retiring;
mod sharing;
mod sweep;
mod unfinished;

pub(super) use retiring::Retiring;
pub(super) use sharing::Sharing;
pub(super) use unfinished::Unfinished;
