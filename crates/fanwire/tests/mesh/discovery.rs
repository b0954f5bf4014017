//! Finding each other on real interfaces.

use std::net::UdpSocket;

use fanwire::{Node, NodeEvent, NodeOptions, Reason};
use fanwire_testkit::isolated;

use crate::support::*;

fn seeded(seed: impl ToString) -> NodeOptions {
    options().beacon(false).seed(seed).unwrap()
}

#[track_caller]
fn assert_carries(publisher: &Node, subscriber: &Node) {
    let mut receiver = follow(publisher, subscriber, "t");
    publisher.publish("t", "1").unwrap();
    assert_eq!(text(&mut receiver), "t 1");
}

#[test]
fn nodes_share_a_host_that_has_only_loopback_and_clusters_stay_apart() {
    isolated(|lab| {
        let host = lab.host();
        host.sh("ip link delete eth0");
        let nodes = ["a", "b", "a", "b", "a"]
            .map(|cluster| node(&host, NodeOptions::new(cluster).unwrap()));
        assert_carries(&nodes[0], &nodes[4]);
        eventually(|| nodes.each_ref().map(|node| node.peers().unwrap().len()) == [2, 1, 2, 1, 2]);
        assert!(nodes.iter().all(|node| node.stats().unwrap().bad_datagrams == 0));
    });
}

#[test]
fn hosts_meet_with_more_interfaces_than_one_socket_may_join_on() {
    isolated(|lab| {
        let [a, b] = [(); 2].map(|()| {
            let host = lab.host();
            // With the lowest limit, the idle interface `x` fills a socket before `far` has its turn.
            host.sh("echo 1 > /proc/sys/net/ipv4/igmp_max_memberships
                     ip link add x index 99 type veth peer name y; ip link set x up; ip link set y up
                     ip address add 172.17.0.1/24 dev x");
            let address = host.address();
            host.sh(&format!(
                "ip link add far link eth0 index 100 type macvlan; ip address flush dev eth0
                 ip address add {address}/24 dev far; ip link set far up"
            ));
            node(&host, options())
        });
        assert_carries(&a, &b);
    });
}

#[test]
fn what_the_host_refuses_is_told_and_tried_again() {
    isolated(|lab| {
        let host = lab.host();
        let holder = host.run(|| UdpSocket::bind("0.0.0.0:7087").unwrap());
        host.sh("nft 'table ip f { chain c { type filter hook output priority 0; udp dport 7087 drop; }; }'");
        let hindered = node(&host, options());
        let monitor = hindered.monitor().unwrap();
        for needle in
            ["7087, cannot be used: Address", "sending beacons, cannot be used: Operation"]
        {
            event(&monitor, |event| event.to_string().contains(needle).then_some(()));
        }
        drop(holder);
        // Its own beacons are still forbidden, so it has to hear the other's.
        assert_carries(&hindered, &node(&lab.host(), options()));
    });
}

#[test]
fn any_member_is_a_seed_by_address_or_name_and_may_start_last() {
    isolated(|lab| {
        let by_name = node(&lab.local(), seeded("localhost:7400"));
        let far = node(
            &lab.host(),
            seeded(format!("10.77.0.1:{}", by_name.info().unwrap().addresses[0].port())),
        );
        let monitor = far.monitor().unwrap();
        let seed = node(&lab.local(), options().beacon(false).listen("0.0.0.0:7400").unwrap());
        joined(&monitor, &seed);
        assert_carries(&seed, &far);
        assert_carries(&far, &by_name);
    });
}

#[test]
fn a_node_behind_a_remapped_port_is_reached_at_the_address_that_it_advertises() {
    isolated(|lab| {
        let (host, container) = lab.far_side();
        lab.local().sh("ip route delete 10.78.0.0/24");
        host.sh("nft 'table ip n {
            chain i { type nat hook prerouting priority -100; iif eth0 meta l4proto { tcp, udp } th dport 17400 dnat to 10.78.0.2:7400; };
            chain o { type nat hook postrouting priority 100; oif eth0 masquerade; }; }'");
        let outside = node(&lab.local(), options().beacon(false).listen("0.0.0.0:7400").unwrap());
        let published = format!("{}:17400", host.address());
        let options = seeded("10.77.0.1:7400").advertise(&published).unwrap();
        let unfixed = Node::with_options(options.clone()).unwrap_err();
        assert!(unfixed.to_string().contains("fixed port"), "{unfixed}");
        let inside = node(&container, options.listen("0.0.0.0:7400").unwrap());
        assert_carries(&inside, &outside);
        assert_carries(&outside, &inside);
        assert_eq!(outside.peers().unwrap()[0].addresses[0].to_string(), published);
        // A newcomer hears of it only from the seed.
        assert_carries(&inside, &node(&lab.host(), seeded("10.77.0.1:7400")));
    });
}

#[test]
fn seeds_work_over_ipv6() {
    isolated(|lab| {
        let hosts = [(); 2].map(|()| lab.host());
        for (number, host) in (1..).zip(&hosts) {
            host.sh(&format!(
                "ip -4 address flush dev eth0; ip address add fd00::{number}/64 dev eth0 nodad"
            ));
        }
        let [a, b] =
            hosts.map(|host| node(&host, seeded("[fd00::1]:7400").listen("[::]:7400").unwrap()));
        assert_carries(&a, &b);
        assert_carries(&b, &a);
    });
}

#[test]
fn a_monitor_tells_empty_from_closed() {
    isolated(|lab| {
        let watcher = node(&lab.host(), options());
        let monitor = watcher.monitor().unwrap();
        assert!(monitor.try_recv().is_none() && !monitor.is_closed());

        let other = node(&lab.host(), options());
        joined(&monitor, &other);
        let unread = watcher.monitor().unwrap();
        watcher.close().unwrap();
        assert!(!unread.is_closed());
        assert!(unread.try_recv().is_some());
        assert!(unread.is_closed() && watcher.monitor().unwrap().is_closed());
    });
}

#[test]
fn a_seed_that_cannot_be_looked_up_is_told() {
    isolated(|lab| {
        let node = node(&lab.host(), seeded("nowhere.invalid:7400"));
        let told = event(&node.monitor().unwrap(), |event| Some(event.to_string()));
        assert!(told.starts_with("the seed nowhere.invalid:7400 cannot be used"), "{told}");
    });
}

#[test]
fn a_restart_at_the_same_address_is_a_new_node() {
    isolated(|lab| {
        let (host, watcher) = (lab.host(), node(&lab.host(), options()));
        let (monitor, mut receiver) = (watcher.monitor().unwrap(), watcher.receiver("t").unwrap());
        for silently in [false, true, false] {
            let publisher = node(&host, options().listen("0.0.0.0:7400").unwrap());
            publisher.register_pub("t").unwrap();
            publish(&publisher, "t", 0..5, 8);
            assert_eq!(account(&mut receiver, 0..5), 0);
            if silently {
                host.unplug();
            }
            publisher.close().unwrap();
            host.plug();
            if !silently {
                assert_eq!(left(&monitor, &publisher), Reason::Closed);
            }
        }
        eventually(|| watcher.peers().unwrap().is_empty());
    });
}

#[test]
fn a_node_whose_address_changes_loses_nothing_either_way() {
    isolated(|lab| {
        let host = lab.host();
        let (moving, fixed) = (node(&host, options()), node(&lab.host(), options()));
        let mut receivers = [follow(&moving, &fixed, "from"), follow(&fixed, &moving, "to")];
        host.sh("ip address flush dev eth0; ip address add 10.77.0.200/24 dev eth0");
        publish(&moving, "from", 0..100, 100);
        publish(&fixed, "to", 0..100, 100);
        assert_eq!(receivers.each_mut().map(|receiver| account(receiver, 0..100)), [0, 0]);
        assert_eq!(fixed.peers().unwrap()[0].addresses[0].ip().to_string(), "10.77.0.200");
    });
}

#[test]
fn beacons_go_out_on_every_interface_and_the_address_that_works_is_used() {
    isolated(|lab| {
        let (router, far) = lab.far_side();
        router.sh("echo 0 > /proc/sys/net/ipv4/ip_forward");
        let middle = node(&router, options());
        for host in [lab.host(), far] {
            let outer = node(&host, options());
            assert_carries(&middle, &outer);
            assert_carries(&outer, &middle);
        }
    });
}

#[test]
fn a_closed_tcp_port_is_told() {
    isolated(|lab| {
        let host = lab.host();
        host.drop_incoming("meta l4proto tcp");
        let (publisher, subscriber) = (node(&host, options()), node(&lab.host(), options()));
        let monitor = subscriber.monitor().unwrap();
        publisher.register_pub("t").unwrap();
        let mut receiver = subscriber.receiver("t").unwrap();
        publisher.publish("t", "1").unwrap();
        event(&monitor, |event| matches!(event, NodeEvent::Unreachable { .. }).then_some(()));
        assert_eq!(publisher.stats().unwrap().unreached_subscribers, 1);
        host.heal();
        assert_eq!(text(&mut receiver), "t 1");
    });
}

#[test]
fn malformed_packets_are_counted_and_dropped() {
    isolated(|lab| {
        let [a, b] = [(); 2].map(|()| node(&lab.host(), options()));
        let (socket, mut random) =
            (UdpSocket::bind("0.0.0.0:0").unwrap(), fastrand::Rng::with_seed(1));
        for size in 0..100 {
            let noise = Vec::from_iter((0..size * 14).map(|_| random.u8(..)));
            socket.send_to(&noise, a.info().unwrap().addresses[0]).unwrap();
        }
        eventually(|| a.stats().unwrap().bad_datagrams == 100);
        assert_carries(&a, &b);
    });
}
