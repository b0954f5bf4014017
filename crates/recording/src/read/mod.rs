//! Reading a recording, or another program's MCAP files.

mod entry;
mod file;
mod listing;

use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

pub use entry::{Damage, Recorded, RecordedGap, RecordedMessage};
use fanwire_node_proto::TopicFilter;
use fanwire_node_proto::catch_up::nanos;
use fanwire_socket::Error;
use file::{FileReader, Selection};
use listing::{list, missing_between, times, widen};

use crate::cannot;
use crate::mapping::{Channel, Form};

/// A recorder's folder, or one MCAP file. It yields messages and gaps in the order in which they were recorded.
///
/// ```no_run
/// # use fanwire_recording::{Recorded, Recording};
/// for entry in Recording::open("day")?.topic("battery") {
///     match entry {
///         Ok(Recorded::Message(message)) => println!("{:?}", message.value()),
///         Ok(Recorded::Gap(gap)) => eprintln!("{gap}"),
///         Err(damage) => eprintln!("{damage}"),
///     }
/// }
/// # Ok::<(), fanwire_socket::Error>(())
/// ```
///
/// A damaged file yields all that is sound. The file that a recorder is writing yields what it has so far.
#[derive(Debug, Clone)]
#[must_use]
pub struct Recording {
    files: Vec<PathBuf>,
    selection: Selection,
}

/// The iterator of a [`Recording`].
#[derive(Debug)]
pub struct Entries {
    files: std::vec::IntoIter<PathBuf>,
    selection: Selection,
    file: Option<FileReader>,
    /// The file that was opened last, until the next one has been compared with it.
    previous: Option<PathBuf>,
}

impl Recording {
    /// Opens a file, or all files of a folder whose names end with `.mcap`, in the order in which they were recorded.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let files = list(path).map_err(cannot("read", path))?;
        Ok(Self { files, selection: Selection::default() })
    }

    /// Reads only this topic or [prefix](TopicFilter::prefix), and any others that are chosen so. A plain message that has
    /// no topic goes by its first part.
    pub fn topic(mut self, topic: impl Into<TopicFilter>) -> Self {
        self.selection.filters.push(topic.into());
        self
    }

    /// Reads only what was recorded at this time or later.
    pub fn since(mut self, time: SystemTime) -> Self {
        self.selection.since = nanos(time);
        self
    }

    /// Reads only what was recorded before this time.
    pub fn until(mut self, time: SystemTime) -> Self {
        self.selection.until = Some(nanos(time));
        self
    }

    /// Returns the files.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// Returns when the first and the last message were recorded, whatever has been chosen. It reads only the indexes.
    pub fn times(&self) -> Option<(SystemTime, SystemTime)> {
        let (first, last) = self.files.iter().filter_map(|path| times(path).ok()?).reduce(widen)?;
        let time = |nanos| SystemTime::UNIX_EPOCH + Duration::from_nanos(nanos);
        Some((time(first), time(last)))
    }

    /// Returns the chosen topics of the files that have messages in the chosen time, sorted. It reads only the indexes.
    pub fn topics(&self) -> Vec<String> {
        let mut topics = BTreeSet::new();
        for layout in self
            .files
            .iter()
            .filter_map(|path| self.selection.layout(&File::open(path).ok()?).ok()?)
        {
            let channels = layout.channels.values().map(Channel::parse);
            let chosen =
                channels.filter(|it| it.form != Form::Gap && self.selection.may_want(&it.topic));
            topics.extend(chosen.map(|channel| String::from(channel.topic)));
        }
        topics.into_iter().collect()
    }
}

impl IntoIterator for Recording {
    type Item = Result<Recorded, Damage>;
    type IntoIter = Entries;

    fn into_iter(self) -> Entries {
        Entries {
            files: self.files.into_iter(),
            selection: self.selection,
            file: None,
            previous: None,
        }
    }
}

impl Iterator for Entries {
    type Item = Result<Recorded, Damage>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some(entry) = self.file.as_mut().and_then(|file| file.next(&self.selection)) {
                return Some(entry);
            }
            if let Some((before, after)) = self.previous.take().zip(self.files.as_slice().first())
                && let Some(damage) = missing_between(&before, after, &self.selection)
            {
                return Some(Err(damage));
            }
            let path = self.files.next()?;
            self.previous = Some(path.clone());
            match FileReader::open(&path, &self.selection) {
                Ok(file) => self.file = file,
                Err(error) => {
                    let len = path.metadata().map_or(0, |metadata| metadata.len());
                    let cause = error.to_string();
                    return Some(Err(Damage { path, bytes: 0..len, cause, is_unopened: true }));
                }
            }
        }
    }
}
