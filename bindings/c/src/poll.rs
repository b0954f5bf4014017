//! `zmq_poll`: waiting for sockets and descriptors, and doing the sockets' I/O meanwhile.

use std::ffi::{c_int, c_short};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use fanwire_socket::inner;
use fanwire_sys::poll::poll_raw;
use smallvec::SmallVec;

use crate::errno::Outcome;
use crate::socket::{POLLIN, POLLOUT, Socket};

const POLLERR: c_short = 4;
const POLLPRI: c_short = 8;
/// Each of libzmq's flags, with the kernel's flag of the same meaning.
const FLAGS: [(c_short, c_short); 3] =
    [(POLLIN, libc::POLLIN), (POLLOUT, libc::POLLOUT), (POLLPRI, libc::POLLPRI)];

#[derive(Debug, Clone, Copy)]
pub(crate) struct Item {
    pub(crate) target: Target,
    pub(crate) wanted: c_short,
    pub(crate) ready: c_short,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Target {
    /// An index into the list of sockets. Several items may name the same socket.
    Socket(usize),
    Descriptor(c_int),
}

/// Returns the number of items that are ready.
pub(crate) fn poll(
    sockets: &mut [&mut Socket],
    items: &mut [Item],
    timeout: Option<Duration>,
) -> Outcome<usize> {
    let start = Instant::now();
    loop {
        let left = timeout.map(|timeout| timeout.saturating_sub(start.elapsed()));
        let mut fds = SmallVec::<[libc::pollfd; 16]>::new();
        let waited = wait(sockets, items, &mut fds, left);
        for (socket, fd) in sockets.iter_mut().zip(&fds) {
            socket.base.any.end_wait(fd.revents != 0)?;
        }
        waited?;
        let raw = items.iter_mut().filter(|item| matches!(item.target, Target::Descriptor(_)));
        for (item, fd) in raw.zip(&fds[sockets.len()..]) {
            let failed = fd.revents & !(libc::POLLIN | libc::POLLOUT | libc::POLLPRI) != 0;
            let flags = FLAGS.iter().filter(|(_, kernel)| fd.revents & kernel != 0);
            item.ready = flags.fold(if failed { POLLERR } else { 0 }, |all, (ours, _)| all | ours);
        }
        check_sockets(sockets, items)?;
        let ready = items.iter().filter(|item| item.ready != 0).count();
        if ready > 0 || left == Some(Duration::ZERO) {
            return Ok(ready);
        }
    }
}

/// Waits once. Even if that fails, the caller must end the wait of each socket that has an entry in `fds`.
fn wait(
    sockets: &mut [&mut Socket],
    items: &mut [Item],
    fds: &mut SmallVec<[libc::pollfd; 16]>,
    timeout: Option<Duration>,
) -> Outcome {
    for socket in sockets.iter() {
        fds.push(libc::pollfd {
            fd: socket.base.any.begin_wait()?.as_raw_fd(),
            events: libc::POLLIN,
            revents: 0,
        });
    }
    for item in items.iter() {
        if let Target::Descriptor(fd) = item.target {
            let events = FLAGS
                .iter()
                .filter(|(ours, _)| item.wanted & ours != 0)
                .fold(0, |all, (_, kernel)| all | kernel);
            fds.push(libc::pollfd { fd, events, revents: 0 });
        }
    }
    if check_sockets(sockets, items)? {
        return Ok(poll_raw(fds, Some(Duration::ZERO))?);
    }
    match timeout {
        Some(Duration::ZERO) => sockets.iter().for_each(|socket| socket.base.flush_inproc()),
        _ => inner::about_to_wait(),
    }
    Ok(poll_raw(fds, timeout)?)
}

/// Updates the items that are sockets, and returns whether any of them is ready.
fn check_sockets(sockets: &mut [&mut Socket], items: &mut [Item]) -> Outcome<bool> {
    let mut any = false;
    for item in items {
        if let Target::Socket(index) = item.target {
            sockets[index].base.context.check()?;
            item.ready = sockets[index].events(item.wanted)?;
            any |= item.ready != 0;
        }
    }
    Ok(any)
}
