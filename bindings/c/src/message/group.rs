//! The name of a group of RADIO and DISH, as a message holds it.

use std::cell::RefCell;
use std::ffi::c_char;
use std::sync::Arc;

use crate::errno::{Errno, Outcome};

/// `ZMQ_GROUP_MAX_LENGTH`.
const MAX_LEN: usize = 255;

thread_local! {
    /// The thread's last group. Its next message is likely to have the same, and then needs no allocation.
    static LAST: RefCell<Option<Group>> = const { RefCell::new(None) };
}

/// A name with a NUL after it. The vector keeps the pointer thin, so that it fits into a `zmq_msg_t`.
#[derive(Debug, Clone)]
pub(crate) struct Group(Arc<Vec<u8>>);

impl Group {
    pub(crate) fn check(name: &[u8]) -> Outcome {
        if name.len() <= MAX_LEN { Ok(()) } else { Err(Errno::INVALID) }
    }

    pub(crate) fn new(name: &[u8]) -> Self {
        let make = || Self(Arc::new([name, &[0]].concat()));
        let reuse = |last: &RefCell<Option<Self>>| {
            let mut last = last.borrow_mut();
            last.take_if(|last| last.name() != name);
            last.get_or_insert_with(make).clone()
        };
        LAST.try_with(reuse).unwrap_or_else(|_| make())
    }

    pub(crate) fn name(&self) -> &[u8] {
        &self.0[..self.0.len() - 1]
    }

    pub(crate) fn as_ptr(&self) -> *const c_char {
        self.0.as_ptr().cast()
    }
}
