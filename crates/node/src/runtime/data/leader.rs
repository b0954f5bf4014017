//! A receiver that waits reads the node's connections itself, which saves waking the data thread for each message.
//!
//! One receiver at a time is the **leader**. The data thread does not watch the client socket while there is one,
//! and watches it again as soon as the leader goes back to the program.

use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fanwire_sys::poll::{Flag, wait_readable};

use super::path::{DataPath, Ready, Turn};
use super::poller::ClientWatch;
use crate::delivery::Connections;
use crate::lock;
use crate::runtime::Runtime;

/// The data path, as the data thread and the leader share it.
pub(in crate::runtime) struct SharedPath {
    runtime: Arc<Runtime>,
    state: Mutex<State>,
    client: ClientWatch,
    has_leader: AtomicBool,
    /// Ends the leader's wait when another thread has put something into its queue.
    leader_flag: Flag,
}

struct State {
    /// The data thread takes this as it ends.
    path: Option<DataPath>,
    /// When the data thread will take its next turn, unless it is woken sooner.
    data_thread_turn: Option<Instant>,
}

impl SharedPath {
    pub(super) fn new(
        runtime: Arc<Runtime>,
        path: DataPath,
        client: ClientWatch,
    ) -> io::Result<Self> {
        let state = Mutex::new(State { path: Some(path), data_thread_turn: None });
        Ok(Self { runtime, state, client, has_leader: false.into(), leader_flag: Flag::new()? })
    }

    pub(super) fn turn_as_data_thread(&self, ready: Ready) -> Turn {
        // A leader may not be getting the processor. Peers must not look silent because of that.
        let client = ready.client || self.has_leader.load(Ordering::Relaxed);
        let mut state = lock(&self.state);
        let turn = state.path.as_mut().expect(TAKEN_LAST).turn(Ready { client, ..ready });
        state.data_thread_turn = turn.next;
        drop(state);
        self.notify(turn);
        turn
    }

    pub(super) fn take(&self) -> DataPath {
        lock(&self.state).path.take().expect(TAKEN_LAST)
    }

    /// Sets whether the client socket wakes the data thread. The node cannot go on if that fails.
    fn set_watched(&self, is_watched: bool) {
        if let Err(error) = self.client.set_watched(is_watched)
            && let Some(path) = &mut lock(&self.state).path
        {
            path.fail(&error.into());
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
        let is_leader = !self.has_leader.swap(true, Ordering::Acquire);
        if is_leader {
            self.set_watched(false);
        }
        is_leader
    }

    fn resign(&self) {
        self.set_watched(true);
        self.has_leader.store(false, Ordering::Release);
    }

    fn poll(&self, timeout: Option<Duration>) -> io::Result<bool> {
        let mut readable =
            wait_readable([self.leader_flag.as_fd(), self.client.as_fd()].into_iter(), timeout)?;
        if readable.next() == Some(true) {
            self.leader_flag.lower();
        }
        Ok(readable.next() == Some(true))
    }

    fn interrupt(&self) {
        self.leader_flag.raise();
    }

    fn read(&self) -> Option<u64> {
        let mut state = lock(&self.state);
        let turn = state.path.as_mut()?.turn(Ready { client: true, ..Ready::default() });
        if turn.next < state.data_thread_turn {
            state.data_thread_turn = turn.next;
            self.runtime.data_signal.raise();
        }
        drop(state);
        self.notify(turn);
        turn.next.map(|_| turn.bytes_read)
    }
}
