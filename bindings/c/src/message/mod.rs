//! `zmq_msg_t`, which holds one part of a message.

mod group;
pub(crate) mod queued;

use std::cell::UnsafeCell;
use std::ffi::c_void;
use std::sync::Arc;
use std::{iter, ptr, slice};

use bytes::Bytes;
use fanwire_socket::inner::Origin;
use fanwire_sys::cancellation::Shield;

use crate::errno::{Errno, Outcome};
pub(crate) use group::Group;
use queued::QueuedBuffers;

/// A part of up to this many bytes is stored in the `zmq_msg_t` itself.
const INLINE_CAPACITY: usize = 30;
/// Marks a message that is initialised and not closed.
const LIVE_TAG: [u8; 3] = *b"FWM";

pub(crate) type Free = unsafe extern "C" fn(data: *mut c_void, hint: *mut c_void);

#[derive(Debug, Clone)]
pub(crate) struct Msg {
    body: Body,
    pub(crate) origin: Option<Arc<Origin>>,
    /// The group of a RADIO's or a DISH's message.
    pub(crate) group: Group,
    /// The number of a SERVER's or a PEER's peer. Zero stands for none.
    pub(crate) routing_id: u32,
    tag: [u8; 3],
    pub(crate) more: bool,
}

// A `Msg` fits in a `zmq_msg_t` wherever `Msg::align` puts it.
const _: () = assert!(size_of::<Msg>() + align_of::<Msg>() - 1 <= 64);

#[derive(Debug, Clone)]
enum Body {
    Inline(u8, [u8; INLINE_CAPACITY]),
    /// Copies of the message share these bytes, and the program can write to them through any copy.
    Heap(Arc<[UnsafeCell<u8>]>),
    UserBuffer(Arc<UserBuffer>),
}

/// A buffer that the program has handed over with `zmq_msg_init_data`.
#[derive(Debug)]
pub(crate) struct UserBuffer {
    data: *mut c_void,
    len: usize,
    free: Option<Free>,
    hint: *mut c_void,
}

// SAFETY: by zmq_msg_init_data(3), the library owns the buffer and may call `free` on any thread.
unsafe impl Send for UserBuffer {}
// SAFETY: a shared reference only reads the buffer, which the program does not change once it is sent.
unsafe impl Sync for UserBuffer {}

impl Default for Msg {
    fn default() -> Self {
        Self::with_body(Body::Inline(0, [0; INLINE_CAPACITY]))
    }
}

impl Msg {
    fn with_body(body: Body) -> Self {
        Self {
            body,
            origin: None,
            group: Group::default(),
            routing_id: 0,
            tag: LIVE_TAG,
            more: false,
        }
    }

    pub(crate) fn zeroed(len: usize) -> Outcome<Self> {
        if len <= INLINE_CAPACITY {
            return Ok(Self::with_body(Body::Inline(len as u8, [0; INLINE_CAPACITY])));
        }
        // A failed allocation would end the process, so a huge one is first tried in a way that can fail.
        if len >= 1 << 30 {
            Vec::<u8>::new().try_reserve_exact(len).map_err(|_| Errno(libc::ENOMEM))?;
        }
        Ok(Self::with_body(Body::Heap(
            iter::repeat_with(|| UnsafeCell::new(0)).take(len).collect(),
        )))
    }

    #[inline]
    pub(crate) fn copy_of(bytes: &[u8]) -> Self {
        if bytes.len() <= INLINE_CAPACITY {
            let mut inline = [0; INLINE_CAPACITY];
            inline[..bytes.len()].copy_from_slice(bytes);
            return Self::with_body(Body::Inline(bytes.len() as u8, inline));
        }
        let bytes = Arc::into_raw(Arc::<[u8]>::from(bytes));
        // SAFETY: `UnsafeCell<u8>` is laid out as `u8` is, and this is the only reference.
        Self::with_body(Body::Heap(unsafe { Arc::from_raw(bytes as *const [UnsafeCell<u8>]) }))
    }

    /// # Safety
    ///
    /// `data` must point to `len` bytes that stay valid until `free` is called, or for ever if there
    /// is none. They must be filled before the message is sent, and not change afterwards. It must be
    /// safe to call `free` once, on any thread.
    pub(crate) unsafe fn with_user_buffer(
        data: *mut c_void,
        len: usize,
        free: Option<Free>,
        hint: *mut c_void,
    ) -> Self {
        Self::with_body(Body::UserBuffer(Arc::new(UserBuffer { data, len, free, hint })))
    }

    /// Returns the address of the `Msg` within a `zmq_msg_t`. Some bindings treat that type as 64
    /// plain bytes, so it can be at any address.
    #[inline]
    pub(crate) fn align(pointer: *mut Self) -> Outcome<*mut Self> {
        let slack = align_of::<Self>() - 1;
        let aligned = pointer.map_addr(|address| address.wrapping_add(slack) & !slack);
        if aligned.is_null() { Err(Errno::FAULT) } else { Ok(aligned) }
    }

    /// Borrows the message at `pointer`, unless that is null or the message is closed.
    ///
    /// # Safety
    ///
    /// `pointer` must be null, or point to an initialised `zmq_msg_t` that nothing else uses during `'a`.
    #[inline]
    pub(crate) unsafe fn from_ptr_mut<'a>(pointer: *mut Self) -> Outcome<&'a mut Self> {
        // SAFETY: the checked address is that of a valid `Msg`, and the caller has it alone.
        unsafe { Self::check_live(pointer).map(|message| &mut *message) }
    }

    /// Like [`Self::from_ptr_mut`], for the calls that take a `const zmq_msg_t *`.
    ///
    /// # Safety
    ///
    /// `pointer` must be null, or point to an initialised `zmq_msg_t` that nothing changes during `'a`.
    #[inline]
    pub(crate) unsafe fn from_ptr<'a>(pointer: *const Self) -> Outcome<&'a Self> {
        // SAFETY: the checked address is that of a valid `Msg`, and other threads only read it.
        unsafe { Self::check_live(pointer.cast_mut()).map(|message| &*message) }
    }

    /// # Safety
    ///
    /// `pointer` must be null, or point to an initialised `zmq_msg_t` that nothing changes meanwhile.
    #[inline]
    unsafe fn check_live(pointer: *mut Self) -> Outcome<*mut Self> {
        let message = Self::align(pointer)?;
        // SAFETY: the aligned `Msg` lies within the caller's `zmq_msg_t`, and only its tag is read.
        if unsafe { (*message).tag } == LIVE_TAG { Ok(message) } else { Err(Errno::FAULT) }
    }

    /// Returns the size of the content without borrowing it, since the program may still be filling it.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        match &self.body {
            Body::Inline(len, _) => usize::from(*len),
            Body::Heap(bytes) => bytes.len(),
            Body::UserBuffer(buffer) => buffer.len,
        }
    }

    pub(crate) fn close(&mut self) {
        *self = Self { tag: [0; 3], ..Self::default() };
    }

    pub(crate) fn has_user_buffer(&self) -> bool {
        matches!(self.body, Body::UserBuffer(_))
    }

    pub(crate) fn is_shared(&self) -> bool {
        match &self.body {
            Body::Inline(..) => false,
            Body::Heap(bytes) => Arc::strong_count(bytes) > 1,
            Body::UserBuffer(buffer) => buffer.free.is_none() || Arc::strong_count(buffer) > 1,
        }
    }

    #[inline]
    pub(crate) fn data(&mut self) -> *mut c_void {
        match &mut self.body {
            Body::Inline(_, bytes) => bytes.as_mut_ptr().cast(),
            Body::Heap(bytes) => UnsafeCell::raw_get(bytes.as_ptr()).cast(),
            Body::UserBuffer(buffer) => buffer.data,
        }
    }

    /// Returns the content for a send queue. A buffer of the program's is shared, and anything else is copied.
    pub(crate) fn share(&self, queued: &QueuedBuffers) -> Bytes {
        match &self.body {
            Body::UserBuffer(buffer) => queued.share(Arc::clone(buffer)),
            _ => Bytes::copy_from_slice(self.as_ref()),
        }
    }
}

impl AsRef<[u8]> for Msg {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        match &self.body {
            Body::Inline(len, bytes) => &bytes[..usize::from(*len)],
            // SAFETY: `UnsafeCell<u8>` is laid out as `u8` is. The program may not write to a message
            // during a call, nor by zmq_msg_copy(3) through any copy of it.
            Body::Heap(bytes) => unsafe { &*(ptr::from_ref(&**bytes) as *const [u8]) },
            Body::UserBuffer(buffer) => buffer.bytes(),
        }
    }
}

impl UserBuffer {
    pub(crate) fn needs_freeing(&self) -> bool {
        self.free.is_some()
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        if self.len == 0 {
            return &[];
        }
        // SAFETY: `free` is called only on drop, so the bytes are still valid. They are borrowed only
        // to be sent, and by then the program has filled them.
        unsafe { slice::from_raw_parts(self.data.cast(), self.len) }
    }
}

impl Drop for UserBuffer {
    fn drop(&mut self) {
        if let Some(free) = self.free {
            let _shield = Shield::raise();
            // SAFETY: the program gave us this function for this buffer, and this was the last reference.
            unsafe { free(self.data, self.hint) }
        }
    }
}
