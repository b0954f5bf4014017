//! Contexts, errors and what the library is.

use std::ffi::{c_char, c_int, c_void};
use std::sync::Arc;

use super::{Held, call, status, text};
use crate::context::{Context, IO_THREADS};
use crate::errno::{Errno, Outcome};

type HeldContext = Held<Arc<Context>, 0x4657_4358>;

pub(super) unsafe fn context(pointer: *mut c_void) -> Outcome<Arc<Context>> {
    unsafe { HeldContext::find(pointer, Errno::FAULT).map(|context| Arc::clone(&*context)) }
}

#[unsafe(no_mangle)]
extern "C" fn zmq_ctx_new() -> *mut c_void {
    zmq_init(1)
}

#[unsafe(no_mangle)]
extern "C" fn zmq_init(threads: c_int) -> *mut c_void {
    call(|| {
        let context = Context::new()?;
        context.set(IO_THREADS, threads)?;
        Ok(HeldContext::give(Arc::new(context)))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_ctx_term(pointer: *mut c_void) -> c_int {
    status(|| unsafe {
        context(pointer)?.terminate()?;
        HeldContext::take(pointer, Errno::FAULT).map(drop)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_term(pointer: *mut c_void) -> c_int {
    unsafe { zmq_ctx_term(pointer) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_ctx_destroy(pointer: *mut c_void) -> c_int {
    unsafe { zmq_ctx_term(pointer) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_ctx_shutdown(pointer: *mut c_void) -> c_int {
    status(|| unsafe { context(pointer) }.map(|context| context.shut_down()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_ctx_set(pointer: *mut c_void, option: c_int, value: c_int) -> c_int {
    status(|| unsafe { context(pointer) }?.set(option, value))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_ctx_get(pointer: *mut c_void, option: c_int) -> c_int {
    call(|| unsafe { context(pointer) }?.get(option))
}

#[unsafe(no_mangle)]
extern "C" fn zmq_errno() -> c_int {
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
        _ => unsafe { libc::strerror(errno) },
    }
}

/// The version of libzmq whose ABI this is.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_version(major: *mut c_int, minor: *mut c_int, patch: *mut c_int) {
    for (place, number) in [(major, 4), (minor, 3), (patch, 4)] {
        unsafe { place.as_mut() }.into_iter().for_each(|place| *place = number);
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_has(capability: *const c_char) -> c_int {
    matches!(unsafe { text(capability) }, Ok("ipc" | "pgm" | "curve" | "fanwire")).into()
}
