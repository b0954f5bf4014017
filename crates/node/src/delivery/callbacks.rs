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
const IDLE: Duration = Duration::from_secs(5);

thread_local! {
    static IS_WORKER: Cell<bool> = const { Cell::new(false) };
}

pub(crate) struct Pool {
    state: Mutex<State>,
    work: Condvar,
    rest: Condvar,
    events: Arc<Events>,
}

#[derive(Default)]
struct State {
    ready: VecDeque<Arc<Task>>,
    threads: usize,
    /// The threads that are inside a task.
    busy: usize,
    finished: bool,
}

type Callback = dyn FnMut(Delivery) + Send;

struct Task {
    pool: Arc<Pool>,
    work: Mutex<(Receiver, Box<Callback>)>,
}

impl Pool {
    pub(crate) fn new(events: Arc<Events>) -> Arc<Self> {
        Arc::new(Self {
            state: Mutex::default(),
            work: Condvar::new(),
            rest: Condvar::new(),
            events,
        })
    }

    pub(crate) fn spawn(self: &Arc<Self>, receiver: Receiver, callback: Box<Callback>) {
        Arc::new(Task { pool: Arc::clone(self), work: Mutex::new((receiver, callback)) }).wake();
    }

    /// Waits up to `timeout` until the callbacks have had all that is queued, unless this is one of them.
    /// From now on, a thread ends as soon as it has no work.
    pub(crate) fn finish(&self, timeout: Duration) {
        lock(&self.state).finished = true;
        self.work.notify_all();
        let is_working = |state: &mut State| !IS_WORKER.get() && state.busy + state.ready.len() > 0;
        drop(self.rest.wait_timeout_while(lock(&self.state), timeout, is_working));
    }

    fn serve(&self) {
        IS_WORKER.set(true);
        let mut state = lock(&self.state);
        loop {
            let waited = self
                .work
                .wait_timeout_while(state, IDLE, |state| state.ready.is_empty() && !state.finished);
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
            let Some(task) = state.ready.pop_front() else { break };
            state.busy += 1;
            drop(state);
            // Dropping a callback can panic too.
            drop(catch_unwind(AssertUnwindSafe(|| task.run())));
            state = lock(&self.state);
            state.busy -= 1;
            if state.busy == 0 {
                self.rest.notify_all();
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
            let served = Arc::clone(&pool);
            match spawn_service("fanwire-notify", move || as_program(|| served.serve())) {
                Ok(()) => state.threads += 1,
                Err(error) => pool.events.emit(make::unavailable("a thread for callbacks", error)),
            }
        }
        drop(state);
        pool.work.notify_one();
    }
}
