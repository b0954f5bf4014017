//! One run: preparing the network, starting the workers in order, and collecting their figures.

mod hosts;
mod placement;

use std::cell::OnceCell;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, io};

use anyhow::Result;
use fanwire_fleet::{Layout, Network};
use fanwire_testkit::{Host, Lab};
use fanwire_workload::worker::{Stderr, Worker};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::hosts::{Hosts, crosses_switch};
use self::placement::{PORTS, Placement, Placer};
use crate::brokers::Broker;
use crate::contenders::broker;
use crate::job::{Job, Role, TIMEOUT};
use crate::metric::{self, Measurements, Metric};
use crate::workload::{Link, Pattern, Workload};
use crate::{brokers, mesh, prefixes, recordings};

/// An idle run lasts this many durations, because idling costs too little to measure in one.
const IDLE_DURATIONS: u32 = 3;
/// Some runs last this many durations. Flows on a narrow link swing for seconds at a time, a thousand
/// sockets take seconds to fill, and the robot needs seconds to send enough telemetry for a percentile.
const LONG_DURATIONS: u32 = 4;
/// The cluster under loss runs for this many durations, which is ten minutes by default.
const UNDER_LOSS_DURATIONS: u32 = 600;

/// Carries out runs, one at a time.
pub struct Runner<'a> {
    lab: &'a Lab,
    /// A cluster's hosts are added only when its first row runs, since the switch floods multicast to them.
    cluster: OnceCell<Network>,
    program: PathBuf,
    duration: Duration,
    hosts: Hosts,
    placer: Placer,
}

impl<'a> Runner<'a> {
    /// Adds the hosts that the workers run on to `lab`.
    pub fn new(lab: &'a Lab, duration: Duration) -> Result<Self> {
        // A thousand sockets take four thousand descriptors, and two thousand nodes take even more.
        let limit = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?;
        Ok(Self {
            lab,
            cluster: OnceCell::new(),
            program: env::current_exe()?,
            duration,
            hosts: Hosts::new(lab),
            placer: Placer::new(),
        })
    }

    /// Returns the figures of one run, or what its workers said went wrong.
    pub fn run(&mut self, contender: &str, workload: Workload) -> Result<Measurements, String> {
        if workload.pattern == Pattern::Filtered {
            prefixes::write_files(workload.prefixes).map_err(|error| error.to_string())?;
        }
        if workload.has_recording() {
            return recordings::run(contender, workload, self.duration)
                .map_err(|error| format!("{error:#}"));
        }
        if workload.is_cluster() && workload.brokered {
            return self.run_at_brokers(workload).map_err(|error| format!("{error:#}"));
        }
        if workload.is_cluster() {
            return self.run_mesh(workload).map_err(|error| error.to_string());
        }
        if workload.is_multicast() {
            self.hosts.prepare_multicast(workload);
        }
        if crosses_switch(workload) {
            self.hosts.prepare_tcp_link(workload.link);
            let figures = self.run_workers(contender, workload);
            self.hosts.reset_tcp_link();
            return figures;
        }
        let mut figures = self.run_workers(contender, workload)?;
        if workload.brokered && workload.pattern == Pattern::RoundTrip {
            let direct = if contender == broker::NAME { broker::DIRECT } else { contender };
            let direct = self.run_workers(direct, Workload { brokered: false, ..workload })?;
            figures
                .insert(Metric::AddedLatency, (figures[&Metric::P50] - direct[&Metric::P50]) / 2.0);
        }
        Ok(figures)
    }

    fn run_mesh(&self, workload: Workload) -> Result<Measurements> {
        let network = self.cluster.get_or_init(|| Network::new(self.lab, Layout::Lan));
        match workload.pattern {
            Pattern::ClusterUnderLoss => mesh::under_loss(
                network,
                workload.loss_per_mille,
                self.duration * UNDER_LOSS_DURATIONS,
            ),
            _ => mesh::lifecycle(network),
        }
    }

    /// The brokers are workers, each on a host of its own, and the nodes are in this process.
    fn run_at_brokers(&self, workload: Workload) -> Result<Measurements> {
        let start = |host: &Host| -> Result<Broker> {
            host.cap(None);
            host.heal();
            let endpoint = format!("tcp://{}:{}", host.address(), PORTS.start);
            let placement = Placement::new(host, Role::Proxy, "", &endpoint);
            Ok(Broker { endpoint, worker: self.start(broker::NAME, workload, placement, 0)? })
        };
        if workload.pattern == Pattern::IdleNodes {
            return brokers::idle_nodes(&start(&self.hosts.receivers[0])?);
        }
        let mut three = self.hosts.receivers[..3].iter().map(start).collect::<Result<Vec<_>>>()?;
        brokers::outages(&mut three)
    }

    fn run_workers(&mut self, contender: &str, workload: Workload) -> Result<Measurements, String> {
        let mut workers = Vec::new();
        for placement in self.placer.place(&self.hosts, contender, workload) {
            let role = placement.role;
            let earlier = workers.iter().filter(|(role, _)| *role == Role::Subscriber).count();
            let mut worker = self
                .start(contender, workload, placement, earlier as u32)
                .map_err(|error| format!("{role:?} cannot be started: {error}"))?;
            let is_ready = worker.wait_until_ready(TIMEOUT).is_ok();
            workers.push((role, worker));
            if !is_ready {
                return Err(error_output(workers));
            }
        }
        self.collect(workload, &mut workers).ok_or_else(|| error_output(workers))
    }

    fn start(
        &self,
        contender: &str,
        workload: Workload,
        placement: Placement,
        subscriber: u32,
    ) -> io::Result<Worker> {
        let job = Job {
            contender: contender.into(),
            workload,
            role: placement.role,
            subscriber,
            inbound: placement.inbound,
            outbound: placement.outbound,
            duration: self.duration(workload),
        };
        let job = serde_json::to_string(&job).expect("a job is plain data");
        let mut command = placement.host.command(&self.program);
        command.env("RUST_LIB_BACKTRACE", "0");
        Worker::spawn(command.args(["--worker", &job]), Stderr::Capture)
    }

    fn collect(&self, workload: Workload, workers: &mut [(Role, Worker)]) -> Option<Measurements> {
        // Subscribers go first, because one that finds a gap ends at once and may leave the publisher stuck.
        workers.sort_by_key(|(role, _)| *role != Role::Subscriber);
        let mut figures = Measurements::new();
        for (_, worker) in workers {
            metric::merge(&mut figures, worker.recv(self.duration(workload) + TIMEOUT).ok()?);
        }
        Some(figures)
    }

    fn duration(&self, workload: Workload) -> Duration {
        match workload.pattern {
            Pattern::Idle => self.duration * IDLE_DURATIONS,
            Pattern::Robot => self.duration * LONG_DURATIONS,
            _ if workload.link != Link::Open || workload.sockets > 1 => {
                self.duration * LONG_DURATIONS
            }
            _ => self.duration,
        }
    }
}

/// Ends the workers and returns, on one line, what they printed to standard error.
fn error_output(workers: Vec<(Role, Worker)>) -> String {
    let output = |(role, mut worker): (Role, Worker)| {
        let stderr = worker.kill().ok()?.stderr;
        let words: Vec<_> = stderr.split_whitespace().collect();
        (!words.is_empty()).then(|| format!("{role:?}: {}", words.join(" ")))
    };
    let mut all: Vec<_> = workers.into_iter().filter_map(output).collect();
    all.dedup();
    if all.is_empty() {
        "a worker stalled or died, and printed no error".into()
    } else {
        all.join("; ")
    }
}
