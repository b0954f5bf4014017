//! Stock ZeroMQ sockets at the same port as the nodes.

use fanwire::{Delivery, TopicFilter};
use fanwire_testkit::{Zmq, isolated};

use crate::nodes::{PATIENCE, eventually, text};
use crate::{BROKER, broker, node, output, script, start};

#[test]
fn stock_subscribers_get_the_nodes_topics_and_are_counted() {
    isolated(|_| {
        let _broker = broker("");
        let mut subscribers = ["a", "a/1", ""].map(|prefix| {
            let mut subscriber = Zmq::start(&format!("SUB connect {BROKER}"));
            subscriber.subscribe(prefix);
            subscriber
        });
        let publisher = node();
        for (topic, count) in [("b", 1), ("a/1", 3)] {
            publisher.register_pub(topic).unwrap();
            publisher.wait_for_subscribers(topic, count, PATIENCE).unwrap();
            publisher.publish(topic, "value").unwrap();
        }
        assert_eq!(subscribers[2].recv(), [&b"b"[..], b"value"]);
        assert!(
            subscribers.iter_mut().all(|subscriber| subscriber.recv() == [&b"a/1"[..], b"value"])
        );
        drop(subscribers);
        eventually(|| publisher.stats().unwrap().subscribers == 0);
    });
}

#[test]
fn a_stock_publisher_is_told_what_is_wanted_and_reaches_sockets_and_nodes() {
    isolated(|_| {
        let mut broker = broker("");
        let (mut publisher, subscriber) = (Zmq::start(&format!("XPUB connect {BROKER}")), node());
        let mut receiver = subscriber.receiver(TopicFilter::prefix("t")).unwrap();
        let wish = |publisher: &mut Zmq| publisher.recv().remove(0);
        assert_eq!(wish(&mut publisher), b"\x01t");
        let mut plain = Zmq::start(&format!("SUB connect {BROKER}"));
        plain.subscribe("");
        assert_eq!(wish(&mut publisher), b"\x01");

        let messages: [&[&[u8]]; 6] = [
            &[b"t", b"two parts"],
            &[b"\x01\xff"],
            &[b"t", b"three", b"parts"],
            &[b"\x02\x01\x1f"],
            &[b"t one part"],
            &[b"t2"],
        ];
        messages.iter().for_each(|parts| publisher.send(parts));
        assert!(messages.iter().all(|parts| plain.recv() == *parts));
        assert_eq!(text(&mut receiver), "t two parts");
        assert!(
            matches!(receiver.recv_timeout(PATIENCE), Ok(Delivery::Gap(gap)) if gap.lost() == 1)
        );
        assert_eq!([(); 2].map(|()| text(&mut receiver)), ["t one part", "t2 "]);
        broker.wait_for_stderr("1 messages of plain publishers did not reach the nodes");
        drop(receiver);
        assert_eq!(wish(&mut publisher), b"\x00t");
        // This is also what nodes subscribe to.
        plain.subscribe("\x02");
        assert_eq!(wish(&mut publisher), b"\x01\x02");
    });
}

#[test]
fn a_message_that_has_no_topic_is_an_open_gap_for_the_prefixes_that_it_starts_with() {
    isolated(|_| {
        let _broker = broker("");
        let (mut publisher, subscriber) = (Zmq::start(&format!("XPUB connect {BROKER}")), node());
        let filters = [TopicFilter::prefix("t"), TopicFilter::prefix("u"), "t".into()];
        let [mut concerned, other, exact] = filters.map(|it| subscriber.receiver(it).unwrap());
        let mut wishes = [(); 2].map(|()| publisher.recv().remove(0));
        wishes.sort();
        assert_eq!(wishes, [b"\x01t", b"\x01u"]);
        // The second follows so soon that its gap has to wait.
        for name in [&b"t\xff"[..], b"t\n", &[b't'; 300]] {
            publisher.send(&[name]);
            let delivery = concerned.recv_timeout(PATIENCE).unwrap();
            assert!(matches!(delivery, Delivery::Gap(gap) if gap.is_open() && gap.is_coarse()));
        }
        for (mut receiver, topic) in [(other, "u"), (exact, "t")] {
            publisher.send(&[topic.as_bytes(), b"value"]);
            assert_eq!(text(&mut receiver), format!("{topic} value"));
        }
    });
}

#[test]
fn streams_cross_between_plain_sockets_and_nodes_in_order() {
    isolated(|_| {
        let _broker = broker("");
        for (from, to) in [("connect", "broker"), ("broker", "connect"), ("connect", "connect")] {
            output(script(&format!(
                "fanwire sub --{to} $B --topic {from}{to} --count 200000 > got &
                 seq 200000 | fanwire pub --{from} $B --topic {from}{to} --wait 1
                 wait $!; cut -d' ' -f2 got | cmp - <(seq 200000)"
            )));
        }
    });
}

#[test]
fn a_value_over_the_limit_is_a_gap_for_all_and_the_log_names_the_cause() {
    isolated(|_| {
        let mut broker = broker("--max-message-bytes 256KiB");
        let mut subscribers = ["connect", "broker"]
            .map(|way| start(&format!("sub --{way} {BROKER} --topic t --json --count 2")));
        let witness = node();
        witness.register_pub("t").unwrap();
        witness.wait_for_subscribers("t", 2, PATIENCE).unwrap();
        for (way, count, cause) in [("connect", 1, ""), ("broker", 2, "too large")] {
            let sent = script(&format!(
                "printf '%0300000d\\n{way}\\n' 0 | fanwire pub --{way} $B --topic t --wait {count}"
            ));
            assert!(sent.status.success() && sent.stderr.contains(cause), "{sent:?}");
            for subscriber in &mut subscribers {
                assert!(subscriber.line().contains(r#""lost":1"#));
                assert!(subscriber.line().contains(way));
            }
        }
        broker.wait_for_stderr("1 messages of plain publishers were over the size limit");
    });
}

#[test]
fn the_death_of_a_publisher_is_told_on_the_other_side() {
    isolated(|_| {
        let mut broker = broker("");
        let mut subscriber = start(&format!("sub --connect {BROKER} --json"));
        for way in ["broker", "connect"] {
            let mut publisher = start(&format!("pub --{way} {BROKER} --topic t --wait 1"));
            publisher.write("last\n");
            assert!(subscriber.line().contains("last"));
            publisher.kill();
            assert!(subscriber.line().contains(r#""lost":null"#));
        }
        broker.wait_for_stderr("1 gaps of unknown size");
    });
}
