//! Latency: round trips, the tail of a burst, and one way at a steady pace.

use std::num::NonZeroU64;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::WARM_UP;
use super::session::{Session, report};
use crate::contenders::{Contender, Publish};
use crate::job::{Job, PATIENCE};
use crate::metric::Metric;
use crate::usage::monotonic_ns;

const BURST_LENGTH: usize = 10;
const BURST_PAUSE: Duration = Duration::from_millis(1);
const PACE: Duration = Duration::from_micros(100);

/// Times each message until its echo arrives.
pub fn ping<C: Contender>(session: &Session<C>) -> Result<()> {
    let mut outbox = session.outbox()?;
    let mut inbox = session.connect()?;
    time(session.job, || {
        let start = monotonic_ns();
        outbox.send()?;
        inbox.recv()?;
        Ok(start)
    })
}

/// Sends back what it receives.
pub fn echo<C: Contender>(session: &Session<C>) -> Result<()> {
    let mut inbox = session.connect()?;
    let mut publisher = session.publisher()?;
    serve(session.job, || inbox.recv_with(|message| publisher.send(message))?)
}

/// Sends bursts that carry their starting time. Between them it sleeps, outside the library.
pub fn publish_bursts<C: Contender>(session: &Session<C>) -> Result<()> {
    let mut outbox = session.outbox()?;
    serve(session.job, || {
        thread::sleep(BURST_PAUSE);
        let start = monotonic_ns();
        (0..BURST_LENGTH).try_for_each(|_| outbox.send_time(start))
    })
}

/// Times each burst from its start until its last message arrives.
pub fn time_bursts<C: Contender>(session: &Session<C>) -> Result<()> {
    let mut inbox = session.inbox()?;
    time(session.job, || {
        (1..BURST_LENGTH).try_for_each(|_| inbox.recv())?;
        inbox.recv_time()
    })
}

/// Sends on a schedule. A message carries the time it was due, so that a stall counts in full.
pub fn publish_paced<C: Contender>(session: &Session<C>) -> Result<()> {
    let mut outbox = session.outbox()?;
    // By default a sleep may overrun by 50 µs, which would pass for latency.
    rustix::thread::set_current_timer_slack(Some(NonZeroU64::MIN))?;
    let mut due = monotonic_ns();
    serve(session.job, || {
        due += PACE.as_nanos() as u64;
        outbox.pause_until(due)?;
        outbox.send_time(due)
    })
}

/// Times each message from when it was due.
pub fn time_paced<C: Contender>(session: &Session<C>) -> Result<()> {
    let mut inbox = session.inbox()?;
    time(session.job, || inbox.recv_time())
}

/// Repeats `step` for as long as the measuring side may need it.
pub fn serve(job: &Job, mut step: impl FnMut() -> Result<()>) -> Result<()> {
    report([])?;
    let start = Instant::now();
    while start.elapsed() < job.duration + PATIENCE {
        step()?;
    }
    Ok(())
}

/// Reports percentiles of the time from what `step` returns until it returns.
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
            samples.push(monotonic_ns() - start);
        }
        if start >= until {
            break;
        }
    }
    samples.sort_unstable();
    let microseconds = |percent| percentile(&samples, percent) as f64 / 1e3;
    report([(Metric::P50, microseconds(50)), (Metric::P99, microseconds(99))])
}

/// The nearest-rank percentile of samples, of which there is at least one.
pub fn percentile<T: Copy>(sorted: &[T], percent: usize) -> T {
    sorted[(sorted.len() * percent).div_ceil(100) - 1]
}
