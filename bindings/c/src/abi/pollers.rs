//! The functions on `zmq_poller_t`.
//!
//! A **live poller** has come from `zmq_poller_new`, and is not destroyed. Nothing else uses it during the call.

use std::ffi::{c_int, c_long, c_short, c_void};

use super::handle::Handle;
use super::sockets::cell;
use super::waiting::{optional, timeout_of};
use super::{call, patient, status};
use crate::errno::{Errno, Outcome};
use crate::patience::Waited;
use crate::poller::{Event, Key, Poller};
use crate::socket::SocketCell;

type PollerHandle = Handle<Poller, 0x4657_504C>;

/// # Safety
///
/// `pointer` must be a live poller during `'a`.
unsafe fn poller<'a>(pointer: *mut c_void) -> Outcome<&'a mut Poller> {
    // SAFETY: the handle is live, and the caller has it alone.
    unsafe { PollerHandle::get(pointer, Errno::FAULT).map(|poller| &mut *poller) }
}

/// Returns the socket of each of a poller's entries that has one.
///
/// # Safety
///
/// Each socket in the poller must be live during `'a`.
unsafe fn sockets_of<'a>(poller: &Poller) -> Outcome<Vec<Option<&'a SocketCell>>> {
    // SAFETY: each pointer is null or a live socket.
    poller.entries().iter().map(|entry| unsafe { optional(entry.socket) }).collect()
}

#[unsafe(no_mangle)]
extern "C" fn zmq_poller_new() -> *mut c_void {
    PollerHandle::create(Poller::default())
}

/// # Safety
///
/// `variable` must point to a writable pointer to a live poller.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_poller_destroy(variable: *mut *mut c_void) -> c_int {
    // SAFETY: the program gives the poller up, and expects its variable to become null.
    status(|| unsafe { PollerHandle::destroy(variable) })
}

/// # Safety
///
/// `pointer` must be a live poller.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_poller_size(pointer: *mut c_void) -> c_int {
    // SAFETY: the poller is live, and only this call uses it.
    call(|| unsafe { poller(pointer) }.map(|poller| poller.entries().len() as c_int))
}

/// # Safety
///
/// `pointer` must be a live poller, and `socket` a live socket.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_poller_add(
    pointer: *mut c_void,
    socket: *mut c_void,
    user_data: *mut c_void,
    events: c_short,
) -> c_int {
    // SAFETY: both are live, and only this call uses the poller.
    status(|| unsafe {
        let (poller, cell) = (poller(pointer)?, cell(socket)?);
        poller.add(Key::Socket(socket), user_data, events)?;
        poller.set_watched(cell, true)
    })
}

/// # Safety
///
/// `pointer` must be a live poller, and `socket` a live socket.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_poller_modify(
    pointer: *mut c_void,
    socket: *mut c_void,
    events: c_short,
) -> c_int {
    // SAFETY: both are live, and only this call uses the poller.
    status(|| unsafe {
        let poller = poller(pointer)?;
        cell(socket)?;
        poller.modify(Key::Socket(socket), events)
    })
}

/// # Safety
///
/// `pointer` must be a live poller, and `socket` a live socket.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_poller_remove(pointer: *mut c_void, socket: *mut c_void) -> c_int {
    // SAFETY: both are live, and only this call uses the poller.
    status(|| unsafe {
        let (poller, cell) = (poller(pointer)?, cell(socket)?);
        poller.remove(Key::Socket(socket), Some(cell))?;
        poller.set_watched(cell, false)
    })
}

/// # Safety
///
/// `pointer` must be a live poller.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_poller_add_fd(
    pointer: *mut c_void,
    fd: c_int,
    user_data: *mut c_void,
    events: c_short,
) -> c_int {
    // SAFETY: the poller is live, and only this call uses it.
    status(|| unsafe { poller(pointer) }?.add(Key::Descriptor(fd), user_data, events))
}

/// # Safety
///
/// `pointer` must be a live poller.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_poller_modify_fd(
    pointer: *mut c_void,
    fd: c_int,
    events: c_short,
) -> c_int {
    // SAFETY: the poller is live, and only this call uses it.
    status(|| unsafe { poller(pointer) }?.modify(Key::Descriptor(fd), events))
}

/// # Safety
///
/// `pointer` must be a live poller.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_poller_remove_fd(pointer: *mut c_void, fd: c_int) -> c_int {
    // SAFETY: the poller is live, and only this call uses it.
    status(|| unsafe { poller(pointer) }?.remove(Key::Descriptor(fd), None))
}

/// # Safety
///
/// `pointer` must be a live poller of live sockets, and `place` must point to a writable `int`.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_poller_fd(pointer: *mut c_void, place: *mut c_int) -> c_int {
    // SAFETY: the poller and its sockets are live, and the `int` has room for the descriptor.
    status(|| unsafe {
        let poller = poller(pointer)?;
        let descriptor = poller.descriptor(&sockets_of(poller)?)?;
        super::write(&descriptor.to_ne_bytes(), place.cast())
    })
}

/// Returns the number of events. The rest of the list is cleared.
///
/// # Safety
///
/// `pointer` must be a live poller of live sockets, and `list` must point to `count` writable events.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn zmq_poller_wait_all(
    pointer: *mut c_void,
    list: *mut Event,
    count: c_int,
    timeout: c_long,
) -> c_int {
    // SAFETY: only plain values are captured, and the contract of `wait` is this function's.
    unsafe { patient(|waited| wait(pointer, list, count, timeout, waited)) }
}

/// # Safety
///
/// The contract of [`zmq_poller_wait_all`] applies, with a list of one.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn zmq_poller_wait(
    pointer: *mut c_void,
    event: *mut Event,
    timeout: c_long,
) -> c_int {
    // SAFETY: the contract is the same.
    unsafe { zmq_poller_wait_all(pointer, event, 1, timeout) }.min(0)
}

/// # Safety
///
/// The contract of [`zmq_poller_wait_all`] applies.
unsafe fn wait(
    pointer: *mut c_void,
    list: *mut Event,
    count: c_int,
    timeout: c_long,
    waited: Waited,
) -> Outcome<c_int> {
    // SAFETY: the poller is live, and only this call uses it.
    let poller = unsafe { poller(pointer) }?;
    if list.is_null() {
        return Err(Errno::FAULT);
    }
    let count = usize::try_from(count).map_err(|_| Errno::INVALID)?;
    let timeout = timeout_of(timeout);
    let events = match timeout.is_some() || poller.waits_for_anything() {
        // SAFETY: the poller's sockets are live during the call.
        true => unsafe { sockets_of(poller) }
            .and_then(|sockets| poller.wait(&sockets, waited.next_slice(timeout))),
        false => Err(Errno::FAULT),
    };
    for index in 0..count {
        let event = events.as_ref().ok().and_then(|events| events.get(index));
        // SAFETY: the index is within the list, which may be uninitialised and so is only written.
        unsafe { list.add(index).write(*event.unwrap_or(&Event::NONE)) };
    }
    let ready = events?.len();
    waited
        .settle(timeout, if ready > 0 { Ok(ready.min(count) as c_int) } else { Err(Errno::AGAIN) })
}
