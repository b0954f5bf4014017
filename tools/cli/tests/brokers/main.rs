//! Nodes and plain sockets at real brokers. Each test has a network of its own.

mod browser;
mod bus;
mod command;
mod delivery;
mod ensemble;
mod failures;
mod kept;
mod names;
#[expect(dead_code, unreachable_pub, reason = "it is written for the mesh")]
#[path = "../../../../crates/fanwire/tests/mesh/support.rs"]
mod nodes;
mod plain;

use std::process::Command;

use fanwire::{Node, NodeEvent, NodeMonitor, NodeOptions};
use fanwire_testkit::{Finished, Process};

const FANWIRE: &str = env!("CARGO_BIN_EXE_fanwire");
const BROKER: &str = "tcp://127.0.0.1:7500";

fn start(arguments: &str) -> Process {
    start_with(Command::new(FANWIRE), arguments)
}

fn start_with(mut command: Command, arguments: &str) -> Process {
    Process::spawn(command.args(arguments.split_whitespace()))
}

/// The broker at [`BROKER`], once it listens.
fn broker(arguments: &str) -> Process {
    ready(start(&format!("broker --bind {BROKER} --verbose {arguments}")))
}

fn ready(mut broker: Process) -> Process {
    broker.wait_for_stderr("is ready");
    broker
}

fn options() -> NodeOptions {
    NodeOptions::unnamed().broker(BROKER).unwrap()
}

fn node() -> Node {
    Node::with_options(options()).unwrap()
}

/// Waits for an event whose text has `needle`.
#[track_caller]
fn told(monitor: &NodeMonitor, needle: &str) -> NodeEvent {
    nodes::event(monitor, |event| event.to_string().contains(needle).then_some(event))
}

/// Runs a script in which `fanwire` is the command under test, and `$B` the broker.
fn script(text: &str) -> Finished {
    let prelude = format!(r#"set -eo pipefail; cd /run; B={BROKER}; fanwire() {{ "$0" "$@"; }}; "#);
    Process::spawn(Command::new("bash").args(["-c", &(prelude + text), FANWIRE])).finish()
}

/// The output of a process that must succeed.
#[track_caller]
fn output(finished: Finished) -> String {
    assert!(finished.status.success(), "{finished:?}");
    finished.stdout
}
