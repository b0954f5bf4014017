//! Takes stock of a folder when a recorder starts, and finishes the files that a crash has left unfinished.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use fanwire_node_proto::catch_up::nanos;

use super::Notice;
use super::catalog::FileInfo;
use super::folder::{Folder, private_file};
use super::progress::Progress;
use crate::cannot;
use crate::container::{ChunkEncoder, FileWriter, Head, Layout, Summary, load};
use crate::mapping::{Channel, GAPS, Gap, Preamble, check_version};

/// What earlier runs have left.
#[derive(Debug, Default)]
pub(super) struct Stock {
    pub(super) files: Vec<FileInfo>,
    /// The last file's preamble, with the position at that file's end.
    pub(super) last: Option<Preamble>,
}

pub(super) fn take_stock(folder: &Folder, notices: &mut Vec<Notice>) -> io::Result<Stock> {
    let mut files = folder.files()?;
    while let Some((_, path)) = files.last()
        && is_stillborn(path).map_err(cannot("read", path))?
    {
        fs::remove_file(path).map_err(cannot("delete", path))?;
        files.pop();
    }
    let mut stock = Stock::default();
    for (index, (number, path)) in files.iter().enumerate() {
        let next = files.get(index + 1).map(|(_, next)| next.as_path());
        let mut examine = || {
            let is_finished = Summary::read(&File::open(path)?)?.is_some();
            if next.is_none() || !is_finished {
                stock.last = Some(read_through(path, is_finished, next, notices)?);
            }
            describe(*number, path.clone())
        };
        stock.files.push(examine().map_err(cannot("go on from", path))?);
    }
    Ok(stock)
}

/// Whether a recorder was killed before it had written all of a file's preamble.
fn is_stillborn(path: &Path) -> io::Result<bool> {
    let file = File::open(path)?;
    let has_preamble = Head::read(&file)?.is_some_and(|head| head.metadata.is_some());
    Ok(!has_preamble && Layout::read(&file, Summary::read(&file)?.as_ref())?.spans.is_empty())
}

/// Returns a file's preamble, with the position at the file's end. An unfinished file is cut after its last sound chunk,
/// and finished. `next` is the file that follows it, if any does.
fn read_through(
    path: &Path,
    is_finished: bool,
    next: Option<&Path>,
    notices: &mut Vec<Notice>,
) -> io::Result<Preamble> {
    let file = if is_finished { File::open(path) } else { private_file().open(path) }?;
    let (head, metadata) = (Head::read(&file)?, file.metadata()?);
    head.as_ref().map_or(Ok(()), check_version)?;
    let layout = Layout::read(&file, Summary::read(&file)?.as_ref())?;
    let mut preamble = head.as_ref().and_then(Preamble::parse).unwrap_or_default();
    let channels = BTreeMap::from_iter(
        layout.channels.iter().map(|(&id, record)| (id, Channel::parse(record))),
    );
    let mut progress = Progress::new(std::mem::take(&mut preamble.position));
    let (mut sound, mut buffer) = (Vec::new(), Vec::new());
    let mut writer = FileWriter::resume(file.try_clone()?);
    for span in layout.spans.iter().filter(|span| span.is_chunk && !span.is_cut) {
        match load(&file, span, &mut buffer) {
            Ok(start) => {
                progress.on_chunk(&buffer[start..], |id| channels.get(&id));
                writer.adopt(span, &buffer[start..])?;
                sound.push(span);
            }
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {}
            Err(error) => return Err(error),
        }
    }
    if !is_finished {
        let end = sound
            .last()
            .map(|span| span.end())
            .or(head.map(|head| head.end))
            .unwrap_or(metadata.len());
        let has_hole = layout.flaws.iter().any(|flaw| flaw.bytes.start < end)
            || layout.spans.iter().filter(|span| span.offset < end).count() > sound.len();
        writer.cut(end)?;
        let (schema, data) = Gap::schema();
        writer.add_schema(&schema, data);
        writer.add_channel(&Channel::of_gaps().record(GAPS));
        for (&id, record) in layout.channels.iter().filter(|&(&id, _)| id != GAPS) {
            if writer.count(id) > 0 {
                writer.add_channel(record);
            }
        }
        if !sound.is_empty() {
            writer.mark_defined();
        }
        // What the last file lacks at its end is fetched again. An earlier file is unfinished after a kill in the middle of a
        // rotation, which loses nothing, or after a power failure, which may have cut it short.
        if has_hole || next.map(previous_end).transpose()?.is_some_and(|due| due != end) {
            let mut records = Vec::new();
            Gap::unknown(nanos(metadata.modified()?)).put(&mut records);
            writer.write_chunk(&ChunkEncoder::default().encode([&records, &[]])?, &records, 0)?;
        }
        writer.finish()?;
        file.sync_data()?;
        notices.push(Notice::Mended(path.into(), metadata.len() - end));
    }
    progress.prune();
    Ok(Preamble { position: progress.position().clone(), ..preamble })
}

/// Returns where a file says that the one before it ends.
fn previous_end(path: &Path) -> io::Result<u64> {
    let head = Head::read(&File::open(path)?)?;
    Ok(head.as_ref().and_then(Preamble::parse).map_or(0, |preamble| preamble.previous_end))
}

fn describe(number: u64, path: PathBuf) -> io::Result<FileInfo> {
    let file = File::open(&path)?;
    let metadata = file.metadata()?;
    let all = Summary::read(&file)?.and_then(|summary| summary.statistics()).unwrap_or_default();
    let newest =
        if all.message_count > 0 { all.message_end_time } else { nanos(metadata.modified()?) };
    let gaps = all.channel_message_counts.get(&GAPS).copied().unwrap_or(0);
    Ok(FileInfo { number, path, bytes: metadata.len(), newest, gaps })
}
