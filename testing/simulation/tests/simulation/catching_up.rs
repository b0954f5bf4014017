//! Recorders and a subscriber that are killed and go on from their positions, while publishers come and go.

use std::time::{Duration, Instant, SystemTime};

use fanwire_node_proto::catch_up::{Entry, Position, Start, nanos};
use fanwire_node_proto::delivery::Delivery;
use fanwire_node_proto::{Config, Now, Policy, QueueConfig, TopicFilter, make};

use super::oracle::Checker;
use super::recorder::{Receiver, Server};
use super::world::World;
use super::{KIB, ROOMY, keeping, ms, options, seeds, with_history};

const TOPICS: [&str; 3] = ["a", "b/1", "b/2"];
/// The last of the three programs is the subscriber, and the others are recorders.
const SUBSCRIBER: usize = 2;

/// A program with one checker, one position and one disk over all of its lives.
struct Program {
    config: Config,
    checker: Checker,
    /// Its wall clock shows this time at the start of the trial.
    epoch: SystemTime,
    life: Option<Life>,
    /// The text of its position when it was last killed, and when it starts again.
    saved: Option<String>,
    returns: Instant,
    disk: Vec<Entry>,
    read_limit: usize,
}

struct Life {
    node: usize,
    receiver: Receiver,
    server: Option<Server>,
    complete: Instant,
}

struct Trial {
    world: World,
    began: Instant,
    programs: Vec<Program>,
    publishers: Vec<usize>,
    /// At any time, some recorder gets everything. Publishers are then neither killed nor cut off.
    is_mild: bool,
    /// No further recorder is struck until then.
    calm_until: Instant,
}

impl Trial {
    fn new(seed: u64, is_mild: bool) -> Self {
        let mut world = World::new(seed, [0, 0, 1, 2][seed as usize % 4], ROOMY);
        world.step = ms(10);
        let program = |index| {
            let policy = [Policy::DropOldest, Policy::Block][world.random.usize(..2)];
            let is_small = (index == SUBSCRIBER || !is_mild) && world.random.bool();
            let queue = QueueConfig { bytes: if is_small { 4 * KIB } else { 1024 * KIB }, policy };
            let filter = TopicFilter::prefix(if index == SUBSCRIBER {
                ["", "b/"][world.random.usize(..2)]
            } else {
                ""
            });
            Program {
                config: Config { queue, ..options() },
                checker: Checker::without_reader(filter, &world.published),
                epoch: SystemTime::UNIX_EPOCH
                    + Duration::from_secs(1_000_000)
                    + ms(world.random.u64(..20_000)),
                life: None,
                saved: None,
                returns: world.now,
                disk: Vec::new(),
                read_limit: usize::MAX,
            }
        };
        let programs = (0..3).map(program).collect();
        let mut trial = Self {
            began: world.now,
            calm_until: world.now,
            world,
            programs,
            publishers: Vec::new(),
            is_mild,
        };
        trial.run(ms(500), |_| {});
        (0..2).for_each(|_| trial.add_publisher());
        trial.run(ms(500), |_| {});
        trial
    }

    fn add_publisher(&mut self) {
        let node = self.world.add(&with_history(if self.is_mild { 64 * KIB } else { 8 * KIB }));
        for topic in TOPICS {
            let count = self.world.random.usize(..2);
            self.world.register(node, topic, keeping(count));
        }
        self.publishers.push(node);
    }

    fn run(&mut self, time: Duration, mut act: impl FnMut(&mut Self)) {
        let end = self.world.now + time;
        while self.world.now < end {
            act(self);
            (0..3).for_each(|index| self.step(index));
            self.world.idle(self.world.step);
        }
    }

    fn step(&mut self, index: usize) {
        let (world, program) = (&mut self.world, &mut self.programs[index]);
        let now = Now { instant: world.now, time: program.epoch + (world.now - self.began) };
        if program.life.is_none() && now.instant >= program.returns {
            let node = world.add(&program.config);
            let start = match program.saved.as_ref().map(|text| text.parse::<Position>().unwrap()) {
                None => Start::Now,
                Some(position) if index == SUBSCRIBER => Start::At(position),
                Some(position) => Start::Restart(position),
            };
            let server = (index != SUBSCRIBER).then(|| Server::new(&mut world.nodes[node], now));
            let receiver =
                Receiver::new(&mut world.nodes[node], &program.checker.filter, start, now);
            program.life = Some(Life { node, receiver, server, complete: self.began });
        }
        let Some(life) = program.life.as_mut().filter(|life| world.is_running(life.node)) else {
            return;
        };
        let node = &mut world.nodes[life.node];
        let take = |entry: Entry| {
            if !matches!(&entry.delivery, Delivery::Gap(note) if !make::loss_of(note).is_gap()) {
                program.checker.check(&entry.delivery, &world.published, now.instant);
            }
            program.disk.push(entry);
        };
        if life.receiver.read(node, program.read_limit, now, take) {
            life.complete = now.instant;
        }
        if let Some(server) = &mut life.server {
            server.serve(node, &program.disk, (nanos(program.epoch), life.complete), now);
        }
    }

    fn act(&mut self) {
        let random = &mut self.world.random.fork();
        let slot = random.usize(..self.publishers.len());
        let (publisher, topic) = (self.publishers[slot], TOPICS[random.usize(..TOPICS.len())]);
        if self.world.is_running(publisher) {
            let len = if random.u8(..200) == 0 { 20 * KIB } else { random.usize(8..200) };
            self.world.publish(
                publisher,
                topic,
                if len > KIB { 1 } else { random.usize(..12) },
                len,
            );
        }
        let (index, pause) = (random.usize(..3), ms(random.u64(10..4000)));
        let may_strike =
            !self.is_mild || (index == SUBSCRIBER || self.world.now >= self.calm_until);
        let node = self.programs[index].life.as_ref().map(|life| life.node).filter(|_| may_strike);
        match (random.u32(..1000), node) {
            (0..12, Some(node)) => {
                let program = &mut self.programs[index];
                program.saved =
                    program.life.take().map(|life| life.receiver.0.position().to_string());
                program.returns = self.world.now + pause;
                self.world.crash(node);
            }
            (12..16, Some(node)) if !self.is_mild => self.world.isolate(node, 2 * pause),
            (16..20, Some(node)) => {
                self.world.cut(node, self.world.nodes[publisher].host, pause / 2)
            }
            (20..40, Some(_)) if index == SUBSCRIBER || !self.is_mild => {
                self.programs[index].read_limit = [0, 2, usize::MAX][random.usize(..3)];
                return;
            }
            (40..44, _) if self.world.is_running(publisher) => {
                if self.is_mild || random.bool() {
                    self.world.begin_close(publisher)
                } else {
                    self.world.crash(publisher)
                }
                self.publishers.remove(slot);
                return self.add_publisher();
            }
            _ => return,
        }
        if index != SUBSCRIBER {
            self.calm_until = self.world.now + pause + ms(7000);
        }
    }

    /// Lets all catch up, and checks that each has accounted for every message.
    fn settle(&mut self) {
        self.programs.iter_mut().for_each(|program| program.read_limit = usize::MAX);
        self.world.step = ms(25);
        self.run(ms(25_000), |_| {});
        for (index, program) in self.programs.iter().enumerate() {
            let is_running =
                |id| self.world.nodes.iter().any(|node| node.id == id && node.due.is_some());
            assert_eq!(
                program.checker.unaccounted(&self.world.published, is_running),
                None,
                "at program {index}"
            );
            assert!(
                program.life.as_ref().unwrap().receiver.0.is_live(),
                "program {index} is stalled"
            );
        }
    }
}

#[test]
fn nothing_is_lost_while_some_recorder_gets_everything() {
    for seed in seeds(16) {
        let mut trial = Trial::new(seed, true);
        trial.run(ms(15_000), Trial::act);
        trial.settle();
        for (index, Program { checker, .. }) in trial.programs.iter().enumerate() {
            let wanted = trial
                .world
                .published
                .iter()
                .filter(|((_, topic), _)| checker.filter.matches(topic));
            let (sum, total) = (checker.sum(|_| true), wanted.map(|(_, facts)| facts.len()).sum());
            assert_eq!((sum.delivered, sum.lost), (total, 0), "at program {index}");
        }
    }
}

#[test]
fn every_message_is_delivered_once_or_is_inside_a_gap() {
    let mut lost = 0;
    // In the last two, a recorder brings more of a publisher that has been given up, and loses it too.
    for seed in seeds(16).chain([196, 257].into_iter().filter(|_| seeds(16).count() > 1)) {
        let mut trial = Trial::new(seed, false);
        trial.run(ms(15_000), Trial::act);
        trial.settle();
        lost += trial.programs[SUBSCRIBER].checker.sum(|_| true).lost;
    }
    assert!(lost > 0 || seeds(16).count() < 16, "the troubles were too mild to lose anything");
}
