//! How the data thread waits for its descriptors.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fanwire_socket::Error;
use fanwire_socket::inner::{AnySocket, WakeCoalescing};
use fanwire_sys::poll::{Interest, PollSet, Timer};

use crate::runtime::signal::Signal;

/// Under heavy traffic the thread pauses this long, which is about the time that a publisher needs to fill a batch.
const COALESCING_PAUSE: Duration = Duration::from_micros(100);

/// What can wake the data thread.
#[derive(Debug, Clone, Copy)]
pub(super) enum Source {
    Signal,
    Timer,
    Server,
    Client,
}

#[derive(Debug)]
pub(super) struct Poller {
    poll_set: Arc<PollSet>,
    ready: Vec<(u64, Interest)>,
    coalescing: WakeCoalescing,
}

/// The descriptor that is readable while the client socket has I/O to do.
#[derive(Debug)]
pub(super) struct ClientWatch {
    poll_set: Arc<PollSet>,
    client: OwnedFd,
}

impl Poller {
    pub(super) fn new(signal: &Signal, timer: &Timer) -> io::Result<Self> {
        let poll_set = Arc::new(PollSet::new()?);
        poll_set.change(signal, Source::Signal as u64, Interest::NONE, Interest::READ)?;
        poll_set.add_edge(timer, Source::Timer as u64)?;
        Ok(Self { poll_set, ready: Vec::new(), coalescing: WakeCoalescing::default() })
    }

    /// Watches the server socket, whose I/O belongs to the data path from then on.
    pub(super) fn add_server(&self, socket: &AnySocket) -> Result<(), Error> {
        Ok(self.poll_set.change(
            socket.begin_wait()?,
            Source::Server as u64,
            Interest::NONE,
            Interest::READ,
        )?)
    }

    /// Does the same for the client socket.
    pub(super) fn add_client(&self, socket: &AnySocket) -> Result<ClientWatch, Error> {
        let client = socket.begin_wait()?.try_clone_to_owned()?;
        self.poll_set.change(&client, Source::Client as u64, Interest::NONE, Interest::READ)?;
        Ok(ClientWatch { poll_set: Arc::clone(&self.poll_set), client })
    }

    /// Waits until a source is ready or the deadline has passed. While `bytes_read` grows fast, it coalesces
    /// wake-ups, because the sender pays for each one.
    pub(super) fn wait(&mut self, deadline: Instant, bytes_read: u64) -> io::Result<()> {
        let reads_datagrams = false;
        let is_heavy = self.coalescing.should_pause(Instant::now(), bytes_read, reads_datagrams);
        if is_heavy && WakeCoalescing::pause(&self.poll_set, &mut self.ready, COALESCING_PAUSE)? {
            return Ok(());
        }
        let timeout = deadline.saturating_duration_since(Instant::now());
        self.poll_set.wait(&mut self.ready, Some(timeout))?;
        Ok(())
    }

    /// Whether the last wait has found this source ready.
    pub(super) fn is_ready(&self, source: Source) -> bool {
        self.ready.iter().any(|&(token, _)| token == source as u64)
    }
}

impl ClientWatch {
    /// Sets whether the descriptor wakes the data thread.
    pub(super) fn set_watched(&self, is_watched: bool) -> io::Result<()> {
        self.poll_set.set_readable(&self.client, Source::Client as u64, is_watched)
    }
}
