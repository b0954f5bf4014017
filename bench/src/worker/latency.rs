//! Latency: round trips, the tail of a burst, and one way at a steady pace.

use std::num::NonZeroU64;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use fanwire_workload::clock::now_ns;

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
    serve(context.job, || reader.recv_with(|message| publisher.send(message))?)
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
    // By default a sleep may overrun by 50 µs, which would pass for latency.
    rustix::thread::set_current_timer_slack(Some(NonZeroU64::MIN))?;
    let mut due = now_ns();
    serve(context.job, || {
        due += PACE.as_nanos() as u64;
        writer.pause_until(due)?;
        writer.send_time(due)
    })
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
///
/// A sample counts by when it started, so the slow ones at the end are not left out.
fn time(job: &Job, mut step: impl FnMut() -> Result<u64>) -> Result<()> {
    // The first step includes connecting, so the warm-up starts with the second.
    step()?;
    let from = step()? + WARM_UP.as_nanos() as u64;
    let until = from + job.duration.as_nanos() as u64;
    let mut samples = Vec::with_capacity(1 << 20);
    loop {
        let start = step()?;
        if start >= from {
            samples.push(now_ns() - start);
        }
        if start >= until {
            break;
        }
    }
    samples.sort_unstable();
    let microseconds = |percent| percentile(&samples, percent) as f64 / 1e3;
    report([(Metric::P50, microseconds(50)), (Metric::P99, microseconds(99))])
}

/// The nearest-rank percentile of the `sorted` samples. There must be at least one.
pub fn percentile<T: Copy>(sorted: &[T], percent: usize) -> T {
    sorted[(sorted.len() * percent).div_ceil(100) - 1]
}
