//! Appends chunks to a file, and ends it with a summary. A write that fails leaves the file as it was.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use mcap::MAGIC;
use mcap::records::{
    Channel, ChunkHeader, ChunkIndex, DataEnd, Footer, Header, Metadata, MetadataIndex,
    SchemaHeader, Statistics, SummaryOffset, op,
};
use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::{Errno, retry_on_intr};

use super::chunk::{Chunk, parse_header};
use super::layout::Head;
use super::records::{put_record, records};
use super::span::Span;

#[derive(Debug)]
pub(crate) struct FileWriter {
    file: Arc<File>,
    len: u64,
    /// The records of the schemas, the channels and the chunks' indexes, which the summary repeats.
    schemas: Vec<u8>,
    channels: Vec<u8>,
    indexes: Vec<u8>,
    /// The bytes at the start of `schemas` and of `channels` that are in the file.
    written: (usize, usize),
    statistics: Statistics,
    /// The number of messages of each channel, by its identifier.
    counts: Vec<u64>,
}

impl FileWriter {
    /// Starts an empty file with its header and its `metadata`.
    pub(crate) fn create(file: File, header: &Header, metadata: &Metadata) -> io::Result<Self> {
        let mut head = MAGIC.to_vec();
        put_record(&mut head, op::HEADER, header, 0);
        put_record(&mut head, op::METADATA, metadata, 0);
        let mut writer = Self::resume(file);
        writer.append(&[&head], 16 << 10)?;
        Ok(writer)
    }

    /// Takes up a file. The caller must [adopt](Self::adopt) its chunks, and [cut](Self::cut) it after them.
    pub(crate) fn resume(file: File) -> Self {
        let (schemas, channels, indexes, counts) = Default::default();
        let statistics = Statistics { metadata_count: 1, ..Statistics::default() };
        Self {
            file: Arc::new(file),
            len: 0,
            schemas,
            channels,
            indexes,
            written: (0, 0),
            statistics,
            counts,
        }
    }

    /// Cuts the file off at `len`, and goes on from there.
    pub(crate) fn cut(&mut self, len: u64) -> io::Result<()> {
        self.len = len;
        self.file.set_len(len)
    }

    pub(crate) fn file(&self) -> &Arc<File> {
        &self.file
    }

    pub(crate) fn len(&self) -> u64 {
        self.len
    }

    pub(crate) fn statistics(&self) -> &Statistics {
        &self.statistics
    }

    /// Returns the number of messages that a channel has in the file.
    pub(crate) fn count(&self, channel: u16) -> u64 {
        self.counts.get(usize::from(channel)).copied().unwrap_or(0)
    }

    /// Defines a schema, which is written with the next chunk.
    pub(crate) fn add_schema(&mut self, header: &SchemaHeader, data: &[u8]) {
        put_record(&mut self.schemas, op::SCHEMA, header, 4 + data.len());
        self.schemas.extend((data.len() as u32).to_le_bytes().iter().chain(data));
    }

    /// Defines a channel, which is written before the next chunk. So damage to a chunk harms no other.
    pub(crate) fn add_channel(&mut self, channel: &Channel) {
        put_record(&mut self.channels, op::CHANNEL, channel, 0);
    }

    /// Notes that the channels and schemas that have been added so far are in the file.
    pub(crate) fn mark_defined(&mut self) {
        self.written = (self.schemas.len(), self.channels.len());
    }

    /// Forgets the channels that have not been written.
    pub(crate) fn drop_unwritten_channels(&mut self) {
        self.channels.truncate(self.written.1);
    }

    /// Appends a chunk of these `records`. It fails unless the disk then still has room for the summary and `spare` bytes.
    pub(crate) fn write_chunk(
        &mut self,
        chunk: &Chunk<'_>,
        records: &[u8],
        spare: usize,
    ) -> io::Result<Span> {
        let definitions =
            [&self.schemas[self.written.0..], &self.channels[self.written.1..]].concat();
        let offset = self.len + definitions.len() as u64;
        let [head, first, second] = chunk.pieces;
        self.append(&[&[&definitions, head].concat(), first, second], spare)?;
        self.mark_defined();
        let span = Span::of_chunk(offset, self.len - offset, &chunk.header);
        self.index(&span, &chunk.header, records);
        Ok(span)
    }

    /// Enters a chunk that is in the file already, and has these `records`.
    pub(crate) fn adopt(&mut self, span: &Span, records: &[u8]) -> io::Result<()> {
        let mut head = vec![0; span.len.min(96) as usize];
        self.file.read_exact_at(&mut head, span.offset)?;
        self.index(span, &parse_header(&head).ok_or(io::ErrorKind::InvalidData)?, records);
        Ok(())
    }

    /// Writes the summary and the footer. Nothing can be added afterwards.
    pub(crate) fn finish(&mut self) -> io::Result<()> {
        let mut tail = Vec::new();
        put_record(&mut tail, op::DATA_END, &DataEnd { data_section_crc: 0 }, 0);
        let start = tail.len();
        let (schemas, channels) =
            (&self.schemas[..self.written.0], &self.channels[..self.written.1]);
        let counts =
            (0..=u16::MAX).zip(self.counts.iter().copied()).filter(|&(_, count)| count > 0);
        let statistics = Statistics {
            schema_count: records(schemas, 0).count() as u16,
            channel_count: records(channels, 0).count() as u32,
            channel_message_counts: counts.collect(),
            ..self.statistics.clone()
        };
        let mut statistics_record = Vec::new();
        put_record(&mut statistics_record, op::STATISTICS, &statistics, 0);
        let mut metadata_index = Vec::new();
        if let Some(Head { metadata: Some(Metadata { name, .. }), header_end, end }) =
            Head::read(&self.file)?
        {
            let index = MetadataIndex { offset: header_end, length: end - header_end, name };
            put_record(&mut metadata_index, op::METADATA_INDEX, &index, 0);
        }
        let mut offsets = Vec::new();
        for group in [schemas, channels, &statistics_record, &metadata_index, &self.indexes]
            .into_iter()
            .filter(|it| !it.is_empty())
        {
            let (group_start, group_length) = (self.len + tail.len() as u64, group.len() as u64);
            let offset = SummaryOffset { group_opcode: group[0], group_start, group_length };
            put_record(&mut offsets, op::SUMMARY_OFFSET, &offset, 0);
            tail.extend_from_slice(group);
        }
        let (summary_start, summary_offset_start) =
            (self.len + start as u64, self.len + tail.len() as u64);
        tail.append(&mut offsets);
        put_record(
            &mut tail,
            op::FOOTER,
            &Footer { summary_start, summary_offset_start, summary_crc: 0 },
            0,
        );
        tail.truncate(tail.len() - 4);
        tail.extend(crc32fast::hash(&tail[start..]).to_le_bytes().iter().chain(MAGIC));
        self.file.write_all_at(&tail, self.len)?;
        self.len += tail.len() as u64;
        // This gives back the room that was set aside.
        self.file.set_len(self.len)
    }

    fn index(&mut self, span: &Span, header: &ChunkHeader, chunk: &[u8]) {
        let before = self.statistics.message_count;
        for (head, _) in records(chunk, 0).filter_map(|record| record.message()) {
            let channel = usize::from(head.channel);
            if channel >= self.counts.len() {
                self.counts.resize(channel + 1, 0);
            }
            self.counts[channel] += 1;
            self.statistics.message_count += 1;
        }
        let Statistics { message_start_time: first, message_end_time: last, message_count, .. } =
            &mut self.statistics;
        if *message_count > before {
            *first = if before == 0 { span.times.0 } else { span.times.0.min(*first) };
            *last = span.times.1.max(*last);
        }
        self.statistics.chunk_count += 1;
        let index = ChunkIndex {
            message_start_time: span.times.0,
            message_end_time: span.times.1,
            chunk_start_offset: span.offset,
            chunk_length: span.len,
            message_index_offsets: BTreeMap::new(),
            message_index_length: 0,
            compression: header.compression.clone(),
            compressed_size: header.compressed_size,
            uncompressed_size: header.uncompressed_size,
        };
        put_record(&mut self.indexes, op::CHUNK_INDEX, &index, 0);
    }

    fn append(&mut self, pieces: &[&[u8]], spare: usize) -> io::Result<()> {
        // A channel's record has at least 25 bytes, and its count in the statistics takes 10.
        let summary = 1024 + self.schemas.len() + self.channels.len() * 7 / 5 + self.indexes.len();
        let len: usize = pieces.iter().map(|piece| piece.len()).sum();
        let room = (len + summary + spare) as u64;
        match retry_on_intr(|| fallocate(&self.file, FallocateFlags::KEEP_SIZE, self.len, room)) {
            Ok(()) | Err(Errno::OPNOTSUPP) => {}
            Err(errno) => return Err(errno.into()),
        }
        let mut end = self.len;
        for piece in pieces {
            self.file.write_all_at(piece, end).inspect_err(|_| _ = self.file.set_len(self.len))?;
            end += piece.len() as u64;
        }
        self.len = end;
        Ok(())
    }
}
