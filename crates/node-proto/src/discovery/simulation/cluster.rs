//! Nodes that run discovery on a simulated network.
//!
//! `fanwire_netem` carries the datagrams, with their delays and losses, and freezes hosts. This
//! file adds the IP addresses and subnets, and drives the nodes.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::ops::Range;
use std::time::{Duration, Instant};

use fanwire_core::Reason;
use fanwire_netem::{Arrival, HostId};
use foldhash::HashMap;

use super::ms;
use crate::NodeId;
use crate::discovery::{Change, Destination, Discovery, Member, Offer, Record};

/// The size of the headers of Ethernet, IP and UDP.
const HEADERS: usize = 42;
/// No router leads to this subnet, or out of it.
pub(super) const PRIVATE: u8 = 200;

#[derive(Clone)]
pub(super) struct Setup {
    pub(super) cluster: &'static str,
    pub(super) key: Option<[u8; 32]>,
    pub(super) beacons: bool,
    pub(super) seeds: Vec<SocketAddr>,
    pub(super) subnets: Vec<u8>,
    /// The node whose address this one takes over.
    pub(super) replaces: Option<usize>,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            cluster: "plant",
            key: Default::default(),
            beacons: true,
            seeds: Default::default(),
            subnets: vec![0],
            replaces: Default::default(),
        }
    }
}

impl Setup {
    /// Returns a setup with no beacons, and with these nodes of the first subnet as seeds.
    pub(super) fn seeded(seeds: impl IntoIterator<Item = usize>) -> Self {
        let seeds = seeds.into_iter().map(|node| address(0, node)).collect();
        Self { beacons: false, seeds, ..Self::default() }
    }
}

pub(super) struct Host {
    pub(super) id: NodeId,
    discovery: Option<Box<Discovery>>,
    /// The last two bytes of each of its addresses.
    number: usize,
    addresses: Vec<SocketAddr>,
    beacons: bool,
    /// Packets pass only between hosts on the same side.
    pub(super) side: usize,
    /// The time under which the host is in the cluster's schedule.
    wake: Option<Instant>,
    /// The members that discovery has reported.
    pub(super) members: HashMap<NodeId, Member>,
    pub(super) departures: Vec<(NodeId, Reason)>,
    /// The publishers that witnesses have named.
    pub(super) named: BTreeSet<NodeId>,
    pub(super) refusal: Option<Reason>,
    /// The bytes that the host has sent and received, including headers.
    pub(super) bytes: usize,
}

impl Host {
    pub(super) fn discovery(&self) -> &Discovery {
        self.discovery.as_ref().expect("the node is running")
    }

    fn knows(&self, other: &Self) -> bool {
        self.members.get(&other.id).is_some_and(|member| {
            member.record == other.discovery().local.own.record
                && member.addresses.first().is_some_and(|first| other.addresses.contains(first))
        })
    }
}

/// A packet, and where it is from.
pub(super) type Datagram = (Vec<u8>, SocketAddr);

pub(super) struct Cluster {
    seed: u64,
    pub(super) random: fastrand::Rng,
    network: fanwire_netem::Network,
    /// The share of all packets that are lost.
    pub(super) loss: f64,
    /// Each packet takes between this time and twice as long.
    pub(super) latency: Duration,
    /// The hosts, indexed by their numbers in the network.
    pub(super) hosts: Vec<Host>,
    owners: HashMap<SocketAddr, HostId>,
    /// When each host next has a packet to read or a timer to run.
    schedule: BTreeSet<(Instant, HostId)>,
    /// While this is set, it collects each packet that is delivered.
    pub(super) recording: Option<Vec<(usize, Datagram)>>,
}

pub(super) fn address(subnet: u8, node: usize) -> SocketAddr {
    ([10, subnet, (node >> 8) as u8, node as u8], 7400).into()
}

fn subnet(address: SocketAddr) -> u8 {
    if let IpAddr::V4(ip) = address.ip() { ip.octets()[1] } else { PRIVATE }
}

pub(super) fn offer(topic: String) -> Offer {
    Offer { topic: topic.into(), keep_last: 0, group: "".into() }
}

impl Cluster {
    pub(super) fn new(seed: u64) -> Self {
        Self {
            seed,
            random: fastrand::Rng::with_seed(seed),
            network: fanwire_netem::Network::new(!seed, Instant::now()),
            loss: 0.0,
            latency: Duration::from_micros(250),
            hosts: Vec::new(),
            owners: HashMap::default(),
            schedule: BTreeSet::new(),
            recording: None,
        }
    }

    pub(super) fn start(&mut self, setup: &Setup) -> usize {
        let node = self.network.add_host();
        self.network.host(node).delay = Duration::ZERO;
        let id = NodeId(self.random.u64(..));
        let number = setup.replaces.unwrap_or(node);
        let addresses: Vec<_> = setup.subnets.iter().map(|&net| address(net, number)).collect();
        self.owners.extend(addresses.iter().map(|&address| (address, node)));
        let record = Record {
            filters_version: 1,
            name: format!("node-{node}"),
            addresses: addresses.clone(),
            published: vec![offer(format!("sensor/{node}"))],
            subscribed: vec![format!("sensor/{}", node + 1).into()],
            ..Record::default()
        };
        let discovery =
            Discovery::new(setup.cluster, setup.key.as_ref(), id, record, self.network.now());
        self.hosts.push(Host {
            id,
            discovery: Some(Box::new(discovery)),
            addresses,
            beacons: setup.beacons,
            side: 0,
            number,
            wake: None,
            members: HashMap::default(),
            departures: Vec::new(),
            named: BTreeSet::new(),
            refusal: None,
            bytes: 0,
        });
        self.with(node, |discovery, now| {
            if setup.beacons {
                discovery.start_beacons(now);
            }
            discovery.set_seeds(&setup.seeds, now);
        });
        node
    }

    pub(super) fn start_many(&mut self, count: usize, setup: &Setup, pause: Duration) {
        for _ in 0..count {
            self.run(pause);
            self.start(setup);
        }
    }

    pub(super) fn kill(&mut self, node: usize) {
        let host = &mut self.hosts[node];
        host.discovery = None;
        host.members = HashMap::default();
        self.network.kill(node);
    }

    pub(super) fn close(&mut self, node: usize) {
        self.with(node, |discovery, _| discovery.leave(&Default::default()));
        self.kill(node);
    }

    pub(super) fn stall(&mut self, node: usize, time: Duration) {
        self.network.freeze(node, time);
    }

    pub(super) fn change_record(&mut self, node: usize, change: impl FnOnce(&mut Record)) {
        self.with(node, |discovery, now| {
            let mut record = Record::clone(&discovery.local.own.record);
            change(&mut record);
            record.published.sort_by(|a, b| a.topic.cmp(&b.topic));
            record.published.dedup();
            record.subscribed.sort();
            discovery.set_record(record, now);
        });
    }

    /// Has some nodes see a publisher of this topic go.
    pub(super) fn see_off(&mut self, witnesses: Range<usize>, publisher: NodeId, topic: &str) {
        let record = Record { ended: vec![topic.into()], registrations: 1, ..Record::default() };
        for node in witnesses {
            self.with(node, |discovery, now| {
                discovery.local.leavers.add((publisher, &record), None, Duration::ZERO, (), now)
            });
        }
    }

    /// Moves a node to another subnet.
    pub(super) fn relocate(&mut self, node: usize, subnet: u8) {
        let address = address(subnet, self.hosts[node].number);
        self.owners.retain(|_, owner| *owner != node);
        self.owners.insert(address, node);
        self.hosts[node].addresses = vec![address];
        self.change_record(node, |record| record.addresses = vec![address]);
    }

    pub(super) fn inject(&mut self, node: usize, (mut bytes, from): Datagram) {
        self.with(node, |discovery, now| discovery.handle(&mut bytes, from, now));
    }

    pub(super) fn running(&self) -> impl Iterator<Item = &Host> {
        self.hosts.iter().filter(|host| host.discovery.is_some())
    }

    pub(super) fn departures(&self) -> usize {
        self.hosts.iter().map(|host| host.departures.len()).sum()
    }

    /// Whether each node knows just those on its side, with their records and working addresses.
    pub(super) fn agrees(&self) -> bool {
        let others = |host: &Host| {
            let id = host.id;
            let side = host.side;
            self.running().filter(move |other| other.side == side && other.id != id)
        };
        self.running().all(|host| host.members.len() == others(host).count())
            && self.running().all(|host| others(host).all(|other| host.knows(other)))
    }

    /// Runs until the nodes agree, which must be within `limit`. Returns how long that took.
    #[track_caller]
    pub(super) fn converge(&mut self, limit: Duration) -> Duration {
        let mut elapsed = Duration::ZERO;
        while !self.agrees() {
            let sizes = || Vec::from_iter(self.running().map(|host| host.members.len()));
            assert!(elapsed < limit, "no agreement in {limit:?}: {:?}", sizes());
            let step = ms(1).max(elapsed / 50);
            self.run(step);
            elapsed += step;
        }
        elapsed
    }

    pub(super) fn run(&mut self, time: Duration) {
        let end = self.network.now() + time;
        while let Some(&(due, node)) = self.schedule.first().filter(|(due, _)| *due <= end) {
            self.schedule.pop_first();
            self.network.advance(due);
            self.hosts[node].wake = None;
            self.turn(node);
        }
        self.network.advance(end);
    }

    /// Gives a node its packets, and then runs its timers. A frozen node is only scheduled again.
    fn turn(&mut self, node: HostId) {
        if self.network.frozen_until(node).is_some() {
            return self.reschedule(node);
        }
        while let Some(Arrival::Datagram(sender, subnet, bytes)) = self.network.poll_datagram(node)
        {
            self.hosts[node].bytes += HEADERS + bytes.len();
            let datagram = (bytes, address(subnet as u8, self.hosts[sender].number));
            if let Some(recording) = &mut self.recording {
                recording.push((node, datagram.clone()));
            }
            self.inject(node, datagram);
        }
        self.with(node, Discovery::handle_timeout);
    }

    /// Moves a node forward in the schedule, if its next packet or timer is due earlier than it is
    /// listed for.
    fn reschedule(&mut self, node: HostId) {
        let host = &mut self.hosts[node];
        let Some(discovery) = &host.discovery else { return };
        let Some(due) =
            discovery.deadline().into_iter().chain(self.network.next_datagram(node)).min()
        else {
            return;
        };
        let due = due.max(self.network.frozen_until(node).unwrap_or(self.network.now()));
        if host.wake.is_some_and(|wake| wake <= due) {
            return;
        }
        if let Some(later) = host.wake.replace(due) {
            self.schedule.remove(&(later, node));
        }
        self.schedule.insert((due, node));
    }

    /// Runs one step of a node, sends its packets and notes its changes.
    pub(super) fn with(&mut self, node: usize, step: impl FnOnce(&mut Discovery, Instant)) {
        let Some(mut discovery) = self.hosts[node].discovery.take() else { return };
        step(&mut discovery, self.network.now());
        let packets = Vec::from_iter(std::iter::from_fn(|| discovery.poll_transmit()));
        let host = &mut self.hosts[node];
        while let Some(change) = discovery.poll_change() {
            match change {
                Change::Present(member) => drop(host.members.insert(member.id, member)),
                Change::Absent(id, reason) => {
                    assert!(host.members.remove(&id).is_some(), "{id} left without having joined");
                    host.departures.push((id, reason));
                }
                Change::Leavers(leavers, _) => {
                    host.named.extend(leavers.iter().map(|it| it.publisher))
                }
                Change::Refused(_, reason) => host.refusal = Some(reason),
                _ => {}
            }
        }
        host.discovery = Some(discovery);
        for (to, bytes) in packets {
            self.transmit(node, to, &bytes);
        }
        self.reschedule(node);
    }

    fn transmit(&mut self, node: usize, to: Destination, bytes: &[u8]) {
        assert!(bytes.len() <= 1280 - 48, "{} bytes do not fit IPv6's MTU", bytes.len());
        let host = &mut self.hosts[node];
        host.bytes += HEADERS + bytes.len();
        let Destination::Node(to) = to else {
            for from in host.addresses.clone() {
                for other in 0..self.hosts.len() {
                    let Host { beacons, addresses, .. } = &self.hosts[other];
                    let is_near = addresses.iter().any(|&own| subnet(own) == subnet(from));
                    if *beacons && is_near {
                        self.carry(node, from, other, bytes);
                    }
                }
            }
            return;
        };
        let near = host.addresses.iter().find(|&&own| subnet(own) == subnet(to));
        let routed = host.addresses.iter().find(|&&own| subnet(own).max(subnet(to)) < PRIVATE);
        if let Some((&from, &other)) = near.or(routed).zip(self.owners.get(&to)) {
            self.carry(node, from, other, bytes);
        }
    }

    /// Puts a packet on the network. Its port carries the subnet of the `source` address.
    fn carry(&mut self, from: HostId, source: SocketAddr, to: HostId, bytes: &[u8]) {
        if self.hosts[from].side != self.hosts[to].side || self.hosts[to].discovery.is_none() {
            return;
        }
        let delay = self.latency.mul_f64(1.0 + self.random.f64());
        self.network.host(from).loss = self.loss;
        self.network.send_delayed_datagram(from, to, subnet(source).into(), bytes, delay);
        self.reschedule(to);
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the seed was {}", self.seed);
        }
    }
}
