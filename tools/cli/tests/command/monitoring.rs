//! Metrics and logs.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use fanwire_testkit::{Process, isolated};
use serde_json::Value;

use crate::{output, start};

/// Scrapes with Prometheus's own parser until a sample has the value, and prints its labels.
const SCRAPE: &str = r#"
import sys, time, urllib.request
from prometheus_client.openmetrics.parser import text_string_to_metric_families as parse
port, name, value = sys.argv[1:]
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
for _ in range(500):
    try:
        response = opener.open(f"http://127.0.0.1:{port}/metrics")
    except OSError:
        time.sleep(0.05)
        continue
    assert response.headers["Content-Type"].startswith("application/openmetrics-text")
    for family in parse(response.read().decode()):
        for sample in family.samples:
            if (sample.name, sample.value) == ("fanwire_" + name, int(value)):
                sys.exit(print(*sample.labels.values()))
    time.sleep(0.05)
sys.exit(f"{name} never had that value")
"#;

fn labels(port: u16, name: &str, value: u64) -> String {
    let arguments = ["-c", SCRAPE, &port.to_string(), name, &value.to_string()];
    output(Process::spawn(Command::new("/usr/bin/python3").args(arguments)).finish()).trim().into()
}

#[test]
fn sockets_and_proxies_serve_their_counters() {
    isolated(|_| {
        let _proxy = start(
            "proxy --in-bind ipc:///run/in --out-bind ipc:///run/out --metrics 127.0.0.1:9001",
        );
        let _subscriber = start("sub --connect ipc:///run/out --metrics :9002");
        let mut publisher = start("pub --connect ipc:///run/in --wait 1 --metrics *:9003");
        publisher.write("a\nb\nc\n");
        assert_eq!(labels(9003, "socket_sent_messages_total", 3), "pub");
        assert_eq!(labels(9001, "socket_offered_messages_total", 3), "out");
        assert_eq!(labels(9002, "socket_received_messages_total", 3), "sub");
    });
}

#[test]
fn nodes_and_brokers_do_too_and_a_topic_stays_text() {
    isolated(|_| {
        let topic = r#"a"}{<b>\n\"#;
        let _broker = start("broker --bind ipc:///run/b --metrics :9001");
        let subscriber = start("sub --broker ipc:///run/b --metrics :9002");
        let mut publisher =
            start(&format!("pub --broker ipc:///run/b --wait 1 --topic {topic} --metrics :9003"));
        publisher.write("a\nb\nc\n");
        assert_eq!(labels(9003, "topic_published_messages_total", 3), format!("pub {topic}"));
        assert_eq!(labels(9002, "node_received_messages_total", 3), "sub");
        labels(9001, "broker_nodes", 2);
        subscriber.kill();
        labels(9001, "broker_evictions_total", 1);
    });
}

#[test]
fn odd_and_idle_clients_do_not_stop_a_scrape_and_a_taken_port_is_named() {
    isolated(|_| {
        let mut subscriber = start("sub --bind ipc:///run/a --metrics 127.0.0.1:0");
        let line = subscriber.wait_for_stderr("serving");
        let address = line.split('/').nth(2).unwrap();
        let _idle = [(); 5].map(|()| TcpStream::connect(address).unwrap());
        for (request, status) in [
            ("GET /metrics?a=b HTTP/1.0\r\n\r\n", "200"),
            ("GET / HTTP/1.1\r\n\r\n", "404"),
            ("POST /metrics HTTP/1.1\r\n\r\n", "405"),
            ("\x16\x03\x01", "400"),
        ] {
            let (mut connection, mut response) =
                (TcpStream::connect(address).unwrap(), String::new());
            connection.write_all(request.as_bytes()).unwrap();
            connection.read_to_string(&mut response).unwrap();
            assert_eq!(response.split(' ').nth(1), Some(status));
        }
        for (place, status, cause) in [(address, 1, "in use"), ("9000", 2, "HOST:PORT")] {
            let finished = start(&format!("sub --bind ipc:///run/b --metrics {place}")).finish();
            assert!(
                finished.status.code() == Some(status) && finished.stderr.contains(cause),
                "{finished:?}"
            );
        }
    });
}

#[test]
fn logs_as_json_have_levels_and_the_fields_of_events() {
    isolated(|_| {
        let _publisher = start("pub --bind tcp://127.0.0.1:5555");
        let finished = start(
            "sub --connect tcp://127.0.0.1:5555 --connect tcp://127.0.0.1:1 --count 1 --timeout 2s -v --log-format json",
        )
        .finish();
        let lines: Vec<Value> =
            finished.stderr.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        let event = |kind: &str| lines.iter().find(|line| line["event"] == kind).unwrap();
        assert_eq!(
            [&event("connected")["level"], &event("connected")["peer"]],
            ["INFO", "127.0.0.1:5555"]
        );
        assert_eq!(event("unavailable")["level"], "WARN");
        let last = lines.last().unwrap();
        assert!(last["level"] == "ERROR" && last["timestamp"].is_string(), "{last}");
    });
}
