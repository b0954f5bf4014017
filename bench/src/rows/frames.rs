//! Large frames. Each sender copies the whole frame unless it borrows, and each receiver reads only its number.

use super::Row;
use crate::contenders::FIRST_SUBSCRIBER;
use crate::metric::Metric::*;
use crate::target::Baseline::Named;
use crate::target::Target::{Times, Variant};
use crate::workload::{Pattern::*, Program, Style, Transport::*, Workload};

const MB: usize = 1_000_000;

const fn on_one_host(name: &'static str, title: &'static str, size: usize) -> Row {
    Row {
        name,
        title,
        subject: "fanwire",
        workload: Workload::new(Stream, Shm, size),
        figures: &[(Bandwidth, &[])],
    }
}

pub const ROWS: &[Row] = &[
    on_one_host("frames-64kb", "Shared memory, 64 KB", 64_000),
    on_one_host("frames-256kb", "Shared memory, 256 KB", 256_000),
    on_one_host("frames-1mb", "Shared memory, 1 MB", MB),
    Row {
        figures: &[(Bandwidth, &[Times(0.9, Named("iceoryx2")), Variant("node", 0.8, "iceoryx2")])],
        ..on_one_host("frames-4mb", "Shared memory, 4 MB", 4 * MB)
    },
    on_one_host("frames-32mb", "Shared memory, 32 MB", 32 * MB),
    Row {
        name: "frames-to-four",
        title: "Shared memory, 4 MB, 4 subscribers",
        subject: "fanwire",
        workload: Workload { subscribers: 4, ..Workload::new(Stream, Shm, 4 * MB) },
        figures: &[(PublisherCpu, &[Times(1.3, Named(FIRST_SUBSCRIBER))]), (Bandwidth, &[])],
    },
    Row {
        name: "frames-borrowed",
        title: "Shared memory round trip, spinning, 4 MB in a borrowed buffer",
        subject: "spinning",
        workload: Workload { spins: true, borrows: true, ..Workload::new(RoundTrip, Shm, 4 * MB) },
        figures: &[(P50, &[Times(1.0, Named("iceoryx2"))]), (P99, &[])],
    },
    Row {
        name: "frames-tcp",
        title: "TCP, 4 MB",
        subject: "node",
        workload: Workload::new(Stream, Tcp, 4 * MB),
        figures: &[(Bandwidth, &[Times(1.1, Named("libzmq"))])],
    },
    Row {
        name: "frames-broker",
        title: "Nodes through a broker, beside zmq_proxy, 4 MB",
        subject: "broker",
        workload: Workload { size: 4 * MB, ..Workload::brokered(Stream) },
        figures: &[(Bandwidth, &[Times(1.1, Named("libzmq"))])],
    },
    Row {
        name: "frames-round-trip",
        title: "TCP round trip, 4 MB",
        subject: "fanwire",
        workload: Workload::new(RoundTrip, Tcp, 4 * MB),
        figures: &[(P50, &[Times(1.0, Named("libzmq"))]), (P99, &[])],
    },
    Row {
        name: "frames-numpy",
        title: "Python, NumPy frames of 4 MB on one host",
        subject: "fanwire-py",
        workload: Workload {
            program: Some(Program::Python(Style::Frames)),
            ..Workload::new(Stream, Shm, 4 * MB)
        },
        figures: &[(Bandwidth, &[Times(5.0, Named("pyzmq"))])],
    },
];
