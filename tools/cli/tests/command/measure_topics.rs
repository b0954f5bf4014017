//! `bench` with topics: on plain sockets, in the mesh and through a broker. No test checks a speed.

use fanwire_testkit::{Host, Process, isolated};
use serde_json::Value;

use crate::{FANWIRE, output, script, start};

const SOCKETS: [&str; 3] = [
    "--endpoint tcp://127.0.0.1:*",
    "--endpoint inproc://b",
    "--endpoint epgm://239.1.1.1:5555 --rate 500mbit",
];
const NODES: [&str; 4] = [
    "--cluster c",
    "--cluster c --no-beacon --listen 127.0.0.1:7400",
    "--cluster c --key-file /run/key",
    "--broker tcp://127.0.0.1:7500",
];

/// Makes the key and starts the broker that [`NODES`] name.
fn prepare() -> Process {
    output(script("fanwire keygen key"));
    let mut broker = start("broker --bind tcp://*:7500 --verbose");
    broker.wait_for_stderr("is ready");
    broker
}

fn result(process: Process) -> Value {
    output(process.finish()).parse().unwrap()
}

fn start_on(host: &Host, arguments: &str) -> Process {
    Process::spawn(host.command(FANWIRE).args(arguments.split_whitespace()))
}

#[test]
fn throughput_is_measured_on_every_route() {
    isolated(|_| {
        let _broker = prepare();
        for route in SOCKETS.into_iter().chain(NODES) {
            let result = result(start(&format!(
                "bench throughput {route} --topics 300 --subscribers 2 --duration 100ms --json"
            )));
            assert!(result["messages_per_second"].as_f64().unwrap() > 0.0, "{route}: {result}");
            assert!(result["lost"] == 0 && result["topics"] == 300, "{route}: {result}");
        }
    });
}

#[test]
fn latency_is_measured_on_every_route() {
    isolated(|_| {
        let _broker = prepare();
        for route in SOCKETS.into_iter().chain(NODES) {
            let result = result(start(&format!(
                "bench latency {route} --topics 30 --duration 100ms --json"
            )));
            let percentiles =
                ["p50_us", "p99_us", "p999_us"].map(|key| result[key].as_f64().unwrap());
            assert!(percentiles[0] > 0.0 && percentiles.is_sorted(), "{route}: {result}");
            assert_eq!(result["topics"], 30, "{route}");
        }
    });
}

#[test]
fn a_member_of_the_cluster_sees_each_topic() {
    isolated(|_| {
        let mut member = start("sub --cluster c --topic bench/pair/00/00006 --count 1 --json -v");
        member.wait_for_stderr("subscribed");
        let subscriber = start("bench throughput --cluster c --topics 7 --role sub --json");
        let publisher =
            start("bench throughput --cluster c --topics 7 --role pub --duration 1s --json");
        assert_eq!(result(member)["parts"][0], "bench/pair/00/00006");
        assert_eq!(result(publisher)["messages"], result(subscriber)["messages"]);
    });
}

#[test]
fn two_measurements_in_one_cluster_keep_apart() {
    isolated(|_| {
        for run in [(); 2].map(|()| start("bench throughput --cluster c --duration 500ms")) {
            let text = output(run.finish());
            assert!(text.contains("of 64 B on 1 topic received"), "{text}");
            assert!(text.ends_with(", 0 lost\n"), "{text}");
        }
    });
}

#[test]
fn each_end_can_run_on_its_own_host() {
    isolated(|lab| {
        let (_broker, here, there) = (prepare(), lab.host(), lab.host());
        let endpoint = format!("--endpoint tcp://{}:5555", here.address());
        let broker = format!("--broker tcp://{}:7500", lab.local().address());
        for route in [&*endpoint, "--cluster c", &*broker] {
            let ends = |measurement: &str| {
                let flags =
                    format!("bench {measurement} {route} --topics 50 --duration 100ms --json");
                [(&here, "pub"), (&there, "sub")]
                    .map(|(host, role)| start_on(host, &format!("{flags} --role {role}")))
            };
            let [sent, received] = ends("throughput").map(result);
            assert!(sent["messages"].as_u64().unwrap() > 0 && sent["lost"] == 0, "{route}: {sent}");
            assert_eq!(received["messages"], sent["messages"], "{route}");
            let [timing, answering] = ends("latency");
            assert!(result(timing)["round_trips"].as_u64().unwrap() > 0, "{route}");
            assert_eq!(output(answering.finish()), "", "{route}");
        }
    });
}

#[test]
fn a_subscriber_whose_flags_differ_from_the_publishers_says_so() {
    isolated(|_| {
        for (port, (theirs, ours, cause)) in (5555..).zip([
            ("--topics 9", "--topics 3", "does not belong there"),
            ("--topics 3", "--topics 9", "another number of topics"),
            ("--topics 3 --size 70", "--topics 3", "70 bytes instead of 64"),
            ("", "--topics 3", "has no topic"),
            ("--topics 3", "", "instead of 64"),
        ]) {
            let both =
                format!("bench throughput --endpoint tcp://127.0.0.1:{port} --duration 50ms");
            let _publisher = start(&format!("{both} --role pub {theirs}"));
            let finished = start(&format!("{both} --role sub {ours}")).finish();
            let names_both =
                finished.stderr.contains(cause) && finished.stderr.contains("--topics");
            assert!(names_both && finished.status.code() == Some(1), "{ours}: {finished:?}");
        }
    });
}

#[test]
fn each_mistake_is_named() {
    isolated(|_| {
        for (arguments, cause) in [
            ("throughput", "--cluster"),
            ("throughput --cluster c --topics 0", "--topics"),
            ("throughput --cluster c --topics 100001", "--topics"),
            ("throughput --cluster c --topics 100000", "more than a node can have"),
            ("throughput --cluster c --size 7", "from 8 bytes"),
            ("throughput --endpoint inproc://a --topics 2 --size 64MiB", "to 63MiB"),
            ("throughput --cluster c --endpoint inproc://a", "--endpoint is for plain sockets"),
            ("throughput --cluster c --rate 1mbit", "--rate is for plain sockets"),
            ("throughput --cluster c --role sub --subscribers 2", "one subscriber"),
            ("throughput --endpoint inproc://a --seed 127.0.0.1:1", "needs --cluster"),
            ("latency --broker inproc://a", "no other process"),
            ("latency --cluster c --reply-endpoint inproc://a", "--reply-endpoint is for plain"),
        ] {
            let finished = start(&format!("bench {arguments}")).finish();
            assert!(finished.stderr.contains(cause), "{arguments}: {finished:?}");
            assert_eq!(finished.status.code(), Some(2), "{arguments}");
        }
    });
}
