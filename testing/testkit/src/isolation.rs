//! Running a test in a lab of its own.

use std::thread;
use std::time::Duration;

use crate::namespaces::{is_inside, this_program_isolated};
use crate::{Lab, Process};

const TEST_LIMIT: Duration = Duration::from_secs(120);

/// Runs the calling test in a [`Lab`] of its own. Call it as the whole body of a `#[test]`.
///
/// The test binary is executed again for this one test, so code before the call runs twice.
/// No process that the test starts outlives it.
///
/// # Panics
///
/// If `test` panics or takes longer than 120 s.
#[track_caller]
pub fn isolated(test: impl FnOnce(&Lab)) {
    if is_inside() {
        return test(&Lab::build());
    }
    let thread = thread::current();
    let name = thread.name().expect("the harness names a test's thread");
    let mut command = this_program_isolated();
    command.args([name, "--exact", "--include-ignored", "--nocapture"]);
    command.args(["--color", "never"]);
    let inner = Process::spawn(&mut command).finish_within(TEST_LIMIT);
    print!("{}", inner.stdout);
    eprint!("{}", inner.stderr);
    assert!(inner.status.success(), "{name} failed: {}", inner.status);
    assert!(
        inner.stdout.contains("test result: ok. 1 passed"),
        "no test is called {name}: call `isolated` on the test's own thread"
    );
}
