//! Writes the report of `fanwire bench` into its folder. It overwrites no file that this command has not written.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use super::data::{self, ReportData};
use super::page;
use crate::failure::{Failure, Outcome};

struct ReportFile {
    name: &'static str,
    /// How such a file starts if this command has written it.
    opening: &'static str,
    render: fn(&ReportData) -> io::Result<Vec<u8>>,
}

const FILES: [ReportFile; 3] = [
    ReportFile { name: "report.html", opening: page::OPENING, render: page::render },
    ReportFile { name: "report.csv", opening: data::CSV_OPENING, render: ReportData::csv },
    ReportFile { name: "report.json", opening: data::JSON_OPENING, render: ReportData::json },
];

pub(super) struct Folder<'a>(&'a Path);

impl<'a> Folder<'a> {
    /// Creates the folder and checks that the report can be written there, before any time is spent measuring.
    pub(super) fn create(path: &'a Path) -> Outcome<Self> {
        let folder = Self(path);
        folder.prepare().map_err(|error| {
            Failure::Usage(format!("--out {path:?} cannot be used: {error}; name another folder"))
        })?;
        Ok(folder)
    }

    /// Writes the files and returns their paths. An earlier report stays intact until all are written.
    pub(super) fn write(&self, data: &ReportData) -> Outcome<Vec<PathBuf>> {
        let write = || {
            self.prepare()?;
            let temp_file = |file: &ReportFile| TempFile::new(self.0, &(file.render)(data)?);
            let temp_files = FILES.iter().map(temp_file).collect::<io::Result<Vec<_>>>()?;
            let rename = |(temp_file, file): (&TempFile, &ReportFile)| {
                let path = self.0.join(file.name);
                fs::rename(&temp_file.0, &path).map(|()| path)
            };
            temp_files.iter().zip(&FILES).map(rename).collect::<io::Result<_>>()
        };
        write().map_err(|error| {
            Failure::Runtime(format!("the report cannot be written to {:?}: {error}", self.0))
        })
    }

    /// Creates the folder, and checks that it is writable and that no foreign file has one of the report's names.
    fn prepare(&self) -> io::Result<()> {
        fs::create_dir_all(self.0).map_err(|error| match error.kind() {
            ErrorKind::AlreadyExists => io::Error::other("it is not a folder"),
            _ => error,
        })?;
        for ReportFile { name, opening, .. } in FILES {
            if !is_replaceable(&self.0.join(name), opening)? {
                return Err(io::Error::other(format!("its {name} is not from this command")));
            }
        }
        TempFile::new(self.0, b"\n").map(drop)
    }
}

/// Whether there is nothing at `path`, or a regular file that starts with `opening`.
fn is_replaceable(path: &Path, opening: &str) -> io::Result<bool> {
    match path.symlink_metadata() {
        Ok(metadata) if metadata.is_file() => {
            let mut start = Vec::new();
            File::open(path)?.take(opening.len() as u64).read_to_end(&mut start)?;
            Ok(start == opening.as_bytes())
        }
        Ok(_) => Ok(false),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(true),
        Err(error) => Err(error),
    }
}

/// A temporary file, which is removed when dropped unless it has been renamed.
struct TempFile(PathBuf);

impl TempFile {
    fn new(folder: &Path, contents: &[u8]) -> io::Result<Self> {
        let path = folder.join(format!(".report-{:016x}", fastrand::u64(..)));
        let mut file = File::create_new(&path)?;
        let temp_file = Self(path);
        file.write_all(contents)?;
        Ok(temp_file)
    }
}

impl Drop for TempFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}
