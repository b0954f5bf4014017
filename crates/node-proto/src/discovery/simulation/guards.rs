//! Tests of packets that must not make a member.

use fanwire_core::Reason;
use itertools::Itertools;

use super::cluster::{Datagram, address};
use super::*;
use crate::NodeId;
use crate::discovery::envelope::Envelope;
use crate::discovery::packet::{Packet, Page, Step};

fn long_filters(count: usize) -> Vec<crate::TopicFilter> {
    (0..count).map(|number| format!("{number:200}").into()).collect()
}

fn keyed(key: u8) -> Setup {
    Setup { key: Some([key; 32]), ..Setup::default() }
}

/// Returns a cluster, and recorded packets of every kind from nodes that have come and gone.
fn recorded(seed: u64, setup: &Setup) -> (Cluster, Vec<(usize, Datagram)>) {
    let mut cluster = settled_with(seed, 4, setup);
    cluster.recording = Some(Vec::new());
    cluster.start_many(2, &Setup { seeds: vec![address(0, 0)], ..setup.clone() }, ms(5));
    cluster.change_record(4, |record| record.subscribed = long_filters(10));
    cluster.run(secs(1));
    cluster.kill(4);
    cluster.close(5);
    cluster.converge(secs(5));
    let packets = cluster.recording.take().unwrap_or_default();
    (cluster, packets)
}

#[test]
fn clusters_on_one_network_stay_apart() {
    let mut cluster = settled(1, 5);
    let other = Setup { cluster: "office", seeds: vec![address(0, 0)], ..Setup::default() };
    cluster.start_many(5, &other, ms(5));
    cluster.run(secs(30));
    assert!(cluster.running().all(|host| host.refusal.is_none()));
    for host in cluster.hosts[5..].iter_mut() {
        host.side = 1;
    }
    assert!(cluster.agrees());
    assert!(cluster.running().all(|host| host.discovery().counters().malformed == 0));
}

#[test]
fn a_wrong_or_missing_key_never_joins() {
    let cases = [
        (keyed(2), Reason::WrongKey, Reason::WrongKey),
        (Setup::default(), Reason::NotEncrypted, Reason::MissingKey),
    ];
    for (setup, inside, outside) in cases {
        let mut cluster = settled_with(1, 5, &keyed(1));
        cluster.start(&Setup { seeds: vec![address(0, 0)], ..setup });
        cluster.run(secs(30));
        cluster.hosts[5].side = 1;
        assert!(cluster.agrees() && cluster.departures() == 0);
        assert_eq!(cluster.hosts[0].refusal, Some(inside));
        assert_eq!(cluster.hosts[5].refusal, Some(outside));
        assert!(cluster.hosts[0].discovery().counters().wrong_key > 0);
    }
}

#[test]
fn a_key_hides_the_records() {
    let has_name = |(_, (bytes, _)): &(_, Datagram)| bytes.windows(5).any(|text| text == b"node-");
    assert!(recorded(1, &Setup::default()).1.iter().any(has_name));
    assert!(!recorded(1, &keyed(1)).1.iter().any(has_name));
}

#[test]
fn replayed_packets_change_nothing() {
    let (mut cluster, packets) = recorded(1, &keyed(1));
    let departures = cluster.departures();
    for pause in [0, 20, 600] {
        cluster.run(secs(pause));
        let newcomer = cluster.start(&keyed(1));
        cluster.converge(ms(250));
        for (node, (bytes, from)) in &packets {
            cluster.inject(*node, (bytes.clone(), *from));
            cluster.inject(newcomer, (bytes.clone(), address(9, 9)));
            cluster.run(ms(1));
            assert!(cluster.agrees());
        }
    }
    assert_eq!(cluster.departures(), departures);
    assert!(cluster.hosts[0].discovery().counters().replayed > 0);
}

#[test]
fn random_bytes_are_counted() {
    let mut cluster = settled(1, 3);
    for _ in 0..10_000 {
        let mut bytes = vec![0; cluster.random.usize(..100)];
        cluster.random.fill(&mut bytes);
        cluster.inject(0, (bytes, address(9, 9)));
    }
    assert_eq!(cluster.hosts[0].discovery().counters().malformed, 10_000);
    assert!(cluster.agrees());
}

#[test]
fn a_flood_of_strangers_keeps_no_newcomer_out_and_no_record_back() {
    let page = Page::whole(Step { from: 0, to: 1 }, &[]);
    let hello = Packet::Hello { generation: 0, ask: None, answer: None, page };
    let seeded = Setup::seeded([0]);
    let floods = [
        (Packet::Beacon { version: 1 }, &Setup::default()),
        (Packet::Beacon { version: 1 }, &seeded),
        (Packet::Bye(Default::default()), &seeded),
        (hello, &Setup::default()),
    ];
    for (seed, (packet, setup)) in (0..6).cartesian_product(&floods) {
        let mut cluster = settled(seed, 2);
        // The strangers come at ten thousand a second, for five seconds.
        for stranger in 0..50_000 {
            let bytes = Envelope::new(setup.cluster, None, NodeId(stranger)).close(packet).unwrap();
            cluster.inject(0, (bytes, address(9, 9)));
            cluster.run(Duration::from_micros(100));
            if stranger == 20_000 {
                cluster.start(setup);
                cluster.change_record(0, |record| record.subscribed = long_filters(50));
            }
        }
        assert!(cluster.agrees() && cluster.departures() == 0, "{packet:?}");
    }
}

#[test]
fn damaged_packets_do_no_lasting_harm() {
    for seed in 0..20 {
        let is_keyed = seed == 0;
        let setup = if is_keyed { keyed(1) } else { Setup::default() };
        let (mut cluster, packets) = recorded(seed, &setup);
        for _ in 0..20_000 {
            let random = &mut cluster.random;
            let (node, (mut bytes, from)) = packets[random.usize(..packets.len())].clone();
            for _ in 0..random.usize(1..4) {
                let place = random.usize(19..bytes.len());
                bytes[place] = [0, 1, 255, random.u8(..)][random.usize(..4)];
            }
            if random.u8(..8) == 0 {
                bytes.truncate(random.usize(..bytes.len()));
            }
            // Without this, the packet would be dropped as a replay before it is parsed.
            cluster.with(node, |discovery, _| {
                if !is_keyed {
                    for (_, peer) in discovery.peers.iter_mut() {
                        peer.replay_window = Default::default();
                    }
                }
            });
            cluster.inject(node, (bytes, from));
            cluster.run(Duration::from_micros(200));
        }
        assert!(cluster.hosts[0].discovery().counters().malformed > 0);
        assert!(!is_keyed || cluster.agrees());
        // Without a key, a packet can rewrite any record, so only the membership has to recover.
        // A damaged ticket can give a false member a round trip of 10 s. It is then suspected for 22 s, doubted for 23 s
        // and remembered for 15 s.
        cluster.run(secs(75));
        for host in cluster.running() {
            assert_eq!((host.members.len(), host.discovery().peers.len()), (3, 3));
        }
    }
}
