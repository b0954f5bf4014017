//! One process of a run: a publisher, a subscriber or the broker.

mod checker;
mod links;
mod receiving;
mod sending;

use std::sync::mpsc::{self, Receiver};
use std::time::Duration;
use std::{io, process, thread};

use fanwire::Endpoint;
use fanwire_broker::{Broker, BrokerOptions};
use serde::de::DeserializeOwned;

use self::links::{ANY_PORT, Inlet, Outlet};
use super::clock::Meter;
use super::plan::Run;
use super::protocol::{self, Measured, Order, Part, Work};
use crate::failure::{Failure, Outcome};
use crate::limits::spawn;
use crate::stop::{GLANCE, Stop};

pub(in crate::bench) fn work(stop: &Stop) -> Outcome {
    let tether = Tether::new()?;
    let order: Order = tether.hear()?;
    let run = &order.run;
    match order.part {
        Part::Broker => relay(tether, order.run, stop),
        Part::Subscriber => {
            let (mut inlet, bound) = Inlet::open(&order)?;
            tether.perform(run, bound, |start| {
                receiving::receive(&mut inlet, run, start).map(Work::Received)
            })
        }
        Part::Publisher(number) => {
            let mut outlet = Outlet::open(&order)?;
            tether.perform(run, None, |start| {
                sending::send(&mut outlet, run, number, start, stop).map(Work::Sent)
            })
        }
    }
}

fn relay(tether: Tether, run: Run, stop: &Stop) -> Outcome {
    let mut broker = Broker::new(&BrokerOptions::default())?;
    let bound = broker.bind(&ANY_PORT.parse()?)?;
    // Clients register before the start, so the broker cannot wait for that itself.
    let talk = spawn(move || tether.perform(&run, Some(bound), |_| Ok(Work::Relayed)))?;
    while !talk.is_finished() {
        stop.check()?;
        broker.run_for(GLANCE, &mut drop)?;
    }
    talk.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// The lines from the command. Their end is the end of this process, which therefore cannot
/// outlive the command, however that dies.
struct Tether(Receiver<String>);

impl Tether {
    fn new() -> io::Result<Self> {
        let (lines, heard) = mpsc::channel();
        spawn(move || {
            io::stdin().lines().map_while(Result::ok).for_each(|line| drop(lines.send(line)));
            process::exit(0)
        })?;
        Ok(Self(heard))
    }

    fn hear<T: DeserializeOwned>(&self) -> Outcome<T> {
        protocol::parse(&self.0.recv().map_err(|_| Failure::Stopped)?)
    }

    /// Says that it is ready, does `job` with the time of the start, answers, and stays.
    fn perform(
        &self,
        run: &Run,
        bound: Option<Endpoint>,
        job: impl FnOnce(Duration) -> Outcome<Work>,
    ) -> Outcome {
        protocol::write(&mut io::stdout(), &bound.map(|endpoint| endpoint.to_string()))?;
        let start: Duration = self.hear()?;
        let meter = Meter::of_process(run, start)?;
        let (work, cpu_percent) = (job(start)?, meter.percent());
        // On few cores, writing the answer would delay the last messages of the others.
        thread::sleep(run.warm_up().min(GLANCE));
        protocol::write(&mut io::stdout(), &Measured { cpu_percent, work })?;
        self.hear()
    }
}
