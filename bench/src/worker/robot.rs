//! The robot: what becomes of telemetry beside large frames.

use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use fanwire_workload::Samples;
use fanwire_workload::clock::{now_ns, sleep_until};
use fanwire_workload::robot::{self, Reception, Robot};

use super::context::{JobContext, ready, report};
use super::feed::open;
use super::latency::serve;
use super::stream::exit;
use crate::contenders::topics::{Gap, PublishTopics, SubscribeTopics, TopicContender, Wanted};
use crate::job::TELEMETRY_GRACE;
use crate::metric::{Measurements, Metric};

const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Sends each message when it is due, from one thread, and goes on after the measured span.
pub fn publish<C: TopicContender>(context: &JobContext<C>) -> Result<()> {
    let published = &robot::STREAMS.map(|stream| stream.topic);
    let wanted = Wanted { published, prefixes: &[robot::PREFIX], subscribers_each: 1 };
    let mut publisher = open(context, &wanted)?;
    let mut robot = Robot::new(now_ns() + robot::LEAD.as_nanos() as u64);
    serve(context.job, || {
        let (due_ns, message) = robot.next_message();
        sleep_until(Duration::from_nanos(due_ns));
        publisher.publish(message)
    })
}

/// Receives on this thread. Another thread reports, since the message that this one waits for may never come.
pub fn subscribe<C: TopicContender>(context: &JobContext<C>) -> Result<()> {
    let job = context.job;
    let mut subscriber = context.library.topic_subscriber(job, robot::PREFIX)?;
    ready()?;
    let reception = Mutex::new(Reception::new(job.duration));
    let lock = || reception.lock().expect("nothing panics");
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over(&lock()) {
                thread::sleep(POLL_INTERVAL);
            }
            exit(report(figures(&lock(), job.duration)))
        });
        loop {
            match subscriber.recv_topic(|topic, value| lock().record(topic, value, now_ns())) {
                Ok(Ok(())) => {}
                // `Reception` finds what is missing by the messages' numbers.
                Err(error) if error.is::<Gap>() => {}
                Ok(Err(fault)) => exit(Err(fault.into())),
                Err(error) => exit(Err(error)),
            }
        }
    })
}

fn is_over(reception: &Reception) -> bool {
    let grace = if reception.awaits_telemetry() { TELEMETRY_GRACE } else { Duration::ZERO };
    reception.end_ns().is_some_and(|end_ns| now_ns() > end_ns + grace.as_nanos() as u64)
}

fn figures(reception: &Reception, span: Duration) -> Measurements {
    let mut figures = Measurements::from([
        (Metric::TelemetryLost, reception.telemetry_lost() as f64),
        (Metric::Frames, reception.frames() as f64 / span.as_secs_f64()),
    ]);
    let mut delays = Samples::default();
    for &delay in reception.telemetry_delays() {
        delays.record(delay);
    }
    if delays.count() > 0 {
        figures.insert(Metric::TelemetryP99, delays.quantile(0.99) / 1e3);
    }
    figures
}
