//! A range of this process's address space, which is unmapped when it is dropped.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU64;

#[derive(Debug)]
pub(super) struct Mapping {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: it owns its range, and gives out only raw pointers and atomics.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps the first `len` bytes of a file, shared with whoever else maps them.
    pub(super) fn of_file(
        file: BorrowedFd<'_>,
        len: usize,
        access: libc::c_int,
    ) -> io::Result<Self> {
        // SAFETY: the kernel picks the address, so nothing that exists is replaced.
        let start = unsafe {
            libc::mmap(ptr::null_mut(), len, access, libc::MAP_SHARED, file.as_raw_fd(), 0)
        };
        Self::adopt(start, len)
    }

    /// Maps `private` writable bytes of this process's own, and directly behind them the first `len` bytes of a
    /// file, read-only. `private` is a multiple of the page size.
    pub(super) fn behind_private(
        private: usize,
        file: BorrowedFd<'_>,
        len: usize,
    ) -> io::Result<Self> {
        let (read, flags) = (libc::PROT_READ, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: the kernel picks the address, so nothing that exists is replaced.
        let start = unsafe { libc::mmap(ptr::null_mut(), private + len, read, flags, -1, 0) };
        let whole = Self::adopt(start, private + len)?;
        let (behind, flags) = (whole.span(private, len).cast(), libc::MAP_SHARED | libc::MAP_FIXED);
        // SAFETY: both calls change only parts of the range that has just been mapped, to which nothing refers yet.
        let has_failed = unsafe {
            libc::mprotect(start, private, read | libc::PROT_WRITE) != 0
                || libc::mmap(behind, len, read, flags, file.as_raw_fd(), 0) == libc::MAP_FAILED
        };
        if has_failed { Err(io::Error::last_os_error()) } else { Ok(whole) }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// The address of `len` bytes, which must lie within the mapping.
    #[inline]
    pub(super) fn span(&self, at: usize, len: usize) -> *mut u8 {
        assert!(
            at <= self.len && len <= self.len - at,
            "positions are checked before they are used"
        );
        // SAFETY: that is within the mapping.
        unsafe { self.start.as_ptr().add(at) }
    }

    #[inline]
    pub(super) fn words(&self, at: usize, count: usize) -> &[AtomicU64] {
        assert!(at.is_multiple_of(8), "records start at whole words");
        // SAFETY: they are aligned and mapped for as long as `self` lives. Atomics may change under a shared
        // reference, and where the mapping is read-only they get only relaxed loads, which is allowed there.
        unsafe { std::slice::from_raw_parts(self.span(at, 8 * count).cast(), count) }
    }

    fn adopt(start: *mut libc::c_void, len: usize) -> io::Result<Self> {
        let start = NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED);
        start.map(|start| Self { start, len }).ok_or_else(io::Error::last_os_error)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: nothing borrows from it any more.
        unsafe { libc::munmap(self.start.as_ptr().cast(), self.len) };
    }
}
