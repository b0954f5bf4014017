//! Waiting for sockets and descriptors, and doing the sockets' I/O meanwhile.

use std::cell::RefCell;
use std::ffi::{c_int, c_short};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fanwire_socket::inner;
use fanwire_sys::cancellation::Shield;
use fanwire_sys::poll::{Flag, poll_raw};
use fanwire_sys::process::ProcessMark;
use smallvec::SmallVec;

use crate::errno::Outcome;
use crate::socket::{Activity, POLLIN, POLLOUT, SocketCell, Wanted};

/// From this many items on, a wait is dominated by those that are idle.
pub(crate) const MANY: usize = 32;
pub(crate) const POLLERR: c_short = 4;
pub(crate) const POLLPRI: c_short = 8;
/// Each of libzmq's flags, with the kernel's flag of the same meaning.
const FLAGS: [(c_short, c_short); 3] =
    [(POLLIN, libc::POLLIN), (POLLOUT, libc::POLLOUT), (POLLPRI, libc::POLLPRI)];

thread_local! {
    /// Ends the thread's wait for thread-safe sockets. A forked child must not share its parent's.
    static FLAG: RefCell<Option<(Arc<Flag>, ProcessMark)>> = const { RefCell::new(None) };
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Item<'a> {
    pub(crate) target: Target<'a>,
    pub(crate) ready: c_short,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Target<'a> {
    /// Several items may name the same socket.
    Socket(&'a SocketCell, Wanted),
    /// A descriptor, and the events to wait for.
    Descriptor(c_int, c_short),
}

type Descriptors = SmallVec<[libc::pollfd; 16]>;

impl<'a> Item<'a> {
    pub(crate) fn new(target: Target<'a>) -> Self {
        Self { target, ready: 0 }
    }

    fn socket(&self) -> Option<&'a SocketCell> {
        if let Target::Socket(socket, _) = self.target { Some(socket) } else { None }
    }
}

/// Returns the number of items that are ready. With a `mask`, only its signals are blocked while the thread sleeps.
pub(crate) fn poll(
    items: &mut [Item<'_>],
    timeout: Duration,
    mask: Option<&libc::sigset_t>,
) -> Outcome<usize> {
    let start = Instant::now();
    let sockets = || items.iter().filter_map(Item::socket);
    let flag = sockets().any(SocketCell::is_shared).then(own_flag).transpose()?;
    if timeout.is_zero() {
        for socket in sockets() {
            socket.with(|socket| socket.base.flush_inproc());
        }
    }
    loop {
        let left = timeout.saturating_sub(start.elapsed());
        let mut fds = Descriptors::new();
        let waited = wait(items, &mut fds, flag.as_ref(), left, mask);
        finish(items, &fds, flag.as_ref()).and(waited)?;
        let ready = items.iter().filter(|item| item.ready != 0).count();
        if ready > 0 || left.is_zero() {
            return Ok(ready);
        }
    }
}

/// Waits once. Even if that fails, the caller must [`finish`] the items that have an entry in `fds`.
fn wait(
    items: &[Item<'_>],
    fds: &mut Descriptors,
    flag: Option<&Arc<Flag>>,
    mut timeout: Duration,
    mask: Option<&libc::sigset_t>,
) -> Outcome {
    let entry = |fd, events| libc::pollfd { fd, events, revents: 0 };
    for item in items {
        fds.push(match item.target {
            Target::Socket(socket, wanted) => {
                let (fd, ready) = socket.begin_wait(wanted, flag)?;
                if ready != 0 {
                    timeout = Duration::ZERO;
                }
                entry(fd, libc::POLLIN)
            }
            Target::Descriptor(fd, wanted) => {
                let flags = FLAGS.iter().filter(|(ours, _)| wanted & ours != 0);
                entry(fd, flags.fold(0, |all, (_, kernel)| all | kernel))
            }
        });
    }
    fds.extend(flag.map(|flag| entry(flag.as_fd().as_raw_fd(), libc::POLLIN)));
    if !timeout.is_zero() {
        inner::about_to_wait();
    }
    poll_raw(fds, Some(timeout), mask)?;
    if let Some(flag) = flag.filter(|_| fds[items.len()].revents != 0) {
        flag.lower();
    }
    Ok(())
}

/// Ends the wait of each item that has begun one, and notes what it is ready for.
fn finish(items: &mut [Item<'_>], fds: &Descriptors, flag: Option<&Arc<Flag>>) -> Outcome {
    let mut outcome = Ok(());
    let idle = if items.len() >= MANY { Activity::IdleAmongMany } else { Activity::Idle };
    for (item, fd) in items.iter_mut().zip(fds) {
        item.ready = match item.target {
            Target::Socket(socket, wanted) => socket
                .end_wait(wanted, flag, if fd.revents != 0 { Activity::Active } else { idle })
                .unwrap_or_else(|error| {
                    outcome = Err(error);
                    0
                }),
            Target::Descriptor(..) => {
                let failed = fd.revents & !(libc::POLLIN | libc::POLLOUT | libc::POLLPRI) != 0;
                let flags = FLAGS.iter().filter(|(_, kernel)| fd.revents & kernel != 0);
                flags.fold(if failed { POLLERR } else { 0 }, |all, (ours, _)| all | ours)
            }
        };
    }
    outcome
}

fn own_flag() -> Outcome<Arc<Flag>> {
    let known = FLAG.try_with(|known| known.borrow().clone()).ok().flatten();
    if let Some((flag, _)) = known.filter(|(_, process)| process.is_current()) {
        return Ok(flag);
    }
    // Closing a parent's flag is a cancellation point.
    let _shield = Shield::raise();
    let flag = Arc::new(Flag::new()?);
    let _ = FLAG.try_with(|known| known.replace(Some((Arc::clone(&flag), ProcessMark::current()))));
    Ok(flag)
}
