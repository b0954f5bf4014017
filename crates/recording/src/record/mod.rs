//! The recorder.
//!
//! Its own thread receives, and appends to the open file of its `folder` through the `writer`. Another thread syncs the
//! files, and in a cluster a third one serves them. They share only the `catalog`. In a cluster, `attendance` finds out
//! whether a publisher has been missed altogether.

mod attendance;
mod catalog;
mod channels;
mod downtime;
mod echoes;
mod folder;
mod mend;
mod options;
mod progress;
mod recorder;
mod retention;
mod serving;
mod syncer;
#[cfg(test)]
mod tests;
mod writer;

pub use options::{Notice, RecordOptions, Totals};
pub use recorder::Recorder;

pub use crate::container::Compression;
