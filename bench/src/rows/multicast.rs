//! Plain sockets on a multicast group.

use super::Row;
use crate::metric::Metric::*;
use crate::target::Baseline::Named;
use crate::target::Target::{Reach, Times, Variant};
use crate::workload::{Link, Pattern::*, Transport::Epgm, Workload};

pub const ROWS: &[Row] = &[
    Row {
        name: "epgm-64b",
        title: "epgm, 64 B, GSO split at the sender",
        subject: "fanwire",
        workload: Workload::new(Stream, Epgm, 64),
        figures: &[(Rate, &[Times(3.0, Named("libzmq")), Times(1.8, Named("aeron"))])],
    },
    Row {
        name: "epgm-512b",
        title: "epgm, 512 B, GSO split at the sender",
        subject: "fanwire",
        workload: Workload::new(Stream, Epgm, 512),
        figures: &[
            (
                Rate,
                &[
                    Times(3.0, Named("libzmq")),
                    Times(2.5, Named("aeron")),
                    Variant("encrypted", 0.5, "fanwire"),
                ],
            ),
            (Bandwidth, &[]),
        ],
    },
    Row {
        name: "epgm-four-64b",
        title: "epgm, 64 B, 4 subscribers",
        subject: "fanwire",
        workload: Workload { subscribers: 4, ..Workload::new(Stream, Epgm, 64) },
        figures: &[(Rate, &[Times(3.0, Named("libzmq")), Times(1.3, Named("aeron"))])],
    },
    Row {
        name: "epgm-four-512b",
        title: "epgm, 512 B, 4 subscribers",
        subject: "fanwire",
        workload: Workload { subscribers: 4, ..Workload::new(Stream, Epgm, 512) },
        figures: &[(Rate, &[Times(3.0, Named("libzmq")), Times(2.0, Named("aeron"))])],
    },
    Row {
        name: "epgm-link",
        title: "epgm, 512 B, on a 100 Mbit/s link",
        subject: "fanwire",
        workload: Workload { link: Link::Narrow, ..Workload::new(Stream, Epgm, 512) },
        figures: &[(LinkShare, &[Reach(80.0)])],
    },
    Row {
        name: "epgm-link-far-cubic",
        title: "epgm, 512 B, on a 100 Mbit/s link beside TCP with CUBIC from behind a router",
        subject: "fanwire",
        workload: Workload { link: Link::BesideFarCubic, ..Workload::new(Stream, Epgm, 512) },
        figures: &[(LinkShare, &[]), (TcpShare, &[Reach(25.0)])],
    },
    Row {
        name: "epgm-link-cubic",
        title: "epgm, 512 B, on a 100 Mbit/s link beside TCP with CUBIC",
        subject: "fanwire",
        workload: Workload { link: Link::BesideCubic, ..Workload::new(Stream, Epgm, 512) },
        figures: &[(LinkShare, &[]), (TcpShare, &[Reach(25.0)])],
    },
    Row {
        name: "epgm-link-bbr",
        title: "epgm, 512 B, on a 100 Mbit/s link beside TCP with BBR",
        subject: "fanwire",
        workload: Workload { link: Link::BesideBbr, ..Workload::new(Stream, Epgm, 512) },
        figures: &[(LinkShare, &[]), (TcpShare, &[Reach(25.0)])],
    },
    Row {
        name: "epgm-loss-1",
        title: "epgm one way, 64 B, 10,000 msg/s, 1% loss in both directions",
        subject: "fanwire",
        workload: Workload { loss_per_mille: 10, ..Workload::new(Paced, Epgm, 64) },
        figures: &[(P50, &[]), (P99, &[Times(0.01, Named("libzmq")), Times(0.02, Named("aeron"))])],
    },
    Row {
        name: "epgm-loss-5",
        title: "epgm one way, 64 B, 10,000 msg/s, 5% loss in both directions",
        subject: "fanwire",
        workload: Workload { loss_per_mille: 50, ..Workload::new(Paced, Epgm, 64) },
        figures: &[
            (P50, &[]),
            (P99, &[Times(0.005, Named("libzmq")), Times(0.02, Named("aeron"))]),
        ],
    },
    Row {
        name: "epgm-spinning-1",
        title: "epgm one way, spinning, 64 B, 10,000 msg/s, 1% loss in both directions",
        subject: "spinning",
        workload: Workload { loss_per_mille: 10, spins: true, ..Workload::new(Paced, Epgm, 64) },
        figures: &[
            (P50, &[Times(1.0, Named("aeron-tuned"))]),
            (P99, &[Times(1.0, Named("aeron-tuned"))]),
        ],
    },
    Row {
        name: "epgm-spinning-5",
        title: "epgm one way, spinning, 64 B, 10,000 msg/s, 5% loss in both directions",
        subject: "spinning",
        workload: Workload { loss_per_mille: 50, spins: true, ..Workload::new(Paced, Epgm, 64) },
        figures: &[(P50, &[]), (P99, &[Times(1.0, Named("aeron-tuned"))])],
    },
];
