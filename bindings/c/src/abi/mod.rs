//! The exported functions. `include/zmq.h` declares them.
//!
//! # Safety
//!
//! Every function has libzmq's contract: a pointer is null or what the header says it is, and a socket,
//! message or set of timers is used by one thread at a time. Each `unsafe` block here rests on that.

#![allow(
    clippy::undocumented_unsafe_blocks,
    clippy::missing_safety_doc,
    reason = "the contract above covers them all"
)]

mod contexts;
mod loading;
#[cfg(all(target_env = "gnu", any(target_arch = "x86_64", target_arch = "aarch64")))]
mod lookup;
mod messages;
mod sockets;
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

/// Runs a call's work, and turns its error, or a panic, into `errno`.
#[inline(always)]
fn call<T: Failure>(work: impl FnOnce() -> Outcome<T>) -> T {
    let outcome =
        panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or(Err(Errno(libc::ENOTRECOVERABLE)));
    outcome.unwrap_or_else(|Errno(errno)| {
        unsafe { *libc::__errno_location() = errno };
        T::FAILURE
    })
}

/// Like [`call`], for one that returns zero.
#[inline(always)]
fn status(work: impl FnOnce() -> Outcome) -> c_int {
    call(|| work().map(|()| 0))
}

/// Something that the program holds by a pointer. Its mark catches most pointers of the wrong kind.
#[repr(C)]
struct Held<T, const MARK: u32> {
    mark: u32,
    value: T,
}

impl<T, const MARK: u32> Held<T, MARK> {
    fn give(value: T) -> *mut c_void {
        Box::into_raw(Box::new(Self { mark: MARK, value })).cast()
    }

    /// The caller decides whether the reference may be mutable.
    #[inline(always)]
    unsafe fn find(pointer: *mut c_void, otherwise: Errno) -> Outcome<*mut T> {
        let held = pointer.cast::<Self>();
        unsafe {
            if !held.is_null() && held.is_aligned() && (*held).mark == MARK {
                Ok(&raw mut (*held).value)
            } else {
                Err(otherwise)
            }
        }
    }

    unsafe fn take(pointer: *mut c_void, otherwise: Errno) -> Outcome<T> {
        unsafe {
            Self::find(pointer, otherwise)?;
            ptr::write_volatile(pointer.cast::<u32>(), 0);
            Ok(Box::from_raw(pointer.cast::<Self>()).value)
        }
    }

    /// Drops what a variable of the program's points to, and then clears the variable.
    unsafe fn destroy(variable: *mut *mut c_void) -> Outcome {
        let pointer = unsafe { variable.as_mut() }.ok_or(Errno::FAULT)?;
        unsafe { Self::take(*pointer, Errno::FAULT) }.map(|_| *pointer = ptr::null_mut())
    }
}

#[inline(always)]
unsafe fn bytes<'a>(data: *const c_void, len: usize) -> Outcome<&'a [u8]> {
    match len {
        0 => Ok(&[]),
        _ if data.is_null() || len > isize::MAX as usize => Err(Errno::FAULT),
        _ => Ok(unsafe { slice::from_raw_parts(data.cast(), len) }),
    }
}

unsafe fn text<'a>(pointer: *const c_char) -> Outcome<&'a str> {
    if pointer.is_null() {
        return Err(Errno::INVALID);
    }
    unsafe { CStr::from_ptr(pointer) }.to_str().map_err(|_| Errno::INVALID)
}

/// Copies `bytes` to where the program has made room for them.
#[inline(always)]
unsafe fn write(bytes: &[u8], to: *mut c_void) -> Outcome {
    match bytes {
        [] => {}
        _ if to.is_null() => return Err(Errno::FAULT),
        _ => unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), to.cast(), bytes.len()) },
    }
    Ok(())
}
