//! Talking to a child process.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use fanwire_testkit::{Process, Signal};

fn shell(script: &str) -> Process {
    Process::spawn(Command::new("sh").args(["-c", script]))
}

#[test]
fn finish_returns_what_was_not_consumed() {
    let mut process = shell("echo early >&2; echo ready >&2; cat; echo late >&2; exit 3");
    assert_eq!(process.wait_for_stderr("read"), "ready");
    process.write("one\ntwo\nthree");
    assert_eq!(process.line(), "one");
    let finished = process.finish();
    assert_eq!(finished.status.code(), Some(3));
    assert_eq!(finished.stdout, "two\nthree");
    assert_eq!(finished.stderr, "early\nready\nlate\n");
}

#[test]
#[should_panic(expected = "the reason")]
fn a_missing_line_shows_stderr() {
    shell("echo the 'reason' >&2").line();
}

#[test]
#[should_panic(expected = "still running")]
fn an_overdue_exit_panics() {
    shell("exec sleep 60").finish_within(Duration::from_millis(10));
}

#[test]
fn signals_arrive() {
    let process = shell("exec sleep 60");
    process.signal(Signal::TERM);
    let status = process.finish().status;
    assert_eq!(status.signal(), Some(Signal::TERM.as_raw()));
}

#[test]
fn dropping_kills() {
    let process = shell("exec sleep 60");
    let entry = format!("/proc/{}", process.id());
    drop(process);
    assert!(!Path::new(&entry).exists());
}
