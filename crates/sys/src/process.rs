//! Living in someone else's process: surviving `fork`, and leaving signals to the program.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, Ordering};
use std::{io, mem, ptr, thread};

static FORKS: AtomicU32 = AtomicU32::new(0);
static CHILDREN: AtomicU32 = AtomicU32::new(0);

thread_local! {
    /// On a service thread, the signal mask of the program's thread from which it descends.
    static PROGRAMS_MASK: Cell<Option<libc::sigset_t>> = const { Cell::new(None) };
}

/// Identifies a process, so that a forked child can tell without a system call that a value is its parent's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ProcessMark(u32);

impl ProcessMark {
    /// The mark of the calling process.
    pub fn current() -> Self {
        extern "C" fn before() {
            CHILDREN.fetch_add(1, Ordering::SeqCst);
        }
        extern "C" fn in_child() {
            FORKS.fetch_add(1, Ordering::Relaxed);
        }
        // A `Once` would stay locked in a child that is forked while it runs. With a plain flag the handler may be
        // registered twice, which does no harm.
        static WATCHING: AtomicBool = AtomicBool::new(false);
        if !WATCHING.load(Ordering::Acquire) {
            // SAFETY: the handlers only touch atomics, which is safe in a forked child.
            let result = unsafe { libc::pthread_atfork(Some(before), None, Some(in_child)) };
            WATCHING.store(result == 0, Ordering::Release);
        }
        Self(FORKS.load(Ordering::Relaxed))
    }

    /// Whether the calling process is the one that made this value.
    #[inline]
    pub fn is_current(self) -> bool {
        self.0 == FORKS.load(Ordering::Relaxed)
    }
}

/// Tells whether a process has forked. Forks are counted from the first [`ProcessMark`] on.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ForkCount(u32);

impl ForkCount {
    pub(crate) fn now() -> Self {
        Self(CHILDREN.load(Ordering::SeqCst))
    }

    pub(crate) fn has_forked_since(self) -> bool {
        self.0 != Self::now().0
    }
}

/// A global that each forked child gets anew, since the parent's may be locked by a thread that
/// the child does not have.
#[derive(Debug, Default)]
pub struct PerProcess<T>(AtomicPtr<(ProcessMark, T)>);

impl<T: Default + Send + Sync> PerProcess<T> {
    /// A global that is made on first use.
    pub const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    /// This process's value.
    pub fn get(&'static self) -> &'static T {
        loop {
            let seen = self.0.load(Ordering::Acquire);
            // SAFETY: the pointer is null or comes from a box that is never freed or changed.
            if let Some((mark, value)) = unsafe { seen.as_ref() }
                && mark.is_current()
            {
                return value;
            }
            let fresh = Box::into_raw(Box::new((ProcessMark::current(), T::default())));
            if self.0.compare_exchange(seen, fresh, Ordering::AcqRel, Ordering::Acquire).is_err() {
                // SAFETY: the box was never shared.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }
}

/// Starts a detached thread that receives no signals, so that they reach the program's own.
pub fn spawn_service(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let blocked = Mask::set(&all_but_faults());
    let programs = PROGRAMS_MASK.get().unwrap_or(blocked.before);
    let run = move || {
        PROGRAMS_MASK.set(Some(programs));
        work();
    };
    thread::Builder::new().name(name.into()).spawn(run).map(drop).map_err(explain_spawn)
}

/// Checks that a thread can be started, for the sake of a library that would panic otherwise.
pub fn check_room_for_thread() -> io::Result<()> {
    let trial = thread::Builder::new().spawn(rustix::thread::gettid).map_err(explain_spawn)?;
    let id = trial.join().map_or(0, |id| id.as_raw_nonzero().get());
    // A thread counts against the limits for a moment after it has been joined.
    for _ in 0..100 {
        if !std::path::Path::new(&format!("/proc/self/task/{id}")).exists() {
            break;
        }
        thread::sleep(std::time::Duration::from_millis(1));
    }
    Ok(())
}

/// Says what has failed when a thread cannot be started. The system only says to try again.
pub fn explain_spawn(error: io::Error) -> io::Error {
    let remedy = "raise the limit on processes (ulimit -u, or a container's pids.max) or on memory";
    io::Error::new(error.kind(), format!("cannot start a thread: {error}; {remedy}"))
}

/// Has a service thread run the program's code with the program's signal mask. A process that
/// such code starts inherits the mask, and would otherwise be deaf to SIGTERM and Ctrl-C.
pub fn as_program<T>(work: impl FnOnce() -> T) -> T {
    let _restored = PROGRAMS_MASK.get().map(|mask| Mask::set(&mask));
    work()
}

/// A fault that is blocked kills the process at once, past any handler that would report it.
fn all_but_faults() -> libc::sigset_t {
    use libc::{SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
    // SAFETY: a set is plain integers, and both calls change only the set.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigfillset(&raw mut set);
        for fault in [SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP] {
            libc::sigdelset(&raw mut set, fault);
        }
        set
    }
}

/// The calling thread's signal mask, until this is dropped.
struct Mask {
    before: libc::sigset_t,
}

impl Mask {
    fn set(mask: &libc::sigset_t) -> Self {
        // SAFETY: a set is plain integers. The call reads one, and writes part of the other.
        unsafe {
            let mut before = mem::zeroed();
            libc::pthread_sigmask(libc::SIG_SETMASK, mask, &raw mut before);
            Self { before }
        }
    }
}

impl Drop for Mask {
    fn drop(&mut self) {
        // SAFETY: the call only reads the set.
        unsafe {
            libc::pthread_sigmask(libc::SIG_SETMASK, &raw const self.before, ptr::null_mut())
        };
    }
}

/// Duplicates a descriptor that is known only by its number.
pub fn duplicate(fd: std::os::fd::RawFd) -> io::Result<std::os::fd::OwnedFd> {
    // SAFETY: the kernel checks the number, and the copy is ours alone.
    unsafe {
        let copy = crate::option::check(libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, 0))?;
        Ok(std::os::fd::FromRawFd::from_raw_fd(copy as _))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    fn blocked() -> [bool; 3] {
        let mask = Mask::set(&all_but_faults()).before;
        // SAFETY: the call only reads the set.
        let has = |signal| unsafe { libc::sigismember(&raw const mask, signal) } == 1;
        [libc::SIGTERM, libc::SIGUSR1, libc::SIGSEGV].map(has)
    }

    #[test]
    fn a_service_takes_only_faults_except_while_it_runs_the_programs_code() {
        let mut programs = all_but_faults();
        // SAFETY: the call changes only the set.
        unsafe { libc::sigdelset(&raw mut programs, libc::SIGTERM) };
        let (_restored, (sender, seen)) = (Mask::set(&programs), mpsc::channel());
        let inner = move || sender.send([as_program(blocked), blocked()]).unwrap();
        spawn_service("outer", || spawn_service("inner", inner).unwrap()).unwrap();
        assert_eq!(seen.recv().unwrap(), [[false, true, false], [true, true, false]]);
        assert_eq!(blocked(), [false, true, false]);
    }
}
