//! The kept values that a late joiner or a further receiver gets: the newest, all of them, and
//! once.

use super::world::World;
use super::{KIB, MIB, ROOMY, keeping, ms, options, seeds};
use fanwire_broker::switch::Limits;
use fanwire_node_proto::{Config, Policy, QueueConfig, TopicFilter};

const SMALL_QUEUE: QueueConfig = QueueConfig { bytes: MIB, policy: Policy::DropOldest };

/// Node 0 keeps one value of 4,000 B on each of many topics. With a broker, it may be gone.
fn market(brokers: usize, is_gone: bool, topics: usize) -> World {
    let mut world = World::new(0, brokers, Limits { kept: 256 * MIB, ..ROOMY });
    world.add(&options());
    for topic in (0..topics).map(|number| format!("px/{number}")) {
        world.register(0, &topic, keeping(1));
        world.publish(0, &topic, 1, 4000);
    }
    world.idle(ms(2000));
    if is_gone {
        world.close(0);
    }
    world
}

const PLACES: [(usize, bool); 3] = [(0, false), (1, false), (2, true)];

#[test]
fn the_newest_value_wins_whoever_is_nearer_and_whoever_closes_last() {
    for seed in seeds(40) {
        let mut world = World::new(seed, seed as usize % 3, ROOMY);
        for node in 0..2 {
            world.add(&options());
            world.register(node, "px", keeping(3));
            let delay = ms(world.random.u64(..100));
            world.link(node).delay = delay;
            world.publish(node, "px", 4, 100);
            world.idle(ms(1500));
        }
        let newest = world.last_kept(1, "px");
        for node in [[0, 1], [1, 0]][world.random.usize(..2)] {
            if !world.brokers.is_empty() && world.random.bool() {
                world.close(node);
            }
        }
        let late = world.subscriber(&options(), "px");
        world.nodes[late].read_limit = 0;
        for receiver in 0..2 {
            world.until("the snapshot is complete", |world| world.has_snapshot(late));
            world.nodes[late].read_limit = 1;
            world.idle(ms(100));
            assert_eq!(world.nodes[late].checkers[receiver].last.get("px").copied(), newest);
            world.subscribe(late, "px".into(), options().queue);
        }
    }
}

#[test]
fn a_snapshot_larger_than_the_queue_comes_whole_at_the_readers_pace() {
    for (brokers, is_gone) in PLACES {
        let mut world = market(brokers, is_gone, 5000);
        let late = world.subscriber(&Config { queue: SMALL_QUEUE, ..options() }, "px/");
        world.nodes[late].read_limit = 0;
        world.idle(ms(5000));
        // Each broker has a window of its own.
        assert!(
            world.stats(late).received < 1300 * brokers.max(1) as u64,
            "{:?}",
            world.stats(late)
        );
        world.nodes[late].read_limit = 10;
        world.idle(ms(2000));
        assert_eq!(world.tally(late), (5000, 0));
    }
}

#[test]
fn a_snapshot_that_nobody_reads_holds_up_no_other_receiver() {
    for (brokers, is_gone) in PLACES {
        let mut world = market(brokers, is_gone, 5000);
        let late = world.add(&Config { queue: SMALL_QUEUE, ..options() });
        let now = world.now;
        let unread = TopicFilter::prefix("px/");
        let _reader = world.nodes[late].core.add_queue(&unread, SMALL_QUEUE, now).unwrap();
        world.idle(ms(1000));
        for topic in ["px/0", "px/4999"] {
            world.subscribe(late, topic.into(), SMALL_QUEUE);
        }
        world.idle(ms(1000));
        assert_eq!(world.tally(late), (2, 0));
    }
}

#[test]
fn a_program_can_wait_for_all_of_a_snapshot_before_it_reads() {
    for (brokers, is_gone) in PLACES {
        let mut world = market(brokers, is_gone, 3000);
        let late = world.subscriber(&Config { queue: SMALL_QUEUE, ..options() }, "px/");
        world.nodes[late].read_limit = 0;
        world.link(late).down.rate = 10 * MIB;
        world.until("the snapshot is complete", |world| world.has_snapshot(late));
        assert_eq!(world.stats(late).received, 3000);
    }
}

#[test]
fn a_second_receiver_gets_the_kept_values_and_the_first_does_not_again() {
    for (brokers, is_gone) in PLACES {
        let mut world = market(brokers, is_gone, 3000);
        let late = world.subscriber(&options(), "px/");
        for receivers in 1..4 {
            world.idle(ms(1500));
            assert_eq!(
                (world.tally(late), world.sum(late, "").kept),
                ((3000 * receivers, 0), 3000 * receivers)
            );
            world.subscribe(late, TopicFilter::prefix(&"px/"[..receivers % 2 + 2]), SMALL_QUEUE);
        }
    }
}

#[test]
fn a_second_receiver_that_is_slow_to_read_gets_all_that_a_broker_has_kept() {
    let mut world = market(1, true, 3000);
    let late = world.subscriber(&options(), "px/");
    world.idle(ms(1500));
    world.nodes[late].read_limit = 0;
    world.subscribe(late, TopicFilter::prefix("px"), SMALL_QUEUE);
    world.idle(ms(3000));
    world.nodes[late].read_limit = usize::MAX;
    world.idle(ms(1500));
    assert_eq!(world.tally(late), (6000, 0));
}

#[test]
fn every_receiver_is_told_of_the_values_that_a_broker_has_dropped() {
    for keep_last in [1, 3] {
        let mut world = World::new(0, 1, Limits { kept: 100 * KIB, ..ROOMY });
        world.add(&options());
        for topic in (0..100).map(|number| format!("px/{number}")) {
            world.register(0, &topic, keeping(keep_last));
            world.publish(0, &topic, keep_last, 4000);
        }
        world.idle(ms(2000));
        world.close(0);
        let late = world.subscriber(&options(), "px/");
        world.idle(ms(1500));
        let (delivered, lost) = world.tally(late);
        assert!(lost > 0 && delivered + lost == 100 * keep_last, "{delivered} and {lost}");
        world.subscribe(late, TopicFilter::prefix("px"), options().queue);
        world.idle(ms(1500));
        assert_eq!(world.tally(late), (2 * delivered, 2 * lost));
    }
}

#[test]
fn a_second_receiver_that_is_made_during_a_cut_gets_the_kept_values_afterwards() {
    let mut world = market(0, false, 10);
    let late = world.subscriber(&options(), "px/");
    world.idle(ms(1000));
    world.isolate(0, ms(8000));
    world.subscribe(late, TopicFilter::prefix("px"), options().queue);
    world.idle(ms(12_000));
    assert_eq!(world.tally(late), (20, 0));
}

#[test]
fn a_second_receiver_of_a_busy_topic_gets_its_kept_values_before_the_new_ones() {
    for brokers in [0, 1] {
        let mut world = World::new(0, brokers, ROOMY);
        world.add(&options());
        world.register(0, "a", keeping(100));
        let node = world.subscriber(&options(), "a");
        world.link(node).delay = ms(10);
        let stream = |world: &mut World| {
            let len = [100, 40 * KIB][usize::from(world.random.u8(..20) == 0)];
            world.publish(0, "a", 1, len);
        };
        world.run(ms(1000), stream);
        world.subscribe(node, "a".into(), options().queue);
        world.run(ms(1000), stream);
        world.settle();
        let sum = world.nodes[node].checkers[1].sum(|_| true);
        assert_eq!((sum.kept, sum.lost), (100, 0));
    }
}
