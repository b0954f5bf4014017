//! Three nodes at two brokers.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fanwire_node::NodeOptions;
use fanwire_node::backstage::gateway;
use fanwire_node::relay::{ConnId, Limits, Ports, Report, Switch};
use fanwire_node::rig::Hop;
use fanwire_socket::Reason;
use fanwire_zmtp::frame;

use super::program::Program;
use crate::flight::{Flight, Mischief, World, drive, flow};
use crate::{Tape, assert_printable};

const NODES: usize = 3;
const BROKERS: usize = 2;

struct Cluster {
    now: Instant,
    is_exact: bool,
    nodes: Vec<Program>,
    brokers: Vec<Switch<Sockets>>,
    sockets: Sockets,
    /// The node and the broker of each.
    conns: BTreeMap<ConnId, (usize, usize)>,
    /// Numbers the connections and the nodes.
    count: u64,
    /// On a connection, and whether to its broker.
    flight: Flight<(ConnId, bool)>,
}

#[derive(Debug, Clone, Default)]
struct Sockets(Arc<Mutex<Traffic>>);

#[derive(Debug, Default)]
struct Traffic {
    sent: Vec<(ConnId, Vec<u8>)>,
    expelled: Vec<(ConnId, String)>,
    /// Its queue counts as full.
    slow: Option<ConnId>,
}

pub(crate) fn run(tape: &mut Tape<'_>) {
    let (now, is_exact, sockets) = (Instant::now(), tape.one_in(8), Sockets::default());
    let limits = Limits { queue: 1 << 16, largest: 1 << 18, kept: tape.pick(&[1 << 20, 2000]) };
    let broker = |id| Switch::new(100 + id as u64, limits, sockets.clone(), now);
    let mut cluster = Cluster {
        now,
        is_exact,
        nodes: Vec::new(),
        brokers: (0..BROKERS).map(broker).collect(),
        sockets,
        conns: BTreeMap::new(),
        count: 0,
        flight: Flight::new(),
    };
    for node in 0..NODES {
        let program = cluster.program(tape);
        cluster.nodes.push(program);
        cluster.connect(node, 0);
    }
    cluster.pass(Duration::ZERO);
    flow(&mut cluster, tape.pick(&[100, 100, 6]));
    drive(&mut cluster, if is_exact { Mischief::None } else { Mischief::Forgery }, tape);

    for conn in Vec::from_iter(cluster.conns.keys().copied()) {
        cluster.disconnect(conn);
    }
    for broker in &cluster.brokers {
        let figures = broker.figures();
        assert!(figures.kept_bytes <= limits.kept as u64);
        assert!(
            figures.nodes == 0 && broker.connections().count() == 0 && !broker.has_subscribers()
        );
    }
}

impl Cluster {
    fn program(&mut self, tape: &mut Tape<'_>) -> Program {
        self.count += 1;
        let options = NodeOptions::new(tape.pick(&["a", "a", "a", "b"])).unwrap();
        let options = options.broker("tcp://broker:1").unwrap();
        let options = if tape.one_in(6) { gateway(options) } else { options };
        Program::new(self.count, options, self.is_exact, self.now, tape)
    }

    fn connect(&mut self, node: usize, broker: usize) {
        self.count += 1;
        self.conns.insert(self.count, (node, broker));
        self.nodes[node].ends.connect(Hop::Broker(self.count));
    }

    fn disconnect(&mut self, conn: ConnId) {
        let Some((node, broker)) = self.conns.remove(&conn) else { return };
        self.flight.cut(|(other, _)| other == conn);
        self.nodes[node].ends.disconnect(Hop::Broker(conn), self.now);
        self.brokers[broker].on_disconnect(conn, Reason::Closed, self.now);
    }

    fn conns_of(&self, is_meant: impl Fn((usize, usize)) -> bool) -> Vec<ConnId> {
        self.conns.iter().filter(|&(_, &ends)| is_meant(ends)).map(|(&conn, _)| conn).collect()
    }

    fn turn_node(&mut self, node: usize) {
        for (to, message) in self.nodes[node].turn(self.now) {
            if let Hop::Broker(conn) = to {
                self.flight.push((conn, true), message);
            }
        }
    }

    fn turn_broker(&mut self, broker: usize) {
        self.brokers[broker].flush(self.now);
        for report in self.brokers[broker].take_reports() {
            match report {
                Report::Event(event) => assert_printable(event),
                Report::Wish(_, text) | Report::Trouble(text) => assert_printable(text),
            }
        }
        let mut traffic = self.sockets.0.lock().unwrap();
        traffic.sent.drain(..).for_each(|(conn, message)| self.flight.push((conn, false), message));
        let expelled = std::mem::take(&mut traffic.expelled);
        drop(traffic);
        for (conn, why) in expelled {
            assert!(!self.is_exact, "an honest node is expelled: {why}");
            self.disconnect(conn);
        }
    }
}

impl World for Cluster {
    type Route = (ConnId, bool);

    fn flight(&mut self) -> &mut Flight<Self::Route> {
        &mut self.flight
    }

    fn deliver(&mut self, (conn, is_up): Self::Route, message: Vec<u8>) {
        let Some(&(node, broker)) = self.conns.get(&conn) else { return };
        self.now += Duration::from_micros(20);
        if is_up {
            self.brokers[broker].on_message(conn, &message, self.now);
            self.turn_broker(broker);
        } else {
            self.nodes[node].take(Hop::Broker(conn), &message, self.now);
            self.turn_node(node);
        }
    }

    fn act(&mut self, tape: &mut Tape<'_>) {
        let (node, broker) = (tape.below(NODES), tape.below(BROKERS));
        let conn = self.conns_of(|ends| ends == (node, broker)).pop();
        self.now += Duration::from_micros(20);
        match (tape.below(24), conn) {
            (0..=4, None) => self.connect(node, broker),
            (0, Some(conn)) => self.disconnect(conn),
            (1, _) if !self.is_exact => self.connect(node, broker),
            (2, _) => self.sockets.0.lock().unwrap().slow = conn.filter(|_| tape.one_in(2)),
            (3, _) => self.nodes[node].ends.inquire(),
            (4, _) if tape.one_in(4) => self.brokers[broker].drain(),
            (5, _) => {
                if tape.one_in(2) {
                    self.nodes[node].ends.leave(self.now);
                    self.turn_node(node);
                    flow(self, 32);
                }
                self.conns_of(|ends| ends.0 == node)
                    .into_iter()
                    .for_each(|conn| self.disconnect(conn));
                self.nodes[node] = self.program(tape);
                self.connect(node, broker);
            }
            _ => self.nodes[node].act(self.now, tape),
        }
        self.turn_node(node);
        (0..BROKERS).for_each(|broker| self.turn_broker(broker));
    }

    fn pass(&mut self, time: Duration) {
        // A request that is held up for longer starts its subscription late, as the manual says.
        if self.is_exact && time >= Duration::from_millis(1000) {
            flow(self, 1000);
        }
        self.now += time;
        (0..NODES).for_each(|node| self.turn_node(node));
        (0..BROKERS).for_each(|broker| self.turn_broker(broker));
    }
}

impl Ports for Sockets {
    fn send(&mut self, conn: ConnId, frames: &[u8]) {
        let messages = frame::messages(frames).map(|message| (conn, message.first.to_vec()));
        self.0.lock().unwrap().sent.extend(messages);
    }

    fn backlog(&self, conn: ConnId) -> usize {
        if self.0.lock().unwrap().slow == Some(conn) { 1 << 17 } else { 0 }
    }

    fn expel(&mut self, conn: ConnId, why: &str) {
        self.0.lock().unwrap().expelled.push((conn, why.into()));
    }

    fn crowd(&self, topic: &str) -> usize {
        topic.len()
    }
}
