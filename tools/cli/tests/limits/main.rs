//! The command under a memory cap and with default options, given more than it can take, while a good
//! peer's stream goes through it. Each test has a network of its own.

mod capped;
mod connections;
mod datagrams;
mod growth;
mod host;
mod messages;
mod raw;
mod served;

use std::time::{Duration, Instant};

const MIB: usize = 1 << 20;
const PATIENCE: Duration = Duration::from_secs(30);
const MS: Duration = Duration::from_millis(1);

/// Waits for something that raises no event.
#[track_caller]
fn eventually(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "the condition never held");
        std::thread::sleep(MS);
    }
}
