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
/// How the names of libzmq's draft functions begin. We have none of them, and another library's
/// would misread our sockets and messages.
const DRAFTS: [&str; 15] = [
    "zmq_connect_peer",
    "zmq_ctx_get_ext",
    "zmq_ctx_set_ext",
    "zmq_disconnect_peer",
    "zmq_join",
    "zmq_leave",
    "zmq_msg_group",
    "zmq_msg_init_buffer",
    "zmq_msg_routing_id",
    "zmq_msg_set_group",
    "zmq_msg_set_routing_id",
    "zmq_poller_",
    "zmq_ppoll",
    "zmq_socket_get_peer_state",
    "zmq_socket_monitor_",
];

type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void;
type Version = unsafe extern "C" fn(*mut c_int, *mut c_int, *mut c_int);

/// How a lookup goes on. It is returned in two registers.
#[repr(C)]
struct Route {
    handle: *mut c_void,
    dlsym: Dlsym,
}

/// glibc answers `RTLD_NEXT` and `RTLD_DEFAULT` according to its return address. So this jumps to
/// glibc's function instead of calling it, which only assembly can promise.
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

unsafe extern "C" fn route(handle: *mut c_void, name: *const c_char) -> Route {
    let dlsym = glibc_dlsym();
    // The comparison stops at the first difference, so it never reads past the name's end.
    let is_zmq = |(at, &byte): (usize, &u8)| unsafe { *name.cast::<u8>().add(at) } == byte;
    if handle == libc::RTLD_NEXT || !b"zmq_".iter().enumerate().all(is_zmq) {
        return Route { handle, dlsym };
    }
    Route { handle: unsafe { replacement(dlsym, handle, name) }.unwrap_or(handle), dlsym }
}

/// This library's handle, if looking in `handle` would find a function of another libzmq.
unsafe fn replacement(
    dlsym: Dlsym,
    handle: *mut c_void,
    name: *const c_char,
) -> Option<*mut c_void> {
    let find = |handle, name| Some(unsafe { dlsym(handle, name) }).filter(|at| !at.is_null());
    let found = find(handle, name)?;
    let own_path = library_of(route as *const c_void)?;
    let own = unsafe { libc::dlopen(own_path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
    let own = Some(own).filter(|own| !own.is_null())?;
    let text = unsafe { CStr::from_ptr(name) }.to_bytes();
    let is_foreign = match find(own, name) {
        // What the whole process uses may be a wrapper that the user has preloaded around ours.
        Some(ours) => found != ours && Some(found) != find(libc::RTLD_DEFAULT, name),
        None => DRAFTS.iter().any(|draft| text.starts_with(draft.as_bytes())),
    };
    if is_foreign && let Some(version) = find(handle, c"zmq_version".as_ptr()) {
        unsafe { stop_if_too_old(version) };
    }
    is_foreign.then_some(own)
}

/// `function` is the other library's `zmq_version`, which calls nothing else.
unsafe fn stop_if_too_old(function: *mut c_void) {
    let [mut major, mut minor, mut patch] = [0; 3];
    unsafe { mem::transmute::<*mut c_void, Version>(function)(&mut major, &mut minor, &mut patch) };
    if [major, minor] < OLDEST_LIBZMQ {
        let path = library_of(function).unwrap_or_default();
        // The program is stopped even if it has closed its standard error.
        let _ = writeln!(
            io::stderr(),
            "fanwire: error: this program has opened {path:?}, which is libzmq \
             {major}.{minor}.{patch}, and Fanwire can replace only libzmq 4.1 or later; build the \
             program for a newer libzmq, or run it without Fanwire"
        );
        unsafe { libc::_exit(1) };
    }
}

/// The path of the library that holds an address. It is valid while that library stays loaded.
fn library_of<'a>(address: *const c_void) -> Option<&'a CStr> {
    let mut info: libc::Dl_info = unsafe { mem::zeroed() };
    let found = unsafe { libc::dladdr(address, &raw mut info) } != 0 && !info.dli_fname.is_null();
    found.then(|| unsafe { CStr::from_ptr(info.dli_fname) })
}

fn glibc_dlsym() -> Dlsym {
    static KNOWN: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
    let mut address = KNOWN.load(Ordering::Relaxed);
    if address.is_null() {
        let find = |from| unsafe { libc::dlvsym(from, c"dlsym".as_ptr(), GLIBC_VERSION.as_ptr()) };
        address = find(libc::RTLD_NEXT);
        if address.is_null() {
            // glibc comes before this library. Our own `dlsym` has no version, and is passed over.
            address = find(libc::RTLD_DEFAULT);
        }
        KNOWN.store(address, Ordering::Relaxed);
    }
    unsafe { mem::transmute::<*mut c_void, Option<Dlsym>>(address) }.expect("glibc has dlsym")
}
