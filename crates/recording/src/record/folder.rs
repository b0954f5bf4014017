//! The folder of a recording: who may write there, and which of its files are the recording's own.
//!
//! A folder has a random identifier, which is part of each file's name. So a file that somebody else has put there is never
//! taken for one of ours, even if another recorder has written it.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::OFlags;

use crate::cannot;
use crate::name::{Name, is_id};

const ID_FILE: &str = "fanwire-recording.id";

/// A folder that this process has locked.
#[derive(Debug)]
pub(super) struct Folder {
    path: PathBuf,
    /// The lock lasts as long as this is open.
    directory: File,
    id: String,
}

impl Folder {
    /// Makes the folder if it is missing, and locks it.
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(path)
            .map_err(cannot("make the folder", path))?;
        let directory = File::open(path).map_err(cannot("open", path))?;
        directory.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => {
                io::Error::other(format!("another recorder is writing to {path:?}"))
            }
            TryLockError::Error(error) => cannot("lock", path)(error),
        })?;
        let id_path = path.join(ID_FILE);
        let id = read_or_make_id(&id_path).map_err(cannot("use", &id_path))?;
        Ok(Self { path: path.into(), directory, id })
    }

    pub(super) fn directory(&self) -> &File {
        &self.directory
    }

    /// Returns the recording's own files with their numbers, in that order.
    pub(super) fn files(&self) -> io::Result<Vec<(u64, PathBuf)>> {
        let mut files = Vec::new();
        for entry in fs::read_dir(&self.path).map_err(cannot("read", &self.path))? {
            let entry = entry?;
            let number = Name::of(&entry.path()).filter(|it| it.id == self.id).map(|it| it.number);
            files.extend(
                number
                    .filter(|_| entry.file_type().is_ok_and(|it| it.is_file()))
                    .zip(Some(entry.path())),
            );
        }
        files.sort_unstable();
        files.dedup_by_key(|&mut (number, _)| number);
        Ok(files)
    }

    /// Returns the path for a new file.
    pub(super) fn path_of(&self, number: u64, now: SystemTime) -> PathBuf {
        self.path.join(Name { id: &self.id, number }.at(now))
    }
}

/// Returns the settings for opening a file of the recording, which only its owner may read. They follow no link.
pub(super) fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options
        .read(true)
        .write(true)
        .mode(0o600)
        .custom_flags((OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32);
    options
}

fn read_or_make_id(path: &Path) -> io::Result<String> {
    let (mut file, mut text) = (private_file().create(true).open(path)?, Vec::new());
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a file"));
    }
    (&file).take(64).read_to_end(&mut text)?;
    if text.is_empty() {
        text = format!("{:016x}\n", getrandom::u64()?).into();
        file.write_all(&text)?;
        file.sync_data()?;
    }
    match str::from_utf8(text.trim_ascii()) {
        Ok(id) if is_id(id) => Ok(id.into()),
        _ => Err(io::Error::other(
            "it must hold the 16 hexadecimal digits that end the names of the recording's files",
        )),
    }
}
