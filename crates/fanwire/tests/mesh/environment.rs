//! The key and the location that a program's nodes take from the environment.

use std::{env, fs};

use fanwire::{Error, Node, NodeEvent, NodeOptions, Reason, SharedKey};
use fanwire_testkit::isolated;

use crate::support::*;

const BROKER: &str = "tcp://127.0.0.1:7500";
const SEED: &str = "127.0.0.1:7400";

/// Starts a node while these variables are set. `/run` is private to the test.
#[expect(unsafe_code, reason = "it changes the environment")]
fn start(variables: &[(&str, &str)], options: NodeOptions) -> Result<Node, Error> {
    // SAFETY: An isolated test has its process to itself. Its nodes are given only numeric addresses, so
    // their threads resolve no name, and no C code reads the environment.
    variables.iter().for_each(|(name, value)| unsafe { env::set_var(name, value) });
    let node = Node::with_options(options);
    // SAFETY: The same holds here.
    variables.iter().for_each(|(name, _)| unsafe { env::remove_var(name) });
    node
}

fn uses_brokers(node: &Node) -> bool {
    node.info().unwrap().addresses.is_empty()
}

fn saved_key(path: &str) -> SharedKey {
    SharedKey::generate().inspect(|key| key.save(path).unwrap()).unwrap()
}

#[test]
fn a_node_takes_the_key_unless_it_has_its_own() {
    isolated(|_| {
        let [key, _] = ["/run/c.key", "/run/other.key"].map(saved_key);
        fs::write("/run/c.toml", "key-file = 'c.key'").unwrap();
        fs::write("/run/other.toml", "key-file = 'other.key'").unwrap();
        fs::write("/run/open.toml", "cluster = 'test'").unwrap();
        let member = Node::with_options(options().key(key.clone())).unwrap();
        let stranger = Node::with_options(options()).unwrap();
        let strangers_events = stranger.monitor().unwrap();
        let cases: [(&[_], _); 6] = [
            (&[("FANWIRE_KEY_FILE", "/run/c.key")], options()),
            (&[("FANWIRE_CONFIG", "/run/c.toml")], options()),
            (
                &[("FANWIRE_CONFIG", "/run/other.toml"), ("FANWIRE_KEY_FILE", "/run/c.key")],
                options(),
            ),
            (
                &[("FANWIRE_CONFIG", "/run/c.toml")],
                NodeOptions::from_config("/run/open.toml").unwrap(),
            ),
            (&[("FANWIRE_KEY_FILE", "/run/other.key")], options().key(key.clone())),
            (&[("FANWIRE_KEY_FILE", "/run/missing"), ("FANWIRE_KEY", "k")], options().key(key)),
        ];
        for (number, (variables, options)) in cases.into_iter().enumerate() {
            let (publisher, topic) = (start(variables, options).unwrap(), number.to_string());
            let mut receiver = follow(&publisher, &member, &topic);
            publisher.publish(&topic, "secret").unwrap();
            assert_eq!(text(&mut receiver), format!("{topic} secret"));
        }
        event(&strangers_events, |event| match event {
            NodeEvent::Refused { reason, .. } => (reason == Reason::MissingKey).then_some(()),
            NodeEvent::Joined { node, .. } => panic!("{node} is open to all"),
            _ => None,
        });
        assert!(stranger.peers().unwrap().is_empty());
    });
}

#[test]
fn a_node_takes_the_location_unless_it_has_its_own() {
    isolated(|_| {
        let at_broker = [("FANWIRE_BROKER", BROKER)];
        for options in [options(), options().beacon(false), NodeOptions::unnamed()] {
            let node = start(&at_broker, options).unwrap();
            let tried = event(&node.monitor().unwrap(), |event| match event {
                NodeEvent::BrokerDown { endpoint, .. } => Some(endpoint),
                _ => None,
            });
            assert_eq!(tried.as_ref(), BROKER);
        }
        for in_mesh in [options().listen("0.0.0.0:0"), options().seed(SEED)] {
            assert!(!uses_brokers(&start(&at_broker, in_mesh.unwrap()).unwrap()));
        }
        let seeded = [("FANWIRE_SEED", SEED)];
        assert!(uses_brokers(&start(&seeded, options().broker(BROKER).unwrap()).unwrap()));

        // A variable's seed wins over a file's broker, and a program that listens still takes it.
        fs::write("/run/c.toml", format!("broker = '{BROKER}'")).unwrap();
        let quiet = || options().beacon(false);
        let seed = Node::with_options(quiet().listen(SEED).unwrap()).unwrap();
        for options in [quiet(), quiet().listen("127.0.0.1:0").unwrap()] {
            let node = start(&[seeded[0], ("FANWIRE_CONFIG", "/run/c.toml")], options).unwrap();
            joined(&node.monitor().unwrap(), &seed);
        }

        let listed = start(&[("FANWIRE_ZOOKEEPER", "127.0.0.1:2181/fanwire")], options());
        match listed {
            Ok(node) => assert!(uses_brokers(&node)),
            Err(error) => {
                assert!(error.to_string().contains("without the Cargo feature"), "{error}")
            }
        }
    });
}

#[test]
fn no_other_setting_is_used_or_checked() {
    isolated(|_| {
        let file = format!(
            "broker = '{BROKER}'\nname = 'filed'\nbind = 'tcp://*:7500'\nkeep-bytes = '1MiB'\n\
             overflow = 'disconnect'\nhops = 999"
        );
        fs::write("/run/c.toml", file).unwrap();
        let variables = [
            ("FANWIRE_CONFIG", "/run/c.toml"),
            ("FANWIRE_KEY_FILE", ""),
            ("FANWIRE_NAME", "variable"),
            ("FANWIRE_CONNECT", "tcp://127.0.0.1:5555"),
            ("FANWIRE_LISTEN", SEED),
            ("FANWIRE_RATE", "fast"),
            ("FANWIRE_QUEUE", "1"),
            ("FANWIRE_SPIN", "1"),
        ];
        let node = start(&variables, options()).unwrap();
        assert!(uses_brokers(&node));
        assert!(node.info().unwrap().name.ends_with(&format!("/{}", std::process::id())));
    });
}

#[test]
fn a_mistake_is_an_error_and_never_a_node_in_the_clear() {
    isolated(|_| {
        fs::write("/run/misspelt.toml", "\nkeyfile = 'c.key'").unwrap();
        fs::write("/run/lost.toml", "key-file = 'missing.key'").unwrap();
        fs::write("/run/bad.key", "no key").unwrap();
        let misspelt = "did you mean FANWIRE_KEY_FILE?";
        let cases: [(&[_], _); 16] = [
            (&[("FANWIRE_KEY_FILE", "/run/missing.key")], "FANWIRE_KEY_FILE: "),
            (&[("FANWIRE_KEY_FILE", "/run/bad.key")], "/run/bad.key"),
            (&[("FANWIRE_KEYFILE", "k")], misspelt),
            (&[("FANWIRE_KEY", "k")], misspelt),
            (&[("FANWIRE_KEY_PATH", "k")], misspelt),
            (&[("FANWIRE_CLUSTER_KEY_FILE", "k")], misspelt),
            (&[("fanwire_key_file", "k")], misspelt),
            (&[("FANWIRE_CURVE_KEY", "k")], "only as --curve-key"),
            (&[("fanwire_config", "f")], "did you mean FANWIRE_CONFIG?"),
            (&[("FANWIRE_CONFIG_FILE", "f")], "did you mean FANWIRE_CONFIG?"),
            (&[("FANWIRE_CONFIG", "/run/missing.toml")], "cannot read /run/missing.toml"),
            (&[("FANWIRE_CONFIG", "/run/misspelt.toml")], "line 2: there is no setting"),
            (&[("FANWIRE_CONFIG", "/run/lost.toml")], "/run/missing.key"),
            (&[("FANWIRE_BROKERS", BROKER)], "did you mean FANWIRE_BROKER?"),
            (&[("FANWIRE_SEED", "nowhere")], "FANWIRE_SEED: "),
            (&[("FANWIRE_SEED", SEED), ("FANWIRE_BROKER", BROKER)], "FANWIRE_BROKER names brokers"),
        ];
        for (variables, expected) in cases {
            let outcome = start(variables, options());
            let is_named = matches!(&outcome, Err(Error::Config(text)) if text.contains(expected));
            assert!(is_named, "{variables:?}: {outcome:?}");
        }
    });
}
