//! Plain sockets from C and from Python.

use super::Row;
use crate::metric::Metric::*;
use crate::target::Baseline::{BetterPeer, Named};
use crate::target::Target::Times;
use crate::workload::{CSockets, Style, Workload};

pub const ROWS: &[Row] = &[
    Row {
        name: "program-publish",
        title: "A C program, PUB to SUB over TCP, 64 B",
        subject: "fanwire-c",
        workload: Workload::in_c(CSockets::Publish, 64),
        figures: &[(Rate, &[Times(5.0, BetterPeer)])],
    },
    Row {
        name: "program-pipeline",
        title: "A C program, PUSH to PULL over TCP, 64 B",
        subject: "fanwire-c",
        workload: Workload::in_c(CSockets::Pipeline, 64),
        figures: &[(Rate, &[Times(3.0, BetterPeer)])],
    },
    Row {
        name: "program-request",
        title: "A C program, REQ to REP and back over TCP, 64 B",
        subject: "fanwire-c",
        workload: Workload::in_c(CSockets::Request, 64),
        figures: &[(P50, &[Times(0.5, BetterPeer)]), (P99, &[])],
    },
    Row {
        name: "program-curve",
        title: "A C program, PUB to SUB with CURVE, 512 B",
        subject: "fanwire-c",
        workload: Workload::in_c(CSockets::Curve, 512),
        figures: &[(Rate, &[Times(1.5, BetterPeer)])],
    },
    Row {
        name: "program-radio",
        title: "A C program, RADIO to DISH over TCP, 64 B",
        subject: "fanwire-c",
        workload: Workload::in_c(CSockets::Radio, 64),
        figures: &[(Rate, &[Times(3.0, BetterPeer)])],
    },
    Row {
        name: "program-udp",
        title: "A C program, RADIO to DISH over UDP, 64 B",
        subject: "fanwire-c",
        workload: Workload::in_c(CSockets::Udp, 64),
        figures: &[(Rate, &[Times(3.0, BetterPeer)])],
    },
    Row {
        name: "program-websocket",
        title: "A C program, PUB to SUB over WebSocket, 64 B",
        subject: "fanwire-c",
        workload: Workload::in_c(CSockets::WebSocket, 64),
        figures: &[(Rate, &[Times(3.0, BetterPeer)])],
    },
    Row {
        name: "program-poller",
        title: "A C program, a round trip through a poller of 1,000 sockets, 64 B",
        subject: "fanwire-c",
        workload: Workload::in_c(CSockets::Poller, 64),
        figures: &[(P50, &[Times(1.0, BetterPeer)]), (P99, &[])],
    },
    Row {
        name: "program-shared-poller",
        title: "A C program, a round trip through a poller of 1,000 thread-safe sockets, 64 B",
        subject: "fanwire-c",
        workload: Workload::in_c(CSockets::SharedPoller, 64),
        figures: &[(P50, &[Times(1.0, BetterPeer)]), (P99, &[])],
    },
    Row {
        name: "python-calls",
        title: "Python, one call a message, 64 B",
        subject: "fanwire-py",
        workload: Workload::in_python(Style::Calls),
        figures: &[(Rate, &[Times(4.0, Named("pyzmq"))])],
    },
    Row {
        name: "python-batches",
        title: "Python, in batches, 64 B",
        subject: "fanwire-py",
        workload: Workload::in_python(Style::Batches),
        figures: &[(Rate, &[Times(10.0, Named("pyzmq"))])],
    },
    Row {
        name: "python-asyncio",
        title: "Python under asyncio, 64 B",
        subject: "fanwire-py",
        workload: Workload::in_python(Style::Asyncio),
        figures: &[(Rate, &[Times(3.0, Named("pyzmq"))])],
    },
    Row {
        name: "python-echo",
        title: "Python, a round trip, 64 B",
        subject: "fanwire-py",
        workload: Workload::in_python(Style::Echo),
        figures: &[(P50, &[Times(0.6, Named("pyzmq"))]), (P99, &[])],
    },
];
