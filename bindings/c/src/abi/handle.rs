//! The opaque pointers by which a program holds contexts, sockets, timers and the like.

use std::ffi::c_void;
use std::ptr;

use crate::errno::{Errno, Outcome};

/// A value on the heap, behind a tag that tells its kind. No two kinds may share a `TAG`.
#[repr(C)]
pub(super) struct Handle<T, const TAG: u32> {
    tag: u32,
    value: T,
}

impl<T, const TAG: u32> Handle<T, TAG> {
    /// Moves a value to the heap, and returns the pointer that the program gets.
    pub(super) fn create(value: T) -> *mut c_void {
        Box::into_raw(Box::new(Self { tag: TAG, value })).cast()
    }

    /// Returns the address of the value, or `error` if the pointer is null or of another kind. The
    /// caller decides whether it may borrow the value mutably.
    ///
    /// # Safety
    ///
    /// `pointer` must be null, or come from `create` of any kind and not have been taken since.
    #[inline(always)]
    pub(super) unsafe fn get(pointer: *mut c_void, error: Errno) -> Outcome<*mut T> {
        let handle = pointer.cast::<Self>();
        // SAFETY: a handle of any kind starts with its tag, and only `take` writes to that.
        if handle.is_null() || !handle.is_aligned() || unsafe { (*handle).tag } != TAG {
            return Err(error);
        }
        // SAFETY: the tag shows that the allocation is a `Self`, so the field lies within it.
        Ok(unsafe { &raw mut (*handle).value })
    }

    /// Frees the handle and returns its value.
    ///
    /// # Safety
    ///
    /// The contract of [`Self::get`] applies, and nothing may use the handle during or after this call.
    pub(super) unsafe fn take(pointer: *mut c_void, error: Errno) -> Outcome<T> {
        // SAFETY: once `get` has accepted the pointer, it is the box that `create` made, and the
        // caller gives up the only claim to it.
        unsafe {
            Self::get(pointer, error)?;
            // With the tag cleared, a program that wrongly closes twice will probably get an error.
            ptr::write_volatile(pointer.cast::<u32>(), 0);
            Ok(Box::from_raw(pointer.cast::<Self>()).value)
        }
    }

    /// Drops the handle in a variable of the program's, and then sets the variable to null.
    ///
    /// # Safety
    ///
    /// `variable` must be null, or point to a writable pointer that meets the contract of [`Self::take`].
    pub(super) unsafe fn destroy(variable: *mut *mut c_void) -> Outcome {
        // SAFETY: the variable is null or initialised and writable.
        let pointer = unsafe { variable.as_mut() }.ok_or(Errno::FAULT)?;
        // SAFETY: the caller gives up the handle in the variable.
        drop(unsafe { Self::take(*pointer, Errno::FAULT) }?);
        *pointer = ptr::null_mut();
        Ok(())
    }
}
