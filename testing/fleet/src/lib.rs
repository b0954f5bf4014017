//! Fifty nodes as processes in namespaces of their own, for Fanwire's tests and benchmark.
//!
//! Each member publishes one topic and subscribes to three. Members are known by their index, which
//! also picks their host and their topic. Like the test kit, this crate panics on failure.

#![forbid(unsafe_code)]

pub mod member;
mod network;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::thread;
use std::time::{Duration, Instant};

use fanwire_workload::clock::now;
use fanwire_workload::worker::{Stderr, Worker};

use member::{Command, Config, Report};
pub use network::{Layout, Network, PacketCounts};

/// How many members a fleet starts with. Their indexes count from zero.
pub const SIZE: usize = 50;
/// The index of a member that can be added later. It is a second publisher of an existing topic.
pub const NEWCOMER: usize = SIZE;
const HOSTS: usize = SIZE + 1;
/// The members that the others are given as seeds, where beacons are not enough.
const SEEDS: [usize; 3] = [0, 1, 2];
const REPORT_TIMEOUT: Duration = Duration::from_secs(30);
const SETTLE_TIMEOUT: Duration = Duration::from_secs(40);

fn published_topic(index: usize) -> usize {
    if index == NEWCOMER { 25 } else { index }
}

fn wanted_topics(index: usize) -> [usize; 3] {
    [1, 8, 23].map(|step| (index + step) % SIZE)
}

/// The members that publish a topic which the member `index` wants.
pub fn publishers(index: usize) -> impl Iterator<Item = usize> {
    (0..HOSTS).filter(move |&other| wanted_topics(index).contains(&published_topic(other)))
}

/// The running members. Dropping the fleet kills them.
#[derive(Debug)]
pub struct Fleet<'a> {
    network: &'a Network,
    command: Vec<OsString>,
    members: BTreeMap<usize, Worker>,
}

/// What each member has seen, by its index.
pub type Reports = BTreeMap<usize, Report>;

impl<'a> Fleet<'a> {
    /// Starts fifty members with `command`, a program and its arguments that call [`member::run`].
    ///
    /// Returns the fleet and the time at which its last member was started.
    pub fn start(network: &'a Network, command: Vec<OsString>) -> (Self, Duration) {
        let mut fleet = Self { network, command, members: BTreeMap::new() };
        let mut last_start = Duration::ZERO;
        for index in 0..SIZE {
            last_start = fleet.add(index, &SEEDS);
        }
        (fleet, last_start)
    }

    /// Starts a member, and returns the time just before its process started.
    pub fn add(&mut self, index: usize, seeds: &[usize]) -> Duration {
        let seeds = if self.network.layout == Layout::Lan { &[] } else { seeds };
        let address = |&seed| format!("{}:{}", self.network.address(seed), member::PORT);
        let config = Config { index, seeds: seeds.iter().map(address).collect() };
        let mut command = self.network.hosts[index].command(&self.command[0]);
        command.args(&self.command[1..]);
        let started = now();
        let mut worker = Worker::spawn(&mut command, Stderr::Capture).expect("a member can start");
        worker.send(&config);
        self.members.insert(index, worker);
        started
    }

    /// Kills a member, and returns the time just before its death.
    pub fn kill(&mut self, index: usize) -> Duration {
        let killed = now();
        drop(self.members.remove(&index).expect("the member is running"));
        killed
    }

    /// Makes every member stop publishing. They cannot start again.
    pub fn stop_publishing(&mut self) {
        self.send_to_all(Command::StopPublishing);
    }

    /// The members' process ids.
    pub fn processes(&self) -> impl Iterator<Item = u32> {
        self.members.values().map(Worker::id)
    }

    /// Asks each member what it has seen.
    pub fn reports(&mut self) -> Reports {
        self.send_to_all(Command::Report);
        let mut reports = Reports::new();
        for (&index, worker) in &mut self.members {
            let report = worker.recv(REPORT_TIMEOUT).unwrap_or_else(|error| {
                panic!("member {index} sent no report: {error}; {:#?}", worker.kill())
            });
            reports.insert(index, report);
        }
        reports
    }

    /// Waits until each member lists exactly the members that it `reaches`, and has received new
    /// messages from the publishers among them.
    #[track_caller]
    pub fn settle(&mut self, reaches: impl Fn(usize, usize) -> bool) -> Reports {
        let before = self.reports();
        let start = Instant::now();
        loop {
            thread::sleep(Duration::from_millis(250));
            let reports = self.reports();
            let is_settled = |index: usize, report: &Report| {
                let reachable =
                    reports.keys().filter(|&&other| other != index && reaches(index, other));
                let has_new_messages = |publisher| {
                    report.streams.get(&publisher) > before[&index].streams.get(&publisher)
                };
                let mut listed_publishers =
                    publishers(index).filter(|publisher| report.peers.contains(publisher));
                reachable.eq(&report.peers) && listed_publishers.all(has_new_messages)
            };
            let Some(unsettled) =
                reports.iter().find(|&(&index, report)| !is_settled(index, report))
            else {
                return reports;
            };
            assert!(start.elapsed() < SETTLE_TIMEOUT, "this member never settled: {unsettled:?}");
        }
    }

    fn send_to_all(&mut self, command: Command) {
        for worker in self.members.values_mut() {
            worker.send(&command);
        }
    }
}
