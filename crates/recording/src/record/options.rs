//! What a recorder is told, and what it tells.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use super::Compression;

/// The settings of a recorder.
#[derive(Debug, Clone)]
pub struct RecordOptions {
    /// A new file is begun once the open one has this size.
    pub rotate_bytes: u64,
    /// A new file is also begun once the open one is this old, unless that is empty.
    pub rotate_time: Duration,
    /// The oldest files are deleted while all of them together are larger than this.
    pub retain_bytes: Option<u64>,
    /// A file is deleted once its newest message is this old.
    pub retain_time: Option<Duration>,
    /// How the chunks are compressed.
    pub compression: Compression,
    /// What has been written is forced to the disk this often.
    pub sync_period: Duration,
}

impl Default for RecordOptions {
    fn default() -> Self {
        Self {
            rotate_bytes: 256 << 20,
            rotate_time: Duration::from_secs(3600),
            retain_bytes: None,
            retain_time: None,
            compression: Compression::None,
            sync_period: Duration::from_secs(1),
        }
    }
}

impl RecordOptions {
    /// Makes the files small enough that deleting one takes at most a quarter of what is to be retained.
    pub(super) fn with_small_enough_files(self) -> Self {
        Self {
            rotate_bytes: self
                .rotate_bytes
                .min(self.retain_bytes.map_or(u64::MAX, |bytes| bytes / 4)),
            rotate_time: self
                .rotate_time
                .min(self.retain_time.map_or(Duration::MAX, |time| time / 4)),
            ..self
        }
    }
}

/// Something that a recorder's user may want to know.
#[derive(Debug)]
pub enum Notice {
    /// A file has been begun.
    Began(PathBuf),
    /// A file that was left unfinished has been finished, after this many bytes were cut from its end.
    Mended(PathBuf, u64),
    /// A file has been deleted, as the retention asks.
    Deleted(PathBuf),
    /// The source has reported a gap, which this text describes.
    Gap(String),
    /// The disk is full or slow, or has failed. The text says what follows from that.
    Trouble(String),
    /// Messages are being written again.
    Recovered,
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Began(path) => write!(f, "recording to {path:?}"),
            Self::Mended(path, 0) => write!(f, "mended {path:?}, which was left unfinished"),
            Self::Mended(path, cut) => {
                write!(f, "mended {path:?}, whose last {cut} bytes were incomplete")
            }
            Self::Deleted(path) => write!(f, "deleted {path:?}, which was beyond the retention"),
            Self::Gap(text) => write!(f, "gap: {text}"),
            Self::Trouble(text) => f.write_str(text),
            Self::Recovered => f.write_str("the disk takes messages again"),
        }
    }
}

/// What a recorder has done, once it has closed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Totals {
    /// The messages that this run has written.
    pub messages: u64,
    /// The gaps in all files of the recording, also those of earlier runs.
    pub gaps: u64,
}
