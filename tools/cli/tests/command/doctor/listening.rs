//! What the doctor makes of the sources that it hears.

use std::net::UdpSocket;
use std::time::Duration;

use fanwire::{
    Node, NodeOptions, Options, Overflow, Publisher, SharedKey, Subscriber, TopicOptions,
};
use fanwire_doctor::Listener;
use fanwire_testkit::{Zmq, isolated};
use serde_json::json;

use super::{Visit, key, publish, repeat, run};

const GROUP: &str = "epgm://239.1.1.1:5555";
const HOSTILE: &str = "\u{1b}[2J\"<b>\u{9b}\n";

#[test]
fn a_healthy_group_gets_no_finding_and_each_source_is_described() {
    isolated(|lab| {
        let (ours, theirs, here) = (lab.host(), lab.host(), lab.host());
        for (host, address) in [(&ours, 2), (&here, 4)] {
            host.sh(&format!("ip address add fd00::{address}/64 dev eth0 nodad"));
        }
        let others = ["pgm://239.1.1.2:5556", "epgm://eth0;[ff15::1]:5557"];
        let far = Options::new().hops(7).unwrap();
        let _publishers = [GROUP, others[0], others[1]]
            .map(|endpoint| publish(&ours, endpoint, far.clone(), "prices", 3000));
        let _hostile = publish(&ours, "epgm://239.1.1.3:5558", Options::new(), HOSTILE, 1);
        let mut stock =
            Zmq::start_on(&theirs, "PUB connect epgm://10.77.0.3;239.1.1.1:5555 RATE=100000");
        let _stock = repeat(move || stock.send(&["weather fine"]));

        let visit = |arguments: &str| Visit::start(&here, &format!("{arguments} --timeout 1s"));
        let both = visit(&format!("{GROUP} --topic pri --topic weather"));
        let wrong = visit(&format!("{GROUP} --topic Prices"));
        let others = others.map(visit);
        let [text, json] = ["", "--json"].map(|format| {
            run(&here, &format!("doctor epgm://239.1.1.3:5558 --timeout 1s --topic a {format}"))
        });

        let report = both.finds_nothing();
        report.says("started with \"pri\"").says("started with \"weather\"");
        let (fanwire, libzmq) = (report.source("Fanwire"), report.source("libzmq"));
        let fields = ["address", "ttl", "missed", "members"];
        assert_eq!(json!(fields.map(|field| &fanwire[field])), json!(["10.77.0.2", 7, 0, 0]));
        assert_eq!(json!(fields.map(|field| &libzmq[field])), json!(["10.77.0.3", 1, 0, null]));
        for (source, topic) in [(fanwire, "prices"), (libzmq, "weather")] {
            assert_eq!(
                source["topics"],
                json!([{ "topic": topic, "messages": source["messages"] }])
            );
            assert!(source["messages_per_second"].as_f64() > Some(0.0), "{source}");
        }
        wrong.finds(&["fault no-match"]).says("\"prices\", \"weather\"");
        for other in others {
            assert_eq!(other.finds_nothing().source("Fanwire")["ttl"], 7);
        }
        let [text, json] = [text, json].map(|doctor| doctor.finish().stdout);
        assert!(
            text.contains(r#""\u{1b}[2J\"<b>\u{9b}\n""#) && json.contains(r"\u001b[2J"),
            "{text}{json}"
        );
        assert!(!(text + &json).contains(|c: char| c.is_control() && c != '\n'));
    });
}

#[test]
fn keys_strangers_and_loss_are_named() {
    isolated(|lab| {
        let (sender, here, lossy, narrow) = (lab.local(), lab.host(), lab.host(), lab.host());
        let (sealed, right, _) = ("epgm://239.1.1.2:5556", key("/run/right"), key("/run/wrong"));
        let _plain = publish(&sender, GROUP, Options::new(), "a", 1300);
        let _sealed = publish(&sender, sealed, Options::new().key(right), "secret", 1);
        let node =
            Node::with_options(NodeOptions::new("a").unwrap().key(key("/run/cluster"))).unwrap();
        let of_nodes = "epgm://239.1.1.4:5558";
        node.register_pub_with("fuel", TopicOptions::new().group(of_nodes).unwrap()).unwrap();
        let wanting = Node::with_options(
            NodeOptions::new("a").unwrap().key(SharedKey::load("/run/cluster").unwrap()),
        )
        .unwrap();
        wanting.register_sub("fuel").unwrap();
        let _node = repeat(move || node.publish("fuel", "low").unwrap());
        let stranger = UdpSocket::bind("10.77.0.1:0").unwrap();
        let _stranger = repeat(move || {
            drop(stranger.send_to(b"some other program's datagram", "239.1.1.3:5557"))
        });
        lossy.drop_incoming("@th,96,8 4 numgen inc mod 2 0");
        narrow.sh("ip link set eth0 mtu 1280");
        // It has the publisher repair what the lossy host misses.
        let asking = Subscriber::new().unwrap();
        lossy.run(|| asking.connect(GROUP)).unwrap();

        let visit =
            |host, arguments: &str| Visit::start(host, &format!("{arguments} --timeout 1s"));
        let (lossy, narrow) = (visit(&lossy, GROUP), visit(&narrow, GROUP));
        let opened = visit(&here, &format!("{sealed} --key-file /run/right --topic secret"));
        let batched = visit(&here, &format!("{of_nodes} --key-file /run/cluster --topic fuel"));
        let refused = [
            (format!("{sealed} --key-file /run/wrong"), &["fault wrong-key"][..]),
            (sealed.into(), &["fault missing-key"]),
            (format!("{GROUP} --key-file /run/right"), &["fault not-encrypted"]),
            ("epgm://239.1.1.3:5557".into(), &["warning not-pgm", "fault silence"]),
        ];
        for (visit, findings) in
            refused.map(|(arguments, findings)| (visit(&here, &arguments), findings))
        {
            visit.finds(findings).says("10.77.0.1");
        }
        batched.finds(&["warning no-match"]).says("only with --cluster");
        opened.finds_nothing().says("started with \"secret\"");
        assert!(lossy.finds(&["warning loss"]).source("Fanwire")["repairs"].as_u64() > Some(0));
        narrow.finds(&["fault mtu-black-hole"]).says("eth0 here has an MTU of only 1280");
    });
}

#[test]
fn a_source_tells_of_its_queue_and_of_its_slowest_subscriber() {
    isolated(|lab| {
        let (sender, here, choked) = (lab.local(), lab.host(), "epgm://239.1.1.2:5556");
        let small = Options::new().overflow(Overflow::DropNewest).queue_bytes(64 << 10).unwrap();
        let _choked = publish(&sender, choked, small.clone().rate(1_000_000).unwrap(), "a", 20_000);
        let _healthy = publish(&sender, GROUP, Options::new(), "a", 5000);
        let mut idle = Subscriber::with_options(small).unwrap();
        idle.subscribe("").unwrap();
        here.run(|| idle.connect(GROUP)).unwrap();

        // A source that never pauses tells of itself once a second.
        let [dropping, slow] = [choked, GROUP]
            .map(|endpoint| Visit::start(&here, &format!("{endpoint} --timeout 2500ms")));
        let report = dropping.finds(&["fault publisher-drops"]);
        assert!(report.source("Fanwire")["health"]["queued"].as_u64() > Some(0), "{report:?}");
        let report = slow.finds(&["fault slow-subscriber"]);
        let source = report.source("Fanwire");
        assert_eq!(
            (&source["members"], &source["health"]["slowest"]["address"]),
            (&json!(1), &json!("10.77.0.2"))
        );
    });
}

#[test]
fn what_holds_up_a_subscriber_while_the_source_is_heard_is_named() {
    isolated(|lab| {
        let (sender, stuck, narrow, remote) = (lab.host(), lab.host(), lab.host(), lab.host());
        let [stalled, mixed] = ["epgm://eth0;239.1.1.2:5556", "epgm://eth0;239.1.1.3:5557"];
        // That is below the smallest size that a publisher would go down to.
        narrow.drop_incoming("meta length > 500");
        remote.sh("ip address flush dev eth0; ip address add 10.88.0.1/24 dev eth0
                   echo 0 | tee /proc/sys/net/ipv4/conf/*/rp_filter");
        let blocking = Options::new().overflow(Overflow::Block).queue_bytes(64 << 10).unwrap();
        let [(mut flood, _idle), (mut varied, _waiting)] = [(stalled, &stuck), (mixed, &narrow)]
            .map(|(group, host)| {
                let mut publisher = Publisher::with_options(blocking.clone()).unwrap();
                let mut subscriber = Subscriber::with_options(blocking.clone()).unwrap();
                subscriber.subscribe("").unwrap();
                sender.run(|| publisher.bind(group)).unwrap();
                host.run(|| subscriber.connect(group)).unwrap();
                publisher.wait_for_subscribers("", 1, Duration::from_secs(30)).unwrap();
                (publisher, subscriber)
            });
        while flood.send_timeout([0; 10_000], Duration::from_secs(2)).is_ok() {}
        let mut sizes = [10, 10, 10, 10, 1300].into_iter().cycle();
        let _varied = repeat(move || drop(varied.try_send(vec![0; sizes.next().unwrap()])));

        let [stuck, narrow, remote] = [(&stuck, stalled), (&narrow, mixed), (&remote, mixed)]
            .map(|(host, group)| Visit::start(host, &format!("{group} --timeout 3s")));
        stuck.finds(&["fault stalled"]).says("the subscriber at 10.77.0.3");
        narrow.finds(&["fault no-repairs"]);
        remote.finds(&["fault nak-path-blocked"]).says("no route to 10.77.0.2");
    });
}

#[test]
fn the_listener_sends_nothing_even_when_it_misses_packets() {
    isolated(|lab| {
        let here = lab.host();
        here.lose(200);
        here.sh("nft 'table inet sent { chain out { type filter hook output priority 0;
                     meta l4proto udp counter; }; }'");
        let _publisher = publish(&lab.local(), GROUP, Options::new(), "a", 10);
        let mut listener = here.run(|| Listener::open(&GROUP.parse().unwrap(), None)).unwrap();
        while !listener.sources().any(|source| source.missed > 2 && source.health.is_some()) {
            listener.listen(Duration::from_millis(10)).unwrap();
        }
        assert!(here.sh("nft list table inet sent").contains("counter packets 0 "));
    });
}
