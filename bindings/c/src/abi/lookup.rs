//! Our own `dlsym`, which keeps a program from calling into a second libzmq.
//!
//! A program can open libzmq by its full path, and look its functions up there. While this library
//! comes first in the process, those functions call ours, and each side misreads the other's
//! messages. So such a lookup is answered from this library, and the other one is never called.
//!
//! Every lookup in the process passes through here, even those that an allocator or a sanitizer makes
//! before it is ready. Until a name is seen to begin with `zmq_`, nothing may allocate, lock or call
//! the C library's string functions.

use std::arch::naked_asm;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::io::{self, Write};
use std::sync::atomic::{AtomicPtr, Ordering};
use std::{mem, ptr};

/// The version of `dlsym` that every glibc has for this processor.
const GLIBC_VERSION: &CStr =
    if cfg!(target_arch = "x86_64") { c"GLIBC_2.2.5" } else { c"GLIBC_2.17" };
/// Before this version, libzmq's messages are smaller than ours, so a program leaves too little room.
const OLDEST_LIBZMQ: [c_int; 2] = [4, 1];
/// The prefixes of the names of functions that only a later libzmq has. They would misread our sockets and messages.
const LATER: [&str; 2] = ["zmq_disconnect_peer", "zmq_poller_"];

type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void;
type Version = unsafe extern "C" fn(*mut c_int, *mut c_int, *mut c_int);

/// The function and the handle with which a lookup continues. They are returned in two registers.
#[repr(C)]
struct Route {
    handle: *mut c_void,
    dlsym: Dlsym,
}

/// glibc answers `RTLD_NEXT` and `RTLD_DEFAULT` according to its return address. So this jumps to
/// glibc's function instead of calling it, which only assembly can promise.
///
/// # Safety
///
/// The contract of dlsym(3) applies: `handle` is an open library or a pseudo-handle, and `name` is a C
/// string. The assembly keeps the stack aligned, and restores `name` and the return address before it jumps.
#[unsafe(no_mangle)]
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    #[cfg(target_arch = "x86_64")]
    naked_asm!(
        "push rsi",
        "call {route}",
        "pop rsi",
        "mov rdi, rax",
        "jmp rdx",
        route = sym route,
    );
    #[cfg(target_arch = "aarch64")]
    naked_asm!(
        "stp x1, x30, [sp, #-16]!",
        "bl {route}",
        "mov x16, x1",
        "ldp x1, x30, [sp], #16",
        "br x16",
        route = sym route,
    );
}

/// # Safety
///
/// The contract of [`dlsym`] applies.
unsafe extern "C" fn route(handle: *mut c_void, name: *const c_char) -> Route {
    let dlsym = glibc_dlsym();
    // SAFETY: the comparison stops at the first difference, so it never reads past the name's NUL.
    let is_zmq = |(at, &byte): (usize, &u8)| unsafe { *name.cast::<u8>().add(at) } == byte;
    if handle == libc::RTLD_NEXT || !b"zmq_".iter().enumerate().all(is_zmq) {
        return Route { handle, dlsym };
    }
    // SAFETY: the arguments are the caller's own, and `dlsym` is glibc's.
    let handle = unsafe { replacement(dlsym, handle, name) }.unwrap_or(handle);
    Route { handle, dlsym }
}

/// Returns this library's handle, if looking in `handle` would find a function of another libzmq.
///
/// # Safety
///
/// `dlsym` must be glibc's, and the other arguments must meet its contract.
unsafe fn replacement(
    dlsym: Dlsym,
    handle: *mut c_void,
    name: *const c_char,
) -> Option<*mut c_void> {
    // SAFETY: each handle below is the caller's, `RTLD_DEFAULT` or one that `dlopen` has just
    // returned. Each name is the caller's or a literal.
    let find = |handle, name| Some(unsafe { dlsym(handle, name) }).filter(|at| !at.is_null());
    let found = find(handle, name)?;
    // SAFETY: the address is in this library, which is never unloaded.
    let own_path = unsafe { library_of(route as *const c_void) }?;
    // SAFETY: the path is a C string. With `RTLD_NOLOAD`, nothing is loaded and no constructor runs.
    let own = unsafe { libc::dlopen(own_path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
    if own.is_null() {
        return None;
    }
    // SAFETY: the name is a C string that outlives this call.
    let text = unsafe { CStr::from_ptr(name) }.to_bytes();
    let is_foreign = match find(own, name) {
        // The function that the whole process uses may be a wrapper that the user has preloaded around ours.
        Some(ours) => found != ours && Some(found) != find(libc::RTLD_DEFAULT, name),
        None => LATER.iter().any(|later| text.starts_with(later.as_bytes())),
    };
    if is_foreign && let Some(version) = find(handle, c"zmq_version".as_ptr()) {
        // SAFETY: that is the other library's `zmq_version`, and the caller holds the library open.
        unsafe { stop_if_too_old(version) };
    }
    is_foreign.then_some(own)
}

/// # Safety
///
/// `function` must be the `zmq_version` of a library that stays loaded during the call.
unsafe fn stop_if_too_old(function: *mut c_void) {
    let [mut major, mut minor, mut patch] = [0; 3];
    // SAFETY: `zmq_version` has this signature in every libzmq. It only stores three numbers, so it
    // calls none of our functions.
    unsafe { mem::transmute::<*mut c_void, Version>(function)(&mut major, &mut minor, &mut patch) };
    if [major, minor] < OLDEST_LIBZMQ {
        // SAFETY: the library stays loaded, and the path is used only here.
        let path = unsafe { library_of(function) }.unwrap_or_default();
        // The program is stopped even if it has closed its standard error.
        let _ = writeln!(
            io::stderr(),
            "fanwire: error: this program has opened {path:?}, which is libzmq \
             {major}.{minor}.{patch}, and Fanwire can replace only libzmq 4.1 or later; build the \
             program for a newer libzmq, or run it without Fanwire"
        );
        // SAFETY: `_exit` has no precondition, and runs no exit handler that could use either library.
        unsafe { libc::_exit(1) };
    }
}

/// Returns the path of the library that holds an address.
///
/// # Safety
///
/// That library must stay loaded during `'a`, because the dynamic linker owns the path.
unsafe fn library_of<'a>(address: *const c_void) -> Option<&'a CStr> {
    // SAFETY: `Dl_info` has only raw pointers, for which zero is a valid value.
    let mut info: libc::Dl_info = unsafe { mem::zeroed() };
    // SAFETY: `dladdr` only compares the address, and writes to nothing but `info`.
    if unsafe { libc::dladdr(address, &raw mut info) } == 0 || info.dli_fname.is_null() {
        return None;
    }
    // SAFETY: `dladdr` has returned a C string, which lasts as long as the library is loaded.
    Some(unsafe { CStr::from_ptr(info.dli_fname) })
}

fn glibc_dlsym() -> Dlsym {
    static KNOWN: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
    let mut address = KNOWN.load(Ordering::Relaxed);
    if address.is_null() {
        // SAFETY: `from` is one of the two pseudo-handles, and both names are C strings.
        let find = |from| unsafe { libc::dlvsym(from, c"dlsym".as_ptr(), GLIBC_VERSION.as_ptr()) };
        address = find(libc::RTLD_NEXT);
        if address.is_null() {
            // glibc comes before this library. Our own `dlsym` has no version, and is passed over.
            address = find(libc::RTLD_DEFAULT);
        }
        KNOWN.store(address, Ordering::Relaxed);
    }
    // SAFETY: the address is that of glibc's `dlsym`, which has this signature, or null, which is `None`.
    unsafe { mem::transmute::<*mut c_void, Option<Dlsym>>(address) }.expect("glibc has dlsym")
}
