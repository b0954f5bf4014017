//! Topics and subscribers that must not harm each other, in the mesh and through a broker.

use fastrand::Rng;

use super::world::World;
use super::{KIB, MIB, ROOMY, blocking, keeping, ms, on_group, options, with_history};
use fanwire_broker::switch::Limits;
use fanwire_node_proto::{Config, NodeEvent, Policy, QueueConfig, TopicFilter, TopicOptions};

/// 100 Mbit/s.
const SLOW_LINK: usize = 12_500_000;

/// Runs a test in the mesh and with a broker. Node 0 publishes `quiet`, and node 1 subscribes to `prefix`.
fn both_ways(config: &Config, prefix: &str, test: impl Fn(&mut World)) {
    for brokers in [0, 1] {
        let mut world = World::new(0, brokers, Limits { largest: 64 * MIB, ..ROOMY });
        world.publisher(config, "quiet");
        world.subscriber(config, prefix);
        world.idle(ms(1000));
        test(&mut world);
    }
}

fn register_many(
    world: &mut World,
    prefix: &str,
    count: usize,
    options: &TopicOptions,
) -> Vec<String> {
    let names = Vec::from_iter((0..count).map(|number| format!("{prefix}{number}")));
    names.iter().for_each(|name| world.register(0, name, options.clone()));
    world.idle(ms(500));
    names
}

/// In each step, publishes so many of the `topics` in turn. Every twentieth also has a quiet message.
fn flood(world: &mut World, time: u64, topics: &[String], (count, len): (usize, usize)) {
    let (mut turns, mut step) = (topics.iter().cycle(), 0);
    world.run(ms(time), |world| {
        step += 1;
        let values = turns.by_ref().take(count).map(|topic| (&**topic, len));
        world.publish_mixed(0, values.chain((step % 20 == 0).then_some(("quiet", 64))));
    });
}

#[test]
fn a_quiet_topic_neither_loses_to_a_flood_nor_waits_behind_it() {
    for (topics, load) in [(1, (1, 300_000)), (1, (300, 200)), (2000, (300, 200)), (3, (1, 16_000))]
    {
        both_ways(&with_history(4 * MIB), "", |world| {
            world.link(1).down.rate = if load.1 == 16_000 { SLOW_LINK / 4 } else { SLOW_LINK };
            let topics = register_many(world, "hot", topics, &TopicOptions::new());
            flood(world, 1500, &topics, load);
            world.settle();
            let (quiet, hot) = (world.sum(1, "quiet"), world.sum(1, "hot"));
            assert!(hot.lost > 0 && hot.delivered * load.1 > 3 * MIB, "{hot:?}");
            assert!(quiet.lost == 0 && quiet.slowest < ms(100), "{quiet:?} beside {load:?}");
        });
    }
}

#[test]
fn a_topic_within_its_fair_share_of_the_link_loses_nothing() {
    both_ways(&with_history(4 * MIB), "", |world| {
        world.link(1).down.rate = SLOW_LINK;
        ["hot", "warm"].into_iter().for_each(|topic| world.register(0, topic, TopicOptions::new()));
        world.run(ms(2000), |world| _ = world.publish_mixed(0, [("hot", 100_000), ("warm", 8000)]));
        world.settle();
        assert!(world.sum(1, "hot").lost > 0 && world.sum(1, "warm").lost == 0);
    });
}

#[test]
fn a_burst_that_fits_the_history_and_two_larger_values_outlast_what_follows_them() {
    let bursts = [(3000, 1000), (14, MIB / 4), (3, MIB), (2, 5 * MIB)];
    for ((count, len), (more, size)) in
        bursts.into_iter().flat_map(|it| [(it, (1, MIB)), (it, (500, 1000))])
    {
        both_ways(&with_history(4 * MIB), "quiet", |world| {
            world.link(1).down.rate = SLOW_LINK / 4;
            world.register(0, "unwanted", TopicOptions::new());
            world.publish(0, "quiet", count, len);
            world.run(ms(60), |world| _ = world.publish(0, "unwanted", more, size));
            world.settle();
            assert_eq!(world.tally(1), (count, 0), "{len} B beside {size} B");
        });
    }
}

#[test]
fn topics_that_nobody_wants_take_nothing_from_a_subscriber_that_is_cut_off() {
    for (topics, load) in [(1, (1, 100_000)), (2000, (30, 1000))] {
        both_ways(&with_history(4 * MIB), "quiet", |world| {
            let topics = register_many(world, "unwanted", topics, &TopicOptions::new());
            flood(world, 500, &topics, load);
            let other = if world.brokers.is_empty() { world.nodes[0].host } else { 0 };
            world.network.borrow_mut().cut(world.nodes[1].host, other, ms(8000));
            flood(world, 9000, &topics, load);
            world.settle();
            assert_eq!(world.tally(1), (237, 0));
        });
    }
}

#[test]
fn two_values_larger_than_the_history_reach_an_idle_subscriber() {
    both_ways(&options(), "", |world| {
        world.register(0, "image", TopicOptions::new());
        world.nodes[1].read_limit = 0;
        world.publish_mixed(
            0,
            [("image", 20 * MIB), ("quiet", 8), ("image", 20 * MIB), ("quiet", 8)],
        );
        world.idle(ms(1000));
        world.settle();
        assert_eq!(world.tally(1), (4, 0));
    });
}

#[test]
fn a_slow_reader_gets_a_quiet_topic_whole_and_soon() {
    for topics in [1, 100] {
        let config =
            Config { queue: QueueConfig { bytes: MIB, policy: Policy::DropOldest }, ..options() };
        both_ways(&config, "", |world| {
            let topics = register_many(world, "hot", topics, &TopicOptions::new());
            world.nodes[1].read_limit = 10;
            flood(world, 300, &topics, (100, 100));
            world.nodes[1].checkers[0].tallies.values_mut().for_each(|tally| tally.slowest = ms(0));
            flood(world, 1000, &topics, (100, 100));
            let quiet = world.sum(1, "quiet");
            assert!(world.sum(1, "hot").lost > 0 && quiet.delivered >= 31, "{quiet:?}");
            assert!(quiet.lost == 0 && quiet.slowest < ms(50), "{quiet:?}");
            world.settle();
        });
    }
}

#[test]
fn each_receiver_has_its_own_policy() {
    both_ways(&options(), "quiet", |world| {
        let topics = register_many(world, "px", 100, &TopicOptions::new());
        for policy in [Policy::LatestPerTopic, Policy::DropOldest, Policy::Block] {
            world.subscribe(1, TopicFilter::prefix("px"), QueueConfig { bytes: 100 * KIB, policy });
        }
        world.nodes[1].read_limit = 0;
        flood(world, 100, &topics, (100, 100));
        world.idle(ms(100));
        world.settle();
        let delivered = |checker: usize| {
            world.nodes[1].checkers[checker].tallies.values().map(|it| it.delivered).sum::<usize>()
        };
        assert!(
            matches!([1, 2, 3].map(delivered), [100, 500..1000, 5000]),
            "{:?}",
            [1, 2, 3].map(delivered)
        );
    });
}

#[test]
fn a_publisher_that_keeps_the_latest_sends_a_slow_subscriber_only_that() {
    both_ways(&Config { policy: Policy::LatestPerTopic, ..options() }, "", |world| {
        world.link(1).down.rate = MIB;
        let topics = register_many(world, "px", 100, &TopicOptions::new());
        flood(world, 2000, &topics, (100, 100));
        world.nodes[1].checkers[0].tallies.values_mut().for_each(|tally| tally.slowest = ms(0));
        flood(world, 1000, &topics, (100, 100));
        world.settle();
        let all = world.sum(1, "");
        assert!(all.lost > all.delivered && all.slowest < ms(100), "{all:?}");
    });
}

#[test]
fn a_subscriber_that_keeps_crashing_does_not_stop_a_blocking_publisher() {
    both_ways(&blocking(16 * MIB), "", |world| {
        for _ in 0..8 {
            let doomed = world.subscriber(&blocking(MIB), "");
            world.run(ms(1500), |world| assert_eq!(world.publish(0, "quiet", 10, 1000), 10));
            world.crash(doomed);
        }
        world.settle();
        assert_eq!(world.tally(1), (world.total(), 0));
    });
}

#[test]
fn a_blocking_publisher_holds_only_what_a_gone_subscriber_lacks() {
    both_ways(&blocking(MIB), "quiet", |world| {
        let topics = register_many(world, "other", 1, &TopicOptions::new());
        let other = if world.brokers.is_empty() { world.nodes[0].host } else { 0 };
        world.cut(1, other, ms(1000));
        flood(world, 1000, &topics, (100, 1000));
        world.settle();
        assert_eq!((world.total(), world.tally(1)), (50_025, (25, 0)));
    });
}

#[test]
fn a_new_blocking_publisher_does_not_pause_when_its_history_first_fills() {
    for brokers in [0, 1] {
        let mut world = World::new(0, brokers, ROOMY);
        world.subscriber(&options(), "");
        world.publisher(&blocking(4 * MIB), "a");
        world.run(ms(400), |world| assert_eq!(world.publish(1, "a", 200, 1000), 200));
        world.settle();
        assert_eq!(world.tally(0), (world.total(), 0));
    }
}

#[test]
fn a_working_group_relieves_the_connections() {
    both_ways(&options(), "px", |world| {
        let topics = register_many(world, "px", 200, &on_group(TopicOptions::new()));
        flood(world, 1000, &topics, (50, 100));
        world.settle();
        let stats = world.stats(1);
        assert!(stats.received == 25_000 && stats.received_by_multicast > 24_000, "{stats:?}");
        assert!(world.stats(0).transmitted < 26_000);
    });
}

#[test]
fn a_late_joiner_gets_the_last_values_and_knows_them_for_that() {
    for (keep, history) in [(0, MIB), (1, KIB), (5, KIB), (5, MIB), (100, KIB)] {
        both_ways(&with_history(history), "quiet", |world| {
            let topics = register_many(world, "kept", 3, &keeping(keep));
            flood(world, 1000, &topics, (3, 100));
            for wait in [10, 100_000] {
                world.idle(ms(wait));
                world.toggle(1, TopicFilter::prefix("kept"));
                world.publish(0, "kept0", 1, 8);
                world.idle(ms(200));
                let sum = world.sum(1, "kept");
                // A value that is replaced before the subscription arrives may be gone by then.
                assert!(sum.lost == 0 && sum.delivered == sum.kept + 1, "{sum:?}");
                assert!(
                    sum.kept == 3 * keep || (history == KIB && sum.kept + 1 == 3 * keep),
                    "{sum:?}"
                );
                world.toggle(1, TopicFilter::prefix("kept"));
            }
        });
    }
}

#[test]
fn the_few_messages_from_before_two_nodes_met_come_in_the_order_of_publishing() {
    let mut world = World::new(0, 0, ROOMY);
    let node = world.add(&options());
    let mut reader = world.nodes[node].core.general_reader();
    world.nodes[node].core.subscribe(&TopicFilter::prefix(""), world.now).unwrap();
    let (publisher, order) = (world.add(&options()), ["b", "a", "b", "c", "a", "a", "b"]);
    order.iter().for_each(|topic| world.register(publisher, topic, TopicOptions::new()));
    world.publish_mixed(publisher, order.map(|topic| (topic, 8)));
    world.idle(ms(100));
    let topics = std::iter::from_fn(|| reader.try_next(world.now))
        .map(|delivery| delivery.topic().to_owned());
    assert_eq!(Vec::from_iter(topics), order);
}

#[test]
fn a_publisher_counts_each_loss_once() {
    both_ways(&with_history(64 * KIB), "", |world| {
        let other = if world.brokers.is_empty() { world.nodes[0].host } else { 0 };
        for time in [300, 8000, 300] {
            world.cut(1, other, ms(time));
            world.run(ms(time + 200), |world| _ = world.publish(0, "quiet", 1, 1000));
        }
        world.settle();
        world.idle(ms(1100));
        let lost = world.tally(1).1 as u64;
        assert!(lost > 0 && world.stats(0).overrun == lost, "{lost} lost, {:?}", world.stats(0));
        assert!(
            matches!(world.nodes[0].events.last(), Some(&NodeEvent::Overrun { lost: told, .. }) if told == lost)
        );
    });
}

/// Values of 50 B to 12 kB on 2,000 topics, so that many are larger than a topic's fair share.
fn mixed_load(world: &mut World, time: u64, topics: &[String], random: &mut Rng) {
    world.run(ms(time), |world| {
        let values = (0..2).map(|_| {
            let len = [50, 50, 50, 50, 50, 50, 500, 2000, 2000, 12_000][random.usize(..10)];
            (&*topics[random.usize(..topics.len())], len / random.usize(1..4))
        });
        world.publish_mixed(0, Vec::from_iter(values));
    });
}

#[test]
fn a_subscriber_that_lacks_little_loses_nothing_to_one_that_has_gone() {
    for gone_wanted in ["", "px/a"] {
        both_ways(&with_history(4 * MIB), "px/b", |world| {
            let mut topics = register_many(world, "px/a", 1400, &TopicOptions::new());
            topics.extend(register_many(world, "px/b", 600, &TopicOptions::new()));
            let gone = world.subscriber(&options(), gone_wanted);
            world.idle(ms(1000));
            world.crash(gone);
            let (other, mut random) =
                (if world.brokers.is_empty() { world.nodes[0].host } else { 0 }, Rng::with_seed(1));
            for _ in 0..8 {
                mixed_load(world, 1700, &topics, &mut random);
                world.cut(1, other, ms(600));
                mixed_load(world, 600, &topics, &mut random);
            }
            world.settle();
            let sum = world.sum(1, "px/b");
            assert!(sum.lost == 0 && sum.delivered > 5000, "{sum:?} beside {gone_wanted:?}");
        });
    }
}

#[test]
fn a_backlog_keeps_its_room_before_a_topic_that_everyone_has() {
    for (history, backlog) in [(4 * MIB, 2000), (4 * MIB, 3000), (16 * MIB, 12_000)] {
        let mut world = World::new(0, 0, ROOMY);
        world.publisher(&with_history(history), "quiet");
        world.subscriber(&options(), "quiet");
        world.register(0, "hot", TopicOptions::new());
        world.subscriber(&options(), "hot");
        world.idle(ms(1000));
        world.cut(1, world.nodes[0].host, ms(2000));
        let mut left = backlog;
        world.run(ms(1600), |world| {
            left -= world.publish(0, "quiet", left.min(backlog / 600 + 1), 1000);
            world.publish(0, "hot", 100, 1000);
        });
        world.settle();
        assert_eq!((world.tally(1), world.tally(2).1), ((backlog, 0), 0));
    }
}

#[test]
fn a_topic_that_begins_while_its_subscriber_is_given_up_is_kept_for_it() {
    both_ways(&with_history(4 * MIB), "quiet", |world| {
        let other = if world.brokers.is_empty() { world.nodes[0].host } else { 0 };
        let topics = register_many(world, "unwanted", 2000, &TopicOptions::new());
        world.cut(1, other, ms(12_000));
        world.idle(ms(11_000));
        world.register(0, "quiet/late", TopicOptions::new());
        world.publish(0, "quiet/late", 20, 10_000);
        world.run(ms(400), |world| {
            world.publish_mixed(0, topics.iter().take(100).map(|topic| (&**topic, 1000)));
        });
        world.idle(ms(8000));
        assert_eq!(world.tally(1), (20, 0));
    });
}

#[test]
fn a_queue_with_gaps_on_too_many_topics_merges_them_and_keeps_their_count() {
    let config =
        Config { queue: QueueConfig { bytes: MIB, policy: Policy::DropOldest }, ..options() };
    let mut world = World::new(0, 0, ROOMY);
    world.subscriber(&config, "");
    world.nodes[0].read_limit = 0;
    let topics = Vec::from_iter((0..35_000).map(|number| format!("t{number}")));
    for _ in 0..3 {
        let publisher = world.publisher(&options(), &topics[0]);
        topics[1..].iter().for_each(|it| world.register(publisher, it, TopicOptions::new()));
        world.idle(ms(1500));
        world.publish_mixed(publisher, topics.iter().map(|topic| (&**topic, 200)));
        world.idle(ms(500));
    }
    world.settle();
    let coarse = world.nodes[0].checkers[0].coarse.values().map(|&(lost, _)| lost).sum::<usize>();
    let (delivered, lost) = world.tally(0);
    assert!(
        coarse > 0 && delivered + lost + coarse == 3 * topics.len(),
        "{delivered}, {lost}, {coarse}"
    );
}
