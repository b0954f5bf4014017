//! Where a receiver has got to, in a form that outlasts its program.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;
use std::str::FromStr;
use std::time::SystemTime;

use fanwire_node_proto::catch_up::{self, MARGIN, MAX_STREAMS, Start, nanos};
use fanwire_socket::Error;

/// The longest text of a position, whose streams all have the longest names.
const MAX_BYTES: u64 = 400 * MAX_STREAMS as u64;

/// Where a receiver that [catches up](crate::Node::catch_up) starts.
///
/// That is a time, or else what [`Receiver::position`](crate::Receiver::position) has returned. The latter names the next
/// message of every publisher's topic, so a receiver goes on from it with no hole and no duplicate. Store it as text, or
/// with [`Self::save`]. Every later release reads it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Position(pub(crate) Option<catch_up::Position>);

impl Position {
    /// Starts with what is published from now on, as an ordinary receiver does.
    pub fn live() -> Self {
        Self(None)
    }

    /// Starts with what has been recorded since `time`. Catching up refuses a time that is over a minute in the future.
    pub fn since(time: SystemTime) -> Self {
        Self(Some(catch_up::Position::since(nanos(time))))
    }

    /// Reads a position that was [saved](Self::save). Returns `None` if the file does not exist or is empty.
    pub fn load(path: impl AsRef<Path>) -> Result<Option<Self>, Error> {
        let path = path.as_ref();
        let refuse = |cause: &dyn fmt::Display| {
            Error::Config(format!("cannot read a position from {path:?}: {cause}"))
        };
        let mut bytes = Vec::new();
        let file = check_is_file(path).and_then(|()| File::open(path));
        match file.and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(refuse(&error)),
            Ok(0) => Ok(None),
            Ok(len) if len as u64 > MAX_BYTES => Err(refuse(&"it has more than 100 MiB")),
            Ok(_) => {
                let text =
                    fanwire_core::text_file::decode(&bytes).map_err(|error| refuse(&error))?;
                Ok(Some(Self(Some(text.parse().map_err(|cause| refuse(&cause))?))))
            }
        }
    }

    /// Writes the position to a file. After a crash the file has either this position or its old one.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let path = path.as_ref();
        let write = || {
            match check_is_file(path) {
                // This also makes the file that a link names, so that the link keeps leading to it.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    drop(File::options().create(true).append(true).open(path)?)
                }
                outcome => outcome?,
            }
            let path = fs::canonicalize(path)?;
            let mut new = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
            new.write_all(self.to_string().as_bytes())?;
            new.as_file().sync_data()?;
            new.persist(path).map(drop).map_err(|error| error.error)
        };
        write().map_err(|error: io::Error| {
            io::Error::new(error.kind(), format!("cannot save the position to {path:?}: {error}"))
                .into()
        })
    }

    /// Refuses a time in the future, such as milliseconds that were taken for seconds, since that would skip all of the past.
    pub(crate) fn into_start(self) -> Result<Start, Error> {
        let Some(position) = self.0 else { return Ok(Start::Now) };
        let ahead = position.time.saturating_sub(nanos(SystemTime::now()));
        if ahead > MARGIN && position == catch_up::Position::since(position.time) {
            let seconds = ahead / 1_000_000_000;
            return Err(Error::Config(format!(
                "the time to catch up from is {seconds} s in the future"
            )));
        }
        Ok(Start::At(position))
    }
}

/// Writes the text that [`FromStr`] reads. That of [`Position::live`] is the present time.
impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Some(position) => position.fmt(f),
            None => catch_up::Position::live(nanos(SystemTime::now())).fmt(f),
        }
    }
}

impl FromStr for Position {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let position =
            text.parse().map_err(|cause| Error::Config(format!("this is no position: {cause}")))?;
        Ok(Self(Some(position)))
    }
}

/// Saving replaces what a path names, which must not happen to a device or a pipe.
fn check_is_file(path: &Path) -> io::Result<()> {
    if fs::metadata(path)?.is_file() {
        Ok(())
    } else {
        Err(io::Error::other("it is not a regular file"))
    }
}
