//! The overflow policies, at a publisher and at a subscriber.

use fanwire_core::{Event, Overflow, Reason};

use super::world::{Item, World};
use super::{ms, small_queue};
use crate::Config;

/// Offers 2,000 messages in two seconds while the subscriber does not read, and then lets it catch up.
fn stall(publisher: &Config, subscriber: &Config) -> World {
    let mut world = World::with_pair(0, publisher, subscriber);
    world[1].reads = false;
    world.run(ms(2000), |world| _ = world.send(0, 1));
    world[1].reads = true;
    world.idle(ms(2000));
    world
}

#[test]
fn both_ends_count_the_same_loss_wherever_it_happens() {
    use Overflow::*;
    for (sending, receiving) in [
        (DropNewest, Block),
        (DropOldest, Block),
        (LatestPerTopic, Block),
        (Block, DropNewest),
        (Block, DropOldest),
    ] {
        let mut world = stall(&small_queue(sending), &small_queue(receiving));
        let (delivered, lost, breaks) = world[1].account();
        assert!(
            lost > 1000 && delivered + lost == 2000 && breaks == 0,
            "{sending:?} to {receiving:?}"
        );
        assert_eq!((world[0].core.stats().lost, world[1].core.stats().lost), (lost, lost));
        let keeps_newest = sending != DropNewest && receiving != DropNewest;
        assert_eq!(world[1].received.last() == Some(&Item::Message(1999)), keeps_newest);
    }
}

#[test]
fn blocking_holds_the_publisher_back_and_loses_nothing() {
    let world = stall(&small_queue(Overflow::Block), &small_queue(Overflow::Block));
    assert!(world[0].sent < 400);
    assert_eq!(world[1].account(), (world[0].sent, 0, 0));
}

#[test]
fn a_slow_subscriber_is_named_at_most_once_a_second() {
    let world = stall(&small_queue(Overflow::DropNewest), &small_queue(Overflow::Block));
    let events =
        world[0].events.iter().filter(|(_, event)| matches!(event, Event::Overflow { .. }));
    let times = Vec::from_iter(events.map(|(time, _)| *time));
    assert!(times.len() >= 2 && times.is_sorted_by(|a, b| *a + ms(999) <= *b), "{times:?}");
}

#[test]
fn the_policy_to_disconnect_drops_the_subscriber_which_comes_back_with_a_gap() {
    let world = stall(&small_queue(Overflow::Disconnect), &small_queue(Overflow::Block));
    assert_eq!(world[0].departures()[0].1, Reason::Overflow);
    assert!(matches!(world[1].account(), (1.., _, 1..)));
    assert_eq!(world[0].core.peers().connections(), 1);
}
