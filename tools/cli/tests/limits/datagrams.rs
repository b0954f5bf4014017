//! Floods of datagrams: multicast sources, NAKs and beacons.

use std::fs;
use std::net::{Ipv4Addr, SocketAddrV4, UdpSocket};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use fanwire::{Node, NodeOptions};
use fanwire_testkit::{Host, Signal, isolated};

use crate::capped::{Cap, metric};
use crate::raw::{self, ADDRESS, GROUP, GROUP_ENDPOINT};
use crate::served::{CLUSTER, Role, Served};
use crate::{MS, PATIENCE, eventually};

/// Sends `packet(0)`, `packet(1)` and so on, 50 each millisecond at most, until `work` returns.
fn flooding<T>(
    to: SocketAddrV4,
    packet: impl Fn(u64) -> Vec<u8> + Sync,
    work: impl FnOnce() -> T,
) -> T {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let (socket, stopped) = (raw::udp(), AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(|| {
            for number in (0..).take_while(|_| !stopped.load(Relaxed)) {
                socket.send_to(&packet(number), to).unwrap();
                if number % 50 == 0 {
                    thread::sleep(MS);
                }
            }
        });
        let _stop = Stop(&stopped);
        work()
    })
}

/// The datagrams that this host's programs have read.
fn datagrams_read() -> u64 {
    let counters = fs::read_to_string("/proc/net/snmp").unwrap();
    let values = counters.lines().rfind(|line| line.starts_with("Udp:")).unwrap();
    values.split(' ').nth(1).unwrap().parse().unwrap()
}

fn wait_for_datagrams(count: u64) {
    let start = datagrams_read();
    eventually(|| datagrams_read() > start + count);
}

/// Hears the group on another host.
fn listener(host: &Host) -> UdpSocket {
    host.run(|| {
        let socket = UdpSocket::bind(GROUP).unwrap();
        socket.join_multicast_v4(GROUP.ip(), &Ipv4Addr::UNSPECIFIED).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket
    })
}

#[test]
fn a_flood_of_multicast_sources_is_refused() {
    isolated(|_| {
        let mut served = Served::on_group(Role::Subscriber, GROUP_ENDPOINT, Cap::memory(64));
        flooding(
            GROUP,
            |source| raw::odata(source, 0, b"x"),
            || {
                served.says("the group has too many sources");
                served.during(|| wait_for_datagrams(5000));
                assert_eq!(metric("socket_peers"), 1024);

                // The flood fills its buffer, and the good source goes unheard for a while.
                served.process.signal(Signal::STOP);
                thread::sleep(2500 * MS);
                served.process.signal(Signal::CONT);
                wait_for_datagrams(15_000);
                served.pass(0);
            },
        );
        served.finish();
    });
}

#[test]
fn a_flood_of_naks_brings_repairs_and_no_delay() {
    isolated(|lab| {
        let (listener, mut packet) = (listener(&lab.host()), [0; 2048]);
        let mut served = Served::on_group(Role::Publisher, GROUP_ENDPOINT, Cap::memory(64));
        served.pass(1 << 20);
        while listener.recv(&mut packet).is_ok_and(|_| packet[4] != 4) {}
        assert_eq!(packet[4], 4, "no data was heard");

        let (source, ports) =
            (lab.local().address(), [GROUP.port(), u16::from_be_bytes([packet[0], packet[1]])]);
        let first = u32::from_be_bytes(*packet[16..].first_chunk().unwrap());
        let nak = |number: u64| {
            // Some are for packets that were never sent.
            let asked = first.wrapping_add(number as u32 % 1000).to_be_bytes();
            let fields = [asked, [0, 1, 0, 0], source.octets(), [0, 1, 0, 0], GROUP.ip().octets()];
            raw::pgm(8, ports, &packet[8..14], &fields.concat(), b"")
        };
        flooding(SocketAddrV4::new(source, GROUP.port()), nak, || {
            served.during(|| eventually(|| metric("socket_naks_total") > 15_000));
            served.pass(1 << 20);
        });
        assert!(metric("socket_repairs_total") > 0);
        served.finish();
    });
}

/// The first bytes of the cluster's packets, as a node with no key sends them.
fn cluster_header() -> [u8; 7] {
    let (seed, mut packet) = (raw::udp(), [0; 2048]);
    let address = format!("127.0.0.1:{}", seed.local_addr().unwrap().port());
    let _node = Node::with_options(NodeOptions::new(CLUSTER).unwrap().seed(&address).unwrap());
    seed.recv(&mut packet).unwrap();
    *packet.first_chunk().unwrap()
}

/// The packet of a node that is heard of for the first time.
fn from_stranger(header: [u8; 7], node: u64, body: &[u8]) -> Vec<u8> {
    [&header[..], &node.to_be_bytes(), &1u32.to_be_bytes(), body].concat()
}

#[test]
fn a_flood_of_beacons_and_goodbyes_keeps_no_newcomer_out() {
    isolated(|_| {
        let header = cluster_header();
        let mut served = Served::new(Role::Node, Cap::memory(64));
        let bodies = [[1, 0, 0, 0, 1], [9, 0, 0, 0, 0]];
        flooding(
            ADDRESS,
            |node| from_stranger(header, node, &bodies[node as usize % 2]),
            || {
                served.during(|| wait_for_datagrams(15_000));
                let newcomer = served.during(|| {
                    let newcomer = Node::join(CLUSTER).unwrap();
                    newcomer.register_sub("t").unwrap();
                    eventually(|| metric("topic_subscribers") == 2);
                    newcomer
                });
                drop(newcomer);
            },
        );
        served.finish();
    });
}

#[test]
fn a_flood_of_beacons_with_a_key_is_refused() {
    isolated(|_| {
        let mut header = cluster_header();
        header[2] |= 0x80;
        let mut served = Served::new(Role::Node, Cap::memory(64));
        served.during(|| {
            for node in 0..5000 {
                raw::udp().send_to(&from_stranger(header, node, &[0; 21]), ADDRESS).unwrap();
            }
        });
        served.says("it encrypts, and this end has no key");
        served.finish();
    });
}
