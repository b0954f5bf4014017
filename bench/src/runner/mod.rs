//! One run: placing the workers, starting them in order and collecting their figures.

mod topical;

use std::cell::OnceCell;
use std::env;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use fanwire_fleet::{Layout, Network};
use fanwire_testkit::{Host, Lab, Process};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::contenders::broker;
use crate::job::{GROUP, Job, PATIENCE, READY, Role};
use crate::metric::{self, Measurements, Metric};
use crate::workload::{LINK_MEGABITS, Link, Pattern, Transport, Workload};
use crate::{brokers, mesh, topics};

/// Ports below the kernel's ephemeral range, where no outgoing connection is in the way.
const PORTS: std::ops::Range<u16> = 10_000..30_000;
/// Idling costs so little that it needs a longer look.
const IDLE_DURATIONS: u32 = 3;
/// Flows on a narrow link swing for seconds at a time, and a thousand sockets take as long to fill.
/// The robot needs as long to send enough telemetry for a percentile.
const LONG_DURATIONS: u32 = 4;
/// Ten minutes, by default.
const HARDSHIP_DURATIONS: u32 = 600;
const MULTICAST_HOSTS: usize = 4;

/// Carries out runs, one at a time.
pub struct Runner<'a> {
    lab: &'a Lab,
    /// A cluster's hosts are added with its first row, since the switch floods to them.
    cluster: OnceCell<Network>,
    program: PathBuf,
    duration: Duration,
    local: Host,
    source: Host,
    receivers: [Host; MULTICAST_HOSTS],
    /// It reaches the first receiver through a router.
    far: Host,
    port: u16,
}

/// A worker that has yet to start.
struct Placement {
    host: Host,
    role: Role,
    inbound: String,
    outbound: String,
}

impl<'a> Runner<'a> {
    /// Prepares the multicast hosts.
    pub fn new(lab: &'a Lab, duration: Duration) -> Result<Self> {
        // A thousand sockets take four thousand descriptors.
        let limit = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?;
        let (far, router, receivers) =
            (lab.host(), lab.host(), std::array::from_fn(|_| lab.host()));
        let [narrow, ..]: &[Host; MULTICAST_HOSTS] = &receivers;
        [&far, &router].into_iter().for_each(|host| host.flood(false));
        router.sh("cd /proc/sys/net/ipv4; echo 1 > ip_forward; echo 0 | tee conf/*/send_redirects");
        far.sh(&format!("ip route add {} via {}", narrow.address(), router.address()));
        Ok(Self {
            lab,
            cluster: OnceCell::new(),
            program: env::current_exe()?,
            duration,
            local: lab.local(),
            source: lab.host(),
            receivers,
            far,
            port: PORTS.start,
        })
    }

    /// The figures of one run, or what its workers said went wrong.
    pub fn run(&mut self, contender: &str, workload: Workload) -> Result<Measurements, String> {
        if workload.pattern == Pattern::Filtered {
            topics::write_files(workload.prefixes).map_err(|error| error.to_string())?;
        }
        if workload.is_cluster() && workload.brokered {
            return self.run_at_brokers(workload).map_err(|error| format!("{error:#}"));
        }
        if workload.is_cluster() {
            let network = self.cluster.get_or_init(|| Network::new(self.lab, Layout::Lan));
            let figures = match workload.pattern {
                Pattern::Hardship => mesh::hardship(
                    network,
                    workload.loss_per_mille,
                    self.duration * HARDSHIP_DURATIONS,
                ),
                _ => mesh::life(network),
            };
            return figures.map_err(|error| error.to_string());
        }
        if workload.is_multicast() {
            self.receivers[0].cap((workload.link != Link::Open).then_some(LINK_MEGABITS));
            (0..)
                .zip(&self.receivers)
                .for_each(|(index, host)| host.flood(index < workload.subscribers));
            for host in self.receivers[..workload.subscribers].iter().chain([&self.source]) {
                host.heal();
                host.lose(workload.loss_per_mille);
            }
        }
        if topical::crosses_switch(workload) {
            return self.run_across_switch(contender, workload);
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

    /// The brokers are workers, each on a host of its own, and the nodes are in this process.
    fn run_at_brokers(&self, workload: Workload) -> Result<Measurements> {
        let count = if workload.pattern == Pattern::Crowd { 1 } else { 3 };
        let start = |host: &Host| {
            host.cap(None);
            host.heal();
            let endpoint = format!("tcp://{}:{}", host.address(), PORTS.start);
            let (role, inbound, outbound) = (Role::Proxy, String::new(), endpoint.clone());
            (
                endpoint,
                self.start(
                    broker::NAME,
                    workload,
                    Placement { host: host.clone(), role, inbound, outbound },
                    0,
                ),
            )
        };
        let started = Vec::from_iter(self.receivers[..count].iter().map(start));
        match workload.pattern {
            Pattern::Crowd => brokers::crowd(&started[0]),
            _ => brokers::outages(&started),
        }
    }

    fn run_workers(&mut self, contender: &str, workload: Workload) -> Result<Measurements, String> {
        let mut workers = Vec::new();
        let started = self.place(contender, workload).into_iter().all(|placement| {
            let role = placement.role;
            let earlier = workers.iter().filter(|(role, _)| *role == Role::Subscriber).count();
            let mut process = self.start(contender, workload, placement, earlier as u32);
            let ready = process.try_line(PATIENCE).is_some_and(|line| line == READY);
            workers.push((role, process));
            ready
        });
        let figures = started.then(|| self.collect(workload, &mut workers));
        figures.flatten().ok_or_else(|| complaints(workers))
    }

    /// The workers in starting order.
    fn place(&mut self, contender: &str, workload: Workload) -> Vec<Placement> {
        let [first, second, third, fourth] = [(); 4].map(|()| self.endpoint(workload.transport));
        let local = |role, inbound: &str, outbound: &str| Placement {
            host: self.local.clone(),
            role,
            inbound: inbound.into(),
            outbound: outbound.into(),
        };
        let publisher = local(Role::Publisher, &second, &first);
        let subscriber = || local(Role::Subscriber, &first, &second);
        match (workload.transport, workload.pattern) {
            (Transport::Inproc, _) => vec![local(Role::Pair, &first, &first)],
            (Transport::Epgm, _) => self.place_group(workload),
            _ if workload.has_topics() => self.place_topics(workload),
            _ if contender == broker::NAME => {
                vec![local(Role::Proxy, "", broker::ENDPOINT), publisher, subscriber()]
            }
            (_, Pattern::RoundTrip) if workload.brokered => vec![
                publisher,
                local(Role::Proxy, &first, &third),
                local(Role::Proxy, &fourth, &second),
                local(Role::Subscriber, &third, &fourth),
            ],
            (_, pattern) if pattern == Pattern::Proxied || workload.brokered => vec![
                publisher,
                local(Role::Proxy, &first, &second),
                local(Role::Subscriber, &second, ""),
            ],
            _ => std::iter::once(publisher)
                .chain(std::iter::repeat_with(subscriber).take(workload.subscribers))
                .collect(),
        }
    }

    /// An endpoint that no recent run has used.
    fn endpoint(&mut self, transport: Transport) -> String {
        let next = Some(self.port + 1).filter(|port| PORTS.contains(port));
        self.port = next.unwrap_or(PORTS.start);
        match transport {
            Transport::Ipc => format!("ipc:///run/bench-{}", self.port),
            Transport::Shm => format!("shm://bench-{}", self.port),
            Transport::Inproc => format!("inproc://bench-{}", self.port),
            Transport::Tcp | Transport::Epgm => format!("tcp://127.0.0.1:{}", self.port),
        }
    }

    /// Receivers come first, since libzmq cannot wait for them.
    fn place_group(&self, workload: Workload) -> Vec<Placement> {
        let members = self.receivers[..workload.subscribers]
            .iter()
            .map(|host| self.in_group(host, Role::Subscriber));
        let address = format!("{}:{}", self.receivers[0].address(), self.port);
        let origin = if workload.link == Link::BesideFarCubic { &self.far } else { &self.source };
        let rivals = [(&self.receivers[0], Role::RivalReceiver), (origin, Role::RivalSender)].map(
            |(host, role)| Placement {
                host: host.clone(),
                role,
                inbound: address.clone(),
                outbound: address.clone(),
            },
        );
        let rivals = rivals.into_iter().filter(|_| workload.link.rival().is_some());
        members.chain(rivals).chain([self.in_group(&self.source, Role::Publisher)]).collect()
    }

    fn in_group(&self, host: &Host, role: Role) -> Placement {
        let endpoint = format!("epgm://{};{GROUP}:{}", host.address(), self.port);
        Placement { host: host.clone(), role, inbound: endpoint.clone(), outbound: endpoint }
    }

    fn start(
        &self,
        contender: &str,
        workload: Workload,
        placement: Placement,
        subscriber: u32,
    ) -> Process {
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
        Process::spawn(command.args(["--worker", &job]))
    }

    fn collect(&self, workload: Workload, workers: &mut [(Role, Process)]) -> Option<Measurements> {
        // A subscriber that finds a gap ends at once, and may leave the publisher stuck.
        workers.sort_by_key(|(role, _)| *role != Role::Subscriber);
        let mut figures = Measurements::new();
        for (_, process) in workers {
            let line = process.try_line(self.duration(workload) + PATIENCE)?;
            metric::merge(&mut figures, serde_json::from_str(&line).ok()?);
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
fn complaints(workers: Vec<(Role, Process)>) -> String {
    let complaint = |(role, process): (Role, Process)| {
        let stderr = process.kill().stderr;
        let words: Vec<_> = stderr.split_whitespace().collect();
        (!words.is_empty()).then(|| format!("{role:?}: {}", words.join(" ")))
    };
    let mut all: Vec<_> = workers.into_iter().filter_map(complaint).collect();
    all.dedup();
    match all.is_empty() {
        true => "a worker stalled or died without a word".into(),
        false => all.join("; "),
    }
}
