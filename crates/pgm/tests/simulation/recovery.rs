//! Coming back from a long cut or a stall, with sources that have changed meanwhile.

use fanwire_pgm::{Departure, ReceiverConfig, SourceConfig, Tsi};
use fanwire_zmtp::Gap;

use crate::delivery::{pair, send};
use crate::link::{LAN, Link};
use crate::log::{Seen, check_account};
use crate::network::*;

/// Replaces the source without a word, as a crash and a restart do.
fn restart(net: &mut Network, life: u64) {
    net.add_source(SourceConfig {
        tsi: Tsi::from_random(life << 48).seated(1),
        ..source_config(1)
    });
}

#[test]
fn a_successor_waits_until_the_dead_sources_messages_have_found_room() {
    let mut net = Network::new(0);
    net.add_receiver(receiver_config());
    net.nodes[0].log.full = true;
    restart(&mut net, 1);
    let last = send(&mut net, 1);
    restart(&mut net, 2);
    let first = send(&mut net, 2);
    assert_eq!(net.nodes[0].log.sources(), 1);
    net.nodes[0].log.full = false;
    net.wake(0);
    assert_eq!(
        net.seen(0, 1),
        [last, Seen::Gap(Gap::Unknown), Seen::Left(Departure::Silent), first]
    );
}

#[test]
fn sources_that_follow_each_other_during_a_stall_all_arrive_in_order() {
    let mut net = Network::new(0);
    net.add_receiver(receiver_config());
    net.nodes[0].log.full = true;
    let mut due = Vec::new();
    for life in 1..=4 {
        restart(&mut net, life.into());
        due.extend((life != 2).then(|| send(&mut net, life)));
        net.source(1).finish();
        net.run(500 * MS);
        due.push(Seen::Left(Departure::Finished));
    }
    net.sources.clear();
    net.run(60_000 * MS);
    net.nodes[0].log.full = false;
    net.wake(0);
    assert_eq!(net.seen(0, 1), due);
}

#[test]
fn a_source_that_starts_during_a_cut_is_heard_from_its_start() {
    for predecessor_closes in [false, true] {
        let mut net = pair(0);
        send(&mut net, 1);
        if predecessor_closes {
            net.source(1).finish();
        }
        net.run(3000 * MS);
        net.rule = Box::new(|_| true);
        net.run(3000 * MS);
        restart(&mut net, 2);
        let first = send(&mut net, 2);
        net.run(8000 * MS);
        net.rule = Box::new(|_| false);
        let second = send(&mut net, 3);
        net.run(100 * MS);
        assert!(net.seen(0, 1).ends_with(&[first, second]), "{:?}", net.seen(0, 1));
    }
}

#[test]
fn a_window_full_of_later_packets_makes_room_for_repairs() {
    for seed in 0..4 {
        let mut net = Network::new(seed);
        net.add_receiver(ReceiverConfig { window_bytes: 1_000_000, ..receiver_config() });
        // The one that sets the pace.
        net.add_receiver(receiver_config());
        net.add_source(source_config(1));
        net.run(100 * MS);
        net.nodes[0].link = Link { loss: 0.2, jitter: MS, ..LAN };
        let sent: Vec<_> = (0..4000).map(|n| vec![vec![n as u8; 1400]]).collect();
        for (n, message) in sent.iter().enumerate() {
            net.nodes[0].dead = (10..1500).contains(&n);
            net.publish(1, message);
            net.run(MS / 2);
            assert!(net.nodes[0].receiver.memory() < 1_004_000);
        }
        net.run(1500 * MS);
        assert_eq!(check_account(net.seen(0, 1), &sent, seed), 0);
    }
}
