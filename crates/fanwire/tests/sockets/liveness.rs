//! Dead peers are noticed; peers that are merely not reading are not dead.

use std::time::{Duration, Instant};

use fanwire::*;
use fanwire_testkit::{Zmq, isolated};

use crate::support::*;

/// The default timeout leaves 2.5 s of this to spare.
const NOTICED_WITHIN: Duration = Duration::from_secs(10);

#[test]
fn a_power_loss_is_noticed_at_both_ends_by_default_and_flow_resumes_unaided() {
    isolated(|lab| {
        let host = lab.host();
        let (mut publisher, _) = host.run(|| publisher(Options::new(), "tcp://*:5555"));
        let mut stock = Zmq::start_on(&host, "XPUB bind tcp://*:5556");
        let mut subscriber =
            subscriber(Options::new(), format!("tcp://{}:5555", host.address()), &["a"]);
        subscriber.connect(format!("tcp://{}:5556", host.address())).unwrap();
        publisher.wait_for_subscribers("a", 1, PATIENCE).unwrap();
        assert_eq!(stock.recv(), [b"\x01a"]);

        let (there, here) = (publisher.monitor().unwrap(), subscriber.monitor().unwrap());
        host.unplug();
        let start = Instant::now();
        assert_eq!(
            [&there, &here, &here].map(|monitor| disconnected(monitor).1),
            [const { Reason::TimedOut }; 3]
        );
        assert!(start.elapsed() < NOTICED_WITHIN);
        assert_eq!([gap(&mut subscriber).lost(), gap(&mut subscriber).lost()], [None, None]);

        host.plug();
        publisher.wait_for_subscribers("a", 1, PATIENCE).unwrap();
        publisher.send("a again").unwrap();
        assert_eq!(text(&mut subscriber), "a again");
        eventually(|| subscriber.stats().unwrap().peers.len() == 2);
    });
}

#[test]
fn a_break_that_only_the_publisher_has_noticed_is_a_gap_before_its_next_message() {
    isolated(|lab| {
        let host = lab.local();
        let patient = Options::new().liveness(Some(600_000 * MS)).unwrap();
        let mut subscriber = Subscriber::with_options(patient).unwrap();
        subscriber.subscribe("").unwrap();
        let endpoint = subscriber.bind("tcp://127.0.0.1:5555").unwrap();
        let quick = Options::new().liveness(Some(500 * MS)).unwrap();
        let mut publisher = Publisher::with_options(quick).unwrap();
        let monitor = publisher.monitor().unwrap();
        publisher.connect(&endpoint).unwrap();
        publisher.wait_for_subscribers("", 1, PATIENCE).unwrap();
        publisher.send("before").unwrap();
        assert_eq!(text(&mut subscriber), "before");

        // Nothing more of this connection gets through, not even its end.
        let peer = subscriber.stats().unwrap().peers.remove(0).address;
        let port = peer.rsplit(':').next().unwrap();
        host.drop_incoming(&format!("tcp sport {port}"));
        host.drop_incoming(&format!("tcp dport {port}"));
        publisher.send("lost").unwrap();
        assert_eq!(disconnected(&monitor).1, Reason::TimedOut);
        publisher.wait_for_subscribers("", 1, PATIENCE).unwrap();
        publisher.send("after").unwrap();
        assert_eq!(gap(&mut subscriber).lost(), None);
        assert_eq!(text(&mut subscriber), "after");
        assert_eq!(subscriber.stats().unwrap().peers.len(), 1);
    });
}

#[test]
fn subscribers_that_do_not_read_stay_alive_until_their_host_dies() {
    isolated(|lab| {
        let host = lab.host();
        let quick = cramped(100_000).liveness(Some(1000 * MS)).unwrap();
        let (mut publisher, endpoint) = publisher(quick.clone(), "tcp://br0:5555");
        let mut stock =
            Zmq::start_on(&host, &format!("SUB connect {endpoint} RCVHWM=1 RCVBUF=65536"));
        stock.subscribe("");
        let ours = subscriber(quick, &endpoint, &[""]);
        publisher.wait_for_subscribers("", 2, PATIENCE).unwrap();
        let monitors = [publisher.monitor().unwrap(), ours.monitor().unwrap()];
        (0..10_000).for_each(|number| publisher.send(numbered(number, 1000)).unwrap());

        std::thread::sleep(4000 * MS);
        for monitor in &monitors {
            assert!(
                std::iter::from_fn(|| monitor.try_recv())
                    .all(|event| matches!(event, Event::Overflow { .. }))
            );
        }
        host.unplug();
        let (peer, reason) = disconnected(&monitors[0]);
        assert!(!peer.fanwire && reason == Reason::TimedOut);
    });
}

#[test]
fn libzmqs_own_heartbeats_are_answered() {
    let (mut publisher, endpoint) = publisher(Options::new(), TCP);
    let mut stock = Zmq::start(&format!(
        "SUB connect {endpoint} HEARTBEAT_IVL=50 HEARTBEAT_TIMEOUT=700 HEARTBEAT_TTL=1000"
    ));
    stock.subscribe("");
    publisher.wait_for_subscribers("", 1, PATIENCE).unwrap();
    let monitor = publisher.monitor().unwrap();
    assert!(matches!(monitor.recv_timeout(2000 * MS), Err(fanwire::Error::Timeout)));
    // Its PINGs promised traffic, so even a frozen process on a live host is noticed.
    stock.process.signal(fanwire_testkit::Signal::STOP);
    assert_eq!(disconnected(&monitor).1, Reason::TimedOut);
}
