//! The soak itself, just long enough for each kind of fault.

use std::process::Command;
use std::time::Duration;

use fanwire_testkit::Process;

#[test]
fn a_short_run_keeps_every_invariant() {
    let mut soak = Command::new(env!("CARGO_BIN_EXE_fanwire-soak"));
    soak.args(["--duration", "14s", "--seed", "1"]);
    let end = Process::spawn(&mut soak).finish_within(Duration::from_secs(150));
    assert!(end.status.success(), "{}{}", end.stdout, end.stderr);
    assert!(end.stdout.contains("All invariants held."));
}
