//! The processor time that a connected pair uses between two messages.

use std::thread;
use std::time::Instant;

use anyhow::Result;

use super::WARM_UP;
use super::session::{Session, report};
use crate::contenders::Contender;
use crate::job::PATIENCE;
use crate::metric::Metric;
use crate::usage;

/// Sleeps outside the library.
pub fn publish<C: Contender>(session: &Session<C>) -> Result<()> {
    let mut outbox = session.outbox()?;
    thread::sleep(WARM_UP);
    outbox.send()?;
    measure(|| {
        thread::sleep(session.job.duration);
        outbox.send()
    })?;
    // Leaving could discard the message that the subscriber is waiting for.
    thread::sleep(PATIENCE);
    Ok(())
}

/// Waits in a blocking receive.
pub fn subscribe<C: Contender>(session: &Session<C>) -> Result<()> {
    let mut inbox = session.inbox()?;
    inbox.recv()?;
    measure(|| inbox.recv())
}

fn measure(wait: impl FnOnce() -> Result<()>) -> Result<()> {
    let (start, before) = (Instant::now(), usage::cpu_ns());
    wait()?;
    let share = (usage::cpu_ns() - before) as f64 / start.elapsed().as_nanos() as f64;
    report([(Metric::Cpu, share * 100.0)])
}
