//! Four nodes on one subnet.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fanwire_node_proto::discovery::beacon_reader::BeaconReader;
use fanwire_node_proto::discovery::leavers::Leaver;
use fanwire_node_proto::discovery::{Change, Destination, Discovery, Hint, Offer, Record};
use fanwire_node_proto::{Farewells, TopicFilter, make};

use super::forgery::{self, CLUSTER, HEADER};
use crate::flight::{Faults, InFlight, World, deliver_packets, run_steps};
use crate::{Choices, Unstructured, assert_printable};

const NODES: usize = 4;
const KEY: [u8; 32] = [7; 32];

struct Subnet {
    now: Instant,
    /// Whether the nodes have a key. If they do, no changed packet may get through.
    is_sealed: bool,
    /// Nothing is forged, or no forgery can get through. So every record that arrives must be a true one.
    is_unforged: bool,
    /// The nodes that have started so far have the numbers up to this.
    started: u64,
    hosts: Vec<Host>,
    /// The doctor's reader is shown every packet too.
    signs: BeaconReader,
    /// Each route names the sending host and the receiving one.
    flight: InFlight<(usize, usize)>,
}

struct Host {
    id: u64,
    discovery: Discovery,
    /// The topics of its own record.
    topics: Range<usize>,
    members: BTreeMap<u64, Arc<Record>>,
    has_settled: bool,
    is_cut_off: bool,
}

pub(crate) fn run(input: &mut Unstructured<'_>) {
    let now = Instant::now();
    let is_sealed = input.one_in(8);
    let hosts = Vec::new();
    let flight = InFlight::new();
    let signs = BeaconReader::new(CLUSTER, is_sealed.then_some(&KEY));
    let faults = if input.one_in(4) { Faults::Disorder } else { Faults::Forgery };
    let is_unforged = is_sealed || faults == Faults::Disorder;
    let mut subnet = Subnet { now, is_sealed, is_unforged, started: 0, hosts, signs, flight };
    for index in 0..NODES {
        let host = subnet.start(index, input);
        subnet.hosts.push(host);
    }
    subnet.run_for(input.pick(&[2, 2, 0]));
    run_steps(&mut subnet, faults, input);
    if is_unforged {
        subnet.assert_recovery();
    }
}

fn address(host: usize) -> SocketAddr {
    match host {
        3 => ([0xfd00, 0, 0, 0, 0, 0, 0, 1], 7400).into(),
        _ => ([10, 0, 0, host as u8 + 1], 7400).into(),
    }
}

/// A record with these topics in each of its lists. Its counters tell which they are.
fn record(addresses: &[SocketAddr], topics: Range<usize>) -> Record {
    let names = || topics.clone().map(|number| format!("topic/{number:06}"));
    let offer = |topic: String| Offer { topic: topic.into(), keep_last: 1, group: "g".into() };
    Record {
        name: "a node".into(),
        addresses: addresses.into(),
        published: names().map(offer).collect(),
        subscribed: names().map(TopicFilter::prefix).collect(),
        filters_version: topics.len() as u64,
        workers: Vec::new(),
        ended: names().map(Into::into).collect(),
        withdrawn: topics.start as u64,
        former: names().take(2).map(Into::into).collect(),
        registrations: topics.end as u64,
    }
}

/// The topics that a true record has, by its counters.
fn topics_of(record: &Record) -> Range<usize> {
    record.withdrawn as usize..record.registrations as usize
}

impl Subnet {
    fn start(&mut self, index: usize, input: &mut Unstructured<'_>) -> Host {
        self.started += 1;
        let seeds = Vec::from_iter(input.one_in(3).then(|| address(0)));
        let id = make::node_id(self.started);
        let key = self.is_sealed.then_some(&KEY);
        let mut discovery = Discovery::new(CLUSTER, key, id, Record::default(), self.now);
        if seeds.is_empty() {
            discovery.start_beacons(self.now);
        }
        discovery.set_seeds(&seeds, self.now);
        discovery.set_record(record(&[address(index)], 0..1), self.now);
        let id = self.started;
        let members = BTreeMap::new();
        Host { id, discovery, topics: 0..1, members, has_settled: false, is_cut_off: false }
    }

    /// Gives a host's record other addresses, and changes a few of its topics or a great many.
    fn revise(&mut self, index: usize, input: &mut Unstructured<'_>) {
        let addresses = [address(index), address(input.below(8)), ([127, 0, 0, 1], 1).into()];
        let addresses = &addresses[input.pick(&[0, 0, 1])..][..1 + input.below(2)];
        let Host { discovery, topics, .. } = &mut self.hosts[index];
        let (start, len) = match input.below(32) {
            0 => (topics.start + input.size(1024), 512 + input.size(2048)),
            1 | 2 => (topics.start + input.size(1024), input.size(512)),
            3..=15 => (topics.start, input.size(64)),
            _ => (topics.start + input.size(16), topics.len()),
        };
        *topics = start..start + len;
        discovery.on_hint(Hint::Record(record(addresses, topics.clone()).into()), self.now);
    }

    /// Checks that once the faults end, each node learns of exactly the others, with their present
    /// records.
    fn assert_recovery(&mut self) {
        for (index, host) in self.hosts.iter_mut().enumerate() {
            host.is_cut_off = false;
            host.discovery.set_record(record(&[address(index)], host.topics.clone()), self.now);
        }
        for _ in 0..1200 {
            self.advance(Duration::from_millis(100));
            deliver_packets(self, 1000);
            if self.hosts.iter().all(|host| host.has_settled && self.knows_the_others(host)) {
                return;
            }
        }
        panic!("the nodes do not agree after two minutes");
    }

    fn knows_the_others(&self, host: &Host) -> bool {
        let others = self.hosts.iter().filter(|other| other.id != host.id);
        let others = BTreeMap::from_iter(others.map(|other| (other.id, other.topics.clone())));
        host.members.iter().map(|(&id, record)| (id, topics_of(record))).eq(others)
    }

    /// Sends a forged packet with the header of one of the last.
    fn forge_packet(&mut self, input: &mut Unstructured<'_>) {
        let seen = self.flight.seen().nth(input.size(16));
        let Some((route, mut packet)) = seen.map(|(route, packet)| (route, packet.to_vec())) else {
            return;
        };
        self.forge(&mut packet, 2, |packet| {
            packet.truncate(*HEADER);
            packet.extend(forgery::discovery_packet(input));
        });
        self.deliver(route, packet);
    }

    /// Runs without faults for this many of SWIM's shortest timers.
    fn run_for(&mut self, rounds: usize) {
        for _ in 0..rounds {
            self.advance(Duration::from_millis(120));
            deliver_packets(self, 48);
        }
    }

    fn turn(&mut self, from: usize) {
        self.hosts[from].discovery.handle_timeout(self.now);
        let deadline = self.hosts[from].discovery.deadline();
        assert!(deadline.is_none_or(|due| due > self.now), "discovery would spin");
        self.collect(from);
    }

    fn collect(&mut self, from: usize) {
        let Host { id, discovery, members, has_settled, is_cut_off, .. } = &mut self.hosts[from];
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
                    if self.is_unforged {
                        let expected = record(&member.record.addresses, topics_of(&member.record));
                        assert!(*member.record == expected, "deltas have made a false record");
                    }
                    members.insert(other, member.record);
                }
                Change::Absent(other, _) => {
                    assert!(members.remove(&other.into()).is_some(), "{other} had not joined")
                }
                Change::Refused(_, reason) => assert_printable(reason),
                Change::Greeted => assert!(members.is_empty(), "it has company already"),
                Change::Leavers(leavers, asked) => {
                    assert!(asked <= self.now);
                    for Leaver { publisher, topics, .. } in leavers {
                        assert!(!self.is_unforged || u64::from(publisher) <= self.started);
                        topics.iter().for_each(|topics| assert_printable(topics.as_str()));
                    }
                }
                Change::Settled => {
                    assert!(!std::mem::replace(has_settled, true), "it settles twice")
                }
                Change::Suspected(other)
                | Change::Nudge(other)
                | Change::Ends(other, _)
                | Change::Farewell(other, _) => {
                    assert!(u64::from(other) != *id);
                }
            }
        }
    }
}

impl World for Subnet {
    type Route = (usize, usize);

    fn flight(&mut self) -> &mut InFlight<Self::Route> {
        &mut self.flight
    }

    fn deliver(&mut self, (from, to): Self::Route, mut packet: Vec<u8>) {
        self.now += Duration::from_micros(20);
        self.signs.read(&mut packet.clone());
        self.hosts[to].discovery.handle(&mut packet, address(from), self.now);
        self.turn(to);
    }

    fn act(&mut self, input: &mut Unstructured<'_>) {
        let index = input.below(NODES);
        let other = make::node_id(self.hosts[input.below(NODES)].id);
        match input.below(16) {
            0 => {
                if input.one_in(2) {
                    self.hosts[index].discovery.leave(&Farewells::default());
                }
                self.collect(index);
                self.hosts[index] = self.start(index, input);
            }
            1 | 2 => self.hosts[index].is_cut_off ^= true,
            3 | 4 => self.run_for(input.size(4)),
            5 => self.hosts[index].discovery.on_hint(Hint::Heard(other, self.now), self.now),
            6 => self.hosts[index].discovery.on_hint(Hint::Stalled(other), self.now),
            7..=9 if self.is_sealed || !self.is_unforged => self.forge_packet(input),
            _ => self.revise(index, input),
        }
        self.turn(index);
    }

    fn advance(&mut self, time: Duration) {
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
