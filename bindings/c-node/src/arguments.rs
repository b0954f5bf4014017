//! Reading a C program's arguments. Each function is unsafe because a pointer that is not null must be valid for its lifetime.

use std::ffi::{CStr, c_char, c_void};
use std::time::Duration;
use std::{ptr, slice};

use fanwire::Error;

#[cold]
fn null(name: &str) -> Error {
    Error::Config(format!("{name} is NULL"))
}

#[inline]
pub(crate) unsafe fn object<'a, T>(name: &str, pointer: *const T) -> Result<&'a T, Error> {
    // SAFETY: the caller vouches for the pointer.
    unsafe { pointer.as_ref() }.ok_or_else(|| null(name))
}

#[inline]
pub(crate) unsafe fn object_mut<'a, T>(name: &str, pointer: *mut T) -> Result<&'a mut T, Error> {
    // SAFETY: the caller vouches for the pointer.
    unsafe { pointer.as_mut() }.ok_or_else(|| null(name))
}

pub(crate) fn function<F>(name: &str, function: Option<F>) -> Result<F, Error> {
    function.ok_or_else(|| null(name))
}

/// Returns the place for a result, which holds `NULL` until the call succeeds.
#[inline]
pub(crate) unsafe fn result<'a, T>(
    name: &str,
    place: *mut *mut T,
) -> Result<&'a mut *mut T, Error> {
    if place.is_null() {
        return Err(null(name));
    }
    // SAFETY: the caller vouches for the pointer, and its target has a value before it is borrowed.
    unsafe {
        place.write(ptr::null_mut());
        Ok(&mut *place)
    }
}

#[inline]
pub(crate) unsafe fn text<'a>(name: &str, pointer: *const c_char) -> Result<&'a str, Error> {
    // SAFETY: the caller vouches for the pointer.
    unsafe { optional_text(name, pointer) }?.ok_or_else(|| null(name))
}

#[inline]
pub(crate) unsafe fn optional_text<'a>(
    name: &str,
    pointer: *const c_char,
) -> Result<Option<&'a str>, Error> {
    // SAFETY: the caller vouches for the pointer, and for the zero byte at the end of its text.
    let text = (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }.to_str());
    text.transpose().map_err(|_| Error::Config(format!("{name} is not UTF-8")))
}

/// The pointer may be null if there are no items.
#[inline]
pub(crate) unsafe fn array<'a, T>(
    name: &str,
    start: *const T,
    len: usize,
) -> Result<&'a [T], Error> {
    Error::check_limit("the size", len, isize::MAX as usize / size_of::<T>())?;
    match len {
        0 => Ok(&[]),
        _ if start.is_null() => Err(null(name)),
        // SAFETY: the caller vouches for so many items.
        _ => Ok(unsafe { slice::from_raw_parts(start, len) }),
    }
}

#[inline]
pub(crate) unsafe fn bytes<'a>(start: *const c_void, size: usize) -> Result<&'a [u8], Error> {
    // SAFETY: the caller vouches for so many bytes.
    unsafe { array("value", start.cast(), size) }
}

#[inline]
pub(crate) fn timeout(milliseconds: i64) -> Duration {
    milliseconds.try_into().map_or(Duration::MAX, Duration::from_millis)
}
