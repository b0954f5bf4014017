//! The flags and settings for brokers.

use fanwire::{Node, NodeOptions};
use fanwire_testkit::{ZooKeeper, isolated};

use crate::nodes::text;
use crate::{BROKER, broker, output, script, start};

#[test]
fn one_file_moves_a_program_from_the_mesh_to_brokers() {
    isolated(|_| {
        let _broker = broker("");
        std::fs::write("/run/f.toml", format!("cluster = 'fleet'\nbroker = ['{BROKER}']\n"))
            .unwrap();
        let node = Node::with_options(NodeOptions::from_config("/run/f.toml").unwrap()).unwrap();
        let mut receiver = node.receiver("t").unwrap();
        let listed = output(script(
            "echo file | fanwire pub --config f.toml --topic t
             echo -e 'cluster = \"fleet\"\\nseed = \"10.0.0.1:1\"' > mesh.toml
             echo variable | FANWIRE_BROKER=$B fanwire pub --config mesh.toml --topic t
             fanwire topics --broker $B --json; fanwire peers --config f.toml",
        ));
        assert_eq!([(); 2].map(|()| text(&mut receiver)), ["t file", "t variable"]);
        assert_eq!(listed.matches(&node.id().to_string()).count(), 2, "{listed}");
    });
}

#[test]
fn a_client_leaves_alone_what_a_broker_advertises_in_their_common_file() {
    isolated(|_| {
        output(script(
            "echo -e 'zookeeper = \"127.0.0.1/f\"\\nadvertise = \"tcp://outside:7500\"' > f.toml
             fanwire sub --config f.toml --timeout 1ms",
        ));
    });
}

#[test]
fn mistakes_are_named() {
    isolated(|_| {
        for (arguments, status, cause) in [
            ("broker", 2, "--bind"),
            ("broker --bind epgm://239.192.1.1:5555", 2, "multicast"),
            ("broker --bind tcp://*:7500 --queue-bytes 1", 2, "--queue-bytes: the queue size"),
            ("broker --bind tcp://*:7500 --zookeeper 127.0.0.1:2181", 2, "path"),
            (
                "broker --bind tcp://*:7500 --zookeeper 127.0.0.1/f --advertise tcp://*:1",
                2,
                "--advertise",
            ),
            (
                "broker --bind tcp://*:7500 --zookeeper 127.0.0.1/f --zookeeper-login /run/no",
                2,
                "/run/no",
            ),
            ("sub --broker tcp://*:7500", 2, "--broker"),
            ("sub --broker 127.0.0.1:7500", 2, "tcp://"),
            ("sub --broker tcp://127.0.0.1:7500 --seed 127.0.0.1:1", 2, "--seed is for the mesh"),
            ("sub --broker tcp://127.0.0.1:7500 --advertise a:1", 2, "--advertise is for the mesh"),
            ("sub --cluster c --advertise 127.0.0.1:1", 2, "must listen at a fixed port"),
            ("sub --cluster c --advertise tcp://127.0.0.1:1", 2, "HOST:PORT"),
            (
                "sub --broker tcp://127.0.0.1:7500 --connect tcp://127.0.0.1:1",
                2,
                "--connect is for plain",
            ),
            ("peers --broker tcp://127.0.0.1:7500 --timeout 200ms", 1, "Connection refused"),
        ] {
            let finished = start(arguments).finish();
            assert_eq!(finished.status.code(), Some(status), "{arguments}: {finished:?}");
            assert!(finished.stderr.contains(cause), "{arguments}: {finished:?}");
        }
        let unsent = script("echo lost | fanwire pub --broker $B --topic t --linger 200ms");
        assert!(
            unsent.status.code() == Some(1) && unsent.stderr.contains("1 messages unconfirmed")
        );
        assert!(Node::with_options(NodeOptions::unnamed()).is_err());
        assert!(Node::with_options(crate::options().seed("10.0.0.1:1").unwrap()).is_err());
    });
}

#[test]
fn zookeeper_may_start_last_and_its_acls_hold() {
    isolated(|lab| {
        output(script("umask 077; echo joe:secret > joe; echo eve:guess > eve"));
        let place = "--zookeeper 10.77.0.1/fanwire/test";
        let mut subscriber = start(&format!("sub {place} --count 1"));
        let mut broker =
            start(&format!("broker --bind tcp://*:* {place} --zookeeper-login /run/joe"));
        subscriber.wait_for_stderr("cannot be used");
        broker.wait_for_stderr("cannot be used");
        let _zookeeper = ZooKeeper::start(&[&lab.local()]);
        broker.wait_for_stderr("as tcp://10.77.0.1:");
        let mut intruder =
            start(&format!("broker --bind tcp://*:* {place} --zookeeper-login /run/eve"));
        intruder.wait_for_stderr("not authorised");
        output(script(&format!("echo found | fanwire pub {place} --topic t --wait 1")));
        assert_eq!(output(subscriber.finish()), "t found\n");
        let bench = format!("bench throughput {place} --topics 30 --duration 100ms --json");
        let result: serde_json::Value = output(start(&bench).finish()).parse().unwrap();
        let rate = result["messages_per_second"].as_f64();
        assert!(result["lost"] == 0 && rate > Some(0.0), "{result}");
    });
}
