//! Paths that carry only some packets: through a firewall, over a hop with a small MTU, from a new address.

use fanwire_pgm::{Change, SourceConfig};

use crate::delivery::{pair, send};
use crate::link::{LAN, Link};
use crate::log::{Message, check_account};
use crate::network::*;

/// Publishes messages of up to 5,000 bytes, one each millisecond, and adds them to `sent`.
fn stream(net: &mut Network, count: usize, sent: &mut Vec<Message>) {
    for _ in 0..count {
        let message = vec![vec![net.rng.u8(..); net.rng.usize(..5000)]];
        net.publish(1, &message);
        sent.push(message);
        net.run(MS);
    }
}

/// One source and two members, with a key for odd seeds and keeping pace for every other pair of seeds.
fn trio(seed: u64) -> Network {
    let mut net = Network::new(seed);
    net.key = (seed % 2 == 1).then_some([7; 32]);
    (0..2).for_each(|_| _ = net.add_receiver(receiver_config()));
    net.add_source(SourceConfig { keep_pace: seed % 4 < 2, ..source_config(1) });
    net
}

fn sizes_found(net: &Network) -> Vec<usize> {
    let size = |change: &Change| {
        if let Change::SmallerPackets(_, size) = change { Some(*size) } else { None }
    };
    net.changes.iter().filter_map(size).collect()
}

#[test]
fn members_are_heard_and_repaired_through_a_firewall_that_opens_only_the_endpoints_port() {
    for seed in 0..8 {
        let (mut net, mut sent) = (trio(seed), Vec::new());
        net.open_port = Some(5555);
        net.set_links(Link { loss: 0.02, ..LAN });
        net.run(100 * MS);
        assert_eq!(net.source(1).members().count(), 2, "seed {seed}");
        stream(&mut net, 300, &mut sent);
        net.run(100 * MS);
        assert!((0..2).all(|member| check_account(net.seen(member, 1), &sent, seed) == 0));
    }
}

#[test]
fn a_firewall_that_comes_later_costs_no_message_and_the_copies_end_with_it() {
    for seed in 0..4 {
        let (mut net, mut sent) = (trio(seed), Vec::new());
        stream(&mut net, 200, &mut sent);
        net.open_port = Some(5555);
        net.set_links(Link { loss: 0.02, ..LAN });
        stream(&mut net, 200, &mut sent);
        net.run(8000 * MS);
        assert!((0..2).all(|member| check_account(net.seen(member, 1), &sent, seed) == 0));
        assert!(!net.changes.iter().any(|change| matches!(change, Change::Left(..))));
        net.open_port = None;
        net.run(3000 * MS);
        net.upstream = 0;
        net.run(10_000 * MS);
        // Each member reports once a second, and copies every other report.
        assert!(net.upstream <= 32, "seed {seed}: {}", net.upstream);
    }
}

#[test]
fn a_source_finds_a_size_that_passes_and_no_message_is_lost_meanwhile() {
    for (seed, (mtu, found)) in (0..12).zip([(1492, 1480), (1300, 1280), (600, 576)].repeat(4)) {
        let (mut net, mut sent) = (trio(seed), Vec::new());
        net.nodes[1].link = Link { mtu, ..LAN };
        stream(&mut net, 300, &mut sent);
        net.run(9000 * MS);
        assert_eq!(sizes_found(&net), [found], "seed {seed}");
        assert!((0..2).all(|member| check_account(net.seen(member, 1), &sent, seed) == 0));
        let repairs = net.source(1).stats().repairs;
        stream(&mut net, 300, &mut sent);
        net.run(1000 * MS);
        assert!((0..2).all(|member| check_account(net.seen(member, 1), &sent, seed) == 0));
        assert_eq!(net.source(1).stats().repairs, repairs, "seed {seed}");
    }
}

#[test]
fn heavy_loss_is_not_taken_for_a_small_mtu() {
    for seed in 0..12 {
        let mut net = trio(seed);
        net.set_links(Link { loss: 0.4, burst: [1.0, 8.0][seed as usize % 3 / 2], ..LAN });
        stream(&mut net, 300, &mut Vec::new());
        net.run(3000 * MS);
        assert_eq!(sizes_found(&net), [], "seed {seed}");
    }
}

#[test]
fn jumbo_packets_flow_and_are_repaired_at_a_low_rate() {
    let (mut net, mut sent) = (Network::new(0), Vec::new());
    net.add_receiver(receiver_config()).link = Link { loss: 0.1, ..LAN };
    net.add_source(SourceConfig { packet_size: 8972, rate: Some(2_000_000), ..source_config(1) });
    stream(&mut net, 100, &mut sent);
    net.run(5000 * MS);
    assert_eq!(check_account(net.seen(0, 1), &sent, 0), 0);
}

#[test]
fn a_stream_goes_on_from_a_new_address_with_repairs_and_no_duplicate() {
    let mut net = pair(0);
    let first = send(&mut net, 1);
    net.rule = Box::new(|_| true);
    let missed = send(&mut net, 2);
    let (mut source, address) = (net.sources.pop_first().unwrap().1, source_config(2).address);
    source.relocate(address, Some(6000), 1472);
    net.sources.insert(address, source);
    net.rule = Box::new(|_| false);
    net.run(100 * MS);
    assert_eq!((net.seen(0, 1), net.nodes[0].log.sources()), (&[first, missed][..], 1));
}
