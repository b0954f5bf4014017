//! Nodes and brokers on one network, and what a test can do to them. With no broker, the nodes form
//! a mesh.

use std::cell::{RefCell, RefMut};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use fanwire_netem::{Arrival, Host, Network};

use super::broker::Broker;
use super::node::{Dialer, Node, Place, Sent, Surroundings};
use super::oracle::{Checker, Fact, Key, Published, Tally, value};
use super::{KIB, ms};
use fanwire_broker::switch::Limits;
use fanwire_node_proto::bus::{self, Bus};
use fanwire_node_proto::make::node_id;
use fanwire_node_proto::{
    Config, NodeStats, Now, Publisher, QueueConfig, TopicFilter, TopicOptions,
};

pub(super) struct World {
    seed: u64,
    pub(super) random: fastrand::Rng,
    pub(super) now: Instant,
    created: Instant,
    /// The simulated programs act this often.
    pub(super) step: Duration,
    pub(super) network: Rc<RefCell<Network>>,
    limits: Limits,
    /// The brokers have the first hosts of the network, and the nodes have the hosts after those.
    pub(super) brokers: Vec<Broker>,
    pub(super) nodes: Vec<Node>,
    pub(super) published: Published,
    /// The registered topics, each with its registration and its next number.
    registered: BTreeMap<Key, (u64, u64)>,
    /// The nodes that the multicast group does not reach.
    pub(super) deaf: Vec<usize>,
    /// While this is set, it collects each message that arrives on a connection.
    pub(super) recording: Option<Vec<Vec<u8>>>,
}

impl World {
    pub(super) fn new(seed: u64, brokers: usize, limits: Limits) -> Self {
        let now = Instant::now();
        let mut random = fastrand::Rng::with_seed(seed);
        let network = Rc::new(RefCell::new(Network::new(seed, now)));
        let broker = |_| {
            let host = network.borrow_mut().add_host();
            Broker::new(random.u64(..), limits, &network, host, now)
        };
        let brokers = (0..brokers).map(broker).collect();
        Self {
            seed,
            random,
            now,
            created: now,
            step: ms(2),
            network,
            limits,
            brokers,
            nodes: Default::default(),
            published: Default::default(),
            registered: Default::default(),
            deaf: Default::default(),
            recording: None,
        }
    }

    pub(super) fn add(&mut self, config: &Config) -> usize {
        let config = Config { uses_brokers: !self.brokers.is_empty(), ..config.clone() };
        let host = self.network.borrow_mut().add_host();
        let mut node = Node::new(node_id(self.random.u64(..)), &config, host, self.now);
        node.dialers.extend(self.brokers.iter().map(|broker| Dialer::new(broker.host, self.now)));
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    pub(super) fn publisher(&mut self, config: &Config, topic: &str) -> usize {
        let node = self.add(config);
        self.register(node, topic, TopicOptions::new());
        node
    }

    pub(super) fn subscriber(&mut self, config: &Config, prefix: &str) -> usize {
        let node = self.add(config);
        self.toggle(node, TopicFilter::prefix(prefix));
        node
    }

    pub(super) fn link(&self, node: usize) -> RefMut<'_, Host> {
        RefMut::map(self.network.borrow_mut(), |network| network.host(self.nodes[node].host))
    }

    /// Whether a node's program can act now.
    pub(super) fn is_running(&self, node: usize) -> bool {
        self.nodes[node].due.is_some()
            && self.network.borrow().frozen_until(self.nodes[node].host).is_none()
    }

    pub(super) fn register(&mut self, node: usize, topic: &str, options: TopicOptions) {
        let node = &mut self.nodes[node];
        let registration =
            node.publisher.register(topic, Some(options), self.now).unwrap().registration();
        self.registered.entry((node.id, topic.into())).or_insert((registration, 0));
        node.publisher.flush(self.now);
        node.core.on_offers_changed();
        node.wake(self.now);
    }

    pub(super) fn unregister(&mut self, node: usize, topic: &str) {
        let node = &mut self.nodes[node];
        node.publisher.unregister(topic, self.now).unwrap();
        self.registered.remove(&(node.id, topic.into()));
        node.core.on_offers_changed();
        node.wake(self.now);
    }

    /// Subscribes, or ends the subscription if there is one.
    pub(super) fn toggle(&mut self, node: usize, filter: TopicFilter) {
        match self.nodes[node].checkers.iter().position(|checker| checker.filter == filter) {
            Some(place) => drop(self.nodes[node].checkers.remove(place)),
            None => self.subscribe(node, filter, self.nodes[node].core.queue_config()),
        }
        self.nodes[node].wake(self.now);
    }

    pub(super) fn subscribe(&mut self, node: usize, filter: TopicFilter, queue: QueueConfig) {
        let node = &mut self.nodes[node];
        node.publisher.flush(self.now);
        let reader = node.core.add_queue(&filter, queue, self.now).unwrap();
        let mut checker = Checker::new(filter, reader, &self.published);
        for (&member, record) in node.members.iter() {
            checker.learn(member, record);
        }
        node.checkers.push(checker);
        node.wake(self.now);
    }

    /// Publishes up to `count` values and flushes. Returns how many the history has taken.
    pub(super) fn publish(&mut self, node: usize, topic: &str, count: usize, len: usize) -> usize {
        self.publish_mixed(node, (0..count).map(|_| (topic, len)))
    }

    /// Publishes a value of each topic and size until one is refused, and flushes. Returns how many
    /// were taken.
    pub(super) fn publish_mixed<'a>(
        &mut self,
        node: usize,
        values: impl IntoIterator<Item = (&'a str, usize)>,
    ) -> usize {
        let node = &mut self.nodes[node];
        let at = self.now;
        // No two nodes' wall clocks agree, and each jumps backwards now and then.
        let time = SystemTime::UNIX_EPOCH
            + Duration::from_nanos(u64::from(node.id) >> 4)
            + ms((at - self.created).as_millis() as u64 % 700);
        let mut take = |&(topic, len): &(&str, usize)| {
            let key = (node.id, topic.into());
            let facts = self.published.entry(key.clone()).or_default();
            let (registration, sequence) = self.registered[&key];
            let value = value(&key, facts.len(), len);
            let publisher = &mut node.publisher;
            if !publisher.try_append(topic, &value)
                && !publisher.append(topic, &value, Now { instant: at, time }).unwrap()
            {
                return false;
            }
            facts.push(Fact { len, registration, sequence, at, time });
            self.registered.insert(key, (registration, sequence + 1));
            true
        };
        let taken = values.into_iter().take_while(|it| take(it)).count();
        node.publisher.flush(at);
        node.wake(at);
        taken
    }

    /// Makes a call on a node's bus, and sends its letters as a program's thread does.
    pub(super) fn on_bus<T>(
        &mut self,
        node: usize,
        call: impl FnOnce(&Bus, &mut Publisher<Sent>, Instant) -> T,
    ) -> T {
        let (node, now) = (&mut self.nodes[node], self.now);
        let outcome = call(node.core.bus(), &mut node.publisher, now);
        if node.core.bus().has_chunks()
            && node.core.bus().send(&mut node.publisher, now) != bus::Sent::Nothing
        {
            node.publisher.flush(now);
            node.wake(now);
        }
        if node.is_woken() {
            node.wake(now);
        }
        outcome
    }

    /// Starts closing a node, and runs until it has.
    pub(super) fn close(&mut self, node: usize) -> NodeStats {
        self.begin_close(node);
        self.until("the node has closed", |world| world.nodes[node].closed.is_some());
        self.nodes[node].closed.clone().unwrap()
    }

    pub(super) fn begin_close(&mut self, node: usize) {
        let Node { core, publisher, .. } = &mut self.nodes[node];
        core.close(publisher, self.now);
        self.nodes[node].wake(self.now);
    }

    pub(super) fn crash(&mut self, node: usize) {
        self.nodes[node].due = None;
        self.network.borrow_mut().kill(self.nodes[node].host);
    }

    /// Kills a broker. Another starts on its host after `time`.
    pub(super) fn kill(&mut self, broker: usize, time: Duration) {
        self.network.borrow_mut().kill(broker);
        self.brokers[broker] =
            Broker::new(self.random.u64(..), self.limits, &self.network, broker, self.now + time);
    }

    pub(super) fn freeze(&mut self, host: usize, time: Duration) {
        self.network.borrow_mut().freeze(host, time);
    }

    /// Cuts a node off from another host for a time, and resets the connections between them.
    pub(super) fn cut(&mut self, node: usize, host: usize, time: Duration) {
        let mut network = self.network.borrow_mut();
        let own = self.nodes[node].host;
        let theirs = network.streams_of(host);
        for stream in network
            .streams_of(own)
            .into_iter()
            .filter(|stream| own != host && theirs.contains(stream))
        {
            network.reset(stream);
        }
        if own != host {
            network.cut(own, host, time);
        }
    }

    /// Cuts a node off from all other hosts for a time. Its connections are not told.
    pub(super) fn isolate(&mut self, node: usize, time: Duration) {
        let own = self.nodes[node].host;
        for host in (0..self.brokers.len() + self.nodes.len()).filter(|&host| host != own) {
            self.network.borrow_mut().cut(own, host, time);
        }
    }

    /// Makes a node's connections to other hosts drop everything silently. New connections work.
    pub(super) fn swallow_connections(&mut self, node: usize) {
        let mut network = self.network.borrow_mut();
        for it in network.streams_of(self.nodes[node].host) {
            network.swallow(it);
        }
    }

    pub(super) fn change_address(&mut self, node: usize) {
        self.swallow_connections(node);
        self.nodes[node].change_address(self.now);
    }

    /// Fills a node's downlink with other traffic for this long.
    pub(super) fn congest(&mut self, node: usize, time: Duration) {
        self.link(node).down.occupy(self.now, time);
    }

    /// Whether a node has all kept values. Asking tells the node that its program is waiting for
    /// them.
    pub(super) fn has_snapshot(&mut self, node: usize) -> bool {
        self.nodes[node].wake(self.now);
        self.nodes[node].core.has_snapshot(self.now).unwrap()
    }

    /// Returns when a node last published on its present registration of a topic.
    pub(super) fn last_kept(&self, node: usize, topic: &str) -> Option<Instant> {
        let key = (self.nodes[node].id, topic.into());
        self.registered.get(&key).filter(|&&(_, next)| next > 0)?;
        self.published[&key].last().map(|fact| fact.at)
    }

    /// Runs for a time, and lets the programs `act` before each step.
    pub(super) fn run(&mut self, time: Duration, mut act: impl FnMut(&mut Self)) {
        for _ in 0..time.div_duration_f64(self.step) as usize {
            act(self);
            self.step();
        }
    }

    pub(super) fn idle(&mut self, time: Duration) {
        self.run(time, |_| {});
    }

    #[track_caller]
    pub(super) fn until(&mut self, what: &str, is_so: impl Fn(&mut Self) -> bool) {
        let start = self.now;
        while !is_so(self) {
            assert!(self.now < start + ms(120_000), "it has not happened that {what}");
            self.step();
        }
    }

    /// Runs until every message of a running or known publisher is accounted for, and all is
    /// confirmed.
    #[track_caller]
    pub(super) fn settle(&mut self) {
        for node in self.nodes.iter_mut() {
            node.read_limit = usize::MAX;
        }
        let start = self.now;
        while let Some(open) = self.unsettled() {
            let stats = |world: &mut Self| {
                Vec::from_iter((0..world.nodes.len()).map(|node| world.stats(node)))
            };
            assert!(self.now < start + ms(120_000), "{open}, with {:?}", stats(self));
            self.idle(ms(50).max(4 * self.step));
        }
    }

    /// Closes all nodes, and checks that the brokers then hold nothing of them.
    pub(super) fn vacate(&mut self) {
        for node in 0..self.nodes.len() {
            self.begin_close(node);
        }
        self.until("the brokers are vacant", |world| {
            world.nodes.iter().all(|node| node.due.is_none())
                && world.brokers.iter().all(|it| it.switch.is_vacant())
        });
    }

    pub(super) fn stats(&mut self, node: usize) -> NodeStats {
        let Node { core, publisher, .. } = &mut self.nodes[node];
        let stats = core.stats(publisher, self.now);
        self.nodes[node].wake(self.now);
        stats
    }

    /// Returns the number of messages that all nodes have published.
    pub(super) fn total(&self) -> usize {
        self.published.values().map(Vec::len).sum()
    }

    /// Returns the numbers of messages that a node's programs have received, and that their gaps
    /// have reported lost.
    pub(super) fn tally(&self, node: usize) -> (usize, usize) {
        let sum = self.sum(node, "");
        (sum.delivered, sum.lost)
    }

    /// Adds up a node's tallies of the topics with a prefix.
    pub(super) fn sum(&self, node: usize, prefix: &str) -> Tally {
        let sums =
            self.nodes[node].checkers.iter().map(|it| it.sum(|key| key.1.starts_with(prefix)));
        sums.fold(Tally::default(), |sum, other| sum.plus(&other))
    }

    /// Returns the most bytes that have waited for one node at a broker.
    pub(super) fn peak(&mut self) -> usize {
        self.brokers.iter_mut().map(|broker| broker.switch.ports().peak).max().unwrap_or(0)
    }

    /// Returns the troubles that the brokers have reported.
    pub(super) fn troubles(&self) -> Vec<&String> {
        self.brokers.iter().flat_map(|broker| &broker.troubles).collect()
    }

    /// Returns the broker to which a node has sent the most.
    pub(super) fn busiest(&self, node: usize) -> usize {
        (0..self.brokers.len()).max_by_key(|&broker| self.nodes[node].sent[broker]).unwrap()
    }

    fn unsettled(&mut self) -> Option<String> {
        let running =
            Vec::from_iter((0..self.nodes.len()).filter(|&node| self.nodes[node].due.is_some()));
        let is_running = |id| running.iter().any(|&node| self.nodes[node].id == id);
        for &node in &running {
            let mut checkers = self.nodes[node].checkers.iter();
            if let Some(open) =
                checkers.find_map(|checker| checker.unaccounted(&self.published, is_running))
            {
                return Some(format!("at node {node}, {open}"));
            }
        }
        let mut stats = running.into_iter().map(|node| (node, self.stats(node)));
        stats
            .find(|(_, it)| it.unconfirmed > 0)
            .map(|(node, stats)| format!("node {node} has {stats:?}"))
    }

    fn step(&mut self) {
        let end = self.now + self.step;
        for index in (0..self.nodes.len()).filter(|&node| self.is_running(node)).collect::<Vec<_>>()
        {
            let node = &mut self.nodes[index];
            node.publisher.transport().group_room = 64 * KIB;
            if node.publisher.waits_for_group() {
                node.publisher.flush(self.now);
                node.wake(self.now);
            }
        }
        loop {
            self.deliver();
            let network = self.network.borrow();
            let thawed = |host, due: Option<Instant>| {
                due.map(|due| network.frozen_until(host).map_or(due, |it| it.max(due)))
            };
            let nodes = self.nodes.iter().filter_map(|node| thawed(node.host, node.due));
            let brokers = self.brokers.iter().filter_map(|broker| thawed(broker.host, broker.due));
            let next = nodes
                .chain(brokers)
                .chain(network.next_arrival())
                .min()
                .filter(|&next| next <= end);
            drop(network);
            self.now = next.unwrap_or(end).max(self.now);
            self.network.borrow_mut().advance(self.now);
            if next.is_none() {
                break;
            }
        }
        for node in &mut self.nodes {
            if self.network.borrow().frozen_until(node.host).is_none() {
                for it in node.checkers.iter_mut() {
                    it.read(node.read_limit, &self.published, self.now);
                }
            }
            if node.is_woken() {
                node.wake(self.now);
            }
        }
    }

    /// Hands out all that has arrived, and gives a turn to everyone who is due.
    fn deliver(&mut self) {
        let now = self.now;
        let network = Rc::clone(&self.network);
        for (host, arrival) in std::iter::from_fn(|| network.borrow_mut().poll()) {
            if let (Some(recording), Arrival::Message(.., message)) =
                (&mut self.recording, &arrival)
            {
                recording.push(message.clone());
            }
            match host.checked_sub(self.brokers.len()) {
                Some(node) => {
                    if let Some(node) = self.nodes.get_mut(node) {
                        node.take(arrival, now);
                    }
                }
                None => self.brokers[host].take(arrival, now),
            }
        }
        let is_due = |host, due: Option<Instant>| {
            due.is_some_and(|due| due <= now) && network.borrow().frozen_until(host).is_none()
        };
        for broker in self.brokers.iter_mut().filter(|broker| is_due(broker.host, broker.due)) {
            broker.turn(now);
        }
        if !self.nodes.iter().any(|node| is_due(node.host, node.due)) {
            return;
        }
        let hears = |(index, node): (usize, &Node)| Place {
            is_up: node.due.is_some(),
            hears_group: node.listens_to_group && !self.deaf.contains(&index),
            moves: node.moves,
        };
        let brokers = self.brokers.iter().map(|it| Place {
            is_up: it.starts <= now,
            hears_group: false,
            moves: 0,
        });
        let hosts = &Vec::from_iter(brokers.chain(self.nodes.iter().enumerate().map(hears)));
        for node in &mut self.nodes {
            if is_due(node.host, node.due) {
                node.turn(&mut Surroundings { network: &mut network.borrow_mut(), hosts }, now);
            }
        }
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "the seed was {}, with {} brokers, at {:?}",
                self.seed,
                self.brokers.len(),
                self.now - self.created
            );
        }
    }
}
