//! The first and the last moments of topics, subscriptions and nodes.

use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::thread;

use fanwire::{Node, NodeEvent, Reason, TopicOptions};
use fanwire_testkit::isolated;

use crate::support::*;

#[test]
fn a_topic_that_comes_and_goes_at_once_is_delivered_once() {
    isolated(|lab| {
        let [publisher, other] = [(); 2].map(|()| node(&lab.host(), options()));
        let mut receivers = [&publisher, &other].map(|node| node.receiver("t").unwrap());
        for round in 0..20 {
            publisher.register_pub("t").unwrap();
            publish(&publisher, "t", 0..5, 8);
            publisher.unregister_pub("t").unwrap();
            if round == 19 {
                assert_eq!(publisher.close().unwrap().unconfirmed, 0);
            }
            assert_eq!(receivers.each_mut().map(|receiver| account(receiver, 0..5)), [0, 0]);
            other.register_sub(format!("change {round}")).unwrap();
        }
        assert_eq!(other.close().unwrap().received, 100);
    });
}

#[test]
fn a_node_that_a_panic_drops_delivers_and_leaves_as_failed() {
    isolated(|lab| {
        let [watchdog, worker] = [(); 2].map(|()| node(&lab.host(), options()));
        let (monitor, id) = (watchdog.monitor().unwrap(), worker.id());
        let mut receiver = follow(&worker, &watchdog, "t");
        let work = thread::spawn(move || {
            publish(&worker, "t", 0..5, 8);
            std::panic::resume_unwind(Box::new(()))
        });
        assert!(work.join().is_err());
        let reason = event(&monitor, |event| match event {
            NodeEvent::Left { node, reason, .. } if node.id == id => Some(reason),
            _ => None,
        });
        assert_eq!((reason, account(&mut receiver, 0..5)), (Reason::Failed, 0));
        watchdog.close().unwrap();
        assert!(receiver.next().is_none(), "there is no open gap");
    });
}

#[test]
fn a_blocking_publisher_waits_for_those_that_are_about_to_connect() {
    isolated(|lab| {
        let subscriber = node(&lab.host(), blocking());
        let mut receiver = subscriber.receiver("t").unwrap();
        for is_young in [true, false] {
            let publisher = node(&lab.host(), blocking().history_bytes(4096).unwrap());
            if !is_young {
                eventually(|| publisher.topics().unwrap().len() == 1);
                thread::sleep(400 * MS);
            }
            publisher.register_pub("t").unwrap();
            publish(&publisher, "t", 0..1000, 100);
            assert_eq!(account(&mut receiver, 0..1000), 0);
        }
    });
}

#[test]
fn what_leaves_the_history_before_the_first_meeting_is_a_gap() {
    isolated(|lab| {
        let (host, publisher) =
            (lab.host(), node(&lab.host(), options().history_bytes(65_536).unwrap()));
        host.unplug();
        publisher.register_pub("t").unwrap();
        publish(&publisher, "t", 0..10, 8);
        thread::sleep(200 * MS);
        let subscriber = node(&host, options());
        let mut receiver = subscriber.receiver("t").unwrap();
        thread::sleep(200 * MS);
        publish(&publisher, "t", 10..1000, 1000);
        host.plug();
        assert!(account(&mut receiver, 10..1000) > 900);
    });
}

#[test]
fn a_backlog_crosses_a_slow_link() {
    isolated(|lab| {
        let (host, publisher) = (lab.host(), node(&lab.host(), options()));
        host.cap(Some(1));
        publisher.register_pub_with("t", TopicOptions::new().keep_last(300).unwrap()).unwrap();
        publish(&publisher, "t", 0..300, 1000);
        let subscriber = node(&host, options());
        assert_eq!(account(&mut subscriber.receiver("t").unwrap(), 0..300), 0);
        assert_eq!(publisher.stats().unwrap().transmitted, 300);
    });
}

#[test]
fn a_dropped_receiver_takes_nothing_more_and_a_new_one_gets_what_is_kept() {
    isolated(|_| {
        let node = Node::join("test").unwrap();
        node.register_pub("t").unwrap();
        node.register_sub("t").unwrap();
        node.register_pub_with("kept", TopicOptions::new().keep_last(1).unwrap()).unwrap();
        node.publish("kept", "last").unwrap();
        let mut general = node.default_receiver().unwrap();
        for number in 0..200 {
            drop(node.receiver("t").unwrap());
            publish(&node, "t", number..number + 1, 8);
            assert_eq!(account(&mut general, number..number + 1), 0);
            assert_eq!(text(&mut node.receiver("kept").unwrap()), "kept last");
        }
    });
}

#[test]
fn a_goodbye_counts_what_is_stuck_on_the_connection() {
    isolated(|lab| {
        let host = lab.host();
        let (publisher, subscriber) =
            (node(&lab.host(), options().linger(Some(100 * MS))), node(&host, options()));
        let (monitor, mut receiver) =
            (subscriber.monitor().unwrap(), follow(&publisher, &subscriber, "t"));
        publish(&publisher, "t", 0..1, 8);
        assert_eq!(account(&mut receiver, 0..1), 0);
        host.drop_incoming("meta l4proto tcp");
        publish(&publisher, "t", 1..1000, 1000);
        assert!(publisher.close().unwrap().unconfirmed >= 999);
        assert_eq!(left(&monitor, &publisher), Reason::Closed);
        assert_eq!(account(&mut receiver, 1..1000), 999);
    });
}

#[test]
fn closing_counts_for_a_subscriber_that_dies_but_not_for_one_that_leaves() {
    isolated(|lab| {
        for dies in [true, false] {
            let host = lab.host();
            let publisher = node(&lab.host(), options().linger(None));
            let subscriber = node(&host, blocking().queue_bytes(1000).unwrap());
            let _unread = follow(&publisher, &subscriber, "t");
            publish(&publisher, "t", 0..10_000, 1000);
            if dies {
                host.unplug()
            } else {
                drop(subscriber.close())
            }
            assert_eq!(publisher.close().unwrap().unconfirmed > 0, dies);
        }
    });
}

#[test]
fn closing_does_not_wait_for_the_program_to_read_its_own_topic() {
    isolated(|_| {
        let node = Node::with_options(blocking().queue_bytes(1000).unwrap().linger(None)).unwrap();
        let mut receiver = follow(&node, &node, "t");
        publish(&node, "t", 0..10_000, 1000);
        assert_eq!(node.close().unwrap().unconfirmed, 0);
        assert_eq!(account(&mut receiver, 0..10_000), 0);
    });
}

#[test]
fn a_cancelled_receive_does_not_keep_its_task() {
    struct Task;
    impl Wake for Task {
        fn wake(self: Arc<Self>) {}
    }
    isolated(|_| {
        let (node, tasks) = (Node::join("test").unwrap(), [(); 2].map(|()| Arc::new(Task)));
        let mut receiver = node.default_receiver().unwrap();
        for task in &tasks {
            let (waker, future) =
                (Waker::from(Arc::clone(task)), std::pin::pin!(receiver.recv_async()));
            assert!(future.poll(&mut Context::from_waker(&waker)).is_pending());
        }
        drop(receiver);
        assert_eq!(tasks.each_ref().map(Arc::strong_count), [1, 1]);
    });
}
