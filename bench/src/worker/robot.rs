//! The robot: what becomes of telemetry beside large frames.

use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use fanwire_workload::robot::{self, Robot, Tally};

use super::feed::open;
use super::latency::{percentile, serve};
use super::session::{Session, ready, report};
use super::stream::exit;
use crate::contenders::topical::{Gap, PublishTopics, SubscribeTopics, Topical, Wanted};
use crate::job::TELEMETRY_GRACE;
use crate::metric::{Measurements, Metric};
use crate::usage::monotonic_ns;

const BETWEEN_LOOKS: Duration = Duration::from_millis(50);

/// Sends each message when it is due, from one thread, and goes on after the measured span.
pub fn publish<C: Topical>(session: &Session<C>) -> Result<()> {
    let published = &robot::STREAMS.map(|stream| stream.topic);
    let wanted = Wanted { published, prefixes: &[robot::PREFIX], subscribers_each: 1 };
    let mut publisher = open(session, &wanted)?;
    let mut robot = Robot::new(monotonic_ns() + robot::LEAD.as_nanos() as u64);
    serve(session.job, || {
        let (due_ns, message) = robot.next_message();
        thread::sleep(Duration::from_nanos(due_ns.saturating_sub(monotonic_ns())));
        publisher.publish(message)
    })
}

/// Receives on this thread. Another one reports, since the message that this one waits for may never come.
pub fn subscribe<C: Topical>(session: &Session<C>) -> Result<()> {
    let job = session.job;
    let mut subscriber = session.library.topic_subscriber(job, robot::PREFIX)?;
    ready();
    let tally = Mutex::new(Tally::new(job.duration));
    let lock = || tally.lock().expect("nothing panics");
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over(&lock()) {
                thread::sleep(BETWEEN_LOOKS);
            }
            exit(report(figures(&lock(), job.duration)))
        });
        loop {
            match subscriber.recv_topic(|topic, value| lock().record(topic, value, monotonic_ns()))
            {
                Ok(Ok(())) => {}
                // The tally finds what is missing by the messages' numbers.
                Err(error) if error.is::<Gap>() => {}
                Ok(Err(fault)) => exit(Err(fault.into())),
                Err(error) => exit(Err(error)),
            }
        }
    })
}

fn is_over(tally: &Tally) -> bool {
    let grace = if tally.awaits_telemetry() { TELEMETRY_GRACE } else { Duration::ZERO };
    tally.end_ns().is_some_and(|end_ns| monotonic_ns() > end_ns + grace.as_nanos() as u64)
}

fn figures(tally: &Tally, span: Duration) -> Measurements {
    let mut figures = Measurements::from([
        (Metric::TelemetryLost, tally.telemetry_lost() as f64),
        (Metric::Frames, tally.frames() as f64 / span.as_secs_f64()),
    ]);
    let mut delays = tally.telemetry_delays().to_vec();
    delays.sort_unstable();
    if !delays.is_empty() {
        figures.insert(Metric::TelemetryP99, percentile(&delays, 99).as_secs_f64() * 1e3);
    }
    figures
}
