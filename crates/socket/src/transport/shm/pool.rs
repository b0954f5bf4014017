//! A publisher's pool, where messages lie once for all of its subscribers.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use fanwire_engine::Pool;
use fanwire_sys::shared::{self, HEADER, Region};

const SMALLEST: usize = 64 * 1024;
pub(super) const LARGEST: usize = 256 << 20;

#[derive(Debug)]
pub(super) struct ShmPool {
    pool: shared::Pool<Region>,
    file: OwnedFd,
}

impl ShmPool {
    /// A pool whose size is the largest power of two that fits in `bytes`.
    pub(super) fn new(bytes: usize) -> io::Result<Self> {
        let (region, file) = Region::new(HEADER + (1 << bytes.clamp(SMALLEST, LARGEST).ilog2()))?;
        Ok(Self { pool: shared::Pool::new(region), file })
    }
}

impl Pool for ShmPool {
    fn largest(&self) -> usize {
        self.pool.largest()
    }

    fn floor_after(&self, len: usize) -> u64 {
        self.pool.floor_after(len)
    }

    fn add(&mut self, pieces: &[&[u8]], len: usize) -> u64 {
        self.pool.add(pieces.iter().copied(), len)
    }

    fn file(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}
