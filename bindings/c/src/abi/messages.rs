//! `zmq_msg_t`.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::{mem, ptr};

use super::{call, status};
use crate::errno::{Errno, Outcome};
use crate::message::{Free, Msg};

const MORE: c_int = 1;
const SRCFD: c_int = 2;
const SHARED: c_int = 3;

#[inline(always)]
unsafe fn init(place: *mut Msg, make: impl FnOnce() -> Outcome<Msg>) -> c_int {
    status(|| {
        let place = Msg::place(place)?;
        make().map(|message| unsafe { place.write(message) })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_msg_init(place: *mut Msg) -> c_int {
    unsafe { init(place, || Ok(Msg::default())) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_msg_init_size(place: *mut Msg, len: usize) -> c_int {
    unsafe { init(place, || Msg::zeroed(len)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_msg_init_data(
    place: *mut Msg,
    data: *mut c_void,
    len: usize,
    free: Option<Free>,
    hint: *mut c_void,
) -> c_int {
    unsafe { init(place, || super::bytes(data, len).map(|_| Msg::foreign(data, len, free, hint))) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_msg_close(message: *mut Msg) -> c_int {
    status(|| unsafe { Msg::at(message) }.map(Msg::close))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_msg_move(to: *mut Msg, from: *mut Msg) -> c_int {
    status(|| unsafe {
        Msg::at(to)?;
        let moved = mem::take(Msg::at(from)?);
        Msg::at(to).map(|to| *to = moved)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_msg_copy(to: *mut Msg, from: *mut Msg) -> c_int {
    status(|| unsafe {
        let copy = Msg::seen(from)?.clone();
        Msg::at(to).map(|to| *to = copy)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_msg_data(message: *mut Msg) -> *mut c_void {
    unsafe { Msg::at(message) }.map_or(ptr::null_mut(), Msg::data)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_msg_size(message: *const Msg) -> usize {
    unsafe { Msg::seen(message) }.map_or(0, |message| message.as_ref().len())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_msg_more(message: *const Msg) -> c_int {
    unsafe { zmq_msg_get(message, MORE) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_msg_get(message: *const Msg, property: c_int) -> c_int {
    call(|| match (unsafe { Msg::seen(message) }?, property) {
        (message, MORE) => Ok(message.more.into()),
        (message, SHARED) => Ok(message.is_shared().into()),
        (message, SRCFD) => {
            message.origin.as_ref().and_then(|origin| origin.descriptor).ok_or(Errno::INVALID)
        }
        _ => Err(Errno::INVALID),
    })
}

/// No property can be set, in libzmq either.
#[unsafe(no_mangle)]
extern "C" fn zmq_msg_set(_: *mut Msg, _: c_int, _: c_int) -> c_int {
    status(|| Err(Errno::INVALID))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_msg_gets(message: *const Msg, name: *const c_char) -> *const c_char {
    call(|| unsafe {
        let origin = Msg::seen(message)?
            .origin
            .as_ref()
            .filter(|_| !name.is_null())
            .ok_or(Errno::INVALID)?;
        let name = match CStr::from_ptr(name).to_bytes() {
            b"Routing-Id" => b"Identity",
            name => name,
        };
        origin.property(name).map(|value| value.as_ptr().cast()).ok_or(Errno::INVALID)
    })
}
