//! A publisher that fails over between proxies, which are killed, frozen and cut off.

use std::time::Duration;

use fanwire::{Event, Monitor, Options, Publisher, Subscriber};
use fanwire_testkit::{Process, Signal, isolated};

use crate::trees::{PATIENCE, after_gap, next, start_on, subscriber, zmq_proxy};
use crate::{output, start};

const INPUTS: [&str; 2] = ["tcp://127.0.0.1:5001", "tcp://127.0.0.1:5002"];
const OUTPUTS: [&str; 2] = ["tcp://127.0.0.1:6001", "tcp://127.0.0.1:6002"];

fn proxy(input: &str, output: &str) -> Process {
    start(&format!("proxy --in-bind {input} --out-bind {output}"))
}

/// A publisher and a subscriber that are connected through both proxies.
fn ends(inputs: [&str; 2], outputs: [&str; 2]) -> (Publisher, Monitor, Subscriber) {
    let options = Options::new().failover(true).liveness(Some(Duration::from_secs(1))).unwrap();
    let mut publisher = Publisher::with_options(options).unwrap();
    inputs.into_iter().for_each(|input| publisher.connect(input).unwrap());
    let mut subscriber = subscriber(Options::new(), &outputs, "a");
    publisher.wait_for_subscribers("a", 2, PATIENCE).unwrap();
    pass(&mut publisher, &mut subscriber);
    let monitor = publisher.monitor().unwrap();
    (publisher, monitor, subscriber)
}

/// Each message comes once, with no gap.
#[track_caller]
fn pass(publisher: &mut Publisher, subscriber: &mut Subscriber) {
    for message in (0..100).map(|number| format!("a{number}")) {
        publisher.send(&message).unwrap();
        assert_eq!(next(subscriber), message);
    }
}

/// The endpoint that the publisher goes over to next.
#[track_caller]
fn switch(monitor: &Monitor) -> String {
    loop {
        if let Event::Switched { peer, .. } = monitor.recv_timeout(PATIENCE).unwrap() {
            return peer.endpoint.to_string();
        }
    }
}

#[test]
fn a_killed_proxy_is_replaced_and_a_restarted_one_stands_by() {
    isolated(|_| {
        for (start, tells_gaps) in [(proxy as fn(&str, &str) -> _, true), (zmq_proxy, false)] {
            let mut proxies = [0, 1].map(|index| Some(start(INPUTS[index], OUTPUTS[index])));
            let (mut publisher, monitor, mut subscriber) = ends(INPUTS, OUTPUTS);
            for (victim, heir) in [(0, 1), (1, 0)] {
                proxies[victim] = None;
                assert_eq!(switch(&monitor), INPUTS[heir]);
                // One gap is for the broken connection, and one comes through the heir.
                assert_eq!(next(&mut subscriber), "lost ?");
                if tells_gaps {
                    assert_eq!(next(&mut subscriber), "lost ?");
                }
                pass(&mut publisher, &mut subscriber);
                proxies[victim] = Some(start(INPUTS[victim], OUTPUTS[victim]));
                publisher.wait_for_subscribers("a", 2, PATIENCE).unwrap();
                pass(&mut publisher, &mut subscriber);
            }
        }
    });
}

#[test]
fn a_frozen_proxy_is_replaced() {
    isolated(|_| {
        for (start, tells_gaps) in [(proxy as fn(&str, &str) -> _, true), (zmq_proxy, false)] {
            let proxies = [0, 1].map(|index| start(INPUTS[index], OUTPUTS[index]));
            let (mut publisher, monitor, mut subscriber) = ends(INPUTS, OUTPUTS);
            proxies[0].signal(Signal::STOP);
            publisher.send("a, stuck").unwrap();
            assert_eq!(switch(&monitor), INPUTS[1]);
            if tells_gaps {
                assert_eq!(next(&mut subscriber), "lost ?");
            }
            pass(&mut publisher, &mut subscriber);
        }
    });
}

#[test]
fn a_cut_that_only_the_publisher_sees_is_a_gap_in_its_place() {
    isolated(|lab| {
        let host = lab.host();
        let _proxies = [
            start_on(&host, "proxy --in-bind tcp://*:5001 --out-bind tcp://*:6001"),
            proxy(INPUTS[1], OUTPUTS[1]),
        ];
        let [input, output] = [5001, 6001].map(|port| format!("tcp://{}:{port}", host.address()));
        let (mut publisher, monitor, mut subscriber) =
            ends([&input, INPUTS[1]], [&output, OUTPUTS[1]]);
        host.drop_incoming("tcp dport 5001");
        publisher.send("a, dropped").unwrap();
        assert_eq!(switch(&monitor), INPUTS[1]);
        publisher.send("a, next").unwrap();
        assert_eq!(after_gap(&mut subscriber), "a, next");
        assert_eq!(subscriber.stats().unwrap().peers.len(), 2);
    });
}

#[test]
fn pub_fails_over_and_says_so() {
    isolated(|_| {
        let [first, _second] = [0, 1].map(|index| proxy(INPUTS[index], OUTPUTS[index]));
        let mut subscriber = subscriber(Options::new(), &OUTPUTS, "");
        let [one, two] = INPUTS;
        let mut publisher =
            start(&format!("pub --failover --connect {one} --connect {two} --wait 2"));
        publisher.write("1\n");
        assert_eq!(next(&mut subscriber), "1");
        drop(first);
        assert!(publisher.wait_for_stderr("now sending through").contains(":5002"));
        publisher.write("2\n");
        assert_eq!(after_gap(&mut subscriber), "2");
        output(publisher.finish());

        for place in ["--bind tcp://*:1", "--connect epgm://239.1.1.1:1", "--cluster a --topic a"] {
            let finished = start(&format!("pub --failover {place}")).finish();
            assert!(finished.stderr.contains("failover"), "{finished:?}");
            assert_eq!(finished.status.code(), Some(2));
        }
    });
}
