//! Sockets: their life, options and endpoints, and waiting for several.

use std::ffi::{c_char, c_int, c_long, c_short, c_void};
use std::slice;
use std::time::Duration;

use fanwire_zmtp::z85;
use smallvec::SmallVec;

use super::contexts::context;
use super::{Held, bytes, call, status, text, write};
use crate::errno::{Errno, Outcome};
use crate::poll::{Item, Target, poll};
use crate::proxy::{self, Roles};
use crate::settings::{self, Value};
use crate::socket::Socket;

type HeldSocket = Held<Socket, 0x4657_534B>;

const NOT_A_SOCKET: Errno = Errno(libc::ENOTSOCK);

#[repr(C)]
struct PollItem {
    socket: *mut c_void,
    fd: c_int,
    events: c_short,
    revents: c_short,
}

/// The sockets of one call, each once however often it is named.
#[derive(Default)]
struct Distinct<'a> {
    pointers: SmallVec<[*mut c_void; 8]>,
    sockets: SmallVec<[&'a mut Socket; 8]>,
}

impl Distinct<'_> {
    /// The place of a socket, unless the pointer is null.
    unsafe fn add(&mut self, pointer: *mut c_void) -> Outcome<Option<usize>> {
        if !pointer.is_null() && !self.pointers.contains(&pointer) {
            self.sockets.push(unsafe { socket(pointer) }?);
            self.pointers.push(pointer);
        }
        Ok(self.pointers.iter().position(|&known| known == pointer))
    }
}

#[inline(always)]
pub(super) unsafe fn socket<'a>(pointer: *mut c_void) -> Outcome<&'a mut Socket> {
    unsafe { HeldSocket::find(pointer, NOT_A_SOCKET).map(|socket| &mut *socket) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_socket(pointer: *mut c_void, kind: c_int) -> *mut c_void {
    call(|| Socket::new(unsafe { context(pointer) }?, kind).map(HeldSocket::give))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_close(pointer: *mut c_void) -> c_int {
    status(|| unsafe { HeldSocket::take(pointer, NOT_A_SOCKET) }.map(Socket::close))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_setsockopt(
    pointer: *mut c_void,
    option: c_int,
    value: *const c_void,
    len: usize,
) -> c_int {
    status(|| unsafe {
        let socket = socket(pointer)?;
        if len == 0 && !value.is_null() && settings::is_cleared_only_by_null(option) {
            return Err(Errno::INVALID);
        }
        socket.set(option, bytes(value, len)?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_getsockopt(
    pointer: *mut c_void,
    option: c_int,
    place: *mut c_void,
    room: *mut usize,
) -> c_int {
    status(|| unsafe {
        let (socket, room) = (socket(pointer)?, room.as_mut().ok_or(Errno::FAULT)?);
        let bytes: SmallVec<[u8; 16]> = match (socket.get(option)?, *room) {
            (Value::Int(number), room) if room == 4 || settings::fits_any_room(option) => {
                number.to_ne_bytes()[..].into()
            }
            (Value::Long(number), 8) => number.to_ne_bytes()[..].into(),
            (Value::Bytes(bytes), _) | (Value::Key(bytes), 32) => bytes.into(),
            (Value::Text(text), _) => text.into_iter().chain([0]).collect(),
            (Value::Key(key), 41) => {
                z85::encode(&key).unwrap_or_default().bytes().chain([0]).collect()
            }
            _ => return Err(Errno::INVALID),
        };
        if bytes.len() > *room {
            return Err(Errno::INVALID);
        }
        write(&bytes, place)?;
        // Programs rely on libzmq's zeros: they read `ZMQ_RCVMORE` into 64 bits, or print a routing id.
        if !place.is_null() {
            place.byte_add(bytes.len()).cast::<u8>().write_bytes(0, *room - bytes.len());
        }
        *room = bytes.len();
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_bind(pointer: *mut c_void, address: *const c_char) -> c_int {
    status(|| unsafe { socket(pointer)?.bind(text(address)?) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_connect(pointer: *mut c_void, address: *const c_char) -> c_int {
    status(|| unsafe { socket(pointer)?.connect(text(address)?) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_unbind(pointer: *mut c_void, address: *const c_char) -> c_int {
    status(|| unsafe { socket(pointer)?.detach(text(address)?) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_disconnect(pointer: *mut c_void, address: *const c_char) -> c_int {
    status(|| unsafe { socket(pointer)?.detach(text(address)?) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_socket_monitor(
    pointer: *mut c_void,
    address: *const c_char,
    events: c_int,
) -> c_int {
    status(|| unsafe {
        socket(pointer)?.monitor((!address.is_null()).then(|| text(address)).transpose()?, events)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_poll(list: *mut PollItem, count: c_int, timeout: c_long) -> c_int {
    call(|| unsafe {
        let list = match usize::try_from(count).map_err(|_| Errno::INVALID)? {
            0 if timeout < 0 => return Ok(0),
            0 => &mut [],
            _ if list.is_null() => return Err(Errno::FAULT),
            count => slice::from_raw_parts_mut(list, count),
        };
        let (mut distinct, mut items) = (Distinct::default(), SmallVec::<[Item; 16]>::new());
        for entry in list.iter_mut() {
            let target =
                distinct.add(entry.socket)?.map_or(Target::Descriptor(entry.fd), Target::Socket);
            items.push(Item { target, wanted: entry.events, ready: 0 });
            entry.revents = 0;
        }
        let ready = poll(
            &mut distinct.sockets,
            &mut items,
            timeout.try_into().ok().map(Duration::from_millis),
        )?;
        list.iter_mut().zip(items).for_each(|(entry, item)| entry.revents = item.ready);
        Ok(ready as c_int)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_proxy_steerable(
    front: *mut c_void,
    back: *mut c_void,
    capture: *mut c_void,
    control: *mut c_void,
) -> c_int {
    status(|| unsafe {
        let mut distinct = Distinct::default();
        let ends =
            [distinct.add(front)?.ok_or(Errno::FAULT)?, distinct.add(back)?.ok_or(Errno::FAULT)?];
        let roles =
            Roles { ends, capture: distinct.add(capture)?, control: distinct.add(control)? };
        proxy::run(&mut distinct.sockets, roles)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_proxy(
    front: *mut c_void,
    back: *mut c_void,
    capture: *mut c_void,
) -> c_int {
    unsafe { zmq_proxy_steerable(front, back, capture, std::ptr::null_mut()) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_device(_: c_int, front: *mut c_void, back: *mut c_void) -> c_int {
    unsafe { zmq_proxy(front, back, std::ptr::null_mut()) }
}
