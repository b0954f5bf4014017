//! Deaths, stalls and partitions.

use fanwire_core::Reason;

use super::*;

#[test]
fn every_survivor_reports_the_dead_within_five_seconds() {
    for seed in 0..100 {
        let (size, dead) = [(50, 1), (50, 10), (2, 1), (5, 4), (50, 40)][seed as usize % 5];
        let mut cluster = settled(seed, size);
        cluster.loss = if seed % 2 == 0 { 0.0 } else { 0.05 };
        for node in 0..dead {
            cluster.kill(node);
        }
        cluster.converge(secs(5));
        cluster.run(secs(3));
        for host in cluster.running() {
            assert_eq!(host.departures.len(), dead);
            assert!(host.departures.iter().all(|(_, reason)| *reason == Reason::TimedOut));
        }
    }
}

#[test]
fn a_goodbye_is_reported_at_once() {
    let mut cluster = settled(1, 20);
    cluster.close(0);
    cluster.converge(ms(2));
    cluster.run(secs(30));
    let goodbye = [(cluster.hosts[0].id, Reason::Closed)];
    assert!(cluster.running().all(|host| host.departures == goodbye));
}

#[test]
fn nobody_departs_in_ten_minutes_of_loss_and_stalls() {
    for (seed, size) in [(0, 50), (1, 50), (2, 2), (3, 3), (4, 10)] {
        let mut cluster = settled(seed, size);
        cluster.loss = 0.05;
        for _ in 0..600 * size / 2 {
            let node = cluster.random.usize(..size);
            let time = cluster.random.u64(50..500);
            cluster.stall(node, ms(time));
            cluster.run(secs(2) / size as u32);
        }
        assert_eq!(cluster.departures(), 0);
    }
}

#[test]
fn a_node_returns_from_a_long_stall_and_blames_nobody() {
    for seed in 0..12 {
        let mut cluster = settled_with(seed, 20, &Setup::seeded([0]));
        let time = secs([6, 17, 60][seed as usize % 3]);
        cluster.stall(5, time);
        cluster.run(time);
        assert_eq!(cluster.departures(), 19);
        cluster.converge(secs(2));
        cluster.run(secs(20));
        assert_eq!(cluster.departures(), 19);
    }
}

#[test]
fn partitions_heal() {
    for seed in 0..48 {
        let setup = if seed % 2 == 0 { Setup::default() } else { Setup::seeded([0]) };
        let mut cluster = settled_with(seed, 30, &setup);
        let cut = [15, 1, 4][seed as usize % 3];
        let time = [1, 2, 3, 4, 8, 18, 25, 180];
        let time = secs(time[seed as usize / 6]);
        for host in cluster.hosts[30 - cut..].iter_mut() {
            host.side = 1;
        }
        cluster.run(time);
        assert!(time < secs(8) || cluster.agrees());
        for host in cluster.hosts.iter_mut() {
            host.side = 0;
        }
        cluster.converge(secs(4));
        cluster.run(secs(3));
        let departures = cluster.departures();
        cluster.run(secs(20));
        assert!(cluster.agrees() && cluster.departures() == departures);
        for (node, host) in cluster.hosts.iter().enumerate() {
            let own = if node < 30 - cut { 0..30 - cut } else { 30 - cut..30 };
            let is_own = |id| cluster.hosts[own.clone()].iter().any(|other| other.id == id);
            assert!(!host.departures.iter().any(|&(id, _)| is_own(id)), "a neighbour was blamed");
        }
    }
}

#[test]
fn state_stays_bounded_while_thousands_come_and_go() {
    let mut cluster = settled(1, 5);
    cluster.loss = 0.02;
    for _ in 0..3000 {
        let node = cluster.start(&Setup::default());
        cluster.run(ms(100));
        if node.is_multiple_of(3) {
            cluster.kill(node)
        } else {
            cluster.close(node)
        }
        let discovery = cluster.hosts[0].discovery();
        assert!(discovery.peers.len() < 250 && discovery.local.timers.len() < 1000);
        assert!(discovery.detector.swim.iter_membership_state().len() < 250);
        assert!(discovery.detector.swim.updates_backlog() < 100);
    }
    cluster.converge(secs(10));
    cluster.run(secs(30));
    for discovery in cluster.running().map(|host| host.discovery()) {
        let swim = &discovery.detector.swim;
        assert_eq!((discovery.peers.len(), swim.iter_membership_state().len()), (4, 4));
        assert_eq!(
            (swim.updates_backlog(), discovery.peers.record_bytes),
            (0, 4 * discovery.local.own.record.size())
        );
        assert!(discovery.local.timers.len() < 10);
    }
}
