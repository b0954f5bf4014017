//! How nodes find each other.

use super::network::{PRIVATE, address};
use super::*;

#[test]
fn fifty_nodes_meet_by_beacons() {
    for seed in 0..20 {
        for (pause, loss, limit) in [(0, 0.0, 100), (20, 0.0, 100), (0, 0.05, 1000)] {
            let mut network = Network::new(seed);
            network.loss = loss;
            network.start_many(50, &Setup::default(), ms(pause));
            network.converge(ms(limit));
            assert_eq!(network.departures(), 0);
        }
    }
}

#[test]
fn a_newcomer_is_known_at_once() {
    for seed in 0..20 {
        let mut network = settled(seed, 50);
        network.start(&Setup::default());
        network.converge(ms(60));
        network.start(&Setup::seeded([seed as usize]));
        network.converge(ms(60));
    }
}

#[test]
fn fifty_nodes_meet_by_seeds() {
    for seed in 0..20 {
        for (pause, loss, limit) in [(0, 0.0, 500), (20, 0.0, 150), (0, 0.05, 1500)] {
            let mut network = Network::new(seed);
            network.loss = loss;
            network.start_many(50, &Setup::seeded([0, 1]), ms(pause));
            network.converge(ms(limit));
        }
    }
}

#[test]
fn a_seed_may_start_last() {
    for seed in 0..20 {
        let mut network = Network::new(seed);
        network.start_many(49, &Setup::seeded([49]), ms(7));
        network.run(secs(30));
        network.start(&Setup::seeded([]));
        network.converge(ms(1000));
    }
}

#[test]
fn any_member_will_do_as_a_seed() {
    for seed in 0..20 {
        let mut network = Network::new(seed);
        for node in 0..50 {
            let other = network.random.usize(..node.max(1));
            network.start(&Setup::seeded([other]));
        }
        network.converge(ms(1500));
    }
}

#[test]
fn a_newcomer_joins_after_the_first_seeds_have_died() {
    for seed in 0..10 {
        let mut network = settled_with(seed, 30, &Setup::seeded([0, 1]));
        (0..2).for_each(|node| network.kill(node));
        network.start(&Setup::seeded([0, 1, 17]));
        network.run(ms(100));
        assert_eq!(network.hosts[30].members.len(), 28);
        network.converge(secs(5));
    }
}

#[test]
fn one_seed_joins_two_subnets() {
    for seed in 0..10 {
        let mut network = settled(seed, 25);
        let far = Setup { subnets: vec![1], ..Setup::default() };
        network.start_many(24, &far, ms(5));
        network.run(secs(5));
        assert_eq!(network.hosts[0].members.len(), 24);
        network.start(&Setup { seeds: vec![address(0, 3)], ..far });
        network.converge(ms(1500));
    }
}

#[test]
fn nodes_meet_across_a_slow_network() {
    for seed in 0..5 {
        let mut network = Network::new(seed);
        network.latency = ms(60);
        network.start_many(30, &Setup::seeded([0]), ms(5));
        network.converge(secs(3));
        network.run(secs(60));
        assert_eq!(network.departures(), 0);
    }
}

#[test]
fn an_unreachable_first_address_is_passed_over() {
    for seed in 0..10 {
        let mut network = Network::new(seed);
        network.start_many(5, &Setup { subnets: vec![PRIVATE, 0], ..Setup::default() }, ms(5));
        network.run(secs(1));
        network.start_many(5, &Setup { subnets: vec![1], ..Setup::seeded([0]) }, ms(5));
        network.converge(ms(250));
        for host in &network.hosts[5..] {
            assert_eq!(host.members[&network.hosts[2].id].addresses[0], address(0, 2));
        }
        network.run(secs(30));
        assert_eq!(network.departures(), 0);
    }
}

#[test]
fn a_restart_at_the_same_address_is_a_new_node() {
    for seed in 0..10 {
        for setup in [Setup::default(), Setup::seeded([0])] {
            let mut network = settled_with(seed, 20, &setup);
            let place = seed as usize % 2;
            network.kill(place);
            let node = network.start(&Setup { replaces: Some(place), ..setup });
            network.run(secs(2));
            assert_eq!(network.hosts[node].members.len(), 19);
            network.converge(secs(4));
            assert_eq!(network.departures(), 19);
        }
    }
}

#[test]
fn a_node_that_changes_its_address_stays_a_member() {
    for seed in 0..20 {
        let mut network = settled_with(seed, 20, &Setup::seeded([0]));
        network.loss = if seed < 10 { 0.0 } else { 0.05 };
        network.relocate(7, address(1, 7));
        network.converge(if seed < 10 { ms(250) } else { secs(2) });
        network.run(secs(20));
        assert_eq!(network.departures(), 0);
    }
}
