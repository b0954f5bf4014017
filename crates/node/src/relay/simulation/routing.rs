//! Who gets what, and what that costs the publisher's link.

use fanwire_socket::Reason;

use super::world::{FOREVER, World};
use super::{MIB, ROOMY, options, seeds};
use crate::simulation::ms;
use crate::{NodeId, NodeOptions, TopicFilter};

const AUDIENCE: usize = 8;

/// Node 0 publishes so many values in each step. Returns its bytes sent for each byte published.
fn copies(seed: u64, count: usize, event: impl Fn(&mut World)) -> f64 {
    let mut world = World::new(seed, 3, ROOMY);
    world.publisher(&options(), "a");
    world.nodes[0].up_rate = 10 * MIB;
    (0..AUDIENCE).for_each(|_| _ = world.subscriber(&options(), "a"));
    world.idle(ms(500));
    world.run(ms(500), |world| _ = world.publish(0, "a", count, 4000));
    event(&mut world);
    world.run(ms(500), |world| _ = world.publish(0, "a", count, 4000));
    world.settle();
    assert!((1..=AUDIENCE).all(|node| world.tally(node) == (world.total(), 0)));
    world.nodes[0].sent.iter().sum::<usize>() as f64 / (world.total() * 4000) as f64
}

fn kill_busiest(world: &mut World) {
    world.kill(world.busiest(0), FOREVER);
}

#[test]
fn a_run_crosses_the_publishers_link_once() {
    seeds(3).for_each(|seed| assert!(copies(seed, 1, |_| {}) < 1.03));
}

#[test]
fn so_it_does_when_the_link_is_saturated() {
    seeds(3).for_each(|seed| assert!(copies(seed, 8, |_| {}) < 1.1));
}

#[test]
fn subscribers_that_fail_over_one_by_one_come_to_share_again() {
    seeds(3).for_each(|seed| assert!(copies(seed, 2, kill_busiest) < 3.0));
    seeds(3).for_each(|seed| assert!(copies(seed, 8, kill_busiest) < 2.0));
}

#[test]
fn what_nobody_wants_is_not_sent() {
    let mut world = World::new(0, 3, ROOMY);
    world.publisher(&options(), "a");
    let other = world.subscriber(&options(), "b");
    for is_wanted in [false, true, false] {
        world.idle(ms(500));
        let before = world.nodes[0].sent.clone();
        world.run(ms(500), |world| _ = world.publish(0, "a", 1, 100));
        assert_eq!(world.nodes[0].sent != before, is_wanted);
        world.toggle(other, TopicFilter::prefix("a"));
    }
}

#[test]
fn publishers_spread_over_the_brokers_and_a_new_one_takes_its_share() {
    for seed in seeds(2) {
        let mut world = World::new(seed, 3, ROOMY);
        world.kill(2, ms(1000));
        (0..90).for_each(|_| _ = world.publisher(&options(), "a"));
        let subscriber = world.subscriber(&options(), "a");
        let [before, after] = [(); 2].map(|()| {
            world.idle(ms(600));
            world.nodes.iter_mut().for_each(|node| node.sent.fill(0));
            (0..90).for_each(|node| _ = world.publish(node, "a", 5, 1000));
            world.idle(ms(300));
            Vec::from_iter((0..90).map(|node| world.busiest(node)))
        });
        let shares = [0, 1, 2].map(|broker| after.iter().filter(|&&used| used == broker).count());
        assert!(shares.iter().all(|share| (12..=48).contains(share)), "{shares:?}");
        assert!(before.iter().zip(&after).all(|(before, after)| before == after || *after == 2));
        world.settle();
        assert_eq!(world.tally(subscriber), (900, 0));
        world.vacate();
    }
}

#[test]
fn named_clusters_do_not_meet_and_a_node_with_no_name_meets_all() {
    let mut world = World::new(0, 2, ROOMY);
    for cluster in ["x", "y", ""] {
        let node = world.subscriber(&NodeOptions { cluster: cluster.into(), ..options() }, "");
        world.nodes[node].watches = true;
    }
    for (node, count) in [1, 10, 100].into_iter().enumerate() {
        world.register(node, "a", Default::default());
        world.publish(node, "a", count, 100);
    }
    world.idle(ms(1000));
    assert_eq!([0, 1, 2].map(|node| world.tally(node)), [(101, 0), (110, 0), (111, 0)]);
    world.close(0);
    world.idle(ms(100));
    assert_eq!(world.nodes[1].departures, []);
    assert_eq!(world.nodes[2].departures, [(NodeId(0), Reason::Closed)]);
}
