//! Latency: round trips, the tail of a burst, and one way at a steady pace.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use fanwire_workload::clock::{now, now_ns};
use fanwire_workload::run::{on_schedule, time_each};

use super::WARM_UP;
use super::context::{JobContext, report};
use crate::contenders::{Contender, Publish};
use crate::job::{Job, TIMEOUT};
use crate::metric::Metric;

const BURST_LENGTH: usize = 10;
const BURST_PAUSE: Duration = Duration::from_millis(1);
const PACE: Duration = Duration::from_micros(100);

/// Times each message until its echo arrives.
pub fn ping<C: Contender>(context: &JobContext<C>) -> Result<()> {
    if context.job.workload.borrows {
        return ping_borrowed(context);
    }
    let mut writer = context.writer()?;
    let mut reader = context.connect()?;
    time(context.job, || {
        let start = now_ns();
        writer.send()?;
        reader.recv()?;
        Ok(start)
    })
}

/// Sends back what it receives.
pub fn echo<C: Contender>(context: &JobContext<C>) -> Result<()> {
    let mut reader = context.connect()?;
    let mut publisher = context.publisher()?;
    if context.job.workload.borrows {
        let (size, mut numbers) = (context.job.workload.size, (0..).map(u64::to_le_bytes));
        return serve(context.job, || {
            reader.recv()?;
            publisher.send_borrowed(size, numbers.next().unwrap_or_default())
        });
    }
    serve(context.job, || reader.recv_with(|message| publisher.send(message))?)
}

fn ping_borrowed<C: Contender>(context: &JobContext<C>) -> Result<()> {
    let mut publisher = context.publisher()?;
    let mut reader = context.connect()?;
    let mut numbers = (0..).map(u64::to_le_bytes);
    time(context.job, || {
        let start = now_ns();
        publisher.send_borrowed(context.job.workload.size, numbers.next().unwrap_or_default())?;
        reader.recv()?;
        Ok(start)
    })
}

/// Sends bursts that carry their starting time. Between them it sleeps, outside the library.
pub fn publish_bursts<C: Contender>(context: &JobContext<C>) -> Result<()> {
    let mut writer = context.writer()?;
    serve(context.job, || {
        thread::sleep(BURST_PAUSE);
        let start = now_ns();
        (0..BURST_LENGTH).try_for_each(|_| writer.send_time(start))
    })
}

/// Times each burst from its start until its last message arrives.
pub fn time_bursts<C: Contender>(context: &JobContext<C>) -> Result<()> {
    let mut reader = context.reader()?;
    time(context.job, || {
        (1..BURST_LENGTH).try_for_each(|_| reader.recv())?;
        reader.recv_time()
    })
}

/// Sends on a schedule. A message carries the time it was due, so that a stall counts in full.
pub fn publish_paced<C: Contender>(context: &JobContext<C>) -> Result<()> {
    let mut writer = context.writer()?;
    report([])?;
    let start = now();
    let due_times = (1..).map(|count| start + PACE * count);
    on_schedule(
        due_times.take_while(|&due| due < start + context.job.duration + TIMEOUT),
        |_, due| {
            let due = due.as_nanos() as u64;
            writer.pause_until(due)?;
            writer.send_time(due)
        },
    )
}

/// Times each message from when it was due.
pub fn time_paced<C: Contender>(context: &JobContext<C>) -> Result<()> {
    let mut reader = context.reader()?;
    time(context.job, || reader.recv_time())
}

/// Repeats `step` for as long as the measuring side may need it.
pub fn serve(job: &Job, mut step: impl FnMut() -> Result<()>) -> Result<()> {
    report([])?;
    let start = Instant::now();
    while start.elapsed() < job.duration + TIMEOUT {
        step()?;
    }
    Ok(())
}

/// Reports percentiles of latency. Each call of `step` completes one message and returns when that started.
pub fn time(job: &Job, mut step: impl FnMut() -> Result<u64>) -> Result<()> {
    let samples = time_each(WARM_UP, job.duration, || step().map(Duration::from_nanos))?;
    report([(Metric::P50, samples.quantile(0.5)), (Metric::P99, samples.quantile(0.99))])
}
