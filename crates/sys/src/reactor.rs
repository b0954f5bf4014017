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
    last: Option<Registration>,
    is_waiting: bool,
    is_driven: bool,
}

/// A runtime, and the set as that watches it, unless it has refused.
type Registration = (Id, Option<AsyncFd<Watched>>);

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
        let registration = Self::registration(&mut self.last, set)?;
        // The readiness is read before the I/O, so that clearing it afterwards loses no later event.
        let guard = match registration.poll_read_ready(context) {
            Poll::Ready(guard) => Some(guard.ok()?),
            Poll::Pending => None,
        };
        self.is_driven |= guard.is_some();
        self.is_waiting = false;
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
        self.is_waiting = true;
        Some(Poll::Pending)
    }

    /// Whether the reactor can be relied on to wake the task. It cannot if no thread drives its runtime.
    pub fn is_driven(&self) -> bool {
        self.is_driven
    }

    /// Notes that the task has what it wants without any I/O of its own. If it was waiting, another thread has been quicker than the reactor.
    pub fn on_served(&mut self) {
        self.is_driven &= !std::mem::take(&mut self.is_waiting);
    }

    fn registration<'a>(
        last: &'a mut Option<Registration>,
        set: &Arc<PollSet>,
    ) -> Option<&'a AsyncFd<Watched>> {
        let runtime = Handle::try_current().ok()?.id();
        last.take_if(|(known, _)| *known != runtime);
        let (_, registration) = last.get_or_insert_with(|| {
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
