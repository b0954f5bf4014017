//! Running callbacks, on threads that do nothing else.
//!
//! Each callback is a task that reads its own queue. A thread is added whenever a task is ready and
//! none is free, so a slow callback holds up no other.

use std::cell::Cell;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use compact_str::CompactString;
use fanwire_node_proto::make;
use fanwire_sys::process::{as_program, spawn_service};

use super::Receiver;
use crate::monitor::Events;
use crate::{Delivery, lock};

const MAX_THREADS: usize = 64;
/// A thread ends after this long without work.
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);

thread_local! {
    static IS_WORKER: Cell<bool> = const { Cell::new(false) };
}

pub(crate) struct CallbackPool {
    state: Mutex<State>,
    /// Wakes a worker when a task is ready.
    task_ready: Condvar,
    /// Wakes [`Self::finish`] when no worker is busy.
    all_idle: Condvar,
    events: Arc<Events>,
}

#[derive(Default)]
struct State {
    ready: VecDeque<Arc<Task>>,
    threads: usize,
    /// The number of threads that are running a task.
    busy: usize,
    is_finished: bool,
}

type Callback = dyn FnMut(Delivery) + Send;

struct Task {
    pool: Arc<CallbackPool>,
    work: Mutex<(Receiver, Box<Callback>)>,
}

impl CallbackPool {
    pub(crate) fn new(events: Arc<Events>) -> Arc<Self> {
        Arc::new(Self {
            state: Mutex::default(),
            task_ready: Condvar::new(),
            all_idle: Condvar::new(),
            events,
        })
    }

    pub(crate) fn spawn(self: &Arc<Self>, receiver: Receiver, callback: Box<Callback>) {
        Arc::new(Task { pool: Arc::clone(self), work: Mutex::new((receiver, callback)) }).wake();
    }

    /// Waits up to `timeout` until the callbacks have emptied their queues. A callback that calls this does not wait.
    /// From now on, a thread ends as soon as it has no work.
    pub(crate) fn finish(&self, timeout: Duration) {
        lock(&self.state).is_finished = true;
        self.task_ready.notify_all();
        let is_working = |state: &mut State| !IS_WORKER.get() && state.busy + state.ready.len() > 0;
        drop(self.all_idle.wait_timeout_while(lock(&self.state), timeout, is_working));
    }

    fn run_worker(&self) {
        IS_WORKER.set(true);
        let mut state = lock(&self.state);
        loop {
            let waited = self.task_ready.wait_timeout_while(state, IDLE_TIMEOUT, |state| {
                state.ready.is_empty() && !state.is_finished
            });
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
            let Some(task) = state.ready.pop_front() else { break };
            state.busy += 1;
            drop(state);
            // Dropping a callback can panic too.
            drop(catch_unwind(AssertUnwindSafe(|| task.run())));
            state = lock(&self.state);
            state.busy -= 1;
            if state.busy == 0 {
                self.all_idle.notify_all();
            }
        }
        state.threads -= 1;
    }
}

impl Task {
    fn run(self: Arc<Self>) {
        let waker = Waker::from(Arc::clone(&self));
        let (receiver, callback) = &mut *lock(&self.work);
        let mut topic = CompactString::default();
        while let Poll::Ready(Ok(delivery)) = receiver.poll(&Context::from_waker(&waker)) {
            topic.clear();
            topic.push_str(delivery.topic());
            if catch_unwind(AssertUnwindSafe(|| callback(delivery))).is_err() {
                self.pool.events.emit(make::callback_panicked(topic.as_str()));
            }
        }
    }
}

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        let pool = Arc::clone(&self.pool);
        let mut state = lock(&pool.state);
        state.ready.push_back(self);
        if state.ready.len() + state.busy > state.threads && state.threads < MAX_THREADS {
            let worker_pool = Arc::clone(&pool);
            match spawn_service("fanwire-notify", move || as_program(|| worker_pool.run_worker())) {
                Ok(()) => state.threads += 1,
                Err(error) => pool.events.emit(make::unavailable("a thread for callbacks", error)),
            }
        }
        drop(state);
        pool.task_ready.notify_one();
    }
}
