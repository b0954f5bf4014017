//! A receiver that waits reads the node's connections itself, which saves waking the data thread for each message.
//!
//! One receiver at a time is the **leader**. The data thread does not watch the client socket while there is one.
//! It watches again as soon as the leader goes back to the program, unless leaders follow each other so closely
//! that the hand-over would be a good part of their time. They then keep the socket for a **lease**.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fanwire_socket::Error;
use fanwire_socket::inner::{IoControl, IoWaiter};

use super::path::{DataPath, Ready, Turn};
use super::poller::ClientWatch;
use crate::delivery::{Connections, Patience};
use crate::lock;
use crate::runtime::Runtime;

/// A leader that resigns within this time of the last one gets a lease.
const CLOSELY: Duration = Duration::from_micros(250);
/// A leader that reads this many bytes at once gets no lease, so that the data thread reads on while the program works.
/// Values that are read in place do not count.
const BULK: u64 = 4096;
/// If no leader comes back, callbacks and tasks get their messages about this much later.
const LEASE: Duration = Duration::from_millis(1);

/// The data path, as the data thread and the leader share it.
pub(in crate::runtime) struct SharedPath {
    runtime: Arc<Runtime>,
    state: Mutex<State>,
    /// This is locked after `state`, if both are.
    leadership: Mutex<Leadership>,
    client: ClientWatch,
    /// The leader waits with this. The data thread takes it as it ends.
    waiter: Mutex<Option<IoWaiter>>,
    control: IoControl,
    /// Whether another thread has put something into the leader's queue, and the leader may not have woken yet.
    is_interrupted: AtomicBool,
}

struct State {
    /// The data thread takes this as it ends.
    path: Option<DataPath>,
    /// When the data thread will take its next turn, unless it is woken sooner.
    data_thread_turn: Option<Instant>,
    /// The bytes that had been read at the end of the last turn.
    bytes_read: u64,
}

#[derive(Default)]
struct Leadership {
    has_leader: bool,
    /// While there is a lease, the data thread takes a turn at least once in each [`LEASE`].
    has_lease: bool,
    last_resigned: Option<Instant>,
}

impl SharedPath {
    pub(super) fn new(runtime: Arc<Runtime>, path: DataPath, client: ClientWatch) -> Self {
        let (waiter, control) = IoWaiter::of(path.client());
        Self {
            runtime,
            state: Mutex::new(State { path: Some(path), data_thread_turn: None, bytes_read: 0 }),
            leadership: Mutex::default(),
            client,
            waiter: Mutex::new(Some(waiter)),
            control,
            is_interrupted: false.into(),
        }
    }

    pub(super) fn turn_as_data_thread(&self, ready: Ready) -> Turn {
        let mut state = lock(&self.state);
        let path = state.path.as_mut().expect(TAKEN_LAST);
        let now = Instant::now();
        let mut leadership = lock(&self.leadership);
        let has_lapsed = leadership.last_resigned.is_none_or(|last| now >= last + LEASE);
        if let Err(error) = if has_lapsed { self.give_back(&mut leadership) } else { Ok(()) } {
            path.fail(&error);
        }
        let Leadership { has_leader, has_lease, .. } = *leadership;
        drop(leadership);
        // A leader may not be getting the processor. Peers must not look silent because of that.
        let mut turn =
            path.turn(Ready { client: ready.client || (has_leader && !has_lease), ..ready });
        if has_lease {
            turn.next = turn.next.map(|next| next.min(now + LEASE));
        }
        state.data_thread_turn = turn.next;
        state.bytes_read = turn.bytes_read;
        drop(state);
        // This turn may have taken the wake-up that was meant for a leader.
        if lock(&self.leadership).has_leader && self.is_interrupted.load(Ordering::SeqCst) {
            self.control.wake();
        }
        self.notify(turn);
        turn
    }

    /// Takes the path, once no leader waits on its socket. Closing the socket could take that leader's wake-up.
    pub(super) fn take(&self) -> DataPath {
        let path = lock(&self.state).path.take().expect(TAKEN_LAST);
        self.control.wake();
        lock(&self.waiter).take();
        path
    }

    /// Ends the lease, if there is one.
    fn give_back(&self, leadership: &mut Leadership) -> Result<(), Error> {
        if std::mem::take(&mut leadership.has_lease) && !leadership.has_leader {
            self.watch()?;
        }
        Ok(())
    }

    /// Has the client socket wake the data thread again.
    fn watch(&self) -> Result<(), Error> {
        self.control.stop_spinning();
        Ok(self.client.set_watched(true)?)
    }

    /// Makes a change of leadership. The node cannot go on if that fails.
    fn change(&self, change: impl FnOnce(&mut Leadership) -> Result<(), Error>) {
        let outcome = change(&mut lock(&self.leadership));
        if let Err(error) = outcome
            && let Some(path) = &mut lock(&self.state).path
        {
            path.fail(&error);
            self.runtime.data_signal.raise();
        }
    }

    fn notify(&self, turn: Turn) {
        if turn.has_served {
            self.runtime.publishing.notify();
        }
    }
}

const TAKEN_LAST: &str = "only the data thread takes the path, as it ends";

impl Connections for SharedPath {
    fn try_lead(&self) -> bool {
        let mut is_leader = false;
        self.change(|leadership| {
            is_leader = !std::mem::replace(&mut leadership.has_leader, true);
            if is_leader && !leadership.has_lease {
                self.client.set_watched(false)?;
            }
            Ok(())
        });
        is_leader
    }

    fn resign(&self) {
        let now = Instant::now();
        self.change(|leadership| {
            leadership.has_leader = false;
            let last = leadership.last_resigned.replace(now);
            if leadership.has_lease {
                return Ok(());
            }
            if last.is_none_or(|last| now > last + CLOSELY) {
                return self.watch();
            }
            leadership.has_lease = true;
            self.runtime.data_signal.raise();
            Ok(())
        });
    }

    fn end_lease(&self) {
        self.change(|leadership| match leadership.has_leader {
            true => Ok(()),
            false => self.give_back(leadership),
        });
    }

    fn poll(&self, patience: Patience) -> Result<bool, Error> {
        let mut waiter = lock(&self.waiter);
        let waiter = waiter.as_mut().ok_or(Error::Closed)?;
        let outcome = match patience {
            Patience::Sleep(timeout) => waiter.wait(timeout),
            Patience::Spin { now, end } => waiter.spin(now, end),
        };
        self.is_interrupted.store(false, Ordering::SeqCst);
        outcome
    }

    fn interrupt(&self) {
        self.is_interrupted.store(true, Ordering::SeqCst);
        self.control.wake();
    }

    fn read(&self) -> Option<u64> {
        let mut state = lock(&self.state);
        let turn = state.path.as_mut()?.turn(Ready::default());
        if turn.bytes_read - std::mem::replace(&mut state.bytes_read, turn.bytes_read) >= BULK {
            let mut leadership = lock(&self.leadership);
            leadership.has_lease = false;
            leadership.last_resigned = None;
        }
        // During a lease, the next leader or the data thread comes soon enough for any timer.
        let can_wait = || turn.next > Some(Instant::now()) && lock(&self.leadership).has_lease;
        if turn.next < state.data_thread_turn && !can_wait() {
            state.data_thread_turn = turn.next;
            self.runtime.data_signal.raise();
        }
        drop(state);
        self.notify(turn);
        turn.next.map(|_| turn.bytes_read)
    }
}
