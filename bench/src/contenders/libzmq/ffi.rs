//! The few calls of the system's libzmq that the benchmark needs, behind safe types.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{self, NonNull};

use anyhow::{Error, Result, anyhow};

/// Socket types, numbered as in `zmq.h`.
#[derive(Clone, Copy)]
pub enum Kind {
    /// `ZMQ_SUB`
    Sub = 2,
    /// `ZMQ_XPUB`
    XPub = 9,
    /// `ZMQ_XSUB`
    XSub = 10,
}

/// Integer socket options, numbered as in `zmq.h`.
#[derive(Clone, Copy)]
pub enum Setting {
    /// `ZMQ_RATE`, in kbit/s
    Rate = 8,
    /// `ZMQ_RECOVERY_IVL`, in milliseconds
    RecoveryInterval = 9,
    /// `ZMQ_SNDBUF`
    SendBuffer = 11,
    /// `ZMQ_RCVBUF`
    ReceiveBuffer = 12,
    /// `ZMQ_SNDHWM`
    SendMark = 23,
    /// `ZMQ_RCVHWM`
    ReceiveMark = 24,
    /// `ZMQ_XPUB_VERBOSE`
    Verbose = 40,
    /// `ZMQ_XPUB_NODROP`
    NoDrop = 69,
}

const SUBSCRIBE: c_int = 6;
const SEND_MORE: c_int = 2;

/// A context. It is never terminated, so it outlives every socket.
pub struct Context(NonNull<c_void>);

// SAFETY: libzmq documents contexts as safe to share between threads.
unsafe impl Sync for Context {}

/// A socket, with the one or two parts that it last received.
pub struct Socket {
    handle: NonNull<c_void>,
    /// Initialised for as long as the socket exists.
    parts: Box<[RawMessage; 2]>,
}

/// `zmq_msg_t`
#[repr(C, align(8))]
struct RawMessage([u8; 64]);

#[link(name = "zmq")]
unsafe extern "C" {
    safe fn zmq_errno() -> c_int;
    safe fn zmq_strerror(code: c_int) -> *const c_char;
    safe fn zmq_ctx_new() -> *mut c_void;
    fn zmq_socket(context: *mut c_void, kind: c_int) -> *mut c_void;
    fn zmq_close(socket: *mut c_void) -> c_int;
    fn zmq_setsockopt(socket: *mut c_void, name: c_int, value: *const c_void, len: usize) -> c_int;
    fn zmq_bind(socket: *mut c_void, endpoint: *const c_char) -> c_int;
    fn zmq_connect(socket: *mut c_void, endpoint: *const c_char) -> c_int;
    fn zmq_send(socket: *mut c_void, data: *const c_void, len: usize, flags: c_int) -> c_int;
    fn zmq_proxy(front: *mut c_void, back: *mut c_void, capture: *mut c_void) -> c_int;
    fn zmq_msg_init(message: *mut RawMessage) -> c_int;
    fn zmq_msg_close(message: *mut RawMessage) -> c_int;
    fn zmq_msg_recv(message: *mut RawMessage, socket: *mut c_void, flags: c_int) -> c_int;
    fn zmq_msg_data(message: *mut RawMessage) -> *mut c_void;
}

impl Context {
    /// A context with one I/O thread.
    pub fn new() -> Result<Self> {
        NonNull::new(zmq_ctx_new()).map(Self).ok_or_else(last_error)
    }

    /// Opens a socket.
    pub fn socket(&self, kind: Kind) -> Result<Socket> {
        // SAFETY: the context is live.
        let handle = unsafe { zmq_socket(self.0.as_ptr(), kind as c_int) };
        let handle = NonNull::new(handle).ok_or_else(last_error)?;
        let mut parts = Box::new([const { RawMessage([0; 64]) }; 2]);
        for part in parts.iter_mut() {
            // SAFETY: the part has the size and alignment of a `zmq_msg_t`. The call cannot fail.
            unsafe { zmq_msg_init(part) };
        }
        Ok(Socket { handle, parts })
    }
}

impl Socket {
    /// Sets an option.
    pub fn set(&mut self, setting: Setting, value: c_int) -> Result<()> {
        self.set_bytes(setting as c_int, &value.to_ne_bytes())
    }

    /// Subscribes to a prefix.
    pub fn subscribe(&mut self, prefix: &[u8]) -> Result<()> {
        self.set_bytes(SUBSCRIBE, prefix)
    }

    /// Binds to an endpoint.
    pub fn bind(&mut self, endpoint: &str) -> Result<()> {
        let endpoint = CString::new(endpoint)?;
        // SAFETY: the socket is open and the string is terminated.
        check(unsafe { zmq_bind(self.handle.as_ptr(), endpoint.as_ptr()) }).map(drop)
    }

    /// Connects to an endpoint.
    pub fn connect(&mut self, endpoint: &str) -> Result<()> {
        let endpoint = CString::new(endpoint)?;
        // SAFETY: the socket is open and the string is terminated.
        check(unsafe { zmq_connect(self.handle.as_ptr(), endpoint.as_ptr()) }).map(drop)
    }

    /// Sends a copy of `data`, blocking if need be.
    #[inline]
    pub fn send(&mut self, data: &[u8]) -> Result<()> {
        self.send_part(data, 0)
    }

    /// Like [`Self::send`], for a message of two parts.
    #[inline]
    pub fn send_pair(&mut self, first: &[u8], second: &[u8]) -> Result<()> {
        self.send_part(first, SEND_MORE)?;
        self.send_part(second, 0)
    }

    /// Waits for a message and lends it without a copy.
    #[inline]
    pub fn recv(&mut self) -> Result<&[u8]> {
        // SAFETY: the socket is open and the part initialised.
        unsafe { recv_part(self.handle, &mut self.parts[0]) }
    }

    /// Like [`Self::recv`], for a message of two parts.
    #[inline]
    pub fn recv_pair(&mut self) -> Result<(&[u8], &[u8])> {
        let [first, second] = &mut *self.parts;
        // SAFETY: the socket is open and both parts are initialised.
        unsafe { Ok((recv_part(self.handle, first)?, recv_part(self.handle, second)?)) }
    }

    /// Forwards between this socket and `other` until something fails.
    pub fn proxy(&mut self, other: &mut Self) -> Result<()> {
        // SAFETY: both sockets are open and exclusively borrowed; capturing is optional.
        let code =
            unsafe { zmq_proxy(self.handle.as_ptr(), other.handle.as_ptr(), ptr::null_mut()) };
        check(code).map(drop)
    }

    #[inline]
    fn send_part(&mut self, data: &[u8], flags: c_int) -> Result<()> {
        let socket = self.handle.as_ptr();
        // SAFETY: the socket is open, and `data` is only read, during the call.
        check(unsafe { zmq_send(socket, data.as_ptr().cast(), data.len(), flags) }).map(drop)
    }

    fn set_bytes(&mut self, name: c_int, value: &[u8]) -> Result<()> {
        let (socket, data) = (self.handle.as_ptr(), value.as_ptr().cast());
        // SAFETY: the socket is open, and `value` is only copied, during the call.
        check(unsafe { zmq_setsockopt(socket, name, data, value.len()) }).map(drop)
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        // SAFETY: all are live, and none is used again.
        unsafe {
            for part in self.parts.iter_mut() {
                zmq_msg_close(part);
            }
            zmq_close(self.handle.as_ptr());
        }
    }
}

/// Receives into `part`, which releases its old content.
///
/// # Safety
///
/// The socket must be open, and `part` initialised.
#[inline]
unsafe fn recv_part(socket: NonNull<c_void>, part: &mut RawMessage) -> Result<&[u8]> {
    // SAFETY: the caller vouches for both.
    let len = check(unsafe { zmq_msg_recv(part, socket.as_ptr(), 0) })?;
    // SAFETY: the part holds at least `len` bytes at a pointer that is not null, for as long as it
    // is borrowed.
    Ok(unsafe { std::slice::from_raw_parts(zmq_msg_data(part).cast(), len) })
}

#[inline]
fn check(code: c_int) -> Result<usize> {
    usize::try_from(code).map_err(|_| last_error())
}

#[cold]
fn last_error() -> Error {
    // SAFETY: `zmq_strerror` returns a terminated string for any code.
    let text = unsafe { CStr::from_ptr(zmq_strerror(zmq_errno())) };
    anyhow!("libzmq: {}", text.to_string_lossy())
}
