//! The exported functions. `include/zmq.h` declares them.
//!
//! # Safety
//!
//! The contracts of the functions use these terms, which follow libzmq's manual. Every pointer may
//! also be null, in which case the call fails or ignores that pointer.
//!
//! - A **live context** has come from `zmq_ctx_new`, and `zmq_ctx_term` has not yet succeeded on it.
//!   Any number of threads may use it at once.
//! - A **live socket** has come from `zmq_socket` and is not closed. Unless its type is thread-safe,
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
mod pollers;
mod sockets;
mod timers;
mod transfer;
mod utilities;
mod waiting;

use std::ffi::{CStr, c_char, c_int, c_void};
use std::panic::{self, AssertUnwindSafe};
use std::{ptr, slice};

use fanwire_sys::cancellation::Shield;

use crate::errno::{Errno, Outcome};
use crate::patience::Waited;

/// What a function returns when it has set `errno`.
trait Failure {
    const FAILURE: Self;
}

impl Failure for c_int {
    const FAILURE: Self = -1;
}

/// A routing id.
impl Failure for u32 {
    const FAILURE: Self = 0;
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

unsafe extern "C-unwind" {
    fn pthread_testcancel();
}

/// Runs the body of an exported function, and turns an error or a panic into `errno`. A request to cancel the thread
/// stays pending meanwhile.
#[inline(always)]
fn call<T: Failure>(work: impl FnOnce() -> Outcome<T>) -> T {
    let outcome = {
        let _shield = Shield::raise();
        catch(work)
    };
    conclude(outcome)
}

/// Like [`call`], for a function that returns zero on success.
#[inline(always)]
fn status(work: impl FnOnce() -> Outcome) -> c_int {
    call(|| work().map(|()| 0))
}

/// Like [`call`] but cheaper, for work that makes no system call.
#[inline(always)]
fn quick<T: Failure>(work: impl FnOnce() -> Outcome<T>) -> T {
    conclude(catch(work))
}

/// Like [`call`], for a function that waits [in slices](crate::patience). The thread can be cancelled before each
/// slice. The `work` may reach a cancellation point only under a socket's lock, which shields it.
///
/// # Safety
///
/// The caller must be an `extern "C-unwind"` function, and neither it nor `work` may own anything that has a destructor.
#[inline(always)]
unsafe fn patient<T: Failure>(mut work: impl FnMut(Waited) -> Outcome<T>) -> T {
    let mut waited = Waited::NOT_AT_ALL;
    loop {
        // SAFETY: if this unwinds, it passes only this frame and the caller's, which have nothing to drop.
        unsafe { pthread_testcancel() };
        match catch(|| work(waited)) {
            Err(Errno::SLICE_OVER) => waited = waited.and_one_slice(),
            outcome => return conclude(outcome),
        }
    }
}

#[inline(always)]
fn catch<T>(work: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or(Err(Errno(libc::ENOTRECOVERABLE)))
}

#[inline(always)]
fn conclude<T: Failure>(outcome: Outcome<T>) -> T {
    outcome.unwrap_or_else(|Errno(errno)| {
        // SAFETY: the C library returns the address of this thread's own `errno`.
        unsafe { *libc::__errno_location() = errno };
        T::FAILURE
    })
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

/// Borrows the bytes of a string of the program's.
///
/// # Safety
///
/// `pointer` must be null, or a C string that does not change during `'a`.
unsafe fn string<'a>(pointer: *const c_char) -> Outcome<&'a [u8]> {
    if pointer.is_null() {
        return Err(Errno::INVALID);
    }
    // SAFETY: the pointer is not null, so by the contract it is a C string.
    Ok(unsafe { CStr::from_ptr(pointer) }.to_bytes())
}

/// Like [`string`], for one that must be UTF-8.
///
/// # Safety
///
/// The contract of [`string`] applies.
unsafe fn text<'a>(pointer: *const c_char) -> Outcome<&'a str> {
    // SAFETY: the contract is the same.
    str::from_utf8(unsafe { string(pointer) }?).map_err(|_| Errno::INVALID)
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
