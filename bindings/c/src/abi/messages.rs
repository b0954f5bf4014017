//! The functions on `zmq_msg_t`.

use std::ffi::{c_char, c_int, c_void};
use std::{mem, ptr};

use super::{bytes, check_buffer, quick, string};
use crate::errno::{Errno, Outcome};
use crate::message::{Free, Group, Msg};

const MORE: c_int = 1;
const SRCFD: c_int = 2;
const SHARED: c_int = 3;

/// Like [`quick`], for a function that returns zero on success.
#[inline(always)]
fn status(work: impl FnOnce() -> Outcome) -> c_int {
    quick(|| work().map(|()| 0))
}

/// Writes a new message into `place`. The old content is not read, since it is usually uninitialised.
///
/// # Safety
///
/// `place` must be null, or point to the 64 writable bytes of a `zmq_msg_t`.
#[inline(always)]
unsafe fn init(place: *mut Msg, make: impl FnOnce() -> Outcome<Msg>) -> c_int {
    status(|| {
        let place = Msg::align(place)?;
        let message = make()?;
        // SAFETY: the address is aligned and not null, and a `Msg` there ends within the 64 bytes.
        unsafe { place.write(message) };
        Ok(())
    })
}

/// # Safety
///
/// `place` must point to a writable `zmq_msg_t`.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_msg_init(place: *mut Msg) -> c_int {
    // SAFETY: the program provides the `zmq_msg_t`.
    unsafe { init(place, || Ok(Msg::default())) }
}

/// # Safety
///
/// `place` must point to a writable `zmq_msg_t`.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_msg_init_size(place: *mut Msg, len: usize) -> c_int {
    // SAFETY: the program provides the `zmq_msg_t`.
    unsafe { init(place, || Msg::zeroed(len)) }
}

/// # Safety
///
/// `place` must point to a writable `zmq_msg_t`. The other arguments must meet the contract of
/// [`Msg::with_user_buffer`].
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_msg_init_data(
    place: *mut Msg,
    data: *mut c_void,
    len: usize,
    free: Option<Free>,
    hint: *mut c_void,
) -> c_int {
    let make = || {
        // The program may fill the buffer later, so no slice is made of it yet.
        check_buffer(data, len)?;
        // SAFETY: by zmq_msg_init_data(3), the library owns the buffer until it calls `free`, and
        // may do that on any thread.
        Ok(unsafe { Msg::with_user_buffer(data, len, free, hint) })
    };
    // SAFETY: the program provides the `zmq_msg_t`.
    unsafe { init(place, make) }
}

/// # Safety
///
/// `message` must be a live message.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_msg_close(message: *mut Msg) -> c_int {
    // SAFETY: nothing else uses the message. Closing leaves a valid `Msg` that is marked as closed.
    status(|| unsafe { Msg::from_ptr_mut(message) }.map(Msg::close))
}

/// # Safety
///
/// Both must be live messages. They may be the same one.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_msg_move(to: *mut Msg, from: *mut Msg) -> c_int {
    // SAFETY: each borrow ends before the next begins, so it does no harm if `to` is `from`.
    status(|| unsafe {
        // The source must stay as it is if the destination is invalid.
        Msg::from_ptr_mut(to)?;
        let moved = mem::take(Msg::from_ptr_mut(from)?);
        *Msg::from_ptr_mut(to)? = moved;
        Ok(())
    })
}

/// # Safety
///
/// Both must be live messages. They may be the same one. The copies share their content, so by
/// zmq_msg_copy(3) the program must not change it afterwards.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_msg_copy(to: *mut Msg, from: *mut Msg) -> c_int {
    // SAFETY: the borrow of `from` ends before that of `to` begins, so they may be the same.
    status(|| unsafe {
        let copy = Msg::from_ptr(from)?.clone();
        *Msg::from_ptr_mut(to)? = copy;
        Ok(())
    })
}

/// # Safety
///
/// `message` must be a live message. The result is valid until the message is closed, sent or moved,
/// or gets other content.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_msg_data(message: *mut Msg) -> *mut c_void {
    // SAFETY: nothing else uses the message, and the borrow ends before the program gets the pointer.
    unsafe { Msg::from_ptr_mut(message) }.map_or(ptr::null_mut(), Msg::data)
}

/// # Safety
///
/// `message` must be a live message, though other threads may read it at the same time.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_msg_size(message: *const Msg) -> usize {
    // SAFETY: nothing changes the message. Its content, which the program may be filling, is not borrowed.
    unsafe { Msg::from_ptr(message) }.map_or(0, Msg::len)
}

/// # Safety
///
/// The contract of [`zmq_msg_get`] applies.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_msg_more(message: *const Msg) -> c_int {
    // SAFETY: the two functions have the same contract.
    unsafe { zmq_msg_get(message, MORE) }
}

/// # Safety
///
/// `message` must be a live message, though other threads may read it at the same time.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_msg_get(message: *const Msg, property: c_int) -> c_int {
    quick(|| {
        // SAFETY: nothing changes the message during the call.
        let message = unsafe { Msg::from_ptr(message) }?;
        match property {
            MORE => Ok(message.more.into()),
            SHARED => Ok(message.is_shared().into()),
            SRCFD => {
                message.origin.as_ref().and_then(|origin| origin.descriptor).ok_or(Errno::INVALID)
            }
            _ => Err(Errno::INVALID),
        }
    })
}

/// Always fails, because libzmq has no property that can be set.
#[unsafe(no_mangle)]
extern "C" fn zmq_msg_set(_: *mut Msg, _: c_int, _: c_int) -> c_int {
    status(|| Err(Errno::INVALID))
}

/// The message owns the result, as zmq_msg_gets(3) says.
///
/// # Safety
///
/// `message` must be a live message, though other threads may read it at the same time. `name` must
/// be a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_msg_gets(message: *const Msg, name: *const c_char) -> *const c_char {
    quick(|| {
        // SAFETY: nothing changes the message during the call.
        let origin = unsafe { Msg::from_ptr(message) }?.origin.as_ref().ok_or(Errno::INVALID)?;
        // SAFETY: the name is null or a C string.
        let name = match unsafe { string(name) }? {
            b"Routing-Id" => b"Identity",
            name => name,
        };
        // Each value is stored with a NUL after it.
        origin.property(name).map(|value| value.as_ptr().cast()).ok_or(Errno::INVALID)
    })
}

/// # Safety
///
/// `place` must point to a writable `zmq_msg_t`, and `data` to `len` readable bytes outside it.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_msg_init_buffer(
    place: *mut Msg,
    data: *const c_void,
    len: usize,
) -> c_int {
    // SAFETY: the program provides both, and the bytes are copied.
    unsafe { init(place, || bytes(data, len).map(Msg::copy_of)) }
}

/// # Safety
///
/// `message` must be a live message.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_msg_set_routing_id(message: *mut Msg, routing_id: u32) -> c_int {
    status(|| {
        // SAFETY: nothing else uses the message.
        let message = unsafe { Msg::from_ptr_mut(message) }?;
        message.routing_id = Some(routing_id).filter(|&id| id != 0).ok_or(Errno::INVALID)?;
        Ok(())
    })
}

/// # Safety
///
/// `message` must be a live message.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_msg_routing_id(message: *const Msg) -> u32 {
    // SAFETY: nothing changes the message during the call.
    quick(|| unsafe { Msg::from_ptr(message) }.map(|message| message.routing_id))
}

/// # Safety
///
/// `message` must be a live message, and `group` a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_msg_set_group(message: *mut Msg, group: *const c_char) -> c_int {
    status(|| {
        // SAFETY: the name is copied before the message changes, so it may be the message's own.
        let name = unsafe { string(group) }?;
        let group = Group::check(name).map(|()| Group::new(name))?;
        // SAFETY: nothing else uses the message.
        unsafe { Msg::from_ptr_mut(message) }?.group = group;
        Ok(())
    })
}

/// The message owns the result. It is empty if the message has no group.
///
/// # Safety
///
/// `message` must be a live message.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_msg_group(message: *const Msg) -> *const c_char {
    quick(|| {
        // SAFETY: nothing changes the message during the call.
        let message = unsafe { Msg::from_ptr(message) }?;
        Ok(message.group.as_ptr())
    })
}
