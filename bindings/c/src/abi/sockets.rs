//! Creating and closing sockets, their options and endpoints, and waiting on several at once.

use std::ffi::{c_char, c_int, c_long, c_short, c_void};
use std::ptr;
use std::time::Duration;

use fanwire_zmtp::z85;
use smallvec::SmallVec;

use super::contexts::context;
use super::handle::Handle;
use super::{bytes, call, status, text, write};
use crate::errno::{Errno, Outcome};
use crate::poll::{Item, Target, poll};
use crate::proxy::{self, Roles};
use crate::settings::{self, Value};
use crate::socket::Socket;

type SocketHandle = Handle<Socket, 0x4657_534B>;

const NOT_A_SOCKET: Errno = Errno(libc::ENOTSOCK);

/// `zmq_pollitem_t`.
#[repr(C)]
struct PollItem {
    socket: *mut c_void,
    fd: c_int,
    events: c_short,
    revents: c_short,
}

/// The sockets of one call. A program may name a socket twice, but it is borrowed only once.
#[derive(Default)]
struct SocketSet<'a> {
    pointers: SmallVec<[*mut c_void; 8]>,
    sockets: SmallVec<[&'a mut Socket; 8]>,
}

impl SocketSet<'_> {
    /// Returns the index of a socket in the set, or `None` if the pointer is null.
    ///
    /// # Safety
    ///
    /// `pointer` must be a live socket that is used only through this set, for as long as the set exists.
    unsafe fn add(&mut self, pointer: *mut c_void) -> Outcome<Option<usize>> {
        if !pointer.is_null() && !self.pointers.contains(&pointer) {
            // SAFETY: the socket is live and not yet in the set, so this is the only reference to it.
            self.sockets.push(unsafe { socket(pointer) }?);
            self.pointers.push(pointer);
        }
        Ok(self.pointers.iter().position(|&known| known == pointer))
    }
}

/// # Safety
///
/// `pointer` must be a live socket that nothing else uses during `'a`.
#[inline(always)]
pub(super) unsafe fn socket<'a>(pointer: *mut c_void) -> Outcome<&'a mut Socket> {
    // SAFETY: the handle is live, and the caller has it alone. The context and the background thread
    // reach the socket's engine through handles of their own, and never through this one.
    unsafe { SocketHandle::get(pointer, NOT_A_SOCKET).map(|socket| &mut *socket) }
}

/// # Safety
///
/// `pointer` must be a live context.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_socket(pointer: *mut c_void, kind: c_int) -> *mut c_void {
    // SAFETY: the context is live during the call, and the socket keeps an `Arc` of its own.
    call(|| Socket::new(unsafe { context(pointer) }?, kind).map(SocketHandle::create))
}

/// # Safety
///
/// `pointer` must be a live socket, and must not be used afterwards.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_close(pointer: *mut c_void) -> c_int {
    // SAFETY: by zmq_close(3), a program closes each socket exactly once.
    status(|| unsafe { SocketHandle::take(pointer, NOT_A_SOCKET) }.map(Socket::close))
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
        // SAFETY: the socket is live, and only this call uses it.
        let socket = unsafe { socket(pointer) }?;
        if len == 0 && !value.is_null() && settings::is_cleared_only_by_null(option) {
            return Err(Errno::INVALID);
        }
        // SAFETY: the value is readable during the call, and the socket copies what it keeps.
        socket.set(option, unsafe { bytes(value, len) }?)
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
        // SAFETY: the socket is live, and only this call uses it.
        let socket = unsafe { socket(pointer) }?;
        // SAFETY: the program has stored the buffer's size there, and expects it to be overwritten.
        let len = unsafe { len.as_mut() }.ok_or(Errno::FAULT)?;
        let bytes = encode_option(option, socket.get(option)?, *len)?;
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
    status(|| unsafe { socket(pointer)?.bind(text(address)?) })
}

/// # Safety
///
/// `pointer` must be a live socket, and `address` a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_connect(pointer: *mut c_void, address: *const c_char) -> c_int {
    // SAFETY: both are valid during the call, and the socket keeps a copy of the address.
    status(|| unsafe { socket(pointer)?.connect(text(address)?) })
}

/// # Safety
///
/// `pointer` must be a live socket, and `address` a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_unbind(pointer: *mut c_void, address: *const c_char) -> c_int {
    // SAFETY: both are valid during the call, and the address is not kept.
    status(|| unsafe { socket(pointer)?.detach(text(address)?) })
}

/// # Safety
///
/// The contract of [`zmq_unbind`] applies.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_disconnect(pointer: *mut c_void, address: *const c_char) -> c_int {
    // SAFETY: the two functions have the same contract.
    unsafe { zmq_unbind(pointer, address) }
}

/// A null address stops the monitor.
///
/// # Safety
///
/// `pointer` must be a live socket, and `address` a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_socket_monitor(
    pointer: *mut c_void,
    address: *const c_char,
    events: c_int,
) -> c_int {
    status(|| {
        // SAFETY: the socket is live, and only this call uses it.
        let socket = unsafe { socket(pointer) }?;
        // SAFETY: the address is valid during the call, and the monitor keeps a copy.
        let address = if address.is_null() { None } else { Some(unsafe { text(address) }?) };
        socket.monitor(address, events)
    })
}

/// # Safety
///
/// `list` must point to `count` items that no other thread uses. In each, `events` must be set, and
/// `socket` must be a live socket or else null with `fd` set. As in the example of zmq_poll(3), the
/// other fields may be uninitialised.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_poll(list: *mut PollItem, count: c_int, timeout: c_long) -> c_int {
    call(|| {
        let count = usize::try_from(count).map_err(|_| Errno::INVALID)?;
        if count == 0 && timeout < 0 {
            return Ok(0);
        }
        if count > 0 && list.is_null() {
            return Err(Errno::FAULT);
        }
        let mut set = SocketSet::default();
        let mut items = SmallVec::<[Item; 16]>::new();
        for index in 0..count {
            // SAFETY: the item is within the list. No reference is made to it, and only the fields
            // that the program must have set are read. Its socket is live until the call returns.
            unsafe {
                let entry = list.add(index);
                let target = match set.add((*entry).socket)? {
                    Some(socket) => Target::Socket(socket),
                    None => Target::Descriptor((*entry).fd),
                };
                items.push(Item { target, wanted: (*entry).events, ready: 0 });
                (*entry).revents = 0;
            }
        }
        let timeout = timeout.try_into().ok().map(Duration::from_millis);
        let ready = poll(&mut set.sockets, &mut items, timeout)?;
        for (index, item) in items.iter().enumerate() {
            // SAFETY: there are as many items as entries in the list, which only this thread uses.
            unsafe { (*list.add(index)).revents = item.ready };
        }
        Ok(ready as c_int)
    })
}

/// # Safety
///
/// Each pointer must be a live socket, which nothing else uses until the proxy returns. One socket
/// may have several roles.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_proxy_steerable(
    front: *mut c_void,
    back: *mut c_void,
    capture: *mut c_void,
    control: *mut c_void,
) -> c_int {
    status(|| {
        let mut set = SocketSet::default();
        // SAFETY: the proxy has these sockets to itself, and the set borrows each only once.
        let mut add = |pointer| unsafe { set.add(pointer) };
        let ends = [add(front)?.ok_or(Errno::FAULT)?, add(back)?.ok_or(Errno::FAULT)?];
        let roles = Roles { ends, capture: add(capture)?, control: add(control)? };
        proxy::run(&mut set.sockets, roles)
    })
}

/// # Safety
///
/// The contract of [`zmq_proxy_steerable`] applies.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_proxy(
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
unsafe extern "C" fn zmq_device(_: c_int, front: *mut c_void, back: *mut c_void) -> c_int {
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

    #[test]
    fn a_null_handle_or_one_of_another_kind_is_refused() {
        // SAFETY: each pointer is null or a live handle.
        unsafe {
            let context = zmq_ctx_new();
            assert_eq!(socket(context).err(), Some(NOT_A_SOCKET));
            assert_eq!(socket(ptr::null_mut()).err(), Some(NOT_A_SOCKET));
            assert_eq!([zmq_close(context), zmq_ctx_term(context)], [-1, 0]);
        }
    }
}
