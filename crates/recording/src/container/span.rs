//! The unit in which a file's messages are found and read.

use mcap::records::ChunkHeader;

/// A chunk, or a series of messages that are in none.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Span {
    pub(crate) offset: u64,
    pub(crate) len: u64,
    /// The earliest and the latest log time of its messages. Both are 0 if it has none.
    pub(crate) times: (u64, u64),
    pub(crate) is_chunk: bool,
    /// The file ends before the chunk does.
    pub(crate) is_cut: bool,
}

impl Span {
    pub(super) fn of_chunk(offset: u64, len: u64, header: &ChunkHeader) -> Self {
        let times = (header.message_start_time, header.message_end_time);
        Self { offset, len, times, is_chunk: true, is_cut: false }
    }

    pub(crate) fn end(&self) -> u64 {
        self.offset.saturating_add(self.len)
    }
}
