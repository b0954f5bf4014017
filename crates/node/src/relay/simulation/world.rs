//! Nodes and brokers, and what a test can do to them.

use std::time::{Duration, Instant};

use fanwire_socket::Reason;

use super::network::{Conn, Network, STEP};
use super::node::Node;
use crate::relay::{Limits, Report, Switch};
use crate::simulation::ms;
use crate::simulation::reader::{Published, Reader, publish};
use crate::{NodeOptions, TopicFilter, TopicOptions};

/// After so long, a node gives up a silent broker.
pub(super) const LIVENESS: Duration = ms(4000);
pub(super) const FOREVER: Duration = Duration::from_secs(100_000);

pub(super) struct Broker {
    pub(super) switch: Switch<Network>,
    /// It takes no connections before this.
    starts: Instant,
    thaws: Instant,
}

pub(super) struct World {
    seed: u64,
    pub(super) random: fastrand::Rng,
    born: Instant,
    pub(super) now: Instant,
    limits: Limits,
    pub(super) network: Network,
    pub(super) brokers: Vec<Broker>,
    pub(super) nodes: Vec<Node>,
    pub(super) published: Published,
    pub(super) troubles: Vec<String>,
    /// While there is one, it gets each message that is delivered.
    pub(super) recording: Option<Vec<Vec<u8>>>,
}

impl World {
    pub(super) fn new(seed: u64, brokers: usize, limits: Limits) -> Self {
        let (now, network) = (Instant::now(), Network::default());
        let mut random = fastrand::Rng::with_seed(seed);
        let switch = |_| Switch::new(random.u64(..), limits, network.clone(), now);
        let brokers = (0..brokers)
            .map(switch)
            .map(|switch| Broker { switch, starts: now, thaws: now })
            .collect();
        let (nodes, published, troubles, recording) = Default::default();
        Self {
            seed,
            random,
            born: now,
            now,
            limits,
            network,
            brokers,
            nodes,
            published,
            troubles,
            recording,
        }
    }

    pub(super) fn add(&mut self, options: &NodeOptions) -> usize {
        self.nodes.push(Node::new(self.nodes.len(), options, self.brokers.len(), self.now));
        self.nodes.len() - 1
    }

    pub(super) fn publisher(&mut self, options: &NodeOptions, topic: &str) -> usize {
        let node = self.add(options);
        self.register(node, topic, TopicOptions::new());
        node
    }

    pub(super) fn subscriber(&mut self, options: &NodeOptions, prefix: &str) -> usize {
        let node = self.add(options);
        self.toggle(node, TopicFilter::prefix(prefix));
        node
    }

    pub(super) fn register(&mut self, node: usize, topic: &str, options: TopicOptions) {
        let key = (node as u64, topic.into());
        self.nodes
            .iter_mut()
            .flat_map(|node| &mut node.readers)
            .for_each(|reader| reader.expect(&key));
        self.published.entry(key).or_default();
        self.nodes[node].outlet.register(topic, Some(options), self.now).unwrap();
        self.nodes[node].has_changed = true;
    }

    pub(super) fn unregister(&mut self, node: usize, topic: &str) {
        self.nodes[node].outlet.unregister(topic, self.now).unwrap();
        self.nodes[node].has_changed = true;
    }

    /// Subscribes, or ends the subscription if there is one.
    pub(super) fn toggle(&mut self, node: usize, filter: TopicFilter) {
        let Node { intake, readers, has_changed, .. } = &mut self.nodes[node];
        Reader::toggle(readers, filter, intake, &self.published, self.now);
        *has_changed = true;
    }

    /// Returns how many of the values the history has taken.
    pub(super) fn publish(&mut self, node: usize, topic: &str, count: usize, len: usize) -> usize {
        let (outlet, key) = (&mut self.nodes[node].outlet, (node as u64, topic.into()));
        let sizes = self.published.get_mut(&key).unwrap();
        let taken = (0..count).take_while(|_| publish(outlet, &key, sizes, len, self.now)).count();
        outlet.flush(self.now);
        taken
    }

    /// Ends some connections. Each end notices within `delay`.
    pub(super) fn sever(&mut self, delay: Duration, is_meant: impl Fn(&Conn) -> bool) {
        for conn in self.network.find(is_meant) {
            let [node, broker] = [(); 2].map(|()| self.now + delay.mul_f64(self.random.f64()));
            self.network.with(conn, |conn| conn.sever(node, broker));
        }
    }

    /// Keeps a node from a broker for some time.
    pub(super) fn cut(&mut self, node: usize, broker: usize, time: Duration) {
        self.sever(time.min(ms(500)), |conn| (conn.node, conn.broker) == (node, broker));
        let dialers = self.nodes[node].dialers.iter_mut().filter(|dialer| dialer.broker == broker);
        dialers.for_each(|dialer| dialer.not_before = self.now + time);
    }

    /// Another broker takes its address after `time`.
    pub(super) fn kill(&mut self, broker: usize, time: Duration) {
        self.sever(ms(200), |conn| conn.broker == broker);
        let starts = self.now + time;
        let switch = Switch::new(self.random.u64(..), self.limits, self.network.clone(), starts);
        self.brokers[broker] = Broker { switch, starts, thaws: starts };
    }

    pub(super) fn freeze(&mut self, broker: usize, time: Duration) {
        if self.brokers[broker].thaws <= self.now {
            self.brokers[broker].thaws = self.now + time;
            for conn in self.network.find(|conn| conn.broker == broker && time > LIVENESS) {
                self.network
                    .with(conn, |conn| _ = conn.node_learns.get_or_insert(self.now + LIVENESS));
            }
        }
    }

    /// The node says goodbye at once, as with no linger.
    pub(super) fn close(&mut self, node: usize) {
        self.nodes[node].outlet.hurry(self.now);
        self.nodes[node].outlet.say_farewell();
        self.nodes[node].client.leave();
        self.until("the brokers confirm a goodbye", |world| world.nodes[node].client.has_left());
        self.crash(node);
    }

    pub(super) fn crash(&mut self, node: usize) {
        self.sever(ms(20), |conn| conn.node == node);
        (self.nodes[node].is_gone, self.nodes[node].dialers) = (true, Vec::new());
    }

    pub(super) fn run(&mut self, time: Duration, mut act: impl FnMut(&mut Self)) {
        for _ in 0..time.div_duration_f64(STEP) as usize {
            act(self);
            self.step();
        }
    }

    pub(super) fn idle(&mut self, time: Duration) {
        self.run(time, |_| {});
    }

    #[track_caller]
    pub(super) fn until(&mut self, what: &str, mut is_done: impl FnMut(&mut Self) -> bool) {
        let end = self.now + ms(120_000);
        while !is_done(self) {
            assert!(self.now < end, "it never happens that {what}");
            self.step();
        }
    }

    /// Runs until all is confirmed, and each reader has had all since its start as a message or a gap.
    #[track_caller]
    pub(super) fn settle(&mut self) {
        self.until("all is confirmed", |world| {
            world.living().all(|node| node.stats().unconfirmed == 0)
        });
        self.until("all is accounted for", |world| {
            let mut tallies =
                world.living().flat_map(|node| &node.readers).flat_map(|reader| &reader.tallies);
            tallies.all(|(key, tally)| {
                let start = world.published[key].len() - tally.delivered - tally.lost;
                tally.start.map_or(start <= tally.before, |known| known == start)
            })
        });
        self.idle(ms(300));
        assert!(self.living().all(|node| node.bad_messages == 0));
    }

    /// What a node's readers have had: messages, and the sum of the gaps.
    pub(super) fn tally(&self, node: usize) -> (usize, usize) {
        let tallies = self.nodes[node].readers.iter().flat_map(|reader| reader.tallies.values());
        tallies.fold((0, 0), |(delivered, lost), tally| {
            (delivered + tally.delivered, lost + tally.lost)
        })
    }

    /// The broker that a node has sent the most.
    pub(super) fn busiest(&self, node: usize) -> usize {
        (0..self.brokers.len()).max_by_key(|&broker| self.nodes[node].sent[broker]).unwrap()
    }

    pub(super) fn total(&self) -> usize {
        self.published.values().map(Vec::len).sum()
    }

    /// Ends all nodes, in either way, and checks that the brokers keep nothing of them.
    pub(super) fn vacate(&mut self) {
        for node in 0..self.nodes.len() {
            let is_polite = !self.nodes[node].is_gone && self.random.bool();
            if is_polite { self.close(node) } else { self.crash(node) }
        }
        self.until("the brokers are vacant", |world| {
            world.brokers.iter().all(|broker| broker.switch.is_vacant())
        });
    }

    fn living(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| !node.is_gone)
    }

    fn step(&mut self) {
        self.now += STEP;
        for node in 0..self.nodes.len() {
            if !self.nodes[node].is_gone {
                self.serve_node(node);
            }
        }
        for broker in 0..self.brokers.len() {
            if self.now >= self.brokers[broker].thaws {
                self.serve_broker(broker);
            }
        }
        let now = self.now;
        self.network.0.borrow_mut().conns.retain(|&id, conn| {
            let (node, broker) = (&self.nodes[conn.node], &self.brokers[conn.broker]);
            let is_dialled = node.dialers.iter().any(|dialer| dialer.conn == Some(id));
            if conn.is_expelled {
                conn.sever(now + conn.latency, now);
            } else if !conn.is_broken() {
                conn.up.transmit(if is_dialled { node.up_rate } else { 0 }, now + conn.latency);
                conn.down.transmit(
                    if now >= broker.thaws { node.down_rate } else { 0 },
                    now + conn.latency,
                );
            }
            is_dialled || !conn.is_broken() || broker.switch.has(id)
        });
    }

    fn serve_node(&mut self, index: usize) {
        let (node, now) = (&mut self.nodes[index], self.now);
        for place in 0..node.dialers.len() {
            let dialer = &mut node.dialers[place];
            let Some(conn) = dialer.conn else {
                let broker = &self.brokers[dialer.broker];
                if now >= dialer.not_before.max(broker.starts).max(broker.thaws)
                    && self.random.u8(..10) == 0
                {
                    let conn = self.network.connect(index, dialer.broker, ms(self.random.u64(..8)));
                    dialer.conn = Some(conn);
                    node.client.on_connect(conn);
                }
                continue;
            };
            while let Some(message) = self.network.with(conn, |conn| conn.down.receive(now)) {
                node.take(conn, &message, now);
                self.recording.iter_mut().for_each(|all| all.push(message.clone()));
            }
            if self.network.with(conn, |conn| conn.node_learns.is_some_and(|time| time <= now)) {
                node.dialers[place].conn = None;
                node.client.on_disconnect(conn, &mut node.intake, now);
            }
        }
        node.readers.iter_mut().for_each(|reader| reader.read(node.appetite, &self.published));
        node.turn(&self.network, now - self.born, now);
    }

    fn serve_broker(&mut self, broker: usize) {
        let (switch, now) = (&mut self.brokers[broker].switch, self.now);
        for conn in self.network.find(|conn| conn.broker == broker) {
            while let Some(message) = self.network.with(conn, |conn| conn.up.receive(now)) {
                switch.on_message(conn, &message, now);
                self.recording.iter_mut().for_each(|all| all.push(message.clone()));
            }
            // One that has thawed reads all of a connection before it finds the end.
            let has_ended = self.network.with(conn, |conn| {
                if conn.node_learns.is_some_and(|time| time <= now) {
                    conn.sever(now, now);
                }
                conn.broker_learns.is_some_and(|time| time <= now)
            });
            if has_ended {
                switch.on_disconnect(conn, Reason::Closed, now);
            }
        }
        switch.flush(self.now);
        for report in switch.take_reports() {
            if let Report::Trouble(text) = report {
                self.troubles.push(text);
            }
        }
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the seed was {}, and the time {:?}", self.seed, self.now - self.born);
        }
    }
}
