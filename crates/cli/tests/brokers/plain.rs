//! Stock ZeroMQ sockets at the same port as the nodes.

use fanwire::{Delivery, TopicFilter};
use fanwire_testkit::{Zmq, isolated};

use crate::nodes::{PATIENCE, eventually, text};
use crate::{BROKER, broker, node, output, script};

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
        let mut receiver = subscriber.receiver_for(TopicFilter::prefix("t")).unwrap();
        // A node's own subscription to the byte 2 may show for a moment.
        let wish = |publisher: &mut Zmq| {
            std::iter::repeat_with(|| publisher.recv().remove(0))
                .find(|wish| wish[1..] != [2])
                .unwrap()
        };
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
