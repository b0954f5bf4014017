//! Order, gaps and history, across breaks.

use std::collections::HashMap;
use std::thread;

use fanwire::{Delivery, Error, NodeEvent, Reason, TopicFilter, TopicOptions};
use fanwire_testkit::isolated;

use crate::support::*;

#[test]
fn reset_connections_lose_nothing() {
    isolated(|lab| {
        // The resets are made at the publisher, since the thread that dials again is on no host of the lab's.
        let host = lab.host();
        let (publisher, subscriber) = (node(&host, options()), node(&lab.host(), options()));
        let mut receiver = follow(&publisher, &subscriber, "t");
        for start in (0..5000).step_by(1000) {
            let reset = "meta l4proto tcp reject with tcp reset";
            host.sh(&format!("nft 'table inet faults {{ chain cut {{ type filter hook input priority 0; {reset}; }}; }}'"));
            publish(&publisher, "t", start..start + 1000, 100);
            eventually(|| publisher.stats().unwrap().subscribers == 0);
            host.heal();
            assert_eq!(account(&mut receiver, start..start + 1000), 0);
        }
    });
}

#[test]
fn after_a_cut_the_history_is_replayed_and_the_rest_is_one_exact_gap() {
    isolated(|lab| {
        let host = lab.host();
        let publisher = node(&lab.host(), options().history_bytes(1 << 20).unwrap());
        let subscriber = node(&host, options());
        let mut receiver = follow(&publisher, &subscriber, "t");
        let monitors = [&publisher, &subscriber].map(|node| node.monitor().unwrap());
        publish(&publisher, "t", 0..10, 100);
        assert_eq!(account(&mut receiver, 0..10), 0);
        for (numbers, fits) in [(10..1000, true), (1000..100_000, false)] {
            host.unplug();
            assert_eq!(
                [left(&monitors[0], &subscriber), left(&monitors[1], &publisher)],
                [Reason::TimedOut, Reason::TimedOut]
            );
            publish(&publisher, "t", numbers.clone(), 100);
            host.plug();
            joined(&monitors[0], &subscriber);
            let lost = account(&mut receiver, numbers);
            assert!(if fits { lost == 0 } else { (88_000..92_000).contains(&lost) }, "{lost}");
            assert_eq!(
                [subscriber.stats().unwrap().lost, publisher.stats().unwrap().overrun],
                [lost; 2]
            );
        }
    });
}

#[test]
fn a_slow_subscriber_is_named_and_harms_no_other() {
    isolated(|lab| {
        let publisher = node(&lab.host(), options());
        let slow = node(&lab.host(), blocking().queue_bytes(100_000).unwrap());
        let quick = node(&lab.host(), options());
        let [mut behind, mut ahead] = [&slow, &quick].map(|node| follow(&publisher, node, "t"));
        publisher.wait_for_subscribers("t", 2, PATIENCE).unwrap();
        let monitor = publisher.monitor().unwrap();
        for start in (0..50_000).step_by(1000) {
            publish(&publisher, "t", start..start + 1000, 1000);
            assert_eq!(account(&mut ahead, start..start + 1000), 0);
        }
        let named = event(&monitor, |event| {
            if let NodeEvent::Overrun { node, .. } = event { Some(node) } else { None }
        });
        assert_eq!(named, slow.id());
        let lost = account(&mut behind, 0..50_000);
        assert!(lost > 20_000 && publisher.stats().unwrap().overrun == lost, "{lost}");
    });
}

#[test]
fn busy_topics_do_not_push_a_quiet_ones_last_message_out_of_a_full_queue() {
    isolated(|lab| {
        let node = node(&lab.host(), options().queue_bytes(200_000).unwrap());
        let mut receiver = node.receiver(TopicFilter::prefix("")).unwrap();
        let lengths = [("quiet", 50), ("busy", 5000), ("late", 1), ("busier", 5000)];
        for (topic, length) in lengths {
            node.register_pub(topic).unwrap();
            publish(&node, topic, 0..length, 100);
        }
        eventually(|| node.stats().unwrap().received == 10_051);
        let (mut next, mut last, mut lost) = (HashMap::new(), HashMap::new(), 0);
        while let Some(delivery) = receiver.try_recv().unwrap() {
            let next: &mut u64 = next.entry(delivery.topic().to_owned()).or_default();
            match delivery {
                Delivery::Message(message) => {
                    assert_eq!(message.sequence(), *next);
                    assert_eq!(message.value()[..8], next.to_be_bytes());
                    *next += 1;
                    last.insert(message.topic().to_owned(), *next);
                }
                Delivery::Gap(gap) => (*next, lost) = (*next + gap.lost(), lost + gap.lost()),
            }
        }
        assert_eq!(last, HashMap::from(lengths.map(|(topic, length)| (topic.to_owned(), length))));
        assert!(lost > 8000 && node.stats().unwrap().lost == lost, "{lost}");
    });
}

#[test]
fn a_task_waits_for_subscribers_and_for_room_and_closes() {
    isolated(|lab| {
        let small = blocking().history_bytes(1 << 20).unwrap().queue_bytes(100_000).unwrap();
        let publisher = node(&lab.host(), small.clone());
        let subscriber = node(&lab.host(), small);
        publisher.register_pub("t").unwrap();
        assert_eq!(publisher.id().to_string().parse(), Ok(publisher.id()));
        let (full, is_full) = std::sync::mpsc::channel();
        thread::scope(|scope| {
            let subscriber = &subscriber;
            let reader = scope.spawn(move || {
                let mut receiver = subscriber.receiver("t").unwrap();
                is_full.recv_timeout(PATIENCE).unwrap();
                account(&mut receiver, 0..30_000)
            });
            futures_lite::future::block_on(async {
                publisher.wait_for_subscribers_async("t", 1).await.unwrap();
                for value in (0..30_000).map(|number| numbered(number, 1000)) {
                    if let Err(error) = publisher.try_publish("t", &value) {
                        assert!(matches!(error, Error::Full), "{error}");
                        let _ = full.send(());
                        publisher.publish_async("t", &value).await.unwrap();
                    }
                }
                let waiting = publisher.wait_for_subscribers_async("t", 2);
                let (waited, closed) =
                    futures_lite::future::zip(waiting, publisher.close_async()).await;
                assert!(
                    matches!(waited, Err(Error::Closed)) && closed.unwrap().published == 30_000
                );
            });
            assert_eq!(reader.join().unwrap(), 0);
        });
    });
}

#[test]
fn blocking_at_both_ends_loses_nothing_until_the_subscriber_dies() {
    isolated(|lab| {
        let (host, small) =
            (lab.host(), blocking().history_bytes(1 << 20).unwrap().queue_bytes(100_000).unwrap());
        let (publisher, subscriber) = (node(&lab.host(), small.clone()), node(&host, small));
        let mut receiver = follow(&publisher, &subscriber, "t");
        thread::scope(|scope| {
            scope.spawn(|| {
                [
                    publish(&publisher, "t", 0..30_000, 1000),
                    publish(&publisher, "t", 30_000..30_010, 3 << 20),
                ]
            });
            thread::sleep(200 * MS);
            assert_eq!(account(&mut receiver, 0..30_010), 0);
        });
        let refusal =
            (0..20_000).find_map(|_| publisher.publish_timeout("t", [0; 1000], 300 * MS).err());
        assert!(matches!(refusal, Some(Error::Timeout)), "{refusal:?}");
        host.unplug();
        publish(&publisher, "t", 0..10_000, 1000);
    });
}

#[test]
fn a_late_joiner_gets_the_last_values_where_the_topic_keeps_them() {
    isolated(|lab| {
        let publisher = node(&lab.host(), options().history_bytes(4096).unwrap());
        publisher.register_pub_with("kept", TopicOptions::new().keep_last(3).unwrap()).unwrap();
        publisher.register_pub("plain").unwrap();
        publish(&publisher, "kept", 0..10, 100);
        publish(&publisher, "plain", 0..1000, 100);
        thread::sleep(20 * MS);
        let late = node(&lab.host(), options());
        let [mut kept, mut plain] = ["kept", "plain"].map(|topic| follow(&publisher, &late, topic));
        publish(&publisher, "plain", 1000..1001, 100);
        assert_eq!([account(&mut kept, 7..10), account(&mut plain, 1000..1001)], [0, 0]);
    });
}

#[test]
fn a_value_that_is_too_large_for_a_subscriber_is_a_gap() {
    isolated(|lab| {
        let publisher = node(&lab.host(), options());
        let subscriber = node(&lab.host(), options().max_message_bytes(1 << 20).unwrap());
        let mut receiver = follow(&publisher, &subscriber, "t");
        (0..)
            .zip([1 << 20, 12 << 20, 8])
            .for_each(|(number, size)| publish(&publisher, "t", number..number + 1, size));
        assert_eq!(account(&mut receiver, 0..3), 1);
    });
}

#[test]
fn closing_counts_what_went_unconfirmed_at_both_ends() {
    isolated(|lab| {
        let publisher = node(&lab.host(), options().linger(Some(500 * MS)));
        let subscriber = node(&lab.host(), blocking().queue_bytes(10_000).unwrap());
        let mut receiver = follow(&publisher, &subscriber, "t");
        publish(&publisher, "t", 0..15_000, 1000);
        let unconfirmed = publisher.close().unwrap().unconfirmed;
        assert!(unconfirmed > 0);
        assert_eq!(account(&mut receiver, 0..15_000), unconfirmed);
    });
}

#[test]
fn a_slow_task_that_never_has_to_wait_still_yields() {
    use futures_lite::future::{block_on, poll_once};

    isolated(|lab| {
        let node = node(&lab.host(), options());
        let mut receiver = follow(&node, &node, "t");
        publish(&node, "t", 0..20, 8);
        eventually(|| node.stats().unwrap().received == 20);
        let (mut receiving, mut publishing) = (0, 0);
        for _ in 0..20 {
            receiving += u32::from(block_on(poll_once(receiver.recv_async())).is_none());
            publishing += u32::from(block_on(poll_once(node.publish_async("t", "more"))).is_none());
            std::thread::sleep(2 * MS);
        }
        assert_eq!((receiving, publishing), (10, 10));
    });
}
