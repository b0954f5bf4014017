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
use crate::protocol::{Command, Config, InstanceId, Item, Report};
use crate::scenario::{Role, Scenario, Slot};

const LIGHT_LOSS_PERCENT: u8 = 2;
const HEAVY_LOSS_PERCENT: u8 = 25;

#[derive(Debug)]
pub(crate) struct Deployment {
    scenario: Scenario,
    slots: Vec<Slot>,
    load: u32,
    hosts: Vec<Host>,
    /// The process in each slot. There is none before it has started, and while it is killed.
    members: Vec<Option<Member>>,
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
        let slots = scenario.slots();
        let last_host = slots.iter().map(|slot| slot.host).max().unwrap_or_default();
        let hosts = Vec::from_iter((0..=last_host).map(|_| lab.host()));
        let ports: String = hosts
            .iter()
            .map(|host| format!("link set {} master br-{scenario}\n", host.name()))
            .collect();
        lab.local().sh(&format!(
            "ip -batch - <<END\nlink add br-{scenario} up type bridge mcast_snooping 0\n{ports}END"
        ));
        Self {
            scenario,
            members: slots.iter().map(|_| None).collect(),
            slots,
            load,
            hosts,
            checker: DeliveryChecker::new(scenario, load),
            symptoms: Symptoms::default(),
            log: EventLog::new(scenario, verbose),
        }
    }

    /// Starts a new instance in `slot`.
    pub(crate) fn start(&mut self, slot: usize) {
        let instance = self.checker.add_instance(slot, now());
        let mut command =
            self.host(slot).command(env::current_exe().expect("this program has a path"));
        // Each member gets its own process group. When the shell that started the soak exits, the kernel sends
        // SIGHUP to every process of a group that contains a frozen one.
        command.arg("--member").process_group(0);
        let mut worker = Worker::spawn(&mut command, Stderr::Capture).expect("a member can start");
        worker.send(&Config {
            scenario: self.scenario,
            slot,
            instance,
            waits_for_subscribers: self.checker.is_original(instance),
            load: self.load,
            addresses: self.slots.iter().map(|slot| self.hosts[slot.host].address()).collect(),
        });
        self.members[slot] = Some(Member { instance, worker, heap: None });
    }

    pub(crate) fn send_to_publishers(&mut self, command: Command) {
        for slot in self.scenario.slots_where(Role::publishes) {
            self.send(slot, command);
        }
    }

    /// Sends the publishers a command that speeds them up. Each reports when it is back at its usual pace.
    pub(crate) fn begin_burst(&mut self, command: Command) {
        for slot in self.scenario.slots_where(Role::publishes) {
            if let Some(member) = &mut self.members[slot] {
                self.checker.begin_burst(member.instance);
                member.worker.send(&command);
            }
        }
    }

    /// Checks the reports that have arrived. It also fails if a member has ended by itself.
    pub(crate) fn check_reports(&mut self) -> CheckResult {
        for slot in 0..self.slots.len() {
            while let Some(member) = &mut self.members[slot] {
                match member.worker.recv(Duration::ZERO) {
                    Ok(report) => self.check_report(slot, report)?,
                    Err(RecvError::Timeout) => break,
                    Err(RecvError::Ended | RecvError::Malformed(_)) => {
                        return Err(self.explain_end(slot));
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

    /// The present usage of each slot. It fails if a member has ended by itself.
    pub(crate) fn usage(&mut self) -> Result<Vec<Usage>, String> {
        let slots = 0..self.slots.len();
        let usage = |slot: usize| match &self.members[slot] {
            Some(member) => member.usage().ok_or_else(|| self.explain_end(slot)),
            None => Ok(Usage::default()),
        };
        slots.map(usage).collect()
    }

    pub(crate) fn inject(&mut self, kind: FaultKind, slot: usize) {
        self.log.fault(&format!("{kind:?} begins at {}", self.scenario.name_of(slot)));
        let host = self.host(slot);
        let lose =
            |percent| host.drop_incoming(&format!("numgen random mod 100 lt {percent} counter"));
        match kind {
            FaultKind::Kill => self.members[slot] = None,
            FaultKind::BriefFreeze | FaultKind::LongFreeze => self.signal(slot, Signal::STOP),
            FaultKind::BriefCut | FaultKind::LongCut => host.unplug(),
            FaultKind::LinkDown => {
                host.sh("ip link set eth0 down");
            }
            FaultKind::LightLoss => lose(LIGHT_LOSS_PERCENT),
            FaultKind::HeavyLoss => lose(HEAVY_LOSS_PERCENT),
            FaultKind::Stall => {
                self.send(slot, Command::StopReading);
                self.begin_burst(Command::Burst);
            }
        }
    }

    pub(crate) fn repair(&mut self, kind: FaultKind, slot: usize) {
        let host = self.host(slot);
        match kind {
            FaultKind::Kill => self.start(slot),
            FaultKind::BriefFreeze | FaultKind::LongFreeze => self.signal(slot, Signal::CONT),
            FaultKind::BriefCut | FaultKind::LongCut => host.plug(),
            FaultKind::LinkDown => {
                host.sh("ip link set eth0 up; ip route add 224.0.0.0/4 dev eth0");
            }
            FaultKind::LightLoss | FaultKind::HeavyLoss => {
                let rules = host.sh("nft list table inet faults; nft delete table inet faults");
                self.symptoms.dropped_packets |= !rules.contains("counter packets 0 ");
            }
            FaultKind::Stall => self.send(slot, Command::ResumeReading),
        }
        self.log.fault(&format!("{kind:?} ends at {}", self.scenario.name_of(slot)));
    }

    fn check_report(&mut self, slot: usize, report: Report) -> CheckResult {
        let member = self.members[slot].as_mut().expect("the member has just reported");
        let name = self.scenario.name_of(slot);
        member.heap = Some(report.heap);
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
    fn explain_end(&mut self, slot: usize) -> String {
        let mut member = self.members[slot].take().expect("the member was running");
        let exit = member.worker.kill().expect("a member can be killed");
        format!(
            "{} has ended with {}: {}",
            self.scenario.name_of(slot),
            exit.status,
            exit.stderr.trim()
        )
    }

    fn host(&self, slot: usize) -> Host {
        self.hosts[self.slots[slot].host].clone()
    }

    fn send(&mut self, slot: usize, command: Command) {
        if let Some(member) = &mut self.members[slot] {
            member.worker.send(&command);
        }
    }

    fn signal(&mut self, slot: usize, signal: Signal) {
        if let Some(member) = &mut self.members[slot] {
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
