//! Three nodes at two brokers.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fanwire_broker::switch::{Limits, Ports, Report, Switch};
use fanwire_node_proto::discovery::Change;
use fanwire_node_proto::protocol::{BATCH, ConnId};
use fanwire_node_proto::{Config, ConnKey, Output, Role, make};
use fanwire_socket::Reason;
use fanwire_zmtp::frame;

use super::driver::{Action, GROUPS};
use super::final_checks::{self, Nodes};
use super::forgery;
use super::ledger::Ledger;
use super::program::{self, Program};
use crate::flight::{Faults, InFlight, World, deliver_packets, run_steps, settle};
use crate::{Choices, Unstructured, assert_printable};

const NODES: usize = 3;
const BROKERS: usize = 2;

struct Cluster {
    now: Instant,
    is_unforged: bool,
    ledger: Ledger,
    nodes: Vec<Program>,
    brokers: Vec<Switch<Sockets>>,
    sockets: Sockets,
    /// The node and the broker at the ends of each connection.
    conns: BTreeMap<ConnId, (usize, usize)>,
    /// The last number that was given to a connection or a node.
    count: u64,
    flight: InFlight<Route>,
}

#[derive(Clone, Copy, PartialEq)]
enum Route {
    ToBroker(ConnId),
    ToNode(ConnId),
    /// A node that has closed ends a connection, after what it has sent on it.
    End(ConnId),
    Group(usize),
}

#[derive(Debug, Clone, Default)]
struct Sockets(Arc<Mutex<Traffic>>);

#[derive(Debug, Default)]
struct Traffic {
    sent: Vec<(ConnId, Vec<u8>)>,
    expelled: Vec<(ConnId, String)>,
    /// The connection whose queue counts as full.
    slow: Option<ConnId>,
}

pub(crate) fn run(input: &mut Unstructured<'_>) {
    let now = Instant::now();
    let is_unforged = input.one_in(2);
    let sockets = Sockets::default();
    let limits = Limits { queue: 1 << 16, largest: BATCH, kept: input.pick(&[1 << 20, 2000]) };
    let broker = |id| Switch::new(100 + id as u64, limits, sockets.clone(), now);
    let mut cluster = Cluster {
        now,
        is_unforged,
        ledger: Ledger::default(),
        nodes: Vec::new(),
        brokers: (0..BROKERS).map(broker).collect(),
        sockets,
        conns: BTreeMap::new(),
        count: 0,
        flight: InFlight::new(),
    };
    for node in 0..NODES {
        let program = cluster.program(input);
        cluster.nodes.push(program);
        cluster.connect(node, 0);
    }
    cluster.advance(Duration::ZERO);
    deliver_packets(&mut cluster, input.pick(&[100, 100, 6]));
    run_steps(&mut cluster, if is_unforged { Faults::None } else { Faults::Forgery }, input);

    if is_unforged {
        cluster.recover();
        settle(&mut cluster);
        final_checks::assert_all(&mut cluster);
    }
    cluster.nodes.iter_mut().for_each(|node| node.finish(&cluster.ledger, cluster.now));
    for conn in Vec::from_iter(cluster.conns.keys().copied()) {
        cluster.disconnect(conn);
    }
    for broker in &mut cluster.brokers {
        broker.flush(cluster.now);
        let figures = broker.figures();
        assert!(figures.kept_bytes <= limits.kept as u64);
        assert!(
            figures.nodes == 0 && broker.connections().count() == 0 && !broker.has_subscribers()
        );
    }
}

impl Cluster {
    fn program(&mut self, input: &mut Unstructured<'_>) -> Program {
        self.count += 1;
        let mesh = program::config(input);
        let config = Config {
            cluster: input.pick(&["a", "a", "a", "b"]).into(),
            uses_brokers: true,
            role: if input.one_in(6) { Role::Gateway } else { mesh.role },
            ..mesh
        };
        Program::new(self.count, config, self.is_unforged, &mut self.ledger, self.now, input)
    }

    /// Kills a node, unless it has closed, and starts another.
    fn restart(&mut self, node: usize, broker: usize, input: &mut Unstructured<'_>) {
        self.conns_of(|ends| ends.0 == node).into_iter().for_each(|conn| self.disconnect(conn));
        self.nodes[node].finish(&self.ledger, self.now);
        self.nodes[node] = self.program(input);
        self.connect(node, broker);
    }

    /// Makes every node read all of its messages, and connects it to the first broker.
    fn recover(&mut self) {
        self.sockets.0.lock().unwrap().slow = None;
        for node in 0..NODES {
            self.nodes[node].recover();
            let is_missing = self.conns_of(|ends| ends == (node, 0)).is_empty();
            if is_missing && !self.nodes[node].driver.has_closed {
                self.connect(node, 0);
            }
        }
    }

    fn connect(&mut self, node: usize, broker: usize) {
        self.count += 1;
        self.conns.insert(self.count, (node, broker));
        let endpoint = format!("inproc://broker-{broker}").parse().unwrap();
        self.nodes[node].driver.core.on_connect(self.count, &endpoint, self.now);
    }

    fn disconnect(&mut self, conn: ConnId) {
        let Some((node, broker)) = self.conns.remove(&conn) else { return };
        self.flight.cut(|route| route == Route::ToBroker(conn) || route == Route::ToNode(conn));
        self.nodes[node].driver.core.on_disconnect(ConnKey::Dialled(conn), self.now);
        self.brokers[broker].on_disconnect(conn, Reason::Closed, self.now);
    }

    fn conns_of(&self, matches_ends: impl Fn((usize, usize)) -> bool) -> Vec<ConnId> {
        self.conns.iter().filter(|&(_, &ends)| matches_ends(ends)).map(|(&conn, _)| conn).collect()
    }

    /// Stalls a connection in one direction or both, or a node's groups, or ends any stall.
    fn stall(&mut self, node: usize, conn: ConnId, input: &mut Unstructured<'_>) {
        use Route::{End, Group, ToBroker, ToNode};
        let routes = match input.below(6) {
            0 => vec![ToBroker(conn), ToNode(conn), End(conn)],
            1 => vec![ToBroker(conn), End(conn)],
            2 => vec![ToNode(conn)],
            3 => vec![Group(node)],
            _ => Vec::new(),
        };
        self.flight.stall(move |route| routes.contains(&route));
    }

    /// Has one end of a node's connection say something forged about that node, or about any other.
    fn forge_message(&mut self, node: usize, conn: ConnId, input: &mut Unstructured<'_>) {
        let any = make::node_id(input.below(self.count as usize + 1) as u64);
        let about = input.pick(&[self.nodes[node].id, self.nodes[(node + 1) % NODES].id, any]);
        let route = input.pick(&[Route::ToBroker(conn), Route::ToNode(conn)]);
        self.deliver(route, forgery::broker_message(about, input));
    }

    fn turn_node(&mut self, node: usize) {
        for action in self.nodes[node].turn(&self.ledger, self.now) {
            match action {
                Action::Send(ConnKey::Dialled(conn) | ConnKey::Accepted(conn), message) => {
                    self.flight.push(Route::ToBroker(conn), message);
                }
                Action::Multicast(group, message) => {
                    for to in (0..NODES).filter(|&to| self.nodes[to].driver.hears(&group)) {
                        self.flight.push(Route::Group(to), message.clone());
                    }
                }
                Action::Other(Output::Change(change)) => {
                    self.nodes[node].inbox.on_change(&change, self.now);
                    if let Change::Present(member) = change {
                        assert_printable(make::node_info(&member));
                    }
                }
                Action::Other(Output::Closed(..)) => {
                    for conn in self.conns_of(|ends| ends.0 == node) {
                        self.flight.push(Route::End(conn), Vec::new());
                    }
                }
                Action::Other(Output::OtherVersion(..)) => assert!(!self.is_unforged),
                Action::Other(_) => {}
            }
        }
    }

    fn turn_broker(&mut self, broker: usize) {
        self.brokers[broker].flush(self.now);
        for report in self.brokers[broker].take_reports() {
            match report {
                Report::Event(event) => assert_printable(event),
                Report::Subscribed(text) | Report::Unsubscribed(text) | Report::Trouble(text) => {
                    assert_printable(text)
                }
                Report::OtherVersion(..) => assert!(!self.is_unforged),
            }
        }
        let mut traffic = self.sockets.0.lock().unwrap();
        traffic
            .sent
            .drain(..)
            .for_each(|(conn, message)| self.flight.push(Route::ToNode(conn), message));
        let expelled = std::mem::take(&mut traffic.expelled);
        drop(traffic);
        for (conn, why) in expelled {
            assert!(!self.is_unforged, "an honest node is expelled: {why}");
            self.disconnect(conn);
        }
    }
}

impl Nodes for Cluster {
    fn programs(&mut self) -> (Vec<&mut Program>, &Ledger, Instant) {
        (self.nodes.iter_mut().collect(), &self.ledger, self.now)
    }
}

impl World for Cluster {
    type Route = Route;

    fn flight(&mut self) -> &mut InFlight<Self::Route> {
        &mut self.flight
    }

    fn deliver(&mut self, route: Route, message: Vec<u8>) {
        self.now += Duration::from_micros(20);
        match route {
            Route::ToBroker(conn) => {
                let Some(&(_, broker)) = self.conns.get(&conn) else { return };
                self.brokers[broker].on_message(conn, &message, self.now);
                self.turn_broker(broker);
            }
            Route::ToNode(conn) => {
                let Some(&(node, _)) = self.conns.get(&conn) else { return };
                self.nodes[node].take(ConnKey::Dialled(conn), &message, self.now);
                self.turn_node(node);
            }
            Route::End(conn) => {
                self.disconnect(conn);
                (0..BROKERS).for_each(|broker| self.turn_broker(broker));
            }
            Route::Group(node) => {
                self.nodes[node].take(GROUPS, &message, self.now);
                self.turn_node(node);
            }
        }
    }

    fn act(&mut self, input: &mut Unstructured<'_>) {
        let node = input.below(NODES);
        let broker = input.below(BROKERS);
        let conn = self.conns_of(|ends| ends == (node, broker)).pop();
        self.now += Duration::from_micros(20);
        match (input.below(44), conn) {
            _ if self.nodes[node].driver.has_closed => self.restart(node, broker, input),
            (0..=4, None) => self.connect(node, broker),
            (0, Some(conn)) => self.disconnect(conn),
            (1, _) if !self.is_unforged => self.connect(node, broker),
            (2, _) => self.sockets.0.lock().unwrap().slow = conn.filter(|_| input.one_in(2)),
            (3, _) if input.one_in(4) => _ = self.nodes[node].driver.core.watch(),
            (3, _) => self.nodes[node].driver.core.inquire(),
            (4, _) if input.one_in(4) => self.brokers[broker].drain(),
            (5, _) if input.one_in(2) => self.restart(node, broker, input),
            (5, _) => self.nodes[node].close(self.now),
            (6..=8, Some(conn)) => self.stall(node, conn, input),
            (9..=14, _) if !self.is_unforged => forgery::deliver_forged_tail(self, input),
            (15..=22, Some(conn)) if !self.is_unforged => self.forge_message(node, conn, input),
            _ => self.nodes[node].act(&mut self.ledger, self.now, input),
        }
        self.turn_node(node);
        (0..BROKERS).for_each(|broker| self.turn_broker(broker));
    }

    fn advance(&mut self, time: Duration) {
        self.now += time;
        self.nodes.iter_mut().for_each(|node| node.driver.flush(self.now));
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

    fn plain_subscribers(&self, topic: &str) -> usize {
        topic.len()
    }
}
