//! A scenario's hosts and processes: starting them, reading their reports, and injecting faults into them.

use std::os::unix::process::CommandExt;
use std::time::Duration;
use std::{env, fs};

use fanwire_testkit::{Host, Lab};
use fanwire_workload::clock::now;
use fanwire_workload::worker::{RecvError, Signal, Stderr, Worker};

use crate::check::{CheckResult, DeliveryChecker, Usage, ensure};
use crate::event_log::EventLog;
use crate::fault::{FaultKind, Symptoms};
use crate::key_roll::KeyRoll;
use crate::protocol::{Command, Config, InstanceId, Item, Report};
use crate::scenario::{Role, Scenario, Seat};

const LIGHT_LOSS_PERCENT: u8 = 2;
const HEAVY_LOSS_PERCENT: u8 = 25;

#[derive(Debug)]
pub(crate) struct Deployment {
    scenario: Scenario,
    seats: Vec<Seat>,
    load: u32,
    hosts: Vec<Host>,
    /// The process in each seat. There is none before it has started, and while it is killed.
    members: Vec<Option<Member>>,
    /// For each seat, the last position that has been reported.
    positions: Vec<Option<String>>,
    /// It holds the recorders' folders and the key file, and is deleted after the members have ended.
    folder: tempfile::TempDir,
    key_roll: KeyRoll,
    pub(crate) checker: DeliveryChecker,
    pub(crate) symptoms: Symptoms,
    pub(crate) log: EventLog,
}

#[derive(Debug)]
struct Member {
    instance: InstanceId,
    worker: Worker,
    /// The size of its heap in its latest report.
    heap: Option<u64>,
}

impl Deployment {
    /// Adds the scenario's hosts to the lab. They get a switch of their own, so that their multicast stays there.
    pub(crate) fn new(lab: &Lab, scenario: Scenario, load: u32, verbose: bool) -> Self {
        let seats = scenario.seats();
        let last_host = seats.iter().map(|seat| seat.host).max().unwrap_or_default();
        let hosts = Vec::from_iter((0..=last_host).map(|_| lab.host()));
        let ports: String = hosts
            .iter()
            .map(|host| format!("link set {} master br-{scenario}\n", host.name()))
            .collect();
        lab.local().sh(&format!(
            "ip -batch - <<END\nlink add br-{scenario} up type bridge mcast_snooping 0\n{ports}END"
        ));
        let folder = tempfile::tempdir().expect("a temporary folder can be made");
        Self {
            scenario,
            members: seats.iter().map(|_| None).collect(),
            positions: vec![None; seats.len()],
            key_roll: KeyRoll::new(folder.path().join("key")),
            folder,
            seats,
            load,
            hosts,
            checker: DeliveryChecker::new(scenario, load),
            symptoms: Symptoms::default(),
            log: EventLog::new(scenario, verbose),
        }
    }

    /// Starts a new instance in `seat`.
    pub(crate) fn start(&mut self, seat: usize) {
        let instance = self.checker.add_instance(seat, now());
        let mut command =
            self.host(seat).command(env::current_exe().expect("this program has a path"));
        // Each member gets its own process group. When the shell that started the soak exits, the kernel sends
        // SIGHUP to every process of a group that contains a frozen one.
        command.arg("--member").process_group(0);
        let mut worker = Worker::spawn(&mut command, Stderr::Capture).expect("a member can start");
        worker.send(&Config {
            scenario: self.scenario,
            seat,
            instance,
            waits_for_subscribers: self.checker.is_original(instance),
            load: self.load,
            addresses: self.seats.iter().map(|seat| self.hosts[seat.host].address()).collect(),
            position: self.positions[seat].clone(),
            folder: self.folder.path().join(seat.to_string()),
            key_file: self.key_roll.path.clone(),
        });
        self.members[seat] = Some(Member { instance, worker, heap: None });
    }

    pub(crate) fn send_to_publishers(&mut self, command: Command) {
        for seat in self.scenario.seats_where(Role::publishes) {
            self.send(seat, command);
        }
    }

    /// Sends the publishers a command that speeds them up. Each reports when it is back at its usual pace.
    pub(crate) fn begin_burst(&mut self, command: Command) {
        for seat in self.scenario.seats_where(Role::publishes) {
            if let Some(member) = &mut self.members[seat] {
                self.checker.begin_burst(member.instance);
                member.worker.send(&command);
            }
        }
    }

    /// Checks the reports that have arrived. It also fails if a member has ended by itself.
    pub(crate) fn check_reports(&mut self) -> CheckResult {
        self.key_roll.advance();
        for seat in 0..self.seats.len() {
            while let Some(member) = &mut self.members[seat] {
                match member.worker.recv(Duration::ZERO) {
                    Ok(report) => self.check_report(seat, report)?,
                    Err(RecvError::Timeout) => break,
                    Err(RecvError::Ended | RecvError::Malformed(_)) => {
                        return Err(self.explain_end(seat));
                    }
                }
            }
        }
        Ok(())
    }

    /// Checks that each member that has been started has sent a report.
    pub(crate) fn check_ready(&self) -> CheckResult {
        let is_ready = self.members.iter().flatten().all(|member| member.heap.is_some());
        ensure!(is_ready, "a member does not start");
        Ok(())
    }

    /// The present usage of each seat. It fails if a member has ended by itself.
    pub(crate) fn usage(&mut self) -> Result<Vec<Usage>, String> {
        let seats = 0..self.seats.len();
        let usage = |seat: usize| match &self.members[seat] {
            Some(member) => member.usage().ok_or_else(|| self.explain_end(seat)),
            None => Ok(Usage::default()),
        };
        seats.map(usage).collect()
    }

    pub(crate) fn inject(&mut self, kind: FaultKind, seat: usize) {
        self.log.fault(&format!("{kind:?} begins at {}", self.scenario.name_of(seat)));
        let host = self.host(seat);
        let lose =
            |percent| host.drop_incoming(&format!("numgen random mod 100 lt {percent} counter"));
        match kind {
            FaultKind::Kill => self.members[seat] = None,
            FaultKind::BriefFreeze | FaultKind::LongFreeze => self.signal(seat, Signal::STOP),
            FaultKind::BriefCut | FaultKind::LongCut => host.unplug(),
            FaultKind::LinkDown => {
                host.sh("ip link set eth0 down");
            }
            FaultKind::LightLoss => lose(LIGHT_LOSS_PERCENT),
            FaultKind::HeavyLoss => lose(HEAVY_LOSS_PERCENT),
            FaultKind::Stall => {
                self.send(seat, Command::StopReading);
                self.begin_burst(Command::Burst);
            }
        }
    }

    pub(crate) fn repair(&mut self, kind: FaultKind, seat: usize) {
        let host = self.host(seat);
        match kind {
            FaultKind::Kill => self.start(seat),
            FaultKind::BriefFreeze | FaultKind::LongFreeze => self.signal(seat, Signal::CONT),
            FaultKind::BriefCut | FaultKind::LongCut => host.plug(),
            FaultKind::LinkDown => {
                host.sh("ip link set eth0 up; ip route add 224.0.0.0/4 dev eth0");
            }
            FaultKind::LightLoss | FaultKind::HeavyLoss => {
                let rules = host.sh("nft list table inet faults; nft delete table inet faults");
                self.symptoms.dropped_packets |= !rules.contains("counter packets 0 ");
            }
            FaultKind::Stall => self.send(seat, Command::ResumeReading),
        }
        self.log.fault(&format!("{kind:?} ends at {}", self.scenario.name_of(seat)));
    }

    fn check_report(&mut self, seat: usize, report: Report) -> CheckResult {
        let member = self.members[seat].as_mut().expect("the member has just reported");
        let name = self.scenario.name_of(seat);
        member.heap = Some(report.heap);
        if report.position.is_some() {
            self.positions[seat].clone_from(&report.position);
        }
        self.checker.add_report(member.instance, report.total, now());
        for &time in &report.bursts_ended {
            self.checker.end_burst(member.instance, time);
            self.log.event(&format!("{name}: its burst has ended"));
        }
        self.symptoms.departure |= report.has_departure;
        for event in &report.events {
            self.log.event(&format!("{name}: {event}"));
        }
        for entry in &report.entries {
            if !matches!(entry.item, Item::Messages { .. }) {
                self.log.event(&format!("{name}: {:?} in {:?}", entry.item, entry.stream));
            }
            self.checker.add(member.instance, entry)?;
        }
        Ok(())
    }

    /// Removes a member that has failed, and returns its exit status and its errors as a sentence.
    fn explain_end(&mut self, seat: usize) -> String {
        let mut member = self.members[seat].take().expect("the member was running");
        let exit = member.worker.kill().expect("a member can be killed");
        format!(
            "{} has ended with {}: {}",
            self.scenario.name_of(seat),
            exit.status,
            exit.stderr.trim()
        )
    }

    fn host(&self, seat: usize) -> Host {
        self.hosts[self.seats[seat].host].clone()
    }

    fn send(&mut self, seat: usize, command: Command) {
        if let Some(member) = &mut self.members[seat] {
            member.worker.send(&command);
        }
    }

    fn signal(&mut self, seat: usize, signal: Signal) {
        if let Some(member) = &mut self.members[seat] {
            member.worker.signal(signal).expect("a member can be signalled");
        }
    }
}

impl Member {
    /// Returns `None` if the process has ended, since the kernel then lists no memory for it.
    fn usage(&self) -> Option<Usage> {
        let folder = format!("/proc/{}", self.worker.id());
        let status = fs::read_to_string(format!("{folder}/status")).ok()?;
        let field = |name| {
            let line = status.lines().find_map(|line| line.strip_prefix(name))?;
            line.split_whitespace().next()?.parse::<u64>().ok()
        };
        let descriptors = fs::read_dir(format!("{folder}/fd")).ok()?;
        let targets = descriptors.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
        let (memory_files, others): (Vec<_>, Vec<_>) =
            targets.partition(|target| target.to_string_lossy().starts_with("/memfd:fanwire"));
        Some(Usage {
            heap: self.heap.unwrap_or_default(),
            resident: (field("RssAnon:")? + field("RssShmem:")?) * 1024,
            descriptors: others.len() as u64,
            memory_files: memory_files.len() as u64,
            threads: field("Threads:")?,
        })
    }
}
