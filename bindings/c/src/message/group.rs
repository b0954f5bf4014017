//! The name of a group of RADIO and DISH, as a message holds it.

use std::cell::Cell;
use std::ffi::c_char;

use crate::errno::{Errno, Outcome};

/// `ZMQ_GROUP_MAX_LENGTH`.
const MAX_LEN: usize = 255;

thread_local! {
    /// The memory of the thread's last group, so that its next message needs no allocation.
    static SPARE: Cell<Option<Box<Name>>> = const { Cell::new(None) };
}

/// A name with a NUL after it.
#[derive(Debug, Clone, Default)]
struct Name(Vec<u8>);

/// The box keeps it thin, so that it fits into a `zmq_msg_t`. A message that has no group has no box.
#[derive(Debug, Clone, Default)]
pub(crate) struct Group(Option<Box<Name>>);

impl Group {
    pub(crate) fn check(name: &[u8]) -> Outcome {
        if name.len() <= MAX_LEN { Ok(()) } else { Err(Errno::INVALID) }
    }

    #[inline]
    pub(crate) fn new(name: &[u8]) -> Self {
        let mut own = SPARE.try_with(Cell::take).ok().flatten().unwrap_or_default();
        own.0.clear();
        own.0.extend_from_slice(name);
        own.0.push(0);
        Self(Some(own))
    }

    #[inline]
    pub(crate) fn name(&self) -> &[u8] {
        self.0.as_ref().map_or(&[], |name| &name.0[..name.0.len() - 1])
    }

    pub(crate) fn as_ptr(&self) -> *const c_char {
        self.0.as_ref().map_or(c"".as_ptr(), |name| name.0.as_ptr().cast())
    }
}

impl Drop for Group {
    #[inline]
    fn drop(&mut self) {
        if let Some(name) = self.0.take() {
            let _ = SPARE.try_with(|spare| spare.set(Some(name)));
        }
    }
}
