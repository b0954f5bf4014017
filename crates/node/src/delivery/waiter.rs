//! How a receiver waits. One at a time is the **leader**, and reads the node's connections meanwhile. The others sleep.

use std::cell::Cell;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::task::{Context, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use fanwire_core::notify::Listener;
use fanwire_socket::Error;
use fanwire_socket::inner::WakeCoalescing;

/// A leader that spins checks this often whether another thread has brought it something.
const SPIN_SLICE: Duration = Duration::from_micros(2);

thread_local! {
    static HAS_WAITED: Cell<bool> = const { Cell::new(false) };
}

/// Returns whether the calling thread has waited for a message since it last asked.
pub(crate) fn take_has_waited() -> bool {
    HAS_WAITED.take()
}

/// How a leader waits for the connections.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Patience {
    /// It sleeps for at most this long.
    Sleep(Option<Duration>),
    /// It spins from `now` until `end` at most.
    Spin { now: Instant, end: Instant },
}

/// A node's connections, as a leader uses them.
pub(crate) trait Connections: Send + Sync {
    /// Makes the caller the leader, unless there is one. Returns whether it has.
    fn try_lead(&self) -> bool;

    /// Ends the caller's lead.
    fn resign(&self);

    /// Tells the data thread that no leader is about to come.
    fn end_lease(&self);

    /// Waits until there is something to read, or for [`Self::interrupt`]. Returns whether there is.
    fn poll(&self, patience: Patience) -> Result<bool, Error>;

    /// Ends the present or the next [`Self::poll`]. Any thread can call this.
    fn interrupt(&self);

    /// Reads what has come. Returns the bytes that the node has read so far, unless it has closed.
    fn read(&self) -> Option<u64>;
}

/// Lets a receiver wait on any thread, and read the node's connections meanwhile.
#[derive(Debug)]
pub struct Waiter {
    /// These are gone once the node has closed.
    connections: Weak<dyn Connections>,
    spin: Duration,
    /// How the thread that has last waited is woken.
    wake_up: Option<(Arc<WakeUp>, Waker)>,
    coalescing: WakeCoalescing,
    bytes_read: u64,
}

#[derive(Debug)]
struct WakeUp {
    thread: Thread,
    connections: Weak<dyn Connections>,
    is_woken: AtomicBool,
    /// Whether the thread waits for descriptors. Otherwise it parks.
    is_polling: AtomicBool,
}

/// A receiver is the leader for as long as it has this.
struct Lead(Arc<dyn Connections>);

impl Waiter {
    pub(crate) fn new(connections: Weak<dyn Connections>, spin: Duration) -> Self {
        Self {
            connections,
            spin,
            wake_up: None,
            coalescing: WakeCoalescing::default(),
            bytes_read: 0,
        }
    }

    /// Makes another waiter for the same node.
    pub(crate) fn sibling(&self) -> Self {
        Self::new(Weak::clone(&self.connections), self.spin)
    }

    /// Waits for a notification, for at most `timeout`. Returns whether it has come.
    pub fn wait_for(&self, listener: Listener, timeout: Duration) -> bool {
        let mut waiter = self.sibling();
        let (start, mut listener) = (Instant::now(), pin!(listener));
        let mut has_come = |waiter: &mut Self| {
            listener.as_mut().poll(&mut Context::from_waker(waiter.waker())).is_ready()
        };
        has_come(&mut waiter) || {
            waiter.wait(start, start.checked_add(timeout));
            has_come(&mut waiter)
        }
    }

    /// The waker that ends the calling thread's next [`Self::wait`].
    pub(crate) fn waker(&mut self) -> &Waker {
        let thread = thread::current();
        self.wake_up.take_if(|(wake_up, _)| wake_up.thread.id() != thread.id());
        let (wake_up, waker) = self.wake_up.get_or_insert_with(|| {
            let connections = Weak::clone(&self.connections);
            let wake_up = Arc::new(WakeUp {
                thread,
                connections,
                is_woken: false.into(),
                is_polling: false.into(),
            });
            (Arc::clone(&wake_up), wake_up.into())
        });
        wake_up.is_woken.store(false, Ordering::SeqCst);
        waker
    }

    /// Waits until the [waker](Self::waker) is woken or the `deadline` has come, in a call that began at `start`.
    pub(crate) fn wait(&mut self, start: Instant, deadline: Option<Instant>) {
        let Some((wake_up, _)) = &self.wake_up else { return };
        HAS_WAITED.set(true);
        let spin_end = start.checked_add(self.spin);
        // Under heavy traffic, the data thread reads in larger portions and so is woken less often.
        let is_heavy =
            self.spin.is_zero() && self.coalescing.should_pause(start, self.bytes_read, false);
        if let Some(connections) = self.connections.upgrade().filter(|_| is_heavy) {
            connections.end_lease();
        }
        let (mut lead, mut may_lead) = (None, !is_heavy);
        while !wake_up.is_woken.load(Ordering::SeqCst) {
            let now = Instant::now();
            let left = deadline.map(|deadline| deadline.saturating_duration_since(now));
            if left == Some(Duration::ZERO) {
                return;
            }
            // A leader has to poll at least once. Otherwise a series of them could keep a lease while nobody reads.
            if std::mem::take(&mut may_lead) {
                lead = Lead::take(&self.connections);
            }
            let spins = spin_end.is_none_or(|end| now < end);
            match &lead {
                Some(Lead(connections)) => {
                    let outcome = match spins {
                        true => connections.poll(Patience::Spin { now, end: now + SPIN_SLICE }),
                        false => wake_up.poll(&**connections, left),
                    };
                    match outcome {
                        Ok(false) => {}
                        Ok(true) => match connections.read() {
                            Some(bytes) => self.bytes_read = bytes,
                            None => lead = None,
                        },
                        Err(_) => lead = None,
                    }
                }
                None if spins => std::hint::spin_loop(),
                None => left.map_or_else(thread::park, thread::park_timeout),
            }
        }
    }
}

impl WakeUp {
    /// Waits for the connections or for the waker. Returns whether there is something to read.
    fn poll(
        &self,
        connections: &dyn Connections,
        timeout: Option<Duration>,
    ) -> Result<bool, Error> {
        self.is_polling.store(true, Ordering::SeqCst);
        let outcome = match self.is_woken.load(Ordering::SeqCst) {
            true => Ok(false),
            false => connections.poll(Patience::Sleep(timeout)),
        };
        self.is_polling.store(false, Ordering::SeqCst);
        outcome
    }
}

impl Wake for WakeUp {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.is_woken.store(true, Ordering::SeqCst);
        match self.is_polling.load(Ordering::SeqCst).then(|| self.connections.upgrade()).flatten() {
            Some(connections) => connections.interrupt(),
            None => self.thread.unpark(),
        }
    }
}

impl Lead {
    fn take(connections: &Weak<dyn Connections>) -> Option<Self> {
        connections.upgrade().filter(|connections| connections.try_lead()).map(Self)
    }
}

impl Drop for Lead {
    fn drop(&mut self) {
        self.0.resign();
    }
}
