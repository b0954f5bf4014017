//! Finds the layout of a file that has no usable summary, by a walk from record to record. After damage, the walk goes on at
//! the next chunk.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use mcap::MAGIC;
use mcap::records::{Channel, op};

use super::{Flaw, Layout, MAX_RECORD};
use crate::container::chunk::{load, parse_header};
use crate::container::records::{MessageHead, PREFIX, parse, parse_prefix, records};
use crate::container::span::Span;

/// So many bytes are read at a time, unless a record needs more.
const WINDOW: usize = 16 << 10;
/// This many bytes hold the header of any chunk or message.
const LONGEST_HEADER: usize = 96;
/// Messages that are in no chunk are read in spans of about this size.
const SPAN: u64 = 1 << 20;

struct Scanner<'a> {
    file: &'a File,
    len: u64,
    /// Some bytes of the file, and where they start.
    window: (Vec<u8>, u64),
    layout: Layout,
}

/// What has been found at a place.
enum Found {
    /// A record, which ends here.
    Record(u64),
    /// The end of the data.
    End,
    Nothing,
}

pub(super) fn scan(file: &File) -> io::Result<Layout> {
    let len = file.metadata()?.len();
    let mut scanner = Scanner { file, len, window: (Vec::new(), 0), layout: Layout::default() };
    let mut offset = MAGIC.len() as u64;
    while offset < len {
        offset = match scanner.record(offset)? {
            Found::Record(end) => end,
            Found::End => break,
            Found::Nothing => {
                let next = scanner.next_chunk(offset + 1)?;
                let cause = if next < len {
                    "they are not MCAP records"
                } else {
                    "they hold no whole record"
                };
                scanner.layout.flaws.push(Flaw { bytes: offset..next, cause: cause.into() });
                next
            }
        };
    }
    // Fanwire defines its channels before the chunks, and other programs inside them.
    if scanner.layout.channels.is_empty() {
        scanner.find_inner_channels();
    }
    Ok(scanner.layout)
}

impl Scanner<'_> {
    fn record(&mut self, offset: u64) -> io::Result<Found> {
        let Some((opcode, len)) = self.bytes(offset, PREFIX)?.first_chunk().map(parse_prefix)
        else {
            return Ok(Found::Nothing);
        };
        let body = offset + PREFIX as u64;
        let end = body.saturating_add(len);
        if opcode == op::CHUNK {
            let Some(header) = parse_header(self.bytes(offset, LONGEST_HEADER)?) else {
                return Ok(Found::Nothing);
            };
            let span = Span::of_chunk(offset, end.min(self.len) - offset, &header);
            self.layout.spans.push(Span { is_cut: end > self.len, ..span });
            return Ok(Found::Record(end));
        }
        match opcode {
            _ if end > self.len => return Ok(Found::Nothing),
            op::DATA_END if len == 4 => return Ok(Found::End),
            op::FOOTER if len == 20 => return Ok(Found::End),
            op::CHANNEL if len <= MAX_RECORD => match parse(self.bytes(body, len as usize)?) {
                Some(channel) => self.add_channel(channel),
                None => return Ok(Found::Nothing),
            },
            op::MESSAGE => {
                match MessageHead::parse(self.bytes(body, LONGEST_HEADER.min(len as usize))?) {
                    Some((head, _)) => self.add_message(offset, end, head.log_time),
                    None => return Ok(Found::Nothing),
                }
            }
            // A chunk whose opcode is damaged must not pass for a record that is of no concern.
            _ if opcode == 0 || self.has_chunk_body(offset)? => return Ok(Found::Nothing),
            _ => {}
        }
        Ok(Found::Record(end))
    }

    fn has_chunk_body(&mut self, offset: u64) -> io::Result<bool> {
        let mut bytes = self.bytes(offset, LONGEST_HEADER)?.to_vec();
        bytes[0] = op::CHUNK;
        Ok(parse_header(&bytes).is_some_and(|header| header.compressed_size > 0))
    }

    fn add_channel(&mut self, channel: Channel) {
        self.layout.channels.entry(channel.id).or_insert(channel);
    }

    fn add_message(&mut self, offset: u64, end: u64, time: u64) {
        let last = self.layout.spans.last_mut();
        match last.filter(|last| !last.is_chunk && last.end() == offset && last.len < SPAN) {
            Some(last) => {
                (last.len, last.times) =
                    (end - last.offset, (last.times.0.min(time), last.times.1.max(time)))
            }
            None => {
                let span = Span {
                    offset,
                    len: end - offset,
                    times: (time, time),
                    is_chunk: false,
                    is_cut: false,
                };
                self.layout.spans.push(span);
            }
        }
    }

    /// Returns where the first chunk from `offset` on starts, or else the file's end. Channels just before it count as its
    /// start.
    fn next_chunk(&mut self, mut offset: u64) -> io::Result<u64> {
        while offset < self.len {
            let bytes = self.bytes(offset, LONGEST_HEADER)?;
            let is_chunk = parse_header(bytes).is_some_and(|header| {
                header.compressed_size > 0 && ["", "lz4", "zstd"].contains(&&*header.compression)
            });
            if is_chunk || (bytes[0] == op::CHANNEL && self.is_channel(offset)?) {
                break;
            }
            offset += 1;
        }
        Ok(offset)
    }

    /// Whether the record of a channel starts here, and has a length that fits its fields exactly.
    fn is_channel(&mut self, offset: u64) -> io::Result<bool> {
        let Some(record) =
            records(self.bytes(offset, 1024)?, 0).next().filter(|record| !record.is_cut)
        else {
            return Ok(false);
        };
        Ok(parse(record.body).is_some_and(
            |Channel { topic, message_encoding, metadata, .. }| {
                let entries: usize =
                    metadata.iter().map(|(key, value)| 8 + key.len() + value.len()).sum();
                !metadata.is_empty()
                    && record.body.len() == 16 + topic.len() + message_encoding.len() + entries
            },
        ))
    }

    fn find_inner_channels(&mut self) {
        let mut buffer = Vec::new();
        for span in self.layout.spans.clone().iter().filter(|span| span.is_chunk) {
            // The reader reports a damaged chunk when it gets there.
            let Ok(start) = load(self.file, span, &mut buffer) else { continue };
            let channels = records(&buffer, start).filter(|record| record.opcode == op::CHANNEL);
            channels
                .filter_map(|record| parse(record.body))
                .for_each(|channel| self.add_channel(channel));
        }
    }

    /// Returns `len` bytes from `offset` on, or as many as the file has.
    fn bytes(&mut self, offset: u64, len: usize) -> io::Result<&[u8]> {
        let left = (self.len - offset) as usize;
        let (len, (window, start)) = (len.min(left), &mut self.window);
        if offset < *start || offset + len as u64 > *start + window.len() as u64 {
            window.resize(len.max(WINDOW).min(left), 0);
            self.file.read_exact_at(window, offset)?;
            *start = offset;
        }
        Ok(&window[(offset - *start) as usize..][..len])
    }
}
