//! Random faults. `FANWIRE_SEED` chooses the first seed, and `FANWIRE_SEEDS` how many are run.

use fanwire_core::Overflow;
use fanwire_zmtp::{Mechanism, SocketType, curve};

use super::world::{Item, World};
use super::{ms, small_queue};
use crate::SubscriptionChange;

const PUBLISHER: usize = 0;

fn seeds() -> std::ops::Range<u64> {
    let read = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let first = read("FANWIRE_SEED", 0);
    first..first + read("FANWIRE_SEEDS", 40)
}

/// A publisher with two subscribers, of which it dials one. Some of the worlds are encrypted.
fn build(seed: u64) -> (World, Overflow) {
    use Overflow::*;
    let mut world = World::new(seed);
    let policy = world.random.choice([Block, DropNewest, DropOldest, Disconnect]).unwrap();
    let (mut sending, mut receiving) = (small_queue(policy), small_queue(Block));
    if world.random.u8(..4) == 0 {
        sending.session.mechanism = Mechanism::CurveServer { secret: [1; 32] };
        receiving.session.mechanism =
            Mechanism::CurveClient { secret: [2; 32], server: curve::public_key(&[1; 32]) };
    }
    world.add(SocketType::Pub, &sending);
    for _ in 0..2 {
        let host = world.add(SocketType::Sub, &receiving);
        world.subscribe(host, SubscriptionChange::Subscribe(b""));
        world.kernel.lock().network.host(host).delay = ms(world.random.u64(..50));
    }
    world.bind(PUBLISHER);
    world.bind(2);
    world.connect(1, PUBLISHER);
    world.connect(PUBLISHER, 2);
    world.until("both have subscribed", |world| {
        world[PUBLISHER].core.routing().has_subscribers(b"", 2)
    });
    (world, policy)
}

/// Strikes one fault, and returns whether it may break a connection.
fn strike(world: &mut World, may_be_long: bool) -> bool {
    let (host, is_long) = (world.random.usize(1..3), may_be_long && world.random.bool());
    let time = ms(if is_long { world.random.u64(4000..12_000) } else { world.random.u64(..900) });
    match world.random.u8(..6) {
        0 => world.cut(PUBLISHER, host, time),
        1 => world.freeze(host, time),
        2 => world.freeze(PUBLISHER, time),
        3 if is_long => world.reset(host),
        4 => {
            let rate = world.random.usize(100_000..10_000_000);
            world.throttle(host, rate);
        }
        _ => world[host].reads ^= true,
    }
    is_long
}

#[test]
fn every_hole_has_its_gap_and_the_stream_flows_again_after_any_faults() {
    for seed in seeds() {
        let (mut world, policy) = build(seed);
        let (may_be_long, mut may_break) = (world.random.bool(), policy == Overflow::Disconnect);
        for _ in 0..8 {
            may_break |= strike(&mut world, may_be_long);
            let (time, period) = (ms(world.random.u64(1000..3000)), world.random.u32(1..20));
            world.run(time, |world| {
                let count = usize::from(world.random.u32(..period) == 0);
                world.send(PUBLISHER, count);
            });
        }
        world[1].reads = true;
        world[2].reads = true;
        world.idle(ms(25_000));
        assert_eq!(world.send(PUBLISHER, 1), 1);
        world.until("closing has an outcome", |world| world[PUBLISHER].core.close().is_some());
        world.idle(ms(500));

        let (sent, mut all_lost) = (world[PUBLISHER].sent, 0);
        for host in [1, 2] {
            let (delivered, lost, breaks) = world[host].account();
            assert_eq!(world[host].received.last(), Some(&Item::Message(sent - 1)));
            assert!(may_break || (breaks == 0 && delivered + lost == sent), "{breaks} breaks");
            assert!(
                policy != Overflow::Block || lost == 0,
                "{lost} lost under the policy to block"
            );
            all_lost += lost;
        }
        let counted = world[PUBLISHER].core.stats().lost;
        assert!(
            counted == all_lost || (may_break && counted > all_lost),
            "{counted} against {all_lost}"
        );
    }
}
