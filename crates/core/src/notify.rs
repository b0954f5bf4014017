//! One way for threads and tasks to wait until something has changed.
//!
//! `event-listener` keeps the waiters. It calls wakers while it holds its own lock, but a waker is the
//! program's code, and may poll or drop the very future that waits. So it is given stand-ins here, and the
//! real wakers run after its lock has been released.

use std::cell::RefCell;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use event_listener::{Event, EventListener, Listener as _};

thread_local! {
    /// The wakers that are due once this thread's present notification has released the lock.
    static DUE: RefCell<Vec<Arc<DeferredWaker>>> = const { RefCell::new(Vec::new()) };
}

/// Wakes the threads and tasks that wait for a change.
///
/// A waiter calls [`Self::listen`], then checks its condition, and waits only if that does not hold. It
/// therefore misses no change.
#[derive(Debug, Default)]
pub struct Notifier(Event);

impl Notifier {
    /// Starts listening for the next notification.
    pub fn listen(&self) -> Listener {
        Listener { entry: Some(self.0.listen()), waker: None }
    }

    /// Wakes all listeners. The caller must hold no lock that a woken task could take.
    pub fn notify_all(&self) {
        if self.0.notify(usize::MAX) > 0 {
            for deferred in DUE.try_with(RefCell::take).unwrap_or_default() {
                deferred.0.wake_by_ref();
            }
        }
    }
}

/// A wait for one notification. A thread calls [`Self::wait`], and a task awaits it. Dropping it affects no
/// other listener.
#[derive(Debug)]
#[must_use]
pub struct Listener {
    /// This is empty once the wait has ended.
    entry: Option<EventListener>,
    /// Holding the task's waker here keeps it from being dropped under the lock.
    waker: Option<Arc<DeferredWaker>>,
}

impl Listener {
    /// Blocks the thread for at most `timeout`, and returns whether the notification has come.
    pub fn wait(mut self, timeout: Duration) -> bool {
        let Some(entry) = self.entry.take() else { return true };
        match Instant::now().checked_add(timeout) {
            Some(deadline) => entry.wait_deadline(deadline).is_some(),
            None => {
                entry.wait();
                true
            }
        }
    }
}

impl Future for Listener {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let Some(entry) = &mut self.entry else { return Poll::Ready(()) };
        let deferred = Arc::new(DeferredWaker(context.waker().clone()));
        let stand_in = Waker::from(Arc::clone(&deferred));
        let outcome = Pin::new(entry).poll(&mut Context::from_waker(&stand_in));
        self.waker = Some(deferred);
        if outcome.is_ready() {
            self.entry = None;
        }
        outcome
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        // A plain drop would pass an unread notification on to a later listener.
        if let Some(entry) = self.entry.take() {
            entry.discard();
        }
    }
}

#[derive(Debug)]
struct DeferredWaker(Waker);

impl Wake for DeferredWaker {
    fn wake(self: Arc<Self>) {
        // A thread that is ending may have lost its thread-local list. The task must still be woken.
        if DUE.try_with(|due| due.borrow_mut().push(Arc::clone(&self))).is_err() {
            self.0.wake_by_ref();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;

    /// A task whose executor drops its future as soon as it is woken.
    struct DroppedOnWake(Mutex<Option<Listener>>);

    impl Wake for DroppedOnWake {
        fn wake(self: Arc<Self>) {
            self.0.lock().unwrap().take();
        }
    }

    #[test]
    fn one_notification_wakes_a_thread_and_a_task_whose_waker_drops_its_listener() {
        let notifier = Notifier::default();
        let task = Arc::new(DroppedOnWake(Mutex::new(None)));
        let waker = Waker::from(Arc::clone(&task));
        let mut listener = notifier.listen();
        assert!(Pin::new(&mut listener).poll(&mut Context::from_waker(&waker)).is_pending());
        *task.0.lock().unwrap() = Some(listener);
        let listener = notifier.listen();
        let thread = std::thread::spawn(|| listener.wait(Duration::MAX));

        notifier.notify_all();
        assert!(task.0.lock().unwrap().is_none());
        assert!(thread.join().unwrap());
    }

    #[test]
    fn a_cancelled_wait_does_not_wake_a_later_one() {
        let notifier = Notifier::default();
        let cancelled = notifier.listen();
        notifier.notify_all();
        let later = notifier.listen();
        drop(cancelled);
        assert!(!later.wait(Duration::ZERO));
    }
}
