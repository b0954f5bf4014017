//! The properties of this machine that the figures depend on. None of them names the host or its user.

use std::num::NonZero;
use std::{fs, thread};

use serde::Serialize;

#[derive(Debug, Serialize)]
pub(super) struct Machine {
    pub(super) processor: Option<String>,
    pub(super) architecture: &'static str,
    /// The cores that this process may use.
    pub(super) cores: Option<usize>,
    pub(super) governor: Option<String>,
    pub(super) memory_bytes: Option<u64>,
    pub(super) kernel: Option<String>,
    pub(super) clock_source: Option<String>,
    /// The limit on a multicast subscriber's socket buffer.
    pub(super) rmem_max_bytes: Option<u64>,
    /// The load average of the minute before the first run.
    pub(super) load_average: Option<f64>,
}

impl Machine {
    pub(super) fn this() -> Self {
        let kibibytes = field("/proc/meminfo", "MemTotal").and_then(first_word::<u64>);
        Self {
            processor: field("/proc/cpuinfo", "model name"),
            architecture: std::env::consts::ARCH,
            cores: thread::available_parallelism().ok().map(NonZero::get),
            governor: read("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor"),
            memory_bytes: kibibytes.map(|kibibytes| kibibytes << 10),
            kernel: read("/proc/sys/kernel/osrelease"),
            clock_source: read("/sys/devices/system/clocksource/clocksource0/current_clocksource"),
            rmem_max_bytes: read("/proc/sys/net/core/rmem_max").and_then(first_word),
            load_average: read("/proc/loadavg").and_then(first_word),
        }
    }
}

fn read(path: &str) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().into())
}

/// The value in the first line of the form `name: value`.
fn field(path: &str, name: &str) -> Option<String> {
    let text = read(path)?;
    let (_, value) = text.lines().find(|line| line.starts_with(name))?.split_once(':')?;
    Some(value.trim().into())
}

fn first_word<T: std::str::FromStr>(text: String) -> Option<T> {
    text.split_whitespace().next()?.parse().ok()
}
