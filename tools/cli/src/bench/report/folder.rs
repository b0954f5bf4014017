//! The folder of a report, in which nothing but an earlier report is ever replaced.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use super::data::{self, Findings};
use super::page;
use crate::failure::{Failure, Outcome};

struct Kind {
    name: &'static str,
    /// What such a file starts with, if it is ours.
    opening: &'static str,
    render: fn(&Findings) -> io::Result<Vec<u8>>,
}

const FILES: [Kind; 3] = [
    Kind { name: "report.html", opening: page::OPENING, render: page::render },
    Kind { name: "report.csv", opening: data::CSV_OPENING, render: Findings::csv },
    Kind { name: "report.json", opening: data::JSON_OPENING, render: Findings::json },
];

pub(super) struct Folder<'a>(&'a Path);

impl<'a> Folder<'a> {
    /// Makes the folder and tries it out, so that no measurement is made in vain.
    pub(super) fn claim(path: &'a Path) -> Outcome<Self> {
        let folder = Self(path);
        folder.prepare().map_err(|error| {
            Failure::Usage(format!("--out {path:?} cannot be used: {error}; name another folder"))
        })?;
        Ok(folder)
    }

    /// Returns the paths of the files. An earlier report stays whole until all are written.
    pub(super) fn write(&self, findings: &Findings) -> Outcome<Vec<PathBuf>> {
        let write = || {
            self.prepare()?;
            let draft = |kind: &Kind| Draft::new(self.0, &(kind.render)(findings)?);
            let drafts = FILES.iter().map(draft).collect::<io::Result<Vec<_>>>()?;
            let rename = |(draft, kind): (&Draft, &Kind)| {
                let path = self.0.join(kind.name);
                fs::rename(&draft.0, &path).map(|()| path)
            };
            drafts.iter().zip(&FILES).map(rename).collect::<io::Result<_>>()
        };
        write().map_err(|error| {
            Failure::Runtime(format!("the report cannot be written to {:?}: {error}", self.0))
        })
    }

    fn prepare(&self) -> io::Result<()> {
        fs::create_dir_all(self.0).map_err(|error| match error.kind() {
            ErrorKind::AlreadyExists => io::Error::other("it is not a folder"),
            _ => error,
        })?;
        for Kind { name, opening, .. } in FILES {
            if !is_replaceable(&self.0.join(name), opening)? {
                return Err(io::Error::other(format!("its {name} is not from this command")));
            }
        }
        Draft::new(self.0, b"\n").map(drop)
    }
}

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

/// A new file, which is removed when dropped unless it has been renamed.
struct Draft(PathBuf);

impl Draft {
    fn new(folder: &Path, contents: &[u8]) -> io::Result<Self> {
        let path = folder.join(format!(".report-{:016x}", fastrand::u64(..)));
        let (mut file, draft) = (File::create_new(&path)?, Self(path));
        file.write_all(contents).map(|()| draft)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}
