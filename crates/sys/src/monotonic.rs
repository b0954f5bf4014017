//! The host's monotonic clock, as a number that other processes can compare with theirs.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};

use rustix::time::{ClockId, clock_gettime};

/// The clock, in nanoseconds.
pub fn now() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// A number that is not 0, and that processes share if they read the same clock: those of one boot and one
/// time namespace. There is none without `/proc`.
pub fn identity() -> Option<u64> {
    let mut hasher = DefaultHasher::new();
    fs::read("/proc/sys/kernel/random/boot_id").ok()?.hash(&mut hasher);
    // A kernel that has no time namespaces has no such link.
    fs::read_link("/proc/thread-self/ns/time").ok().hash(&mut hasher);
    Some(hasher.finish() | 1)
}
