//! Large groups, and repair by peers.

use fanwire_pgm::ReceiverConfig;

use crate::harness::*;
use crate::link::{LAN, Link};
use crate::log::check_account;
use crate::rate::{capped, flood, keeping_pace, measure};

const SPREAD: Link = Link { jitter: std::time::Duration::from_micros(50), ..LAN };

/// A source that has been running for long enough to know its group.
fn group(seed: u64, size: usize, config: ReceiverConfig) -> Simulation {
    let mut sim = Simulation::new(seed);
    for _ in 0..size {
        sim.add_receiver(config);
    }
    sim.set_links(SPREAD);
    sim.add_source(source_config(1));
    sim.publish(1, &vec![vec![0]]);
    sim.run(MS * (100 + size as u32 / 2));
    assert_eq!(sim.source(1).members().count(), size);
    sim
}

/// Sends packets 1 to `count`, 2 ms apart, and checks that everyone gets everything. Returns the
/// NAKs and the repairs at the source for each.
fn stream(sim: &mut Simulation, count: u8) -> [f64; 2] {
    let sent: Vec<_> = (0..=count).map(|n| vec![vec![n]]).collect();
    for message in &sent[1..] {
        sim.publish(1, message);
        sim.run(2 * MS);
    }
    sim.run(100 * MS);
    (0..sim.nodes.len())
        .for_each(|index| assert_eq!(check_account(sim.seen(index, 1), &sent, 0), 0));
    let stats = sim.source(1).stats();
    [stats.naks, stats.repairs].map(|total| total as f64 / f64::from(count))
}

/// Prints the table in docs/multicast.md.
#[test]
fn naks_and_repairs_hardly_grow_from_ten_to_ten_thousand_receivers() {
    println!(
        "receivers | NAKs for a packet that all miss | NAKs, repairs a packet at 1% | reports a second when idle"
    );
    for (size, count) in [(10, 250), (100, 250), (1000, 100), (10_000, 20)] {
        let mut sim = group(1, size, receiver_config());
        sim.drops = Box::new(|packet| packet[4] == ODATA);
        let [shared, _] = stream(&mut sim, count);

        let mut sim = group(2, size, receiver_config());
        sim.set_links(Link { loss: 0.01, ..SPREAD });
        let [naks, repairs] = stream(&mut sim, count);

        sim.set_links(SPREAD);
        sim.upstream = 0;
        sim.run(10_000 * MS);
        let reports = sim.upstream / 10;
        println!("{size} | {shared:.1} | {naks:.2}, {repairs:.2} | {reports}");
        assert!(shared <= 10.0 && naks <= 10.0 && repairs < 3.0 && reports <= 2100);
    }
}

#[test]
fn a_large_lossy_group_keeps_its_speed_with_sparse_feedback() {
    let mut sim = flood(0, keeping_pace(), &[Link { loss: 0.01, ..capped(50e6, 200e3) }; 100]);
    sim.run(1000 * MS);
    let (goodput, output) = measure(&mut sim, 1000);

    assert!(goodput.iter().all(|&bits| bits > 15e6) && output < 55e6, "{} {output}", goodput[0]);
    assert!(sim.nodes.iter().all(|node| node.log.lost == 0));
}

#[test]
fn neighbours_spare_the_source_and_it_still_repairs_what_all_of_them_miss() {
    for (size, key) in [(4, None), (100, None), (4, Some([7; 32]))] {
        let mut sim = Simulation::new(0);
        sim.key = key;
        for _ in 0..size {
            sim.add_receiver(ReceiverConfig { peer_repair: true, ..receiver_config() });
        }
        sim.add_source(source_config(1));
        sim.publish(1, &vec![vec![0]]);
        sim.run(200 * MS);
        sim.set_links(Link { loss: 0.2 / f64::from(size), ..SPREAD });
        let [_, repairs] = stream(&mut sim, 250);
        let by_peers = sim
            .nodes
            .iter()
            .flat_map(|node| node.receiver.stats())
            .map(|(_, stats)| stats.peer_repairs);
        let by_peers = by_peers.sum::<u64>() as f64 / 250.0;
        assert!(by_peers > 0.1 && repairs < by_peers / 3.0, "{by_peers} and {repairs} of {size}");
    }
    let mut sim = group(0, 100, ReceiverConfig { peer_repair: true, ..receiver_config() });
    sim.drops = Box::new(|packet| packet[4] == ODATA);
    assert!(stream(&mut sim, 50)[0] <= 10.0);
}
