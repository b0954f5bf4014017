//! A publisher's pool, where messages lie once for all of its subscribers.

use std::io;
use std::os::fd::OwnedFd;

use fanwire_sys::shared::{HEADER, Pool, Region};

const SMALLEST: usize = 64 * 1024;
pub(super) const LARGEST: usize = 256 << 20;

#[derive(Debug)]
pub(crate) struct Lender {
    pub(crate) pool: Pool<Region>,
    pub(super) file: OwnedFd,
}

impl Lender {
    /// With the largest power of two that fits in a queue.
    pub(crate) fn new(queue_bytes: usize) -> io::Result<Self> {
        let (region, file) =
            Region::new(HEADER + (1 << queue_bytes.clamp(SMALLEST, LARGEST).ilog2()))?;
        Ok(Self { pool: Pool::new(region), file })
    }
}
