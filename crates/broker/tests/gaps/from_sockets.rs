//! Between plain sockets, a broker reports what a proxy reports. Nodes hear of those losses too.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::Duration;

use fanwire_node::{Delivery, Node};

use crate::server::{PATIENCE, Server, node_options, send, subscribe, text, unsubscribe};

/// When a message for a prefix's last subscriber reaches the broker, relative to the next subscription.
#[derive(Debug, Clone, Copy)]
enum Arrival {
    Before,
    With,
    After,
}

#[test]
fn only_the_subscriber_that_gets_a_predecessors_messages_gets_the_gap_after_them() {
    let with_gap = ["a before", "lost ?", "a after"];
    for (arrival, expected) in [
        (Arrival::Before, &with_gap[2..]),
        (Arrival::With, &with_gap[..]),
        (Arrival::After, &with_gap[..]),
    ] {
        let mut server = Server::new();
        let [mut first, mut heir, mut bystander] = [(); 3].map(|()| server.subscriber());
        let mut publisher = server.publisher();
        subscribe(&mut first, "a");
        subscribe(&mut bystander, "b");
        server.asks(&publisher, 2);

        server.link.holds = true;
        send(&mut publisher, "a before");
        unsubscribe(&mut first, "a");
        server.asks(&publisher, 1);
        send(&mut publisher, "a between");
        match arrival {
            Arrival::Before => {
                server.link.holds = false;
                send(&mut publisher, "b early");
                assert_eq!(server.receive(&mut bystander, "b early"), ["b early"]);
            }
            Arrival::With => {
                server.link.holds = false;
                assert!(server.link.carry() > 0);
            }
            Arrival::After => {}
        }
        subscribe(&mut heir, "a");
        server.asks(&publisher, 2);
        server.link.holds = false;
        send(&mut publisher, "a after");
        send(&mut publisher, "b");

        assert_eq!(server.receive(&mut heir, "a after"), expected, "{arrival:?}");
        assert_eq!(server.receive(&mut bystander, "b"), ["b"], "{arrival:?}");
    }
}

#[test]
fn messages_that_were_meant_for_a_node_are_followed_by_a_gap_too() {
    let mut server = Server::new();
    let (node, mut heir, mut publisher) = (server.node(), server.subscriber(), server.publisher());
    node.register_sub("a").unwrap();
    server.asks(&publisher, 1);
    server.link.holds = true;
    send(&mut publisher, "a before");
    node.unregister_sub("a").unwrap();
    server.asks(&publisher, 0);
    send(&mut publisher, "a between");

    subscribe(&mut heir, "a");
    server.asks(&publisher, 1);
    server.link.holds = false;
    send(&mut publisher, "a after");
    assert_eq!(server.receive(&mut heir, "a after"), ["a before", "lost ?", "a after"]);
}

#[test]
fn a_prefix_that_changes_hands_within_one_turn_has_no_hole() {
    let mut server = Server::new();
    let [mut first, mut heir] = [(); 2].map(|()| server.subscriber());
    let mut publisher = server.publisher();
    subscribe(&mut first, "a");
    server.asks(&publisher, 1);
    server.link.holds = true;
    send(&mut publisher, "a before");

    unsubscribe(&mut first, "a");
    subscribe(&mut heir, "a");
    subscribe(&mut heir, "b");
    server.asks(&publisher, 2);
    server.link.holds = false;
    send(&mut publisher, "a after");
    assert_eq!(server.receive(&mut heir, "a after"), ["a before", "a after"]);
}

#[test]
fn a_gap_stands_between_a_stock_publisher_and_its_successor() {
    let mut server = Server::new();
    let (mut subscriber, witness) = (server.subscriber(), server.publisher());
    subscribe(&mut subscriber, "");
    server.asks(&witness, 1);
    for (message, expected) in [("1", &["1"][..]), ("2", &["lost ?", "2"])] {
        let mut opening = b"\xff\0\0\0\0\0\0\0\0\x7f\x03\x01NULL".to_vec();
        opening.resize(64, 0);
        opening.extend(b"\x04\x19\x05READY\x0bSocket-Type\0\0\0\x03PUB\0\x01");
        let mut stock = TcpStream::connect(&server.endpoint.as_ref()["tcp://".len()..]).unwrap();
        stock.write_all(&[&opening, message.as_bytes()].concat()).unwrap();
        assert_eq!(server.receive(&mut subscriber, message), expected);

        stock.shutdown(Shutdown::Write).unwrap();
        stock.set_nonblocking(true).unwrap();
        server.run_until(|| matches!(stock.read(&mut [0; 256]), Ok(0)));
        // A subscriber that connects in between is no successor.
        drop(server.subscriber());
    }
}

#[test]
fn a_broker_that_stops_leaves_a_gap_only_if_a_publisher_is_still_there() {
    for publisher_stays in [true, false] {
        let mut server = Server::new();
        let (mut subscriber, mut publisher) = (server.subscriber(), server.publisher());
        subscribe(&mut subscriber, "");
        server.asks(&publisher, 1);
        send(&mut publisher, "last");
        assert_eq!(server.receive(&mut subscriber, "last"), ["last"]);
        if !publisher_stays {
            let closing = std::thread::spawn(move || publisher.close().unwrap());
            server.run_until(|| closing.is_finished());
            server.link.carry();
        }

        let monitor = subscriber.monitor().unwrap();
        server.broker.close(&mut drop).unwrap();
        monitor.recv_timeout(PATIENCE).unwrap();
        let end = subscriber.try_recv().unwrap().map(text);
        assert_eq!(end.as_deref(), publisher_stays.then_some("lost ?"));
    }
}

#[test]
fn what_a_plain_publisher_loses_is_an_open_and_coarse_gap_for_nodes() {
    let mut server = Server::new();
    let node = server.node();
    let mut receiver = node.receiver("t").unwrap();
    let options = fanwire_socket::Options::new().queue_bytes(1).unwrap();
    let mut publisher = fanwire_socket::Publisher::with_options(options).unwrap();
    publisher.connect(&server.endpoint).unwrap();
    server.asks(&publisher, 1);
    while publisher.stats().unwrap().lost == 0 {
        publisher.send(("t", [0; 100_000])).unwrap();
    }
    let mut gap = None;
    server.run_until(|| {
        while let Some(delivery) = receiver.try_recv().unwrap() {
            gap = gap.take().or(match delivery {
                Delivery::Gap(gap) if gap.is_coarse() => Some(gap),
                _ => None,
            });
        }
        gap.is_some()
    });
    assert!(gap.unwrap().is_open());
}

#[test]
fn a_node_that_loses_its_connection_gets_what_plain_publishers_have_sent_meanwhile() {
    let mut server = Server::new();
    let node = Node::with_options(node_options(&server.link.endpoint())).unwrap();
    let mut receiver = node.receiver(fanwire_node::TopicFilter::prefix("t")).unwrap();
    let mut publisher = fanwire_socket::Publisher::new().unwrap();
    publisher.connect(&server.endpoint).unwrap();
    server.asks(&publisher, 1);
    let mut values = Vec::new();
    let mut receive = |server: &mut Server, last: &str| {
        server.run_until(|| {
            while let Some(delivery) = receiver.try_recv().unwrap() {
                let Delivery::Message(message) = delivery else { panic!("{delivery:?}") };
                values.push(String::from_utf8_lossy(message.value()).into_owned());
            }
            values.iter().any(|value| value == last)
        })
    };
    send(&mut publisher, "t before");
    receive(&mut server, "before");

    server.link.holds = true;
    server.link.cut();
    for message in ["", "t meanwhile", "t2 new"] {
        send(&mut publisher, message);
        server.broker.run_for(Duration::from_millis(200), &mut drop).unwrap();
    }
    server.link.holds = false;
    receive(&mut server, "meanwhile");
    receive(&mut server, "new");
    assert_eq!(values.len(), 3);
}
