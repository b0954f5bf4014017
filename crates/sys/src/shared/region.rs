//! A sealed memory file, mapped for writing by its maker or for reading by anyone else.

use std::ffi::c_void;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{self, Ordering};

use bytes::BytesMut;
use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::process::{Resource, getrlimit};

use super::mapping::Mapping;
use super::ring::{Memory, Own};

/// Below this many bytes, copying word by word is faster.
const WORTH_A_CALL: usize = 256;

/// The C library's `memcpy`. It is read as a volatile, so that the compiler cannot know what it calls.
static MEMCPY: unsafe extern "C" fn(*mut c_void, *const c_void, usize) -> *mut c_void =
    libc::memcpy;

/// Memory that this process writes. It goes with the last process that has it mapped.
#[derive(Debug)]
pub struct Region {
    mapping: Arc<Mapping>,
    /// The bytes that this writes. Any behind them have been [split off](Self::split_off).
    len: usize,
}

/// Memory that another process writes, at any time and with anything.
#[derive(Debug, Clone)]
pub struct View(pub(super) Arc<Mapping>);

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
        let mapping = Mapping::of_file(file.as_fd(), len, libc::PROT_READ | libc::PROT_WRITE)?;
        let seals = SealFlags::SHRINK | SealFlags::GROW | SealFlags::FUTURE_WRITE | SealFlags::SEAL;
        fs::fcntl_add_seals(&file, seals).map_err(|error| {
            let problem = format!("memory cannot be sealed, which needs Linux 5.1: {error}");
            io::Error::new(error.kind(), problem)
        })?;
        Ok((Self { mapping: Arc::new(mapping), len }, file))
    }

    /// Gives up the last `len` bytes, for words that other threads change. Returns the mapping and their place in it.
    pub(super) fn split_off(&mut self, len: usize) -> (Arc<Mapping>, usize) {
        self.len -= len;
        (Arc::clone(&self.mapping), self.len)
    }

    /// All of its bytes.
    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: they are mapped and initialised. The seals keep other processes from writing them, and this one
        // does so only through `&mut self`.
        unsafe { std::slice::from_raw_parts(self.mapping.span(0, self.len), self.len) }
    }

    #[inline]
    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `bytes`. Other processes read these pages through mappings of their own.
        unsafe { std::slice::from_raw_parts_mut(self.mapping.span(0, self.len), self.len) }
    }
}

impl View {
    /// Refuses a file of over `largest` bytes, and any whose pages could vanish and so raise SIGBUS.
    pub fn open(file: &OwnedFd, largest: usize) -> io::Result<Self> {
        let len = safe_size(file, largest)?;
        Mapping::of_file(file.as_fd(), len, libc::PROT_READ).map(Arc::new).map(Self)
    }

    /// Whether the word at this byte is not zero.
    #[inline]
    pub fn is_set(&self, at: usize) -> bool {
        self.load(at) != 0
    }
}

/// The size of a peer's file. It refuses one of over `largest` bytes, and any whose pages could vanish.
pub(super) fn safe_size(file: &OwnedFd, largest: usize) -> io::Result<usize> {
    let is_safe = fs::fcntl_get_seals(file).is_ok_and(|seals| seals.contains(SealFlags::SHRINK))
        && fs::fstatfs(file)?.f_type == libc::TMPFS_MAGIC as fs::FsWord;
    // Only now can its size not fall any more.
    let size = if is_safe { fs::fstat(file)?.st_size } else { 0 };
    let Some(len) = usize::try_from(size).ok().filter(|len| (1..=largest).contains(len)) else {
        return Err(io::Error::new(
            io::ErrorKind::InvalidData,
            "its shared memory is unsealed or of a wrong size",
        ));
    };
    Ok(len)
}

impl Memory for View {
    type Buffer = BytesMut;

    fn size(&self) -> usize {
        self.0.len()
    }

    #[inline]
    fn load(&self, at: usize) -> u64 {
        self.0.words(at, 1)[0].load(Ordering::Relaxed)
    }

    #[inline]
    fn copy_out(&self, at: usize, len: usize, out: &mut BytesMut) {
        out.reserve(len);
        if len >= WORTH_A_CALL {
            // SAFETY: both ranges are valid and apart, and all `len` bytes get written. To the compiler this is no
            // read of shared memory, and to the processor it is as many relaxed loads of a byte.
            unsafe {
                let to = out.spare_capacity_mut().as_mut_ptr().cast();
                (&raw const MEMCPY).read_volatile()(to, self.0.span(at, len).cast(), len);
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
        self.len
    }

    #[inline]
    fn store(&mut self, at: usize, word: u64) {
        assert!(at + 8 <= self.len);
        self.mapping.words(at, 1)[0].store(word, Ordering::Relaxed);
    }

    #[inline]
    fn copy_in(&mut self, at: usize, bytes: &[u8]) {
        assert!(at + bytes.len() <= self.len);
        // SAFETY: the span is within our part of the mapping, which nothing else in this process refers to. Others read
        // these pages through mappings of their own, and discard what they find half written.
        unsafe {
            ptr::copy_nonoverlapping(
                bytes.as_ptr(),
                self.mapping.span(at, bytes.len()),
                bytes.len(),
            )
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
        assert!(Mapping::of_file(file.as_fd(), 4096, libc::PROT_WRITE).is_err());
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
