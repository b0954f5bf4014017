//! Throughput: messages are sent as fast as they are received.

use std::time::{Duration, Instant};
use std::{process, thread};

use anyhow::Result;
use fanwire_workload::clock::cpu_time;
use fanwire_workload::numbered::{AtEnd, Position};
use fanwire_workload::run::at_full_speed;

use super::context::{JobContext, ready, report};
use super::message::Writer;
use super::{WARM_UP, link_share};
use crate::contenders::{Contender, Publish};
use crate::job::{Job, TIMEOUT};
use crate::metric::{Measurements, Metric};
use crate::workload::{Pattern, Workload};
use crate::{allocations, prefixes, usage};

/// A process with many sockets reads this many messages from each in turn.
const TURN: usize = 500;

/// Sends numbered messages.
pub fn publish<C: Contender>(context: &JobContext<C>) -> Result<()> {
    let mut writer = context.writer()?;
    measure_sending(context.job, || writer.send())
}

/// Sends the pool of topics over and over. Only the matching messages advance the sequence number.
pub fn publish_topics<C: Contender>(context: &JobContext<C>) -> Result<()> {
    let mut publisher = context.publisher()?;
    let mut pool = prefixes::read_pool(context.job.workload.prefixes)?;
    let (messages, _) = pool.as_chunks_mut::<{ prefixes::MESSAGE_SIZE }>();
    let is_matching = |message: &[u8; _]| message.last() == Some(&prefixes::MATCHING);
    let matching: Vec<bool> = messages.iter().map(is_matching).collect();
    // As in a `Writer`, each message is numbered a turn ahead. A message that should not arrive shares
    // its number with a neighbour, so that delivering it breaks the sequence.
    let mut next_number = 0;
    let mut number = |message: &mut [u8], matching: bool| {
        AtEnd::write(message, next_number);
        next_number += u64::from(matching);
    };
    for (message, &is_matching) in messages.iter_mut().zip(&matching) {
        number(message, is_matching);
    }
    let mut index = 0;
    measure_sending(context.job, || {
        publisher.send(&messages[index])?;
        number(&mut messages[index], matching[index]);
        index = if index + 1 == messages.len() { 0 } else { index + 1 };
        Ok(())
    })
}

/// Receives, and reports the rate.
pub fn subscribe<C: Contender>(context: &JobContext<C>) -> Result<()> {
    let mut readers = vec![context.reader()?];
    if context.job.workload.sockets == 1 {
        let mut reader = readers.remove(0);
        return measure_receiving(context.job, || reader.recv_some());
    }
    for _ in 1..context.job.workload.sockets {
        readers.push(context.connect()?);
    }
    let mut turns = (0..readers.len()).cycle();
    measure_receiving(context.job, || {
        let reader = &mut readers[turns.next().unwrap_or(0)];
        (0..TURN).try_for_each(|_| reader.recv()).map(|()| TURN)
    })
}

/// Runs both ends, on two threads of this process.
pub fn pair<C: Contender>(context: &JobContext<C>) -> Result<()> {
    let job = context.job;
    let mut publisher = context.bind()?;
    ready()?;
    thread::scope(|scope| {
        scope.spawn(|| {
            exit(context.connect().and_then(|mut to| measure_receiving(job, || to.recv_some())))
        });
        exit(context.wait_for_subscribers(&mut publisher).and_then(|()| {
            let mut writer = Writer::new(publisher, job.workload.size);
            repeat(job, job.duration + TIMEOUT, &mut || writer.send().map(|()| 1)).map(drop)
        }))
    })
}

/// Ends the process, since the other thread may be blocked for good.
pub fn exit(outcome: Result<()>) -> ! {
    if let Err(error) = &outcome {
        eprintln!("Error: {error:#}");
    }
    process::exit(outcome.is_err().into())
}

fn measure_sending(job: &Job, mut send: impl FnMut() -> Result<()>) -> Result<()> {
    let Workload { subscribers, sockets, .. } = job.workload;
    measure(
        job,
        || send().map(|()| 1),
        |_, cpu| {
            Ok(Measurements::from([
                (Metric::CpuEach, cpu / (subscribers * sockets) as f64),
                (Metric::PublisherCpu, cpu / 1e3),
                (Metric::PublisherMemory, usage::peak_memory_mib(process::id())?),
            ]))
        },
    )
}

fn measure_receiving(job: &Job, recv: impl FnMut() -> Result<usize>) -> Result<()> {
    let Workload { pattern, size, subscribers, sockets, .. } = job.workload;
    let published_per_received = if pattern == Pattern::Filtered { 2.0 } else { 1.0 };
    measure(job, recv, |received_per_second, cpu| {
        let rate = received_per_second * published_per_received / sockets as f64;
        Ok(Measurements::from([
            (Metric::Rate, rate / 1e6),
            (Metric::Deliveries, received_per_second * subscribers as f64 / 1e6),
            (Metric::Bandwidth, rate * (size * 8) as f64 / 1e9),
            (Metric::LinkShare, link_share(rate * (size * 8) as f64)),
            (Metric::CpuEach, cpu / published_per_received / subscribers as f64),
            (Metric::SubscriberMemory, usage::peak_memory_mib(process::id())?),
        ]))
    })
}

/// Measures and reports, and then carries on so that the load on the other workers stays the same.
pub fn measure(
    job: &Job,
    mut step: impl FnMut() -> Result<usize>,
    figures: impl FnOnce(f64, f64) -> Result<Measurements>,
) -> Result<()> {
    report(sample(job, &mut step, figures)?)?;
    repeat(job, TIMEOUT, &mut step).map(drop)
}

/// Warms up, and then measures for the job's duration.
///
/// `figures` gets the messages a second, and this process's nanoseconds of processor time for each message.
pub fn sample(
    job: &Job,
    step: &mut impl FnMut() -> Result<usize>,
    figures: impl FnOnce(f64, f64) -> Result<Measurements>,
) -> Result<Measurements> {
    repeat(job, if job.workload.sockets > 1 { job.duration } else { WARM_UP }, step)?;
    let start = Instant::now();
    let before = allocations::count();
    let cpu_before = cpu_time();
    let messages = repeat(job, job.duration, step)? as f64;
    let elapsed = start.elapsed();
    let after = allocations::count();
    let cpu_ns = (cpu_time() - cpu_before).as_nanos() as f64;
    let mut figures = figures(messages / elapsed.as_secs_f64(), cpu_ns / messages)?;
    if let (Some(before), Some(after)) = (before, after) {
        figures.insert(Metric::Allocations, (after - before) as f64 / messages);
    }
    Ok(figures)
}

/// Calls `step` for `duration`, and adds up its messages.
pub fn repeat(
    job: &Job,
    duration: Duration,
    step: &mut impl FnMut() -> Result<usize>,
) -> Result<usize> {
    at_full_speed(job.workload.size, duration, step, || Ok(()))
}
