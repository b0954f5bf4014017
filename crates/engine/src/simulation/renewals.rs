//! A proxy that cancels a subscription and then renews it can miss messages in between. These tests check who gets that gap.

use fanwire_zmtp::{Gap, SocketType};

use super::ms;
use super::world::{Item, World};
use crate::{Config, SubscriptionChange};

/// The next forwarder passes `Resubscribed` on only to the subscribers that have come since it last cancelled. So
/// one that has not cancelled must get a gap that it passes on to all.
#[test]
fn only_a_peer_that_has_renewed_its_own_subscription_is_left_to_choose_whom_to_tell() {
    let mut world = World::new(0);
    let output = world.add(SocketType::XPub, &Config::default());
    world.bind(output);
    let [renewing, leaving, newcomer, bystander] =
        [(); 4].map(|()| world.add(SocketType::XSub, &Config::default()));
    for (host, prefix) in [(renewing, b"a"), (leaving, b"b"), (bystander, b"c")] {
        world.subscribe(host, SubscriptionChange::Subscribe(prefix));
    }
    for host in [renewing, leaving, newcomer, bystander] {
        world.connect(host, output);
    }
    world.idle(ms(50));
    world.kill(leaving);
    for (host, change) in [
        (renewing, SubscriptionChange::Cancel(b"a")),
        (renewing, SubscriptionChange::Subscribe(b"a")),
        (newcomer, SubscriptionChange::Subscribe(b"b")),
    ] {
        world.subscribe(host, change);
        world.idle(ms(50));
    }
    world[output].core.routing().forward_gap(Gap::Resubscribed);
    world.idle(ms(50));
    assert_eq!(world[renewing].received, [Item::Gap(Gap::Resubscribed)]);
    assert_eq!(world[newcomer].received, [Item::Gap(Gap::Unknown)]);
    assert_eq!(world[bystander].received, []);
}
