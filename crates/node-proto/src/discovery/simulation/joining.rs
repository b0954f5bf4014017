//! How nodes find each other.

use super::cluster::{PRIVATE, address};
use super::*;

#[test]
fn fifty_nodes_meet_by_beacons() {
    for seed in 0..20 {
        for (pause, loss, limit) in [(0, 0.0, 100), (20, 0.0, 100), (0, 0.05, 1000)] {
            let mut cluster = Cluster::new(seed);
            cluster.loss = loss;
            cluster.start_many(50, &Setup::default(), ms(pause));
            cluster.converge(ms(limit));
            assert_eq!(cluster.departures(), 0);
        }
    }
}

#[test]
fn a_newcomer_is_known_at_once() {
    for seed in 0..20 {
        let mut cluster = settled(seed, 50);
        cluster.start(&Setup::default());
        cluster.converge(ms(60));
        cluster.start(&Setup::seeded([seed as usize]));
        cluster.converge(ms(60));
    }
}

#[test]
fn fifty_nodes_meet_by_seeds() {
    for seed in 0..20 {
        for (pause, loss, limit) in [(0, 0.0, 500), (20, 0.0, 150), (0, 0.05, 1500)] {
            let mut cluster = Cluster::new(seed);
            cluster.loss = loss;
            cluster.start_many(50, &Setup::seeded([0, 1]), ms(pause));
            cluster.converge(ms(limit));
        }
    }
}

#[test]
fn a_seed_may_start_last() {
    for seed in 0..20 {
        let mut cluster = Cluster::new(seed);
        cluster.start_many(49, &Setup::seeded([49]), ms(7));
        cluster.run(secs(30));
        cluster.start(&Setup::seeded([]));
        cluster.converge(ms(1000));
    }
}

#[test]
fn any_member_will_do_as_a_seed() {
    for seed in 0..20 {
        let mut cluster = Cluster::new(seed);
        for node in 0..50 {
            let other = cluster.random.usize(..node.max(1));
            cluster.start(&Setup::seeded([other]));
        }
        cluster.converge(ms(1500));
    }
}

#[test]
fn a_newcomer_joins_after_the_first_seeds_have_died() {
    for seed in 0..10 {
        let mut cluster = settled_with(seed, 30, &Setup::seeded([0, 1]));
        for node in 0..2 {
            cluster.kill(node);
        }
        cluster.start(&Setup::seeded([0, 1, 17]));
        cluster.run(ms(100));
        assert_eq!(cluster.hosts[30].members.len(), 28);
        cluster.converge(secs(5));
    }
}

#[test]
fn one_seed_joins_two_subnets() {
    for seed in 0..10 {
        let mut cluster = settled(seed, 25);
        let far = Setup { subnets: vec![1], ..Setup::default() };
        cluster.start_many(24, &far, ms(5));
        cluster.run(secs(5));
        assert_eq!(cluster.hosts[0].members.len(), 24);
        cluster.start(&Setup { seeds: vec![address(0, 3)], ..far });
        cluster.converge(ms(1500));
    }
}

#[test]
fn nodes_meet_across_a_slow_network() {
    for seed in 0..5 {
        let mut cluster = Cluster::new(seed);
        cluster.latency = ms(60);
        cluster.start_many(30, &Setup::seeded([0]), ms(5));
        cluster.converge(secs(3));
        cluster.run(secs(60));
        assert_eq!(cluster.departures(), 0);
    }
}

#[test]
fn an_unreachable_first_address_is_passed_over() {
    for seed in 0..10 {
        let mut cluster = Cluster::new(seed);
        cluster.start_many(5, &Setup { subnets: vec![PRIVATE, 0], ..Setup::default() }, ms(5));
        cluster.run(secs(1));
        cluster.start_many(5, &Setup { subnets: vec![1], ..Setup::seeded([0]) }, ms(5));
        cluster.converge(ms(250));
        for host in &cluster.hosts[5..] {
            assert_eq!(host.members[&cluster.hosts[2].id].addresses[0], address(0, 2));
        }
        cluster.run(secs(30));
        assert_eq!(cluster.departures(), 0);
    }
}

#[test]
fn a_restart_at_the_same_address_is_a_new_node() {
    for seed in 0..10 {
        for setup in [Setup::default(), Setup::seeded([0])] {
            let mut cluster = settled_with(seed, 20, &setup);
            let place = seed as usize % 2;
            cluster.kill(place);
            let node = cluster.start(&Setup { replaces: Some(place), ..setup });
            cluster.run(secs(2));
            assert_eq!(cluster.hosts[node].members.len(), 19);
            cluster.converge(secs(4));
            assert_eq!(cluster.departures(), 19);
        }
    }
}

#[test]
fn a_node_that_changes_its_address_stays_a_member() {
    for seed in 0..20 {
        let mut cluster = settled_with(seed, 20, &Setup::seeded([0]));
        cluster.loss = if seed < 10 { 0.0 } else { 0.05 };
        cluster.relocate(7, 1);
        cluster.converge(if seed < 10 { ms(250) } else { secs(2) });
        cluster.run(secs(20));
        assert_eq!(cluster.departures(), 0);
    }
}
