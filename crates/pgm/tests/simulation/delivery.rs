//! Order, wholeness and the account of losses.

use std::time::Duration;

use fanwire_pgm::{Departure, Receiver, ReceiverConfig, SourceConfig, Tsi};
use fanwire_zmtp::Gap;

use crate::harness::*;
use crate::link::{LAN, Link};
use crate::log::{Log, Message, Seen, check_account};

fn random_message(rng: &mut fastrand::Rng) -> Message {
    let part = |rng: &mut fastrand::Rng| {
        let most = [1, 70, 70, 300, 5000][rng.usize(..5)];
        vec![rng.u8(..); rng.usize(..most)]
    };
    (0..[1, 1, 1, 2, 4][rng.usize(..5)]).map(|_| part(rng)).collect()
}

pub fn pair(seed: u64) -> Simulation {
    let mut sim = Simulation::new(seed);
    sim.add_receiver(receiver_config());
    sim.add_source(source_config(1));
    sim
}

/// Sends message `n` in a packet of its own.
pub fn send(sim: &mut Simulation, n: u8) -> Seen {
    sim.publish(1, &vec![vec![n]]);
    sim.run(MS / 10);
    Seen::Message(vec![vec![n]])
}

/// Three sources and three receivers, with and without a key and peer repair. The second source's
/// numbers wrap, and the third restarts halfway. Returns the messages lost.
fn stormy_run(seed: u64, recovery: Duration) -> usize {
    let mut sim = Simulation::new(seed);
    sim.key = seed.is_multiple_of(2).then_some([7; 32]);
    for _ in 0..3 {
        sim.add_receiver(ReceiverConfig {
            peer_repair: seed.is_multiple_of(3),
            ..receiver_config()
        });
    }
    let config = |index| SourceConfig { recovery, ..source_config(index) };
    sim.add_source(config(1));
    sim.add_source(SourceConfig { first_sequence: u32::MAX - 20, ..config(2) });
    sim.add_source(config(3));
    let storm = Link { loss: 0.2, jitter: MS * 2 / 5, duplication: 0.1, ..LAN };
    sim.set_link(0, storm);
    sim.set_link(1, Link { burst: 8.0, delay: 5 * MS, ..storm });
    sim.set_link(2, Link { cap: Some((20e6, 20_000.0)), ..storm });
    sim.run(MS);
    let mut sent = [(); 3].map(|()| Vec::new());
    for step in 0..600 {
        if step == 300 {
            sim.source(3).finish();
            sim.run(5000 * MS);
            sim.add_source(SourceConfig { tsi: Tsi::from_random(80), ..config(3) });
        }
        let index = sim.rng.u8(..3);
        let message = random_message(&mut sim.rng);
        sim.publish(index + 1, &message);
        sent[usize::from(index)].push(message);
        let pause = MS * sim.rng.u32(..3) / 10;
        sim.run(pause);
    }
    sim.sources.values_mut().for_each(|source| source.finish());
    sim.run(5000 * MS);
    let mut lost = 0;
    for receiver in 0..3 {
        for (source, sent) in (1..).zip(&sent) {
            lost += check_account(sim.seen(receiver, source), sent, seed);
            assert_eq!(sim.seen(receiver, source).last(), Some(&Seen::Left(Departure::Finished)));
        }
    }
    assert!(sim.sources.values().all(|source| source.members().count() == 0), "seed {seed}");
    lost
}

#[test]
fn everything_arrives_once_and_in_order_through_every_fault() {
    for seed in 0..30 {
        assert_eq!(stormy_run(seed, 10_000 * MS), 0, "seed {seed}");
    }
}

#[test]
fn delivered_plus_lost_equals_sent_when_the_window_is_too_short() {
    for seed in 0..30 {
        assert!(stormy_run(seed, MS) > 0, "seed {seed}");
    }
}

#[test]
fn a_lost_last_packet_is_repaired_within_two_milliseconds() {
    let mut sim = pair(0);
    sim.run(5000 * MS);
    sim.drops = Box::new(|packet| is(packet, &[ODATA], 1));
    let sent = [send(&mut sim, 0), send(&mut sim, 1)];
    assert_eq!(sim.seen(0, 1), &sent[..1]);
    sim.run(MS * 3 / 2);
    assert_eq!(sim.seen(0, 1), sent);
}

#[test]
fn a_receiver_that_misses_the_opening_still_gets_the_first_message() {
    let mut sim = pair(0);
    sim.drops = Box::new(|_| true);
    let first = send(&mut sim, 0);
    sim.drops = Box::new(|_| false);
    let second = send(&mut sim, 1);
    sim.run(5 * MS);
    assert_eq!(sim.seen(0, 1), [first, second]);
}

#[test]
fn a_receiver_that_was_there_at_the_start_accounts_for_it_however_late_it_first_hears() {
    for (recovery, all_repaired) in [(10_000 * MS, true), (1000 * MS, false)] {
        let mut sim = Simulation::new(0);
        sim.add_receiver(receiver_config());
        sim.add_source(SourceConfig { recovery, ..source_config(1) });
        sim.drops = Box::new(|_| true);
        let sent: Vec<_> = (0..200).map(|n| vec![vec![n]]).collect();
        for message in &sent {
            sim.publish(1, message);
            sim.run(10 * MS);
        }
        sim.drops = Box::new(|_| false);
        sim.source(1).finish();
        sim.run(100 * MS);
        assert_eq!(check_account(sim.seen(0, 1), &sent, 0) == 0, all_repaired);
    }
}

#[test]
fn a_source_that_comes_back_after_it_was_given_up_is_not_delivered_twice() {
    let mut sim = Simulation::new(0);
    sim.add_receiver(receiver_config());
    sim.add_source(SourceConfig { recovery: 1_000_000 * MS, ..source_config(1) });
    let first = send(&mut sim, 0);
    sim.drops = Box::new(|_| true);
    sim.run(500_000 * MS);
    sim.drops = Box::new(|_| false);
    let second = send(&mut sim, 1);
    sim.run(100 * MS);
    assert_eq!(
        sim.seen(0, 1),
        [first, Seen::Gap(Gap::Unknown), Seen::Left(Departure::Silent), second]
    );
}

#[test]
fn a_source_that_comes_and_goes_while_there_is_no_room_is_delivered_or_accounted_for() {
    for (window_bytes, all_held) in [(1 << 20, true), (10_000, false)] {
        let mut sim = Simulation::new(0);
        sim.add_receiver(ReceiverConfig { window_bytes, ..receiver_config() });
        sim.nodes[0].log.full = true;
        sim.add_source(source_config(1));
        let sent: Vec<_> = (0..100).map(|n| vec![vec![n; 1000]]).collect();
        sent.iter().for_each(|message| sim.publish(1, message));
        sim.source(1).finish();
        sim.run(1000 * MS);
        assert_eq!(sim.source(1).stats().naks, 0);
        sim.sources.clear();
        sim.run(60_000 * MS);
        assert!(sim.seen(0, 1).is_empty() && sim.nodes[0].receiver.is_held_up());
        sim.nodes[0].log.full = false;
        sim.wake(0);
        sim.run(MS);
        assert_eq!(check_account(sim.seen(0, 1), &sent, 0) == 0, all_held);
    }
}

#[test]
fn an_aborted_source_and_its_receiver_agree_on_what_went_unsent() {
    let mut sim = pair(0);
    let sent: Vec<_> = (0..=255).map(|n| vec![vec![n; 999]]).collect();
    sent.iter().for_each(|message| sim.publish(1, message));
    sim.run(5 * MS);
    let unsent = sim.source(1).abort() as usize;
    sim.run(MS);
    assert!(unsent > 0 && check_account(sim.seen(0, 1), &sent, 0) == unsent);
}

#[test]
fn a_late_joiner_starts_at_the_next_whole_message() {
    let mut sim = pair(0);
    sim.run(100 * MS);
    sim.publish(1, &vec![vec![1; 100_000], vec![2; 100_000]]);
    sim.run(3 * MS);
    sim.add_receiver(receiver_config());
    let next = send(&mut sim, 3);
    sim.run(100 * MS);
    assert_eq!(sim.seen(0, 1).len(), 2);
    assert_eq!(sim.seen(1, 1), [next]);
}

#[test]
fn a_gap_is_given_up_after_the_receivers_recovery_interval() {
    let mut sim = pair(0);
    sim.add_receiver(ReceiverConfig { recovery: 20 * MS, ..receiver_config() });
    sim.drops = Box::new(|packet| is(packet, &[ODATA, RDATA], 1));
    let [first, _, third] = [0, 1, 2].map(|n| send(&mut sim, n));
    sim.run(40 * MS);
    assert_eq!(sim.seen(0, 1), std::slice::from_ref(&first));
    assert_eq!(sim.seen(1, 1), [first, Seen::Gap(Gap::AtMost(1)), third]);
}

#[test]
fn gaps_at_the_source_are_passed_on_in_place_even_at_the_end() {
    let mut sim = pair(0);
    let first = send(&mut sim, 0);
    let now = sim.now;
    sim.source(1).skip(Gap::Unknown, now);
    let second = send(&mut sim, 1);
    sim.source(1).skip(Gap::Exact(5), now);
    sim.run(5 * MS);
    assert_eq!(sim.seen(0, 1), [first, Seen::Gap(Gap::Unknown), second, Seen::Gap(Gap::AtMost(5))]);
}

#[test]
fn a_count_stays_beside_a_gap_of_unknown_size() {
    let mut sim = pair(0);
    let first = send(&mut sim, 0);
    let now = sim.now;
    for gap in [Gap::Exact(2), Gap::Unknown, Gap::Exact(3)] {
        sim.source(1).skip(gap, now);
    }
    let second = send(&mut sim, 1);
    sim.run(5 * MS);
    assert_eq!(sim.seen(0, 1), [first, Seen::Gap(Gap::AtMost(5)), Seen::Gap(Gap::Unknown), second]);
}

#[test]
fn a_source_that_vanishes_leaves_a_gap_of_unknown_size() {
    let mut sim = pair(0);
    let only = send(&mut sim, 0);
    sim.sources.clear();
    sim.run(10_001 * MS);
    assert_eq!(sim.seen(0, 1), [only, Seen::Gap(Gap::Unknown), Seen::Left(Departure::Silent)]);
}

#[test]
fn one_cap_bounds_the_memory_behind_gaps_and_nothing_is_lost_to_it() {
    let mut sim = Simulation::new(0);
    sim.add_receiver(ReceiverConfig { window_bytes: 100_000, ..receiver_config() });
    sim.drops = Box::new(|packet| is(packet, &[ODATA], 0));
    sim.open_port = Some(0);
    let sent: Vec<_> = (0..=255).map(|n| vec![vec![n; 2000]]).collect();
    for source in 1..=3 {
        sim.add_source(source_config(source));
        sent.iter().for_each(|message| sim.publish(source, message));
    }
    sim.run(200 * MS);
    assert!((100_000..102_000).contains(&sim.nodes[0].receiver.memory()));
    sim.drops = Box::new(|_| false);
    sim.open_port = None;
    sim.run(5000 * MS);
    (1..=3).for_each(|source| assert_eq!(check_account(sim.seen(0, source), &sent, 0), 0));
}

#[test]
fn sources_beyond_the_limit_are_not_admitted() {
    let mut sim = Simulation::new(0);
    sim.add_receiver(ReceiverConfig { max_sources: 2, ..receiver_config() });
    (1..=5).for_each(|source| sim.add_source(source_config(source)));
    sim.run(5000 * MS);
    assert_eq!(sim.nodes[0].receiver.stats().count(), 2);
}

#[test]
fn an_oversized_message_is_a_gap_and_the_stream_goes_on() {
    let mut sim = pair(0);
    sim.publish(1, &vec![vec![0; (1 << 20) + 1]]);
    let next = send(&mut sim, 1);
    sim.run(200 * MS);
    assert_eq!(sim.seen(0, 1), [Seen::Gap(Gap::AtMost(1)), next]);
    assert_eq!(sim.nodes[0].log.malformed, 1);
}

/// Gives a damaged packet a good checksum, so that it gets past the first check.
fn mend_checksum(packet: &mut [u8]) {
    packet[6..8].fill(0);
    let words = packet
        .chunks(2)
        .map(|pair| u32::from(pair[0]) << 8 | u32::from(*pair.get(1).unwrap_or(&0)));
    let sum = words.sum::<u32>() % 0xFFFF;
    packet[6..8].copy_from_slice(&(!(sum as u16)).to_be_bytes());
}

#[test]
fn damaged_packets_with_good_checksums_yield_only_whole_messages_in_bounded_memory() {
    for seed in 0..200 {
        let mut sim = pair(seed);
        let config = ReceiverConfig { window_bytes: 20_000, ..receiver_config() };
        let mut receiver = Receiver::new(config, None, sim.now);
        let mut log = Log::default();
        let mut rng = sim.rng.fork();
        for _ in 0..100 {
            sim.publish(1, &random_message(&mut rng));
            sim.now += 10 * MS;
            let now = sim.now;
            let mut damage = |transmit: fanwire_pgm::Transmit<'_>| {
                for packet in transmit.bytes.chunks(transmit.segment) {
                    let mut packet = packet.to_vec();
                    if rng.u8(..4) == 0 {
                        let at = rng.usize(..packet.len().min(56));
                        packet[at] = rng.u8(..);
                        mend_checksum(&mut packet);
                    }
                    let _ = receiver.handle(([10, 0, 0, 1], 6000).into(), &packet, now, &mut log);
                }
                transmit.bytes.len()
            };
            while sim.source(1).transmit(now, &mut damage).is_some() {}
            receiver.poll(now, &mut log);
            assert!(receiver.memory() < 2 << 20, "seed {seed}");
        }
        receiver.poll(sim.now + 400_000 * MS, &mut log);
        assert_eq!((receiver.memory(), receiver.deadline()), (0, None), "seed {seed}");
    }
}
