//! A chunk holds records under one checksum, and may be compressed.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;

use mcap::records::{ChunkHeader, op};

use super::records::{PREFIX, parse, parse_prefix, put_record, records};
use super::span::Span;

/// A chunk may have at most this many bytes, also when it is unpacked.
pub(super) const MAX_CHUNK: u64 = (1 << 30) + (16 << 20);
/// The header of a chunk has this many bytes besides the name of its compression.
pub(super) const HEADER: usize = 40;

/// How a recording's chunks are compressed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Compression {
    /// They are not.
    #[default]
    None,
    /// By LZ4, which is the faster one.
    Lz4,
    /// By Zstandard at level 1, which makes smaller files.
    Zstd,
}

/// Makes chunks, in buffers that are used again.
#[derive(Debug, Default)]
pub(crate) struct ChunkEncoder {
    compression: Compression,
    head: Vec<u8>,
    packed: Vec<u8>,
}

/// A chunk's record, in pieces.
#[derive(Debug)]
pub(crate) struct Chunk<'a> {
    pub(super) header: ChunkHeader,
    pub(super) pieces: [&'a [u8]; 3],
}

impl ChunkEncoder {
    pub(crate) fn new(compression: Compression) -> Self {
        Self { compression, ..Self::default() }
    }

    /// Makes a chunk of the records in `pieces`. The second piece is the data of the last message, which is not copied.
    pub(crate) fn encode<'a>(&'a mut self, pieces: [&'a [u8]; 2]) -> io::Result<Chunk<'a>> {
        let times = records(pieces[0], 0).filter_map(|record| Some(record.message()?.0.log_time));
        let (first, last) =
            times.fold((u64::MAX, 0), |(first, last), time| (first.min(time), last.max(time)));
        let mut crc = crc32fast::Hasher::new();
        pieces.iter().for_each(|piece| crc.update(piece));
        self.packed.clear();
        let (compression, stored) = match self.compression {
            Compression::None => ("", pieces),
            Compression::Lz4 => {
                let mut encoder = lz4_flex::frame::FrameEncoder::new(&mut self.packed);
                pieces.iter().try_for_each(|piece| encoder.write_all(piece))?;
                encoder.finish()?;
                ("lz4", [&self.packed[..], &[]])
            }
            Compression::Zstd => {
                let mut encoder = zstd::Encoder::new(&mut self.packed, 1)?;
                encoder.set_pledged_src_size(Some(len(pieces) as u64))?;
                pieces.iter().try_for_each(|piece| encoder.write_all(piece))?;
                encoder.finish()?;
                ("zstd", [&self.packed[..], &[]])
            }
        };
        let header = ChunkHeader {
            message_start_time: first.min(last),
            message_end_time: last,
            uncompressed_size: len(pieces) as u64,
            uncompressed_crc: crc.finalize(),
            compression: compression.into(),
            compressed_size: len(stored) as u64,
        };
        self.head.clear();
        put_record(&mut self.head, op::CHUNK, &header, len(stored));
        Ok(Chunk { header, pieces: [&self.head, stored[0], stored[1]] })
    }
}

/// Reads the records of a span into `buffer`, and returns where they start there. Of a chunk that the file's end has cut,
/// it reads what there is, which cannot be checked.
pub(crate) fn load(file: &File, span: &Span, buffer: &mut Vec<u8>) -> io::Result<usize> {
    if span.len > MAX_CHUNK {
        return Err(invalid("a chunk has more than 1 GiB"));
    }
    buffer.resize(span.len as usize, 0);
    file.read_exact_at(buffer, span.offset)?;
    if !span.is_chunk {
        return Ok(0);
    }
    let header = parse_header(buffer).ok_or_else(|| invalid("a chunk's header is malformed"))?;
    let mut start = PREFIX + HEADER + header.compression.len();
    buffer.truncate(start.saturating_add(header.compressed_size as usize));
    if !header.compression.is_empty() {
        let mut unpacked = Vec::new();
        let outcome = unpack(&header, &buffer[start..], &mut unpacked);
        (*buffer, start) = (unpacked, 0);
        outcome.or_else(|error| if span.is_cut { Ok(()) } else { Err(error) })?;
    }
    let records = &buffer[start..];
    let is_sound = records.len() as u64 == header.uncompressed_size
        && (header.uncompressed_crc == 0 || header.uncompressed_crc == crc32fast::hash(records));
    if is_sound || span.is_cut {
        Ok(start)
    } else {
        Err(invalid("a chunk does not match its checksum"))
    }
}

/// Parses the header of the chunk whose record starts the `bytes`. Its lengths must agree with each other.
pub(super) fn parse_header(bytes: &[u8]) -> Option<ChunkHeader> {
    let (prefix, body) = bytes.split_first_chunk()?;
    let (op::CHUNK, len) = parse_prefix(prefix) else { return None };
    let header: ChunkHeader = parse(&body[..body.len().min(HEADER + 32)])?;
    let further = len
        .checked_sub((HEADER + header.compression.len()) as u64)?
        .checked_sub(header.compressed_size)?;
    // A later version of MCAP may add a few fields.
    (further < 1024 && header.message_start_time <= header.message_end_time).then_some(header)
}

fn unpack(header: &ChunkHeader, packed: &[u8], unpacked: &mut Vec<u8>) -> io::Result<()> {
    if header.uncompressed_size > MAX_CHUNK {
        return Err(invalid("a chunk has more than 1 GiB"));
    }
    let decoder: Box<dyn Read> = match &*header.compression {
        "zstd" => Box::new(zstd::Decoder::with_buffer(packed)?),
        "lz4" => Box::new(lz4_flex::frame::FrameDecoder::new(packed)),
        other => {
            return Err(invalid(&format!(
                "a chunk has the compression {other:?}, which is not zstd or lz4"
            )));
        }
    };
    let outcome = decoder.take(header.uncompressed_size).read_to_end(unpacked);
    outcome.map(drop).map_err(|error| invalid(&format!("a chunk cannot be unpacked ({error})")))
}

fn len(pieces: [&[u8]; 2]) -> usize {
    pieces[0].len() + pieces[1].len()
}

fn invalid(problem: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, problem)
}
