//! Four nodes on one subnet.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use fanwire_node_proto::discovery::sign::SignReader;
use fanwire_node_proto::discovery::{Change, Destination, Discovery, Offer, Record};
use fanwire_node_proto::{TopicFilter, TopicKey, make};

use crate::flight::{Flight, Mischief, World, drive, flow};
use crate::{Tape, assert_printable};

const NODES: usize = 4;
const CLUSTER: &str = "a";
const KEY: [u8; 32] = [7; 32];

/// The length of the header, which ends with the sender's counter. A beacon has five bytes more.
static HEADER: LazyLock<usize> = LazyLock::new(|| {
    let now = Instant::now();
    let mut discovery = Discovery::new(CLUSTER, None, make::node_id(0), Record::default(), now);
    discovery.start_beacons(now);
    discovery.handle_timeout(now);
    discovery.poll_transmit().unwrap().1.len() - 5
});

struct Subnet {
    now: Instant,
    /// If so, nothing that is changed may get through.
    is_sealed: bool,
    /// The nodes that have started so far have the numbers up to this.
    started: u64,
    hosts: Vec<Host>,
    /// The doctor's reader is shown every packet too.
    signs: SignReader,
    /// From a host, to a host.
    flight: Flight<(usize, usize)>,
}

struct Host {
    id: u64,
    discovery: Discovery,
    members: BTreeSet<u64>,
    is_cut_off: bool,
}

pub(crate) fn run(tape: &mut Tape<'_>) {
    let (now, is_sealed) = (Instant::now(), tape.one_in(8));
    let (hosts, flight) = (Vec::new(), Flight::new());
    let signs = SignReader::new(CLUSTER, is_sealed.then_some(&KEY));
    let mut subnet = Subnet { now, is_sealed, started: 0, hosts, signs, flight };
    for index in 0..NODES {
        let host = subnet.start(index, tape);
        subnet.hosts.push(host);
    }
    subnet.run_for(tape.pick(&[2, 2, 0]));
    drive(&mut subnet, Mischief::Forgery, tape);
}

fn address(host: usize) -> SocketAddr {
    match host {
        3 => ([0xfd00, 0, 0, 0, 0, 0, 0, 1], 7400).into(),
        _ => ([10, 0, 0, host as u8 + 1], 7400).into(),
    }
}

/// A record with so many topics of each kind.
fn record(addresses: &[SocketAddr], topics: usize) -> Record {
    let names = || (0..topics).map(|number| format!("topic/{number}"));
    let offer = |topic: String| Offer { topic: topic.into(), keep_last: 1, group: "g".into() };
    Record {
        name: "a node".into(),
        addresses: addresses.into(),
        published: names().map(offer).collect(),
        subscribed: names().map(TopicFilter::prefix).collect(),
        filters_version: topics as u64,
        ended: names().map(Into::into).collect(),
    }
}

impl Subnet {
    fn start(&mut self, index: usize, tape: &mut Tape<'_>) -> Host {
        self.started += 1;
        let seeds = Vec::from_iter(tape.one_in(3).then(|| address(0)));
        let (id, key) = (make::node_id(self.started), self.is_sealed.then_some(&KEY));
        let mut discovery = Discovery::new(CLUSTER, key, id, Record::default(), self.now);
        if seeds.is_empty() {
            discovery.start_beacons(self.now);
        }
        discovery.set_seeds(&seeds, self.now);
        discovery.set_record(record(&[address(index)], 1), self.now);
        Host { id: self.started, discovery, members: BTreeSet::new(), is_cut_off: false }
    }

    /// Lets all go well for so many of SWIM's shortest timers.
    fn run_for(&mut self, rounds: usize) {
        for _ in 0..rounds {
            self.pass(Duration::from_millis(120));
            flow(self, 48);
        }
    }

    fn turn(&mut self, from: usize) {
        self.hosts[from].discovery.handle_timeout(self.now);
        let deadline = self.hosts[from].discovery.deadline();
        assert!(deadline.is_none_or(|due| due > self.now), "discovery would spin");
        self.collect(from);
    }

    fn collect(&mut self, from: usize) {
        let Host { id, discovery, members, is_cut_off } = &mut self.hosts[from];
        while let Some((to, packet)) = discovery.poll_transmit() {
            assert!(packet.len() <= 1280 - 48, "{} bytes do not fit IPv6's MTU", packet.len());
            let reaches = |&host: &usize| {
                !*is_cut_off
                    && [Destination::Subnets, Destination::Node(address(host))].contains(&to)
            };
            (0..NODES).filter(reaches).for_each(|to| self.flight.push((from, to), packet.clone()));
        }
        while let Some(change) = discovery.poll_change() {
            match change {
                Change::Present(member) => {
                    let other = u64::from(member.id);
                    assert!(other != *id && (!self.is_sealed || other <= self.started));
                    assert_printable(make::node_info(&member));
                    members.insert(other);
                }
                Change::Absent(other, _) => {
                    assert!(members.remove(&other.into()), "{other} had not joined")
                }
                Change::Refused(_, reason) => assert_printable(reason),
                Change::Ends(..) => {}
            }
        }
    }
}

impl World for Subnet {
    type Route = (usize, usize);

    fn flight(&mut self) -> &mut Flight<Self::Route> {
        &mut self.flight
    }

    fn deliver(&mut self, (from, to): Self::Route, mut packet: Vec<u8>) {
        self.now += Duration::from_micros(20);
        self.signs.read(&mut packet.clone());
        self.hosts[to].discovery.handle(&mut packet, address(from), self.now);
        self.turn(to);
    }

    fn act(&mut self, tape: &mut Tape<'_>) {
        let index = tape.below(NODES);
        match tape.below(12) {
            0 => {
                if tape.one_in(2) {
                    let ends = vec![(TopicKey::default(), tape.edge()); tape.size(128)];
                    self.hosts[index].discovery.leave(|_| ends.clone());
                }
                self.collect(index);
                self.hosts[index] = self.start(index, tape);
            }
            1 | 2 => self.hosts[index].is_cut_off ^= true,
            3 | 4 => self.run_for(tape.size(4)),
            _ => {
                let addresses =
                    [address(index), address(tape.below(8)), ([127, 0, 0, 1], 1).into()];
                let addresses = &addresses[tape.pick(&[0, 0, 1])..][..1 + tape.below(2)];
                let topics = if tape.one_in(16) { tape.size(512) } else { tape.size(64) };
                self.hosts[index].discovery.set_record(record(addresses, topics), self.now);
            }
        }
        self.turn(index);
    }

    fn pass(&mut self, time: Duration) {
        self.now += time;
        (0..NODES).for_each(|index| self.turn(index));
    }

    /// A copy gets a later counter, or it would be dropped as a replay.
    fn forge(&mut self, packet: &mut Vec<u8>, serial: u8, edit: impl FnOnce(&mut Vec<u8>)) {
        if let Some(counter) = packet.get_mut(..*HEADER).and_then(<[u8]>::last_chunk_mut) {
            *counter =
                u32::from_be_bytes(*counter).wrapping_add(4 * u32::from(serial)).to_be_bytes();
        }
        edit(packet);
    }
}
