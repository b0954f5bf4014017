//! Several brokers behind one name.

use fanwire::{Node, NodeOptions};
use fanwire_testkit::{Process, isolated};

use crate::nodes::{follow, text};
use crate::{ready, start, told};

/// Starts a broker at each of 127.0.0.2 and 127.0.0.3, and gives the lab a table of hosts of its own.
fn brokers() -> [Process; 2] {
    crate::output(crate::script("touch hosts; mount --bind hosts /etc/hosts"));
    [2, 3].map(|n| ready(start(&format!("broker --bind tcp://127.0.0.{n}:7500 --verbose"))))
}

fn node(broker: &str) -> Node {
    Node::with_options(NodeOptions::unnamed().broker(broker).unwrap()).unwrap()
}

#[test]
fn a_name_stands_for_all_of_its_addresses() {
    isolated(|_| {
        let _brokers = brokers();
        std::fs::write("/run/hosts", "127.0.0.2 all\n127.0.0.3 all\n127.0.0.4 all\n").unwrap();
        let mut command = std::process::Command::new(crate::FANWIRE);
        std::fs::write("/run/host.conf", "multi on\n").unwrap();
        command.env("RESOLV_HOST_CONF", "/run/host.conf");
        let mut subscriber = crate::start_with(command, "sub --broker tcp://all:7500");
        for n in [2, 3] {
            let publisher = node(&format!("tcp://127.0.0.{n}:7500"));
            publisher.register_pub("t").unwrap();
            publisher.wait_for_subscribers("t", 1, crate::nodes::PATIENCE).unwrap();
            publisher.publish("t", n.to_string()).unwrap();
            assert_eq!(subscriber.line(), format!("t {n}"));
        }
        subscriber.wait_for_stderr("tcp://127.0.0.4:7500 cannot be reached");
    });
}

#[test]
fn a_name_is_looked_up_again_and_its_former_broker_is_kept() {
    isolated(|_| {
        let _brokers = brokers();
        std::fs::write("/run/hosts", "127.0.0.2 moving\n").unwrap();
        let subscriber = node("tcp://moving:7500");
        told(&subscriber.monitor().unwrap(), "tcp://moving:7500 is up");
        std::fs::write("/run/hosts", "127.0.0.3 moving\n").unwrap();
        for (topic, broker) in [("new", "tcp://moving:7500"), ("old", "tcp://127.0.0.2:7500")] {
            let publisher = node(broker);
            let mut receiver = follow(&publisher, &subscriber, topic);
            publisher.publish(topic, "1").unwrap();
            assert_eq!(text(&mut receiver), format!("{topic} 1"));
        }
    });
}
