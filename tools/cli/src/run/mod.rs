//! `fanwire run`.

mod obstacles;

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use clap::Args;

use crate::failure::{Failure, Outcome};

/// Where the library is, from the command's folder: in a build, and once installed.
const PLACES: [&str; 2] = ["libfanwire_zmq.so", "../lib/fanwire/libzmq.so.5"];
/// What a program may ask `dlopen` for.
const NAMES: [&str; 2] = ["libzmq.so", "libzmq.so.5"];

#[derive(Debug, Args)]
#[command(after_help = "Example:\n  fanwire run -- python3 publisher.py")]
pub(crate) struct Run {
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

impl Run {
    /// This returns only if the program cannot be started.
    pub(crate) fn run(self) -> Outcome {
        let library = find_library()?;
        let name = &self.command[0];
        let program = which::which(name).map_err(|_| {
            Failure::Usage(format!(
                "{name:?} is not a program that can be run, here or on the PATH"
            ))
        })?;
        if let Some(obstacle) = obstacles::find(&program, &fs::read(&library)?) {
            return Err(Failure::Runtime(format!(
                "Fanwire cannot take effect in {program:?}: {obstacle}"
            )));
        }
        let folder = folder_of_names(&library).unwrap_or_else(|error| {
            notice!("a program that opens libzmq.so itself will not get Fanwire, since no link can be made beside {library:?}: {error}; install it with `scripts/install PREFIX`");
            PathBuf::new()
        });
        let inherited = |name| env::var_os(name).unwrap_or_default();
        let error = Command::new(&program)
            .arg0(name)
            .args(&self.command[1..])
            // What the user preloads comes first, as sanitizers demand.
            .env("LD_PRELOAD", list([&inherited("LD_PRELOAD"), library.as_ref()]))
            .env("LD_LIBRARY_PATH", list([folder.as_ref(), &inherited("LD_LIBRARY_PATH")]))
            // The library acts on this as it is loaded.
            .env("FANWIRE_RAISE_NOFILE", "1")
            .exec();
        Err(Failure::Runtime(format!("cannot run {program:?}: {error}")))
    }
}

/// Joins entries into a search path. Empty entries are left out, since to the loader they mean the current folder.
fn list(entries: [&OsStr; 2]) -> OsString {
    Vec::from_iter(entries.into_iter().filter(|entry| !entry.is_empty())).join(OsStr::new(":"))
}

/// A folder that has the library under libzmq's names. A build has none until this makes it.
fn folder_of_names(library: &Path) -> io::Result<PathBuf> {
    if !library.ends_with(PLACES[0]) {
        return Ok(library.with_file_name(""));
    }
    let folder = library.with_file_name("libzmq");
    fs::create_dir_all(&folder)?;
    for name in NAMES {
        match symlink(Path::new("..").join(PLACES[0]), folder.join(name)) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
    }
    Ok(folder)
}

fn find_library() -> Outcome<PathBuf> {
    let folder = env::current_exe()?.with_file_name("");
    let library = PLACES.iter().find_map(|place| folder.join(place).canonicalize().ok()).ok_or_else(|| {
        Failure::Runtime(format!(
            "this needs Fanwire's C library, which is not beside {folder:?}, and which `cargo install` cannot bring. \
             To get the command together with it, install Fanwire's Python package, unpack a release's archive, \
             or run `scripts/install PREFIX` in a checkout"
        ))
    })?;
    match library.as_os_str().as_bytes().iter().any(|byte| b" :;".contains(byte)) {
        true => Err(Failure::Runtime(format!(
            "Linux cannot load {library:?}, since its path has a semicolon, a space or a colon; install it elsewhere"
        ))),
        false => Ok(library),
    }
}
