//! What a subscriber is told of a publisher that has come and gone while the subscriber was away.

use std::ops::Range;
use std::time::Duration;

use itertools::iproduct;

use super::world::World;
use super::{ROOMY, ms, options};
use fanwire_node_proto::TopicFilter;

const SUBSCRIBER: usize = 0;

#[derive(Debug, Clone, Copy)]
enum Away {
    Frozen(u64),
    CutOff(u64),
}

#[derive(Debug, Clone, Copy)]
enum End {
    Closes,
    Crashes,
    Stays,
}

/// Runs a publisher of these topics in the subscriber's absence, beside a node that is a witness in the mesh. Returns the
/// messages that the subscriber has had or has been told the number of, and the number of its open gaps.
fn visit(
    brokers: usize,
    away: Away,
    (filter, topics): (&TopicFilter, &[String]),
    end: End,
) -> (usize, usize) {
    let mut world = World::new(0, brokers, ROOMY);
    world.add(&options());
    world.toggle(SUBSCRIBER, filter.clone());
    world.add(&options());
    world.idle(ms(10_000));
    let (Away::Frozen(length) | Away::CutOff(length)) = away;
    match away {
        Away::Frozen(_) => world.freeze(world.nodes[SUBSCRIBER].host, ms(length)),
        Away::CutOff(_) => world.isolate(SUBSCRIBER, ms(length)),
    }
    world.idle(ms(length / 3));
    let publisher = world.nodes.len();
    world.add(&options());
    if let Away::CutOff(_) = away {
        world.isolate(SUBSCRIBER, ms(length - length / 3));
    }
    for topic in topics {
        world.register(publisher, topic, Default::default());
        world.publish(publisher, topic, 5, 100);
    }
    world.idle(ms(100));
    match end {
        End::Closes => drop(world.close(publisher)),
        End::Crashes => world.crash(publisher),
        End::Stays => {}
    }
    world.idle(ms(length + 25_000));
    let sum = world.sum(SUBSCRIBER, "");
    let coarse = world.nodes[SUBSCRIBER].checkers[0].coarse.values();
    (sum.delivered + sum.lost, sum.open_gaps + coarse.filter(|it| it.1).count())
}

fn topics(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("a/{number}")).collect()
}

#[test]
fn a_publisher_that_was_never_met_leaves_one_open_gap() {
    let aways = [Away::Frozen(20_000), Away::CutOff(20_000), Away::Frozen(100_000)];
    let filters = ["a/0".into(), TopicFilter::prefix("a")];
    for case in iproduct!([0, 1], aways, &filters, [1, 20], [End::Closes, End::Crashes]) {
        let (brokers, away, filter, count, end) = case;
        assert_eq!(visit(brokers, away, (filter, &topics(count)), end), (0, 1), "{case:?}");
    }
}

#[test]
fn so_does_one_in_an_absence_of_any_length_unless_its_messages_are_counted() {
    let lengths = [160, 200, 300, 400, 500, 700, 1000, 1400, 1900, 2500, 3200, 4000, 5000, 7000];
    let aways = lengths.into_iter().flat_map(|it| [Away::Frozen(it), Away::CutOff(it)]);
    let is_silent = |&(brokers, away, end): &_| {
        let (accounted, open) = visit(brokers, away, (&"a/0".into(), &topics(1)), end);
        accounted < 5 && open == 0
    };
    let cases = iproduct!([0, 1], aways, [End::Closes, End::Crashes]);
    let silent = Vec::from_iter(cases.filter(is_silent));
    assert!(silent.is_empty(), "{silent:?}");
}

#[test]
fn a_publisher_that_stays_or_has_no_wanted_topic_leaves_no_gap() {
    for case in iproduct!([0, 1], [Away::Frozen(20_000), Away::CutOff(20_000)], [1, 20]) {
        let (brokers, away, topics) = (case.0, case.1, &topics(case.2));
        assert_eq!(visit(brokers, away, (&"a/0".into(), topics), End::Stays), (5, 0), "{case:?}");
        assert_eq!(visit(brokers, away, (&"a/x".into(), topics), End::Stays), (0, 0), "{case:?}");
        assert_eq!(visit(brokers, away, (&"b".into(), topics), End::Closes), (0, 0), "{case:?}");
    }
}

#[test]
fn plain_publishers_leave_an_open_gap_only_if_the_broker_has_stopped_waiting() {
    for (length, has_plain, open) in [(50_000, true, 0), (70_000, true, 1), (70_000, false, 0)] {
        let mut world = World::new(0, 1, ROOMY);
        world.add(&options());
        world.toggle(SUBSCRIBER, "a".into());
        world.idle(ms(1000));
        let now = world.now;
        world.brokers[0].switch.on_plain_publishers(has_plain, now);
        world.freeze(world.nodes[SUBSCRIBER].host, ms(length));
        world.idle(ms(length - 100));
        let switch = &mut world.brokers[0].switch;
        switch.flush(world.now);
        let is_wanted = switch.is_wanted("a");
        world.idle(ms(20_000));
        let sum = world.sum(SUBSCRIBER, "");
        assert_eq!((is_wanted, sum.open_gaps), (length < 60_000, open), "after {length} ms");
    }
}

/// Adds a node that publishes on `a` and closes, out of reach of the `absent` nodes until they are back.
fn pass_by(world: &mut World, absent: Range<usize>, back_in: Duration) {
    let publisher = world.publisher(&options(), "a");
    absent.for_each(|node| world.cut(node, world.nodes[publisher].host, back_in));
    world.publish(publisher, "a", 5, 100);
    world.close(publisher);
}

fn add_subscriber(world: &mut World) -> usize {
    let node = world.add(&options());
    world.toggle(node, "a".into());
    node
}

#[test]
fn subscribers_that_are_cut_off_together_do_not_vouch_for_each_other() {
    for (count, length) in iproduct!([2, 3, 6], [ms(3000), ms(20_000)]) {
        let mut world = World::new(0, 0, ROOMY);
        (0..count).for_each(|_| _ = add_subscriber(&mut world));
        let witness = world.add(&options());
        world.idle(ms(10_000));
        (0..count).for_each(|node| world.cut(node, world.nodes[witness].host, length));
        pass_by(&mut world, 0..count, length);
        world.idle(length + ms(30_000));
        let gaps = Vec::from_iter((0..count).map(|node| world.sum(node, "").open_gaps));
        assert_eq!(gaps, vec![1; count], "after {length:?}");
    }
}

#[test]
fn a_subscriber_that_is_cut_off_from_its_start_asks_too() {
    for brokers in [0, 1] {
        let mut world = World::new(0, brokers, ROOMY);
        add_subscriber(&mut world);
        world.add(&options());
        world.isolate(SUBSCRIBER, ms(5000));
        world.idle(ms(1000));
        pass_by(&mut world, 0..1, ms(4000));
        world.idle(ms(30_000));
        assert_eq!(world.sum(SUBSCRIBER, "").open_gaps, 1, "{brokers} brokers");
    }
}

#[test]
fn a_publisher_that_has_ended_before_the_subscription_leaves_no_gap() {
    for brokers in [0, 1] {
        let mut world = World::new(0, brokers, ROOMY);
        world.add(&options());
        world.add(&options());
        world.isolate(SUBSCRIBER, ms(5000));
        world.idle(ms(1000));
        pass_by(&mut world, 0..1, ms(4000));
        world.toggle(SUBSCRIBER, "a".into());
        world.idle(ms(30_000));
        assert_eq!(world.sum(SUBSCRIBER, "").open_gaps, 0, "{brokers} brokers");
    }
}

#[test]
fn more_leavers_than_fit_in_a_packet_are_all_reported() {
    let mut world = World::new(0, 0, ROOMY);
    add_subscriber(&mut world);
    world.add(&options());
    world.idle(ms(1000));
    world.isolate(SUBSCRIBER, ms(60_000));
    (0..40).for_each(|_| pass_by(&mut world, 0..1, ms(60_000)));
    world.idle(ms(90_000));
    assert_eq!(world.sum(SUBSCRIBER, "").open_gaps, 40);
}

#[test]
fn a_broker_that_has_restarted_does_not_speak_for_the_others() {
    let mut world = World::new(0, 2, ROOMY);
    add_subscriber(&mut world);
    world.idle(ms(1000));
    world.isolate(SUBSCRIBER, ms(10_000));
    world.cut(SUBSCRIBER, world.brokers[1].host, ms(15_000));
    world.idle(ms(6000));
    pass_by(&mut world, 0..1, ms(1));
    world.kill(0, ms(100));
    world.idle(ms(30_000));
    assert_eq!(world.sum(SUBSCRIBER, "").open_gaps, 1);
}

#[test]
fn a_broker_that_is_reached_late_tells_of_its_plain_publishers() {
    let mut world = World::new(0, 2, ROOMY);
    world.brokers[1].switch.on_plain_publishers(true, world.now);
    add_subscriber(&mut world);
    world.cut(SUBSCRIBER, world.brokers[1].host, ms(5000));
    world.idle(ms(4000));
    assert_eq!(world.sum(SUBSCRIBER, "").open_gaps, 0);
    world.idle(ms(20_000));
    assert_eq!(world.sum(SUBSCRIBER, "").open_gaps, 1);
}

#[test]
fn a_subscriber_that_only_the_publisher_cannot_reach_is_told() {
    let mut world = World::new(0, 0, ROOMY);
    add_subscriber(&mut world);
    (0..5).for_each(|_| _ = world.add(&options()));
    world.idle(ms(10_000));
    pass_by(&mut world, 0..1, ms(60_000));
    world.idle(ms(8000));
    assert_eq!(world.sum(SUBSCRIBER, "").open_gaps, 1);
    world.idle(ms(90_000));
    assert_eq!(world.sum(SUBSCRIBER, "").open_gaps, 1);
}

#[test]
fn one_witness_among_many_members_is_found() {
    let mut world = World::new(0, 0, ROOMY);
    add_subscriber(&mut world);
    (0..20).for_each(|_| _ = world.add(&options()));
    world.idle(ms(10_000));
    pass_by(&mut world, 0..20, ms(60_000));
    world.idle(ms(90_000));
    assert_eq!(world.sum(SUBSCRIBER, "").open_gaps, 1);
}

#[test]
fn a_subscription_that_the_witness_has_not_heard_of_counts_too() {
    let mut world = World::new(0, 0, ROOMY);
    world.add(&options());
    world.toggle(SUBSCRIBER, "b".into());
    world.add(&options());
    world.idle(ms(10_000));
    world.isolate(SUBSCRIBER, ms(2500));
    world.toggle(SUBSCRIBER, "a".into());
    pass_by(&mut world, 0..1, ms(60_000));
    world.idle(ms(30_000));
    assert_eq!(world.sum(SUBSCRIBER, "").open_gaps, 1);
}

#[test]
fn publishers_that_were_met_leave_no_gap_however_many_they_are() {
    let mut world = World::new(0, 0, ROOMY);
    add_subscriber(&mut world);
    world.add(&options());
    world.idle(ms(1000));
    (0..30).for_each(|_| pass_by(&mut world, 0..0, ms(0)));
    // The subscriber gives its witness up, and then hears of all its leavers once more.
    world.isolate(SUBSCRIBER, ms(30_000));
    world.idle(ms(60_000));
    let sum = world.sum(SUBSCRIBER, "");
    assert_eq!((sum.delivered, sum.open_gaps), (150, 0));
}

#[test]
fn a_plain_message_with_no_topic_is_a_gap_for_a_node_that_is_away() {
    for since_cut in [ms(100), ms(10_000)] {
        let mut world = World::new(0, 1, ROOMY);
        world.subscriber(&options(), "a");
        world.idle(ms(1000));
        world.brokers[0].switch.on_plain_publishers(true, world.now);
        world.isolate(SUBSCRIBER, ms(20_000));
        world.idle(since_cut);
        let switch = &mut world.brokers[0].switch;
        assert!(switch.on_nameless_message("ab") && !switch.on_nameless_message("b"));
        switch.flush(world.now);
        world.idle(ms(30_000));
        let coarse = &world.nodes[SUBSCRIBER].checkers[0].coarse;
        assert_eq!(coarse.values().filter(|it| it.1).count(), 1, "after {since_cut:?}");
    }
}

/// Makes a mesh of a subscriber of `topic`, a witness, and a publisher whom both have met.
fn trio(topic: &str) -> (World, usize, usize) {
    let mut world = World::new(0, 0, ROOMY);
    world.add(&options());
    world.toggle(SUBSCRIBER, topic.into());
    let (witness, publisher) = (world.add(&options()), world.add(&options()));
    world.idle(ms(1000));
    (world, witness, publisher)
}

#[test]
fn a_publisher_that_was_given_up_is_news_to_a_later_subscription() {
    let (mut world, _, publisher) = trio("b");
    // The subscriber's digest and the witness's are in step.
    pass_by(&mut world, 0..0, ms(0));
    world.register(publisher, "a", Default::default());
    world.idle(ms(10_000));
    world.isolate(SUBSCRIBER, ms(10_000));
    world.idle(ms(7000));
    world.toggle(SUBSCRIBER, "a".into());
    world.idle(ms(100));
    world.publish(publisher, "a", 5, 100);
    world.close(publisher);
    world.idle(ms(30_000));
    assert_eq!(world.sum(SUBSCRIBER, "").open_gaps, 1);
}

#[test]
fn a_leaver_that_is_named_while_it_is_still_a_member_is_reported_after_a_freeze() {
    for running in (300..3000).step_by(300) {
        let (mut world, _, publisher) = trio("a");
        world.isolate(SUBSCRIBER, ms(200));
        world.cut(SUBSCRIBER, world.nodes[publisher].host, ms(60_000));
        world.register(publisher, "a", Default::default());
        world.publish(publisher, "a", 5, 100);
        world.idle(ms(50));
        world.close(publisher);
        world.idle(ms(running));
        world.freeze(world.nodes[SUBSCRIBER].host, ms(7000));
        world.idle(ms(30_000));
        assert_eq!(world.sum(SUBSCRIBER, "").open_gaps, 1, "after {running} ms");
    }
}

#[test]
fn a_publisher_that_has_said_it_never_published_leaves_no_gap_if_the_witness_missed_that() {
    let (mut world, witness, publisher) = trio("a");
    world.register(publisher, "a", Default::default());
    world.idle(ms(1000));
    world.cut(witness, world.nodes[publisher].host, ms(60_000));
    world.close(publisher);
    world.idle(ms(30_000));
    assert_eq!(world.sum(SUBSCRIBER, "").open_gaps, 0);
}

#[test]
fn a_frozen_witness_does_not_take_an_old_publisher_for_a_recent_one() {
    for end in [End::Closes, End::Crashes] {
        let (mut world, witness, publisher) = trio("b");
        world.register(publisher, "a", Default::default());
        world.idle(ms(1000));
        world.freeze(world.nodes[witness].host, ms(10_000));
        world.idle(ms(2000));
        world.publish(publisher, "a", 5, 100);
        match end {
            End::Closes => drop(world.close(publisher)),
            _ => world.crash(publisher),
        }
        world.idle(ms(6000));
        let late = add_subscriber(&mut world);
        world.idle(ms(30_000));
        assert_eq!(world.sum(late, "").open_gaps, 0, "{end:?}");
    }
}

#[test]
fn a_suspension_of_the_host_is_an_open_gap() {
    let (mut world, ..) = trio("a");
    world.nodes[SUBSCRIBER].core.on_suspension(world.now);
    world.idle(ms(3000));
    assert_eq!(world.sum(SUBSCRIBER, "").open_gaps, 1);
}
