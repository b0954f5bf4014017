//! The flags by which `fanwire sub` starts in the past, and the file that keeps its position.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use clap::Args;
use fanwire::{Position, Receiver};

use crate::failure::{Failure, Outcome};
use crate::moment::{self, Moment};

/// The position is saved at most this often. After a kill, the messages since then are printed again.
const SAVE_PERIOD: Duration = Duration::from_millis(200);
/// While nothing comes, the position is saved this much later.
const IDLE_SAVE_PERIOD: Duration = Duration::from_secs(2);

#[derive(Debug, Args)]
pub(crate) struct Past {
    /// In a cluster, start with what recorders hold from then on: 10m for so long ago, 09:30, or 2026-01-31T09:30Z
    #[arg(long, value_name = "WHEN", value_parser = Moment::parse)]
    since: Option<Moment>,
    /// In a cluster, go on from the position in this file, and keep it up to date. Without the file, start at --since or now
    #[arg(long, value_name = "FILE")]
    resume: Option<PathBuf>,
}

/// Saves a receiver's position from time to time, if there is a file for it.
#[derive(Debug)]
pub(crate) struct Saver<'a> {
    path: Option<&'a Path>,
    due: Instant,
    has_moved: bool,
}

impl Past {
    /// The flags, in the form that [`crate::cluster::needs_cluster`] takes.
    pub(crate) fn flags(&self) -> [(&'static str, bool); 2] {
        [("--since", self.since.is_some()), ("--resume", self.resume.is_some())]
    }

    /// Keeps other commands from the file of the position, for as long as the result exists. One that saved its own position
    /// there would make this one skip messages after a restart.
    pub(crate) fn claim(&self) -> Outcome<Option<File>> {
        let Some(path) = &self.resume else { return Ok(None) };
        // Nothing is created beside a file that is no position.
        Position::load(path)?;
        match lock_beside(path) {
            Ok(lock) => Ok(Some(lock)),
            Err(TryLockError::WouldBlock) => Err(Failure::Usage(format!(
                "--resume: another subscriber is using {path:?}; give each a file of its own"
            ))),
            Err(TryLockError::Error(error)) => {
                Err(Failure::Runtime(format!("cannot save the position to {path:?}: {error}")))
            }
        }
    }

    /// Returns where to start, or `None` if the receiver is not to catch up.
    pub(crate) fn start(&self) -> Outcome<Option<Position>> {
        let now = SystemTime::now();
        let since = self.since.map(|since| since.before(now));
        if let Some(since) = since.filter(|&since| since > now) {
            return Err(Failure::Usage(format!(
                "--since: {} is in the future",
                moment::show(since)
            )));
        }
        let Some(path) = &self.resume else { return Ok(since.map(Position::since)) };
        Ok(Some(
            Position::load(path)?.or(since.map(Position::since)).unwrap_or_else(Position::live),
        ))
    }

    pub(crate) fn saver(&self) -> Saver<'_> {
        Saver { path: self.resume.as_deref(), due: Instant::now(), has_moved: true }
    }
}

impl Saver<'_> {
    #[inline]
    pub(crate) fn on_delivery(&mut self) {
        self.has_moved = true;
    }

    /// Saves nothing more, because a delivery could not be written out.
    pub(crate) fn give_up(&mut self) {
        self.path = None;
    }

    #[inline]
    pub(crate) fn is_due(&self) -> bool {
        // A position's time moves on even while nothing comes.
        let delay = if self.has_moved { Duration::ZERO } else { IDLE_SAVE_PERIOD };
        self.path.is_some() && Instant::now() >= self.due + delay
    }

    /// All that the receiver has returned must have been written out.
    pub(crate) fn save(&mut self, receiver: &Receiver) -> Result<(), fanwire::Error> {
        let start = Instant::now();
        if let Some(path) = self.path
            && let Some(position) = receiver.position()
        {
            position.save(path)?;
        }
        // With many topics or a slow disk, saving must not take most of the time.
        (self.due, self.has_moved) =
            (Instant::now() + SAVE_PERIOD.max(10 * start.elapsed()), false);
        Ok(())
    }
}

/// Locks the file `FILE.lock`. The position's own file cannot hold a lock, because each save replaces it.
fn lock_beside(path: &Path) -> Result<File, TryLockError> {
    let open = |path: &Path| File::options().create(true).append(true).open(path);
    let open_lock = || -> io::Result<File> {
        // A link must lead to a file before it can be followed.
        let real =
            fs::canonicalize(path).or_else(|_| open(path).and_then(|_| fs::canonicalize(path)))?;
        open(&real.with_added_extension("lock"))
    };
    let lock = open_lock().map_err(TryLockError::Error)?;
    lock.try_lock().map(|()| lock)
}
