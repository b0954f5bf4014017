//! Ctrl-C and SIGTERM.

use std::io::{self, PipeReader, Write};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{process, thread};

use fanwire::{Error, PollItem};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::failure::{Failure, Outcome};
use crate::limits::spawn;

/// How often a wait that cannot watch a descriptor looks for a signal.
pub(crate) const SIGNAL_POLL_PERIOD: Duration = Duration::from_millis(100);
/// How long the command may take to close after a signal. Only a full output pipe, which nobody
/// is reading, takes longer.
const GRACE: Duration = Duration::from_secs(3);

#[derive(Debug)]
pub(crate) struct Stop {
    requested: AtomicBool,
    pipe: PipeReader,
    /// How long the command may take to close after a signal, and its exit status if it takes longer.
    grace: OnceLock<(Duration, i32)>,
}

impl Stop {
    pub(crate) fn on_signals() -> io::Result<&'static Self> {
        let mut signals = Signals::new([SIGINT, SIGTERM])?;
        let (pipe, mut writer) = io::pipe()?;
        let stop: &Self = Box::leak(Box::new(Self {
            requested: AtomicBool::new(false),
            pipe,
            grace: OnceLock::new(),
        }));
        spawn(move || {
            signals.forever().next();
            stop.requested.store(true, Ordering::Relaxed);
            let _ = writer.write_all(&[0]);
            let &(grace, status) = stop.grace.get().unwrap_or(&(GRACE, 0));
            thread::sleep(grace);
            process::exit(status);
        })?;
        Ok(stop)
    }

    /// Gives the command this long to close after a signal. If it takes longer, it ends with this `status`.
    pub(crate) fn set_grace(&self, grace: Duration, status: i32) {
        self.grace.get_or_init(|| (grace, status));
    }

    pub(crate) fn is_requested(&self) -> bool {
        self.requested.load(Ordering::Relaxed)
    }

    pub(crate) fn check(&self) -> Outcome {
        if self.is_requested() { Err(Failure::Stopped) } else { Ok(()) }
    }

    /// Returns an item that is ready once a signal has come.
    pub(crate) fn poll_item(&self) -> PollItem<'_> {
        PollItem::fd(&self.pipe)
    }

    /// Like [`Self::persist`], but returns `None` once `limit` has passed.
    pub(crate) fn within<T>(
        &self,
        limit: Option<Duration>,
        mut call: impl FnMut(Duration) -> Result<T, Error>,
    ) -> Outcome<Option<T>> {
        let start = Instant::now();
        loop {
            let left =
                limit.map_or(SIGNAL_POLL_PERIOD, |limit| limit.saturating_sub(start.elapsed()));
            match call(left.min(SIGNAL_POLL_PERIOD)) {
                Err(Error::Timeout) if left.is_zero() => return Ok(None),
                Err(Error::Timeout) => self.check()?,
                result => return Ok(Some(result?)),
            }
        }
    }

    /// Repeats a call with a short timeout for as long as it times out and no signal has come.
    #[inline]
    pub(crate) fn persist(&self, mut call: impl FnMut(Duration) -> Result<(), Error>) -> Outcome {
        loop {
            match call(SIGNAL_POLL_PERIOD) {
                Err(Error::Timeout) => self.check()?,
                result => return Ok(result?),
            }
        }
    }
}
