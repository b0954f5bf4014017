//! A cluster with a key.

use std::path::Path;

use fanwire::{
    Event, NodeEvent, NodeMonitor, Options, Reason, SharedKey, Subscriber, TopicOptions,
};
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

/// Writes a file with a key for each digit.
fn write_keys(path: &Path, digits: &str) {
    let lines =
        digits.chars().map(|digit| format!("fanwire-key-1:{}\n", String::from(digit).repeat(64)));
    std::fs::write(path, String::from_iter(lines)).unwrap();
}

fn change_keys(path: &Path, digits: &str, monitor: &NodeMonitor) {
    write_keys(path, digits);
    event(monitor, |event| match event {
        NodeEvent::Socket(Event::KeysChanged { keys, .. }) => (keys == digits.len()).then_some(()),
        _ => None,
    });
}

#[test]
fn a_cluster_rolls_to_a_new_key_on_the_same_connections_and_cuts_off_the_old_one() {
    isolated(|lab| {
        let folder = tempfile::tempdir().unwrap();
        let (hosts, files) = (
            [(); 3].map(|()| lab.host()),
            [0, 1, 2].map(|name| folder.path().join(name.to_string())),
        );
        let nodes = [0, 1, 2].map(|index| {
            write_keys(&files[index], "1");
            node(&hosts[index], options().key(SharedKey::load(&files[index]).unwrap()))
        });
        let ([publisher, member, outcast], monitors) =
            (&nodes, nodes.each_ref().map(|node| node.monitor().unwrap()));
        publisher
            .register_pub_with(
                "group",
                TopicOptions::new().group("epgm://239.192.1.1:5555").unwrap(),
            )
            .unwrap();
        let mut receivers = ["t", "group"].map(|topic| follow(publisher, member, topic));
        let mut spy = outcast.receiver("t").unwrap();
        publisher.wait_for_subscribers("t", 2, PATIENCE).unwrap();
        let connection = || {
            hosts[1]
                .sh("ss --no-header --tcp --numeric state established")
                .split_whitespace()
                .nth(2)
                .map(String::from)
        };
        let (before, mut sent) = (connection().unwrap(), 0);
        for (digits, index) in
            ["12", "21", "2"].into_iter().flat_map(|digits| [(digits, 0), (digits, 1)])
        {
            change_keys(&files[index], digits, &monitors[index]);
            let by_group = member.stats().unwrap().received_by_multicast;
            while member.stats().unwrap().received_by_multicast == by_group {
                for (topic, receiver) in ["t", "group"].into_iter().zip(&mut receivers) {
                    publish(publisher, topic, sent..sent + 10, 8);
                    assert_eq!(account(receiver, sent..sent + 10), 0);
                }
                sent += 10;
                assert!(sent < 100_000, "the group brings nothing with the keys {digits}");
            }
        }
        assert_eq!(connection(), Some(before));

        publisher.publish("t", "withheld").unwrap();
        assert_eq!(text(&mut receivers[0]), "t withheld");
        assert!(
            spy.by_ref()
                .map_while(fanwire::Delivery::message)
                .all(|message| message.value() != b"withheld")
        );
        eventually(|| publisher.peers().unwrap().len() == 1);

        write_keys(&files[0], "");
        event(&monitors[0], |event| {
            matches!(&event, NodeEvent::Socket(Event::KeysKept { cause, .. }) if cause.contains("empty")).then_some(())
        });
        change_keys(&files[2], "2", &monitors[2]);
        while text(&mut spy) != "t withheld" {}
    });
}
