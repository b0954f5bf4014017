//! `zmq_msg_t`: one part of a message.

pub(crate) mod loans;

use std::cell::UnsafeCell;
use std::ffi::c_void;
use std::sync::Arc;
use std::{iter, ptr, slice};

use bytes::Bytes;
use fanwire_socket::inner::Origin;

use crate::errno::{Errno, Outcome};
use loans::Loans;

/// What a `zmq_msg_t` has room for.
const INLINE: usize = 38;
/// Marks a message that is initialised and not closed.
const ALIVE: u32 = 0x4657_4D47;

pub(crate) type Free = unsafe extern "C" fn(data: *mut c_void, hint: *mut c_void);

#[derive(Debug, Clone)]
pub(crate) struct Msg {
    body: Body,
    pub(crate) origin: Option<Arc<Origin>>,
    mark: u32,
    pub(crate) more: bool,
}

// It fits wherever `Msg::place` puts it.
const _: () = assert!(size_of::<Msg>() + align_of::<Msg>() - 1 <= 64);

#[derive(Debug, Clone)]
enum Body {
    Inline(u8, [u8; INLINE]),
    /// The program can write to it through any copy.
    Heap(Arc<[UnsafeCell<u8>]>),
    Foreign(Arc<Foreign>),
}

/// The program's own memory.
#[derive(Debug)]
pub(crate) struct Foreign {
    data: *mut c_void,
    len: usize,
    free: Option<Free>,
    hint: *mut c_void,
}

// SAFETY: libzmq's contract is that the memory stays as it is until `free`, which any thread may call.
unsafe impl Send for Foreign {}
// SAFETY: as above.
unsafe impl Sync for Foreign {}

impl Default for Msg {
    fn default() -> Self {
        Self::of(Body::Inline(0, [0; INLINE]))
    }
}

impl Msg {
    fn of(body: Body) -> Self {
        Self { body, origin: None, mark: ALIVE, more: false }
    }

    pub(crate) fn zeroed(len: usize) -> Outcome<Self> {
        if len <= INLINE {
            return Ok(Self::of(Body::Inline(len as u8, [0; INLINE])));
        }
        // An allocation that fails would end the process, so a huge one is tried first.
        Vec::<u8>::new()
            .try_reserve_exact(if len < 1 << 30 { 0 } else { len })
            .map_err(|_| Errno(libc::ENOMEM))?;
        Ok(Self::of(Body::Heap(iter::repeat_with(|| UnsafeCell::new(0)).take(len).collect())))
    }

    #[inline]
    pub(crate) fn copy_of(bytes: &[u8]) -> Self {
        if bytes.len() <= INLINE {
            let mut inline = [0; INLINE];
            inline[..bytes.len()].copy_from_slice(bytes);
            return Self::of(Body::Inline(bytes.len() as u8, inline));
        }
        let bytes = Arc::into_raw(Arc::<[u8]>::from(bytes));
        // SAFETY: `UnsafeCell<u8>` is laid out as `u8` is, and this is the only reference.
        Self::of(Body::Heap(unsafe { Arc::from_raw(bytes as *const [UnsafeCell<u8>]) }))
    }

    /// # Safety
    ///
    /// `data` must be readable for `len` bytes until `free` is called, or for ever without one.
    pub(crate) unsafe fn foreign(
        data: *mut c_void,
        len: usize,
        free: Option<Free>,
        hint: *mut c_void,
    ) -> Self {
        Self::of(Body::Foreign(Arc::new(Foreign { data, len, free, hint })))
    }

    /// Where the message lies in a `zmq_msg_t`. To some bindings that is 64 bytes at any address.
    #[inline]
    pub(crate) fn place(pointer: *mut Self) -> Outcome<*mut Self> {
        let slack = align_of::<Self>() - 1;
        let place = pointer.map_addr(|address| address.wrapping_add(slack) & !slack);
        if place.is_null() { Err(Errno::FAULT) } else { Ok(place) }
    }

    /// The message at `pointer`, unless that is null or was closed.
    ///
    /// # Safety
    ///
    /// It must be null, or point to a `zmq_msg_t` that nothing else uses meanwhile.
    #[inline]
    pub(crate) unsafe fn at<'a>(pointer: *mut Self) -> Outcome<&'a mut Self> {
        // SAFETY: it is aligned and alive, and the caller has it alone.
        unsafe { Self::alive(pointer).map(|place| &mut *place) }
    }

    /// Like [`Self::at`], for the calls that take a `const zmq_msg_t *`.
    ///
    /// # Safety
    ///
    /// It must be null, or point to a `zmq_msg_t` that nothing changes meanwhile.
    #[inline]
    pub(crate) unsafe fn seen<'a>(pointer: *const Self) -> Outcome<&'a Self> {
        // SAFETY: it is aligned and alive, and others only read it.
        unsafe { Self::alive(pointer.cast_mut()).map(|place| &*place) }
    }

    #[inline]
    unsafe fn alive(pointer: *mut Self) -> Outcome<*mut Self> {
        let place = Self::place(pointer)?;
        // SAFETY: it lies within the caller's `zmq_msg_t`, and only the mark is read.
        if unsafe { (*place).mark } == ALIVE { Ok(place) } else { Err(Errno::FAULT) }
    }

    pub(crate) fn close(&mut self) {
        *self = Self { mark: 0, ..Self::default() };
    }

    pub(crate) fn is_foreign(&self) -> bool {
        matches!(self.body, Body::Foreign(_))
    }

    pub(crate) fn is_shared(&self) -> bool {
        match &self.body {
            Body::Inline(..) => false,
            Body::Heap(bytes) => Arc::strong_count(bytes) > 1,
            Body::Foreign(foreign) => foreign.free.is_none() || Arc::strong_count(foreign) > 1,
        }
    }

    #[inline]
    pub(crate) fn data(&mut self) -> *mut c_void {
        match &mut self.body {
            Body::Inline(_, bytes) => bytes.as_mut_ptr().cast(),
            Body::Heap(bytes) => UnsafeCell::raw_get(bytes.as_ptr()).cast(),
            Body::Foreign(foreign) => foreign.data,
        }
    }

    /// Its bytes for a queue, which keeps the program's memory rather than a copy.
    pub(crate) fn share(&self, loans: &Loans) -> Bytes {
        match &self.body {
            Body::Foreign(foreign) => loans.lend(Arc::clone(foreign)),
            _ => Bytes::copy_from_slice(self.as_ref()),
        }
    }
}

impl AsRef<[u8]> for Msg {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        match &self.body {
            Body::Inline(len, bytes) => &bytes[..usize::from(*len)],
            // SAFETY: the program may not write to a message while a call is using it.
            Body::Heap(bytes) => unsafe { &*(ptr::from_ref(&**bytes) as *const [u8]) },
            Body::Foreign(foreign) => foreign.bytes(),
        }
    }
}

impl Foreign {
    pub(crate) fn needs_freeing(&self) -> bool {
        self.free.is_some()
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        if self.len == 0 {
            return &[];
        }
        // SAFETY: it is the contract of `Msg::foreign`.
        unsafe { slice::from_raw_parts(self.data.cast(), self.len) }
    }
}

impl Drop for Foreign {
    fn drop(&mut self) {
        if let Some(free) = self.free {
            // SAFETY: the program gave us this function for this memory, and nothing refers to that now.
            unsafe { free(self.data, self.hint) }
        }
    }
}
