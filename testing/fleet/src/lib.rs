//! Fifty nodes as processes in namespaces of their own, for Fanwire's tests and benchmark.
//!
//! Each publishes one topic and subscribes to three. Like the test kit, it panics on failure.

#![forbid(unsafe_code)]

pub mod member;
mod network;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::thread;
use std::time::{Duration, Instant};

use fanwire_testkit::Process;

use member::{Orders, Report};
pub use network::{Layout, Network};

/// The members have the places before this.
pub const SIZE: usize = 50;
/// The last place is for a newcomer, which is a second publisher of a topic.
pub const NEWCOMER: usize = SIZE;
const PLACES: usize = SIZE + 1;
const PATIENCE: Duration = Duration::from_secs(40);

fn topic(place: usize) -> usize {
    if place == NEWCOMER { 25 } else { place }
}

fn wanted(place: usize) -> [usize; 3] {
    [1, 8, 23].map(|step| (place + step) % SIZE)
}

/// The places that publish what `place` wants.
pub fn publishers(place: usize) -> impl Iterator<Item = usize> {
    (0..PLACES).filter(move |&other| wanted(place).contains(&topic(other)))
}

/// The running members, by place. Dropping it kills them.
#[derive(Debug)]
pub struct Fleet<'a> {
    network: &'a Network,
    command: Vec<OsString>,
    members: BTreeMap<usize, Process>,
}

/// What each member has seen, by place.
pub type Reports = BTreeMap<usize, Report>;

impl<'a> Fleet<'a> {
    /// Starts fifty members, the first three as seeds where beacons are not enough. `command` passes its
    /// next argument to [`member::run`]. Returns also when the last was started.
    pub fn start(network: &'a Network, command: Vec<OsString>) -> (Self, Duration) {
        let mut fleet = Self { network, command, members: BTreeMap::new() };
        let last = (0..SIZE).fold(Duration::ZERO, |_, place| fleet.add(place, &[0, 1, 2]));
        (fleet, last)
    }

    /// Starts a member, and returns when that began.
    pub fn add(&mut self, place: usize, seeds: &[usize]) -> Duration {
        let seeds = seeds.iter().filter(|_| self.network.layout != Layout::Lan);
        let seeds =
            seeds.map(|&seed| format!("{}:{}", self.network.address(seed), member::PORT)).collect();
        let orders =
            serde_json::to_string(&Orders { place, seeds }).expect("orders are plain data");
        let mut command = self.network.hosts[place].command(&self.command[0]);
        let began = member::now();
        self.members.insert(place, Process::spawn(command.args(&self.command[1..]).arg(orders)));
        began
    }

    /// Kills a member, and returns when.
    pub fn kill(&mut self, place: usize) -> Duration {
        let began = member::now();
        drop(self.members.remove(&place).expect("the member runs"));
        began
    }

    /// Stops all publishing, for good.
    pub fn pause(&mut self) {
        self.members.values_mut().for_each(|process| process.write(format!("{}\n", member::PAUSE)));
    }

    /// The members' process ids.
    pub fn processes(&self) -> impl Iterator<Item = u32> {
        self.members.values().map(Process::id)
    }

    /// Asks each member what it has seen.
    pub fn reports(&mut self) -> Reports {
        self.members.values_mut().for_each(|process| process.write("\n"));
        let read = |process: &mut Process| {
            serde_json::from_str(&process.line()).expect("a member prints reports")
        };
        self.members.iter_mut().map(|(&place, process)| (place, read(process))).collect()
    }

    /// Waits until each member lists just those that it `reaches`, and has new messages from the publishers
    /// among them.
    #[track_caller]
    pub fn settle(&mut self, reaches: impl Fn(usize, usize) -> bool) -> Reports {
        let (before, start) = (self.reports(), Instant::now());
        loop {
            thread::sleep(Duration::from_millis(250));
            let mut reports = self.reports();
            reports.values_mut().for_each(|report| report.peers.sort_unstable());
            let lags = |&(&place, report): &(&usize, &Report)| {
                let others = reports
                    .keys()
                    .copied()
                    .filter(|&other| other != place && reaches(place, other));
                let is_silent =
                    |source| report.streams.get(&source) <= before[&place].streams.get(&source);
                !others.eq(report.peers.iter().copied())
                    || publishers(place)
                        .any(|source| report.peers.contains(&source) && is_silent(source))
            };
            match reports.iter().find(lags) {
                Some(laggard) => {
                    assert!(start.elapsed() < PATIENCE, "this member never settled: {laggard:?}")
                }
                None => return reports,
            }
        }
    }
}
