//! The draft API, `udp://` and `ws://`, beside libzmq's draft build and against it.

use fanwire_testkit::Host;

use crate::library::assert_same;
use crate::{installed, output, start, succeed};

/// Builds a program against libzmq's draft build, under the name of its source.
fn build(host: &Host, name: &str) {
    let flags =
        "-Wall -Werror -pthread -DZMQ_BUILD_DRAFT_API -I$DRAFT/include -Wl,-rpath,$DRAFT/lib";
    output(host, &format!("gcc {flags} $HERE/{name}.c $DRAFT/lib/libzmq.so -o {name}"));
}

/// Runs each pair of a sender and a receiver, with either of them on Fanwire and the other on libzmq. Each is a socket
/// type and `bind` or `connect`. In the endpoint, `PORT` stands for a free one.
fn exchange(endpoint: &str, pairs: &[(&str, &str)]) {
    installed(|lab| {
        let (host, mut ports) = (lab.local(), 6000..);
        build(&host, "peer");
        let (ours, theirs) = ("fanwire run -- ./peer fanwire", "./peer libzmq");
        for (sender, receiver) in pairs {
            for (sends_on, receives_on) in [(ours, theirs), (theirs, ours)] {
                let endpoint = endpoint.replace("PORT", &ports.next().unwrap().to_string());
                let _sender = start(&host, &format!("exec {sends_on} send {sender} '{endpoint}'"));
                let script = format!("exec {receives_on} receive {receiver} '{endpoint}'");
                assert_eq!(succeed(start(&host, &script)), "21 in order\n", "{script}");
            }
        }
    });
}

const DRAFT_TYPES: [(&str, &str); 7] = [
    ("RADIO bind", "DISH connect"),
    ("RADIO connect", "DISH bind"),
    ("CLIENT connect", "SERVER bind"),
    ("CLIENT bind", "SERVER connect"),
    ("SCATTER bind", "GATHER connect"),
    ("PEER connect", "PEER bind"),
    ("CHANNEL bind", "CHANNEL connect"),
];

#[test]
fn the_draft_types_talk_to_libzmq_on_tcp() {
    exchange("tcp://127.0.0.1:PORT", &DRAFT_TYPES);
}

#[test]
fn the_draft_types_talk_to_libzmq_on_ipc() {
    exchange("ipc:///run/PORT", &DRAFT_TYPES);
}

#[test]
fn the_draft_types_talk_to_libzmq_on_websocket() {
    exchange("ws://127.0.0.1:PORT/path", &DRAFT_TYPES);
}

#[test]
fn the_stable_types_talk_to_libzmq_on_websocket() {
    let pairs = [
        ("PUB bind", "SUB connect"),
        ("XPUB connect", "XSUB bind"),
        ("PUSH bind", "PULL connect"),
        ("REQ connect", "REP bind"),
        ("DEALER connect", "ROUTER bind"),
        ("PAIR bind", "PAIR connect"),
    ];
    exchange("ws://127.0.0.1:PORT/path", &pairs);
}

#[test]
fn datagrams_pass_to_and_from_libzmq() {
    exchange(
        "udp://127.0.0.1:PORT",
        &[("RADIO connect", "DISH bind"), ("DGRAM bind", "DGRAM bind")],
    );
}

#[test]
fn datagrams_pass_to_and_from_libzmq_in_a_group() {
    exchange("udp://239.192.1.1:PORT", &[("RADIO connect", "DISH bind")]);
}

#[test]
fn the_draft_calls_behave_alike() {
    installed(|lab| {
        build(&lab.local(), "draft");
        let [theirs, ours] = ["./draft libzmq", "fanwire run -- ./draft fanwire"]
            .map(|run| output(&lab.local(), run));
        assert_same(&theirs, &ours, 50);
    });
}
