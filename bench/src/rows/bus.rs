//! Requests, workers and patterns.

use super::Row;
use crate::contenders::bus::node::NAME;
use crate::metric::Metric::*;
use crate::target::Baseline::{BetterPeer, Named};
use crate::target::Target::Times;
use crate::worker::patterns::{PATTERNS, PREFIXES};
use crate::workload::{Pattern, Service, Transport::Tcp, Workload};

const fn service(service: Service) -> Workload {
    Workload::new(Pattern::Bus(service), Tcp, 64)
}

pub const ROWS: &[Row] = &[
    Row {
        name: "bus-round-trip",
        title: "A request and its reply, 64 B",
        subject: NAME,
        workload: service(Service::RoundTrip),
        figures: &[(P50, &[Times(0.5, BetterPeer)]), (P99, &[])],
    },
    Row {
        name: "bus-pipelined",
        title: "Requests with 1,000 under way, 64 B",
        subject: NAME,
        workload: service(Service::Pipelined),
        figures: &[(Rate, &[Times(3.0, BetterPeer)])],
    },
    Row {
        name: "bus-workers",
        title: "A group of four workers, 64 B",
        subject: NAME,
        workload: Workload { subscribers: 4, ..service(Service::Workers) },
        figures: &[(Jobs, &[Times(3.0, BetterPeer)])],
    },
    Row {
        name: "bus-patterns",
        title: "1,000 patterns that match half of 10,000 topics, 64 B",
        subject: PATTERNS,
        workload: service(Service::Patterns),
        figures: &[
            (Rate, &[Times(0.5, Named(PREFIXES))]),
            (Subscribed, &[Times(2.0, Named(PREFIXES))]),
        ],
    },
];
