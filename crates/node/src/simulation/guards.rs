//! Peers that do not keep to the protocol.

use std::task::Waker;
use std::time::Instant;

use super::world::{Plan, World};
use super::{Sent, damage, ms};
use crate::intake::Intake;
use crate::outlet::Outlet;
use crate::protocol::{Batch, Item, Kind, Request, Unread, WINDOW};
use crate::{NodeId, NodeOptions, NodeStats, TopicFilter, TopicOptions};

const PEER: NodeId = NodeId(0);

/// Real messages of both directions with a few bytes changed, and some that are all noise.
fn damaged(seed: u64) -> impl Iterator<Item = Vec<u8>> {
    let plan = Plan { steps: 200, breaks: 0.05, registrations: 0.1, size: 20, ..Plan::default() };
    let mut world = World::new(seed, &Plan { topic: on_group(), group_loss: 0.2, ..plan });
    world.recording = Some(Vec::new());
    world.run();
    let (messages, mut random) = (world.recording.take().unwrap(), fastrand::Rng::with_seed(seed));
    (0..20_000).map(move |_| damage(&messages, &mut random))
}

fn on_group() -> TopicOptions {
    TopicOptions::new().group("epgm://239.192.1.1:5555").unwrap().keep_last(3).unwrap()
}

fn intake(options: &NodeOptions) -> Intake {
    let mut intake = Intake::new(NodeId(9), options, Waker::noop().clone());
    intake.subscribe(&TopicFilter::prefix(""), Instant::now()).unwrap();
    intake.connect(PEER);
    intake
}

#[test]
fn damaged_batches_are_refused_or_stay_within_the_queue() {
    for seed in 0..10 {
        let mut intake = intake(&NodeOptions { queue_bytes: 10_000, ..NodeOptions::unnamed() });
        let (mut now, mut refused) = (Instant::now(), 0);
        for message in damaged(seed) {
            now += ms(1);
            refused +=
                usize::from(Batch::parse(&message).is_ok_and(|batch| !intake.handle(batch, now)));
            intake.speak(now, |_, request| assert!(request.encode().len() < 100_000));
        }
        assert!(refused > 100);
        assert!(intake.general_queue().extract(|_| true).len() < 2000);
    }
}

#[test]
fn damaged_requests_leave_a_publisher_working() {
    for seed in 0..10 {
        let options = NodeOptions { history_bytes: 2048, ..NodeOptions::unnamed() };
        let mut outlet = Outlet::new(PEER, &options, Sent::default());
        let (mut now, mut refused) = (Instant::now(), 0);
        for (index, message) in damaged(seed).enumerate() {
            now += ms(1);
            let topic = ["a", "ab", "b/1"][index % 3];
            outlet.register(topic, Some(on_group()), now).unwrap();
            assert!(outlet.append(topic, b"value", || now).unwrap());
            match Request::parse(&message) {
                Ok(request) => outlet.handle(NodeId(9), request, now, now),
                Err(unread) => refused += usize::from(unread == Unread::Malformed),
            }
            if index % 1000 == 0 {
                outlet.unregister(topic, now).unwrap();
            }
            outlet.tick(now);
            outlet.overruns();
            assert!(outlet.wire().0.drain(..).all(|(_, batch)| batch.len() < 10_000));
        }
        let mut stats = NodeStats::default();
        outlet.count(&mut stats);
        assert!(refused > 100 && stats.published == 20_000);
    }
}

#[test]
fn a_publisher_that_ignores_the_window_cannot_swell_a_blocking_queue() {
    let mut intake =
        intake(&NodeOptions { blocks: true, queue_bytes: 1, ..NodeOptions::unnamed() });
    let body = [&60_000u32.to_be_bytes()[..], &[0; 60_000]].concat();
    let run = |sequence| Item { count: 1, body: &body, ..Item::empty(Kind::Run, 1, sequence) };
    for item in [Item { count: 2, body: b"a", ..Item::empty(Kind::Open, 1, 0) }]
        .into_iter()
        .chain((0..500).map(run))
    {
        let (items, now) = (&[&item.header(), item.body].concat(), Instant::now());
        intake.handle(Batch { publisher: PEER, by_group: false, urgent: true, items }, now);
        intake.speak(now, |_, _| {});
    }
    let queued = intake.general_queue().extract(|_| true).len() as u64;
    assert!((WINDOW / 60_000..WINDOW / 60_000 + 3).contains(&queued), "{queued} are queued");
}
