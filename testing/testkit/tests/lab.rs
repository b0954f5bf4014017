//! The lab carries traffic, and loses exactly what it is told to.

use std::net::{Ipv4Addr, UdpSocket};
use std::thread;
use std::time::Duration;

use fanwire_testkit::{Host, Process, isolated};

const GROUP: Ipv4Addr = Ipv4Addr::new(239, 192, 1, 1);
const PORT: u16 = 5555;

/// How many of `count` multicast datagrams get through.
fn delivered(from: &Host, to: &Host, count: usize) -> usize {
    let receiver = to.run(|| UdpSocket::bind((GROUP, PORT))).unwrap();
    receiver.join_multicast_v4(&GROUP, &to.address()).unwrap();
    let timeout = Duration::from_millis(200);
    receiver.set_read_timeout(Some(timeout)).unwrap();
    let sender = from.run(|| UdpSocket::bind((from.address(), 0))).unwrap();
    for _ in 0..count {
        sender.send_to(b"x", (GROUP, PORT)).unwrap();
    }
    (0..count).take_while(|_| receiver.recv(&mut [0]).is_ok()).count()
}

#[test]
fn the_first_datagram_arrives() {
    isolated(|lab| {
        let local = lab.local();
        assert_eq!(delivered(&local, &local, 1), 1);
        let first = lab.host();
        assert_eq!(delivered(&local, &first, 1), 1);
        let second = lab.host();
        assert_eq!(delivered(&second, &first, 1), 1);
        assert_eq!(delivered(&second, &local, 1), 1);
    });
}

#[test]
fn loss_hits_one_host_until_healed() {
    isolated(|lab| {
        let (local, first, second) = (lab.local(), lab.host(), lab.host());
        local.lose(500);
        assert!((20..=80).contains(&delivered(&first, &local, 100)));
        assert_eq!(delivered(&first, &second, 100), 100);
        local.heal();
        assert_eq!(delivered(&first, &local, 100), 100);
        local.lose(1000);
        assert_eq!(delivered(&first, &local, 100), 0);
    });
}

#[test]
fn drop_rules_add_up() {
    isolated(|lab| {
        let (local, host) = (lab.local(), lab.host());
        host.drop_incoming("udp dport 1");
        assert_eq!(delivered(&local, &host, 1), 1);
        host.drop_incoming(&format!("udp dport {PORT}"));
        host.drop_incoming("udp dport 2");
        assert_eq!(delivered(&local, &host, 1), 0);
    });
}

#[test]
fn an_unplugged_host_is_cut_off_both_ways() {
    isolated(|lab| {
        let (first, second) = (lab.host(), lab.host());
        for victim in [lab.local(), lab.host()] {
            victim.unplug();
            assert_eq!(delivered(&victim, &first, 1), 0);
            assert_eq!(delivered(&first, &victim, 1), 0);
            assert_eq!(delivered(&first, &second, 1), 1);
            victim.plug();
            assert_eq!(delivered(&victim, &first, 1), 1);
            assert_eq!(delivered(&first, &victim, 1), 1);
        }
    });
}

#[test]
fn commands_run_in_their_host_under_their_own_id() {
    isolated(|lab| {
        let host = lab.host();
        let address = host.address().to_string();
        assert!(host.sh("ip address show eth0").contains(&address));
        let script = "exec readlink /proc/self";
        let mut process = Process::spawn(host.command("sh").args(["-c", script]));
        assert_eq!(process.line(), process.id().to_string());
    });
}

#[test]
fn an_inner_failure_fails_the_caller() {
    let inner = || isolated(|_| panic!("on purpose"));
    // `should_panic` would make the inner run a success.
    match std::process::id() {
        1 => inner(),
        _ => assert!(std::panic::catch_unwind(inner).is_err()),
    }
}

#[test]
fn running_no_test_is_a_failure() {
    let misnamed = thread::Builder::new().name("no_such_test".into());
    assert!(misnamed.spawn(|| isolated(|_| ())).unwrap().join().is_err());
}
