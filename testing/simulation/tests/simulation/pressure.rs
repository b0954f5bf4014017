//! Slow readers, slow links and large values.

use fanwire_core::Reason;

use super::world::World;
use super::{KIB, MIB, ROOMY, TIGHT, blocking, ms, options, seeds, with_history};
use fanwire_broker::switch::Limits;
use fanwire_node_proto::protocol::BATCH;
use fanwire_node_proto::{Config, TopicFilter, TopicOptions};

#[test]
fn slow_subscribers_hold_up_nobody_and_cost_the_broker_a_bounded_queue() {
    for seed in seeds(3) {
        let mut world = World::new(seed, 2, TIGHT);
        world.publisher(&with_history(4 * MIB), "a");
        world.link(0).up.rate = 20 * MIB;
        let fast = world.subscriber(&options(), "");
        let idle = world.subscriber(&blocking(MIB), "");
        world.nodes[idle].read_limit = 0;
        for rate in [100, 300, 1000, 3000] {
            let slow = world.subscriber(&options(), "");
            world.link(slow).down.rate = rate * KIB;
        }
        world.idle(ms(500));
        let mut lag = 0;
        world.run(ms(3000), |world| {
            world.publish(0, "a", 4, 4000);
            lag = lag.max(world.total() - world.tally(fast).0);
        });
        world.nodes[idle].read_limit = usize::MAX;
        world.settle();
        assert_eq!(world.tally(fast), (world.total(), 0));
        assert!(lag < 500, "it was {lag} messages behind");
        assert!((idle..idle + 4).all(|slow| world.tally(slow).1 > 0));
        assert!(world.peak() < TIGHT.queue + BATCH + KIB);
        assert!(world.troubles().iter().any(|text| text.contains("is slow")));
    }
}

#[test]
fn a_blocking_publisher_waits_for_a_subscriber_whose_queue_takes_long_to_empty() {
    for seed in seeds(3) {
        let mut world = World::new(seed, 1, TIGHT);
        for _ in 0..3 {
            world.publisher(&blocking(MIB), "a");
        }
        let slow = world.subscriber(&blocking(MIB), "");
        world.link(slow).down.rate = 200 * KIB;
        world
            .run(ms(20_000), |world| (0..3).for_each(|node| _ = world.publish(node, "a", 2, 4000)));
        world.settle();
        assert!(world.total() > 1000 && !world.troubles().is_empty());
        assert_eq!(world.tally(slow), (world.total(), 0));
    }
}

/// Node 0 has filled the queue of node 1 and has been hung up on.
fn evicted() -> World {
    let mut world = World::new(0, 1, TIGHT);
    world.publisher(&Config { linger: Some(ms(0)), ..options() }, "a");
    world.subscriber(&options(), "");
    world.idle(ms(500));
    // The window grows while the link is fast.
    world.publish(0, "a", 100, 4000);
    world.settle();
    world.link(1).down.rate = 20 * KIB;
    world.publish(0, "a", 400, 4000);
    world.until("the broker hangs up", |world| world.stats(0).subscribers == 0);
    world
}

#[test]
fn a_topic_that_begins_and_ends_while_its_subscriber_is_evicted_is_delivered() {
    let mut world = evicted();
    world.register(0, "b", TopicOptions::new());
    world.publish(0, "b", 10, 100);
    world.unregister(0, "b");
    world.link(1).down.rate = 200 * KIB;
    world.settle();
    assert_eq!(world.tally(1), (510, 0));
    world.until("the topic is no longer offered", |world| {
        world.nodes[0].publisher.record().ended.is_empty()
    });
}

#[test]
fn a_publisher_that_closes_while_its_subscriber_is_evicted_has_the_broker_hand_on_its_count() {
    let mut world = evicted();
    world.close(0);
    world.idle(ms(20_000));
    let sum = world.sum(1, "");
    assert!(sum.lost > 0 && (sum.delivered + sum.lost, sum.open_gaps) == (500, 0), "{sum:?}");
    assert_eq!(world.nodes[1].departures, [(world.nodes[0].id, Reason::Closed)]);
}

#[test]
fn a_node_whose_queue_stays_nearly_full_learns_of_a_new_publisher() {
    let mut world = World::new(0, 1, Limits { queue: 5 * MIB, ..TIGHT });
    world.publisher(&options(), "a");
    let slow = world.subscriber(&options(), "");
    world.link(slow).down.rate = 2 * MIB;
    let flood = |world: &mut World| _ = world.publish(0, "a", 2, 4000);
    world.run(ms(4000), flood);
    let late = world.publisher(&options(), "b");
    world.publish(late, "b", 1, 100);
    world.run(ms(6000), flood);
    assert_eq!(world.sum(slow, "b").delivered, 1);
}

#[test]
fn a_publisher_that_is_a_slow_subscriber_keeps_its_own_subscribers() {
    let mut world = World::new(0, 1, TIGHT);
    world.publisher(&options(), "a");
    let both = world.publisher(&options(), "b");
    world.toggle(both, TopicFilter::prefix("a"));
    world.link(both).down.rate = MIB;
    let fast = world.subscriber(&options(), "b");
    world.idle(ms(500));
    world.run(ms(3000), |world| {
        world.publish(0, "a", 2, 4000);
        world.publish(both, "b", 1, 100);
        assert!(
            world.published[&(world.nodes[both].id, "b".into())].len() < world.tally(fast).0 + 15
        );
    });
}

#[test]
fn a_value_arrives_over_connections_that_each_last_for_a_part_of_it() {
    for brokers in [0, 1] {
        let mut world = World::new(0, brokers, ROOMY);
        world.publisher(&options(), "a");
        world.subscriber(&options(), "");
        world.link(1).down.rate = 200 * KIB;
        world.idle(ms(500));
        world.publish(0, "a", 2, MIB);
        for _ in 0..30 {
            world.idle(ms(1000));
            world.cut(1, 0, ms(0));
        }
        assert_eq!(world.tally(1), (2, 0));
    }
}

#[test]
fn a_value_too_large_for_the_broker_or_the_subscriber_is_a_gap() {
    let mut world = World::new(0, 2, ROOMY);
    world.publisher(&options(), "a");
    let large = world.subscriber(&options(), "");
    let small = world.subscriber(&Config { max_message_bytes: BATCH, ..options() }, "");
    for _ in 0..2 {
        for len in [8, BATCH, BATCH + 1, 8, MIB, MIB + 1] {
            world.publish(0, "a", 1, len);
        }
        world.settle();
    }
    assert_eq!([world.tally(large), world.tally(small)], [(10, 2), (6, 6)]);
    assert!(world.brokers.iter_mut().all(|broker| broker.switch.ports().expelled.is_empty()));
}
