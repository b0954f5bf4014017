//! A scene's hosts and processes: starting them, hearing them, and doing faults to them.

use std::os::unix::process::CommandExt;
use std::time::Duration;
use std::{env, fs};

use fanwire_testkit::{Host, Lab, Process, Signal};

use crate::check::{Books, Usage, Verdict};
use crate::fault::{Kind, Signs};
use crate::journal::Journal;
use crate::message::Life;
use crate::scene::{Part, Role, Scene};
use crate::talk::{Command, Item, Orders, Report, encode, now};

/// Enough to take a line that is waiting.
const GLANCE: Duration = Duration::from_micros(50);

#[derive(Debug)]
pub(crate) struct Troupe {
    scene: Scene,
    cast: Vec<Part>,
    load: u32,
    hosts: Vec<Host>,
    /// By place.
    members: Vec<Option<Member>>,
    pub(crate) books: Books,
    pub(crate) signs: Signs,
    pub(crate) journal: Journal,
}

#[derive(Debug)]
struct Member {
    life: Life,
    process: Process,
    /// As of its last report.
    heap: Option<u64>,
}

impl Troupe {
    /// Adds the scene's hosts to the lab, on a switch of their own so that groups and beacons stay there.
    pub(crate) fn new(lab: &Lab, scene: Scene, load: u32, verbose: bool) -> Self {
        let cast = scene.cast();
        let last = cast.iter().map(|part| part.host).max().unwrap_or_default();
        let hosts = Vec::from_iter((0..=last).map(|_| lab.host()));
        let ports: String = hosts
            .iter()
            .map(|host| format!("link set {} master br-{scene}\n", host.name()))
            .collect();
        lab.local().sh(&format!(
            "ip -batch - <<END\nlink add br-{scene} up type bridge mcast_snooping 0\n{ports}END"
        ));
        let (members, books) = (cast.iter().map(|_| None).collect(), Books::new(scene, load));
        let (signs, journal) = (Signs::default(), Journal::new(scene, verbose));
        Self { scene, cast, load, hosts, members, books, signs, journal }
    }

    pub(crate) fn start(&mut self, place: usize) {
        let life = self.books.admit(place, now());
        let addresses = self.cast.iter().map(|part| self.hosts[part.host].address()).collect();
        let waits = self.books.is_original(life);
        let orders = Orders { scene: self.scene, place, life, waits, load: self.load, addresses };
        let mut command = self.host(place).command(env::current_exe().expect("it has a path"));
        // A group that has a frozen process is hung up on when the shell that started it ends.
        command.process_group(0);
        let process = Process::spawn(command.args(["--member", &encode(&orders)]));
        self.members[place] = Some(Member { life, process, heap: None });
    }

    pub(crate) fn tell_publishers(&mut self, command: Command) {
        self.scene.places(Role::publishes).into_iter().for_each(|place| self.tell(place, command));
    }

    /// Takes what the members have reported into the books.
    pub(crate) fn listen(&mut self) -> Verdict {
        for place in 0..self.cast.len() {
            while let Some(member) = &mut self.members[place]
                && let Some(line) = member.process.try_line(GLANCE)
            {
                let report: Report =
                    serde_json::from_str(&line).map_err(|_| self.obituary(place))?;
                self.take(place, report)?;
            }
        }
        Ok(())
    }

    /// Whether each member that should run does, and has reported.
    pub(crate) fn is_ready(&self) -> bool {
        self.members.iter().flatten().all(|member| member.heap.is_some())
    }

    /// What each member holds now. It is a failure if one has ended by itself.
    pub(crate) fn measure(&mut self) -> Result<Vec<Usage>, String> {
        let places = 0..self.cast.len();
        let measure = |place: usize| match &self.members[place] {
            Some(member) => member.usage().ok_or_else(|| self.obituary(place)),
            None => Ok(Usage::default()),
        };
        places.map(measure).collect()
    }

    pub(crate) fn strike(&mut self, kind: Kind, place: usize) {
        self.journal.fault(format!("{kind:?} strikes {}", self.scene.name_of(place)));
        let host = self.host(place);
        let lose = |share| host.drop_incoming(&format!("numgen random mod 100 lt {share} counter"));
        match kind {
            Kind::Kill => self.members[place] = None,
            Kind::BriefFreeze | Kind::LongFreeze => self.signal(place, Signal::STOP),
            Kind::BriefCut | Kind::LongCut => host.unplug(),
            Kind::LinkDown => drop(host.sh("ip link set eth0 down")),
            Kind::LightLoss => lose(2),
            Kind::HeavyLoss => lose(25),
            Kind::Stall => {
                self.tell(place, Command::Stall(true));
                self.tell_publishers(Command::Burst);
            }
        }
    }

    pub(crate) fn mend(&mut self, kind: Kind, place: usize) {
        let host = self.host(place);
        match kind {
            Kind::Kill => self.start(place),
            Kind::BriefFreeze | Kind::LongFreeze => self.signal(place, Signal::CONT),
            Kind::BriefCut | Kind::LongCut => host.plug(),
            Kind::LinkDown => {
                drop(host.sh("ip link set eth0 up; ip route add 224.0.0.0/4 dev eth0"))
            }
            Kind::LightLoss | Kind::HeavyLoss => {
                let rules = host.sh("nft list table inet faults; nft delete table inet faults");
                self.signs.dropped_packets |= !rules.contains("counter packets 0 ");
            }
            Kind::Stall => self.tell(place, Command::Stall(false)),
        }
        self.journal.fault(format!("{kind:?} leaves {}", self.scene.name_of(place)));
    }

    fn take(&mut self, place: usize, report: Report) -> Verdict {
        let member = self.members[place].as_mut().expect("it has just reported");
        let name = self.scene.name_of(place);
        member.heap = Some(report.heap);
        self.books.hear_from(member.life, report.total, now());
        self.signs.departure |= report.has_departure;
        report.events.iter().for_each(|event| self.journal.event(format!("{name}: {event}")));
        for entry in &report.entries {
            if !matches!(entry.item, Item::Run { .. }) {
                self.journal
                    .event(format!("{name}: a gap, {:?} in {:?}", entry.item, entry.stream));
            }
            self.books.add(member.life, entry)?;
        }
        Ok(())
    }

    fn obituary(&mut self, place: usize) -> String {
        let end = self.members[place].take().expect("it was running").process.kill();
        format!(
            "{} has ended with {}: {}",
            self.scene.name_of(place),
            end.status,
            end.stderr.trim()
        )
    }

    fn host(&self, place: usize) -> Host {
        self.hosts[self.cast[place].host].clone()
    }

    fn tell(&mut self, place: usize, command: Command) {
        self.members[place]
            .iter_mut()
            .for_each(|member| member.process.write(encode(&command) + "\n"));
    }

    fn signal(&self, place: usize, signal: Signal) {
        self.members[place].iter().for_each(|member| member.process.signal(signal));
    }
}

impl Member {
    /// Nothing if it has ended, since it then has no memory.
    fn usage(&self) -> Option<Usage> {
        let folder = format!("/proc/{}", self.process.id());
        let status = fs::read_to_string(format!("{folder}/status")).ok()?;
        let field = |name| {
            let line = status.lines().find_map(|line| line.strip_prefix(name))?;
            line.split_whitespace().next()?.parse::<u64>().ok()
        };
        Some(Usage {
            heap: self.heap.unwrap_or_default(),
            resident: (field("RssAnon:")? + field("RssShmem:")?) * 1024,
            descriptors: fs::read_dir(format!("{folder}/fd")).map_or(0, Iterator::count) as u64,
            threads: field("Threads:")?,
        })
    }
}
