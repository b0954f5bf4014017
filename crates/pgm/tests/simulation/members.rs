//! What a source knows of its receivers, and how it waits for them.

use fanwire_pgm::{Change, Departure, ReceiverConfig, SourceConfig};

use crate::delivery::{pair, send};
use crate::harness::*;
use crate::link::{LAN, Link};
use crate::rate::{capped, flood, keeping_pace, measure};

fn departures(sim: &Simulation) -> Vec<Departure> {
    let why = |change: &Change| if let Change::Left(_, why) = change { Some(*why) } else { None };
    sim.changes.iter().filter_map(why).collect()
}

#[test]
fn a_roll_call_counts_those_who_want_the_topic() {
    let mut sim = Simulation::new(0);
    for prefix in [Some(""), Some("a"), Some("b"), None] {
        sim.add_receiver(receiver_config()).log.prefix = prefix;
    }
    sim.add_source(source_config(1));
    for (topic, count) in [("", 3), ("ab", 2), ("c", 1), ("b", 2)] {
        assert_eq!(sim.source(1).count_interested(topic.as_bytes()), 0);
        let now = sim.now;
        sim.source(1).query(topic.as_bytes(), now);
        sim.run(12 * MS);
        assert_eq!(sim.source(1).count_interested(topic.as_bytes()), count, "{topic:?}");
    }
}

#[test]
fn a_paused_program_holds_a_source_that_keeps_pace_for_any_time_and_loses_nothing() {
    for (sending, receiving) in [(1 << 20, 64 << 20), (64 << 20, 1 << 20), (1 << 16, 1 << 16)] {
        let mut sim = flood(0, SourceConfig { window_bytes: sending, ..keeping_pace() }, &[]);
        let node =
            sim.add_receiver(ReceiverConfig { window_bytes: receiving, ..receiver_config() });
        node.log.counts_only = true;
        sim.set_link(0, Link { loss: 0.01, ..capped(100e6, 300e3) });
        sim.run(100 * MS);
        sim.nodes[0].log.full = true;
        if sending > 1 << 20 || receiving < 1 << 20 {
            sim.run(30_000 * MS);
            assert!(sim.source(1).is_stalled());
        }
        sim.run(1000 * MS);
        assert!(
            sim.changes
                .iter()
                .any(|change| matches!(change, Change::Lagging(member) if member.lag > 0))
        );
        sim.nodes[0].log.full = false;
        sim.wake(0);
        sim.run(100 * MS);
        assert!(measure(&mut sim, 500).0[0] > 50e6 && sim.nodes[0].log.lost == 0);
    }
}

#[test]
fn a_dead_member_holds_the_group_until_it_is_dropped_or_hardly_at_all() {
    for (keep_pace, millis) in [(true, 6100), (false, 100)] {
        let mut sim =
            flood(0, SourceConfig { keep_pace, ..source_config(1) }, &[capped(100e6, 300e3); 3]);
        sim.run(500 * MS);
        sim.nodes[0].dead = true;
        sim.nodes[1].dead = true;
        sim.run(700 * MS);
        assert_eq!(sim.source(1).is_stalled(), keep_pace);
        sim.run(millis * MS);
        assert!(measure(&mut sim, 500).0[2] > 80e6);
        assert_eq!(departures(&sim), if keep_pace { vec![Departure::Silent; 2] } else { vec![] });
    }
}

#[test]
fn a_member_that_leaves_is_not_waited_for_and_its_old_reports_do_not_bring_it_back() {
    let mut sim = pair(0);
    sim.recording = Some(Vec::new());
    sim.run(20 * MS);
    let now = sim.now;
    let node = &mut sim.nodes[0];
    node.receiver.leave(now, &mut node.log);
    sim.wake(0);
    sim.nodes[0].dead = true;
    sim.run(MS);
    for (from, to, datagram) in sim.recording.take().unwrap() {
        sim.inject(from, to, &datagram);
    }
    sim.run(MS);
    assert_eq!((departures(&sim), sim.source(1).members().count()), (vec![Departure::Finished], 0));
}

#[test]
fn a_member_that_was_cut_off_and_dropped_comes_back() {
    let mut sim = pair(0);
    let first = send(&mut sim, 0);
    sim.run(20 * MS);
    sim.set_links(Link { loss: 1.0, ..LAN });
    let second = send(&mut sim, 1);
    sim.run(7000 * MS);
    assert_eq!(departures(&sim), [Departure::Silent]);
    sim.set_links(LAN);
    let third = send(&mut sim, 2);
    sim.run(10 * MS);
    assert_eq!((sim.source(1).members().count(), sim.seen(0, 1)), (1, &[first, second, third][..]));
}

#[test]
fn both_ends_agree_on_what_a_member_has_lost() {
    let mut sim = Simulation::new(0);
    sim.add_receiver(receiver_config());
    sim.add_source(SourceConfig { recovery: 10 * MS, ..source_config(1) });
    sim.drops = Box::new(|packet| is(packet, &[ODATA, RDATA], 1));
    (0..3).for_each(|n| drop(send(&mut sim, n)));
    let now = sim.now;
    sim.source(1).skip(fanwire_zmtp::Gap::Exact(5), now);
    sim.run(200 * MS);
    let member = sim.source(1).members().next().unwrap();
    assert_eq!((member.sent, member.lost, member.lost_alone, member.lag), (8, 6, 1, 0));
    assert_eq!((sim.nodes[0].log.received, sim.nodes[0].log.lost), (2, 6));
}

#[test]
fn after_a_long_outage_a_member_resumes_where_it_was_and_is_heard_again() {
    for (keep_pace, recovery, lost) in [(true, 1000, 0), (false, 60_000, 0), (false, 1000, 1)] {
        let mut sim = Simulation::new(0);
        sim.add_receiver(receiver_config());
        sim.add_source(SourceConfig {
            keep_pace,
            liveness: None,
            recovery: recovery * MS,
            ..source_config(1)
        });
        send(&mut sim, 0);
        sim.run(100_000 * MS);
        sim.set_links(Link { loss: 1.0, ..LAN });
        send(&mut sim, 1);
        sim.run(20_000 * MS);
        sim.set_links(LAN);
        send(&mut sim, 2);
        sim.run(100 * MS);
        assert_eq!((sim.nodes[0].log.received, sim.nodes[0].log.lost), (3 - lost, lost));
        assert_eq!(sim.source(1).members().next().unwrap().unconfirmed_bytes, 0);
    }
}

#[test]
fn a_member_that_no_rate_can_reach_does_not_hold_even_a_source_that_keeps_pace() {
    let config = SourceConfig { window_bytes: 4 << 20, ..keeping_pace() };
    let mut sim = flood(0, config, &[capped(50e6, 300e3), Link { loss: 0.9, ..LAN }]);
    sim.run(15_000 * MS);
    assert!(
        measure(&mut sim, 1000).0[0] > 25e6
            && sim.nodes[0].log.lost == 0
            && sim.nodes[1].log.lost > 0
    );
}
