//! MCAP's records, chunks and summary.
//!
//! The `mcap` crate encodes and parses the records. Its own writer cannot go on with a file after a crash or a full disk,
//! and its readers stop at the first damage. So the records are put together into files here.

mod chunk;
mod layout;
mod records;
mod span;
mod writer;

pub use chunk::Compression;
pub(crate) use chunk::{ChunkEncoder, load};
pub(crate) use layout::{Flaw, Head, Layout, Summary};
pub(crate) use records::{MessageHead, Record, put_record, records};
pub(crate) use span::Span;
pub(crate) use writer::FileWriter;
