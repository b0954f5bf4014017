//! Worker groups.

use std::sync::mpsc;

use fanwire::{
    Error, Node, Overflow, Position, Receiver, ReceiverOptions, TopicFilter, TopicMessage,
};
use fanwire_testkit::isolated;

use crate::support::*;

fn crew() -> ReceiverOptions {
    ReceiverOptions::new().worker_group("crew").unwrap()
}

fn worker(node: &Node) -> Receiver {
    node.receiver_with("t", crew()).unwrap()
}

#[track_caller]
fn job(worker: &mut Receiver) -> TopicMessage {
    worker.recv_timeout(PATIENCE).unwrap().message().unwrap()
}

/// Checks that a worker gets the first `count` messages. A job that waits is recalled and dealt again, so any order is right.
#[track_caller]
fn assert_jobs(worker: &mut Receiver, count: u64) {
    let mut numbers = Vec::from_iter((0..count).map(|_| job(worker).sequence()));
    numbers.sort_unstable();
    assert_eq!(numbers, Vec::from_iter(0..count));
}

#[test]
fn each_message_goes_to_one_worker_and_to_every_other_subscriber() {
    isolated(|lab| {
        const COUNT: u64 = 200_000;
        let [publisher, watcher, workers @ ..] =
            [(); 4].map(|()| node(&lab.host(), blocking().history_bytes(1 << 20).unwrap()));
        let (done, finished) = mpsc::channel();
        for (index, node) in workers.iter().chain([&publisher]).enumerate() {
            let done = done.clone();
            node.notify_with(TopicFilter::pattern("*"), crew(), move |job| {
                done.send((job.message().unwrap().sequence(), index)).unwrap()
            })
            .unwrap();
        }
        let mut all = follow(&publisher, &watcher, "t");
        publisher.wait_for_subscribers("t", 4, PATIENCE).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| assert_eq!(account(&mut all, 0..COUNT), 0));
            publish(&publisher, "t", 0..COUNT, 64);
        });
        assert_eq!(publisher.close().unwrap().unconfirmed, 0);
        let mut jobs = Vec::from_iter((0..COUNT).map(|_| finished.recv_timeout(PATIENCE).unwrap()));
        jobs.sort_unstable();
        assert!(jobs.iter().map(|job| job.0).eq(0..COUNT) && finished.try_recv().is_err());
        assert!((0..2).all(|index| jobs.iter().any(|job| job.1 == index)));
    });
}

#[test]
fn what_a_worker_has_not_finished_goes_to_another_and_is_marked() {
    isolated(|lab| {
        let quick = || options().liveness(1000 * MS).unwrap();
        let host = lab.host();
        let [publisher, doomed, other] =
            [node(&observing_host(lab), quick()), node(&host, quick()), node(&lab.host(), quick())];
        let mut first = worker(&doomed);
        publisher.register_pub("t").unwrap();
        publish(&publisher, "t", 0..2, 8);
        // A thread that waits may dial for its node, so it has to be on the host that is to be cut off.
        assert_eq!(host.run(|| [(); 2].map(|()| job(&mut first).sequence())), [0, 1]);
        let mut second = worker(&other);
        host.sh("ip link set eth0 down");
        let again = job(&mut second);
        assert_eq!((again.sequence(), again.is_redelivered()), (1, true));

        second.done().unwrap();
        publish(&publisher, "t", 2..4, 8);
        assert!(!job(&mut second).is_redelivered());
        drop(second);
        let mut third = worker(&other);
        let jobs =
            [(); 2].map(|()| job(&mut third)).map(|job| (job.sequence(), job.is_redelivered()));
        assert_eq!(jobs, [(2, true), (3, false)]);
    });
}

#[test]
fn what_nobody_can_get_is_a_gap() {
    isolated(|lab| {
        let host = lab.host();
        let [node, publisher] = [
            node(&observing_host(lab), options().liveness(1000 * MS).unwrap()),
            node(&host, options().history_bytes(1 << 20).unwrap()),
        ];
        let mut worker = worker(&node);
        publisher.register_pub("t").unwrap();
        publisher.wait_for_subscribers("t", 1, PATIENCE).unwrap();
        publish(&publisher, "t", 0..10_000, 1000);
        assert!(account(&mut worker, 0..10_000) > 5000);
        host.sh("ip link set eth0 down");
        assert!(
            matches!(worker.recv_timeout(PATIENCE).unwrap(), fanwire::Delivery::Gap(gap) if gap.is_open() && gap.topic() == "t")
        );
    });
}

#[test]
fn a_group_that_is_slow_on_one_topic_goes_on_with_another() {
    isolated(|lab| {
        let node = node(&lab.host(), options());
        let (_stuck, mut other) = (worker(&node), node.receiver_with("u", crew()).unwrap());
        for topic in ["t", "u"] {
            node.register_pub(topic).unwrap();
            publish(&node, topic, 0..1000, 8);
        }
        assert_eq!(account(&mut other, 0..1000), 0);
        node.unregister_sub("u").unwrap();
        assert!(matches!(other.recv_timeout(PATIENCE), Err(Error::Closed)));
    });
}

#[test]
fn a_workers_callback_is_dropped_when_it_is_unregistered_and_when_its_node_closes() {
    isolated(|lab| {
        let node = node(&lab.host(), blocking());
        let [unregistered, closed] = ["a", "b"].map(|topic| {
            let (held, dropped) = mpsc::channel();
            node.notify_with(topic, crew(), move |_| held.send(()).unwrap()).unwrap();
            dropped
        });
        node.unregister_sub("a").unwrap();
        assert_eq!(unregistered.recv_timeout(PATIENCE), Err(mpsc::RecvTimeoutError::Disconnected));
        node.close().unwrap();
        assert_eq!(closed.recv_timeout(PATIENCE), Err(mpsc::RecvTimeoutError::Disconnected));
    });
}

#[test]
fn settings_that_a_worker_cannot_use_are_refused() {
    isolated(|lab| {
        let node = node(&lab.host(), options());
        for (error, cause) in [
            (
                node.receiver_with("t", crew().overflow(Overflow::Block).unwrap()).err(),
                "no overflow policy",
            ),
            (
                node.catch_up_with(["t"], Position::live(), crew()).err(),
                "cannot be in a worker group",
            ),
            (node.receiver("t").unwrap().done().err(), "only a receiver in a worker group"),
        ] {
            assert!(error.unwrap().to_string().contains(cause));
        }
    });
}

#[test]
fn a_value_that_is_too_large_for_one_worker_waits_for_another_that_is_connecting() {
    isolated(|lab| {
        let (host, far) = (observing_host(lab), lab.host());
        far.drop_incoming("meta l4proto tcp");
        let small = node(&host, options().max_message_bytes(1 << 18).unwrap());
        let large = node(&far, options().liveness(PATIENCE).unwrap());
        let (_unfit, mut fit) = (worker(&small), worker(&large));
        let publisher = node(&host, options().liveness(PATIENCE).unwrap());
        eventually(|| publisher.peers().unwrap().iter().any(|peer| peer.id == large.id()));
        publisher.register_pub("t").unwrap();
        publisher.wait_for_subscribers("t", 1, PATIENCE).unwrap();
        publish(&publisher, "t", 0..3, 1 << 19);
        std::thread::sleep(200 * MS);
        far.heal();
        assert_jobs(&mut fit, 3);
    });
}

#[test]
fn a_value_goes_to_the_worker_that_takes_its_size() {
    isolated(|lab| {
        let host = lab.host();
        let small = node(&host, options().max_message_bytes(1 << 18).unwrap());
        let [publisher, large] = [(); 2].map(|()| node(&host, options()));
        let (_unfit, mut fit) = (worker(&small), worker(&large));
        publisher.register_pub("t").unwrap();
        publisher.wait_for_subscribers("t", 2, PATIENCE).unwrap();
        publish(&publisher, "t", 0..10, 1 << 19);
        assert_jobs(&mut fit, 10);
    });
}
