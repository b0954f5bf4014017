//! Too much on connections that are through their handshake.

use std::io::Write;
use std::iter::repeat_n;
use std::net::{Shutdown, TcpStream};
use std::os::unix::process::ExitStatusExt;
use std::thread;

use fanwire::{Node, NodeOptions, Publisher};
use fanwire_testkit::{Signal, isolated};

use crate::capped::Cap;
use crate::raw::{self, ENDPOINT, MORE};
use crate::served::{Role, Served};
use crate::{MIB, PATIENCE, eventually};

/// Writes all but `missing` bytes of a message of so many MiB, on a topic that nobody wants.
fn write_large(mut stream: &TcpStream, mebibytes: usize, missing: usize) -> std::io::Result<()> {
    let piece = vec![b'x'; MIB];
    stream.write_all(&raw::header(0, mebibytes * MIB + missing))?;
    (0..mebibytes).try_for_each(|_| stream.write_all(&piece))
}

#[test]
fn the_cap_stops_a_process_that_needs_more() {
    isolated(|_| {
        let mut served = Served::new(Role::Subscriber, Cap::memory(48));
        served.pass(MIB);
        assert!(write_large(&raw::peer("PUB"), 60, 0).is_err());
        let finished = served.process.finish();
        assert_eq!(finished.status.signal(), Some(Signal::ABORT.as_raw()));
        assert!(finished.stderr.contains("memory allocation of"), "{finished:?}");
    });
}

#[test]
fn an_oversized_message_and_endless_parts_are_refused() {
    isolated(|_| {
        for role in Role::ALL {
            let mut served = Served::new(role, Cap::memory(256));
            let mut refuses = |head: Vec<u8>, piece: Vec<u8>, why: &str| {
                let pieces = [head].into_iter().chain(repeat_n(piece, 1024));
                served.during(|| raw::write_until_refused(raw::peer(role.partner()), pieces));
                served.says(why);
            };
            refuses(
                raw::header(0, 1024 * MIB),
                vec![0; MIB],
                "1073741824 bytes or more is over the limit",
            );
            refuses(Vec::new(), raw::frame(MORE, b"").repeat(MIB / 2), "more than 65536 parts");
            refuses(Vec::new(), raw::frame(MORE, &vec![0; MIB]), "bytes or more is over the limit");
            served.finish();
        }
    });
}

/// Together the messages are half as large again as the cap.
fn unfinished_messages_are_bounded(role: Role) {
    let mut served = Served::new(role, Cap::memory(640));
    let peers = [(); 16].map(|()| raw::peer(role.partner()));
    thread::scope(|scope| {
        for peer in &peers {
            scope.spawn(|| write_large(peer, 60, 1));
        }
        served.says("its message stalled, and others were waiting");
        served.pass(0);
        peers.iter().for_each(|peer| drop(peer.shutdown(Shutdown::Both)));
    });
    served.pass(4 * MIB);
    served.finish();
}

#[test]
fn unfinished_messages_cannot_fill_a_publisher() {
    isolated(|_| unfinished_messages_are_bounded(Role::Publisher));
}

#[test]
fn unfinished_messages_cannot_fill_a_broker() {
    isolated(|_| unfinished_messages_are_bounded(Role::Broker));
}

#[test]
fn large_messages_that_come_at_once_take_turns_and_none_is_refused() {
    isolated(|_| {
        let mut served = Served::new(Role::Subscriber, Cap::memory(768));
        let send = || {
            let mut peer = raw::peer("PUB");
            write_large(&peer, 60, 0).unwrap();
            raw::settle(&mut peer);
        };
        served.during(|| thread::scope(|scope| (0..16).for_each(|_| drop(scope.spawn(send)))));
        served.finish();
    });
}

fn subscriptions_are_refused(role: Role, mebibytes: usize, len: usize, why: &str) {
    let mut served = Served::new(role, Cap::memory(mebibytes));
    served
        .during(|| raw::write_until_refused(raw::peer("SUB"), raw::subscriptions(10_000_000, len)));
    served.says(why);
    served.finish();
}

#[test]
fn a_publisher_refuses_a_flood_of_subscriptions() {
    isolated(|_| subscriptions_are_refused(Role::Publisher, 512, 8, "too many subscriptions"));
}

#[test]
fn a_node_refuses_a_flood_of_subscriptions() {
    isolated(|_| subscriptions_are_refused(Role::Node, 1024, 6000, "subscriptions are too large"));
}

#[test]
fn a_broker_refuses_a_flood_of_subscriptions() {
    isolated(|_| subscriptions_are_refused(Role::Broker, 128, 8, "over 65,536 subscriptions"));
}

#[test]
fn the_subscriptions_of_a_peer_that_has_gone_are_withdrawn_in_steps() {
    isolated(|_| {
        let publisher = Publisher::new().unwrap();
        let endpoint = publisher.bind(ENDPOINT).unwrap();
        let mut peer = raw::peer("SUB");
        raw::subscriptions(200_000, 8).for_each(|piece| peer.write_all(&piece).unwrap());
        raw::settle(&mut peer);
        drop(peer);
        eventually(|| publisher.stats().unwrap().peers[0].subscriptions < 200_000);
        publisher.detach(&endpoint).unwrap();
        assert!(publisher.stats().unwrap().peers.is_empty());
    });
}

#[test]
fn changes_of_subscription_and_pings_that_are_not_read_leave_nothing_behind() {
    isolated(|_| {
        let prefix = [b'x'; 200];
        let change = [raw::command("SUBSCRIBE", &prefix), raw::command("CANCEL", &prefix)].concat();
        let ping = raw::command("PING", b"\0\0sixteen bytes...");
        for role in [Role::Publisher, Role::Proxy, Role::Node, Role::Broker] {
            let mut served = Served::new(role, Cap::memory(96));
            let mut peer = raw::peer("SUB");
            let (changes, pings) = (change.repeat(2500), ping.repeat(40_000));
            served.during(|| (0..100).for_each(|_| peer.write_all(&changes).unwrap()));
            let before = served.usage().peak_bytes;
            if role == Role::Publisher {
                served.during(|| (0..40).for_each(|_| peer.write_all(&pings).unwrap()));
                assert!(served.usage().peak_bytes < before + 4 * MIB);
            }
            served.finish();
        }
    });
}

/// Each change concerns every topic.
#[test]
fn changes_of_subscription_do_not_hold_up_a_broker_with_many_topics() {
    isolated(|_| {
        let mut served = Served::new(Role::Broker, Cap::memory(256));
        let node = Node::with_options(NodeOptions::unnamed().broker(ENDPOINT).unwrap()).unwrap();
        (0..20_000).for_each(|topic| node.register_pub(&format!("x{topic}")).unwrap());
        let mut peer = raw::peer("SUB");
        peer.write_all(&raw::command("SUBSCRIBE", b"x19999")).unwrap();
        node.wait_for_subscribers("x19999", 1, PATIENCE).unwrap();
        let change = [raw::command("SUBSCRIBE", b"x"), raw::command("CANCEL", b"x")].concat();
        peer.write_all(&[change.repeat(50_000), raw::command("SUBSCRIBE", b"x1")].concat())
            .unwrap();
        served.during(|| node.wait_for_subscribers("x1", 1, PATIENCE).unwrap());
        served.finish();
    });
}
