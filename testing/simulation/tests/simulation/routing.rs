//! Who gets what, and what that costs the publisher's link.

use fanwire_core::Reason;

use super::world::World;
use super::{FOREVER, MIB, ROOMY, ms, options, seeds};
use fanwire_node_proto::{Config, TopicFilter, TopicOptions};

const SUBSCRIBERS: usize = 8;

/// Node 0 publishes some values in each step. Returns its bytes sent for each byte published.
fn copies(seed: u64, count: usize, event: impl Fn(&mut World)) -> f64 {
    let mut world = World::new(seed, 3, ROOMY);
    world.publisher(&options(), "a");
    world.link(0).up.rate = 10 * MIB;
    for _ in 0..SUBSCRIBERS {
        world.subscriber(&options(), "a");
    }
    world.idle(ms(500));
    world.run(ms(500), |world| _ = world.publish(0, "a", count, 4000));
    event(&mut world);
    world.run(ms(500), |world| _ = world.publish(0, "a", count, 4000));
    world.settle();
    assert!((1..=SUBSCRIBERS).all(|node| world.tally(node) == (world.total(), 0)));
    world.nodes[0].sent.iter().sum::<usize>() as f64 / (world.total() * 4000) as f64
}

#[track_caller]
fn assert_copies(count: usize, event: impl Fn(&mut World), most: f64) {
    let all = Vec::from_iter(seeds(3).map(|seed| copies(seed, count, &event)));
    assert!(all.iter().all(|&copies| copies < most), "{all:?}");
}

fn kill_busiest(world: &mut World) {
    world.kill(world.busiest(0), FOREVER);
}

#[test]
fn a_message_crosses_the_publishers_link_once() {
    assert_copies(1, |_| {}, 1.03);
}

#[test]
fn so_it_does_when_the_link_is_saturated() {
    assert_copies(8, |_| {}, 1.1);
}

#[test]
fn subscribers_that_are_late_share_one_further_copy_of_what_they_have_missed() {
    // These subscribers miss a fifth of the run, so sending each its own copies would make the
    // ratio 1.8.
    let delay_half = |world: &mut World| {
        for node in 1..=SUBSCRIBERS / 2 {
            world.freeze(world.nodes[node].host, ms(200));
        }
    };
    assert_copies(1, delay_half, 1.45);
}

#[test]
fn subscribers_that_fail_over_one_by_one_come_to_share_again() {
    assert_copies(2, kill_busiest, 3.0);
    assert_copies(8, kill_busiest, 2.0);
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
        for _ in 0..90 {
            world.publisher(&options(), "a");
        }
        let subscriber = world.subscriber(&options(), "a");
        let [before, after] = [(); 2].map(|()| {
            world.idle(ms(600));
            for node in world.nodes.iter_mut() {
                node.sent.fill(0);
            }
            for node in 0..90 {
                world.publish(node, "a", 5, 1000);
            }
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
        let node = world.subscriber(&Config { cluster: cluster.into(), ..options() }, "");
        world.nodes[node].core.watch();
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
    assert_eq!(world.nodes[2].departures, [(world.nodes[0].id, Reason::Closed)]);
}

#[test]
fn a_subscription_does_not_start_early_after_its_connection_has_long_been_idle() {
    for brokers in [0, 1] {
        let mut world = World::new(0, brokers, ROOMY);
        world.step = ms(100);
        world.publisher(&options(), "a");
        world.register(0, "b", TopicOptions::new());
        world.subscriber(&options(), "a");
        world.idle(ms(600_000));
        world.publish(0, "b", 3, 100);
        world.idle(ms(100));
        world.toggle(1, "b".into());
        world.publish(0, "b", 1, 100);
        world.idle(ms(1000));
        assert_eq!(world.sum(1, "b").delivered, 1, "with {brokers} brokers");
    }
}
