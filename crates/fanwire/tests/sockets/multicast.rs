//! `epgm://` between Fanwire sockets, in network namespaces.

use std::net::UdpSocket;
use std::thread;
use std::time::Instant;

use fanwire::*;
use fanwire_testkit::{Host, isolated};

use crate::support::*;

pub fn fast() -> Options {
    blocking().linger(Some(50 * MS))
}

pub fn sender(host: &Host, options: Options) -> Publisher {
    host.run(|| publisher(options, GROUP).0)
}

pub fn member(host: &Host, options: Options) -> Subscriber {
    host.run(|| subscriber(options, GROUP, &[""]))
}

/// Matches the packets of one type that carry one sequence number.
pub fn packet(kind: u8, sqn: u32) -> String {
    format!("udp dport 5555 @th,96,8 {kind} @th,192,32 {sqn}")
}

pub const ODATA: u8 = 4;
pub const RDATA: u8 = 5;

#[test]
fn every_form_of_endpoint_delivers_on_this_host_and_another_by_bind_or_connect() {
    isolated(|lab| {
        let (here, there) = (lab.host(), lab.host());
        let by_address = format!("epgm://{};239.192.1.1:5555", here.address());
        for (local, remote) in [
            ("epgm://eth0;239.192.1.1:5555", "epgm://;239.192.1.1:5555"),
            (&by_address, "epgm://eth0;239.192.1.1:5555"),
            ("epgm://239.0.0.1:7000", "epgm://239.0.0.1:7000"),
        ] {
            let mut near = here.run(|| subscriber(Options::new(), local, &["a"]));
            let mut far = Subscriber::new().unwrap();
            far.subscribe("a").unwrap();
            there.run(|| far.bind(remote).unwrap());
            let mut publisher = Publisher::with_options(fast()).unwrap();
            here.run(|| publisher.connect(local).unwrap());
            ["a1", "b", "a2"].into_iter().for_each(|message| publisher.send(message).unwrap());
            assert_eq!(
                [&mut near, &mut far].map(|member| [text(member), text(member)]),
                [["a1", "a2"]; 2]
            );
        }
    });
}

#[test]
fn two_publishers_messages_arrive_whole_and_in_order_through_loss_in_both_directions() {
    isolated(|lab| {
        let hosts = [lab.host(), lab.host(), lab.host()];
        hosts.iter().for_each(|host| host.lose(50));
        let mut members = [member(&hosts[1], Options::new()), member(&hosts[2], Options::new())];
        let streams = [assortment(5, 2000), assortment(6, 2000)];
        thread::scope(|scope| {
            for (tag, stream) in (0..).zip(&streams) {
                let mut publisher = sender(&hosts[0], fast().linger(None));
                scope.spawn(move || {
                    stream.iter().for_each(|message| {
                        publisher.send(Multipart([&[vec![tag]], &message[..]].concat())).unwrap()
                    })
                });
            }
            for member in &mut members {
                let mut expected = streams.each_ref().map(|stream| stream.iter());
                for _ in 0..4000 {
                    let message = parts(member);
                    assert!(message[1..] == **expected[usize::from(message[0][0])].next().unwrap());
                }
            }
        });
        let monitor = members[0].monitor().unwrap();
        eventually(|| monitor.stats().unwrap().peers.is_empty());
        assert!(members[0].try_recv().unwrap().is_none());
    });
}

#[test]
fn a_message_of_50_mb_arrives_whole_through_loss() {
    isolated(|lab| {
        let (here, there) = (lab.host(), lab.host());
        there.lose(10);
        let (mut member, mut publisher) = (member(&there, Options::new()), sender(&here, fast()));
        publisher.send(numbered(0, 50_000_000)).unwrap();
        assert_eq!(account(&mut member, 1), 0);
        let repairs =
            [publisher.stats(), member.stats()].map(|stats| stats.unwrap().peers[0].repairs);
        assert!(repairs[0] >= repairs[1] && repairs[1] > 50);
    });
}

#[test]
fn the_last_packet_is_repaired_even_if_the_publisher_closes_right_after_it() {
    isolated(|lab| {
        let (here, there) = (lab.host(), lab.host());
        there.drop_incoming(&packet(ODATA, 0));
        let mut member = member(&there, Options::new());
        let monitor = member.monitor().unwrap();
        let mut publisher = sender(&here, Options::new());
        publisher.send("last").unwrap();
        assert!(publisher.close().unwrap().is_complete());
        assert_eq!(text(&mut member), "last");
        let (peer, reason) = disconnected(&monitor);
        assert_eq!((peer.repairs, peer.lost, reason), (1, 0, Reason::Closed));
    });
}

#[test]
fn a_gap_that_cannot_be_repaired_is_reported_and_delivery_resumes_at_a_whole_message() {
    isolated(|lab| {
        let (here, there) = (lab.host(), lab.host());
        [ODATA, RDATA].into_iter().for_each(|kind| there.drop_incoming(&packet(kind, 2)));
        let mut member = member(&there, Options::new());
        let mut publisher = sender(&here, fast().batching(false).recovery(50 * MS).unwrap());
        publisher.send("before").unwrap();
        publisher.send(("torn", [0; 5000], "apart")).unwrap();
        publisher.send("after").unwrap();
        assert_eq!(text(&mut member), "before");
        let gap = gap(&mut member);
        assert_eq!((gap.lost(), gap.is_upper_bound()), (Some(1), true));
        assert_eq!(text(&mut member), "after");
    });
}

#[test]
fn a_late_joiner_gets_what_follows_and_no_gap() {
    isolated(|lab| {
        let (mut early, mut publisher) =
            (member(&lab.local(), Options::new()), sender(&lab.local(), fast()));
        (0..1000).for_each(|number| publisher.send(numbered(number, 1000)).unwrap());
        assert_eq!(account(&mut early, 1000), 0);
        let mut late = member(&lab.host(), Options::new());
        publisher.send("next").unwrap();
        assert_eq!(text(&mut late), "next");
    });
}

#[test]
fn a_paused_program_loses_nothing_whether_its_queue_its_window_or_the_sources_holds_the_rest() {
    isolated(|lab| {
        let mut members =
            [Options::new(), cramped(100_000), cramped(100_000).recovery_bytes(100_000).unwrap()]
                .map(|options| member(&lab.host(), options));
        let mut publisher = sender(&lab.local(), Options::new());
        (0..10_000).for_each(|number| publisher.send(numbered(number, 1000)).unwrap());
        eventually(|| members[0].stats().unwrap().received == 10_000);
        assert!(members[1].stats().unwrap().received < 1000);
        members.iter_mut().for_each(|member| assert_eq!(account(member, 10_000), 0));
    });
}

#[test]
fn ten_lossy_receivers_at_a_high_rate_all_get_everything() {
    isolated(|lab| {
        let hosts = [(); 10].map(|()| lab.host());
        hosts.iter().for_each(|host| host.lose(10));
        let mut members = hosts.map(|host| member(&host, Options::new()));
        let mut publisher = sender(&lab.local(), fast());
        (0..100_000).for_each(|number| publisher.send(numbered(number, 64)).unwrap());
        members.iter_mut().for_each(|member| assert_eq!(account(member, 100_000), 0));
    });
}

#[test]
fn what_the_publishers_queue_drops_is_reported_to_the_group_and_the_rate_holds() {
    isolated(|lab| {
        let mut member = member(&lab.local(), Options::new());
        let options = Options::new().rate(8_000_000).unwrap().queue_bytes(300_000).unwrap();
        let (mut publisher, start) = (sender(&lab.local(), options), Instant::now());
        (0..5000).for_each(|number| publisher.send(numbered(number, 1000)).unwrap());
        let lost = account(&mut member, 5000);
        assert!(lost > 0 && lost == publisher.stats().unwrap().lost);
        // At this rate a message takes a millisecond, after the first few.
        assert!(start.elapsed() > MS * (5000 - 10 - lost as u32));
    });
}

#[test]
fn groups_that_share_a_port_stay_apart_and_garbage_is_counted() {
    isolated(|lab| {
        let other = "epgm://239.192.1.2:5555";
        let mut members = [GROUP, other].map(|group| subscriber(Options::new(), group, &[""]));
        let stranger = UdpSocket::bind((lab.local().address(), 0)).unwrap();
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..100 {
            let garbage: Vec<u8> = (0..rng.usize(1..1400)).map(|_| rng.u8(1..)).collect();
            stranger.send_to(&garbage, "239.192.1.1:5555").unwrap();
        }
        let _publishers = [GROUP, other].map(|group| {
            let (mut publisher, _) = publisher(fast(), group);
            publisher.send(group).unwrap();
            publisher
        });
        assert_eq!(members.each_mut().map(text), [GROUP, other]);
        let counters = members.map(|member| {
            member.stats().map(|stats| (stats.peers.len(), stats.bad_datagrams)).unwrap()
        });
        assert_eq!(counters, [(1, 100), (1, 0)]);
    });
}

#[test]
fn hops_and_loopback_reach_the_wire() {
    isolated(|lab| {
        let (here, there) = (lab.host(), lab.host());
        there.drop_incoming("meta l4proto udp ip ttl != 7");
        let (mut near, mut far) = (member(&here, Options::new()), member(&there, Options::new()));
        let mut publisher = sender(&here, fast().hops(7).unwrap().loopback(false));
        publisher.send("far only").unwrap();
        assert_eq!(text(&mut far), "far only");
        assert!(near.try_recv().unwrap().is_none());
    });
}

#[test]
fn each_obstacle_is_named() {
    isolated(|lab| {
        let said = |endpoint: &str, cause: &str| {
            for error in [
                Publisher::new().unwrap().bind(endpoint),
                Subscriber::new().unwrap().bind(endpoint),
            ] {
                let error = error.unwrap_err().to_string();
                assert!(error.contains(cause), "{error}");
            }
        };
        said(
            "epgm://eth9;239.192.1.1:5555",
            "is called eth9; this host's interfaces are lo (127.0.0.1), br0 (10.77.0.1)",
        );
        said("epgm://10.9.9.9;239.192.1.1:5555", "no interface has the address 10.9.9.9");
        let _holder = UdpSocket::bind("0.0.0.0:6000").unwrap();
        said("epgm://239.192.1.1:6000", "UDP port 6000 is held by another user");

        let helpful = Subscriber::with_options(Options::new().peer_repair(true)).unwrap();
        let error = helpful.bind("epgm://;10.77.0.9@232.1.1.1:5555").unwrap_err();
        assert!(error.to_string().contains("hears no peers"));
        let disconnecting =
            Publisher::with_options(Options::new().overflow(Overflow::Disconnect)).unwrap();
        assert!(disconnecting.bind(GROUP).unwrap_err().to_string().contains("no connection"));
        lab.local().sh("ip route del 224.0.0.0/4");
        said(GROUP, "no route leads to 239.192.1.1");
    });
}

#[test]
fn a_publisher_that_comes_and_goes_while_the_receive_queue_is_full_is_not_missed() {
    isolated(|lab| {
        let mut member = member(&lab.local(), cramped(10_000));
        let mut flood = sender(&lab.local(), fast());
        (0..5000).for_each(|_| flood.send([0; 1000]).unwrap());
        eventually(|| member.stats().unwrap().received >= 10);
        let mut passer_by = sender(&lab.local(), fast().linger(Some(500 * MS)));
        (0..100).for_each(|number| passer_by.send(("passing", numbered(number, 1000))).unwrap());
        drop(passer_by);
        let passing = (0..5100).map(|_| parts(&mut member)).filter(|message| message.len() == 2);
        assert!(passing.map(|message| number(&message[1])).eq(0..100));
    });
}

#[test]
fn detaching_tells_both_ends_what_went_unsent() {
    isolated(|lab| {
        let mut member = member(&lab.local(), Options::new());
        let mut publisher = sender(&lab.local(), Options::new().rate(100_000).unwrap());
        (0..2000).for_each(|number| publisher.send(numbered(number, 100)).unwrap());
        publisher.detach(GROUP).unwrap();
        let lost = account(&mut member, 2000);
        assert!(lost > 0 && lost == publisher.stats().unwrap().lost);
    });
}
