//! Publishers and subscribers that act at random, and the connections and the group between them.

use std::collections::{BTreeMap, VecDeque};
use std::task::Waker;
use std::time::{Duration, Instant};

use super::reader::{Published, Reader, publish};
use super::{Sent, ms};
use crate::intake::Intake;
use crate::outlet::{Destination, Outlet};
use crate::protocol::{BATCH, Batch, Request};
use crate::{NodeId, NodeOptions, NodeStats, TopicFilter, TopicOptions};

const PUBLISHERS: usize = 2;
const SUBSCRIBERS: usize = 2;
const TOPICS: [&str; 4] = ["a", "ab", "b/1", "b/2"];
const STEP: Duration = ms(2);

/// Chances are for each step.
#[derive(Clone)]
pub(super) struct Plan {
    pub(super) publisher: NodeOptions,
    pub(super) subscriber: NodeOptions,
    pub(super) topic: TopicOptions,
    pub(super) steps: usize,
    /// The size of most values is below this, and a share is too large for the subscribers.
    pub(super) size: usize,
    pub(super) oversized: f64,
    pub(super) breaks: f64,
    /// A reader takes a rest.
    pub(super) rests: f64,
    pub(super) registrations: f64,
    pub(super) subscriptions: f64,
    /// The share of its batches that the group loses, and its chance to stop or start again.
    pub(super) group_loss: f64,
    pub(super) group_outages: f64,
}

impl Default for Plan {
    fn default() -> Self {
        Self {
            publisher: NodeOptions::unnamed(),
            subscriber: NodeOptions { max_message_bytes: BATCH, ..NodeOptions::unnamed() },
            topic: TopicOptions::new(),
            steps: 1000,
            size: 200,
            oversized: 0.0,
            breaks: 0.0,
            rests: 0.0,
            registrations: 0.0,
            subscriptions: 0.0,
            group_loss: 0.0,
            group_outages: 0.0,
        }
    }
}

pub(super) struct Subscriber {
    intake: Intake,
    pub(super) readers: Vec<Reader>,
    rests_until: Instant,
    hears_group: bool,
    /// The group's batches, by their time of arrival.
    group: BTreeMap<(Instant, u64), Vec<u8>>,
}

/// Between one publisher and one subscriber. Each message has the time at which it was sent.
#[derive(Default)]
struct Line {
    down: VecDeque<(Instant, Vec<u8>)>,
    up: VecDeque<(Instant, Vec<u8>)>,
    latency: Duration,
    broken_until: Option<Instant>,
}

pub(super) struct World {
    seed: u64,
    plan: Plan,
    random: fastrand::Rng,
    now: Instant,
    /// Each with the time of its next tick.
    outlets: Vec<(Outlet<Sent>, Instant)>,
    pub(super) subscribers: Vec<Subscriber>,
    lines: [[Line; SUBSCRIBERS]; PUBLISHERS],
    pub(super) published: Published,
    /// The bytes that have gone by connections.
    pub(super) unicast: usize,
    /// While there is one, it gets each message that is delivered.
    pub(super) recording: Option<Vec<Vec<u8>>>,
}

fn id(index: usize) -> NodeId {
    NodeId(index as u64)
}

impl World {
    /// Each subscriber starts with a topic and a prefix, before anything is registered.
    pub(super) fn new(seed: u64, plan: &Plan) -> Self {
        let now = Instant::now();
        let outlet = |node| (Outlet::new(id(node), &plan.publisher, Sent::default()), now);
        let subscriber = |node| Subscriber {
            intake: Intake::new(id(node), &plan.subscriber, Waker::noop().clone()),
            readers: Vec::new(),
            rests_until: now,
            hears_group: true,
            group: BTreeMap::new(),
        };
        let keys = (0..PUBLISHERS as u64).flat_map(|node| TOPICS.map(|name| (node, name.into())));
        let mut world = Self {
            seed,
            plan: plan.clone(),
            random: fastrand::Rng::with_seed(seed),
            now,
            outlets: (0..PUBLISHERS).map(outlet).collect(),
            subscribers: (0..SUBSCRIBERS).map(subscriber).collect(),
            lines: Default::default(),
            published: keys.map(|key| (key, Vec::new())).collect(),
            unicast: 0,
            recording: None,
        };
        for node in 0..SUBSCRIBERS {
            world.toggle(node, TOPICS[node % 2].into());
            world.toggle(node, TopicFilter::prefix("b/"));
        }
        world.lines.as_flattened_mut().iter_mut().for_each(|line| line.broken_until = Some(now));
        world.idle(ms(100));
        for (outlet, _) in &mut world.outlets {
            for topic in TOPICS {
                outlet.register(topic, Some(plan.topic.clone()), world.now).unwrap();
            }
        }
        world
    }

    /// Acts by the plan, and then lets everything arrive.
    pub(super) fn run(&mut self) {
        for _ in 0..self.plan.steps {
            self.disturb();
            self.publish();
            self.step();
        }
        self.idle(ms(3000));
    }

    pub(super) fn idle(&mut self, time: Duration) {
        (0..time.div_duration_f64(STEP) as usize).for_each(|_| self.step());
    }

    /// Subscribes, or ends the subscription if there is one.
    pub(super) fn toggle(&mut self, node: usize, filter: TopicFilter) {
        let Subscriber { intake, readers, .. } = &mut self.subscribers[node];
        Reader::toggle(readers, filter, intake, &self.published, self.now);
    }

    /// The sums over all nodes of what is unconfirmed, received, and received by the group.
    pub(super) fn totals(&self) -> [u64; 3] {
        let mut totals = [0; 3];
        for ((outlet, _), subscriber) in self.outlets.iter().zip(&self.subscribers) {
            let mut stats = NodeStats::default();
            outlet.count(&mut stats);
            subscriber.intake.count(&mut stats);
            let counts = [stats.unconfirmed, stats.received, stats.received_by_multicast];
            totals.iter_mut().zip(counts).for_each(|(total, count)| *total += count);
        }
        totals
    }

    fn disturb(&mut self) {
        let (publisher, node) = (self.random.usize(..PUBLISHERS), self.random.usize(..SUBSCRIBERS));
        let (topic, later) =
            (TOPICS[self.random.usize(..4)], self.now + ms(self.random.u64(..600)));
        if self.random.f64() < self.plan.breaks {
            let line = &mut self.lines[publisher][node];
            (line.up, line.down, line.broken_until) =
                (VecDeque::new(), VecDeque::new(), Some(later));
            self.outlets[publisher].0.disconnect(id(node), self.now);
            match self.random.bool() {
                true => self.subscribers[node].intake.disconnect(id(publisher)),
                false => self.subscribers[node].intake.release(id(publisher), true),
            }
        }
        if self.random.f64() < self.plan.rests {
            self.subscribers[node].rests_until = later;
        }
        if self.random.f64() < self.plan.group_outages {
            self.subscribers[node].hears_group ^= true;
        }
        if self.random.f64() < self.plan.subscriptions {
            self.toggle(node, topic.into());
        }
        if self.random.f64() < self.plan.registrations {
            let outlet = &mut self.outlets[publisher].0;
            outlet.unregister(topic, self.now).unwrap();
            outlet.register(topic, Some(self.plan.topic.clone()), self.now).unwrap();
        }
    }

    fn publish(&mut self) {
        let (node, topic) = (self.random.usize(..PUBLISHERS), TOPICS[self.random.usize(..4)]);
        let (outlet, key) = (&mut self.outlets[node].0, (node as u64, topic.into()));
        let sizes = self.published.get_mut(&key).unwrap();
        for _ in 0..self.random.usize(..8) {
            let is_oversized = self.random.f64() < self.plan.oversized;
            let len = if is_oversized { BATCH + 1 } else { self.random.usize(8..self.plan.size) };
            publish(outlet, &key, sizes, len, self.now);
        }
        outlet.flush(self.now);
    }

    fn step(&mut self) {
        self.now += STEP;
        for publisher in 0..PUBLISHERS {
            (0..SUBSCRIBERS).for_each(|node| self.carry(publisher, node));
            self.send(publisher);
        }
        (0..SUBSCRIBERS).for_each(|node| self.serve(node));
    }

    fn carry(&mut self, publisher: usize, node: usize) {
        let (line, now) = (&mut self.lines[publisher][node], self.now);
        let (outlet, intake) = (&mut self.outlets[publisher].0, &mut self.subscribers[node].intake);
        if line.broken_until.take_if(|until| *until <= now).is_some() {
            line.latency = ms(self.random.u64(..30));
            intake.connect(id(publisher));
        }
        let latency = line.latency;
        let has_come = |(sent, _): &mut (Instant, _)| *sent + latency <= now;
        while let Some((sent, message)) = line.up.pop_front_if(has_come) {
            outlet.handle(id(node), Request::parse(&message).unwrap(), sent, now);
            self.recording.iter_mut().for_each(|all| all.push(message.clone()));
        }
        while let Some((_, message)) = line.down.pop_front_if(has_come) {
            let batch = Batch::parse(&message).unwrap();
            assert!(intake.handle(batch, now));
            self.recording.iter_mut().for_each(|all| all.push(message.clone()));
        }
    }

    fn send(&mut self, publisher: usize) {
        let (outlet, tick) = &mut self.outlets[publisher];
        if self.now >= *tick {
            outlet.tick(self.now);
            *tick = self.now + outlet.period();
        }
        for (to, message) in outlet.wire().0.drain(..) {
            if let Destination::Node(node) = to {
                let line = &mut self.lines[publisher][node.0 as usize];
                self.unicast += message.len();
                line.down.extend(line.broken_until.is_none().then_some((self.now, message)));
                continue;
            }
            // A socket drops what is too large for it.
            let fits = message.len() <= BATCH + 12;
            for subscriber in &mut self.subscribers {
                if fits && subscriber.hears_group && self.random.f64() >= self.plan.group_loss {
                    let is_late = self.random.f64() < self.plan.group_loss;
                    let due = self.now + ms(if is_late { self.random.u64(..800) } else { 0 });
                    let order = subscriber.group.range((due, 0)..(due, u64::MAX)).count() as u64;
                    subscriber.group.insert((due, order), message.clone());
                }
            }
        }
    }

    fn serve(&mut self, node: usize) {
        let (subscriber, now) = (&mut self.subscribers[node], self.now);
        while let Some(entry) = subscriber.group.first_entry().filter(|entry| entry.key().0 <= now)
        {
            assert!(subscriber.intake.handle(Batch::parse(&entry.remove()).unwrap(), now));
        }
        for reader in subscriber.readers.iter_mut().filter(|_| now >= subscriber.rests_until) {
            reader.read(self.random.usize(..50), &self.published);
        }
        let mut say = |publisher: NodeId, request: Request| {
            self.lines[publisher.0 as usize][node].up.push_back((now, request.body()));
        };
        subscriber.intake.tell(true, || (Duration::ZERO, now), &mut say);
        subscriber.intake.speak(now, say);
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the seed was {}", self.seed);
        }
    }
}
