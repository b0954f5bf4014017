//! Waiting for a condition by polling it.

use std::thread;
use std::time::{Duration, Instant};

const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// Calls `probe` until it yields a value or `limit` has passed.
pub(crate) fn poll<T>(limit: Duration, mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + limit;
    loop {
        let value = probe();
        if value.is_some() || Instant::now() >= deadline {
            return value;
        }
        thread::sleep(POLL_INTERVAL);
    }
}

/// Waits until something is so.
///
/// # Panics
///
/// If it is not so within a minute.
#[track_caller]
pub fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let outcome = poll(Duration::from_secs(60), || is_so().then_some(()));
    assert!(outcome.is_some(), "it has not happened that {what}");
}
