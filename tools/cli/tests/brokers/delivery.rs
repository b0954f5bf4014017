//! One broker, and nothing going wrong.

use std::thread;
use std::time::Instant;

use fanwire::{Node, NodeEvent, NodeOptions, Overflow, Reason, TopicFilter, TopicOptions};
use fanwire_testkit::isolated;

use crate::nodes::{MS, PATIENCE, account, eventually, follow, joined, left, publish, text};
use crate::{BROKER, FANWIRE, broker, node, options, output, ready, start_with};

fn blocking() -> Node {
    Node::with_options(options().overflow(Overflow::Block).unwrap()).unwrap()
}

/// The bytes that the broker has read from all of its connections.
fn bytes_at_broker(host: &fanwire_testkit::Host) -> u64 {
    let listing = host.sh("ss --tcp --info state established sport = :7500");
    let counts = listing.split_whitespace().filter_map(|word| word.strip_prefix("bytes_received:"));
    counts.map(|count| count.parse::<u64>().unwrap()).sum()
}

#[test]
fn one_publisher_reaches_one_subscriber_and_itself() {
    isolated(|_| {
        let _broker = broker("");
        let (publisher, subscriber) = (blocking(), blocking());
        let mut own = publisher.receiver("own").unwrap();
        let mut receiver = follow(&publisher, &subscriber, "t");
        thread::scope(|scope| {
            scope.spawn(|| publish(&publisher, "t", 0..1_000_000, 64));
            assert_eq!(account(&mut receiver, 0..1_000_000), 0);
        });
        publish(&publisher, "t", 1_000_000..1_000_001, 30 << 20);
        assert_eq!(account(&mut receiver, 1_000_000..1_000_001), 0);
        publisher.register_pub("own").unwrap();
        publisher.publish("own", "echo").unwrap();
        assert_eq!(text(&mut own), "own echo");
        assert_eq!(publisher.close().unwrap().unconfirmed, 0);
    });
}

#[test]
fn only_the_broker_joins_two_networks() {
    isolated(|lab| {
        let (middle, far) = lab.far_side();
        middle.sh("echo 0 > /proc/sys/net/ipv4/ip_forward");
        let _broker = ready(start_with(middle.command(FANWIRE), "broker --bind tcp://*:7500 -v"));
        let subscriber =
            start_with(far.command(FANWIRE), "sub --broker tcp://10.78.0.1:7500 --count 1");
        let options = NodeOptions::unnamed().broker(format!("tcp://{}:7500", middle.address()));
        let publisher = Node::with_options(options.unwrap()).unwrap();
        publisher.register_pub("t").unwrap();
        publisher.wait_for_subscribers("t", 1, PATIENCE).unwrap();
        publisher.publish("t", "across").unwrap();
        assert_eq!(output(subscriber.finish()), "t across\n");
    });
}

#[test]
fn two_publishers_in_one_program_are_told_apart() {
    isolated(|_| {
        let _broker = broker("");
        let (subscriber, publishers) = (node(), [node(), node()]);
        let mut receiver = subscriber.receiver("t").unwrap();
        for publisher in &publishers {
            publisher.register_pub("t").unwrap();
            publish(publisher, "t", 0..1000, 8);
        }
        let mut next = [0, 0];
        while next != [1000, 1000] {
            let message = receiver.recv_timeout(PATIENCE).unwrap().message().unwrap();
            let from = publishers.iter().position(|node| node.id() == message.publisher()).unwrap();
            assert_eq!(message.value(), u64::to_be_bytes(next[from]));
            next[from] += 1;
        }
    });
}

#[test]
fn ten_subscribers_that_keep_up_cost_the_publisher_one_copy_and_an_unwanted_topic_none() {
    isolated(|lab| {
        let _broker = broker("");
        let (publisher, subscribers) = (node(), [(); 10].map(|()| node()));
        let mut receivers = subscribers.each_ref().map(|node| follow(&publisher, node, "t"));
        publisher.wait_for_subscribers("t", 10, PATIENCE).unwrap();
        publisher.register_pub("unwanted").unwrap();
        publish(&publisher, "unwanted", 0..2000, 1000);
        // A subscriber that the system does not run for a while falls behind, and is sent copies of its own
        // so that it holds up nobody. The simulation measures that case on a virtual clock.
        for first in (0..2000).step_by(20) {
            publish(&publisher, "t", first..first + 20, 1000);
            assert!(receivers.iter_mut().all(|receiver| account(receiver, first..first + 20) == 0));
        }
        let bytes = bytes_at_broker(&lab.local());
        assert!((2_000_000..2_200_000).contains(&bytes), "the broker has read {bytes} bytes");
    });
}

#[test]
fn with_several_threads_fifty_subscribers_get_everything() {
    isolated(|_| {
        let _broker = broker("--io-threads 3");
        let (publisher, subscribers) = (blocking(), [(); 50].map(|()| node()));
        let mut receivers = subscribers.each_ref().map(|node| follow(&publisher, node, "t"));
        publisher.wait_for_subscribers("t", 50, PATIENCE).unwrap();
        publish(&publisher, "t", 0..2000, 1000);
        assert!(receivers.iter_mut().all(|receiver| account(receiver, 0..2000) == 0));
    });
}

#[test]
fn two_hundred_busy_publishers_with_no_subscriber_are_not_evicted() {
    isolated(|_| {
        let broker = broker("--liveness 2s");
        let watcher = node();
        let monitor = watcher.monitor().unwrap();
        let small = options().history_bytes(64 << 10).unwrap();
        let publishers =
            Vec::from_iter((0..200).map(|_| Node::with_options(small.clone()).unwrap()));
        publishers.iter().for_each(|node| node.register_pub("t").unwrap());
        eventually(|| watcher.topics().unwrap().first().is_some_and(|t| t.publishers.len() == 200));
        let start = Instant::now();
        thread::scope(|scope| {
            for some in publishers.chunks(50) {
                scope.spawn(move || {
                    while start.elapsed() < 5000 * MS {
                        some.iter().for_each(|node| publish(node, "t", 0..100, 64));
                    }
                });
            }
        });
        while let Some(event) = monitor.try_recv() {
            assert!(
                matches!(event, NodeEvent::Joined { .. } | NodeEvent::BrokerUp { .. }),
                "{event}"
            );
        }
        assert_eq!(watcher.peers().unwrap().len(), 200);
        assert!(!broker.kill().stderr.contains("left"));
    });
}

#[test]
fn a_broker_says_who_publishes_and_wants_what_within_each_cluster() {
    isolated(|_| {
        let _broker = broker("");
        let named = |cluster| {
            Node::with_options(NodeOptions::new(cluster).unwrap().broker(BROKER).unwrap())
        };
        let [publisher, colleague, stranger] =
            ["a", "a", "b"].map(|cluster| named(cluster).unwrap());
        let mut receivers =
            [&colleague, &stranger].map(|node| node.receiver(TopicFilter::prefix("t")).unwrap());
        publisher.register_pub_with("t/1", TopicOptions::new().keep_last(2).unwrap()).unwrap();
        let visitor = node();
        let monitor = visitor.monitor().unwrap();
        eventually(|| visitor.topics().unwrap().first().is_some_and(|t| t.subscribers.len() == 2));
        assert_eq!(visitor.topics().unwrap()[0].keep_last, 2);
        assert_eq!(
            Vec::from_iter(colleague.peers().unwrap().iter().map(|peer| peer.published.len()))
                .len(),
            2
        );
        assert_eq!(stranger.peers().unwrap()[0].id, visitor.id());
        publisher.publish("t/1", "ours").unwrap();
        assert_eq!(text(&mut receivers[0]), "t/1 ours");
        publisher.close().unwrap();
        assert_eq!(left(&monitor, &publisher), Reason::Closed);
        joined(&monitor, &node());
        assert!(receivers[1].try_recv().unwrap().is_none());
    });
}

#[test]
fn a_topic_on_a_group_goes_past_the_broker() {
    isolated(|_| {
        let _broker = broker("");
        let (publisher, subscriber) = (node(), node());
        let group = TopicOptions::new().group("epgm://br0;239.192.1.1:5555").unwrap();
        publisher.register_pub_with("t", group).unwrap();
        let (mut receiver, mut next) = (follow(&publisher, &subscriber, "t"), 0);
        eventually(|| {
            publish(&publisher, "t", next..next + 10, 64);
            assert_eq!(account(&mut receiver, next..next + 10), 0);
            next += 10;
            subscriber.stats().unwrap().received_by_multicast >= 100
        });
    });
}
