//! A cluster with a key.

use fanwire::{NodeEvent, Options, Reason, SharedKey, Subscriber};
use fanwire_testkit::{Process, isolated};

use crate::support::*;

fn key(byte: u8) -> SharedKey {
    SharedKey::from_bytes([byte; 32])
}

#[test]
fn a_node_without_the_key_can_neither_join_nor_read() {
    isolated(|lab| {
        let [publisher, member] = [(); 2].map(|()| node(&lab.host(), options().key(key(1))));
        let (monitor, mut receiver) =
            (publisher.monitor().unwrap(), follow(&publisher, &member, "t"));
        let address = publisher.info().unwrap().addresses[0];
        for (options, expected) in
            [(options(), Reason::NotEncrypted), (options().key(key(2)), Reason::WrongKey)]
        {
            let stranger = node(&lab.host(), options.seed(address).unwrap());
            stranger.register_sub("t").unwrap();
            event(&monitor, |event| {
                matches!(event, NodeEvent::Refused { reason, .. } if reason == expected)
                    .then_some(())
            });
            assert_eq!([&stranger, &publisher].map(|node| node.peers().unwrap().len()), [0, 1]);
        }

        let (pair, server) = key(1).cluster_client();
        let wrong =
            Options::new().curve_key(&key(2).cluster_client().0).curve_server_key(server).unwrap();
        let plain = [
            Options::new(),
            wrong,
            Options::new().curve_key(&pair).curve_server_key(server).unwrap(),
        ];
        let [mut open, mut wrong, mut right] = plain.map(|options| {
            let mut subscriber = Subscriber::with_options(options).unwrap();
            subscriber.subscribe("").unwrap();
            subscriber.connect(format!("tcp://{address}")).unwrap();
            subscriber
        });
        publisher.wait_for_subscribers("t", 2, PATIENCE).unwrap();
        assert!(publisher.wait_for_subscribers("t", 3, 300 * MS).is_err());
        publisher.publish("t", "secret").unwrap();
        assert_eq!(text(&mut receiver), "t secret");
        assert_eq!(
            right.recv_timeout(PATIENCE).unwrap().message().unwrap().parts().last().unwrap(),
            b"secret"
        );
        assert!(open.try_recv().unwrap().is_none() && wrong.try_recv().unwrap().is_none());
    });
}

#[test]
fn the_wire_shows_names_topics_and_values_only_without_a_key() {
    isolated(|lab| {
        for (options, expected) in [(options(), true), (options().key(key(1)), false)] {
            let host = lab.host();
            let mut capture = Process::spawn(host.command("dumpcap").args([
                "-i",
                "eth0",
                "-w",
                "-",
                "-a",
                "duration:3",
            ]));
            capture.wait_for_stderr("File:");
            let publisher = node(&host, options.clone().name("the-name").unwrap());
            let subscriber = node(&lab.host(), options);
            let mut receiver = follow(&publisher, &subscriber, "the-topic");
            publisher.publish("the-topic", "the-value").unwrap();
            assert_eq!(text(&mut receiver), "the-topic the-value");
            let packets = capture.finish().stdout;
            assert!(packets.len() > 1000);
            assert_eq!(
                ["the-name", "the-topic", "the-value"].map(|text| packets.contains(text)),
                [expected; 3]
            );
        }
    });
}
