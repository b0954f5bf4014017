//! Processor time, memory and traffic, as the kernel counts them.

use anyhow::{Context, Result};

/// The most memory that a process has had resident.
pub fn peak_memory_mib(process: u32) -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status"))?;
    let mut words = status.split_whitespace();
    let kib = words.find(|word| *word == "VmHWM:").and(words.next());
    Ok(kib.context("the kernel gives no VmHWM")?.parse::<f64>()? / 1024.0)
}

/// The bytes that a process's host has received and sent on its link, with all headers.
pub fn traffic(process: u32) -> Result<u64> {
    let table = std::fs::read_to_string(format!("/proc/{process}/net/dev"))?;
    let (_, counters) = table.split_once("eth0:").context("the host has no eth0")?;
    Ok(counters
        .split_whitespace()
        .step_by(8)
        .take(2)
        .map(str::parse::<u64>)
        .sum::<Result<_, _>>()?)
}

/// The bytes of IP that this host has received by multicast, and in all.
pub fn received_bytes() -> Result<[f64; 2]> {
    let table = std::fs::read_to_string("/proc/self/net/netstat")?;
    let mut lines = table.lines().filter(|line| line.starts_with("IpExt:"));
    let (names, values) = lines.next().zip(lines.next()).context("the kernel gives no IpExt")?;
    let counter = |wanted| -> Result<f64> {
        let found = names.split(' ').zip(values.split(' ')).find(|(name, _)| *name == wanted);
        Ok(found.with_context(|| format!("the kernel gives no {wanted}"))?.1.parse()?)
    };
    Ok([counter("InMcastOctets")?, counter("InOctets")?])
}

/// The processor time of another process's living threads.
pub fn cpu_ns_of(process: u32) -> Result<u64> {
    let time = |task: std::io::Result<std::fs::DirEntry>| {
        let statistics = std::fs::read_to_string(task?.path().join("schedstat"))?;
        Ok(statistics.split(' ').next().unwrap_or_default().parse::<u64>()?)
    };
    std::fs::read_dir(format!("/proc/{process}/task"))?.map(time).sum()
}
