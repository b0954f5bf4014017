//! Shell scripts that must succeed.

use std::process::Command;

use crate::Process;

/// Runs `script` in `shell`, stopping at the first failing command, and returns its output.
#[track_caller]
pub(crate) fn run(mut shell: Command, script: &str) -> String {
    let finished = Process::spawn(shell.args(["-ec", script])).finish();
    assert!(
        finished.status.success(),
        "`{script}` failed with {}:\n{}",
        finished.status,
        finished.stderr
    );
    finished.stdout
}
