//! Reading a recording, or another program's MCAP files.

mod entry;
mod file;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

pub use entry::{Damage, Recorded, RecordedGap, RecordedMessage};
use fanwire_node_proto::TopicFilter;
use fanwire_node_proto::catch_up::nanos;
use fanwire_socket::Error;
use file::{FileReader, Selection};

use crate::cannot;
use crate::container::{Head, Layout, Summary};
use crate::mapping::{Channel, Form, check_version};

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
}

impl Recording {
    /// Opens a file, or all files of a folder whose names end with `.mcap`, in the order of their names.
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
        Entries { files: self.files.into_iter(), selection: self.selection, file: None }
    }
}

impl Iterator for Entries {
    type Item = Result<Recorded, Damage>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some(entry) = self.file.as_mut().and_then(|file| file.next(&self.selection)) {
                return Some(entry);
            }
            let path = self.files.next()?;
            match FileReader::open(&path, &self.selection) {
                Ok(file) => self.file = file,
                Err(error) => {
                    let len = path.metadata().map_or(0, |metadata| metadata.len());
                    return Some(Err(Damage { path, bytes: 0..len, cause: error.to_string() }));
                }
            }
        }
    }
}

fn list(path: &Path) -> io::Result<Vec<PathBuf>> {
    let invalid = |problem| Err(io::Error::new(io::ErrorKind::InvalidData, problem));
    let kind = path.metadata()?.file_type();
    if kind.is_file() {
        let file = File::open(path)?;
        return match Head::read(&file)? {
            Some(head) => check_version(&head).map(|()| vec![path.into()]),
            None if has_mcap_name(path) || Summary::read(&file)?.is_some() => Ok(vec![path.into()]),
            None => invalid("it is not an MCAP file"),
        };
    }
    if !kind.is_dir() {
        return invalid("it is neither a file nor a folder");
    }
    let mut files =
        fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.retain(|path| has_mcap_name(path) && path.is_file());
    files.sort_unstable();
    if files.is_empty() { invalid("it has no file whose name ends with .mcap") } else { Ok(files) }
}

fn has_mcap_name(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("mcap"))
}

fn times(path: &Path) -> io::Result<Option<(u64, u64)>> {
    let file = File::open(path)?;
    let summary = Summary::read(&file)?;
    if let Some(all) = summary.as_ref().and_then(Summary::statistics) {
        return Ok(
            (all.message_count > 0).then_some((all.message_start_time, all.message_end_time))
        );
    }
    let spans = Layout::read(&file, summary.as_ref())?.spans;
    Ok(spans.iter().map(|span| span.times).filter(|&times| times != (0, 0)).reduce(widen))
}

fn widen(one: (u64, u64), other: (u64, u64)) -> (u64, u64) {
    (one.0.min(other.0), one.1.max(other.1))
}
