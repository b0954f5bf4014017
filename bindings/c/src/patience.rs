//! Waiting in slices, so that a thread that waits can be cancelled.
//!
//! `pthread_cancel` unwinds the thread's stack, which is sound only once all of our own frames are gone. So a call
//! that has waited for one slice returns to its exported function, which acts on a cancellation and calls again.

use std::time::Duration;

use crate::errno::{Errno, Outcome};

/// A cancelled thread ends within this time.
const SLICE: Duration = Duration::from_millis(250);

/// How long a call has waited in its earlier slices.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Waited(Duration);

impl Waited {
    pub(crate) const NOT_AT_ALL: Self = Self(Duration::ZERO);

    pub(crate) fn and_one_slice(self) -> Self {
        Self(self.0 + SLICE)
    }

    /// The length of the next slice, for a call that may wait for `timeout` in all.
    #[inline]
    pub(crate) fn next_slice(self, timeout: Option<Duration>) -> Duration {
        timeout.map_or(SLICE, |timeout| timeout.saturating_sub(self.0).min(SLICE))
    }

    /// Turns the timeout of the next slice into [`Errno::SLICE_OVER`], unless that was the call's last.
    #[inline]
    pub(crate) fn settle<T>(self, timeout: Option<Duration>, outcome: Outcome<T>) -> Outcome<T> {
        match outcome {
            Err(Errno::AGAIN) if timeout.is_none_or(|timeout| timeout > self.0 + SLICE) => {
                Err(Errno::SLICE_OVER)
            }
            outcome => outcome,
        }
    }
}
