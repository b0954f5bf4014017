//! The flags of a call that sends or receives.

use std::ffi::c_int;
use std::time::Duration;

use crate::patience::Waited;

/// The flags of a call that sends or receives.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Flags {
    /// The call may wait, which is the absence of `ZMQ_DONTWAIT`.
    pub(crate) wait: bool,
    /// More parts of the same message follow, which is `ZMQ_SNDMORE`.
    pub(crate) more: bool,
    pub(crate) waited: Waited,
}

impl Flags {
    pub(crate) const WAIT: Self = Self { wait: true, more: false, waited: Waited::NOT_AT_ALL };
    pub(crate) const DONT_WAIT: Self =
        Self { wait: false, more: false, waited: Waited::NOT_AT_ALL };

    #[inline]
    pub(crate) fn from_bits(bits: c_int, waited: Waited) -> Self {
        const DONTWAIT: c_int = 1;
        const SNDMORE: c_int = 2;
        Self { wait: bits & DONTWAIT == 0, more: bits & SNDMORE != 0, waited }
    }

    /// How long the call may wait now, if it may wait for `timeout` in all.
    #[inline]
    pub(crate) fn timeout(self, timeout: Option<Duration>) -> Option<Duration> {
        Some(if self.wait { self.waited.next_slice(timeout) } else { Duration::ZERO })
    }

    #[inline]
    pub(crate) fn with_more(self, more: bool) -> Self {
        Self { more, ..self }
    }
}
