//! Keeping bound sockets from forked children.
//!
//! A child that never calls `exec` has a copy of every descriptor. It would hold a socket's address for as
//! long as it lives, even after its parent has closed that socket or died.

use std::cell::Cell;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, Ordering};
use std::time::{Duration, Instant};
use std::{iter, mem, ptr};

use crate::poll::{Flag, wait_interruptibly};

/// `fork` returns in the parent once the child has let go, or after this long if the child is stopped.
const PATIENCE: Duration = Duration::from_secs(1);

/// A list that only grows, so that a child can read it with no lock. It has one entry for each number.
static ENTRIES: AtomicPtr<Entry> = AtomicPtr::new(ptr::null_mut());

thread_local! {
    /// During a fork, the reading and the writing end of the pipe by which the child says that it is done.
    static PIPE: Cell<Option<[RawFd; 2]>> = const { Cell::new(None) };
}

struct Entry {
    number: RawFd,
    /// It tells the socket from whatever gets the same number once that is closed.
    inode: AtomicU64,
    next: Option<&'static Entry>,
}

/// Has each child that is forked from now on lose its copy of a socket. The number stays open there, and
/// stands for nothing useful. Any other kind of descriptor is left alone.
pub fn keep_from_children(socket: impl AsFd) -> io::Result<()> {
    let number = socket.as_fd().as_raw_fd();
    let Some(inode) = socket_inode(number) else { return Ok(()) };
    watch_forks()?;
    if let Some(entry) = entries().find(|entry| entry.number == number) {
        entry.inode.store(inode, Ordering::Release);
        return Ok(());
    }
    let entry = Box::into_raw(Box::new(Entry { number, inode: inode.into(), next: None }));
    loop {
        let first = ENTRIES.load(Ordering::Acquire);
        // SAFETY: the new entry is not shared yet, and those of the list are never freed.
        unsafe { (*entry).next = first.as_ref() };
        if ENTRIES.compare_exchange(first, entry, Ordering::AcqRel, Ordering::Acquire).is_ok() {
            return Ok(());
        }
    }
}

fn watch_forks() -> io::Result<()> {
    // Not `Once`, which a fork in the middle would leave locked. A second set of handlers finds nothing to do.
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

fn entries() -> impl Iterator<Item = &'static Entry> {
    // SAFETY: the pointer is null or comes from a box that is never freed.
    iter::successors(unsafe { ENTRIES.load(Ordering::Acquire).as_ref() }, |entry| entry.next)
}

/// The numbers of the sockets that are still open.
fn open_sockets() -> impl Iterator<Item = RawFd> {
    entries()
        .filter(|entry| socket_inode(entry.number) == Some(entry.inode.load(Ordering::Acquire)))
        .map(|entry| entry.number)
}

fn socket_inode(number: RawFd) -> Option<u64> {
    // SAFETY: the kernel checks the number, and writes only to `status`, which is plain integers.
    let status = unsafe {
        let mut status: libc::stat64 = mem::zeroed();
        (libc::fstat64(number, &raw mut status) == 0).then_some(status)?
    };
    (status.st_mode & libc::S_IFMT == libc::S_IFSOCK).then_some(status.st_ino)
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
