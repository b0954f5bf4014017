//! Plain sockets on TCP, ipc, inproc and shared memory.

use super::Row;
use crate::contenders::TENTH;
use crate::metric::Metric::*;
use crate::prefixes;
use crate::target::Baseline::{BetterPeer, Named};
use crate::target::Target::{Below, Times, Variant};
use crate::workload::{Pattern::*, Transport::*, Workload};

const KIB: usize = 1024;

pub const ROWS: &[Row] = &[
    Row {
        name: "tcp-64b",
        title: "TCP, 64 B, 1 subscriber",
        subject: "fanwire",
        workload: Workload::new(Stream, Tcp, 64),
        figures: &[
            (
                Rate,
                &[
                    Times(7.0, BetterPeer),
                    Times(0.5, Named("raw")),
                    Variant("node", 0.5, "fanwire"),
                    Variant("scraped", 0.97, "fanwire"),
                    Variant("tokio", 0.8, "fanwire"),
                ],
            ),
            (PublisherMemory, &[Below(32.0)]),
            (SubscriberMemory, &[Below(32.0)]),
            // A buffer that many messages share may be allocated; one for each may not.
            (Allocations, &[Below(0.01)]),
        ],
    },
    Row {
        name: "fan-out",
        title: "TCP, 64 B, 10 subscribers",
        subject: "fanwire",
        workload: Workload { subscribers: 10, ..Workload::new(Stream, Tcp, 64) },
        figures: &[(Rate, &[Times(7.0, BetterPeer), Times(0.5, Named("raw"))])],
    },
    Row {
        name: "tcp-512b",
        title: "TCP, 512 B",
        subject: "fanwire",
        workload: Workload::new(Stream, Tcp, 512),
        figures: &[(Rate, &[Times(2.0, BetterPeer), Times(0.8, Named("raw"))]), (Bandwidth, &[])],
    },
    Row {
        name: "tcp-8kib",
        title: "TCP, 8 KiB",
        subject: "fanwire",
        workload: Workload::new(Stream, Tcp, 8 * KIB),
        figures: &[(Bandwidth, &[Times(1.0, BetterPeer), Times(0.8, Named("raw"))])],
    },
    Row {
        name: "tcp-256kib",
        title: "TCP, 256 KiB",
        subject: "fanwire",
        workload: Workload::new(Stream, Tcp, 256 * KIB),
        figures: &[(Bandwidth, &[Times(1.0, BetterPeer), Times(0.8, Named("raw"))])],
    },
    Row {
        name: "subscriptions",
        title: "TCP, 100,000 subscriptions, half of the messages matching",
        subject: "fanwire",
        workload: Workload {
            prefixes: 100_000,
            ..Workload::new(Filtered, Tcp, prefixes::MESSAGE_SIZE)
        },
        figures: &[
            (Rate, &[Times(3.0, BetterPeer)]),
            (PublisherMemory, &[Times(1.0, Named("libzmq"))]),
            (SubscriberMemory, &[Times(1.0, Named("libzmq"))]),
        ],
    },
    Row {
        name: "million-prefixes",
        title: "TCP, 1,000,000 subscriptions, half of the messages matching",
        subject: "fanwire",
        workload: Workload {
            prefixes: 1_000_000,
            ..Workload::new(Filtered, Tcp, prefixes::MESSAGE_SIZE)
        },
        figures: &[(Rate, &[Times(1.0, Named("libzmq"))]), (CpuEach, &[Times(2.0, Named(TENTH))])],
    },
    Row {
        name: "thousand-subscribers",
        title: "TCP, 64 B, 1,000 subscribers",
        subject: "fanwire",
        workload: Workload { sockets: 1000, ..Workload::new(Stream, Tcp, 64) },
        figures: &[
            (Deliveries, &[Times(1.0, Named("libzmq"))]),
            (CpuEach, &[Times(2.0, Named(TENTH))]),
        ],
    },
    Row {
        name: "round-trip",
        title: "TCP round trip, 64 B",
        subject: "fanwire",
        workload: Workload::new(RoundTrip, Tcp, 64),
        figures: &[
            (
                P50,
                &[
                    Times(0.7, Named("omq")),
                    Times(1.2, Named("raw")),
                    Variant("tokio", 1.25, "fanwire"),
                    Variant("node", 1.3, "fanwire"),
                ],
            ),
            (P99, &[Times(0.7, Named("omq"))]),
        ],
    },
    Row {
        name: "tcp-spinning",
        title: "TCP round trip, spinning, 64 B",
        subject: "spinning",
        workload: Workload { spins: true, ..Workload::new(RoundTrip, Tcp, 64) },
        figures: &[(P50, &[Times(1.2, Named("raw"))]), (P99, &[])],
    },
    Row {
        name: "burst",
        title: "TCP, 64 B, the last message of a burst of ten",
        subject: "fanwire",
        workload: Workload::new(Burst, Tcp, 64),
        figures: &[(P50, &[Times(1.0, Named("libzmq"))]), (P99, &[])],
    },
    Row {
        name: "shm-64b",
        title: "Shared memory, 64 B, 1 subscriber",
        subject: "fanwire",
        workload: Workload::new(Stream, Shm, 64),
        figures: &[(Rate, &[Times(1.3, Named("aeron"))])],
    },
    Row {
        name: "shm-fan-out",
        title: "Shared memory, 64 B, 10 subscribers",
        subject: "fanwire",
        workload: Workload { subscribers: 10, ..Workload::new(Stream, Shm, 64) },
        figures: &[(Rate, &[Times(1.2, Named("aeron"))])],
    },
    Row {
        name: "shm-spinning",
        title: "Shared memory round trip, spinning, 64 B",
        subject: "spinning",
        workload: Workload { spins: true, ..Workload::new(RoundTrip, Shm, 64) },
        figures: &[(P50, &[Times(0.8, Named("iceoryx2")), Times(1.0, Named("aeron"))]), (P99, &[])],
    },
    Row {
        name: "ipc",
        title: "ipc, 64 B",
        subject: "fanwire",
        workload: Workload::new(Stream, Ipc, 64),
        figures: &[(Rate, &[Times(4.0, Named("libzmq"))])],
    },
    Row {
        name: "inproc",
        title: "inproc, 64 B",
        subject: "fanwire",
        workload: Workload::new(Stream, Inproc, 64),
        figures: &[(Rate, &[Times(4.0, Named("libzmq"))])],
    },
    Row {
        name: "proxy",
        title: "TCP through a proxy, 64 B",
        subject: "fanwire",
        workload: Workload::new(Proxied, Tcp, 64),
        figures: &[(Rate, &[Times(4.0, Named("libzmq"))])],
    },
    Row {
        name: "idle",
        title: "TCP, a connected idle pair",
        subject: "fanwire",
        workload: Workload::new(Idle, Tcp, 64),
        figures: &[(Cpu, &[Below(0.1)])],
    },
];
