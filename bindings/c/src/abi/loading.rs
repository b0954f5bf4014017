//! What happens when the library is loaded.

use std::ffi::CStr;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// `fanwire run` sets this to 1 for the program that it becomes.
const RAISE_LIMIT: &CStr = c"FANWIRE_RAISE_NOFILE";

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = raise_descriptor_limit;

/// Our sockets take more descriptors than libzmq's, for which the program's limit was chosen.
extern "C" fn raise_descriptor_limit() {
    // SAFETY: `exec` has put the environment in writable memory, and a preloaded library is set up
    // before `main`, while the process has one thread.
    let wish = unsafe { libc::getenv(RAISE_LIMIT.as_ptr()).cast::<u8>().as_mut() };
    let Some(wish @ b'1') = wish else { return };
    // A limit that the program sets for its children is to stay. The value is overwritten, since
    // bash has an `unsetenv` of its own that does nothing this early.
    *wish = b'0';
    let limit = getrlimit(Resource::Nofile);
    // If that is refused, the program still runs as far as its limit lets it.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}
