//! `ipc://`: Unix stream sockets, and the files that they leave behind.

use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{self, PathBuf};
use std::{env, fs, io};

use socket2::{Domain, SockAddr, Socket};

use super::{backlog, explain_bind, stream_socket};
use crate::Options;

#[derive(Debug)]
pub(crate) struct Listener {
    pub(super) socket: Socket,
    /// The socket's file and its inode, if that is to be removed.
    file: Option<(PathBuf, u64)>,
}

impl Listener {
    pub(super) fn bind(path: &str, options: &Options) -> io::Result<(Self, String)> {
        let kept = options.quirks.keep_ipc_files && path != "*";
        let path = match path {
            "*" => format!("{}/{}", env::temp_dir().display(), random_name()?),
            path => path.into(),
        };
        let is_file = !path.starts_with('@');
        if is_file {
            remove_stale(&path, options)?;
        }
        let socket = stream_socket(Domain::UNIX, options)?;
        socket
            .bind(&address(&path)?)
            .and_then(|()| socket.listen(backlog(options)))
            .map_err(explain_bind)?;
        let file = if is_file && !kept {
            Some((path::absolute(&path)?, fs::symlink_metadata(&path)?.ino()))
        } else {
            None
        };
        Ok((Self { socket, file }, path))
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        // libzmq takes over a path that is in use, so the file may no longer be ours.
        if let Some((path, inode)) = &self.file
            && fs::symlink_metadata(path).is_ok_and(|file| file.ino() == *inode)
        {
            let _ = fs::remove_file(path);
        }
    }
}

pub(super) fn random_name() -> io::Result<String> {
    let number = getrandom::u64()?;
    Ok(format!("fanwire-{number:016x}"))
}

pub(super) fn connect(path: &str, options: &Options) -> io::Result<Socket> {
    let socket = stream_socket(Domain::UNIX, options)?;
    socket.connect(&address(path)?)?;
    Ok(socket)
}

pub(crate) fn address(path: &str) -> io::Result<SockAddr> {
    match path.strip_prefix('@') {
        Some(name) => SockAddr::unix(format!("\0{name}")),
        None => SockAddr::unix(path),
    }
}

/// Removes the socket file of a process that has died. Any other file stays.
fn remove_stale(path: &str, options: &Options) -> io::Result<()> {
    let Ok(file) = fs::symlink_metadata(path) else { return Ok(()) };
    if !file.file_type().is_socket() {
        return Err(io::Error::new(
            io::ErrorKind::AlreadyExists,
            "a file that is not a socket has this path",
        ));
    }
    match connect(path, options) {
        Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => fs::remove_file(path),
        _ => Ok(()),
    }
}
