//! The rate that finds itself.

use fanwire_pgm::{ReceiverConfig, SourceConfig};

use crate::harness::*;
use crate::link::{LAN, Link};

const SIZE: usize = 1000;

pub fn capped(bits: f64, queue_bytes: f64) -> Link {
    Link { cap: Some((bits, queue_bytes)), ..LAN }
}

/// A source that always has more to send, with a receiver behind each link.
pub fn flood(seed: u64, config: SourceConfig, links: &[Link]) -> Simulation {
    let mut sim = Simulation::new(seed);
    for (index, &link) in links.iter().enumerate() {
        sim.add_receiver(receiver_config()).log.counts_only = true;
        sim.set_link(index, link);
    }
    sim.add_source(config);
    sim.flood = Some(SIZE);
    sim
}

/// Runs for a time. Returns each receiver's goodput and the source's output, in bits a second.
pub fn measure(sim: &mut Simulation, millis: u32) -> (Vec<f64>, f64) {
    let before = Vec::from_iter(sim.nodes.iter().map(|node| node.log.received));
    let sent = sim.sent;
    sim.run(millis * MS);
    let rate = |bytes: usize| bytes as f64 * 8e3 / f64::from(millis);
    let goodput = sim
        .nodes
        .iter()
        .zip(before)
        .map(|(node, before)| (node.log.received - before) as usize * SIZE);
    (goodput.map(rate).collect(), rate(sim.sent - sent))
}

pub fn keeping_pace() -> SourceConfig {
    SourceConfig { keep_pace: true, ..source_config(1) }
}

#[test]
fn it_fills_a_link_without_flooding_it_whatever_its_speed_queue_and_length() {
    for (bits, queue, delay, rate) in [
        (3e6, 30e3, 0, None),
        (10e6, 64e3, 20, None),
        (100e6, 300e3, 0, None),
        (100e6, 30e3, 0, None),
        (100e6, 300e3, 0, Some(4_000_000_000)),
        (100e6, 500e3, 20, None),
        (1e9, 256e3, 0, None),
    ] {
        let link = Link { delay: LAN.delay + delay * MS, ..capped(bits, queue) };
        let mut sim = flood(0, SourceConfig { rate, ..source_config(1) }, &[link]);
        let time = if bits > 5e8 { 500 } else { 3000 };
        sim.run(time * MS);
        let (goodput, output) = measure(&mut sim, time);
        let case = format!("{link:?}: {:.2} through, {:.2} sent", goodput[0] / bits, output / bits);

        assert!(
            goodput[0] > 0.8 * bits && output < 1.1 * bits && sim.nodes[0].log.lost == 0,
            "{case}"
        );
    }
}

#[test]
fn it_follows_a_link_that_narrows_and_widens() {
    let mut sim = flood(0, source_config(1), &[LAN]);
    for bits in [500e6, 20e6, 500e6] {
        sim.set_links(capped(bits, 200e3));
        sim.run(1500 * MS);
        let (goodput, output) = measure(&mut sim, 500);
        assert!(
            goodput[0] > 0.8 * bits && output < 1.1 * bits,
            "{goodput:?} and {output} of {bits}"
        );
    }
    assert_eq!(sim.nodes[0].log.lost, 0);
}

#[test]
fn random_loss_costs_repairs_and_not_speed() {
    for (seed, (loss, burst)) in
        (0..).zip([(0.001, 1.0), (0.01, 1.0), (0.05, 1.0), (0.2, 1.0), (0.03, 10.0)])
    {
        let mut sim = flood(seed, keeping_pace(), &[Link { loss, burst, ..capped(200e6, 300e3) }]);
        sim.run(1000 * MS);
        let share = measure(&mut sim, 2000).0[0] / (200e6 * (1.0 - loss));

        assert!(
            share > 0.7 && sim.nodes[0].log.lost == 0,
            "{share} at {loss} in bursts of {burst}"
        );
    }
}

#[test]
fn jitter_is_not_taken_for_a_queue_and_a_real_one_is_kept_short() {
    for jitter in [0, 1, 10] {
        let mut sim =
            flood(0, keeping_pace(), &[Link { jitter: jitter * MS, ..capped(50e6, 2e6) }]);
        sim.run(2000 * MS);
        let goodput = measure(&mut sim, 2000).0[0];
        let round_trip = sim.source(1).members().next().unwrap().round_trip.unwrap();

        assert!(
            goodput > 20e6 && round_trip < (5 + 4 * jitter) * MS,
            "{goodput} and {round_trip:?}"
        );
    }
}

#[test]
fn a_set_rate_is_a_ceiling() {
    for rate in [100_000, 300_000_000] {
        let mut sim = flood(0, SourceConfig { rate: Some(rate), ..source_config(1) }, &[LAN]);
        sim.run(100 * MS);
        let ratio = measure(&mut sim, if rate < 1_000_000 { 30_000 } else { 500 }).1 / rate as f64;
        assert!((0.98..1.03).contains(&ratio), "{ratio} of {rate}");
    }
}

#[test]
fn two_sources_share_a_link() {
    let mut sim = flood(0, source_config(1), &[capped(100e6, 300e3)]);
    sim.run(1000 * MS);
    sim.add_source(source_config(2));
    sim.run(3000 * MS);
    let sent = |sim: &mut Simulation| {
        [1, 2].map(|index| sim.source(index).members().next().unwrap().sent as f64)
    };
    let before = sent(&mut sim);
    assert!(measure(&mut sim, 3000).0[0] > 80e6);
    let after = sent(&mut sim);
    let ratio = (after[0] - before[0]) / (after[1] - before[1]);
    assert!((0.4..2.5).contains(&ratio), "{ratio}");
}

#[test]
fn no_more_is_in_flight_than_a_socket_buffer_holds() {
    let mut sim = Simulation::new(0);
    sim.add_receiver(ReceiverConfig { socket_packets: 180, ..receiver_config() });
    sim.add_source(SourceConfig { rate: Some(1_000_000_000), ..keeping_pace() });
    sim.run(20 * MS);
    sim.nodes[0].dead = true;
    sim.flood = Some(SIZE);
    sim.sent = 0;
    sim.run(100 * MS);
    assert_eq!(sim.sent / 1500, 180);
}

#[test]
fn one_slow_or_lossy_receiver_sets_the_pace_or_is_left_behind_and_is_named_either_way() {
    let fast = capped(200e6, 300e3);
    for (bad, keep_pace) in [
        (capped(20e6, 50e3), true),
        (capped(20e6, 50e3), false),
        (Link { loss: 0.8, ..LAN }, false),
    ] {
        let config = SourceConfig { keep_pace, window_bytes: 8 << 20, ..source_config(1) };
        let mut sim = flood(0, config, &[fast, bad, fast]);
        sim.run(2000 * MS);
        let (goodput, _) = measure(&mut sim, 2000);
        let lost = sim.nodes.iter().map(|node| node.log.lost > 0).collect::<Vec<_>>();
        let expected = if keep_pace { 16e6..21e6 } else { 120e6..200e6 };
        assert!(
            expected.contains(&goodput[0]) && lost == [false, !keep_pace, false],
            "{goodput:?} {lost:?}"
        );
        let named = sim.changes.iter().filter_map(|change| match change {
            fanwire_pgm::Change::Lagging(member) | fanwire_pgm::Change::Losing(member) => {
                Some(member.address)
            }
            _ => None,
        });
        assert_eq!(std::collections::BTreeSet::from_iter(named), [Simulation::address(1)].into());
    }
}

#[test]
fn a_receiver_that_asks_for_everything_cannot_starve_the_others() {
    let mut sim = flood(0, source_config(1), &[capped(100e6, 300e3); 2]);
    sim.run(1000 * MS);
    let before = sim.nodes[0].log.received;
    let source = source_config(1);
    for round in 0..2000_u32 {
        // A NAK as libzmq sends it, with no checksum, for 63 packets that are in the window.
        let mut nak = vec![0x15, 0xB3, 0, 1, NAK, 3, 0, 0, 0, 0, 0, 0, 0, 7, 0, 0];
        nak.extend((round * 4).to_be_bytes());
        nak.extend([
            0, 1, 0, 0, 10, 0, 0, 1, 0, 1, 0, 0, 239, 1, 1, 1, 0, 4, 1, 0, 0x82, 252, 0, 0,
        ]);
        nak.extend((1..63).flat_map(|n| (round * 4 + n).to_be_bytes()));
        sim.inject([10, 9, 9, 9].into(), source.address, &nak);
        sim.run(MS);
    }
    let goodput = (sim.nodes[0].log.received - before) as f64 * SIZE as f64 * 8.0 / 2.0;
    assert!(sim.source(1).stats().naks > 100_000 && goodput > 50e6, "{goodput}");
}
