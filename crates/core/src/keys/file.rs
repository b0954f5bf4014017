//! Reading and writing the small text files that hold keys.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use zeroize::Zeroizing;

use crate::text_file;

/// The modes of a file that only its owner can read, and of one that everyone can.
pub(super) const SECRET: u32 = 0o600;
pub(super) const PUBLIC: u32 = 0o644;

/// Why a key cannot be made, read or written. Its text never shows what a file holds.
#[derive(Debug, thiserror::Error)]
#[error("{what}: {cause}")]
pub struct KeyError {
    what: String,
    cause: io::Error,
}

impl KeyError {
    pub(super) fn new(what: &str) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self { what: what.into(), cause }
    }
}

pub(super) fn load<T>(path: &Path, parse: fn(&str) -> io::Result<T>) -> Result<T, KeyError> {
    let parsed = text_file::read(path).and_then(|text| parse(&text));
    parsed.map_err(|cause| {
        let what = match may_be_secret(&path.to_string_lossy()) && !path.exists() {
            true => "cannot read the key file, whose name looks like a key itself".into(),
            false => format!("cannot read the key file {path:?}"),
        };
        KeyError { what, cause }
    })
}

/// Whether `text` looks like a shared key or a CURVE key, and so must not be shown.
fn may_be_secret(text: &str) -> bool {
    let is_digits =
        |word: &str| word.len() == 64 && word.bytes().all(|byte| byte.is_ascii_hexdigit());
    text.trim().len() == 40 || text.trim().rsplit([':', '/']).next().is_some_and(is_digits)
}

/// Writes a new file. It never replaces one.
pub(super) fn save(path: &Path, mode: u32, text: String) -> Result<(), KeyError> {
    let (text, file) = (
        Zeroizing::new(text),
        OpenOptions::new().write(true).create_new(true).mode(mode).open(path),
    );
    let write = |mut file: File| {
        file.write_all(text.as_bytes())
            .and_then(|()| file.sync_all())
            .inspect_err(|_| drop(fs::remove_file(path)))
    };
    let explain = |error: io::Error| match error.kind() {
        io::ErrorKind::AlreadyExists => io::Error::new(
            error.kind(),
            "it exists, and a key is never replaced; remove it or choose another name",
        ),
        _ => error,
    };
    file.map_err(explain)
        .and_then(write)
        .map_err(KeyError::new(&format!("cannot create the key file {path:?}")))
}

/// The lines that are neither blank nor comments, trimmed.
pub(super) fn lines(text: &str) -> impl Iterator<Item = &str> {
    let blank = |char: char| char.is_whitespace() || char == '\u{FEFF}';
    text.split(['\n', '\r'])
        .map(move |line| line.trim_matches(blank))
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
}
