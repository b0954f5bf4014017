//! Requests and workers. The publisher's role makes the requests, and the subscriber's answers them.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fanwire_workload::Stamp;
use fanwire_workload::clock::now_ns;
use fanwire_workload::numbered::{AtEnd, Checker, Source};

use super::context::{ready, report};
use super::latency::time;
use super::stream::measure;
use crate::contenders::bus::Bus;
use crate::job::{Job, Role};
use crate::metric::Metric;
use crate::workload::{Pattern, Service};

/// The pipelined caller keeps this many requests under way.
const WINDOW: usize = 1000;

/// Runs the worker that `job` describes.
pub fn work<B: Bus>(job: &Job) -> Result<()> {
    if job.role == Role::Proxy {
        ready()?;
        report([])?;
        return if B::HAS_RELAY { B::relay(job) } else { Ok(()) };
    }
    let bus = B::open(job)?;
    ready()?;
    match (job.role, job.workload.pattern) {
        (Role::Publisher, Pattern::Bus(Service::Workers)) => publish(job, bus),
        (_, Pattern::Bus(Service::Workers)) => do_jobs(job, bus),
        (Role::Publisher, _) => call(job, bus),
        _ => report([]).and_then(|()| bus.echo()),
    }
}

fn call(job: &Job, mut bus: impl Bus) -> Result<()> {
    let size = job.workload.size;
    let (mut source, mut checker) =
        (Source::<AtEnd>::new(size, b'x'), Checker::<AtEnd>::from_start(size));
    let is_pipelined = job.workload.pattern == Pattern::Bus(Service::Pipelined);
    for _ in 1..if is_pipelined { WINDOW } else { 1 } {
        source.send_with(|value| bus.start_request(value))?;
    }
    let mut step = || -> Result<()> {
        source.send_with(|value| bus.start_request(value))?;
        Ok(bus.finish_request(|reply| checker.check(reply))??)
    };
    if is_pipelined {
        return measure(
            job,
            || step().map(|()| 1),
            |rate, _| Ok([(Metric::Rate, rate / 1e6)].into()),
        );
    }
    time(job, || {
        let start = now_ns();
        step().map(|()| start)
    })
}

fn publish(job: &Job, mut bus: impl Bus) -> Result<()> {
    let (mut value, mut sequence) = (vec![0; job.workload.size], 0);
    let step = || {
        sequence += 1;
        Stamp { publisher: 0, sequence, sent: Duration::ZERO }.fill(&mut value);
        bus.publish(&value).map(|()| 1)
    };
    measure(job, step, |_, _| Ok([].into()))
}

/// A worker checks each job's bytes, and that it does not get the same one twice in a row.
fn do_jobs(job: &Job, mut bus: impl Bus) -> Result<()> {
    let mut last = 0;
    let mut step = || {
        let stamp = bus.next_job(Stamp::verify)?.context("a job was altered")?;
        ensure!(std::mem::replace(&mut last, stamp.sequence) != stamp.sequence, "a job came twice");
        Ok(1)
    };
    // The workers measure at the same time, from when the publisher has begun.
    step()?;
    measure(job, step, |rate, _| Ok([(Metric::Jobs, rate / 1e6)].into()))
}
