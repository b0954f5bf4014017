//! A sealed memory file, mapped for writing by its maker or for reading by anyone else.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{self, AtomicU64, Ordering};

use bytes::BytesMut;
use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::process::{Resource, getrlimit};

use super::ring::{Memory, Own};

// Elsewhere an atomic load of a word may be done by a write, which a read-only mapping refuses.
#[cfg(not(target_pointer_width = "64"))]
compile_error!("Fanwire needs a 64-bit target");

/// Below this many bytes, copying word by word is faster.
#[cfg(target_arch = "x86_64")]
const WORTH_A_STRING_COPY: usize = 512;

/// Memory that this process writes. It goes with the last process that has it mapped.
#[derive(Debug)]
pub struct Region(Mapping);

/// Memory that another process writes, at any time and with anything.
#[derive(Debug, Clone)]
pub struct View(Arc<Mapping>);

#[derive(Debug)]
struct Mapping {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: it owns its mapping, which this process writes only through `&mut Region`, and reads only
// atomically.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

/// Tells, with no lock and no system call, whether a ring has something to read.
#[derive(Debug)]
pub struct Probe {
    /// The peer's region.
    pub view: View,
    /// The word there that the peer will set next. There is none if the ring has something already.
    pub word: Option<usize>,
}

impl Probe {
    /// Whether the ring has something to read.
    #[inline]
    pub fn is_ready(&self) -> bool {
        self.word.is_none_or(|at| self.view.is_set(at))
    }
}

impl Region {
    /// Zeroed memory, and the file by which others can see it. Nobody can write that or change its size.
    pub fn new(len: usize) -> io::Result<(Self, OwnedFd)> {
        // The limit holds for memory files too, and Linux enforces it with a fatal SIGXFSZ.
        if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < len as u64) {
            let problem = format!("sharing {len} bytes needs a higher limit on files (ulimit -f)");
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, problem));
        }
        let file = fs::memfd_create("fanwire", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        fs::ftruncate(&file, len as u64)?;
        let mapping = Mapping::new(file.as_fd(), len, libc::PROT_READ | libc::PROT_WRITE)?;
        let seals = SealFlags::SHRINK | SealFlags::GROW | SealFlags::FUTURE_WRITE | SealFlags::SEAL;
        fs::fcntl_add_seals(&file, seals).map_err(|error| {
            let problem = format!("memory cannot be sealed, which needs Linux 5.1: {error}");
            io::Error::new(error.kind(), problem)
        })?;
        Ok((Self(mapping), file))
    }
}

impl View {
    /// Refuses a file of over `largest` bytes, and any whose pages could vanish and so raise SIGBUS.
    pub fn open(file: &OwnedFd, largest: usize) -> io::Result<Self> {
        let is_safe = fs::fcntl_get_seals(file)
            .is_ok_and(|seals| seals.contains(SealFlags::SHRINK))
            && fs::fstatfs(file)?.f_type == libc::TMPFS_MAGIC as fs::FsWord;
        // Only now can its size not fall any more.
        let size = if is_safe { fs::fstat(file)?.st_size } else { 0 };
        let Some(len) = usize::try_from(size).ok().filter(|len| (1..=largest).contains(len)) else {
            return Err(io::Error::new(
                io::ErrorKind::InvalidData,
                "its shared memory is unsealed or of a wrong size",
            ));
        };
        Mapping::new(file.as_fd(), len, libc::PROT_READ).map(Arc::new).map(Self)
    }

    /// Whether the word at this byte is not zero.
    #[inline]
    pub fn is_set(&self, at: usize) -> bool {
        self.load(at) != 0
    }
}

impl Mapping {
    fn new(file: BorrowedFd<'_>, len: usize, access: libc::c_int) -> io::Result<Self> {
        // SAFETY: the kernel picks the address, so nothing that exists is replaced.
        let start = unsafe {
            libc::mmap(ptr::null_mut(), len, access, libc::MAP_SHARED, file.as_raw_fd(), 0)
        };
        let start = NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED);
        start.map(|start| Self { start, len }).ok_or_else(io::Error::last_os_error)
    }

    #[inline]
    fn span(&self, at: usize, len: usize) -> *mut u8 {
        assert!(at <= self.len && len <= self.len - at, "positions are reduced to the ring's size");
        // SAFETY: that is within the mapping.
        unsafe { self.start.as_ptr().add(at) }
    }

    #[inline]
    fn words(&self, at: usize, count: usize) -> &[AtomicU64] {
        assert!(at.is_multiple_of(8), "records start at whole words");
        // SAFETY: they are aligned and mapped for as long as `self` lives. Atomics may change under a shared
        // reference, and where the mapping is read-only they get only relaxed loads, which is allowed there.
        unsafe { std::slice::from_raw_parts(self.span(at, 8 * count).cast(), count) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: nothing borrows from it any more.
        unsafe { libc::munmap(self.start.as_ptr().cast(), self.len) };
    }
}

impl Memory for View {
    type Buffer = BytesMut;

    fn size(&self) -> usize {
        self.0.len
    }

    #[inline]
    fn load(&self, at: usize) -> u64 {
        self.0.words(at, 1)[0].load(Ordering::Relaxed)
    }

    #[inline]
    fn copy_out(&self, at: usize, len: usize, out: &mut BytesMut) {
        out.reserve(len);
        #[cfg(target_arch = "x86_64")]
        if len >= WORTH_A_STRING_COPY {
            // SAFETY: both ranges are valid and apart, and all `len` bytes get written. To the compiler this is no
            // read of shared memory, and to the processor it is as many relaxed loads of a byte.
            unsafe {
                std::arch::asm!(
                    "rep movsb",
                    inout("rsi") self.0.span(at, len) => _,
                    inout("rdi") out.spare_capacity_mut().as_mut_ptr() => _,
                    inout("rcx") len => _,
                    options(nostack, preserves_flags),
                );
                return out.set_len(out.len() + len);
            }
        }
        let words = self.0.words(at, len.div_ceil(8));
        let (whole, rest) = out.spare_capacity_mut()[..len].as_chunks_mut::<8>();
        for (to, word) in whole.iter_mut().zip(words) {
            to.write_copy_of_slice(&word.load(Ordering::Relaxed).to_ne_bytes());
        }
        if let Some(last) = words.get(whole.len()) {
            rest.write_copy_of_slice(&last.load(Ordering::Relaxed).to_ne_bytes()[..rest.len()]);
        }
        // SAFETY: all `len` bytes have just been written.
        unsafe { out.set_len(out.len() + len) };
    }
}

impl Own for Region {
    fn size(&self) -> usize {
        self.0.len
    }

    #[inline]
    fn store(&mut self, at: usize, word: u64) {
        self.0.words(at, 1)[0].store(word, Ordering::Relaxed);
    }

    #[inline]
    fn copy_in(&mut self, at: usize, bytes: &[u8]) {
        // SAFETY: the span is within the mapping, which nothing else in this process refers to. Others read
        // these pages through mappings of their own, and discard what they find half written.
        unsafe {
            ptr::copy_nonoverlapping(bytes.as_ptr(), self.0.span(at, bytes.len()), bytes.len())
        };
    }

    #[inline]
    fn fence(order: Ordering) {
        atomic::fence(order);
    }
}

#[cfg(test)]
mod tests {
    use rustix::process::{Rlimit, setrlimit};

    use super::*;

    #[test]
    fn a_peer_can_only_read_and_a_file_that_could_shrink_is_refused() {
        let (mut region, file) = Region::new(4096).unwrap();
        let (view, mut seen) = (View::open(&file, 4096).unwrap(), BytesMut::new());
        region.copy_in(8, b"eleven bytes");
        view.copy_out(8, 11, &mut seen);
        assert_eq!(seen, "eleven byte");
        assert!(Mapping::new(file.as_fd(), 4096, libc::PROT_WRITE).is_err());
        assert!(rustix::io::write(&file, b"x").is_err() && fs::ftruncate(&file, 0).is_err());
        assert!(View::open(&file, 4095).is_err());

        let loose = fs::memfd_create("loose", MemfdFlags::ALLOW_SEALING).unwrap();
        fs::ftruncate(&loose, 4096).unwrap();
        assert!(View::open(&loose, 4096).is_err());
    }

    #[test]
    fn a_limit_on_files_is_an_error_and_no_signal() {
        let before = getrlimit(Resource::Fsize);
        let limit = before.current.unwrap_or(1 << 40);
        setrlimit(Resource::Fsize, Rlimit { current: Some(limit), ..before }).unwrap();
        let outcome = Region::new(limit as usize + 1);
        setrlimit(Resource::Fsize, before).unwrap();
        assert_eq!(outcome.unwrap_err().kind(), io::ErrorKind::FileTooLarge);
    }
}
