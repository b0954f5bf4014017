//! Paths that carry only some packets: through a firewall, over a hop with a small MTU, from a new address.

use fanwire_pgm::{Change, SourceConfig};

use crate::delivery::{pair, send};
use crate::harness::*;
use crate::link::{LAN, Link};
use crate::log::{Message, check_account};

/// Publishes messages of up to 5,000 bytes, one each millisecond, and adds them to `sent`.
fn stream(sim: &mut Simulation, count: usize, sent: &mut Vec<Message>) {
    for _ in 0..count {
        let message = vec![vec![sim.rng.u8(..); sim.rng.usize(..5000)]];
        sim.publish(1, &message);
        sent.push(message);
        sim.run(MS);
    }
}

/// One source and two members, with a key for odd seeds and keeping pace for every other pair of seeds.
fn trio(seed: u64) -> Simulation {
    let mut sim = Simulation::new(seed);
    sim.key = (seed % 2 == 1).then_some([7; 32]);
    (0..2).for_each(|_| _ = sim.add_receiver(receiver_config()));
    sim.add_source(SourceConfig { keep_pace: seed % 4 < 2, ..source_config(1) });
    sim
}

fn sizes_found(sim: &Simulation) -> Vec<usize> {
    let size = |change: &Change| {
        if let Change::SmallerPackets(_, size) = change { Some(*size) } else { None }
    };
    sim.changes.iter().filter_map(size).collect()
}

#[test]
fn members_are_heard_and_repaired_through_a_firewall_that_opens_only_the_endpoints_port() {
    for seed in 0..8 {
        let mut sim = trio(seed);
        let mut sent = Vec::new();
        sim.open_port = Some(5555);
        sim.set_links(Link { loss: 0.02, ..LAN });
        sim.run(100 * MS);
        assert_eq!(sim.source(1).members().count(), 2, "seed {seed}");
        stream(&mut sim, 300, &mut sent);
        sim.run(100 * MS);
        assert!((0..2).all(|member| check_account(sim.seen(member, 1), &sent, seed) == 0));
    }
}

#[test]
fn a_firewall_that_comes_later_costs_no_message_and_the_copies_end_with_it() {
    for seed in 0..4 {
        let mut sim = trio(seed);
        let mut sent = Vec::new();
        stream(&mut sim, 200, &mut sent);
        sim.open_port = Some(5555);
        sim.set_links(Link { loss: 0.02, ..LAN });
        stream(&mut sim, 200, &mut sent);
        sim.run(8000 * MS);
        assert!((0..2).all(|member| check_account(sim.seen(member, 1), &sent, seed) == 0));
        assert!(!sim.changes.iter().any(|change| matches!(change, Change::Left(..))));
        sim.open_port = None;
        sim.run(3000 * MS);
        sim.upstream = 0;
        sim.run(10_000 * MS);
        // Each member reports once a second, and copies every other report.
        assert!(sim.upstream <= 32, "seed {seed}: {}", sim.upstream);
    }
}

#[test]
fn a_source_finds_a_size_that_passes_and_no_message_is_lost_meanwhile() {
    for (seed, (mtu, found)) in (0..12).zip([(1492, 1480), (1300, 1280), (600, 576)].repeat(4)) {
        let mut sim = trio(seed);
        let mut sent = Vec::new();
        sim.set_link(1, Link { mtu, ..LAN });
        stream(&mut sim, 300, &mut sent);
        sim.run(9000 * MS);
        assert_eq!(sizes_found(&sim), [found], "seed {seed}");
        assert!((0..2).all(|member| check_account(sim.seen(member, 1), &sent, seed) == 0));
        let repairs = sim.source(1).stats().repairs;
        stream(&mut sim, 300, &mut sent);
        sim.run(1000 * MS);
        assert!((0..2).all(|member| check_account(sim.seen(member, 1), &sent, seed) == 0));
        assert_eq!(sim.source(1).stats().repairs, repairs, "seed {seed}");
    }
}

#[test]
fn heavy_loss_is_not_taken_for_a_small_mtu() {
    for seed in 0..12 {
        let mut sim = trio(seed);
        sim.set_links(Link { loss: 0.4, burst: [1.0, 8.0][seed as usize % 3 / 2], ..LAN });
        stream(&mut sim, 300, &mut Vec::new());
        sim.run(3000 * MS);
        assert_eq!(sizes_found(&sim), [], "seed {seed}");
    }
}

#[test]
fn jumbo_packets_flow_and_are_repaired_at_a_low_rate() {
    let mut sim = Simulation::new(0);
    let mut sent = Vec::new();
    sim.add_receiver(receiver_config());
    sim.set_link(0, Link { loss: 0.1, ..LAN });
    sim.add_source(SourceConfig { packet_size: 8972, rate: Some(2_000_000), ..source_config(1) });
    stream(&mut sim, 100, &mut sent);
    sim.run(5000 * MS);
    assert_eq!(check_account(sim.seen(0, 1), &sent, 0), 0);
}

#[test]
fn a_stream_goes_on_from_a_new_address_with_repairs_and_no_duplicate() {
    let mut sim = pair(0);
    let first = send(&mut sim, 1);
    sim.drops = Box::new(|_| true);
    let missed = send(&mut sim, 2);
    let mut source = sim.sources.pop_first().unwrap().1;
    let address = source_config(2).address;
    source.relocate(address, Some(6000), 1472);
    sim.sources.insert(address, source);
    sim.drops = Box::new(|_| false);
    sim.run(100 * MS);
    assert_eq!((sim.seen(0, 1), sim.nodes[0].log.sources()), (&[first, missed][..], 1));
}
