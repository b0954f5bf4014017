//! Having tokio's reactor watch a set of descriptors, so that a task is woken with no other thread in between.

use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::{Context, Poll};

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::runtime::{Handle, Id};

use crate::poll::PollSet;

/// A poll set's place in the reactor of the runtime that has last waited for it.
#[derive(Debug, Default)]
pub struct Reactor {
    /// The registration is missing if the runtime has refused it.
    last: Option<(Id, Option<AsyncFd<Watched>>)>,
}

#[derive(Debug)]
struct Watched(Arc<PollSet>);

/// What a task's I/O has come to.
#[derive(Debug)]
pub enum Step<T> {
    /// The task has what it has waited for.
    Done(T),
    /// Some descriptors were ready, and more may be.
    Busy,
    /// No descriptor was ready.
    Idle,
}

impl Reactor {
    /// Calls `step`, which does the I/O that is ready in `set`, and has the task woken when there may be more.
    /// Returns `None`, without calling `step`, unless the task runs on a tokio runtime that does I/O.
    pub fn poll<T>(
        &mut self,
        set: &Arc<PollSet>,
        context: &mut Context<'_>,
        step: impl FnOnce() -> Step<T>,
    ) -> Option<Poll<T>> {
        let registration = self.registration(set)?;
        // The readiness is read before the I/O, so that clearing it afterwards loses no later event.
        let guard = match registration.poll_read_ready(context) {
            Poll::Ready(guard) => Some(guard.ok()?),
            Poll::Pending => None,
        };
        let is_idle = match (step(), guard) {
            (Step::Done(value), _) => return Some(Poll::Ready(value)),
            (Step::Busy, _) => false,
            (Step::Idle, None) => true,
            (Step::Idle, Some(mut guard)) => {
                guard.clear_ready();
                registration.poll_read_ready(context).is_pending()
            }
        };
        // The reactor reports only changes, so a set that may still be ready has to be looked at again.
        if !is_idle {
            context.waker().wake_by_ref();
        }
        Some(Poll::Pending)
    }

    fn registration(&mut self, set: &Arc<PollSet>) -> Option<&AsyncFd<Watched>> {
        let runtime = Handle::try_current().ok()?.id();
        self.last.take_if(|(known, _)| *known != runtime);
        let (_, registration) = self.last.get_or_insert_with(|| {
            // SAFETY: `Watched` keeps its one descriptor open for as long as it exists.
            let register = || unsafe {
                AsyncFd::register_with_interest(Watched(Arc::clone(set)), Interest::READABLE)
            };
            // A panic is tokio's only way to say that a runtime was built without I/O.
            (runtime, catch_unwind(AssertUnwindSafe(register)).ok().and_then(Result::ok))
        });
        registration.as_ref()
    }
}

impl AsRawFd for Watched {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_fd().as_raw_fd()
    }
}
