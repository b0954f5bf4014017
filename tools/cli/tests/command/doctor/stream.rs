//! What listens at a `tcp://`, `ws://` or `ipc://` endpoint.

use std::io::Write;
use std::net::TcpListener;
use std::thread;
use std::time::Duration;

use fanwire::{KeyPair, Options, Publisher, Subscriber};
use fanwire_testkit::{Process, Zmq, isolated};

use super::{Visit, publish};
use crate::FANWIRE;

#[test]
fn what_is_not_there_or_not_zeromq_is_named() {
    isolated(|lab| {
        let (here, walled) = (lab.local(), lab.host());
        walled.drop_incoming("tcp dport 1");
        let [_mute, talker, rude] =
            [2, 3, 4].map(|port| TcpListener::bind(("127.0.0.1", port)).unwrap());
        let talking = thread::spawn(move || {
            let mut stream = talker.accept().unwrap().0;
            stream.write_all(b"SSH-2.0\x1b[2J\r\n").map(|()| stream)
        });
        thread::spawn(move || drop(rude.accept()));
        drop(std::os::unix::net::UnixListener::bind("/run/stale").unwrap());

        let cases = [
            ("tcp://127.0.0.1:1", "fault refused", "127.0.0.1 alone"),
            ("tcp://10.77.0.2:1 --timeout 300ms", "fault no-reply", "firewall"),
            ("tcp://10.99.0.1:1", "fault unreachable", "route"),
            ("tcp://nobody.invalid:1", "fault unknown-host", "nobody.invalid"),
            ("tcp://127.0.0.1:2 --timeout 300ms", "fault not-zeromq", "sent no greeting"),
            ("tcp://127.0.0.1:3", "fault not-zeromq", r#"says "SSH-2.0\u{1b}[2J\r\n""#),
            ("tcp://127.0.0.1:4", "fault not-zeromq", "hangs up"),
            ("ipc:///run/none", "fault refused", "No such file"),
            ("ipc:///run/stale", "fault refused", "same path"),
        ];
        for (visit, finding, words) in
            cases.map(|(at, finding, words)| (Visit::start(&here, at), finding, words))
        {
            visit.finds(&[finding]).says(words);
        }
        talking.join().unwrap().unwrap();

        here.sh("chmod 0 /run/stale");
        let arguments =
            ["--bounding-set", "-dac_override", FANWIRE, "doctor", "--json", "ipc:///run/stale"];
        Visit(Process::spawn(here.command("setpriv").args(arguments)))
            .finds(&["fault no-permission"]);
    });
}

#[test]
fn libzmq_s_type_mechanism_and_keys_are_told_apart() {
    isolated(|lab| {
        // The peer admits the client whose secret is 32 ones.
        let [admitted, server] = [1, 2].map(|byte| KeyPair::from_secret([byte; 32]));
        admitted.save("/run/admitted").unwrap();
        let curve = format!("CURVE_SERVER=1 CURVE_SECRETKEY=x{}", "02".repeat(32));
        let _peers = [
            "PUB bind tcp://*:1".into(),
            "ROUTER bind ipc:///run/router".into(),
            "PUB bind tcp://*:3 PLAIN_SERVER=1".into(),
            format!("PUB bind tcp://*:4 {curve}"),
            format!("SUB bind tcp://*:5 {curve}"),
        ]
        .map(|description: String| Zmq::start(&description));
        let known = format!("--curve-server-key={}", server.public());
        let allowed = format!("{known} --curve-key /run/admitted");
        let cases = [
            ("tcp://127.0.0.1:1".into(), None, "a ZeroMQ PUB socket, with NULL"),
            (
                "tcp://127.0.0.1:1 --send".into(),
                Some("fault wrong-socket-type"),
                "publisher cannot talk to a PUB",
            ),
            (format!("tcp://127.0.0.1:1 {known}"), Some("fault wrong-mechanism"), "uses the NULL"),
            ("ipc:///run/router".into(), Some("fault wrong-socket-type"), "talk to a ROUTER"),
            ("tcp://127.0.0.1:3".into(), Some("fault wrong-mechanism"), "uses the PLAIN"),
            ("tcp://127.0.0.1:4".into(), Some("fault wrong-mechanism"), "uses the CURVE"),
            (
                format!("tcp://127.0.0.1:4 --curve-server-key={}", admitted.public()),
                Some("fault wrong-key"),
                "server's key",
            ),
            (format!("tcp://127.0.0.1:4 {known}"), Some("fault not-allowed"), "400"),
            (format!("tcp://127.0.0.1:4 {allowed}"), None, "PUB socket, with CURVE"),
            (
                "tcp://127.0.0.1:4 --curve-key /run/admitted --timeout 1s".into(),
                Some("fault handshake-failed"),
                "one end must be the server",
            ),
            (format!("tcp://127.0.0.1:5 {allowed}"), Some("fault wrong-socket-type"), "--send"),
            (format!("tcp://127.0.0.1:5 {allowed} --send"), None, "SUB socket, with CURVE"),
        ];
        let start = |(at, finding, words): (String, _, _)| {
            (Visit::start(&lab.local(), &at), finding, words)
        };
        for (visit, finding, words) in cases.map(start) {
            visit.finds(finding.as_slice()).says(words);
        }
    });
}

#[test]
fn topics_are_looked_for_and_a_subscriber_gets_no_gap_from_a_visit() {
    isolated(|lab| {
        let visit = |arguments: &str| Visit::start(&lab.local(), arguments);
        let _publisher = publish(&lab.local(), "tcp://*:1", Options::new(), "prices", 1);
        let wrong = visit("tcp://127.0.0.1:1 --topic weather --timeout 1s");
        visit("tcp://127.0.0.1:1 --topic pri --topic p --timeout 30s")
            .finds_nothing()
            .says("Fanwire's PUB socket")
            .says("started with \"pri\"");

        let keys = KeyPair::generate().unwrap();
        let client = Options::new()
            .curve_key(&KeyPair::generate().unwrap())
            .curve_server_key(keys.public())
            .unwrap();
        let secured = (
            Options::new().curve_key(&keys),
            client,
            format!("--curve-server-key={}", keys.public()),
        );
        for (server, client, flag) in [(Options::new(), Options::new(), String::new()), secured] {
            let mut subscriber = Subscriber::with_options(server).unwrap();
            subscriber.subscribe("").unwrap();
            let endpoint = subscriber.bind("tcp://127.0.0.1:*").unwrap();
            visit(&format!("{endpoint} --send {flag}")).finds_nothing();
            let mut publisher = Publisher::with_options(client).unwrap();
            publisher.connect(&endpoint).unwrap();
            publisher.wait_for_subscribers("", 1, Duration::from_secs(30)).unwrap();
            publisher.send("first").unwrap();
            assert_eq!(subscriber.recv().unwrap().message().expect("no gap").first(), b"first");
        }
        wrong.finds(&["fault no-match"]);
    });
}

#[test]
fn shared_memory_is_examined_too() {
    isolated(|lab| {
        let (publisher, here) = (fanwire::Publisher::new().unwrap(), lab.local());
        publisher.bind("shm://feed").unwrap();
        Visit::start(&here, "shm://feed").finds_nothing();
        Visit::start(&here, "shm://feed --send").finds(&["fault handshake-failed"]);
        Visit::start(&lab.host(), "shm://feed").finds(&["fault refused"]);
    });
}

#[test]
fn a_feed_that_one_subscriber_has_frozen_is_named_until_that_one_reads() {
    isolated(|lab| {
        for (endpoint, culprit) in [
            ("tcp://127.0.0.1:5555", "the subscriber at 127.0.0.1:"),
            ("shm://feed", "a subscriber on its own host"),
        ] {
            let blocking = Options::new().overflow(fanwire::Overflow::Block);
            let mut publisher = Publisher::with_options(blocking.clone()).unwrap();
            let mut unread = Subscriber::with_options(blocking).unwrap();
            unread.connect(publisher.bind(endpoint).unwrap()).unwrap();
            unread.subscribe("").unwrap();
            publisher.wait_for_subscribers("", 1, Duration::from_secs(30)).unwrap();
            let mut sent = 0;
            while publisher.send_timeout([0; 8000], Duration::from_secs(2)).is_ok() {
                sent += 1;
            }
            Visit::start(&lab.local(), endpoint).finds(&["fault stalled"]).says(culprit);
            for _ in 0..sent {
                unread.recv_timeout(Duration::from_secs(30)).unwrap();
            }
            Visit::start(&lab.local(), endpoint).finds_nothing();
        }
    });
}

#[test]
fn websocket_and_a_source_address_are_examined_too() {
    isolated(|lab| {
        let publisher = Publisher::new().unwrap();
        publisher.bind("tcp://127.0.0.1:1").unwrap();
        publisher.bind("ws://127.0.0.1:2").unwrap();
        let visit = |at| Visit::start(&lab.local(), at);
        for at in ["tcp://127.0.0.2:0;127.0.0.1:1", "ws://127.0.0.1:2"] {
            visit(at).finds_nothing().says("Fanwire's PUB socket");
        }
        visit("ws://127.0.0.1:1").finds(&["fault not-websocket"]);
    });
}
