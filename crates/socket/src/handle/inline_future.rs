//! A future whose polling is compiled into its caller, as a blocking call's fast path is.

use std::pin::Pin;
use std::task::{Context, Poll};

pub(super) const UNFINISHED: &str = "a future is not polled after it has finished";

/// Like `std::future::poll_fn`. A call that does not wait takes a few nanoseconds, and half as much again unless it is inlined.
#[inline(always)]
pub(crate) fn inline_future<T>(
    poll: impl FnMut(&mut Context<'_>) -> Poll<T>,
) -> impl Future<Output = T> {
    InlineFuture(poll)
}

struct InlineFuture<F>(F);

// The closure is never pinned.
impl<F> Unpin for InlineFuture<F> {}

impl<T, F: FnMut(&mut Context<'_>) -> Poll<T>> Future for InlineFuture<F> {
    type Output = T;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        self.get_mut().0(context)
    }
}
