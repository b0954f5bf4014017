//! Where a file's messages are, and which channels they belong to. A finished file says that in its summary.

mod scan;

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use mcap::MAGIC;
use mcap::records::{Channel, ChunkIndex, Footer, Header, Metadata, Statistics, op};

use super::records::{PREFIX, parse, parse_prefix, records};
use super::span::Span;
use scan::scan;

/// No record that is read whole, apart from a chunk, may be larger than this. Nor may a summary.
pub(super) const MAX_RECORD: u64 = 256 << 20;
/// A footer's record and the magic after it.
const FOOTER: usize = PREFIX + 20 + MAGIC.len();

/// The parts of a file that a reader needs.
#[derive(Debug, Default)]
pub(crate) struct Layout {
    pub(crate) channels: BTreeMap<u16, Channel>,
    /// They are in the order of the file.
    pub(crate) spans: Vec<Span>,
    /// The parts of the file that could not be understood.
    pub(crate) flaws: Vec<Flaw>,
    /// The file ends with a footer.
    pub(crate) is_finished: bool,
}

/// Bytes of a file that yield nothing, and why.
#[derive(Debug, Clone)]
pub(crate) struct Flaw {
    pub(crate) bytes: Range<u64>,
    pub(crate) cause: String,
}

/// The records at the start of a file.
#[derive(Debug)]
pub(crate) struct Head {
    /// The metadata that follows the header, if any does.
    pub(crate) metadata: Option<Metadata>,
    /// Where the header ends.
    pub(crate) header_end: u64,
    /// Where both records end.
    pub(crate) end: u64,
}

/// The summary section of a file, whose checksum is right.
#[derive(Debug)]
pub(crate) struct Summary(Vec<u8>);

impl Layout {
    /// Takes the layout from the file's `summary`, or else finds it by a walk through the whole file.
    pub(crate) fn read(file: &File, summary: Option<&Summary>) -> io::Result<Self> {
        let len = file.metadata()?.len();
        match summary.and_then(|summary| summary.layout(len)) {
            Some(layout) => Ok(layout),
            None => Ok(Self { is_finished: summary.is_some(), ..scan(file)? }),
        }
    }
}

impl Head {
    /// Returns `None` if the file does not start as MCAP does.
    pub(crate) fn read(file: &File) -> io::Result<Option<Self>> {
        if read_at(file, 0, MAGIC.len() as u64)?.as_deref() != Some(MAGIC) {
            return Ok(None);
        }
        let header = read_record(file, MAGIC.len() as u64, op::HEADER)?;
        let Some(header) = header.filter(|body| parse::<Header>(body).is_some()) else {
            return Ok(None);
        };
        let header_end = (MAGIC.len() + PREFIX + header.len()) as u64;
        let body = read_record(file, header_end, op::METADATA)?;
        let (metadata, len) =
            body.and_then(|body| Some((parse(&body)?, PREFIX + body.len()))).unzip();
        Ok(Some(Self { metadata, header_end, end: header_end + len.unwrap_or(0) as u64 }))
    }
}

impl Summary {
    /// Returns `None` if the file has no sound footer. A summary that was left out is empty.
    pub(crate) fn read(file: &File) -> io::Result<Option<Self>> {
        let Some(start) = file.metadata()?.len().checked_sub(FOOTER as u64) else {
            return Ok(None);
        };
        let Some(tail) = read_at(file, start, FOOTER as u64)? else { return Ok(None) };
        let record = records(&tail, 0)
            .next()
            .filter(|it| it.opcode == op::FOOTER && tail[it.end()..] == *MAGIC);
        let Some(footer) = record.and_then(|record| parse::<Footer>(record.body)) else {
            return Ok(None);
        };
        let from = if footer.summary_start == 0 { start } else { footer.summary_start };
        let Some(bytes) =
            start.checked_sub(from).map_or(Ok(None), |len| read_at(file, from, len))?
        else {
            return Ok(None);
        };
        let mut crc = crc32fast::Hasher::new();
        crc.update(&bytes);
        crc.update(&tail[..PREFIX + 16]);
        Ok((footer.summary_crc == 0 || footer.summary_crc == crc.finalize()).then_some(Self(bytes)))
    }

    pub(crate) fn statistics(&self) -> Option<Statistics> {
        parse(records(&self.0, 0).find(|record| record.opcode == op::STATISTICS)?.body)
    }

    /// Returns the layout, if the summary has an index of the chunks and their channels.
    fn layout(&self, file_len: u64) -> Option<Layout> {
        let mut layout = Layout { is_finished: true, ..Layout::default() };
        for record in records(&self.0, 0) {
            match record.opcode {
                op::CHANNEL => {
                    let channel: Channel = parse(record.body)?;
                    layout.channels.insert(channel.id, channel);
                }
                op::CHUNK_INDEX => {
                    let index: ChunkIndex = parse(record.body)?;
                    let times = (index.message_start_time, index.message_end_time);
                    let (offset, len) = (index.chunk_start_offset, index.chunk_length);
                    layout.spans.push(Span { offset, len, times, is_chunk: true, is_cut: false });
                }
                _ => {}
            }
        }
        layout.spans.sort_unstable_by_key(|span| span.offset);
        let are_apart = layout.spans.is_sorted_by(|earlier, later| earlier.end() <= later.offset);
        let are_inside = layout.spans.last().is_some_and(|last| last.end() <= file_len);
        (are_apart && are_inside && !layout.channels.is_empty()).then_some(layout)
    }
}

/// Reads the body of the record at `offset`, if that is whole and has this opcode.
fn read_record(file: &File, offset: u64, opcode: u8) -> io::Result<Option<Vec<u8>>> {
    let prefix = read_at(file, offset, PREFIX as u64)?;
    match prefix.and_then(|prefix| prefix.first_chunk().map(parse_prefix)) {
        Some((found, len)) if found == opcode => read_at(file, offset + PREFIX as u64, len),
        _ => Ok(None),
    }
}

/// Reads `len` bytes, unless the file ends before they do or they are too many.
fn read_at(file: &File, offset: u64, len: u64) -> io::Result<Option<Vec<u8>>> {
    if len > MAX_RECORD || offset.saturating_add(len) > file.metadata()?.len() {
        return Ok(None);
    }
    let mut bytes = vec![0; len as usize];
    file.read_exact_at(&mut bytes, offset)?;
    Ok(Some(bytes))
}
