//! The calls that wait for several sockets at once: polling and proxies.

use std::ffi::{c_int, c_long, c_short, c_void};
use std::ptr;
use std::time::Duration;

use smallvec::SmallVec;

use super::patient;
use super::sockets::cell;
use crate::errno::{Errno, Outcome};
use crate::patience::Waited;
use crate::poll::{Item, Target, poll};
use crate::proxy::Proxy;
use crate::socket::{SocketCell, Wanted};

/// `zmq_pollitem_t`.
#[repr(C)]
struct PollItem {
    socket: *mut c_void,
    fd: c_int,
    events: c_short,
    revents: c_short,
}

/// Converts a timeout in milliseconds. A negative one stands for none.
pub(super) fn timeout_of(millis: c_long) -> Option<Duration> {
    millis.try_into().ok().map(Duration::from_millis)
}

/// # Safety
///
/// `pointer` must be null, or a live socket during `'a`.
pub(super) unsafe fn optional<'a>(pointer: *mut c_void) -> Outcome<Option<&'a SocketCell>> {
    // SAFETY: the socket is live, since the pointer is not null.
    (!pointer.is_null()).then(|| unsafe { cell(pointer) }).transpose()
}

/// # Safety
///
/// `list` must point to `count` items that no other thread uses. In each, `events` must be set, and
/// `socket` must be a live socket or else null with `fd` set. As in the example of zmq_poll(3), the
/// other fields may be uninitialised. `mask` must be null, or point to a set of signals.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn zmq_ppoll(
    list: *mut PollItem,
    count: c_int,
    timeout: c_long,
    mask: *const libc::sigset_t,
) -> c_int {
    // SAFETY: only plain values are captured, and the contract of `poll_list` is this function's.
    unsafe { patient(|waited| poll_list(list, count, timeout_of(timeout), mask.as_ref(), waited)) }
}

/// # Safety
///
/// The contract of [`zmq_ppoll`] applies.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn zmq_poll(list: *mut PollItem, count: c_int, timeout: c_long) -> c_int {
    // SAFETY: the contract is the same, and the mask may be null.
    unsafe { zmq_ppoll(list, count, timeout, ptr::null()) }
}

/// # Safety
///
/// The contract of [`zmq_ppoll`] applies.
unsafe fn poll_list(
    list: *mut PollItem,
    count: c_int,
    timeout: Option<Duration>,
    mask: Option<&libc::sigset_t>,
    waited: Waited,
) -> Outcome<c_int> {
    let count = usize::try_from(count).map_err(|_| Errno::INVALID)?;
    if count == 0 && timeout.is_none() && mask.is_none() {
        return Ok(0);
    }
    if count > 0 && list.is_null() {
        return Err(Errno::FAULT);
    }
    let mut items = SmallVec::<[Item<'_>; 16]>::with_capacity(count);
    for index in 0..count {
        // SAFETY: the item is within the list. No reference is made to it, and only the fields
        // that the program must have set are read. Its socket is live until the call returns.
        unsafe {
            let entry = list.add(index);
            items.push(Item::new(match optional((*entry).socket)? {
                Some(socket) => Target::Socket(socket, Wanted::Events((*entry).events)),
                None => Target::Descriptor((*entry).fd, (*entry).events),
            }));
            (*entry).revents = 0;
        }
    }
    let ready = poll(&mut items, waited.next_slice(timeout), mask)?;
    for (index, item) in items.iter().enumerate() {
        // SAFETY: there are as many items as entries in the list, which only this thread uses.
        unsafe { (*list.add(index)).revents = item.ready };
    }
    match waited.settle(timeout, if ready > 0 { Ok(ready as c_int) } else { Err(Errno::AGAIN) }) {
        Err(Errno::AGAIN) => Ok(0),
        outcome => outcome,
    }
}

/// # Safety
///
/// Each pointer must be a live socket until the proxy returns. One socket may have several roles.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn zmq_proxy_steerable(
    front: *mut c_void,
    back: *mut c_void,
    capture: *mut c_void,
    control: *mut c_void,
) -> c_int {
    let mut proxy = None;
    let turn = |_| {
        // SAFETY: the sockets are live for as long as the proxy exists.
        let socket = |pointer| unsafe { optional(pointer) };
        let proxy = match &mut proxy {
            Some(proxy) => proxy,
            None => {
                let ends =
                    [socket(front)?.ok_or(Errno::FAULT)?, socket(back)?.ok_or(Errno::FAULT)?];
                proxy.insert(Proxy::new(ends, socket(capture)?, socket(control)?))
            }
        };
        proxy.turn().map(|()| 0)
    };
    // SAFETY: a proxy is `Copy`, and so has no destructor.
    unsafe { patient(turn) }
}

/// # Safety
///
/// The contract of [`zmq_proxy_steerable`] applies.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn zmq_proxy(
    front: *mut c_void,
    back: *mut c_void,
    capture: *mut c_void,
) -> c_int {
    // SAFETY: the contract is the same, and the control socket may be null.
    unsafe { zmq_proxy_steerable(front, back, capture, ptr::null_mut()) }
}

/// # Safety
///
/// The contract of [`zmq_proxy_steerable`] applies.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn zmq_device(_: c_int, front: *mut c_void, back: *mut c_void) -> c_int {
    // SAFETY: the contract is the same, and the capture socket may be null.
    unsafe { zmq_proxy(front, back, ptr::null_mut()) }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::mem::MaybeUninit;
    use std::os::fd::AsRawFd;

    use super::*;
    use crate::abi::contexts::{zmq_ctx_new, zmq_ctx_term};
    use crate::abi::sockets::{zmq_close, zmq_socket};
    use crate::socket::{POLLIN, POLLOUT};

    const PUB: c_int = 1;

    #[test]
    fn a_poll_needs_only_the_fields_that_the_manual_sets() {
        let (reader, mut writer) = std::io::pipe().unwrap();
        writer.write_all(b"x").unwrap();
        let mut storage = MaybeUninit::<[PollItem; 3]>::uninit();
        let list = storage.as_mut_ptr().cast::<PollItem>();
        // SAFETY: the handles are live until they are closed, and the list meets the contract of `zmq_poll`.
        unsafe {
            let context = zmq_ctx_new();
            let publisher = zmq_socket(context, PUB);
            let entries = [(publisher, POLLOUT), (publisher, POLLIN), (ptr::null_mut(), POLLIN)];
            for (index, (socket, events)) in entries.into_iter().enumerate() {
                (*list.add(index)).socket = socket;
                (*list.add(index)).events = events;
            }
            (*list.add(2)).fd = reader.as_raw_fd();

            assert_eq!(zmq_poll(list, 3, 0), 2);
            assert_eq!([0, 1, 2].map(|index| (*list.add(index)).revents), [POLLOUT, 0, POLLIN]);
            assert_eq!([zmq_close(publisher), zmq_ctx_term(context)], [0, 0]);
        }
    }
}
