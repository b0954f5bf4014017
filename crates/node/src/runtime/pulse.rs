//! How the thread that moves a node's data waits.

use std::io;
use std::time::{Duration, Instant};

use fanwire_socket::Error;
use fanwire_socket::inner::{AnySocket, Moderation};
use fanwire_sys::poll::{Epoll, Interest};

use super::Runtime;

pub(super) const SIGNAL: u64 = 0;
const TIMER: u64 = 1;
pub(super) const SERVER: u64 = 2;
pub(super) const CLIENT: u64 = 3;
/// About as long as a publisher takes to fill a batch.
const DOZE: Duration = Duration::from_micros(100);

#[derive(Debug)]
pub(super) struct Pulse {
    epoll: Epoll,
    ready: Vec<(u64, Interest)>,
    moderation: Moderation,
}

impl Pulse {
    /// The thread keeps the I/O of these sockets for good.
    pub(super) fn new(runtime: &Runtime, sockets: &[(&AnySocket, u64)]) -> Result<Self, Error> {
        let epoll = Epoll::new()?;
        epoll.change(&runtime.exchange.flag, SIGNAL, Interest::NONE, Interest::READ)?;
        epoll.add_edge(&runtime.flush_timer, TIMER)?;
        for &(socket, token) in sockets {
            epoll.change(socket.begin_wait()?, token, Interest::NONE, Interest::READ)?;
        }
        Ok(Self { epoll, ready: Vec::new(), moderation: Moderation::default() })
    }

    /// Waits for work or the `deadline`, and serves the flush timer. It dozes while `bytes_read` grows fast.
    pub(super) fn wait(
        &mut self,
        runtime: &Runtime,
        deadline: Instant,
        bytes_read: u64,
    ) -> io::Result<()> {
        let is_heavy = self.moderation.should_doze(Instant::now(), bytes_read, false);
        if !(is_heavy && Moderation::doze(&self.epoll, &mut self.ready, DOZE)?) {
            let timeout = deadline.saturating_duration_since(Instant::now());
            self.epoll.wait(&mut self.ready, Some(timeout))?;
        }
        if self.is_ready(TIMER) {
            runtime.on_flush_timer();
        }
        if self.is_ready(SIGNAL) {
            runtime.exchange.flag.lower();
        }
        Ok(())
    }

    pub(super) fn is_ready(&self, token: u64) -> bool {
        self.ready.iter().any(|&(other, _)| other == token)
    }
}
