//! Clusters, in the mesh and at brokers.

use std::time::Duration;

use fanwire::{Node, NodeOptions, Options, Overflow, TopicOptions};
use fanwire_testkit::{Host, ZooKeeper, isolated};

use super::{Visit, key, publish, repeat, run};

/// A node called `rover` that publishes `battery`, at port 7400.
fn rover(host: &Host, options: NodeOptions) -> Node {
    let options = options.name("rover").unwrap().listen("0.0.0.0:7400").unwrap();
    let node = host.run(|| Node::with_options(options)).unwrap();
    node.register_pub("battery").unwrap();
    node
}

fn named(cluster: &str) -> NodeOptions {
    NodeOptions::new(cluster).unwrap()
}

#[test]
fn a_healthy_cluster_gets_no_finding_and_blocked_ports_are_named() {
    isolated(|lab| {
        let (healthy, no_tcp, no_udp, here) = (lab.host(), lab.host(), lab.host(), lab.local());
        no_tcp.drop_incoming("tcp dport 7400");
        no_udp.drop_incoming("udp dport 7400");
        let _nodes = [rover(&healthy, named("a").key(key("/run/a"))), rover(&no_tcp, named("b"))];
        let visit =
            |host, arguments: &str| Visit::start(host, &format!("{arguments} --timeout 1s"));
        let unanswered = visit(&here, "--cluster c").ready();
        // A node sends a burst of beacons as it starts.
        let _deaf = rover(&no_udp, named("c"));
        let fine = visit(&here, "--cluster a --key-file /run/a --topic bat");
        let beside = visit(
            &healthy,
            "--cluster a --key-file /run/a --no-beacon --listen 0.0.0.0:7400 --topic fuel",
        );
        let walled = visit(&here, "--cluster b");
        let split = visit(
            &here,
            "--cluster a --key-file /run/a --seed 10.77.0.2:7400 --seed 10.77.0.2:7401",
        );

        fine.finds_nothing()
            .says("\"battery\", published by \"rover\"")
            .says("every member takes connections");
        beside.finds(&["fault no-match"]).says("is in use").says("there are \"battery\"");
        split.finds(&["warning seed-down"]).says("10.77.0.2:7401");
        walled.finds(&["fault data-port-unreachable"]).says("tcp://10.77.0.3:7400");
        unanswered.finds(&["fault discovery-blocked"]).says("10.77.0.4:7400");
    });
}

#[test]
fn a_subscriber_that_freezes_a_blocking_feed_is_named_in_the_mesh_and_at_a_broker() {
    isolated(|lab| {
        let (here, broker) = (lab.local(), "tcp://127.0.0.1:7500");
        let _broker = run(&here, &format!("broker --bind {broker}"));
        for (options, place) in [
            (named("a"), String::new()),
            (named("a").broker(broker).unwrap(), format!("--broker {broker}")),
        ] {
            let options = options.overflow(Overflow::Block).unwrap();
            let [feed, desk] = ["feed", "desk"]
                .map(|name| Node::with_options(options.clone().name(name).unwrap()).unwrap());
            let _unread = desk.receiver("t").unwrap();
            feed.register_pub("t").unwrap();
            feed.wait_for_subscribers("t", 1, Duration::from_secs(30)).unwrap();
            while feed.publish_timeout("t", [0; 8000], Duration::from_secs(2)).is_ok() {}
            let report = Visit::start(&here, &format!("--cluster a {place} --timeout 2s"))
                .finds(&["fault stalled"]);
            report.says("\"feed\" has been unable to publish").says("It waits for \"desk\"");
        }
    });
}

#[test]
fn a_group_that_does_not_reach_a_subscriber_is_named_by_its_publisher_and_by_the_doctor() {
    isolated(|lab| {
        let (reached, walled, feed) =
            (lab.host(), lab.host(), Node::with_options(named("a")).unwrap());
        walled.drop_incoming("udp dport 5555");
        let _desks = [(&reached, "reached"), (&walled, "walled")]
            .map(|(host, name)| run(host, &format!("sub --cluster a --name {name}")));
        feed.register_pub_with("t", TopicOptions::new().group("epgm://239.1.1.1:5555").unwrap())
            .unwrap();
        feed.wait_for_subscribers("t", 2, Duration::from_secs(30)).unwrap();
        let (monitor, publisher) = (feed.monitor().unwrap(), feed.clone());
        let _feeding = repeat(move || publisher.publish("t", "x").unwrap());
        let is_warning =
            |text: String| text.contains("239.1.1.1:5555 cannot be used: it does not reach node");
        while !is_warning(monitor.recv_timeout(Duration::from_secs(30)).unwrap().to_string()) {}
        let report = Visit::start(&lab.local(), "--cluster a --timeout 2s")
            .finds(&["warning group-blocked"]);
        report.says("does not reach \"walled\". Its");
    });
}

#[test]
fn no_beacons_a_wrong_name_and_a_wrong_key_are_told_apart() {
    isolated(|lab| {
        let (keyed, open, deaf, here) = (lab.host(), lab.host(), lab.host(), lab.local());
        let (right, _) = (key("/run/right"), key("/run/wrong"));
        deaf.drop_incoming("ip daddr 239.255.70.87");
        deaf.sh("nft 'table inet out { chain out { type filter hook output priority 0;
                     ip daddr 239.255.70.87 drop; }; }'");
        let cases = [
            (&deaf, "--cluster a --key-file /run/right", "fault no-beacons", "239.255.70.87:7087"),
            (&here, "--cluster A --key-file /run/right", "fault wrong-name", "another cluster"),
            (&here, "--cluster a --key-file /run/wrong", "fault wrong-key", "10.77.0.2:7400"),
            (&here, "--cluster b --key-file /run/right", "fault not-encrypted", "10.77.0.3:7400"),
        ];
        let start =
            |(host, arguments, finding, words): (&Host, &str, &'static str, &'static str)| {
                (Visit::start(host, &format!("{arguments} --timeout 1500ms")), finding, words)
            };
        let by_beacons =
            cases.map(start).map(|(visit, finding, words)| (visit.ready(), finding, words));
        let _nodes = [rover(&keyed, named("a").key(right)), rover(&open, named("b"))];
        let by_seeds = [
            (
                &here,
                "--cluster B --no-beacon --seed 10.77.0.3:7400",
                "fault wrong-name",
                "by TCP but not by UDP",
            ),
            (
                &here,
                "--cluster a --no-beacon --seed 10.77.0.2:7400",
                "fault missing-key",
                "the seed",
            ),
            (
                &here,
                "--cluster a --no-beacon --seed 10.77.0.2:7400 --key-file /run/wrong",
                "fault wrong-key",
                "the seed",
            ),
            (
                &here,
                "--cluster b --no-beacon --seed 10.77.0.3:7400 --key-file /run/right",
                "fault not-encrypted",
                "the seed",
            ),
            (&here, "--cluster b --no-beacon --seed 10.77.0.3:7401", "fault seed-down", "refused"),
            (
                &here,
                "--cluster b --no-beacon --seed nobody.invalid:1",
                "fault unavailable",
                "nobody.invalid",
            ),
        ];
        for (visit, finding, words) in by_beacons.into_iter().chain(by_seeds.map(start)) {
            visit.finds(&[finding]).says(words);
        }
    });
}

#[test]
fn a_broker_is_known_for_one() {
    isolated(|lab| {
        let here = lab.local();
        let (secret, _) = (key("/run/right"), key("/run/wrong"));
        let zookeeper = ZooKeeper::start(&[&here]);
        let place = format!("--zookeeper {}/fanwire", zookeeper.hosts());
        let _brokers =
            [format!("tcp://127.0.0.1:1 {place}"), "tcp://*:2 --key-file /run/right".into()]
                .map(|at| run(&here, &format!("broker --bind {at}")));
        let open = named("a").zookeeper(&format!("{}/fanwire", zookeeper.hosts())).unwrap();
        let keyed = named("a").key(secret).broker("tcp://127.0.0.1:2").unwrap();
        let _nodes = [open, keyed].map(|options| {
            let [rover, base] = ["rover", "base"]
                .map(|name| Node::with_options(options.clone().name(name).unwrap()).unwrap());
            rover.register_pub("battery").unwrap();
            base.register_sub("battery").unwrap();
            rover.wait_for_subscribers("battery", 1, Duration::from_secs(30)).unwrap();
            rover
        });
        let empty = format!("{place}2 --timeout 2s");
        let listed = format!("{place} --cluster a --topic bat --timeout 30s");
        let _mute = std::net::TcpListener::bind("127.0.0.1:6").unwrap();
        let _plain = publish(&here, "tcp://*:3", Options::new(), "a", 1);

        let cases = [
            (&*listed, None, "tcp://127.0.0.1:1 is a Fanwire broker"),
            ("tcp://127.0.0.1:1", None, "a Fanwire broker"),
            ("tcp://127.0.0.1:1 --send", None, "a Fanwire broker"),
            ("tcp://127.0.0.1:2 --key-file /run/right", None, "a Fanwire broker"),
            (
                "--broker tcp://127.0.0.1:2 --cluster a --key-file /run/right --topic bat",
                None,
                "published by \"rover\"",
            ),
            (
                "--broker tcp://127.0.0.1:2 --key-file /run/wrong",
                Some("fault wrong-key"),
                "--key-file",
            ),
            (
                "--broker tcp://127.0.0.1:2 --cluster A --key-file /run/right",
                Some("fault wrong-name"),
                "\"rover\"",
            ),
            ("--broker tcp://127.0.0.1:2", Some("fault wrong-mechanism"), "CURVE"),
            ("--broker tcp://127.0.0.1:3", Some("fault not-a-broker"), "plain socket"),
            (
                "--broker tcp://127.0.0.1:1 --broker tcp://127.0.0.1:4",
                Some("fault refused"),
                "a Fanwire broker",
            ),
            (&*empty, Some("fault unavailable"), "lists no broker"),
            (
                "--zookeeper 127.0.0.1:6/fanwire --timeout 300ms",
                Some("fault no-broker"),
                "ZooKeeper",
            ),
        ];
        for (visit, finding, words) in
            cases.map(|(at, finding, words)| (Visit::start(&here, at), finding, words))
        {
            visit.finds(finding.as_slice()).says(words);
        }
    });
}
