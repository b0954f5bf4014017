//! `zmq_poller_t`: a lasting list of sockets and descriptors to wait for.

mod parking;

use std::ffi::{c_int, c_short, c_void};
use std::os::fd::{AsFd, AsRawFd};
use std::ptr;
use std::time::{Duration, Instant};

use fanwire_sys::poll::{Interest, PollSet};

use crate::errno::{Errno, Outcome};
use crate::poll::{Item, MANY, POLLERR, POLLPRI, Target, poll};
use crate::socket::{POLLIN, POLLOUT, SocketCell, Wanted};
use parking::{Parked, Parking};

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
    /// For each entry, what is known of its socket if that is parked.
    parked: Vec<Option<Parked>>,
    parking: Option<Parking>,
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
        self.parked.push(None);
        self.entries.push(match key {
            Key::Socket(socket) => Event { socket, user_data, events, ..Event::NONE },
            Key::Descriptor(fd) => Event { fd, user_data, events, ..Event::NONE },
        });
        Ok(())
    }

    pub(crate) fn modify(&mut self, key: Key, events: c_short) -> Outcome {
        check_events(events)?;
        let index = self.find(key)?;
        self.entries[index].events = events;
        self.parked[index] = self.parked[index].take().map(|_| Parked::default());
        Ok(())
    }

    /// Removes an entry, which has the `socket` unless it is a descriptor's.
    pub(crate) fn remove(&mut self, key: Key, socket: Option<&SocketCell>) -> Outcome {
        let index = self.find(key)?;
        self.entries.remove(index);
        match (self.parked.remove(index), &self.parking, socket) {
            (Some(_), Some(parking), Some(socket)) => parking.set_parked(socket, false),
            _ => Ok(()),
        }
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
        &mut self,
        sockets: &[Option<&SocketCell>],
        timeout: Duration,
    ) -> Outcome<Vec<Event>> {
        for socket in
            sockets.iter().flatten().filter(|socket| self.readiness.is_some() && socket.is_shared())
        {
            socket.with(|socket| socket.base.any.poll_io())?;
        }
        self.park(sockets);
        let start = Instant::now();
        loop {
            let mut ready = self.check_parked(sockets, timeout.is_zero())?;
            let left = timeout.saturating_sub(start.elapsed());
            self.wait_for_others(
                sockets,
                if ready.is_empty() { left } else { Duration::ZERO },
                &mut ready,
            )?;
            if !ready.is_empty() || left.is_zero() {
                ready.sort_unstable();
                return Ok(ready
                    .into_iter()
                    .map(|(index, events)| Event { events, ..self.entries[index] })
                    .collect());
            }
        }
    }

    /// Parks the sockets if there are many. For want of descriptors some may stay as they are.
    fn park(&mut self, sockets: &[Option<&SocketCell>]) {
        if self.parking.is_none() && self.entries.len() >= MANY {
            self.parking = Parking::new().ok();
        }
        let Some(parking) = &self.parking else { return };
        for (parked, socket) in
            self.parked.iter_mut().zip(sockets).filter(|(parked, _)| parked.is_none())
        {
            if let Some(socket) = socket {
                let Ok(()) = parking.set_parked(socket, true) else { return };
                *parked = Some(Parked::default());
            }
        }
    }

    /// Returns the index and the events of each parked socket that is ready.
    fn check_parked(
        &mut self,
        sockets: &[Option<&SocketCell>],
        will_not_wait: bool,
    ) -> Outcome<Vec<(usize, c_short)>> {
        let mut ready = Vec::new();
        let Some(parking) = &mut self.parking else { return Ok(ready) };
        parking.look()?;
        for (index, pair) in self.parked.iter_mut().zip(sockets).enumerate() {
            if let (Some(parked), Some(socket)) = pair {
                let events =
                    parking.check(socket, parked, self.entries[index].events, will_not_wait)?;
                ready.extend((events != 0).then_some((index, events)));
            }
        }
        Ok(ready)
    }

    /// Waits for the entries that are not parked, or until a parked one may have changed.
    fn wait_for_others(
        &self,
        sockets: &[Option<&SocketCell>],
        timeout: Duration,
        ready: &mut Vec<(usize, c_short)>,
    ) -> Outcome {
        let others = || {
            (0..self.entries.len())
                .filter(|&index| self.parked[index].is_none() && self.entries[index].events != 0)
        };
        let targets = others().map(|index| match (sockets[index], self.entries[index]) {
            (Some(socket), entry) => Target::Socket(socket, Wanted::Events(entry.events)),
            (None, entry) => Target::Descriptor(entry.fd, entry.events),
        });
        let parked =
            self.parking.iter().map(|parking| Target::Descriptor(parking.descriptor(), POLLIN));
        let mut items = Vec::from_iter(targets.chain(parked).map(Item::new));
        poll(&mut items, timeout, None)?;
        ready.extend(
            others()
                .zip(items)
                .map(|(index, item)| (index, item.ready))
                .filter(|&(_, events)| events != 0),
        );
        Ok(())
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
