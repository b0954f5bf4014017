//! Creating and closing sockets, and their options, endpoints and monitors.

use std::ffi::{c_char, c_int, c_void};

use fanwire_zmtp::z85;
use smallvec::SmallVec;

use super::contexts::context;
use super::handle::Handle;
use super::{bytes, call, status, string, text, write};
use crate::errno::{Errno, Outcome};
use crate::monitor::Request;
use crate::settings::{self, Value};
use crate::socket::{Socket, SocketCell, kind_of};

type SocketHandle = Handle<SocketCell, 0x4657_534B>;

const NOT_A_SOCKET: Errno = Errno(libc::ENOTSOCK);

/// # Safety
///
/// `pointer` must be a live socket during `'a`.
#[inline(always)]
pub(super) unsafe fn cell<'a>(pointer: *mut c_void) -> Outcome<&'a SocketCell> {
    // SAFETY: the handle is live, and other threads use it only if it has a lock. The context and the background
    // thread reach the socket's engine through handles of their own, and never through this one.
    unsafe { SocketHandle::get(pointer, NOT_A_SOCKET).map(|cell| &*cell) }
}

/// Runs `work`, which does not wait, with a socket.
///
/// # Safety
///
/// `pointer` must be a live socket.
unsafe fn with_socket<T>(
    pointer: *mut c_void,
    work: impl FnOnce(&mut Socket) -> Outcome<T>,
) -> Outcome<T> {
    // SAFETY: the socket is live during the call.
    unsafe { cell(pointer) }?.with(work)
}

/// # Safety
///
/// `pointer` must be a live context.
#[unsafe(no_mangle)]
pub(super) unsafe extern "C" fn zmq_socket(pointer: *mut c_void, kind: c_int) -> *mut c_void {
    call(|| {
        // SAFETY: the context is live during the call, and the socket keeps an `Arc` of its own.
        Socket::new(unsafe { context(pointer) }?, kind)
            .map(SocketCell::new)
            .map(SocketHandle::create)
    })
}

/// # Safety
///
/// `pointer` must be a live socket, and must not be used afterwards.
#[unsafe(no_mangle)]
pub(super) unsafe extern "C" fn zmq_close(pointer: *mut c_void) -> c_int {
    status(|| {
        // SAFETY: by zmq_close(3), a program closes each socket exactly once.
        unsafe { SocketHandle::take(pointer, NOT_A_SOCKET) }.map(|cell| cell.into_inner().close())
    })
}

/// # Safety
///
/// `pointer` must be a live socket, and `value` must point to `len` readable bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_setsockopt(
    pointer: *mut c_void,
    option: c_int,
    value: *const c_void,
    len: usize,
) -> c_int {
    status(|| {
        // SAFETY: the socket is live during the call.
        let cell = unsafe { cell(pointer) }?;
        if len == 0 && !value.is_null() && settings::is_cleared_only_by_null(option) {
            return Err(Errno::INVALID);
        }
        // SAFETY: the value is readable during the call, and the socket copies what it keeps.
        let value = unsafe { bytes(value, len) }?;
        cell.with(|socket| socket.set(option, value))
    })
}

/// # Safety
///
/// `pointer` must be a live socket. `len` must point to a writable `size_t`, and `buffer` to as many
/// other writable bytes as that says.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_getsockopt(
    pointer: *mut c_void,
    option: c_int,
    buffer: *mut c_void,
    len: *mut usize,
) -> c_int {
    status(|| {
        // SAFETY: the socket is live during the call.
        let cell = unsafe { cell(pointer) }?;
        // SAFETY: the program has stored the buffer's size there, and expects it to be overwritten.
        let len = unsafe { len.as_mut() }.ok_or(Errno::FAULT)?;
        let bytes = encode_option(option, cell.with(|socket| socket.get(option))?, *len)?;
        // SAFETY: `encode_option` has checked that the bytes fit, and they are our own copy.
        unsafe { write(&bytes, buffer) }?;
        // Programs rely on libzmq's zeros: they read `ZMQ_RCVMORE` into 64 bits, or print a routing id.
        if !buffer.is_null() {
            // SAFETY: this is the rest of the buffer's `*len` bytes.
            unsafe { buffer.cast::<u8>().add(bytes.len()).write_bytes(0, *len - bytes.len()) };
        }
        *len = bytes.len();
        Ok(())
    })
}

/// Returns the bytes of an option's value for a buffer of this `capacity`, if they fit.
fn encode_option(option: c_int, value: Value, capacity: usize) -> Outcome<SmallVec<[u8; 16]>> {
    let bytes: SmallVec<_> = match (value, capacity) {
        (Value::Int(number), _) if capacity == 4 || settings::allows_larger_buffer(option) => {
            number.to_ne_bytes()[..].into()
        }
        (Value::Long(number), 8) => number.to_ne_bytes()[..].into(),
        (Value::Bytes(bytes), _) | (Value::Key(bytes), 32) => bytes.into(),
        (Value::Text(text), _) => text.into_iter().chain([0]).collect(),
        (Value::Key(key), 41) => z85::encode(&key).unwrap_or_default().bytes().chain([0]).collect(),
        _ => return Err(Errno::INVALID),
    };
    if bytes.len() > capacity { Err(Errno::INVALID) } else { Ok(bytes) }
}

/// # Safety
///
/// `pointer` must be a live socket, and `address` a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_bind(pointer: *mut c_void, address: *const c_char) -> c_int {
    // SAFETY: both are valid during the call, and the socket keeps a copy of the address.
    status(|| unsafe { with_socket(pointer, |socket| socket.bind(text(address)?)) })
}

/// # Safety
///
/// `pointer` must be a live socket, and `address` a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_connect(pointer: *mut c_void, address: *const c_char) -> c_int {
    // SAFETY: both are valid during the call, and the socket keeps a copy of the address.
    status(|| unsafe { with_socket(pointer, |socket| socket.connect(text(address)?)) })
}

/// # Safety
///
/// `pointer` must be a live socket, and `address` a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_unbind(pointer: *mut c_void, address: *const c_char) -> c_int {
    // SAFETY: both are valid during the call, and the address is not kept.
    status(|| unsafe { with_socket(pointer, |socket| socket.detach(text(address)?)) })
}

/// # Safety
///
/// The contract of [`zmq_unbind`] applies.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_disconnect(pointer: *mut c_void, address: *const c_char) -> c_int {
    // SAFETY: the two functions have the same contract.
    unsafe { zmq_unbind(pointer, address) }
}

/// Returns the routing id of the new peer, or zero after a failure.
///
/// # Safety
///
/// `pointer` must be a live socket, and `address` a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_connect_peer(pointer: *mut c_void, address: *const c_char) -> u32 {
    // SAFETY: both are valid during the call, and the socket keeps a copy of the address.
    call(|| unsafe { with_socket(pointer, |socket| socket.connect_peer(text(address)?)) })
}

/// # Safety
///
/// `pointer` must be a live socket, and `group` a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_join(pointer: *mut c_void, group: *const c_char) -> c_int {
    // SAFETY: both are valid during the call, and the socket keeps a copy of the name.
    status(|| unsafe { with_socket(pointer, |socket| socket.set_member(true, string(group)?)) })
}

/// # Safety
///
/// `pointer` must be a live socket, and `group` a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_leave(pointer: *mut c_void, group: *const c_char) -> c_int {
    // SAFETY: both are valid during the call, and the name is not kept.
    status(|| unsafe { with_socket(pointer, |socket| socket.set_member(false, string(group)?)) })
}

/// # Safety
///
/// `pointer` must be a live socket, and `routing_id` must point to `len` readable bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_socket_get_peer_state(
    pointer: *mut c_void,
    routing_id: *const c_void,
    len: usize,
) -> c_int {
    call(|| {
        // SAFETY: both are valid during the call, and the routing id is not kept.
        unsafe { with_socket(pointer, |socket| socket.peer_state(bytes(routing_id, len)?)) }
            .map(c_int::from)
    })
}

/// A null address stops the monitor.
///
/// # Safety
///
/// `pointer` must be a live socket, and `address` a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_socket_monitor_versioned(
    pointer: *mut c_void,
    address: *const c_char,
    events: u64,
    version: c_int,
    kind: c_int,
) -> c_int {
    status(|| {
        // SAFETY: the socket is live during the call.
        let cell = unsafe { cell(pointer) }?;
        // SAFETY: the address is valid during the call, and the monitor keeps a copy.
        let address = if address.is_null() { None } else { Some(unsafe { text(address) }?) };
        cell.with(|socket| {
            socket.monitor(address, Request { events, version, kind: kind_of(kind) })
        })
    })
}

/// # Safety
///
/// The contract of [`zmq_socket_monitor_versioned`] applies.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_socket_monitor(
    pointer: *mut c_void,
    address: *const c_char,
    events: c_int,
) -> c_int {
    const PAIR: c_int = 0;
    // SAFETY: the contract is the same. The first version of events has 16 bits for them.
    unsafe { zmq_socket_monitor_versioned(pointer, address, (events as u16).into(), 1, PAIR) }
}

/// # Safety
///
/// `pointer` must be a live socket.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_socket_monitor_pipes_stats(pointer: *mut c_void) -> c_int {
    // SAFETY: the socket is live during the call.
    status(|| unsafe { with_socket(pointer, |socket| socket.report_queues()) })
}

#[cfg(test)]
mod tests {
    use std::ptr;

    use super::*;
    use crate::abi::contexts::{zmq_ctx_new, zmq_ctx_term};

    #[test]
    fn a_null_handle_or_one_of_another_kind_is_refused() {
        // SAFETY: each pointer is null or a live handle.
        unsafe {
            let context = zmq_ctx_new();
            assert_eq!(cell(context).err(), Some(NOT_A_SOCKET));
            assert_eq!(cell(ptr::null_mut()).err(), Some(NOT_A_SOCKET));
            assert_eq!([zmq_close(context), zmq_ctx_term(context)], [-1, 0]);
        }
    }
}
