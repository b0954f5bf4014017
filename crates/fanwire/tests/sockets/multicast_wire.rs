//! What others see of our multicast: a switch that snoops, and Wireshark's dissector.

use std::collections::BTreeSet;

use fanwire::*;
use fanwire_testkit::{Host, Process, isolated};

use crate::multicast::{fast, member, sender};
use crate::multicast_keys::keyed;
use crate::support::*;

/// Whether any of a burst of messages reaches `host`'s interface, once `witness` has all of them.
fn reaches(host: &Host, publisher: &mut Publisher, witness: &mut Subscriber) -> bool {
    host.sh("nft reset counter netdev watch data");
    (0..100).for_each(|number| publisher.send(numbered(number, 1000)).unwrap());
    assert_eq!(account(witness, 100), 0);
    !host.sh("nft list counter netdev watch data").contains("packets 0 ")
}

#[test]
fn a_snooping_switch_sends_a_host_data_only_while_it_is_a_member() {
    isolated(|lab| {
        let (here, there, bystander) = (lab.host(), lab.host(), lab.host());
        // Times are in hundredths of a second. The switch floods until its first query has been answered.
        lab.local().sh("ip link set br0 type bridge mcast_query_response_interval 10 mcast_last_member_interval 10 mcast_snooping 1
                        ip link set br0 type bridge mcast_querier 1");
        there.sh("nft 'table netdev watch { counter data { }
            chain in { type filter hook ingress device eth0 priority 0; udp dport 5555 counter name data; }; }'");
        let (mut witness, mut publisher) =
            (member(&bystander, Options::new()), sender(&here, fast()));
        let members = || lab.local().sh("bridge mdb show").matches("239.192.1.1").count();
        eventually(|| !reaches(&there, &mut publisher, &mut witness));
        assert!(!reaches(&there, &mut publisher, &mut witness));

        let joined = member(&there, Options::new());
        publisher.wait_for_subscribers("", 2, PATIENCE).unwrap();
        assert!(reaches(&there, &mut publisher, &mut witness) && members() == 2);

        drop(joined);
        eventually(|| members() == 1);
        assert!(!reaches(&there, &mut publisher, &mut witness));
    });
}

#[test]
fn tshark_finds_every_packet_well_formed_with_a_good_checksum() {
    isolated(|lab| {
        let (here, there) = (lab.host(), lab.host());
        there.lose(100);
        let fields = [
            "pgm.hdr.type",
            "pgm.hdr.cksum.status",
            "_ws.malformed",
            "_ws.expert.message",
            "udp.payload",
            "udp.dstport",
        ];
        let mut tshark = here.command("tshark");
        tshark.args([
            "-l",
            "-n",
            "-i",
            "eth0",
            "-f",
            "udp or ip proto 113",
            "-B",
            "32",
            "-T",
            "fields",
        ]);
        // The dissector gives the checksum's status twice, and only the last is the verdict.
        tshark
            .args(["-d", "udp.port==1-65535,pgm", "-E", "occurrence=l"])
            .args(fields.iter().flat_map(|field| ["-e", field]));
        let mut tshark = Process::spawn(&mut tshark);
        tshark.wait_for_stderr("Capture started");

        let plain: fn(Options) -> Options = |options| options;
        for (endpoint, with) in [
            (GROUP, plain),
            ("pgm://239.192.1.1:5555", plain),
            (GROUP, |options| keyed(options, 1)),
        ] {
            // Over 16 members, so that NAKs are confirmed.
            let join = |index| {
                there.run(|| {
                    subscriber(with(Options::new()).peer_repair(index == 0), endpoint, &[""])
                })
            };
            let mut members: Vec<_> = (0..17).map(join).collect();
            let (mut publisher, _) = here.run(|| publisher(with(fast()), endpoint));
            publisher.wait_for_subscribers("topic", 17, PATIENCE).unwrap();
            (0..200).for_each(|number| publisher.send(numbered(number, 999)).unwrap());
            members.iter_mut().for_each(|member| assert_eq!(account(member, 200), 0));
        }
        here.run(|| std::net::UdpSocket::bind("0.0.0.0:0")?.send_to(b"end", (there.address(), 9)))
            .unwrap();

        let mut types = BTreeSet::new();
        for line in
            std::iter::repeat_with(|| tshark.line()).take_while(|line| !line.ends_with("\t9"))
        {
            let fields: Vec<_> = line.split('\t').collect();
            assert_eq!(fields[2..4], ["", ""], "{line}");
            match fields[0] {
                // It knows neither the RFC's SPM request nor our own type, and leaves them undissected.
                "" => assert!(matches!(fields[4].get(8..10), Some("0c" | "0e") | None), "{line}"),
                _ => assert_eq!(fields[1], "1", "{line}"),
            }
            types.insert(fields[0].to_owned());
        }
        assert!(
            types.is_superset(
                &["0x00", "0x02", "0x04", "0x05", "0x08", "0x0a", ""].map(String::from).into()
            ),
            "{types:?}"
        );
    });
}
