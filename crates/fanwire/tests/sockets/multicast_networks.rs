//! Multicast on raw IP and IPv6, from one source, across a router and through an outage.

use fanwire::*;
use fanwire_testkit::{Host, isolated};

use crate::multicast::fast;
use crate::support::*;

/// Sends messages of every shape, and checks that they arrive and that some needed a repair.
fn check_lossy_stream(publisher: &mut Publisher, member: &mut Subscriber) {
    let messages = assortment(9, 500);
    messages.iter().for_each(|message| publisher.send(Multipart(message)).unwrap());
    messages.iter().for_each(|message| assert!(parts(member) == *message));
    assert!(member.stats().unwrap().peers.iter().any(|peer| peer.repairs > 0));
}

fn add_ipv6(host: &Host) -> String {
    let address = format!("fd77::{}", host.address().octets()[3]);
    host.sh(&format!("ip address add {address}/64 dev eth0 nodad"));
    address
}

#[test]
fn raw_pgm_and_ipv6_deliver_and_repair_here_and_there() {
    isolated(|lab| {
        let (here, there) = (lab.host(), lab.host());
        for host in [&here, &there] {
            add_ipv6(host);
            host.lose(50);
        }
        for endpoint in [
            "pgm://239.0.0.1:7000",
            "epgm://eth0;[ff15::1]:7000",
            "epgm://fd77::/64;[ff12::1]:7000",
            "epgm://[ff15::2]:7000",
        ] {
            for host in [&here, &there] {
                let mut member = host.run(|| subscriber(Options::new(), endpoint, &[""]));
                check_lossy_stream(&mut here.run(|| publisher(fast(), endpoint).0), &mut member);
            }
        }
    });
}

#[test]
fn a_source_specific_member_hears_only_that_source() {
    isolated(|lab| {
        let hosts = [lab.host(), lab.host(), lab.host()];
        let [wanted, _, _] = hosts.each_ref().map(add_ipv6);
        let ipv4 = hosts[0].address().to_string();
        for (scheme, source, group) in [
            ("epgm", &ipv4, "232.1.1.1"),
            ("pgm", &ipv4, "232.1.1.1"),
            ("epgm", &wanted, "[ff35::1]"),
        ] {
            let (any, specific) = (
                format!("{scheme}://eth0;{group}:7000"),
                format!("{scheme}://eth0;{source}@{group}:7000"),
            );
            let [mut all, mut one] = [&any, &specific]
                .map(|endpoint| hosts[2].run(|| subscriber(Options::new(), endpoint, &[""])));
            let mut publishers = [(&hosts[1], &any), (&hosts[0], &specific)]
                .map(|(host, endpoint)| host.run(|| publisher(fast(), endpoint).0));
            for (publisher, word) in publishers.iter_mut().zip(["other", "wanted"]) {
                publisher.send(word).unwrap();
                assert_eq!(text(&mut all), word);
            }
            assert_eq!((text(&mut one), one.stats().unwrap().peers.len()), ("wanted".into(), 1));
            let impostor = hosts[1].run(|| Publisher::new().unwrap().bind(&specific).unwrap_err());
            assert!(impostor.to_string().contains("no interface has the address"));
        }
    });
}

#[test]
fn one_hop_stays_on_the_subnet_and_two_cross_a_router_with_repairs() {
    isolated(|lab| {
        let (router, far) = lab.far_side();
        for endpoint in [GROUP, "pgm://239.192.1.1:5555"] {
            let [mut near, mut beyond] = [&router, &far]
                .map(|host| host.run(|| subscriber(Options::new(), endpoint, &[""])));
            let (mut short, _) = publisher(fast(), endpoint);
            short.send("one hop").unwrap();
            assert_eq!(text(&mut near), "one hop");
            far.lose(50);
            check_lossy_stream(&mut publisher(fast().hops(2).unwrap(), endpoint).0, &mut beyond);
            assert_eq!(beyond.stats().unwrap().received, 500);
            far.heal();
        }
    });
}

#[test]
fn a_host_with_several_interfaces_uses_the_one_that_is_named() {
    isolated(|lab| {
        let (router, far) = lab.far_side();
        let [mut near, mut beyond] =
            [&lab.local(), &far].map(|host| host.run(|| subscriber(Options::new(), GROUP, &[""])));
        for (interface, outer) in [
            ("eth1", true),
            ("10.78.0.1", true),
            ("10.78.0.0", true),
            ("10.78.0.0/16", true),
            ("10.77.0.0/24", false),
            ("", false),
        ] {
            let (mut publisher, _) =
                router.run(|| publisher(fast(), &format!("epgm://{interface};239.192.1.1:5555")));
            publisher.send(interface).unwrap();
            assert_eq!(text(if outer { &mut beyond } else { &mut near }), interface);
        }
        assert_eq!([near, beyond].map(|member| member.stats().unwrap().received), [2, 4]);
    });
}

#[test]
fn members_of_one_group_on_two_interfaces_each_hear_their_own() {
    isolated(|lab| {
        let (router, far) = lab.far_side();
        let on = |interface| {
            router.run(|| {
                subscriber(Options::new(), format!("epgm://{interface};239.192.1.1:5555"), &[""])
            })
        };
        let mut members = [on("eth0"), on("eth1")];
        // Each publisher has a new source port, which is what the kernel would choose a socket by.
        for round in 0..10 {
            for (host, member) in [&lab.local(), &far].into_iter().zip(&mut members) {
                let (mut publisher, _) = host.run(|| publisher(fast(), GROUP));
                publisher.send(format!("{} {round}", host.address())).unwrap();
                assert_eq!(text(member), format!("{} {round}", host.address()));
            }
        }
    });
}

#[test]
fn nothing_is_lost_while_either_interface_is_down_for_a_moment() {
    isolated(|lab| {
        let (here, there) = (lab.host(), lab.host());
        let endpoint = "epgm://eth0;239.192.1.1:5555";
        let mut member = there.run(|| subscriber(Options::new(), endpoint, &[""]));
        let (mut publisher, _) = here.run(|| publisher(fast(), endpoint));
        let monitor = publisher.monitor().unwrap();
        publisher.send("hello").unwrap();
        assert_eq!(text(&mut member), "hello");
        for host in [&there, &here] {
            host.sh("ip link set eth0 down");
            (0..1000).for_each(|number| publisher.send(numbered(number, 1000)).unwrap());
            eventually(|| publisher.stats().unwrap().peers[0].queued_messages == 0);
            host.sh("ip link set eth0 up");
            assert_eq!(account(&mut member, 1000), 0);
        }
        event(&monitor, |event| matches!(event, Event::Unavailable { .. }).then_some(()));
    });
}
