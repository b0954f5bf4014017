//! The names of a recorder's files, such as `00000001-20260131T093000Z-5f0c6d1e8a3b7942.mcap`.

use std::path::Path;
use std::time::SystemTime;

/// What a file's name says of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Name<'a> {
    /// The identifier of the folder that it was recorded in.
    pub(crate) id: &'a str,
    /// The files of a folder count from 1.
    pub(crate) number: u64,
}

impl<'a> Name<'a> {
    /// Returns `None` if a recorder has not named the file.
    pub(crate) fn of(path: &'a Path) -> Option<Self> {
        let (number, rest) = path.file_name()?.to_str()?.strip_suffix(".mcap")?.split_once('-')?;
        let (time, id) = rest.split_once('-')?;
        let is_ours = number.bytes().all(|digit| digit.is_ascii_digit())
            && time.len() == "20260101T000000Z".len()
            && is_id(id);
        Some(Self { id, number: number.parse().ok().filter(|&it| is_ours && it < u64::MAX)? })
    }

    /// Returns the name for a file that is begun at a time.
    pub(crate) fn at(self, time: SystemTime) -> String {
        let time = humantime::format_rfc3339_seconds(time).to_string().replace(['-', ':'], "");
        format!("{:08}-{time}-{}.mcap", self.number, self.id)
    }
}

pub(crate) fn is_id(text: &str) -> bool {
    text.len() == 16 && text.bytes().all(|digit| digit.is_ascii_hexdigit())
}
