//! The command at the limits that its host sets.

use std::fs;
use std::process::Command;

use fanwire::Node;
use fanwire_testkit::{Process, isolated};

use crate::capped::Cap;
use crate::eventually;

const FANWIRE: &str = env!("CARGO_BIN_EXE_fanwire");

fn publisher() -> Node {
    let node = Node::join("c").unwrap();
    node.register_pub_with("t", fanwire::TopicOptions::new().keep_last(1).unwrap()).unwrap();
    node.publish("t", node.id().to_string()).unwrap();
    node
}

#[test]
fn a_node_with_no_descriptors_left_says_so_and_recovers() {
    isolated(|_| {
        let mut subscriber = Cap { mebibytes: 256, descriptors: Some(32) }.start("sub --cluster c");
        let crowd = [(); 24].map(|()| publisher());
        subscriber.wait_for_stderr("Too many open files");
        let last = publisher();
        // The command looks at its output whenever it has been idle for 100 ms.
        std::thread::sleep(300 * crate::MS);
        drop(crowd);
        while subscriber.line() != format!("t {}", last.id()) {}
    });
}

#[test]
fn the_soft_limit_on_descriptors_is_raised() {
    isolated(|_| {
        let arguments = ["--nofile=64:512", FANWIRE, "sub", "--cluster", "c"];
        let subscriber = Process::spawn(Command::new("prlimit").args(arguments));
        eventually(|| {
            let limits = fs::read_to_string(format!("/proc/{}/limits", subscriber.id())).unwrap();
            let line = limits.lines().find(|line| line.starts_with("Max open files")).unwrap();
            line.matches(" 512 ").count() == 2
        });
    });
}

/// Root has no limit on threads, so large stacks and a limit on memory stand in for one.
#[test]
fn each_thread_that_cannot_be_started_is_a_failure_that_says_so() {
    const STACK: usize = 256 * crate::MIB;
    isolated(|_| {
        for arguments in [
            "sub --connect tcp://127.0.0.1:5555 --timeout 1ms --metrics 127.0.0.1:9464",
            "sub --cluster c --timeout 1ms",
            "sub --zookeeper 127.0.0.1/fanwire --timeout 1ms",
            "pub --bind tcp://127.0.0.1:5555",
            "pub --cluster c --topic t",
        ] {
            let succeeds = |threads: &usize| {
                let mut command = Command::new("prlimit");
                command.arg(format!("--data={}", threads * STACK + STACK / 2)).arg(FANWIRE);
                command.args(arguments.split(' ')).env("RUST_MIN_STACK", STACK.to_string());
                let finished = Process::spawn(&mut command).finish();
                let says_so = finished.status.code() == Some(1)
                    && finished.stderr.contains("cannot start a thread");
                assert!(!finished.stderr.contains("panicked"), "{arguments}: {finished:?}");
                assert!(finished.status.success() || says_so, "{arguments}: {finished:?}");
                finished.status.success()
            };
            assert!((0..12).find(succeeds) > Some(0), "{arguments}");
        }
    });
}
