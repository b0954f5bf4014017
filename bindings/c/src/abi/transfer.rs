//! Sending and receiving.

use std::ffi::{c_int, c_void};
use std::slice;

use super::sockets::socket;
use super::{bytes, call, write};
use crate::errno::Errno;
use crate::message::Msg;

const DONTWAIT: c_int = 1;
const SNDMORE: c_int = 2;

#[inline(always)]
fn size(len: usize) -> c_int {
    len.try_into().unwrap_or(c_int::MAX)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_send(
    pointer: *mut c_void,
    data: *const c_void,
    len: usize,
    flags: c_int,
) -> c_int {
    call(|| unsafe {
        socket(pointer)?
            .send_bytes(bytes(data, len)?, flags & SNDMORE != 0, flags & DONTWAIT == 0)
            .map(|()| size(len))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_send_const(
    pointer: *mut c_void,
    data: *const c_void,
    len: usize,
    flags: c_int,
) -> c_int {
    unsafe { zmq_send(pointer, data, len, flags) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_msg_send(message: *mut Msg, pointer: *mut c_void, flags: c_int) -> c_int {
    call(|| unsafe {
        let (socket, message) = (socket(pointer)?, Msg::at(message)?);
        let len = size(message.as_ref().len());
        socket.send(message, flags & SNDMORE != 0, flags & DONTWAIT == 0).map(|()| len)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_sendmsg(pointer: *mut c_void, message: *mut Msg, flags: c_int) -> c_int {
    unsafe { zmq_msg_send(message, pointer, flags) }
}

/// With `SNDMORE`, the pieces are the parts of one message. Returns the size of the last.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_sendiov(
    pointer: *mut c_void,
    list: *const libc::iovec,
    count: usize,
    flags: c_int,
) -> c_int {
    call(|| unsafe {
        let socket = socket(pointer)?;
        if list.is_null() || count == 0 {
            return Err(Errno::INVALID);
        }
        let list = slice::from_raw_parts(list, count);
        for (index, piece) in list.iter().enumerate() {
            socket.send_bytes(
                bytes(piece.iov_base, piece.iov_len)?,
                flags & SNDMORE != 0 && index + 1 < count,
                flags & DONTWAIT == 0,
            )?;
        }
        Ok(size(list[count - 1].iov_len))
    })
}

/// Returns the size of the part, even if that is more than there was room for.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_recv(
    pointer: *mut c_void,
    place: *mut c_void,
    room: usize,
    flags: c_int,
) -> c_int {
    call(|| unsafe {
        // No slice is made of it: it is not initialised, and a program may overstate its size.
        if place.is_null() && room > 0 {
            return Err(Errno::FAULT);
        }
        socket(pointer)?.recv_with(flags & DONTWAIT == 0, |part| {
            write(&part[..part.len().min(room)], place).map(|()| size(part.len()))
        })?
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_msg_recv(message: *mut Msg, pointer: *mut c_void, flags: c_int) -> c_int {
    call(|| unsafe {
        let (socket, message) = (socket(pointer)?, Msg::at(message)?);
        *message = socket.recv(flags & DONTWAIT == 0)?;
        Ok(size(message.as_ref().len()))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_recvmsg(pointer: *mut c_void, message: *mut Msg, flags: c_int) -> c_int {
    unsafe { zmq_msg_recv(message, pointer, flags) }
}

/// Receives the parts of one message into memory that the program frees.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_recviov(
    pointer: *mut c_void,
    list: *mut libc::iovec,
    count: *mut usize,
    flags: c_int,
) -> c_int {
    call(|| unsafe {
        let (socket, count) = (
            socket(pointer)?,
            count.as_mut().filter(|count| **count > 0 && !list.is_null()).ok_or(Errno::INVALID)?,
        );
        for index in 0..std::mem::take(count) {
            let part = socket.recv(flags & DONTWAIT == 0)?;
            let iov_len = part.as_ref().len();
            let iov_base = libc::malloc(iov_len);
            write(part.as_ref(), iov_base).map_err(|_| Errno(libc::ENOMEM))?;
            list.add(index).write(libc::iovec { iov_base, iov_len });
            *count += 1;
            if !part.more {
                break;
            }
        }
        Ok(size(*count))
    })
}
