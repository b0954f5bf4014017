//! The ways to name an address of this host.

use std::fs;

use fanwire::*;
use fanwire_testkit::isolated;

use crate::support::*;

#[test]
fn a_multicast_interface_may_be_a_host_name_an_alias_or_a_zoned_address() {
    isolated(|lab| {
        let (here, there) = (lab.host(), lab.host());
        let names = format!("{} here\n{} there\n", here.address(), there.address());
        fs::write("/run/hosts", names).unwrap();
        lab.local().sh("mount --bind /run/hosts /etc/hosts");
        // With no route for groups, only the endpoint can lead to the interface.
        here.sh("ip route flush root 224.0.0.0/4
                 ip address add 10.77.0.99/24 dev eth0 label eth0:1
                 ip address add fe80::7/64 dev eth0 nodad");
        here.run(|| {
            for endpoint in [
                "epgm://here;239.192.1.1:5555",
                "epgm://eth0:1;239.192.1.2:5555",
                "epgm://[fe80::7%eth0];[ff12::1]:5555",
            ] {
                let mut member = subscriber(Options::new(), endpoint, &[""]);
                let (mut publisher, bound) = publisher(Options::new(), endpoint);
                assert_eq!(bound.as_ref(), endpoint);
                publisher.send("hello").unwrap();
                assert_eq!(text(&mut member), "hello");
                member.detach(endpoint).unwrap();
            }
            let error =
                Publisher::new().unwrap().bind("epgm://there;239.192.1.1:5555").unwrap_err();
            assert!(error.to_string().contains("is called there"), "{error}");
        });
    });
}

#[test]
fn a_connection_that_meets_itself_leaves_the_port_free() {
    isolated(|lab| {
        let use_ports =
            |range: &str| fs::write("/proc/sys/net/ipv4/ip_local_port_range", range).unwrap();
        for (host, port) in [("127.0.0.1", 50000), ("0.0.0.0", 50002), ("[::1]", 50004)] {
            // With only this port to pick, every attempt meets itself.
            use_ports(&format!("{port} {port}"));
            let (mut subscriber, endpoint) =
                (Subscriber::new().unwrap(), format!("tcp://{host}:{port}"));
            let monitor = subscriber.monitor().unwrap();
            subscriber.subscribe("").unwrap();
            subscriber.connect(&endpoint).unwrap();
            event(&monitor, |event| matches!(event, Event::Unavailable { .. }).then_some(()));
            let lingering = lab.local().sh(&format!("ss -Htn state time-wait sport = {port}"));
            assert_eq!(lingering.trim(), "");

            use_ports("40000 49000");
            let (mut publisher, _) = publisher(Options::new(), &endpoint);
            publisher.wait_for_subscribers("", 1, PATIENCE).unwrap();
            publisher.send("hello").unwrap();
            assert_eq!(text(&mut subscriber), "hello");
        }
    });
}
