//! Z85 text and CURVE keys.

use std::ffi::{c_char, c_int, c_void};
use std::io;

use fanwire_zmtp::{curve, z85};

use super::{bytes, call, status, text, write};
use crate::errno::{Errno, Outcome};

/// Encodes bytes as Z85, with a NUL after the text.
fn encode(bytes: &[u8]) -> Outcome<Vec<u8>> {
    Ok((z85::encode(bytes).ok_or(Errno::INVALID)? + "\0").into())
}

/// # Safety
///
/// `pointer` must be a C string.
unsafe fn decode(pointer: *const c_char) -> Outcome<Vec<u8>> {
    // SAFETY: the string is borrowed only until it has been decoded into a copy.
    z85::decode(unsafe { text(pointer) }?.as_bytes()).ok_or(Errno::INVALID)
}

/// # Safety
///
/// `data` must point to `len` readable bytes, and `buffer` must have room for `len * 5 / 4 + 1`.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_z85_encode(
    buffer: *mut c_char,
    data: *const c_void,
    len: usize,
) -> *mut c_char {
    call(|| {
        if !len.is_multiple_of(4) {
            return Err(Errno::INVALID);
        }
        // SAFETY: the data is readable, and its borrow ends before the buffer is written.
        let text = encode(unsafe { bytes(data, len) }?)?;
        // SAFETY: zmq_z85_encode(3) asks for room for exactly this text and its NUL.
        unsafe { write(&text, buffer.cast()) }?;
        Ok(buffer)
    })
}

/// # Safety
///
/// `text` must be a C string, and `buffer` must have room for four fifths of its length.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_z85_decode(buffer: *mut c_void, text: *const c_char) -> *mut c_void {
    // SAFETY: zmq_z85_decode(3) asks for room for exactly the decoded bytes. They are a copy, so
    // the buffer may overlap the text.
    call(|| unsafe { write(&decode(text)?, buffer) }.map(|()| buffer))
}

/// # Safety
///
/// Each pointer must have room for 41 bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_curve_keypair(public: *mut c_char, secret: *mut c_char) -> c_int {
    status(|| {
        let mut key = curve::Key::default();
        getrandom::fill(&mut key).map_err(io::Error::from)?;
        // SAFETY: a key has 32 bytes, so its text and the NUL fill the 41 of zmq_curve_keypair(3).
        unsafe {
            write(&encode(&curve::public_key(&key))?, public.cast())?;
            write(&encode(&key)?, secret.cast())
        }
    })
}

/// # Safety
///
/// `public` must have room for 41 bytes, and `secret` must be a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_curve_public(public: *mut c_char, secret: *const c_char) -> c_int {
    status(|| {
        // SAFETY: the secret key is a C string.
        let key = unsafe { decode(secret) }?.try_into().map_err(|_| Errno::INVALID)?;
        // SAFETY: a key has 32 bytes, so its text and the NUL take 41.
        unsafe { write(&encode(&curve::public_key(&key))?, public.cast()) }
    })
}
