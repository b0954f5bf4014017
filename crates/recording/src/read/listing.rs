//! Which files a recording has, in which order, and which it lacks.

use std::cmp::Ordering;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::Damage;
use super::file::Selection;
use crate::container::{Head, Layout, Summary};
use crate::mapping::check_version;
use crate::name::Name;

/// Returns the files of a path in the order of their recording.
pub(super) fn list(path: &Path) -> io::Result<Vec<PathBuf>> {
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
    if files.is_empty() {
        invalid("it has no file whose name ends with .mcap")
    } else {
        Ok(in_order(files))
    }
}

/// A recorder's files stay together, in the order of their numbers. Such runs and other programs' files go by their first
/// messages, since names such as `bag_9` and `bag_10` do not sort.
fn in_order(mut files: Vec<PathBuf>) -> Vec<PathBuf> {
    files.sort_unstable_by(|a, b| (Name::of(a), a).cmp(&(Name::of(b), b)));
    let is_one_run =
        |a: &PathBuf, b: &PathBuf| Name::of(a).zip(Name::of(b)).is_some_and(|(a, b)| a.id == b.id);
    let mut runs = Vec::from_iter(files.chunk_by(is_one_run));
    runs.sort_by_cached_key(|run| run.iter().find_map(|path| Some(times(path).ok()??.0)));
    runs.concat()
}

/// Returns the damage if files of the chosen time are missing between two that follow each other.
pub(super) fn missing_between(
    before: &Path,
    after: &Path,
    selection: &Selection,
) -> Option<Damage> {
    let (first, last) = Name::of(before).zip(Name::of(after)).filter(|(a, b)| a.id == b.id)?;
    let (first, last) = (first.number + 1, last.number.checked_sub(1)?);
    let cause = match first.cmp(&last) {
        Ordering::Greater => return None,
        Ordering::Equal => format!("the file before it, number {first}, is missing"),
        Ordering::Less => format!("the files before it, numbers {first} to {last}, are missing"),
    };
    let [earlier, later] = [before, after].map(|path| times(path).ok().flatten());
    let (from, to) = (earlier.map_or(0, |times| times.1), later.map_or(u64::MAX, |times| times.0));
    selection.overlaps((from.min(to), from.max(to))).then(|| Damage {
        is_unopened: false,
        path: after.into(),
        bytes: 0..0,
        cause,
    })
}

fn has_mcap_name(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("mcap"))
}

/// Returns when the first and the last message of a file were recorded.
pub(super) fn times(path: &Path) -> io::Result<Option<(u64, u64)>> {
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

pub(super) fn widen(one: (u64, u64), other: (u64, u64)) -> (u64, u64) {
    (one.0.min(other.0), one.1.max(other.1))
}
