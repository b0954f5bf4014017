//! Worker groups under every trouble: each message is finished or lies in a gap, and all copies of it but one are marked.

use std::collections::BTreeMap;
use std::task::Poll;
use std::time::{Duration, Instant};

use fanwire_node_proto::bus::WorkerId;
use fanwire_node_proto::delivery::Delivery;
use fanwire_node_proto::{Config, NodeId, Policy, TopicFilter, TopicOptions};

use super::troubles::Troubles;
use super::world::World;
use super::{KIB, MIB, ROOMY, ms, options, seeds};

/// The first two nodes publish. All but the first have a worker, and the last of those is never killed.
const NODES: usize = 5;
const TOPICS: [&str; 2] = ["jobs.a", "jobs.b"];

type MessageId = (NodeId, String, u64);

struct Worker {
    node: usize,
    id: WorkerId,
    /// How long each of its jobs takes.
    pace: Duration,
    /// The job that it is doing, and until when.
    current: Option<(Delivery, Instant)>,
    finished: usize,
}

/// What a group's programs have seen.
#[derive(Default)]
struct Group {
    workers: Vec<Worker>,
    /// For each message, how often it has come unmarked and marked, and whether it has been finished.
    messages: BTreeMap<MessageId, (u32, u32, bool)>,
    /// For each publisher, the messages in finished gaps, and whether any of those was open.
    gaps: BTreeMap<NodeId, (u64, bool)>,
}

impl Group {
    fn join(&mut self, world: &mut World, node: usize, filter: &TopicFilter, pace: Duration) {
        if let Ok(id) = world.on_bus(node, |bus, _, now| bus.add_worker("crew", filter, now)) {
            self.workers.push(Worker { node, id, pace, current: None, finished: 0 });
        }
    }

    fn leave(&mut self, world: &mut World, index: usize) {
        let Worker { node, id, .. } = self.workers.remove(index);
        world.on_bus(node, |bus, _, now| bus.remove_worker(id, now));
    }

    fn work(&mut self, world: &mut World) {
        for worker in &mut self.workers {
            while world.is_running(worker.node)
                && worker.current.as_ref().is_none_or(|(_, until)| *until <= world.now)
            {
                match worker.current.take() {
                    Some((Delivery::Message(it), _)) => {
                        self.messages
                            .get_mut(&(it.publisher(), it.topic().into(), it.sequence()))
                            .unwrap()
                            .2 = true;
                        worker.finished += 1;
                    }
                    Some((Delivery::Gap(gap), _)) => {
                        let (lost, is_open) = self.gaps.entry(gap.publisher()).or_default();
                        (*lost, *is_open) = (*lost + gap.lost(), *is_open || gap.is_open());
                    }
                    None => {}
                }
                let Poll::Ready(Some(job)) =
                    world.on_bus(worker.node, |bus, _, now| bus.poll_job(worker.id, None, now))
                else {
                    break;
                };
                if let Delivery::Message(it) = &job {
                    let (key, index) =
                        ((it.publisher(), it.topic().to_owned()), it.sequence() as usize);
                    assert!(
                        it.value()
                            == super::oracle::value(&key, index, world.published[&key][index].len)
                    );
                    let (unmarked, marked, _) =
                        self.messages.entry((key.0, key.1, it.sequence())).or_default();
                    *(if it.is_redelivered() { marked } else { &mut *unmarked }) += 1;
                    assert!(*unmarked <= 1, "{it:?} has come twice with no mark");
                }
                worker.current = Some((job, world.now + worker.pace));
            }
        }
    }

    /// Returns how many of a publisher's messages nobody has finished.
    fn unfinished(&self, world: &World, publisher: NodeId) -> u64 {
        let published = world
            .published
            .iter()
            .filter(|(key, _)| key.0 == publisher)
            .map(|(_, facts)| facts.len())
            .sum::<usize>();
        (published - self.messages.iter().filter(|(id, it)| id.0 == publisher && it.2).count())
            as u64
    }

    fn accounts_for(&self, world: &World, publisher: NodeId) -> bool {
        let (lost, is_open) = self.gaps.get(&publisher).copied().unwrap_or_default();
        is_open || self.unfinished(world, publisher) <= lost
    }

    #[track_caller]
    fn run_until(&mut self, world: &mut World, is_so: impl Fn(&Self, &mut World) -> bool) {
        let start = world.now;
        while !is_so(self, world) {
            let unfinished =
                Vec::from_iter(world.nodes.iter().map(|node| self.unfinished(world, node.id)));
            assert!(
                world.now < start + ms(300_000),
                "{unfinished:?} are unfinished, with the gaps {:?}",
                self.gaps
            );
            self.work(world);
            world.idle(world.step);
        }
    }
}

fn trial(seed: u64) {
    let (mut world, mut troubles) = Troubles::cluster(seed, NODES);
    let (world, random, mut group) =
        (&mut world, &mut fastrand::Rng::with_seed(seed + 1), Group::default());
    let filters = [TopicFilter::pattern("jobs.*"), TopicFilter::prefix("jobs"), TOPICS[0].into()];
    let pace = |random: &mut fastrand::Rng| ms([0, 0, 50, 400][random.usize(..4)]);
    group.join(world, NODES - 1, &filters[0], pace(random));
    for node in 1..NODES - 1 {
        group.join(world, node, &filters[random.usize(..3)], pace(random));
    }
    // The workers have subscribed, but nobody has met anybody yet.
    for (node, topic) in (0..2).flat_map(|node| TOPICS.map(|topic| (node, topic))) {
        world.register(node, topic, TopicOptions::new());
        world.publish(node, topic, 2, 20);
    }
    group.run_until(world, |_, world| {
        (0..2).all(|node| world.nodes[node].publisher.subscribers(TOPICS[0]).unwrap() == NODES - 1)
    });
    let (mut is_closing, mut has_left) = (false, false);
    for _ in 0..random.usize(20..200) {
        let (node, topic) = (random.usize(..NODES - 1), TOPICS[random.usize(..2)]);
        match (node, random.u8(..100)) {
            _ if !world.is_running(node) || (node == 0 && is_closing) => {}
            (0, 0..3) => {
                is_closing = true;
                world.begin_close(node);
            }
            (..2, 3..6) => _ = world.publish(node, topic, 1, random.usize(16_000..60_000)),
            (..2, _) => _ = world.publish(node, topic, random.usize(1..6), random.usize(8..600)),
            // What a closed publisher has handed over is lost with its worker.
            (_, 0..10) if !is_closing => {
                match group.workers.iter().position(|worker| worker.node == node) {
                    Some(index) => {
                        group.leave(world, index);
                        has_left = true;
                    }
                    None => group.join(world, node, &filters[random.usize(..3)], pace(random)),
                }
            }
            _ => {}
        }
        troubles.disturb(world, if is_closing { 1..1 } else { 0..NODES - 1 });
        group.work(world);
        world.idle(world.step);
    }
    let ids = [0, 1].map(|node| world.nodes[node].id);
    group.run_until(world, |group, world| {
        let is_confirmed = |world: &mut World, node: usize| {
            world.nodes[node].due.is_none() || world.stats(node).unconfirmed == 0
        };
        ids.iter().all(|&id| group.accounts_for(world, id))
            && (0..2).all(|node: usize| is_confirmed(world, node))
    });
    if troubles.has_struck() {
        return;
    }
    let may_lose = troubles.config.policy != Policy::Block && troubles.config.history_bytes < MIB;
    for id in ids.into_iter().skip(is_closing.into()) {
        let (lost, is_open) = group.gaps.get(&id).copied().unwrap_or_default();
        assert!(!is_open && (lost == 0 || may_lose), "a needless gap");
        assert!(has_left || lost == group.unfinished(world, id));
    }
    assert!(
        has_left || is_closing || group.messages.values().all(|&(_, marked, _)| marked == 0),
        "a needless second delivery"
    );
}

#[test]
fn each_message_is_finished_by_one_worker_or_lies_in_a_gap() {
    seeds(150).for_each(trial);
}

/// A publisher, and a worker of each pace, all of whom have met.
fn crew(brokers: usize, config: &Config, paces: &[u64]) -> (World, Group) {
    let (mut world, mut group) = (World::new(1, brokers, ROOMY), Group::default());
    world.publisher(config, TOPICS[0]);
    for &pace in paces {
        let node = world.add(config);
        group.join(&mut world, node, &TOPICS[0].into(), ms(pace));
    }
    group.run_until(&mut world, |_, world| {
        world.nodes[0].publisher.subscribers(TOPICS[0]).unwrap() == paces.len()
    });
    (world, group)
}

fn finish_all(world: &mut World, group: &mut Group) -> Duration {
    let start = world.now;
    group.run_until(world, |group, world| group.unfinished(world, world.nodes[0].id) == 0);
    world.now - start
}

#[test]
fn a_slow_worker_gets_only_what_it_has_room_for() {
    for brokers in 0..2 {
        let (mut world, mut group) = crew(brokers, &options(), &[10, 10, 1000]);
        world.publish(0, TOPICS[0], 400, 20);
        assert!(finish_all(&mut world, &mut group) < ms(3100));
        assert!(
            group.workers[2].finished <= 3
                && group.workers[0].finished.abs_diff(group.workers[1].finished) < 10
        );
    }
}

#[test]
fn the_jobs_behind_a_long_one_go_to_an_idle_worker_unmarked() {
    let (mut world, mut group) = crew(0, &options(), &[0, 0]);
    world.publish(0, TOPICS[0], 2000, 20);
    finish_all(&mut world, &mut group);
    group.workers[0].pace = ms(10_000);
    world.publish(0, TOPICS[0], 500, 20);
    let start = world.now;
    group.run_until(&mut world, |group, world| group.unfinished(world, world.nodes[0].id) == 1);
    assert!(
        world.now < start + ms(200) && group.messages.values().all(|&(_, marked, _)| marked == 0)
    );
}

#[test]
fn a_closing_publisher_hands_over_its_jobs_and_their_loss_is_not_silent() {
    let (mut world, mut group) = crew(0, &options(), &[5000, 5000]);
    world.publish(0, TOPICS[0], 10, 20);
    world.begin_close(0);
    group.run_until(&mut world, |_, world| world.nodes[0].closed.is_some());
    assert_eq!(
        (
            world.nodes[0].closed.as_ref().unwrap().unconfirmed,
            group.unfinished(&world, world.nodes[0].id)
        ),
        (10, 10)
    );
    // One worker dies with its share, and the other has a gap for that.
    let (publisher, doomed) = (world.nodes[0].id, group.workers[0].node);
    world.crash(doomed);
    group.run_until(&mut world, |group, _| group.gaps.contains_key(&publisher));
    assert_eq!((group.unfinished(&world, publisher), group.gaps[&publisher]), (5, (0, true)));
}

#[test]
fn a_group_with_no_worker_keeps_its_messages_for_the_history_time_and_then_has_a_gap() {
    for (pause, lost) in [(ms(30_000), None), (ms(70_000), Some(&(10, false)))] {
        let (mut world, mut group) = crew(0, &options(), &[0]);
        let id = world.nodes[0].id;
        world.crash(1);
        world.publish(0, TOPICS[0], 10, 20);
        world.idle(pause);
        let node = world.add(&options());
        group.join(&mut world, node, &TOPICS[0].into(), ms(0));
        group.run_until(&mut world, |group, world| group.accounts_for(world, id));
        assert_eq!(group.gaps.get(&id), lost);
    }
}

#[test]
fn a_blocking_publisher_waits_for_its_workers_and_loses_nothing() {
    let (mut world, mut group) = crew(0, &super::blocking(64 * KIB), &[2, 2]);
    let (mut published, mut has_waited, start) = (0, false, world.now);
    while published < 30_000 {
        assert!(
            world.now < start + ms(120_000),
            "the publisher is stuck after {published} messages"
        );
        let taken = world.publish(0, TOPICS[0], 100, 8);
        (published, has_waited) = (published + taken, has_waited || taken < 100);
        group.work(&mut world);
        world.idle(world.step);
    }
    finish_all(&mut world, &mut group);
    assert!(has_waited && group.gaps.is_empty());
}

#[test]
fn a_new_group_starts_when_its_first_worker_subscribes() {
    let (mut world, mut group) = crew(0, &options(), &[]);
    let node = world.add(&options());
    world.idle(ms(1000));
    world.publish(0, TOPICS[0], 5, 20);
    world.idle(ms(30));
    group.join(&mut world, node, &TOPICS[0].into(), ms(0));
    world.publish(0, TOPICS[0], 5, 20);
    group.run_until(&mut world, |_, world| {
        world.stats(0).unconfirmed == 0
            && world.nodes[0].publisher.subscribers(TOPICS[0]).unwrap() == 1
    });
    assert!(group.messages.keys().map(|id| id.2).eq(5..10));
}

#[test]
fn a_worker_gets_an_open_gap_for_a_publisher_that_it_never_met() {
    for (brokers, topic) in itertools::iproduct!([0, 1], TOPICS) {
        let (mut world, mut group) = (World::new(0, brokers, ROOMY), Group::default());
        let (node, _witness) = (world.add(&options()), world.add(&options()));
        group.join(&mut world, node, &TOPICS[0].into(), ms(0));
        world.idle(ms(1000));
        world.freeze(world.nodes[node].host, ms(20_000));
        world.idle(ms(10_000));
        let publisher = world.publisher(&options(), topic);
        world.cut(node, world.nodes[publisher].host, ms(60_000));
        world.publish(publisher, topic, 5, 20);
        world.close(publisher);
        world.idle(ms(30_000));
        group.work(&mut world);
        let expected = (topic == TOPICS[0]).then_some((world.nodes[publisher].id, (0, true)));
        assert_eq!(group.gaps, BTreeMap::from_iter(expected), "{brokers} brokers, {topic}");
    }
}

#[test]
fn a_worker_gets_an_open_gap_for_a_plain_message_with_no_topic() {
    let (mut world, mut group) = (World::new(0, 1, ROOMY), Group::default());
    let node = world.add(&options());
    group.join(&mut world, node, &TopicFilter::prefix("jobs"), ms(0));
    world.idle(ms(1000));
    let switch = &mut world.brokers[0].switch;
    assert!(switch.on_nameless_message("jobs."));
    switch.flush(world.now);
    world.idle(ms(1000));
    group.work(&mut world);
    assert_eq!(Vec::from_iter(group.gaps.into_values()), [(0, true)]);
}
