//! Sources and receivers on a network, on a clock that jumps to the next event.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::rc::Rc;
use std::time::{Duration, Instant};

use fanwire_pgm::*;
use fanwire_zmtp::{Limits, frame};

use crate::link::{LAN, Lane, Link};
use crate::log::{Log, Message, Seen};

pub const MS: Duration = Duration::from_millis(1);
pub const ODATA: u8 = 4;
pub const RDATA: u8 = 5;
pub const NAK: u8 = 8;

const GROUP: [u8; 4] = [239, 1, 1, 1];
const FIRST_RECEIVER: u32 = 0x0A01_0000;

pub fn source_config(index: u8) -> SourceConfig {
    SourceConfig {
        tsi: Tsi::from_random(6 + u64::from(index)),
        address: [10, 0, 0, index].into(),
        group: GROUP.into(),
        port: 5555,
        nak_port: Some(6000),
        overhead: 28,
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
    pub link: Link,
    /// It neither hears nor speaks.
    pub dead: bool,
    lanes: [Lane; 2],
    wake: Option<Instant>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    ToSource { to: IpAddr, from: IpAddr, datagram: Rc<[u8]> },
    ToReceiver { to: usize, from: IpAddr, datagram: Rc<[u8]> },
    Wake(usize),
}

/// Decides whether a copy of a packet is lost.
type Rule = Box<dyn FnMut(&[u8]) -> bool>;

pub struct Network {
    pub now: Instant,
    pub rng: fastrand::Rng,
    pub sources: BTreeMap<IpAddr, Source>,
    pub nodes: Vec<Node>,
    /// The key of the sources and receivers that are added from now on.
    pub key: Option<[u8; 32]>,
    pub rule: Rule,
    /// While it is set, the sources are reached at this port alone.
    pub open_port: Option<u16>,
    /// While it is set, every source is kept supplied with messages of this size.
    pub flood: Option<usize>,
    /// The bytes of IP packets that the sources have sent, and the packets that have reached them.
    pub sent: usize,
    pub upstream: usize,
    pub changes: Vec<Change>,
    pub refused: Vec<PacketError>,
    /// While it is set, it gets every packet, with its sender and its destination.
    pub recording: Option<Vec<(IpAddr, IpAddr, Vec<u8>)>>,
    events: BinaryHeap<Reverse<(Instant, u64, Event)>>,
    serial: u64,
}

impl Network {
    pub fn new(seed: u64) -> Self {
        Self {
            now: Instant::now(),
            rng: fastrand::Rng::with_seed(seed),
            sources: BTreeMap::new(),
            nodes: Vec::new(),
            key: None,
            rule: Box::new(|_| false),
            open_port: None,
            flood: None,
            sent: 0,
            upstream: 0,
            changes: Vec::new(),
            refused: Vec::new(),
            recording: None,
            events: BinaryHeap::new(),
            serial: 0,
        }
    }

    pub fn add_source(&mut self, config: SourceConfig) {
        let secret =
            self.key.as_ref().map(|key| Secret { key, salt: self.rng.u128(..).to_be_bytes() });
        self.sources.insert(config.address, Source::new(config, secret, self.now));
    }

    pub fn add_receiver(&mut self, config: ReceiverConfig) -> &mut Node {
        let secret =
            self.key.as_ref().map(|key| Secret { key, salt: self.rng.u128(..).to_be_bytes() });
        let receiver =
            Receiver::new(ReceiverConfig { seed: self.rng.u64(..), ..config }, secret, self.now);
        let (log, lanes) = Default::default();
        self.nodes.push_mut(Node { receiver, log, link: LAN, dead: false, lanes, wake: None })
    }

    pub fn set_links(&mut self, link: Link) {
        self.nodes.iter_mut().for_each(|node| node.link = link);
    }

    pub fn source(&mut self, index: u8) -> &mut Source {
        self.sources.get_mut(&source_config(index).address).unwrap()
    }

    pub fn publish(&mut self, index: u8, message: &Message) {
        let (mut frames, now) = (Vec::new(), self.now);
        frame::put_message(&mut frames, message);
        self.source(index).write(&frames, now);
    }

    pub fn seen(&self, receiver: usize, source: u8) -> &[Seen] {
        self.nodes[receiver].log.from(source)
    }

    pub fn address(index: usize) -> IpAddr {
        Ipv4Addr::from(FIRST_RECEIVER + index as u32).into()
    }

    /// Has a receiver see what a test has changed.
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
            self.schedule(at, Event::Wake(index));
        }
        for (to, datagram) in std::mem::take(&mut self.nodes[index].log.outgoing) {
            if self.open_port.is_some_and(|port| port != to.port()) {
                continue;
            }
            let (node, from) = (&mut self.nodes[index], Self::address(index));
            let link = Link { cap: None, ..node.link };
            let arrivals = node.lanes[1].carry(link, datagram.len(), &mut self.rng, self.now);
            arrivals.into_iter().flatten().for_each(|at| self.inject(from, to.ip(), &datagram, at));
        }
    }

    /// Puts a packet on the backbone, to which the sources are attached.
    pub fn inject(&mut self, from: IpAddr, to: IpAddr, datagram: &[u8], at: Instant) {
        self.recording.iter_mut().for_each(|tape| tape.push((from, to, datagram.to_vec())));
        let datagram = Rc::<[u8]>::from(datagram);
        if !to.is_multicast() {
            if !(self.rule)(&datagram) {
                self.schedule(at, Event::ToSource { to, from, datagram });
            }
            return;
        }
        for to in 0..self.nodes.len() {
            let node = &mut self.nodes[to];
            if (self.rule)(&datagram) {
                continue;
            }
            for at in node.lanes[0]
                .carry(node.link, datagram.len(), &mut self.rng, at)
                .into_iter()
                .flatten()
            {
                self.schedule(at, Event::ToReceiver { to, from, datagram: datagram.clone() });
            }
        }
    }

    pub fn run(&mut self, duration: Duration) {
        let end = self.now + duration;
        let mut sources_due = self.drive_sources();
        loop {
            let event = self.events.peek().map(|Reverse((at, ..))| *at);
            match event.into_iter().chain(sources_due).min() {
                Some(next) if next <= end => self.now = next,
                _ => return self.now = end,
            }
            let event = self.events.peek().is_some_and(|Reverse((at, ..))| *at == self.now);
            if !event || self.step() {
                sources_due = self.drive_sources();
            }
        }
    }

    /// Returns whether the event was for a source.
    fn step(&mut self) -> bool {
        match self.events.pop().unwrap().0.2 {
            Event::ToSource { to, from, datagram } => {
                self.upstream += 1;
                let outcome = self
                    .sources
                    .get_mut(&to)
                    .map(|source| source.handle(from, &datagram, self.now));
                self.refused.extend(outcome.and_then(Result::err));
                return true;
            }
            Event::ToReceiver { to, from, datagram } if !self.nodes[to].dead => {
                let Node { receiver, log, .. } = &mut self.nodes[to];
                let outcome =
                    receiver.handle(SocketAddr::new(from, 6000), &datagram, self.now, log);
                log.refused.extend(outcome.err());
                self.wake(to);
            }
            Event::Wake(index) if self.nodes[index].wake == Some(self.now) => {
                self.nodes[index].wake = None;
                self.wake(index);
            }
            _ => {}
        }
        false
    }

    fn drive_sources(&mut self) -> Option<Instant> {
        let (now, mut outgoing) = (self.now, Vec::new());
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
            self.sent += packet.len() + 28;
            self.inject(from, GROUP.into(), &packet, now);
        }
        let due = self.sources.values().map(Source::deadline).min();
        assert!(due.is_none_or(|due| due > now), "a deadline passed without its work being done");
        due
    }

    fn schedule(&mut self, at: Instant, event: Event) {
        self.serial += 1;
        self.events.push(Reverse((at, self.serial, event)));
    }
}
