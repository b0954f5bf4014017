//! How a publisher's streams end when it closes, dies or is cut off, and what is taken for a death.

use fanwire_core::Reason;
use itertools::Itertools;

use super::world::World;
use super::{FOREVER, KIB, ROOMY, blocking, ms, options, with_history};
use fanwire_node_proto::topic::MAX_ENDED;
use fanwire_node_proto::{Config, NodeEvent, TopicFilter, TopicOptions};

/// Runs a test in the mesh and with a broker. Node 0 has published one message on `a`, and node 1
/// wants all.
fn both_ways(config: &Config, test: impl Fn(&mut World)) {
    for brokers in [0, 1] {
        let mut world = World::new(0, brokers, ROOMY);
        world.publisher(config, "a");
        world.subscriber(config, "");
        world.publish(0, "a", 1, 100);
        world.idle(ms(1000));
        test(&mut world);
    }
}

/// The messages that node 1 has had, those in its gaps, and the number of its open gaps. The coarse
/// ones, which a prefix gets for the topics that it may never have heard of, count as one.
fn outcome(world: &World) -> (usize, usize, usize) {
    let sum = world.sum(1, "");
    let coarse = world.nodes[1].checkers[0].coarse.values();
    let (count, open) = coarse.fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + usize::from(it.1)));
    (sum.delivered, sum.lost + count, sum.open_gaps + open)
}

#[test]
fn a_killed_publisher_leaves_an_open_gap_on_each_topic_and_one_for_unknown_topics() {
    both_ways(&options(), |world| {
        world.register(0, "b", TopicOptions::new());
        world.idle(ms(100));
        world.crash(0);
        world.idle(ms(5000));
        assert_eq!((outcome(world), world.sum(1, "").open_gaps), ((1, 0, 3), 2));
    });
}

#[test]
fn so_does_one_that_was_heard_of_and_never_reached() {
    let mut world = World::new(0, 0, ROOMY);
    world.publisher(&options(), "a");
    world.subscriber(&options(), "a");
    world.link(0).delay = ms(50);
    world.until("they have met", |world| !world.nodes[1].members.is_empty());
    world.publish(0, "a", 1, 100);
    world.crash(0);
    world.idle(ms(6000));
    assert_eq!(outcome(&world), (0, 0, 2));
}

#[test]
fn so_does_one_between_its_short_lived_topics() {
    both_ways(&options(), |world| {
        world.unregister(0, "a");
        world.idle(ms(10_000));
        world.isolate(0, FOREVER);
        world.register(0, "b", TopicOptions::new());
        world.publish(0, "b", 1, 100);
        world.crash(0);
        world.idle(ms(6000));
        assert_eq!(outcome(world), (1, 0, 1));
    });
}

/// Node 0 has long since ended its one topic that node 1 wants, and has gone on with another.
fn after_its_only_wanted_topic(test: impl Fn(&mut World)) {
    for (brokers, filter) in
        [0, 1].into_iter().cartesian_product(["a".into(), TopicFilter::prefix("a")])
    {
        let mut world = World::new(0, brokers, ROOMY);
        world.publisher(&options(), "a");
        world.add(&options());
        world.toggle(1, filter);
        world.publish(0, "a", 1, 100);
        world.idle(ms(1000));
        world.unregister(0, "a");
        world.register(0, "b", TopicOptions::new());
        world.publish(0, "b", 1, 100);
        world.idle(ms(10_000));
        test(&mut world);
    }
}

#[test]
fn a_killed_publisher_that_may_have_begun_an_ended_topic_again_leaves_an_open_gap() {
    after_its_only_wanted_topic(|world| {
        world.isolate(0, FOREVER);
        world.register(0, "a", TopicOptions::new());
        world.publish(0, "a", 1, 100);
        world.crash(0);
        world.idle(ms(6000));
        assert_eq!(outcome(world), (1, 0, 1));
    });
}

#[test]
fn one_that_closes_long_after_its_wanted_topics_have_ended_leaves_no_gap() {
    after_its_only_wanted_topic(|world| {
        world.close(0);
        world.idle(ms(6000));
        assert_eq!(outcome(world), (1, 0, 0));
    });
}

#[test]
fn the_death_of_a_node_that_never_had_a_wanted_topic_leaves_no_gap() {
    let mut world = World::new(0, 0, ROOMY);
    world.publisher(&options(), "b");
    world.subscriber(&options(), "a");
    world.publish(0, "b", 1, 100);
    world.idle(ms(1000));
    world.crash(0);
    world.idle(ms(6000));
    assert_eq!((world.nodes[1].departures.len(), outcome(&world)), (1, (0, 0, 0)));
}

#[test]
fn a_publisher_that_returns_goes_on_and_only_real_loss_is_counted() {
    for (history, has_loss) in [(1000 * KIB, false), (4 * KIB, true)] {
        both_ways(&with_history(history), |world| {
            world.isolate(0, ms(100_000));
            world.publish(0, "a", 99, 1000);
            world.idle(ms(20_000));
            assert_eq!(outcome(world), (1, 0, 2));
            world.idle(ms(90_000));
            let (delivered, lost, open) = outcome(world);
            assert_eq!((delivered + lost, open), (100, 2));
            assert!(lost > 0 || !has_loss);
            assert_eq!(world.stats(0).overrun, lost as u64);
        });
    }
}

#[test]
fn a_topic_that_comes_and_goes_during_a_long_cut_is_delivered() {
    both_ways(&options(), |world| {
        world.unregister(0, "a");
        world.idle(ms(5000));
        world.isolate(1, ms(20_000));
        world.idle(ms(7000));
        world.register(0, "b", TopicOptions::new());
        world.publish(0, "b", 5, 100);
        world.unregister(0, "b");
        world.idle(ms(25_000));
        assert_eq!(world.tally(1), (6, 0));
    });
}

#[test]
fn so_it_is_if_the_two_nodes_have_never_shared_a_topic() {
    for (brokers, isolated) in [0, 1].into_iter().cartesian_product([0, 1]) {
        let mut world = World::new(0, brokers, ROOMY);
        world.add(&options());
        world.subscriber(&options(), "b/17");
        world.idle(ms(5000));
        world.isolate(isolated, ms(30_000));
        world.idle(ms(7000));
        for topic in (0..30).map(|number| format!("b/{number}")) {
            world.register(0, &topic, TopicOptions::new());
            world.publish(0, &topic, 5, 100);
            world.unregister(0, &topic);
        }
        world.idle(ms(35_000));
        assert_eq!(world.tally(1), (5, 0), "{brokers} brokers, node {isolated} cut off");
    }
}

#[test]
fn a_frozen_subscriber_gets_the_count_of_every_topic_of_a_publisher_that_has_closed() {
    for (pause, silence) in [(3000, 0), (20_000, 0), (60_000, 40_000)] {
        both_ways(&options(), |world| {
            let topics = Vec::from_iter((0..500).map(|number| format!("t/{number}")));
            for topic in topics.iter() {
                world.register(0, topic, TopicOptions::new());
            }
            world.idle(ms(500));
            world.freeze(world.nodes[1].host, ms(pause));
            world.idle(ms(silence));
            world.register(0, "late", TopicOptions::new());
            world.publish(0, "late", 7, 100);
            for topic in topics.iter() {
                world.publish(0, topic, 4, 1000);
            }
            world.close(0);
            world.idle(ms(pause + 5000));
            let (delivered, lost, open) = outcome(world);
            assert_eq!((delivered + lost, open), (2008, 0), "after a pause of {pause} ms");
        });
    }
}

#[test]
fn so_it_does_for_the_first_topic_of_a_member() {
    for (brokers, pause) in [(0, 1000), (1, 1000), (1, 20_000)] {
        let mut world = World::new(0, brokers, ROOMY);
        world.add(&options());
        world.subscriber(&options(), "");
        world.nodes[1].core.watch();
        world.idle(ms(1000));
        world.freeze(world.nodes[1].host, ms(pause));
        world.idle(ms(pause / 2));
        world.register(0, "a", TopicOptions::new());
        world.publish(0, "a", 5, 100);
        world.close(0);
        world.idle(ms(pause + 5000));
        let (delivered, lost, open) = outcome(&world);
        assert_eq!((delivered + lost, open), (5, 0), "{brokers} brokers, {pause} ms");
    }
}

#[test]
fn a_program_of_one_message_stays_until_it_is_heard_over_a_long_link() {
    for (brokers, delay) in [(0, 100), (0, 250), (1, 200), (1, 500)] {
        let mut world = World::new(0, brokers, ROOMY);
        world.subscriber(&options(), "a");
        world.idle(ms(5000));
        let node = world.publisher(&options(), "a");
        world.link(node).delay = ms(delay);
        world.publish(node, "a", 1, 100);
        world.close(node);
        world.idle(ms(5000));
        assert_eq!(world.tally(0), (1, 0), "{brokers} brokers, {delay} ms");
    }
}

#[test]
fn a_subscriber_that_returns_gets_the_known_part_of_its_loss_on_forgotten_topics() {
    both_ways(&options(), |world| {
        world.freeze(world.nodes[1].host, ms(10_000));
        for job in 0..MAX_ENDED + 10_000 {
            let topic = format!("job/{job}");
            world.register(0, &topic, TopicOptions::new());
            world.publish(0, &topic, 1, 10);
            world.unregister(0, &topic);
        }
        world.idle(ms(20_000));
        let (delivered, lost, open) = outcome(world);
        let stats = world.stats(0);
        assert!(
            lost > 5000 && open > 0 && delivered + lost <= world.total(),
            "{delivered} and {lost}"
        );
        assert_eq!((stats.overrun, stats.stranded), (lost as u64, 0));
    });
}

#[test]
fn with_no_broker_for_long_the_streams_get_open_gaps() {
    let mut world = World::new(0, 1, ROOMY);
    world.publisher(&options(), "a");
    world.subscriber(&options(), "");
    world.idle(ms(500));
    world.kill(0, ms(40_000));
    world.idle(ms(25_000));
    assert_eq!(outcome(&world), (0, 0, 0));
    world.idle(ms(10_000));
    assert_eq!(outcome(&world), (0, 0, 2));
    world.publish(0, "a", 3, 100);
    world.idle(ms(10_000));
    assert_eq!(outcome(&world), (3, 0, 2));
}

#[test]
fn a_publisher_that_returns_after_it_has_been_forgotten_repeats_nothing() {
    let config = Config { history_time: FOREVER, ..options() };
    let mut world = World::new(0, 1, ROOMY);
    world.step = ms(100);
    world.publisher(&config, "a");
    world.subscriber(&config, "");
    world.publish(0, "a", 5, 100);
    world.idle(ms(1000));
    world.isolate(0, ms(120_000));
    for _ in 0..5 {
        let node = world.add(&config);
        for topic in 0..4000 {
            world.register(node, &format!("{topic:250}"), TopicOptions::new());
        }
        world.idle(ms(2000));
        world.crash(node);
    }
    world.idle(ms(105_000));
    world.publish(0, "a", 2, 100);
    world.idle(ms(10_000));
    let sum = world.sum(1, "a");
    assert_eq!((sum.delivered, sum.lost, sum.open_gaps), (7, 0, 2));
}

#[test]
fn data_keeps_a_member_alive_when_no_datagram_passes() {
    let mut world = World::new(0, 0, ROOMY);
    world.publisher(&options(), "a");
    world.subscriber(&options(), "");
    world.idle(ms(1000));
    world.link(1).loss = 1.0;
    world.idle(ms(60_000));
    assert!(world.nodes.iter().all(|node| node.departures.is_empty()));
    world.crash(0);
    world.idle(ms(5000));
    assert_eq!(world.nodes[1].departures, [(world.nodes[0].id, Reason::TimedOut)]);
}

#[test]
fn a_member_is_given_up_after_the_liveness_time_and_not_before() {
    for liveness in [5000, 30_000] {
        both_ways(&Config { liveness: ms(liveness), ..blocking(4 * KIB) }, |world| {
            world.freeze(world.nodes[1].host, FOREVER);
            world.run(ms(liveness - 200), |world| _ = world.publish(0, "a", 1, 1000));
            assert!(world.nodes[0].departures.is_empty() && world.total() < 100);
            world.run(ms(2000), |world| _ = world.publish(0, "a", 1, 1000));
            assert!(world.nodes[0].departures.len() == 1 && world.total() > 100);
        });
    }
}

#[test]
fn a_long_link_is_connected_in_a_few_round_trips_and_nobody_is_blamed() {
    for brokers in [0, 1] {
        let mut world = World::new(0, brokers, ROOMY);
        world.publisher(&options(), "a");
        world.add(&options());
        world.link(1).delay = ms(1000);
        world.toggle(1, TopicFilter::prefix(""));
        world.publish(0, "a", 1, 100);
        world.idle(ms(13_000));
        assert_eq!(outcome(&world), (1, 0, 0));
        world.idle(ms(60_000));
        let is_blame = |event: &NodeEvent| matches!(event, NodeEvent::Unreachable { .. });
        assert!(
            world
                .nodes
                .iter()
                .all(|it| it.departures.is_empty() && !it.events.iter().any(is_blame))
        );
    }
}

#[test]
fn a_subscriber_resumes_within_five_seconds_of_a_new_address_or_a_black_hole() {
    for trouble in [World::change_address, World::swallow_connections] {
        both_ways(&options(), |world| {
            world.idle(ms(10_000));
            trouble(world, 1);
            world.run(ms(8000), |world| _ = world.publish(0, "a", 1, 100));
            world.settle();
            assert_eq!(outcome(world), (world.total(), 0, 0));
            assert!(world.sum(1, "").slowest < ms(4500));
        });
    }
}

#[test]
fn crashed_publishers_of_many_topics_leave_little_behind() {
    const CRASHES: usize = 12;
    let topics = Vec::from_iter((0..10_000).map(|number| format!("device/{number}/state")));
    for brokers in [0, 1] {
        let mut world = World::new(0, brokers, ROOMY);
        let subscriber = world.subscriber(&options(), "");
        for crashes in 1..=CRASHES {
            let publisher = world.add(&options());
            for topic in &topics {
                world.register(publisher, topic, TopicOptions::new());
            }
            world.idle(ms(1000));
            for topic in &topics {
                world.publish(publisher, topic, 1, 100);
            }
            world.idle(ms(500));
            assert_eq!(world.tally(subscriber), (crashes * topics.len(), 0));
            world.crash(publisher);
        }
        world.idle(ms(75_000));

        let core = world.nodes.remove(subscriber).core;
        let held = -allocation_counter::measure(|| drop(core)).bytes_current;
        assert!((1..8 << 20).contains(&held), "the subscriber holds {held} bytes");
    }
}

#[test]
fn a_past_stall_at_a_lost_broker_does_not_prolong_a_close() {
    let mut world = World::new(0, 1, ROOMY);
    world.publisher(&options(), "a");
    world.subscriber(&options(), "");
    world.idle(ms(1000));
    world.freeze(world.brokers[0].host, ms(2000));
    world.publish(0, "a", 1, 100);
    world.idle(ms(2200));
    world.publish(0, "a", 1, 100);
    world.kill(0, FOREVER);
    let start = world.now;
    world.close(0);
    assert!(world.now - start < ms(5000), "it took {:?}", world.now - start);
}
