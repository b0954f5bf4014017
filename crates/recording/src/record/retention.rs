//! Deletes the files that a recording's retention no longer covers.

use std::fs;
use std::io;
use std::time::SystemTime;

use fanwire_node_proto::catch_up::nanos;

use super::catalog::{Catalog, FileInfo, Shared};
use super::{Notice, RecordOptions};
use crate::cannot;

/// Deletes the oldest files while they are too old or too large together, but leaves at least `kept` files.
pub(super) fn delete_expired(
    shared: &Shared,
    options: &RecordOptions,
    kept: usize,
    notices: &mut Vec<Notice>,
) {
    let oldest =
        options.retain_time.and_then(|age| SystemTime::now().checked_sub(age)).map_or(0, nanos);
    let take_expired = |catalog: &mut Catalog| {
        let bytes = || catalog.files.iter().map(|file| file.bytes).sum::<u64>();
        let is_too_large = options.retain_bytes.is_some_and(|most| bytes() > most);
        let may_go = catalog.files.len() > kept;
        catalog.files.pop_front_if(|first| may_go && (is_too_large || first.newest < oldest))
    };
    while let Some(FileInfo { path, .. }) = { take_expired(&mut shared.lock()) } {
        notices.push(match fs::remove_file(&path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                Notice::Trouble(cannot("delete", &path)(error).to_string())
            }
            _ => Notice::Deleted(path),
        });
    }
}
