//! Subnets with latency, loss and cuts, and the nodes on them.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use fanwire_core::Reason;
use foldhash::HashMap;

use super::ms;
use crate::NodeId;
use crate::discovery::{Change, Destination, Discovery, Member, Offer, Record};

/// Ethernet's, IP's and UDP's.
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
    /// The node whose address it takes over.
    pub(super) replaces: Option<usize>,
}

impl Default for Setup {
    fn default() -> Self {
        let (key, seeds, replaces) = Default::default();
        Self { cluster: "plant", key, beacons: true, seeds, subnets: vec![0], replaces }
    }
}

impl Setup {
    /// With no beacons, and these nodes of the first subnet as seeds.
    pub(super) fn seeded(seeds: impl IntoIterator<Item = usize>) -> Self {
        let seeds = seeds.into_iter().map(|node| address(0, node)).collect();
        Self { beacons: false, seeds, ..Self::default() }
    }
}

pub(super) struct Host {
    pub(super) id: NodeId,
    discovery: Option<Box<Discovery>>,
    addresses: Vec<SocketAddr>,
    beacons: bool,
    /// Packets pass only between hosts on the same side.
    pub(super) side: usize,
    /// It is not run before this time, and its packets wait.
    stalled: Instant,
    wake: Option<Instant>,
    /// What its program has been told.
    pub(super) members: HashMap<NodeId, Member>,
    pub(super) departures: Vec<(NodeId, Reason)>,
    pub(super) refusal: Option<Reason>,
    /// Sent and received, with headers.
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

pub(super) struct Network {
    seed: u64,
    pub(super) random: fastrand::Rng,
    pub(super) now: Instant,
    pub(super) loss: f64,
    /// Each packet takes up to twice as long.
    pub(super) latency: Duration,
    pub(super) hosts: Vec<Host>,
    owners: HashMap<SocketAddr, usize>,
    /// A host's packet or, with none, its timer.
    events: BTreeMap<(Instant, u64), (usize, Option<Datagram>)>,
    scheduled: u64,
    /// While there is one, it gets each packet that is delivered.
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

impl Network {
    pub(super) fn new(seed: u64) -> Self {
        Self {
            seed,
            random: fastrand::Rng::with_seed(seed),
            now: Instant::now(),
            loss: 0.0,
            latency: Duration::from_micros(250),
            hosts: Vec::new(),
            owners: HashMap::default(),
            events: BTreeMap::new(),
            scheduled: 0,
            recording: None,
        }
    }

    pub(super) fn start(&mut self, setup: &Setup) -> usize {
        let (node, id) = (self.hosts.len(), NodeId(self.random.u64(..)));
        let place = setup.replaces.unwrap_or(node);
        let addresses: Vec<_> = setup.subnets.iter().map(|&net| address(net, place)).collect();
        self.owners.extend(addresses.iter().map(|&address| (address, node)));
        let record = Record {
            filters_version: 1,
            name: format!("node-{node}"),
            addresses: addresses.clone(),
            published: vec![offer(format!("sensor/{node}"))],
            subscribed: vec![format!("sensor/{}", node + 1).into()],
            ..Record::default()
        };
        let discovery = Discovery::new(setup.cluster, setup.key.as_ref(), id, record, self.now);
        self.hosts.push(Host {
            id,
            discovery: Some(Box::new(discovery)),
            addresses,
            beacons: setup.beacons,
            side: 0,
            stalled: self.now,
            wake: None,
            members: HashMap::default(),
            departures: Vec::new(),
            refusal: None,
            bytes: 0,
        });
        self.with(node, |discovery, now| {
            setup.beacons.then(|| discovery.start_beacons(now));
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
        (host.discovery, host.members) = Default::default();
    }

    pub(super) fn close(&mut self, node: usize) {
        self.with(node, |discovery, _| discovery.leave(&Default::default()));
        self.kill(node);
    }

    pub(super) fn stall(&mut self, node: usize, time: Duration) {
        self.hosts[node].stalled = self.hosts[node].stalled.max(self.now + time);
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

    pub(super) fn relocate(&mut self, node: usize, address: SocketAddr) {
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
            let (id, side) = (host.id, host.side);
            self.running().filter(move |other| other.side == side && other.id != id)
        };
        self.running().all(|host| host.members.len() == others(host).count())
            && self.running().all(|host| others(host).all(|other| host.knows(other)))
    }

    /// Runs until the nodes agree, which must be within `limit`. Returns how long that took.
    #[track_caller]
    pub(super) fn converge(&mut self, limit: Duration) -> Duration {
        let start = self.now;
        while !self.agrees() {
            let sizes = || Vec::from_iter(self.running().map(|host| host.members.len()));
            assert!(self.now - start < limit, "no agreement in {limit:?}: {:?}", sizes());
            self.run(ms(1).max((self.now - start) / 50));
        }
        self.now - start
    }

    pub(super) fn run(&mut self, time: Duration) {
        let end = self.now + time;
        while let Some(entry) = self.events.first_entry().filter(|entry| entry.key().0 <= end) {
            let ((due, _), (node, datagram)) = entry.remove_entry();
            self.now = due;
            let host = &mut self.hosts[node];
            let (stalled, is_due) = (host.stalled, host.wake == Some(due));
            match datagram {
                _ if host.discovery.is_none() => {}
                Some(_) if stalled > due => self.schedule(stalled, node, datagram),
                Some(datagram) => {
                    host.bytes += HEADERS + datagram.0.len();
                    self.recording.iter_mut().for_each(|all| all.push((node, datagram.clone())));
                    self.inject(node, datagram);
                }
                // After a stall, the packets that have waited come first.
                None if is_due && stalled >= due => {
                    let wake = *host.wake.insert(stalled + Duration::from_nanos(1));
                    self.schedule(wake, node, None);
                }
                None if is_due => {
                    host.wake = None;
                    self.with(node, Discovery::handle_timeout);
                }
                None => {}
            }
        }
        self.now = end;
    }

    /// Does one step of a node, and passes on what comes of it.
    pub(super) fn with(&mut self, node: usize, step: impl FnOnce(&mut Discovery, Instant)) {
        let Some(mut discovery) = self.hosts[node].discovery.take() else { return };
        step(&mut discovery, self.now);
        while let Some((to, bytes)) = discovery.poll_transmit() {
            self.transmit(node, to, bytes);
        }
        let host = &mut self.hosts[node];
        while let Some(change) = discovery.poll_change() {
            match change {
                Change::Present(member) => drop(host.members.insert(member.id, member)),
                Change::Absent(id, reason) => {
                    assert!(host.members.remove(&id).is_some(), "{id} left without having joined");
                    host.departures.push((id, reason));
                }
                Change::Refused(_, reason) => host.refusal = Some(reason),
                _ => {}
            }
        }
        let deadline = discovery.deadline().map(|deadline| deadline.max(self.now));
        host.discovery = Some(discovery);
        if let Some(due) = deadline.filter(|&due| host.wake.is_none_or(|wake| due < wake)) {
            host.wake = Some(due);
            self.schedule(due, node, None);
        }
    }

    fn transmit(&mut self, node: usize, to: Destination, bytes: Vec<u8>) {
        assert!(bytes.len() <= 1280 - 48, "{} bytes do not fit IPv6's MTU", bytes.len());
        let host = &mut self.hosts[node];
        host.bytes += HEADERS + bytes.len();
        let Destination::Node(to) = to else {
            for from in host.addresses.clone() {
                for other in 0..self.hosts.len() {
                    let Host { beacons, addresses, discovery, .. } = &self.hosts[other];
                    let is_near = addresses.iter().any(|&own| subnet(own) == subnet(from));
                    if *beacons && is_near && discovery.is_some() {
                        self.carry(node, other, (bytes.clone(), from));
                    }
                }
            }
            return;
        };
        let near = host.addresses.iter().find(|&&own| subnet(own) == subnet(to));
        let routed = host.addresses.iter().find(|&&own| subnet(own).max(subnet(to)) < PRIVATE);
        if let Some((&from, &other)) = near.or(routed).zip(self.owners.get(&to)) {
            self.carry(node, other, (bytes, from));
        }
    }

    fn carry(&mut self, from: usize, to: usize, datagram: Datagram) {
        if self.hosts[from].side == self.hosts[to].side && self.random.f64() >= self.loss {
            let delay = self.latency.mul_f64(1.0 + self.random.f64());
            self.schedule(self.now + delay, to, Some(datagram));
        }
    }

    fn schedule(&mut self, due: Instant, node: usize, datagram: Option<Datagram>) {
        self.scheduled += 1;
        self.events.insert((due, self.scheduled), (node, datagram));
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the seed was {}", self.seed);
        }
    }
}
