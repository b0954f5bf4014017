//! Coming back from a long cut or a stall, with sources that have changed meanwhile.

use fanwire_pgm::{Departure, ReceiverConfig, SourceConfig, Tsi};
use fanwire_zmtp::Gap;

use crate::delivery::{pair, send};
use crate::harness::*;
use crate::link::{LAN, Link};
use crate::log::{Seen, check_account};

/// Replaces the source without a word, as a crash and a restart do.
fn restart(sim: &mut Simulation, life: u64) {
    sim.add_source(SourceConfig {
        tsi: Tsi::from_random(life << 48).with_instance(1),
        ..source_config(1)
    });
}

#[test]
fn a_successor_waits_until_the_dead_sources_messages_have_found_room() {
    let mut sim = Simulation::new(0);
    sim.add_receiver(receiver_config());
    sim.nodes[0].log.full = true;
    restart(&mut sim, 1);
    let last = send(&mut sim, 1);
    restart(&mut sim, 2);
    let first = send(&mut sim, 2);
    assert_eq!(sim.nodes[0].log.sources(), 1);
    sim.nodes[0].log.full = false;
    sim.wake(0);
    assert_eq!(
        sim.seen(0, 1),
        [last, Seen::Gap(Gap::Unknown), Seen::Left(Departure::Silent), first]
    );
}

#[test]
fn sources_that_follow_each_other_during_a_stall_all_arrive_in_order() {
    let mut sim = Simulation::new(0);
    sim.add_receiver(receiver_config());
    sim.nodes[0].log.full = true;
    let mut due = Vec::new();
    for life in 1..=4 {
        restart(&mut sim, life.into());
        due.extend((life != 2).then(|| send(&mut sim, life)));
        sim.source(1).finish();
        sim.run(500 * MS);
        due.push(Seen::Left(Departure::Finished));
    }
    sim.sources.clear();
    sim.run(60_000 * MS);
    sim.nodes[0].log.full = false;
    sim.wake(0);
    assert_eq!(sim.seen(0, 1), due);
}

#[test]
fn a_source_that_starts_during_a_cut_is_heard_from_its_start() {
    for predecessor_closes in [false, true] {
        let mut sim = pair(0);
        send(&mut sim, 1);
        if predecessor_closes {
            sim.source(1).finish();
        }
        sim.run(3000 * MS);
        sim.drops = Box::new(|_| true);
        sim.run(3000 * MS);
        restart(&mut sim, 2);
        let first = send(&mut sim, 2);
        sim.run(8000 * MS);
        sim.drops = Box::new(|_| false);
        let second = send(&mut sim, 3);
        sim.run(100 * MS);
        assert!(sim.seen(0, 1).ends_with(&[first, second]), "{:?}", sim.seen(0, 1));
    }
}

#[test]
fn a_window_full_of_later_packets_makes_room_for_repairs() {
    for seed in 0..4 {
        let mut sim = Simulation::new(seed);
        sim.add_receiver(ReceiverConfig { window_bytes: 1_000_000, ..receiver_config() });
        // The one that sets the pace.
        sim.add_receiver(receiver_config());
        sim.add_source(source_config(1));
        sim.run(100 * MS);
        sim.set_link(0, Link { loss: 0.2, jitter: MS, ..LAN });
        let sent: Vec<_> = (0..4000).map(|n| vec![vec![n as u8; 1400]]).collect();
        for (n, message) in sent.iter().enumerate() {
            sim.nodes[0].dead = (10..1500).contains(&n);
            sim.publish(1, message);
            sim.run(MS / 2);
            assert!(sim.nodes[0].receiver.memory() < 1_004_000);
        }
        sim.run(1500 * MS);
        assert_eq!(check_account(sim.seen(0, 1), &sent, seed), 0);
    }
}
