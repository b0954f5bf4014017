//! Contexts, error texts, and the library's version and capabilities.

use std::ffi::{c_char, c_int, c_void};
use std::sync::Arc;

use super::handle::Handle;
use super::{bytes, call, status, text, write};
use crate::context::{Context, IO_THREADS, THREAD_NAME_PREFIX};
use crate::errno::{Errno, Outcome};

type ContextHandle = Handle<Arc<Context>, 0x4657_4358>;

/// # Safety
///
/// `pointer` must be a live context.
pub(super) unsafe fn context(pointer: *mut c_void) -> Outcome<Arc<Context>> {
    // SAFETY: the handle is live. Threads may share it, because they only clone the `Arc` in it.
    unsafe { ContextHandle::get(pointer, Errno::FAULT).map(|context| Arc::clone(&*context)) }
}

#[unsafe(no_mangle)]
pub(super) extern "C" fn zmq_ctx_new() -> *mut c_void {
    zmq_init(1)
}

#[unsafe(no_mangle)]
extern "C" fn zmq_init(threads: c_int) -> *mut c_void {
    call(|| {
        let context = Context::new()?;
        context.set(IO_THREADS, threads)?;
        Ok(ContextHandle::create(Arc::new(context)))
    })
}

/// # Safety
///
/// `pointer` must be a live context. Other threads may use it only while one of its sockets is open.
#[unsafe(no_mangle)]
pub(super) unsafe extern "C" fn zmq_ctx_term(pointer: *mut c_void) -> c_int {
    status(|| {
        // SAFETY: the context is live. It stays so if a signal interrupts the wait, so that the
        // program can call again, as zmq_ctx_term(3) allows.
        unsafe { context(pointer) }?.terminate()?;
        // SAFETY: every socket is closed, so no other thread may use the handle any more. Closing
        // sockets reach the context through an `Arc` of their own.
        unsafe { ContextHandle::take(pointer, Errno::FAULT) }.map(drop)
    })
}

/// # Safety
///
/// The contract of [`zmq_ctx_term`] applies.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_term(pointer: *mut c_void) -> c_int {
    // SAFETY: this is an older name of that function.
    unsafe { zmq_ctx_term(pointer) }
}

/// # Safety
///
/// The contract of [`zmq_ctx_term`] applies.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_ctx_destroy(pointer: *mut c_void) -> c_int {
    // SAFETY: this is an older name of that function.
    unsafe { zmq_ctx_term(pointer) }
}

/// # Safety
///
/// `pointer` must be a live context.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_ctx_shutdown(pointer: *mut c_void) -> c_int {
    // SAFETY: the context is live, and shutting it down does not free the handle.
    status(|| unsafe { context(pointer) }.map(|context| context.shut_down()))
}

/// # Safety
///
/// `pointer` must be a live context.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_ctx_set(pointer: *mut c_void, option: c_int, value: c_int) -> c_int {
    // SAFETY: the context is live, and its options are behind a lock.
    status(|| unsafe { context(pointer) }?.set(option, value))
}

/// # Safety
///
/// `pointer` must be a live context.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_ctx_get(pointer: *mut c_void, option: c_int) -> c_int {
    // SAFETY: the context is live, and its options are behind a lock.
    call(|| unsafe { context(pointer) }?.get(option))
}

/// As in libzmq, a value of the size of an `int` is a number, even for the one option that can be text.
///
/// # Safety
///
/// `pointer` must be a live context, and `value` must point to `len` readable bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_ctx_set_ext(
    pointer: *mut c_void,
    option: c_int,
    value: *const c_void,
    len: usize,
) -> c_int {
    status(|| {
        // SAFETY: both are valid during the call, and the context copies what it keeps.
        let (context, value) = unsafe { (context(pointer)?, bytes(value, len)?) };
        match value.try_into() {
            Ok(number) => context.set(option, c_int::from_ne_bytes(number)),
            Err(_) if option == THREAD_NAME_PREFIX => context.set_thread_name_prefix(value),
            Err(_) => Err(Errno::INVALID),
        }
    })
}

/// # Safety
///
/// `pointer` must be a live context. `len` must point to a `size_t`, and `buffer` to as many writable bytes as that says.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_ctx_get_ext(
    pointer: *mut c_void,
    option: c_int,
    buffer: *mut c_void,
    len: *const usize,
) -> c_int {
    status(|| {
        // SAFETY: the context is live, and the program has stored the buffer's size.
        let (context, &len) = unsafe { (context(pointer)?, len.as_ref().ok_or(Errno::FAULT)?) };
        let value = match option {
            _ if len == size_of::<c_int>() => context.get(option)?.to_ne_bytes().into(),
            THREAD_NAME_PREFIX => context.thread_name_prefix(),
            _ => return Err(Errno::INVALID),
        };
        // SAFETY: the value is our own copy, and is written only if it fits.
        if value.len() <= len { unsafe { write(&value, buffer) } } else { Err(Errno::INVALID) }
    })
}

#[unsafe(no_mangle)]
extern "C" fn zmq_errno() -> c_int {
    // SAFETY: the C library returns the address of this thread's own `errno`.
    unsafe { *libc::__errno_location() }
}

/// Programs compare these texts, so they are the ones that libzmq gives.
#[unsafe(no_mangle)]
extern "C" fn zmq_strerror(errno: c_int) -> *const c_char {
    match Errno(errno) {
        Errno::STATE => c"Operation cannot be accomplished in current state".as_ptr(),
        Errno::INCOMPATIBLE => c"The protocol is not compatible with the socket type".as_ptr(),
        Errno::TERMINATED => c"Context was terminated".as_ptr(),
        Errno::NO_THREAD => c"No thread available".as_ptr(),
        Errno(libc::EHOSTUNREACH) => c"Host unreachable".as_ptr(),
        // SAFETY: `strerror` accepts any number, and its result is passed on without being read.
        _ => unsafe { libc::strerror(errno) },
    }
}

/// Reports the version of libzmq whose ABI this is.
///
/// # Safety
///
/// Each pointer must be null or point to a writable `int`.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_version(major: *mut c_int, minor: *mut c_int, patch: *mut c_int) {
    for (place, number) in [(major, 4), (minor, 3), (patch, 5)] {
        if !place.is_null() {
            // SAFETY: the `int` is writable. It is usually uninitialised, so no reference is made to it.
            unsafe { place.write(number) };
        }
    }
}

/// # Safety
///
/// `capability` must be a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_has(capability: *const c_char) -> c_int {
    // SAFETY: the string is borrowed only for this comparison.
    let capability = unsafe { text(capability) };
    matches!(capability, Ok("ipc" | "pgm" | "curve" | "draft" | "WS" | "fanwire")).into()
}
