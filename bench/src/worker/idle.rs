//! The processor time that a connected pair uses between two messages.

use std::thread;
use std::time::Instant;

use anyhow::Result;
use fanwire_workload::clock::cpu_time;

use super::WARM_UP;
use super::context::{JobContext, report};
use crate::contenders::Contender;
use crate::job::TIMEOUT;
use crate::metric::Metric;

/// Sends two messages, and sleeps outside the library between them.
pub fn publish<C: Contender>(context: &JobContext<C>) -> Result<()> {
    let mut writer = context.writer()?;
    thread::sleep(WARM_UP);
    writer.send()?;
    measure(|| {
        thread::sleep(context.job.duration);
        writer.send()
    })?;
    // Leaving could discard the message that the subscriber is waiting for.
    thread::sleep(TIMEOUT);
    Ok(())
}

/// Waits in a blocking receive.
pub fn subscribe<C: Contender>(context: &JobContext<C>) -> Result<()> {
    let mut reader = context.reader()?;
    reader.recv()?;
    measure(|| reader.recv())
}

fn measure(wait: impl FnOnce() -> Result<()>) -> Result<()> {
    let start = Instant::now();
    let before = cpu_time();
    wait()?;
    let share = (cpu_time() - before).div_duration_f64(start.elapsed());
    report([(Metric::Cpu, share * 100.0)])
}
