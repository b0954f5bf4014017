//! `demo` and `bench`. These check what is reported, never how fast it is.

use fanwire_testkit::{Process, isolated};
use serde_json::Value;

use crate::{FANWIRE, output, start};

const ENDPOINTS: [&str; 5] = [
    "tcp://127.0.0.1:5555",
    "tcp://127.0.0.1:*",
    "ipc:///run/b",
    "inproc://b",
    "epgm://239.1.1.1:5555 --rate 500mbit --peer-repair",
];

fn result(process: Process) -> Value {
    output(process.finish()).parse().unwrap()
}

#[test]
fn the_demo_ends_by_itself_on_a_host_with_only_loopback() {
    isolated(|lab| {
        lab.local().sh("ip link del br0");
        let text = output(start("demo --duration 700ms").finish());
        assert_eq!(text.matches("received in order").count(), 6, "{text}");
        assert!(text.contains("million messages/s") && text.contains("epgm://lo;"), "{text}");
    });
}

#[test]
fn throughput_is_measured_on_every_transport() {
    isolated(|_| {
        for (endpoint, size) in ENDPOINTS.into_iter().zip(["64", "0", "300kB", "3", "512"]) {
            let result = result(start(&format!(
                "bench throughput --endpoint {endpoint} --size {size} --subscribers 2 --duration 100ms --json"
            )));
            assert!(
                result["messages_per_second"].as_f64().unwrap() > 0.0 && result["lost"] == 0,
                "{endpoint}: {result}"
            );
        }
    });
}

#[test]
fn latency_is_measured_on_every_transport() {
    isolated(|_| {
        for (endpoint, flags) in
            ENDPOINTS.into_iter().zip(["--size 64", "--size 0", "--size 300kB", "--spin", ""])
        {
            let result = result(start(&format!(
                "bench latency --endpoint {endpoint} {flags} --duration 100ms --json"
            )));
            let percentiles =
                ["p50_us", "p99_us", "p999_us"].map(|key| result[key].as_f64().unwrap());
            assert!(percentiles[0] > 0.0 && percentiles.is_sorted(), "{endpoint}: {result}");
        }
    });
}

#[test]
fn each_end_can_run_on_its_own_host() {
    isolated(|lab| {
        let (here, there) = (lab.host(), lab.host());
        for (measurement, key) in [("throughput", "messages"), ("latency", "round_trips")] {
            let end = |host: &fanwire_testkit::Host, role: &str| {
                let arguments = format!(
                    "bench {measurement} --role {role} --endpoint tcp://{}:5555 --duration 100ms --json",
                    here.address()
                );
                Process::spawn(host.command(FANWIRE).args(arguments.split(' ')))
            };
            let (subscriber, publisher) = (end(&there, "sub"), end(&here, "pub"));
            let (sent, received) = (result(publisher), output(subscriber.finish()));
            assert!(sent[key].as_u64().unwrap() > 0);
            assert_eq!(
                received.parse::<Value>().ok().map(|result| result[key].clone()),
                (key == "messages").then(|| sent[key].clone())
            );
        }
    });
}
