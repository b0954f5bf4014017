//! Runs sources and receivers on the simulated network, with a clock that jumps to the next event.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use fanwire_netem::{Arrival, HostId, Network};
use fanwire_pgm::*;
use fanwire_zmtp::{Limits, frame};

use crate::link::{HEADER_BYTES, LAN, Link};
use crate::log::{Log, Message, Seen};

pub const MS: Duration = Duration::from_millis(1);
pub const ODATA: u8 = 4;
pub const RDATA: u8 = 5;
pub const NAK: u8 = 8;

const GROUP: [u8; 4] = [239, 1, 1, 1];
/// The port that each source sends from, and takes NAKs at.
const SOURCE_PORT: u16 = 6000;
const FIRST_RECEIVER: u32 = 0x0A01_0000;

pub fn source_config(index: u8) -> SourceConfig {
    SourceConfig {
        tsi: Tsi::from_random(6 + u64::from(index)),
        address: [10, 0, 0, index].into(),
        group: GROUP.into(),
        port: 5555,
        nak_port: Some(SOURCE_PORT),
        overhead: HEADER_BYTES,
        packet_size: 1472,
        rate: None,
        fixed_rate: false,
        keep_pace: false,
        spins: false,
        on_demand: false,
        liveness: Some(Duration::from_secs(6)),
        recovery: Duration::from_secs(10),
        window_bytes: 64 << 20,
        first_sequence: 0,
    }
}

pub fn receiver_config() -> ReceiverConfig {
    ReceiverConfig {
        group: GROUP.into(),
        port: 5555,
        recovery: Duration::from_secs(10),
        window_bytes: 64 << 20,
        max_sources: 16,
        limits: Limits { message: 1 << 20, parts: 16, command: 0 },
        socket_packets: 3000,
        peer_repair: false,
        spins: false,
        seed: 0,
    }
}

/// Whether a packet is of one of these types, and has this sequence number.
pub fn is(packet: &[u8], kinds: &[u8], sqn: u32) -> bool {
    kinds.contains(&packet[4]) && packet[16..20] == sqn.to_be_bytes()
}

pub struct Node {
    pub receiver: Receiver,
    pub log: Log,
    /// While this is set, the receiver neither gets packets nor runs its timers.
    pub dead: bool,
    /// The time of its earliest entry in `timers`.
    wake: Option<Instant>,
}

/// What runs on a host of the network.
#[derive(Clone, Copy)]
enum Role {
    /// The receiver with this index.
    Receiver(usize),
    /// A source or an injector of packets with this address. Its link has no delay and no faults.
    Backbone(IpAddr),
}

/// Decides whether a packet is lost on its way to everyone.
type Filter = Box<dyn Fn(&[u8]) -> bool>;

pub struct Simulation {
    pub now: Instant,
    pub rng: fastrand::Rng,
    pub sources: BTreeMap<IpAddr, Source>,
    pub nodes: Vec<Node>,
    /// The key of the sources and receivers that are added from now on.
    pub key: Option<[u8; 32]>,
    pub drops: Filter,
    /// While it is set, the sources are reached at this port alone.
    pub open_port: Option<u16>,
    /// While it is set, every source is kept supplied with messages of this size.
    pub flood: Option<usize>,
    /// The bytes of IP packets that the sources have sent.
    pub sent: usize,
    /// The number of packets that have reached the sources.
    pub upstream: usize,
    pub changes: Vec<Change>,
    pub refused: Vec<PacketError>,
    /// While it is set, it gets every packet, with its sender and its destination.
    pub recording: Option<Vec<(IpAddr, IpAddr, Vec<u8>)>>,
    network: Network,
    /// The role of each host, by its number.
    roles: Vec<Role>,
    /// The host of each receiver, by its index. These are the members of the multicast group.
    receiver_hosts: Vec<HostId>,
    backbone_hosts: BTreeMap<IpAddr, HostId>,
    /// When to poll which receiver.
    timers: BinaryHeap<Reverse<(Instant, usize)>>,
}

impl Simulation {
    pub fn new(seed: u64) -> Self {
        let now = Instant::now();
        let mut rng = fastrand::Rng::with_seed(seed);
        Self {
            now,
            network: Network::new(rng.u64(..), now),
            rng,
            sources: BTreeMap::new(),
            nodes: Vec::new(),
            key: None,
            drops: Box::new(|_| false),
            open_port: None,
            flood: None,
            sent: 0,
            upstream: 0,
            changes: Vec::new(),
            refused: Vec::new(),
            recording: None,
            roles: Vec::new(),
            receiver_hosts: Vec::new(),
            backbone_hosts: BTreeMap::new(),
            timers: BinaryHeap::new(),
        }
    }

    pub fn add_source(&mut self, config: SourceConfig) {
        let secret = self.key.map(|key| Secret { key, salt: self.rng.u128(..).to_be_bytes() });
        self.sources.insert(config.address, Source::new(config, secret, self.now));
    }

    pub fn add_receiver(&mut self, config: ReceiverConfig) -> &mut Node {
        let secret = self.key.map(|key| Secret { key, salt: self.rng.u128(..).to_be_bytes() });
        let receiver =
            Receiver::new(ReceiverConfig { seed: self.rng.u64(..), ..config }, secret, self.now);
        let host = self.add_host(Role::Receiver(self.nodes.len()), LAN);
        self.receiver_hosts.push(host);
        self.nodes.push_mut(Node { receiver, log: Log::default(), dead: false, wake: None })
    }

    pub fn set_link(&mut self, receiver: usize, link: Link) {
        link.apply_to(self.network.host(self.receiver_hosts[receiver]));
    }

    pub fn set_links(&mut self, link: Link) {
        (0..self.nodes.len()).for_each(|receiver| self.set_link(receiver, link));
    }

    pub fn source(&mut self, index: u8) -> &mut Source {
        self.sources.get_mut(&source_config(index).address).unwrap()
    }

    pub fn publish(&mut self, index: u8, message: &Message) {
        let mut frames = Vec::new();
        let now = self.now;
        frame::put_message(&mut frames, message);
        self.source(index).write(&frames, now);
    }

    pub fn seen(&self, receiver: usize, source: u8) -> &[Seen] {
        self.nodes[receiver].log.from(source)
    }

    pub fn address(index: usize) -> IpAddr {
        Ipv4Addr::from(FIRST_RECEIVER + index as u32).into()
    }

    /// Polls a receiver, so that it sees what a test has changed, and sends its packets.
    pub fn wake(&mut self, index: usize) {
        let node = &mut self.nodes[index];
        if node.dead {
            return;
        }
        node.receiver.poll(self.now, &mut node.log);
        let deadline = node.receiver.deadline();
        assert!(
            deadline.is_none_or(|at| at > self.now),
            "a deadline passed without its work being done"
        );
        if let Some(at) = deadline.filter(|&at| node.wake.is_none_or(|wake| at < wake)) {
            node.wake = Some(at);
            self.timers.push(Reverse((at, index)));
        }
        for (to, datagram) in std::mem::take(&mut node.log.outgoing) {
            if self.open_port.is_none_or(|port| port == to.port()) {
                self.send(self.receiver_hosts[index], to.ip(), &datagram);
            }
        }
    }

    /// Sends a packet from the backbone, where the sources are, under any address.
    pub fn inject(&mut self, from: IpAddr, to: IpAddr, datagram: &[u8]) {
        let from = self.backbone_host(from);
        self.send(from, to, datagram);
    }

    pub fn run(&mut self, duration: Duration) {
        let end = self.now + duration;
        let mut sources_due = self.drive_sources();
        loop {
            let timer = self.timers.peek().map(|Reverse((at, _))| *at);
            let next =
                [self.network.next_arrival(), timer, sources_due].into_iter().flatten().min();
            self.now = next.map_or(end, |next| next.min(end));
            self.network.advance(self.now);
            if next.is_none_or(|next| next > end) {
                return;
            }
            if let Some((to, Arrival::Datagram(from, _, datagram))) = self.network.poll() {
                let from = self.address_of(from);
                match self.roles[to] {
                    Role::Receiver(index) => self.deliver_to_receiver(index, from, &datagram),
                    Role::Backbone(address) => {
                        self.deliver_to_source(address, from, &datagram);
                        sources_due = self.drive_sources();
                    }
                }
            } else if timer == next {
                self.fire_timer();
            } else {
                sources_due = self.drive_sources();
            }
        }
    }

    fn add_host(&mut self, role: Role, link: Link) -> HostId {
        let host = self.network.add_host();
        link.apply_to(self.network.host(host));
        self.roles.push(role);
        host
    }

    fn backbone_host(&mut self, address: IpAddr) -> HostId {
        if let Some(&host) = self.backbone_hosts.get(&address) {
            return host;
        }
        let host = self.add_host(Role::Backbone(address), Link { delay: Duration::ZERO, ..LAN });
        self.backbone_hosts.insert(address, host);
        host
    }

    fn address_of(&self, host: HostId) -> IpAddr {
        match self.roles[host] {
            Role::Receiver(index) => Self::address(index),
            Role::Backbone(address) => address,
        }
    }

    fn send(&mut self, from: HostId, to: IpAddr, datagram: &[u8]) {
        let sender = self.address_of(from);
        if let Some(recording) = &mut self.recording {
            recording.push((sender, to, datagram.to_vec()));
        }
        if (self.drops)(datagram) {
            return;
        }
        if to.is_multicast() {
            self.network.send_datagram(from, &self.receiver_hosts, SOURCE_PORT, datagram);
        } else {
            let to = self.backbone_host(to);
            self.network.send_datagram(from, &[to], SOURCE_PORT, datagram);
        }
    }

    fn deliver_to_source(&mut self, to: IpAddr, from: IpAddr, datagram: &[u8]) {
        self.upstream += 1;
        if let Some(source) = self.sources.get_mut(&to) {
            self.refused.extend(source.handle(from, datagram, self.now).err());
        }
    }

    fn deliver_to_receiver(&mut self, index: usize, from: IpAddr, datagram: &[u8]) {
        let Node { receiver, log, dead: false, .. } = &mut self.nodes[index] else { return };
        let outcome = receiver.handle(SocketAddr::new(from, SOURCE_PORT), datagram, self.now, log);
        log.refused.extend(outcome.err());
        self.wake(index);
    }

    /// Takes the earliest timer. It is stale if an earlier one has replaced it.
    fn fire_timer(&mut self) {
        let Reverse((at, index)) = self.timers.pop().expect("a timer is due");
        if self.nodes[index].wake.take_if(|wake| *wake == at).is_some() {
            self.wake(index);
        }
    }

    /// Sends all that the sources have due, and returns their next deadline.
    fn drive_sources(&mut self) -> Option<Instant> {
        let now = self.now;
        let mut outgoing = Vec::new();
        for (&address, source) in &mut self.sources {
            let mut send = |transmit: Transmit<'_>| {
                outgoing.extend(
                    transmit
                        .bytes
                        .chunks(transmit.segment)
                        .map(|packet| (address, packet.to_vec())),
                );
                transmit.bytes.len()
            };
            loop {
                while let Some(size) = self.flood.filter(|_| source.room() > 0) {
                    source.write_parts(&[vec![0; size]], now);
                }
                if source.transmit(now, &mut send).is_none() {
                    break;
                }
            }
            self.changes.extend(std::iter::from_fn(|| source.next_change()));
        }
        for (from, packet) in outgoing {
            self.sent += packet.len() + HEADER_BYTES;
            self.inject(from, GROUP.into(), &packet);
        }
        let due = self.sources.values().map(Source::deadline).min();
        assert!(due.is_none_or(|due| due > now), "a deadline passed without its work being done");
        due
    }
}
