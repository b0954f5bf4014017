//! Sending and receiving.

use std::ffi::{c_int, c_void};
use std::{mem, slice};

use super::sockets::cell;
use super::{bytes, patient, write};
use crate::errno::{Errno, Outcome};
use crate::message::Msg;
use crate::patience::Waited;
use crate::socket::{Flags, Socket};
use crate::transfer::{Direction, transfer};

/// Converts a length to a return value. Like libzmq, it saturates.
#[inline(always)]
fn size(len: usize) -> c_int {
    len.try_into().unwrap_or(c_int::MAX)
}

/// # Safety
///
/// `pointer` must be a live socket, and `data` must point to `len` readable bytes.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn zmq_send(
    pointer: *mut c_void,
    data: *const c_void,
    len: usize,
    flags: c_int,
) -> c_int {
    let work = |waited: Waited| -> Outcome<c_int> {
        // SAFETY: both are valid during the call, and the socket copies the bytes that it queues.
        let (socket, data) = unsafe { (cell(pointer)?, bytes(data, len)?) };
        transfer(
            socket,
            Direction::Send(0),
            Flags::from_bits(flags, waited),
            #[inline(always)]
            |socket, flags| socket.send_bytes(data, flags),
        )?;
        Ok(size(len))
    };
    // SAFETY: the closure captures only plain values.
    unsafe { patient(work) }
}

/// # Safety
///
/// The contract of [`zmq_send`] applies.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn zmq_send_const(
    pointer: *mut c_void,
    data: *const c_void,
    len: usize,
    flags: c_int,
) -> c_int {
    // SAFETY: the program promises more than `zmq_send` needs, namely that the bytes never change.
    unsafe { zmq_send(pointer, data, len, flags) }
}

/// # Safety
///
/// `message` must be a live message, and `pointer` a live socket. Once the message is sent, the
/// program must not change its content.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn zmq_msg_send(
    message: *mut Msg,
    pointer: *mut c_void,
    flags: c_int,
) -> c_int {
    let work = |waited: Waited| -> Outcome<c_int> {
        // SAFETY: the two are live, and only this call uses the message. It may run the message's free function, but that
        // cannot use this socket, because libzmq may run it on another thread.
        let (socket, message) = unsafe { (cell(pointer)?, Msg::from_ptr_mut(message)?) };
        let len = message.len();
        transfer(
            socket,
            Direction::Send(message.routing_id),
            Flags::from_bits(flags, waited),
            #[inline(always)]
            |socket, flags| socket.send(message, flags),
        )?;
        Ok(size(len))
    };
    // SAFETY: the closure captures only plain values.
    unsafe { patient(work) }
}

/// # Safety
///
/// The contract of [`zmq_msg_send`] applies.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn zmq_sendmsg(
    pointer: *mut c_void,
    message: *mut Msg,
    flags: c_int,
) -> c_int {
    // SAFETY: this is an older name of that function, with the arguments in another order.
    unsafe { zmq_msg_send(message, pointer, flags) }
}

/// Sends each buffer as a message, or with `ZMQ_SNDMORE` as the parts of one. Returns the size of the last.
///
/// # Safety
///
/// `pointer` must be a live socket. `list` must point to `count` entries that describe readable buffers.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn zmq_sendiov(
    pointer: *mut c_void,
    list: *const libc::iovec,
    count: usize,
    flags: c_int,
) -> c_int {
    let mut sent = 0;
    let work = |waited: Waited| -> Outcome<c_int> {
        // SAFETY: the socket is live during the call.
        let socket = unsafe { cell(pointer) }?;
        if list.is_null() || count == 0 {
            return Err(Errno::INVALID);
        }
        // SAFETY: the list is not null, so by the contract it has `count` initialised entries.
        let list = unsafe { slice::from_raw_parts(list, count) };
        let flags = Flags::from_bits(flags, waited);
        while let Some(entry) = list.get(sent) {
            // SAFETY: the entry describes a readable buffer, and the socket copies what it queues.
            let part = unsafe { bytes(entry.iov_base, entry.iov_len) }?;
            let flags = flags.with_more(flags.more && sent + 1 < count);
            transfer(socket, Direction::Send(0), flags, |socket, flags| {
                socket.send_bytes(part, flags)
            })?;
            sent += 1;
        }
        Ok(size(list[count - 1].iov_len))
    };
    // SAFETY: the closure captures only plain values.
    unsafe { patient(work) }
}

/// Returns the size of the part, even if the buffer was too small for it.
///
/// # Safety
///
/// `pointer` must be a live socket, and `buffer` must have room for the part or for `capacity` bytes.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn zmq_recv(
    pointer: *mut c_void,
    buffer: *mut c_void,
    capacity: usize,
    flags: c_int,
) -> c_int {
    let work = |waited: Waited| -> Outcome<c_int> {
        if buffer.is_null() && capacity > 0 {
            return Err(Errno::FAULT);
        }
        // SAFETY: the socket is live during the call.
        let socket = unsafe { cell(pointer) }?;
        let read = |part: &[u8]| {
            // SAFETY: the part is cut to `capacity`, and lies in the library's own memory. No slice is
            // made of the buffer, because it may be uninitialised and a program may overstate its size.
            unsafe { write(&part[..part.len().min(capacity)], buffer) }?;
            Ok(size(part.len()))
        };
        transfer(
            socket,
            Direction::Receive,
            Flags::from_bits(flags, waited),
            #[inline(always)]
            |socket, flags| socket.recv_with(flags, read),
        )?
    };
    // SAFETY: the closure captures only plain values.
    unsafe { patient(work) }
}

/// # Safety
///
/// `message` must be a live message, and `pointer` a live socket.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn zmq_msg_recv(
    message: *mut Msg,
    pointer: *mut c_void,
    flags: c_int,
) -> c_int {
    let work = |waited: Waited| -> Outcome<c_int> {
        // SAFETY: the two are live. The message is initialised, so its old content can be dropped.
        let (socket, message) = unsafe { (cell(pointer)?, Msg::from_ptr_mut(message)?) };
        *message =
            transfer(socket, Direction::Receive, Flags::from_bits(flags, waited), Socket::recv)?;
        Ok(size(message.len()))
    };
    // SAFETY: the closure captures only plain values.
    unsafe { patient(work) }
}

/// # Safety
///
/// The contract of [`zmq_msg_recv`] applies.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn zmq_recvmsg(
    pointer: *mut c_void,
    message: *mut Msg,
    flags: c_int,
) -> c_int {
    // SAFETY: this is an older name of that function, with the arguments in another order.
    unsafe { zmq_msg_recv(message, pointer, flags) }
}

/// Receives the parts of one message into memory that the program frees.
///
/// # Safety
///
/// `pointer` must be a live socket. `count` must point to a writable `size_t`, and `list` to as many
/// writable entries as that says.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn zmq_recviov(
    pointer: *mut c_void,
    list: *mut libc::iovec,
    count: *mut usize,
    flags: c_int,
) -> c_int {
    let work = |waited: Waited| -> Outcome<c_int> {
        // SAFETY: the socket is live during the call.
        let socket = unsafe { cell(pointer) }?;
        // SAFETY: the program has stored the list's length there, and expects it to be overwritten.
        let count = unsafe { count.as_mut() }.ok_or(Errno::INVALID)?;
        if *count == 0 || list.is_null() {
            return Err(Errno::INVALID);
        }
        let capacity = mem::take(count);
        for index in 0..capacity {
            // Only the first part can be waited for, and the next slice needs the list's length again.
            let part =
                transfer(socket, Direction::Receive, Flags::from_bits(flags, waited), Socket::recv)
                    .inspect_err(|&error| {
                        if error == Errno::SLICE_OVER {
                            *count = capacity
                        }
                    })?;
            let iov_len = part.len();
            // SAFETY: `malloc` returns null, which `write` refuses, or fresh memory of the part's
            // size. The index is below the list's length.
            unsafe {
                let iov_base = libc::malloc(iov_len);
                write(part.as_ref(), iov_base).map_err(|_| Errno(libc::ENOMEM))?;
                list.add(index).write(libc::iovec { iov_base, iov_len });
            }
            *count += 1;
            if !part.more {
                break;
            }
        }
        Ok(size(*count))
    };
    // SAFETY: the closure captures only plain values.
    unsafe { patient(work) }
}
