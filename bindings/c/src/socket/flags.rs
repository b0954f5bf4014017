//! The flags of a call that sends or receives.

use std::ffi::c_int;

/// The flags of a call that sends or receives.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Flags {
    /// The call may wait, which is the absence of `ZMQ_DONTWAIT`.
    pub(crate) wait: bool,
    /// More parts of the same message follow, which is `ZMQ_SNDMORE`.
    pub(crate) more: bool,
}

impl Flags {
    pub(crate) const WAIT: Self = Self { wait: true, more: false };
    pub(crate) const DONT_WAIT: Self = Self { wait: false, more: false };

    #[inline]
    pub(crate) fn from_bits(bits: c_int) -> Self {
        const DONTWAIT: c_int = 1;
        const SNDMORE: c_int = 2;
        Self { wait: bits & DONTWAIT == 0, more: bits & SNDMORE != 0 }
    }

    #[inline]
    pub(crate) fn with_more(self, more: bool) -> Self {
        Self { more, ..self }
    }
}
