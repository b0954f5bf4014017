//! Starting the other processes of a measurement.

use std::io::{self, ErrorKind};
use std::process::Command;

use fanwire_sys::process::explain_spawn;
use fanwire_workload::worker::{Stderr, Worker};

/// Like [`Worker::spawn`], but at a limit on processes and threads its error says which limit to raise.
pub(super) fn spawn_worker(command: &mut Command, stderr: Stderr) -> io::Result<Worker> {
    Worker::spawn(command, stderr).map_err(|error| match error.kind() {
        ErrorKind::WouldBlock => explain_spawn(error),
        _ => error,
    })
}
