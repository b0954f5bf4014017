//! Recording, replaying and catching up, with the real command. Each test has a network of its own.

mod catching_up;
mod downtime;
mod failures;
mod replay;

use std::process::Command;
use std::time::Duration;

use fanwire::{Node, NodeOptions, Overflow, Recorded, Recording};
use fanwire_testkit::{Finished, Process, Signal};

const FANWIRE: &str = env!("CARGO_BIN_EXE_fanwire");
/// It only bounds a failure.
const PATIENCE: Duration = Duration::from_secs(60);

fn start(arguments: &str) -> Process {
    Process::spawn(Command::new(FANWIRE).current_dir("/run").args(arguments.split_whitespace()))
}

/// Starts a recorder, and waits until it has subscribed.
fn recorder(arguments: &str) -> Process {
    let mut recorder = start(&format!("record {arguments}"));
    recorder.wait_for_stderr("recording to");
    recorder
}

fn stop(process: Process) -> Finished {
    process.signal(Signal::INT);
    process.finish()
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

fn options() -> NodeOptions {
    NodeOptions::new("c").unwrap()
}

/// A node that publishes the topic `t`, once that has so many subscribers.
fn publisher(options: NodeOptions, subscribers: usize) -> Node {
    let node = Node::with_options(options).unwrap();
    node.register_pub("t").unwrap();
    node.wait_for_subscribers("t", subscribers, PATIENCE).unwrap();
    node
}

fn blocking() -> NodeOptions {
    options().overflow(Overflow::Block).unwrap().linger(None)
}

fn publish(node: &Node, numbers: std::ops::Range<u64>, len: usize) {
    let mut value = vec![b'.'; len];
    for number in numbers {
        value[..8].copy_from_slice(&number.to_be_bytes());
        node.publish("t", &value).unwrap();
    }
}

fn number(value: &[u8]) -> u64 {
    u64::from_be_bytes(*value.first_chunk().unwrap())
}

/// Checks that a recording has the numbers from 0 on, with an exact gap in the place of each that is missing. Returns how
/// many it has, and how many are lost.
#[track_caller]
fn account(folder: &str) -> (u64, u64) {
    let (mut recorded, mut lost) = (0, 0);
    for entry in Recording::open(format!("/run/{folder}")).unwrap() {
        match entry.unwrap() {
            Recorded::Message(message) => {
                assert_eq!([number(message.value()), message.sequence()], [recorded + lost; 2]);
                recorded += 1;
            }
            Recorded::Gap(gap) => {
                assert!(!gap.is_open(), "{gap}");
                lost += gap.lost();
            }
        }
    }
    (recorded, lost)
}
