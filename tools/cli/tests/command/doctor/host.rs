//! Faults of the host that the doctor runs on.

use std::net::{Ipv4Addr, UdpSocket};

use fanwire::{Options, Subscriber};
use fanwire_testkit::{Process, Signal, Zmq, isolated};

use super::{Visit, publish};
use crate::FANWIRE;

#[test]
fn an_interface_that_cannot_be_used_is_named() {
    isolated(|lab| {
        let host = lab.host();
        host.sh("ip route delete 224.0.0.0/4
                 ip link add off type veth peer name cut; ip link add bare type veth peer name plain
                 ip address add 10.1.0.1/24 dev off; ip address add 10.2.0.1/24 dev cut
                 ip link set cut up; ip link set bare up; ip link set plain up
                 ip link set eth0 multicast off
                 until ip link show bare | grep -q 'state UP'; do :; done");
        for (endpoint, finding, words) in [
            ("eth9;239.1.1.1:1", "fault no-interface", "eth0 (10.77.0.2)"),
            ("239.1.1.1:1", "fault no-route", "ip route add 239.1.1.1"),
            ("off;239.1.1.1:1", "fault interface-down", "ip link set off up"),
            ("off;[ff15::1]:1", "fault interface-down", "off is down"),
            ("cut;239.1.1.1:1", "fault no-carrier", "cut is up"),
            ("bare;239.1.1.1:1", "fault no-address", "bare has no IPv4 address"),
            ("eth0;10.9.9.9@232.1.1.1:1 --send", "fault no-interface", "10.9.9.9"),
        ] {
            Visit::start(&host, &format!("epgm://{endpoint}")).finds(&[finding]).says(words);
        }
        Visit::start(&host, "epgm://eth0;239.1.1.1:1 --timeout 1ms --kernel-receive-buffer 1GiB")
            .finds(&["warning no-multicast", "warning buffer-capped", "fault silence"])
            .says("net.core.rmem_max=1073741824");
    });
}

#[test]
fn what_keeps_a_socket_out_of_a_group_is_named() {
    isolated(|lab| {
        let (host, neighbour) = (lab.local(), lab.host());
        let without = |capability: &str, endpoint: &str| {
            let arguments = ["--bounding-set", capability, FANWIRE, "doctor", "--json", endpoint];
            Visit(Process::spawn(host.command("setpriv").args(arguments)))
        };
        without("-net_raw", "pgm://239.1.1.1:5555").finds(&["fault no-net-raw"]);
        without("-net_bind_service", "epgm://239.1.1.1:80").finds(&["fault no-socket"]);

        let _holder = UdpSocket::bind("0.0.0.0:5555").unwrap();
        for role in ["", "--send"] {
            Visit::start(&host, &format!("epgm://239.1.1.1:5555 {role}"))
                .finds(&["fault port-held"]);
        }

        let member = UdpSocket::bind("127.0.0.1:0").unwrap();
        member.join_multicast_v4(&Ipv4Addr::new(239, 1, 1, 2), &Ipv4Addr::LOCALHOST).unwrap();
        Visit::start(&host, "epgm://239.1.1.2:5556 --timeout 1ms")
            .finds(&["warning joined-elsewhere", "fault silence"])
            .says("on lo, and none on br0");

        let mut stock = Zmq::start("PUB connect epgm://10.77.0.1;239.1.1.3:5557");
        let mut witness = Subscriber::new().unwrap();
        witness.subscribe("").unwrap();
        neighbour.run(|| witness.connect("epgm://239.1.1.3:5557")).unwrap();
        stock.send(&["its socket is open"]);
        witness.recv().unwrap();
        Visit::start(&host, "epgm://239.1.1.4:5557").finds(&["fault port-shared"]);

        host.sh("echo 0 > /proc/sys/net/ipv4/igmp_max_memberships");
        Visit::start(&host, "epgm://239.1.1.1:5558").finds(&["fault cannot-join"]);
    });
}

#[test]
fn what_the_kernel_drops_is_named() {
    isolated(|lab| {
        let (sender, filtering, crowded) = (lab.host(), lab.host(), lab.host());
        let endpoint = "epgm://239.1.1.1:5555";
        filtering
            .sh("echo 1 > /proc/sys/net/ipv4/conf/all/rp_filter; ip route delete 10.77.0.0/24");
        let _publisher = publish(&sender, endpoint, Options::new(), "a", 1000);
        let mut stopped =
            Zmq::start_on(&crowded, "SUB connect epgm://10.77.0.4;239.1.1.1:5555 RCVBUF=8192");
        stopped.subscribe("");
        stopped.recv();
        stopped.process.signal(Signal::STOP);

        let [filtered, dropping] = [&filtering, &crowded]
            .map(|host| Visit::start(host, &format!("{endpoint} --timeout 1s")));
        filtered.finds(&["fault rp-filter"]).says("strict");
        dropping.finds(&["fault kernel-drops"]).says("beside 1 other socket");
    });
}
