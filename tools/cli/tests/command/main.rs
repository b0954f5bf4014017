//! The `fanwire` command, as scripts use it. Each test has a network of its own.

mod cluster;
mod config;
mod curve;
mod doctor;
mod failover;
mod fields;
mod groups;
mod measure;
mod measure_topics;
mod monitoring;
mod pipes;
mod proxy;
mod report;
mod shared_memory;
mod top;
mod trees;
mod usage;

use std::process::Command;

use fanwire_testkit::{Finished, Process};

const FANWIRE: &str = env!("CARGO_BIN_EXE_fanwire");

fn start(arguments: &str) -> Process {
    Process::spawn(Command::new(FANWIRE).args(arguments.split_whitespace()))
}

/// Runs a script in which `fanwire` is the command under test.
fn script(text: &str) -> Finished {
    let prelude = r#"set -eo pipefail; cd /run; fanwire() { "$0" "$@"; }; "#;
    Process::spawn(Command::new("bash").args(["-c", &[prelude, text].concat(), FANWIRE])).finish()
}

/// The output of a process that must succeed.
#[track_caller]
fn output(finished: Finished) -> String {
    assert!(finished.status.success(), "{finished:?}");
    finished.stdout
}
