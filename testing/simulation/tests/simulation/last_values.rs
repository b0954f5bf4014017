//! What brokers keep of publishers that have gone.

use super::world::World;
use super::{KIB, MIB, ROOMY, TIGHT, keeping, ms, options, seeds, with_history};
use fanwire_broker::switch::Limits;
use fanwire_node_proto::{Config, TopicFilter};

/// A publisher that has sent 20 values more than it keeps.
fn keeper(world: &mut World, options: &Config, topic: &str, count: usize, len: usize) -> usize {
    let node = world.add(options);
    world.register(node, topic, keeping(count));
    world.publish(node, topic, count + 20, len);
    world.idle(ms(1500));
    node
}

fn leave_behind(world: &mut World, topic: &str, count: usize, len: usize) {
    let node = keeper(world, &options(), topic, count, len);
    world.close(node);
}

/// What a new subscriber gets.
fn late(world: &mut World, options: &Config, prefix: &str) -> (usize, usize) {
    let node = world.subscriber(options, prefix);
    world.idle(ms(1500));
    world.tally(node)
}

#[test]
fn they_come_once_whatever_the_brokers_and_reconnects() {
    for seed in seeds(10) {
        let mut world = World::new(seed, 3, ROOMY);
        let publisher = keeper(&mut world, &with_history(16 * KIB), "a", 10, 10_000);
        if seed % 2 == 0 {
            world.close(publisher);
        } else {
            world.crash(publisher);
        }
        world.kill(0, ms(100));
        let node = world.subscriber(&options(), "a");
        world.link(node).down.rate = 200 * KIB;
        for _ in 0..10 {
            let time = ms(world.random.u64(..400));
            let broker = world.random.usize(..3);
            world.idle(time);
            world.cut(node, broker, time);
        }
        world.idle(ms(2000));
        world.settle();
        assert_eq!(world.tally(node), (10, 0));
        world.vacate();
    }
}

#[test]
fn a_subscription_that_crosses_the_publishers_going_gets_them_all() {
    for seed in seeds(30) {
        let mut world = World::new(seed, 1 + seed as usize % 2, ROOMY);
        let node = world.add(&options());
        let rate = [2, 100][world.random.usize(..2)] * MIB;
        world.link(node).down.rate = rate;
        let publisher = keeper(&mut world, &options(), "a", 40, 10_000);
        world.toggle(node, TopicFilter::prefix("a"));
        let time = ms(world.random.u64(..16));
        world.idle(time);
        world.close(publisher);
        world.idle(ms(1000));
        assert_eq!(world.tally(node), (40, 0));
    }
}

#[test]
fn they_complete_what_the_publisher_had_begun_to_send() {
    let mut world = World::new(0, 1, ROOMY);
    let publisher = keeper(&mut world, &options(), "a", 40, 10_000);
    let node = world.subscriber(&options(), "a");
    world.link(publisher).up.rate = MIB;
    world.until("some have come", |world| world.tally(node).0 > 0);
    assert!(world.tally(node).0 < 40);
    world.crash(publisher);
    world.idle(ms(200));
    assert_eq!(world.tally(node), (40, 0));
}

#[test]
fn a_subscriber_that_has_had_the_topic_gets_none() {
    let mut world = World::new(0, 2, ROOMY);
    let node = world.subscriber(&options(), "a");
    leave_behind(&mut world, "a", 3, 100);
    for broker in 0..2 {
        world.cut(node, broker, ms(100));
    }
    world.idle(ms(1000));
    assert_eq!(world.tally(node), (23, 0));
}

#[test]
fn they_do_not_come_again_when_their_publisher_is_back_only_to_close() {
    let mut world = World::new(0, 1, ROOMY);
    let publisher = keeper(&mut world, &options(), "a", 3, 100);
    world.cut(publisher, 0, ms(100));
    world.idle(ms(20));
    let node = world.subscriber(&options(), "a");
    world.idle(ms(200));
    assert_eq!(world.tally(node), (3, 0));
    world.close(publisher);
    world.idle(ms(1000));
    assert_eq!(world.tally(node), (3, 0));
}

#[test]
fn a_new_broker_is_given_them_and_a_new_publisher_replaces_them() {
    let mut world = World::new(0, 1, ROOMY);
    let first = keeper(&mut world, &with_history(KIB), "a", 5, 500);
    world.kill(0, ms(100));
    world.idle(ms(1000));
    world.crash(first);
    assert_eq!(late(&mut world, &options(), "a"), (5, 0));
    leave_behind(&mut world, "a", 2, 100);
    assert_eq!(late(&mut world, &options(), "a"), (2, 0));
}

#[test]
fn an_unregistered_topic_leaves_none_even_if_a_broker_was_cut_off_then() {
    let mut world = World::new(0, 2, ROOMY);
    let publisher = keeper(&mut world, &options(), "a", 3, 100);
    world.cut(publisher, 0, ms(1000));
    world.unregister(publisher, "a");
    world.idle(ms(2000));
    world.close(publisher);
    assert_eq!(late(&mut world, &options(), "a"), (0, 0));
}

#[test]
fn the_oldest_give_way_and_subscribers_get_a_gap_for_them() {
    let mut world = World::new(0, 1, Limits { kept: 150 * KIB, ..TIGHT });
    for topic in ["a", "b", "c"] {
        leave_behind(&mut world, topic, if topic == "a" { 100 } else { 6 }, 10_000);
        assert_eq!(
            late(&mut world, &options(), topic),
            if topic == "a" { (15, 85) } else { (6, 0) }
        );
    }
    assert_eq!(world.troubles().len(), 1);
    let tallies = ["a", "b", "c"].map(|topic| late(&mut world, &options(), topic));
    assert_eq!(tallies, [(0, 100), (6, 0), (6, 0)]);
    world.vacate();
}

#[test]
fn they_stay_in_their_cluster_and_within_a_subscribers_queue() {
    let mut world = World::new(0, 1, Limits { queue: MIB, ..TIGHT });
    let named = |cluster: &str| Config { cluster: cluster.into(), ..options() };
    for (cluster, count) in [("x", 90), ("y", 91), ("z", 92)] {
        let node = keeper(&mut world, &named(cluster), "a", count, 10_000);
        world.close(node);
    }
    let tallies = ["x", "y", "other", ""].map(|cluster| late(&mut world, &named(cluster), "a").0);
    assert!(matches!(tallies, [90, 91, 0, 90..=92]), "{tallies:?}");
    assert!(world.peak() <= MIB);
}

#[test]
fn one_that_is_too_large_for_the_subscriber_is_a_gap() {
    let mut world = World::new(0, 1, ROOMY);
    let node = keeper(&mut world, &options(), "a", 4, 100);
    for len in [300 * KIB, 100, 300 * KIB] {
        world.publish(node, "a", 1, len);
    }
    world.close(node);
    let small = Config { max_message_bytes: 256 * KIB, ..options() };
    assert_eq!(
        [late(&mut world, &small, "a"), late(&mut world, &options(), "a")],
        [(2, 2), (4, 0)]
    );
}
