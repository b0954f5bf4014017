//! Keeping sockets from forked children.
//!
//! A child that never calls `exec` has a copy of every descriptor. It would hold a socket's address, or keep
//! its connection open, for as long as it lives, even after its parent has closed that socket or died.

use std::cell::Cell;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering};
use std::time::{Duration, Instant};
use std::{io, mem};

use crate::poll::{Flag, wait_interruptibly};

/// `fork` returns in the parent once the child has let go, or after this long if the child is stopped.
const PATIENCE: Duration = Duration::from_secs(1);

/// The inode of each socket by its number, or zero. It tells the socket from whatever gets the same number once
/// that is closed. A child reads the table with no lock, and only the pages in use take memory.
static INODES: [AtomicU32; MAX_DESCRIPTORS] = [const { AtomicU32::new(0) }; _];
/// The table is unused from this number on.
static END: AtomicUsize = AtomicUsize::new(0);
/// Linux's default limit on the descriptors of one process.
const MAX_DESCRIPTORS: usize = 1 << 20;

thread_local! {
    /// During a fork, the reading and the writing end of the pipe by which the child says that it is done.
    static PIPE: Cell<Option<[RawFd; 2]>> = const { Cell::new(None) };
}

/// Has each child that is forked from now on lose its copy of a socket. The number stays open there, and
/// stands for nothing useful. Any other kind of descriptor is left alone.
pub fn keep_from_children(socket: impl AsFd) -> io::Result<()> {
    let number = socket.as_fd().as_raw_fd();
    let Some((inode, entry)) = socket_inode(number).zip(INODES.get(number as usize)) else {
        return Ok(());
    };
    watch_forks()?;
    entry.store(inode, Ordering::Release);
    END.fetch_max(number as usize + 1, Ordering::AcqRel);
    Ok(())
}

fn watch_forks() -> io::Result<()> {
    // A `Once` would stay locked in a child that is forked while it runs. With a plain flag the handlers may be
    // registered twice, and the second set then finds nothing to do.
    static WATCHING: AtomicBool = AtomicBool::new(false);
    if !WATCHING.load(Ordering::Acquire) {
        // SAFETY: the handlers take no lock and do not allocate. They only make system calls.
        match unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) } {
            0 => WATCHING.store(true, Ordering::Release),
            error => return Err(io::Error::from_raw_os_error(error)),
        }
    }
    Ok(())
}

/// The numbers of the sockets that are still open.
fn open_sockets() -> impl Iterator<Item = RawFd> {
    let entries = (0..).zip(&INODES[..END.load(Ordering::Acquire)]);
    entries
        .map(|(number, entry)| (number, entry.load(Ordering::Acquire)))
        .filter(|&(number, inode)| inode != 0 && socket_inode(number) == Some(inode))
        .map(|(number, _)| number)
}

/// Linux numbers its sockets' inodes with 32 bits.
fn socket_inode(number: RawFd) -> Option<u32> {
    // SAFETY: the kernel checks the number, and writes only to `status`, which is plain integers.
    let status = unsafe {
        let mut status: libc::stat64 = mem::zeroed();
        (libc::fstat64(number, &raw mut status) == 0).then_some(status)?
    };
    (status.st_mode & libc::S_IFMT == libc::S_IFSOCK).then_some(status.st_ino as u32)
}

extern "C" fn before() {
    if PIPE.get().is_none() && open_sockets().next().is_some() {
        let mut ends = [0; 2];
        // SAFETY: the call writes two descriptors to `ends`. Without a pipe, the parent does not wait.
        let is_made = unsafe { libc::pipe2(ends.as_mut_ptr(), libc::O_CLOEXEC) } == 0;
        PIPE.set(is_made.then_some(ends));
    }
}

/// Waits for the child, so that the parent can close a socket and bind its address again at once.
extern "C" fn in_parent() {
    let Some([reading, writing]) = take_pipe() else { return };
    // If the fork has failed, this ends the pipe and with it the wait.
    drop(writing);
    let start = Instant::now();
    while let Some(left) = PATIENCE.checked_sub(start.elapsed())
        && wait_interruptibly(&reading, Some(left))
            .is_err_and(|error| error.kind() == io::ErrorKind::Interrupted)
    {}
}

extern "C" fn in_child() {
    let mut stand_in = None;
    for number in open_sockets() {
        if let Ok(stand_in) = stand_in.get_or_insert_with(Flag::new) {
            // SAFETY: the number stays open, and its owner has asked for this.
            unsafe { libc::dup3(stand_in.as_fd().as_raw_fd(), number, libc::O_CLOEXEC) };
        }
    }
    // The reading end stays open for the write, which would otherwise raise SIGPIPE after the parent gave up.
    if let Some([_reading, writing]) = take_pipe() {
        // Another thread's child may have a copy of this end, so closing it is not enough.
        let _ = rustix::io::write(&writing, &[0]);
    }
}

fn take_pipe() -> Option<[OwnedFd; 2]> {
    // SAFETY: `before` has opened both, and they leave the cell only here.
    PIPE.take().map(|ends| ends.map(|end| unsafe { std::os::fd::FromRawFd::from_raw_fd(end) }))
}
