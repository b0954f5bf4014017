//! `pthread_cancel`, with which a C program can end one of its threads at the C library's next cancellation point.
//!
//! That unwinds the thread's stack, which Rust allows only through frames that have nothing to drop.

use std::ffi::c_int;
use std::marker::PhantomData;

const PTHREAD_CANCEL_DISABLE: c_int = 1;

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, before: *mut c_int) -> c_int;
}

/// While this exists, a request to cancel its thread stays pending.
#[derive(Debug)]
pub struct Shield {
    before: c_int,
    /// It must be dropped on its own thread.
    _thread: PhantomData<*const ()>,
}

impl Shield {
    /// Shields the calling thread.
    #[inline]
    pub fn raise() -> Self {
        let mut before = 0;
        // SAFETY: the state is a valid one, and `before` is writable.
        unsafe { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &raw mut before) };
        Self { before, _thread: PhantomData }
    }
}

impl Drop for Shield {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: as above. Enabling cancellation is no cancellation point itself.
        unsafe { pthread_setcancelstate(self.before, &raw mut self.before) };
    }
}
