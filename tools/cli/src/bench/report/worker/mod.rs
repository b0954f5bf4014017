//! One process of a run: a publisher, a subscriber or the broker.

mod ends;
mod receiving;
mod sending;

use std::thread;
use std::time::Duration;

use fanwire::Endpoint;
use fanwire_broker::{Broker, BrokerOptions};
use fanwire_sys::process::explain_spawn;
use fanwire_workload::worker::{Parent, send_to_parent};

use self::ends::{ANY_PORT, Reader, Writer};
use super::cpu::Meter;
use super::plan::Run;
use super::protocol::{Job, Measured, Role, Work, misunderstanding};
use crate::failure::Outcome;
use crate::limits::spawn;
use crate::stop::{SIGNAL_POLL_PERIOD, Stop};

pub(in crate::bench) fn work(stop: &Stop) -> Outcome {
    let parent = Parent::connect().map_err(explain_spawn)?;
    let job: Job = parent.recv().map_err(misunderstanding)?;
    let run = &job.run;
    match job.role {
        Role::Broker => run_broker(parent, job.run, stop),
        Role::Subscriber => {
            let (mut reader, bound) = Reader::open(&job)?;
            take_part(&parent, run, bound, |start| {
                receiving::receive(&mut reader, run, start).map(Work::Received)
            })
        }
        Role::Publisher(index) => {
            let mut writer = Writer::open(&job)?;
            take_part(&parent, run, None, |start| {
                sending::send(&mut writer, run, index, start, stop).map(Work::Sent)
            })
        }
    }
}

fn run_broker(parent: Parent, run: Run, stop: &Stop) -> Outcome {
    let mut broker = Broker::new(&BrokerOptions::default())?;
    let bound = broker.bind(&ANY_PORT.parse()?)?;
    // The broker must serve its clients before the start, so another thread talks to the parent.
    let control = spawn(move || take_part(&parent, &run, Some(bound), |_| Ok(Work::Relayed)))?;
    while !control.is_finished() {
        stop.check()?;
        broker.run_for(SIGNAL_POLL_PERIOD, &mut drop)?;
    }
    control.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Tells the parent that this worker is ready, calls `work` with the time of the start, and sends the result.
/// It then waits for the parent to end this process.
fn take_part(
    parent: &Parent,
    run: &Run,
    bound: Option<Endpoint>,
    work: impl FnOnce(Duration) -> Outcome<Work>,
) -> Outcome {
    send_to_parent(&bound.map(|endpoint| endpoint.to_string()))?;
    let start: Duration = parent.recv().map_err(misunderstanding)?;
    let meter = Meter::of_process(run, start)?;
    let work = work(start)?;
    let cpu_percent = meter.percent();
    // On few cores, writing the result would delay the last messages of the other workers.
    thread::sleep(run.warm_up().min(SIGNAL_POLL_PERIOD));
    send_to_parent(&Measured { cpu_percent, work })?;
    parent.recv().map_err(misunderstanding)
}
