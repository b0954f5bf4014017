//! Waiting for descriptors: epoll, and the eventfd and timerfd that go with it.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::ptr;
use std::time::Duration;

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec};
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags};

/// The most events that one wait returns.
const BATCH: usize = 64;

/// What to wait for on a descriptor, or what it is ready for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Interest {
    /// The descriptor can be read.
    pub read: bool,
    /// The descriptor can be written.
    pub write: bool,
}

impl Interest {
    /// No interest in reading or writing.
    pub const NONE: Self = Self { read: false, write: false };
    /// An interest in reading only.
    pub const READ: Self = Self { read: true, write: false };

    fn flags(self) -> EventFlags {
        let mut flags = EventFlags::empty();
        flags.set(EventFlags::IN, self.read);
        flags.set(EventFlags::OUT, self.write);
        flags
    }
}

/// A set of descriptors, itself readable while any of them is ready.
#[derive(Debug)]
pub struct PollSet(OwnedFd);

impl PollSet {
    /// An empty set.
    pub fn new() -> io::Result<Self> {
        Ok(Self(epoll::create(CreateFlags::CLOEXEC)?))
    }

    /// Changes a level-triggered interest from `old` to `new`. With none, the descriptor leaves
    /// the set, since a hang-up would be reported regardless.
    pub fn change(
        &self,
        fd: impl AsFd,
        token: u64,
        old: Interest,
        new: Interest,
    ) -> io::Result<()> {
        let data = EventData::new_u64(token);
        Ok(match (old, new) {
            _ if old == new => Ok(()),
            (Interest::NONE, _) => epoll::add(&self.0, fd, data, new.flags()),
            (_, Interest::NONE) => epoll::delete(&self.0, fd),
            _ => epoll::modify(&self.0, fd, data, new.flags()),
        }?)
    }

    /// Adds a descriptor that is reported once each time it becomes readable.
    pub fn add_edge(&self, fd: impl AsFd, token: u64) -> io::Result<()> {
        Ok(epoll::add(&self.0, fd, EventData::new_u64(token), EventFlags::IN | EventFlags::ET)?)
    }

    /// Has a descriptor of the set reported when it is readable, once only.
    pub fn arm_once(&self, fd: impl AsFd, token: u64) -> io::Result<()> {
        Ok(epoll::modify(
            &self.0,
            fd,
            EventData::new_u64(token),
            EventFlags::IN | EventFlags::ONESHOT,
        )?)
    }

    /// Starts or stops reporting a descriptor of the set while it is readable. That is cheaper than removing it.
    pub fn set_readable(&self, fd: impl AsFd, token: u64, is_reported: bool) -> io::Result<()> {
        let flags = Interest { read: is_reported, write: false }.flags();
        Ok(epoll::modify(&self.0, fd, EventData::new_u64(token), flags)?)
    }

    /// Replaces `ready` with the ready descriptors' tokens, waiting up to `timeout` for one.
    /// A failure or hang-up counts as ready for everything. A signal ends the wait early.
    pub fn wait(
        &self,
        ready: &mut Vec<(u64, Interest)>,
        timeout: Option<Duration>,
    ) -> io::Result<()> {
        ready.clear();
        // The timeout is rounded up to whole milliseconds, so that the call is `epoll_pwait`, which every kernel has.
        let millis = timeout.map_or(-1, |timeout| {
            timeout.as_nanos().div_ceil(1_000_000).min(i32::MAX as u128) as libc::c_long
        });
        let mut events = [MaybeUninit::<epoll::Event>::uninit(); BATCH];
        let set = libc::c_long::from(self.0.as_raw_fd());
        // rustix leaves the last argument unset, which valgrind reports, and glibc's wrapper can be cancelled.
        // SAFETY: the kernel writes at most `BATCH` events, in the layout of `epoll::Event`, and is given no signal mask.
        let count = unsafe {
            libc::syscall(
                libc::SYS_epoll_pwait,
                set,
                events.as_mut_ptr(),
                BATCH,
                millis,
                ptr::null::<libc::sigset_t>(),
                0usize,
            )
        };
        let Ok(count) = usize::try_from(count) else {
            let error = io::Error::last_os_error();
            return if error.kind() == io::ErrorKind::Interrupted { Ok(()) } else { Err(error) };
        };
        // SAFETY: the kernel has written this many events.
        let events = unsafe { events[..count].assume_init_ref() };
        ready.extend(events.iter().map(|&epoll::Event { flags, data, .. }| {
            let has = |wanted| flags.intersects(wanted | EventFlags::ERR | EventFlags::HUP);
            (data.u64(), Interest { read: has(EventFlags::IN), write: has(EventFlags::OUT) })
        }));
        Ok(())
    }
}

impl AsFd for PollSet {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Waits up to `timeout` until one of `fds` is readable, and says which are. A signal ends the
/// wait early.
pub fn wait_readable<'a>(
    fds: impl Iterator<Item = BorrowedFd<'a>>,
    timeout: Option<Duration>,
) -> io::Result<impl Iterator<Item = bool>> {
    let mut fds: Vec<_> = fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
    match rustix::event::poll(&mut fds, timeout.map(timespec).as_ref()) {
        Ok(_) | Err(rustix::io::Errno::INTR) => {
            Ok(fds.into_iter().map(|fd| !fd.revents().is_empty()))
        }
        Err(error) => Err(error.into()),
    }
}

/// Waits up to `timeout` until `fd` is readable. It fails if a signal's handler runs, and unlike
/// epoll not if the process is merely stopped and continued.
pub fn wait_interruptibly(fd: impl AsFd, timeout: Option<Duration>) -> io::Result<()> {
    rustix::event::poll(&mut [PollFd::new(&fd, PollFlags::IN)], timeout.map(timespec).as_ref())?;
    Ok(())
}

/// Calls `ppoll(2)` on a C program's descriptors, which need not be open, with the signals of `mask` blocked if there
/// is one. It fails if a signal's handler runs. Unlike the C library's function, it is no cancellation point.
pub fn poll_raw(
    fds: &mut [libc::pollfd],
    timeout: Option<Duration>,
    mask: Option<&libc::sigset_t>,
) -> io::Result<()> {
    /// The kernel's set of signals is only the start of the C library's.
    const MASK_BYTES: usize = 8;
    let mut timeout = timeout.map(timespec);
    let timeout = timeout.as_mut().map_or(ptr::null_mut(), ptr::from_mut);
    let mask = mask.map_or(ptr::null(), ptr::from_ref);
    // SAFETY: the pointer and the count describe `fds`. The other two are null, or point to values of the kernel's
    // layout, of which it changes only the timeout.
    let result = unsafe {
        libc::syscall(libc::SYS_ppoll, fds.as_mut_ptr(), fds.len(), timeout, mask, MASK_BYTES)
    };
    crate::option::check(result as libc::c_int).map(drop)
}

/// Sleeps for about this long. Unlike the standard library's sleep, it is no cancellation point.
pub fn nap(time: Duration) {
    // A signal only shortens it.
    let _ = rustix::thread::nanosleep(&timespec(time));
}

/// A descriptor that is readable from [`Self::raise`] until [`Self::lower`].
#[derive(Debug)]
pub struct Flag(OwnedFd);

impl Flag {
    /// A lowered flag.
    pub fn new() -> io::Result<Self> {
        Ok(Self(rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?))
    }

    /// Makes it readable.
    pub fn raise(&self) {
        // The only failure is a full counter, which is readable too.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    /// Makes it unreadable.
    pub fn lower(&self) {
        // The only failure is that it was lowered already.
        let _ = rustix::io::read(&self.0, &mut [0; 8]);
    }
}

impl AsFd for Flag {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A descriptor that becomes readable at a set time. Unlike a wait's timeout, it has no slack.
#[derive(Debug)]
pub struct Timer(OwnedFd);

impl Timer {
    /// A timer that is not set.
    pub fn new() -> io::Result<Self> {
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        Ok(Self(rustix::time::timerfd_create(TimerfdClockId::Monotonic, flags)?))
    }

    /// Fires once, after `delay`, instead of at any time set before.
    pub fn set(&self, delay: Duration) -> io::Result<()> {
        // Zero would switch it off.
        let it_value = timespec(delay.max(Duration::from_nanos(1)));
        let setting = Itimerspec { it_interval: timespec(Duration::ZERO), it_value };
        rustix::time::timerfd_settime(&self.0, TimerfdTimerFlags::empty(), &setting)?;
        Ok(())
    }
}

impl AsFd for Timer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn timespec(duration: Duration) -> Timespec {
    Timespec {
        tv_sec: duration.as_secs().min(i32::MAX as u64) as i64,
        tv_nsec: duration.subsec_nanos().into(),
    }
}
