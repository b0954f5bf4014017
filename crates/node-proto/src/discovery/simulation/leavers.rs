//! What nodes learn from their witnesses when many publishers leave.

use super::growth::traffic;
use super::*;
use crate::NodeId;
use crate::discovery::leavers::MAX_LEAVERS;

/// The topic that the first node subscribes to.
const WANTED: &str = "sensor/1";

#[test]
fn nodes_that_see_the_same_publishers_go_seldom_ask() {
    let mut cluster = settled(1, 5);
    let mut questions = 0;
    for number in 1..=200 {
        cluster.see_off(0..5, NodeId(number), WANTED);
        cluster.run(secs(1));
        questions += usize::from(!std::mem::take(&mut cluster.hosts[0].named).is_empty());
    }
    // Each of the four witnesses is asked once, when its total first comes.
    assert!(questions <= 6, "{questions}");
}

#[test]
fn questions_cost_little_traffic_and_no_witness_seems_to_have_forgotten_what_the_asker_has_seen() {
    let mut cluster = settled(1, 60);
    traffic(&mut cluster);
    for number in 1..=3000 {
        // The first node misses every tenth.
        cluster.see_off(usize::from(number % 10 == 0)..60, NodeId(number), WANTED);
        cluster.run(ms(20));
    }
    let (_, most) = traffic(&mut cluster);
    assert!(most / 60 < 8000, "{} B/s", most / 60);
    cluster.run(secs(10));
    let named = &cluster.hosts[0].named;
    assert!((1..=300).all(|number| named.contains(&NodeId(10 * number))));
    assert!(!named.contains(&NodeId::UNKNOWN));
}

#[test]
fn leavers_are_learned_although_packets_are_lost() {
    for seed in 0..10 {
        let mut cluster = settled(seed, 3);
        cluster.loss = 0.1;
        (1..=200).for_each(|number| cluster.see_off(1..2, NodeId(number), WANTED));
        cluster.run(secs(30));
        assert_eq!((cluster.hosts[0].named.len(), cluster.hosts[2].named.len()), (200, 0));
    }
}

#[test]
fn a_witness_says_so_if_it_has_forgotten_leavers_that_the_asker_has_missed() {
    let mut cluster = settled(1, 2);
    (0..=MAX_LEAVERS as u64).for_each(|number| cluster.see_off(1..2, NodeId(number + 1), "other"));
    cluster.run(secs(5));
    assert_eq!(Vec::from_iter(&cluster.hosts[0].named), [&NodeId::UNKNOWN]);
}

#[test]
fn a_node_asks_about_all_of_a_partition_however_many_have_left_on_its_own_side() {
    let mut cluster = settled(1, 2);
    cluster.hosts[1].side = 1;
    cluster.see_off(1..2, NodeId(1), WANTED);
    cluster.run(secs(10));
    (0..MAX_LEAVERS as u64).for_each(|number| cluster.see_off(0..1, NodeId(number + 2), "other"));
    cluster.hosts[1].side = 0;
    cluster.run(secs(10));
    assert!(cluster.hosts[0].named.contains(&NodeId(1)));
}

#[test]
fn a_node_that_closes_during_the_handshake_is_never_taken_for_dead() {
    for step in 0..40 {
        let mut cluster = settled(step, 3);
        let node = cluster.start(&Setup::default());
        cluster.run(Duration::from_micros(100 * step));
        cluster.close(node);
        cluster.run(secs(10));
        let mut departures = cluster.hosts.iter().flat_map(|host| &host.departures);
        assert!(departures.all(|it| it.1 != fanwire_core::Reason::TimedOut), "after {step} steps");
    }
}
