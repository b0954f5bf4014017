//! A node on a simulated host. This driver does what the real one does with sockets and threads.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use fanwire_core::{Endpoint, Error, Reason};
use fanwire_netem::{Arrival, HostId, Network, StreamId};

use super::oracle::Checker;
use super::{ms, unframe};
use fanwire_node_proto::discovery::{Change, Destination, Discovery, Member, Record};
use fanwire_node_proto::protocol::ConnId;
use fanwire_node_proto::{
    Config, ConnKey, Core, NodeEvent, NodeId, NodeStats, Output, Publisher, Transport, own_endpoint,
};

/// The port of the multicast group's datagrams. Discovery's datagrams use the port for the number
/// of their sender's changes of address.
const GROUP_PORT: u16 = u16::MAX;
/// A socket waits this long before it dials again.
const RETRY: Duration = ms(100);

pub(super) struct Node {
    pub(super) id: NodeId,
    pub(super) host: HostId,
    /// How often the node's address has changed.
    pub(super) moves: u8,
    liveness: Duration,
    pub(super) core: Core,
    pub(super) publisher: Publisher<Sent>,
    discovery: Option<Box<Discovery>>,
    pub(super) dialers: Vec<Dialer>,
    pub(super) listens_to_group: bool,
    woken: Arc<Woken>,
    /// When the node next has something to do, or `None` once it has closed or crashed.
    pub(super) due: Option<Instant>,
    pub(super) closed: Option<NodeStats>,

    pub(super) checkers: Vec<Checker>,
    /// The most deliveries that each of its checkers reads in one step.
    pub(super) read_limit: usize,
    pub(super) members: BTreeMap<NodeId, Arc<Record>>,
    pub(super) departures: Vec<(NodeId, Reason)>,
    pub(super) events: Vec<NodeEvent>,
    /// The bytes that its publisher has sent to each host.
    pub(super) sent: Vec<usize>,
}

pub(super) struct Dialer {
    endpoint: Endpoint,
    pub(super) host: HostId,
    moves: u8,
    pub(super) stream: Option<StreamId>,
    pub(super) not_before: Instant,
}

/// The network and the other hosts, as a node sees them during its turn.
pub(super) struct Surroundings<'a> {
    pub(super) network: &'a mut Network,
    pub(super) hosts: &'a [Place],
}

/// How a host can be reached.
pub(super) struct Place {
    pub(super) is_up: bool,
    pub(super) hears_group: bool,
    pub(super) moves: u8,
}

/// The frames that a publisher has sent, each with its connection, or with none if it went to the
/// group.
#[derive(Debug, Default)]
pub(super) struct Sent {
    pub(super) frames: Vec<(Option<ConnId>, Vec<u8>)>,
    /// The bytes that the group can still take in this step.
    pub(super) group_room: usize,
}

#[derive(Default)]
struct Woken(AtomicBool);

fn address(host: HostId, moves: u8) -> SocketAddr {
    ([10, moves, (host >> 8) as u8, host as u8], 7400).into()
}

/// Returns the host that an address belongs to, and how often that host had changed its address by
/// then.
fn host_at(address: SocketAddr) -> (HostId, u8) {
    let SocketAddr::V4(address) = address else { panic!("the network has no IPv6") };
    (address.ip().to_bits() as usize & 0xFFFF, address.ip().octets()[1])
}

impl Dialer {
    pub(super) fn new(host: HostId, now: Instant) -> Self {
        let endpoint = format!("tcp://{}", address(host, 0)).parse().unwrap();
        Self { endpoint, host, moves: 0, stream: None, not_before: now }
    }
}

impl Node {
    pub(super) fn new(id: NodeId, config: &Config, host: HostId, now: Instant) -> Self {
        let woken = Arc::new(Woken::default());
        let mut core = Core::new(id, config, Waker::from(Arc::clone(&woken)), now);
        let discovery = (!config.uses_brokers).then(|| {
            core.set_addresses(vec![address(host, 0)], now);
            let mut discovery = Discovery::new(&config.cluster, None, id, Record::default(), now);
            discovery.set_liveness(config.liveness);
            discovery.start_beacons(now);
            Box::new(discovery)
        });
        Self {
            id,
            host,
            moves: 0,
            liveness: config.liveness,
            core,
            publisher: Publisher::new(id, config, Sent::default(), now),
            discovery,
            dialers: Vec::new(),
            listens_to_group: false,
            woken,
            due: Some(now),
            closed: None,
            checkers: Vec::new(),
            read_limit: usize::MAX,
            members: BTreeMap::new(),
            departures: Vec::new(),
            events: Vec::new(),
            sent: Vec::new(),
        }
    }

    /// Gives the node a turn now, unless it has ended.
    pub(super) fn wake(&mut self, now: Instant) {
        self.due = self.due.map(|_| now);
    }

    pub(super) fn change_address(&mut self, now: Instant) {
        self.moves += 1;
        if let Some(discovery) = &mut self.discovery {
            self.core.set_addresses(vec![address(self.host, self.moves)], now);
            discovery.start_beacons(now);
        }
        self.wake(now);
    }

    pub(super) fn is_woken(&self) -> bool {
        self.woken.0.swap(false, Ordering::Relaxed)
    }

    pub(super) fn take(&mut self, arrival: Arrival, now: Instant) {
        let dialer = |stream| self.dialers.iter().position(|dialer| dialer.stream == Some(stream));
        match arrival {
            _ if self.due.is_none() => {}
            Arrival::Connected(stream) => {
                self.core.on_connect(stream, &self.dialers[dialer(stream).unwrap()].endpoint, now)
            }
            Arrival::Message(stream, true, message) => {
                self.core.on_shared_message(stream, &message.into(), now)
            }
            Arrival::Message(stream, false, message) => {
                self.core.on_message(ConnKey::Accepted(stream), &message, now)
            }
            Arrival::Closed(stream, _) => {
                if let Some(place) = dialer(stream) {
                    let dialer = &mut self.dialers[place];
                    dialer.stream = None;
                    dialer.not_before = dialer.not_before.max(now + ms(10));
                    self.core.on_disconnect(ConnKey::Dialled(stream), now);
                }
                self.core.on_disconnect(ConnKey::Accepted(stream), now);
            }
            Arrival::Datagram(_, GROUP_PORT, message) => {
                self.core.on_message(ConnKey::Dialled(0), &message, now)
            }
            Arrival::Datagram(from, moves, mut bytes) => {
                let from = address(from, moves as u8);
                if let Some(discovery) = &mut self.discovery {
                    discovery.handle(&mut bytes, from, now);
                }
            }
        }
        self.wake(now);
    }

    pub(super) fn turn(&mut self, around: &mut Surroundings<'_>, now: Instant) {
        self.transmit(around);
        self.settle(around, now);
        if let Some(discovery) = &mut self.discovery {
            discovery.handle_timeout(now);
            for change in Vec::from_iter(std::iter::from_fn(|| discovery.poll_change())) {
                self.note(&change);
                self.core.on_change(change, false, now);
            }
            self.settle(around, now);
        }
        self.send_datagrams(around);
        self.dial(around, now);
        let dialers =
            self.dialers.iter().filter(|dialer| dialer.stream.is_none()).map(|it| it.not_before);
        let discovery = self.discovery.as_ref().and_then(|discovery| discovery.deadline());
        self.due = self.core.deadline().into_iter().chain(dialers).chain(discovery).min();
        if self.closed.is_some() {
            self.due = None;
            for stream in around.network.streams_of(self.host) {
                around
                    .network
                    .close(stream, self.dialers.iter().any(|it| it.stream == Some(stream)));
            }
        }
    }

    fn settle(&mut self, around: &mut Surroundings<'_>, now: Instant) {
        loop {
            self.core.turn(now);
            while let Some(output) = self.core.poll_output() {
                self.carry_out(output, around.network, now);
            }
            if !self.core.needs_publisher(now) {
                return;
            }
            self.core.serve(&mut self.publisher, now);
            self.transmit(around);
        }
    }

    fn carry_out(&mut self, output: Output, network: &mut Network, now: Instant) {
        match output {
            Output::Dial(endpoint) => {
                let address = || endpoint.as_ref().trim_start_matches("tcp://").parse().unwrap();
                let (host, moves) = if endpoint == own_endpoint(self.id) {
                    (self.host, 0)
                } else {
                    host_at(address())
                };
                self.dialers.push(Dialer { endpoint, moves, ..Dialer::new(host, now) });
            }
            Output::HangUp(endpoint) => {
                let streams = self.dialers.extract_if(.., |dialer| dialer.endpoint == endpoint);
                for stream in streams.filter_map(|dialer| dialer.stream) {
                    network.close(stream, true);
                }
            }
            Output::Send(conn, frames) => {
                unframe(&frames).for_each(|it| network.send(conn, true, it))
            }
            Output::Expel(conn, _) if self.dialers.iter().any(|it| it.stream == Some(conn)) => {
                network.close(conn, false)
            }
            Output::Expel(conn, _) => network.abort(conn, self.host),
            Output::Groups(groups) => self.listens_to_group = !groups.is_empty(),
            Output::Event(event) => self.events.push(event),
            Output::Hint(hint) => self.discovery.as_mut().unwrap().on_hint(hint, now),
            Output::Change(change) => self.note(&change),
            Output::Closed(stats, farewells) => {
                self.closed = Some(stats);
                if let Some(discovery) = &mut self.discovery {
                    discovery.leave(&farewells);
                }
            }
            _ => {}
        }
    }

    fn note(&mut self, change: &Change) {
        match change {
            Change::Present(Member { id, record, .. }) => {
                self.members.insert(*id, Arc::clone(record));
                for it in self.checkers.iter_mut() {
                    it.learn(*id, record);
                }
            }
            Change::Absent(node, reason) => {
                self.members.remove(node);
                self.departures.push((*node, reason.clone()));
            }
            _ => {}
        }
    }

    fn transmit(&mut self, Surroundings { network, hosts }: &mut Surroundings<'_>) {
        let listeners = || Vec::from_iter((0..hosts.len()).filter(|&host| hosts[host].hears_group));
        self.sent.resize(hosts.len(), 0);
        for (conn, frames) in self.publisher.transport().frames.drain(..) {
            let broker = self
                .dialers
                .iter()
                .find(|dialer| self.discovery.is_none() && dialer.stream == conn);
            if let Some(broker) = broker.filter(|_| conn.is_some()) {
                self.sent[broker.host] += frames.len();
            }
            for message in unframe(&frames) {
                match conn {
                    Some(conn) => network.send(conn, self.discovery.is_none(), message),
                    None => network.send_datagram(self.host, &listeners(), GROUP_PORT, &message),
                }
            }
        }
    }

    fn send_datagrams(&mut self, Surroundings { network, hosts }: &mut Surroundings<'_>) {
        while let Some((to, bytes)) = self.discovery.as_mut().and_then(|it| it.poll_transmit()) {
            let to = match to {
                Destination::Node(address) => {
                    let (host, moves) = host_at(address);
                    Vec::from_iter((hosts[host].moves == moves).then_some(host))
                }
                Destination::Subnets => (0..hosts.len()).collect(),
            };
            network.send_datagram(self.host, &to, self.moves.into(), &bytes);
        }
    }

    fn dial(&mut self, around: &mut Surroundings<'_>, now: Instant) {
        let liveness = if self.discovery.is_some() {
            [ms(30_000), ms(8000)]
        } else {
            [self.liveness, ms(4000)]
        };
        for dialer in
            self.dialers.iter_mut().filter(|it| it.stream.is_none() && it.not_before <= now)
        {
            dialer.not_before = now + RETRY;
            let place = &around.hosts[dialer.host];
            if place.is_up && (place.moves == dialer.moves || dialer.host == self.host) {
                dialer.stream = around.network.connect(self.host, dialer.host, liveness);
            }
        }
    }
}

impl Transport for Sent {
    fn send(&mut self, conn: ConnId, frames: &[u8]) {
        self.frames.push((Some(conn), frames.into()));
    }

    fn open_group(&mut self, _: &Endpoint) -> Result<(), Error> {
        Ok(())
    }

    fn close_group(&mut self, _: &Endpoint) {}

    fn send_to_group(&mut self, _: &Endpoint, frame: &[u8]) {
        self.group_room = self.group_room.saturating_sub(frame.len());
        self.frames.push((None, frame.into()));
    }

    fn group_has_room(&self, _: &Endpoint) -> bool {
        self.group_room > 0
    }
}

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}
