//! The exported functions. `include/zmq.h` declares them.
//!
//! # Safety
//!
//! The contracts of the functions use these terms, which follow libzmq's manual. Every pointer may
//! also be null, in which case the call fails or ignores that pointer.
//!
//! - A **live context** has come from `zmq_ctx_new`, and `zmq_ctx_term` has not yet succeeded on it.
//!   Any number of threads may use it at once.
//! - A **live socket** has come from `zmq_socket` and is not closed. Sockets are not thread-safe, so
//!   nothing else uses it during the call. That includes the free function of a message, which
//!   zmq_msg_init_data(3) says must be able to run on any thread.
//! - A **live message** is a `zmq_msg_t` that has been initialised. Nothing else uses it during the
//!   call. If it has been closed since, the call fails.
//! - A **C string** ends with a NUL, and does not change during the call.
//!
//! A live handle of the wrong kind, such as a context in place of a socket, makes the call fail.

mod contexts;
mod handle;
mod keys;
mod loading;
#[cfg(all(target_env = "gnu", any(target_arch = "x86_64", target_arch = "aarch64")))]
mod lookup;
mod messages;
mod sockets;
mod timers;
mod transfer;
mod utilities;

use std::ffi::{CStr, c_char, c_int, c_void};
use std::panic::{self, AssertUnwindSafe};
use std::{ptr, slice};

use crate::errno::{Errno, Outcome};

/// What a function returns when it has set `errno`.
trait Failure {
    const FAILURE: Self;
}

impl Failure for c_int {
    const FAILURE: Self = -1;
}

impl Failure for std::ffi::c_long {
    const FAILURE: Self = -1;
}

impl<T> Failure for *mut T {
    const FAILURE: Self = ptr::null_mut();
}

impl<T> Failure for *const T {
    const FAILURE: Self = ptr::null();
}

/// Runs the body of an exported function, and turns an error or a panic into `errno`.
#[inline(always)]
fn call<T: Failure>(work: impl FnOnce() -> Outcome<T>) -> T {
    let outcome =
        panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or(Err(Errno(libc::ENOTRECOVERABLE)));
    outcome.unwrap_or_else(|Errno(errno)| {
        // SAFETY: the C library returns the address of this thread's own `errno`.
        unsafe { *libc::__errno_location() = errno };
        T::FAILURE
    })
}

/// Like [`call`], for a function that returns zero on success.
#[inline(always)]
fn status(work: impl FnOnce() -> Outcome) -> c_int {
    call(|| work().map(|()| 0))
}

/// Refuses a pointer and a length that cannot describe a buffer.
#[inline(always)]
fn check_buffer(data: *const c_void, len: usize) -> Outcome {
    if len > 0 && (data.is_null() || len > isize::MAX as usize) {
        return Err(Errno::FAULT);
    }
    Ok(())
}

/// Borrows a buffer of the program's.
///
/// # Safety
///
/// `data` must be null, or point to `len` readable bytes that do not change during `'a`.
#[inline(always)]
unsafe fn bytes<'a>(data: *const c_void, len: usize) -> Outcome<&'a [u8]> {
    if len == 0 {
        return Ok(&[]);
    }
    check_buffer(data, len)?;
    // SAFETY: the check has ruled out null and an impossible length. The caller promises the rest.
    Ok(unsafe { slice::from_raw_parts(data.cast(), len) })
}

/// Borrows a string of the program's, which must be UTF-8.
///
/// # Safety
///
/// `pointer` must be null, or a C string that does not change during `'a`.
unsafe fn text<'a>(pointer: *const c_char) -> Outcome<&'a str> {
    if pointer.is_null() {
        return Err(Errno::INVALID);
    }
    // SAFETY: the pointer is not null, so by the contract it is a C string.
    unsafe { CStr::from_ptr(pointer) }.to_str().map_err(|_| Errno::INVALID)
}

/// Copies `bytes` into a buffer of the program's, which need not be initialised.
///
/// # Safety
///
/// `to` must be null, or have room for `bytes` and not overlap them.
#[inline(always)]
unsafe fn write(bytes: &[u8], to: *mut c_void) -> Outcome {
    match bytes {
        [] => {}
        _ if to.is_null() => return Err(Errno::FAULT),
        // SAFETY: `to` is not null, so by the contract it has room and lies apart from `bytes`.
        _ => unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), to.cast(), bytes.len()) },
    }
    Ok(())
}
