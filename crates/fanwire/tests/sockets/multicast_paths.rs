//! Multicast through a firewall and over a hop with a small MTU, and the marking of packets.

use fanwire::*;
use fanwire_testkit::isolated;

use crate::multicast::{fast, member, sender};
use crate::support::*;

#[test]
fn publishers_that_share_the_only_open_port_hear_their_subscribers_and_repair() {
    isolated(|lab| {
        let (here, there) = (lab.host(), lab.host());
        here.drop_incoming("udp dport != 5555");
        there.lose(50);
        let keyed = |byte| fast().key(SharedKey::from_bytes([byte; 32]));
        let ends = [(1, fast()), (2, keyed(2)), (3, keyed(3))].map(|(group, options)| {
            let endpoint = format!("epgm://239.192.1.{group}:5555");
            let member = there.run(|| subscriber(options.clone(), &endpoint, &[""]));
            (here.run(|| publisher(options, &endpoint).0), member)
        });
        for (mut publisher, mut member) in ends {
            publisher.wait_for_subscribers("", 1, PATIENCE).unwrap();
            (0..300).for_each(|number| publisher.send(numbered(number, 2000)).unwrap());
            assert_eq!(account(&mut member, 300), 0);
            let (peers, address) = (publisher.stats().unwrap().peers, there.address().to_string());
            assert!(peers.iter().any(|peer| peer.naks > 0 && peer.address.starts_with(&address)));
        }
    });
}

#[test]
fn a_subscriber_says_so_if_its_host_lets_no_request_out() {
    isolated(|lab| {
        let (here, there) = (lab.host(), lab.host());
        there.sh("nft 'table inet out { chain out { type filter hook output priority 0; meta l4proto udp drop; }; }'");
        let (member, _publisher) = (member(&there, fast()), sender(&here, fast()));
        let cause =
            format!("requests cannot be sent to {}: Operation not permitted", here.address());
        there.run(|| {
            event(&member.monitor().unwrap(), |event| {
                event.to_string().contains(&cause).then_some(())
            })
        });
    });
}

#[test]
fn packets_are_as_large_as_libzmqs_unless_a_size_is_set() {
    isolated(|lab| {
        for (options, size) in [(fast(), 1480), (fast().packet_bytes(900).unwrap(), 900)] {
            let (here, there) = (lab.host(), lab.host());
            there.drop_incoming(&format!("udp dport 5555 ip length > 500 ip length != {size}"));
            let (mut member, mut publisher) = (member(&there, fast()), sender(&here, options));
            // With its headers, it fills three packets and leaves a few bytes for a fourth.
            publisher.send(numbered(0, 3 * (size - 74))).unwrap();
            assert_eq!(account(&mut member, 1), 0);
            assert_eq!(publisher.stats().unwrap().peers[0].repairs, 0);
        }
    });
}

#[test]
fn a_publisher_finds_a_size_that_passes_a_narrow_hop_and_says_so() {
    isolated(|lab| {
        let (here, there) = (lab.host(), lab.host());
        there.drop_incoming("udp dport 5555 ip length > 1300");
        let (mut member, mut publisher) = (member(&there, fast()), sender(&here, fast()));
        let monitor = publisher.monitor().unwrap();
        (0..100).for_each(|number| publisher.send(numbered(number, 4000)).unwrap());
        assert_eq!(account(&mut member, 100), 0);
        let size = |event| {
            if let Event::SmallerPackets { bytes, .. } = event { Some(bytes) } else { None }
        };
        assert_eq!(event(&monitor, size), 1280);
    });
}

#[test]
fn the_dscp_marks_both_directions_of_tcp_and_of_a_group() {
    isolated(|lab| {
        let (here, there) = (lab.host(), lab.host());
        for host in [&here, &there] {
            host.drop_incoming("meta l4proto { tcp, udp } ip dscp != 34");
        }
        let marked = fast().dscp(34).unwrap();
        let tcp = format!("tcp://{}:5556", here.address());
        for (bound, dialled) in
            [(GROUP, GROUP), (&tcp, &tcp), ("tcp://[::]:5557", &tcp.replace("5556", "5557"))]
        {
            let (mut publisher, _) = here.run(|| publisher(marked.clone(), bound));
            let mut member = there.run(|| subscriber(marked.clone(), dialled, &[""]));
            publisher.wait_for_subscribers("", 1, PATIENCE).unwrap();
            publisher.send("marked").unwrap();
            assert_eq!(text(&mut member), "marked");
        }
    });
}
