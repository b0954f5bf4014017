//! `zmq_poller_t`: a lasting list of sockets and descriptors to wait for.

use std::ffi::{c_int, c_short, c_void};
use std::os::fd::{AsFd, AsRawFd};
use std::ptr;
use std::time::Duration;

use fanwire_sys::poll::{Interest, PollSet};

use crate::errno::{Errno, Outcome};
use crate::poll::{Item, POLLERR, POLLPRI, Target, poll};
use crate::socket::{POLLIN, POLLOUT, SocketCell, Wanted};

/// `zmq_poller_event_t`. It is also an entry of the list, whose `events` are those to wait for.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub(crate) struct Event {
    /// The program's pointer to a socket, or null for a descriptor.
    pub(crate) socket: *mut c_void,
    fd: c_int,
    user_data: *mut c_void,
    events: c_short,
}

/// What an entry is for.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Key {
    Socket(*mut c_void),
    Descriptor(c_int),
}

/// The poller holds only the program's pointers, so a socket may be closed before its poller is destroyed.
#[derive(Debug, Default)]
pub(crate) struct Poller {
    entries: Vec<Event>,
    /// The readiness descriptors of the thread-safe sockets, once the program has asked for one to watch.
    readiness: Option<PollSet>,
}

impl Event {
    pub(crate) const NONE: Self =
        Self { socket: ptr::null_mut(), fd: -1, user_data: ptr::null_mut(), events: 0 };
}

impl Poller {
    pub(crate) fn entries(&self) -> &[Event] {
        &self.entries
    }

    pub(crate) fn add(&mut self, key: Key, user_data: *mut c_void, events: c_short) -> Outcome {
        check_events(events)?;
        match self.find(key) {
            Err(Errno::INVALID) => {}
            found => return found.and(Err(Errno::INVALID)),
        }
        self.entries.push(match key {
            Key::Socket(socket) => Event { socket, user_data, events, ..Event::NONE },
            Key::Descriptor(fd) => Event { fd, user_data, events, ..Event::NONE },
        });
        Ok(())
    }

    pub(crate) fn modify(&mut self, key: Key, events: c_short) -> Outcome {
        check_events(events)?;
        self.find(key).map(|index| self.entries[index].events = events)
    }

    pub(crate) fn remove(&mut self, key: Key) -> Outcome {
        self.find(key).map(|index| _ = self.entries.remove(index))
    }

    /// Adds a socket to the [descriptor](Self::descriptor) or takes it out, if the program uses that.
    pub(crate) fn set_watched(&self, socket: &SocketCell, is_watched: bool) -> Outcome {
        let Some(set) = self.readiness.as_ref().filter(|_| socket.is_shared()) else {
            return Ok(());
        };
        let [old, new] = [!is_watched, is_watched].map(|read| Interest { read, write: false });
        socket.with(|socket| Ok(set.change(socket.base.any.descriptor()?, 0, old, new)?))
    }

    /// A descriptor that becomes readable when one of the thread-safe `sockets` may have changed, until the next wait.
    pub(crate) fn descriptor(&mut self, sockets: &[Option<&SocketCell>]) -> Outcome<c_int> {
        if self.readiness.is_none() && sockets.iter().flatten().any(|socket| socket.is_shared()) {
            self.readiness = Some(PollSet::new()?);
            sockets.iter().flatten().try_for_each(|socket| self.set_watched(socket, true))?;
        }
        self.readiness.as_ref().map(|set| set.as_fd().as_raw_fd()).ok_or(Errno::INVALID)
    }

    /// Whether any event could end a wait.
    pub(crate) fn waits_for_anything(&self) -> bool {
        self.entries.iter().any(|entry| entry.events != 0)
    }

    /// Returns the entries that are ready, each with its events. `sockets` has the socket of each entry that has one.
    pub(crate) fn wait(
        &self,
        sockets: &[Option<&SocketCell>],
        timeout: Duration,
    ) -> Outcome<Vec<Event>> {
        for socket in
            sockets.iter().flatten().filter(|socket| self.readiness.is_some() && socket.is_shared())
        {
            socket.with(|socket| socket.base.any.poll_io())?;
        }
        let active = || self.entries.iter().zip(sockets).filter(|(entry, _)| entry.events != 0);
        let mut items = Vec::from_iter(active().map(|(entry, socket)| {
            Item::new(match socket {
                Some(socket) => Target::Socket(socket, Wanted::Events(entry.events)),
                None => Target::Descriptor(entry.fd, entry.events),
            })
        }));
        poll(&mut items, timeout, None)?;
        let events =
            active().zip(items).map(|((entry, _), item)| Event { events: item.ready, ..*entry });
        Ok(events.filter(|event| event.events != 0).collect())
    }

    fn find(&self, key: Key) -> Outcome<usize> {
        let position = match key {
            Key::Socket(socket) => self.entries.iter().position(|entry| entry.socket == socket),
            Key::Descriptor(-1) => return Err(Errno(libc::EBADF)),
            Key::Descriptor(fd) => {
                self.entries.iter().position(|entry| entry.socket.is_null() && entry.fd == fd)
            }
        };
        position.ok_or(Errno::INVALID)
    }
}

fn check_events(events: c_short) -> Outcome {
    if events & !(POLLIN | POLLOUT | POLLERR | POLLPRI) == 0 { Ok(()) } else { Err(Errno::INVALID) }
}
