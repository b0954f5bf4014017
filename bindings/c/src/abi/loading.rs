//! What happens when the library is loaded.

use std::ffi::CStr;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// `fanwire run` sets this variable to 1 for the program that it executes.
const RAISE_LIMIT: &CStr = c"FANWIRE_RAISE_NOFILE";

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = raise_descriptor_limit;

/// Raises the limit on descriptors, because our sockets take more of them than libzmq's do.
extern "C" fn raise_descriptor_limit() {
    // SAFETY: only `fanwire run` sets the variable. So `exec` has put it in writable memory, and this
    // library is preloaded, which sets it up before `main` while the process has one thread.
    let value = unsafe { libc::getenv(RAISE_LIMIT.as_ptr()).cast::<u8>().as_mut() };
    let Some(value @ b'1') = value else { return };
    // The program's children must keep any limit that it sets for them. The value is overwritten
    // rather than removed, because bash has an `unsetenv` of its own that does nothing this early.
    *value = b'0';
    let limit = getrlimit(Resource::Nofile);
    // If the kernel refuses, the program runs with the limit that it has.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}
