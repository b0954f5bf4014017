//! The workloads, the figures shown for each, and Fanwire's targets.

use crate::contenders::TENTH;
use crate::metric::Metric::{self, *};
use crate::target::Baseline::{BetterPeer, Named};
use crate::target::Target::{self, Below, Keeps, Reach, Times};
use crate::topics;
use crate::workload::{CSockets, Link, Pattern::*, Style, Transport::*, Workload};

/// One table of the output.
pub struct Row {
    /// What `--only` matches.
    pub name: &'static str,
    /// The table's heading.
    pub title: &'static str,
    /// The traffic.
    pub workload: Workload,
    /// The metrics to show, each with its targets.
    pub figures: &'static [(Metric, &'static [Target])],
}

impl Row {
    /// Its figures, and for a stream at full speed what that costs.
    pub fn shown(&self) -> impl Iterator<Item = (Metric, &'static [Target])> {
        let Workload { link, pattern, transport, brokered, .. } = self.workload;
        // A process in the middle, or both ends in one, would not be counted right.
        let is_costed =
            link == Link::Open && pattern != Proxied && transport != Inproc && !brokered;
        let is_new =
            move |cost: &Metric| is_costed && self.figures.iter().all(|(metric, _)| metric != cost);
        let costs = [CpuEach, PublisherMemory, SubscriberMemory].into_iter().filter(is_new);
        self.figures.iter().copied().chain(costs.map(|cost| (cost, &[][..])))
    }
}

const KIB: usize = 1024;

/// Every row, in the order they run.
pub const ROWS: &[Row] = &[
    Row {
        name: "tcp-64b",
        title: "TCP, 64 B, 1 subscriber",
        workload: Workload::new(Stream, Tcp, 64),
        figures: &[
            (
                Rate,
                &[
                    Times(7.0, BetterPeer),
                    Times(0.5, Named("raw")),
                    Keeps("node", 0.5),
                    Keeps("scraped", 0.97),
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
        workload: Workload { subscribers: 10, ..Workload::new(Stream, Tcp, 64) },
        figures: &[(Rate, &[Times(7.0, BetterPeer), Times(0.5, Named("raw"))])],
    },
    Row {
        name: "tcp-512b",
        title: "TCP, 512 B",
        workload: Workload::new(Stream, Tcp, 512),
        figures: &[(Rate, &[Times(2.0, BetterPeer), Times(0.8, Named("raw"))]), (Bandwidth, &[])],
    },
    Row {
        name: "tcp-8kib",
        title: "TCP, 8 KiB",
        workload: Workload::new(Stream, Tcp, 8 * KIB),
        figures: &[(Bandwidth, &[Times(1.0, BetterPeer), Times(0.8, Named("raw"))])],
    },
    Row {
        name: "tcp-256kib",
        title: "TCP, 256 KiB",
        workload: Workload::new(Stream, Tcp, 256 * KIB),
        figures: &[(Bandwidth, &[Times(1.0, BetterPeer), Times(0.8, Named("raw"))])],
    },
    Row {
        name: "subscriptions",
        title: "TCP, 100,000 subscriptions, half of the messages matching",
        workload: Workload {
            prefixes: 100_000,
            ..Workload::new(Filtered, Tcp, topics::MESSAGE_SIZE)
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
        workload: Workload {
            prefixes: 1_000_000,
            ..Workload::new(Filtered, Tcp, topics::MESSAGE_SIZE)
        },
        figures: &[(Rate, &[Times(1.0, Named("libzmq"))]), (CpuEach, &[Times(2.0, Named(TENTH))])],
    },
    Row {
        name: "thousand-subscribers",
        title: "TCP, 64 B, 1,000 subscribers",
        workload: Workload { sockets: 1000, ..Workload::new(Stream, Tcp, 64) },
        figures: &[
            (Deliveries, &[Times(1.0, Named("libzmq"))]),
            (CpuEach, &[Times(2.0, Named(TENTH))]),
        ],
    },
    Row {
        name: "round-trip",
        title: "TCP round trip, 64 B",
        workload: Workload::new(RoundTrip, Tcp, 64),
        figures: &[
            (P50, &[Times(0.7, Named("omq")), Times(1.2, Named("raw"))]),
            (P99, &[Times(0.7, Named("omq"))]),
        ],
    },
    Row {
        name: "tcp-spinning",
        title: "TCP round trip, spinning, 64 B",
        workload: Workload { spins: true, ..Workload::new(RoundTrip, Tcp, 64) },
        figures: &[(P50, &[Times(1.2, Named("raw"))]), (P99, &[])],
    },
    Row {
        name: "burst",
        title: "TCP, 64 B, the last message of a burst of ten",
        workload: Workload::new(Burst, Tcp, 64),
        figures: &[(P50, &[Times(1.0, Named("libzmq"))]), (P99, &[])],
    },
    Row {
        name: "shm-64b",
        title: "Shared memory, 64 B, 1 subscriber",
        workload: Workload::new(Stream, Shm, 64),
        figures: &[(Rate, &[Times(1.3, Named("aeron"))])],
    },
    Row {
        name: "shm-fan-out",
        title: "Shared memory, 64 B, 10 subscribers",
        workload: Workload { subscribers: 10, ..Workload::new(Stream, Shm, 64) },
        figures: &[(Rate, &[])],
    },
    Row {
        name: "shm-spinning",
        title: "Shared memory round trip, spinning, 64 B",
        workload: Workload { spins: true, ..Workload::new(RoundTrip, Shm, 64) },
        figures: &[(P50, &[Times(1.0, Named("aeron"))]), (P99, &[])],
    },
    Row {
        name: "ipc",
        title: "ipc, 64 B",
        workload: Workload::new(Stream, Ipc, 64),
        figures: &[(Rate, &[Times(4.0, Named("libzmq"))])],
    },
    Row {
        name: "inproc",
        title: "inproc, 64 B",
        workload: Workload::new(Stream, Inproc, 64),
        figures: &[(Rate, &[Times(4.0, Named("libzmq"))])],
    },
    Row {
        name: "proxy",
        title: "TCP through a proxy, 64 B",
        workload: Workload::new(Proxied, Tcp, 64),
        figures: &[(Rate, &[Times(4.0, Named("libzmq"))])],
    },
    Row {
        name: "epgm-64b",
        title: "epgm, 64 B, GSO split at the sender",
        workload: Workload::new(Stream, Epgm, 64),
        figures: &[(Rate, &[Times(3.0, Named("libzmq")), Times(1.8, Named("aeron"))])],
    },
    Row {
        name: "epgm-512b",
        title: "epgm, 512 B, GSO split at the sender",
        workload: Workload::new(Stream, Epgm, 512),
        figures: &[
            (
                Rate,
                &[Times(3.0, Named("libzmq")), Times(1.8, Named("aeron")), Keeps("encrypted", 0.5)],
            ),
            (Bandwidth, &[]),
        ],
    },
    Row {
        name: "epgm-four-64b",
        title: "epgm, 64 B, 4 subscribers",
        workload: Workload { subscribers: 4, ..Workload::new(Stream, Epgm, 64) },
        figures: &[(Rate, &[Times(3.0, Named("libzmq")), Times(1.3, Named("aeron"))])],
    },
    Row {
        name: "epgm-four-512b",
        title: "epgm, 512 B, 4 subscribers",
        workload: Workload { subscribers: 4, ..Workload::new(Stream, Epgm, 512) },
        figures: &[(Rate, &[Times(3.0, Named("libzmq")), Times(1.3, Named("aeron"))])],
    },
    Row {
        name: "epgm-link",
        title: "epgm, 512 B, on a 100 Mbit/s link",
        workload: Workload { link: Link::Narrow, ..Workload::new(Stream, Epgm, 512) },
        figures: &[(LinkShare, &[Reach(80.0)])],
    },
    Row {
        name: "epgm-link-far-cubic",
        title: "epgm, 512 B, on a 100 Mbit/s link beside TCP with CUBIC from behind a router",
        workload: Workload { link: Link::BesideFarCubic, ..Workload::new(Stream, Epgm, 512) },
        figures: &[(LinkShare, &[]), (TcpShare, &[Reach(25.0)])],
    },
    Row {
        name: "epgm-link-cubic",
        title: "epgm, 512 B, on a 100 Mbit/s link beside TCP with CUBIC",
        workload: Workload { link: Link::BesideCubic, ..Workload::new(Stream, Epgm, 512) },
        figures: &[(LinkShare, &[]), (TcpShare, &[Reach(25.0)])],
    },
    Row {
        name: "epgm-link-bbr",
        title: "epgm, 512 B, on a 100 Mbit/s link beside TCP with BBR",
        workload: Workload { link: Link::BesideBbr, ..Workload::new(Stream, Epgm, 512) },
        figures: &[(LinkShare, &[]), (TcpShare, &[Reach(25.0)])],
    },
    Row {
        name: "epgm-loss-1",
        title: "epgm one way, 64 B, 10,000 msg/s, 1% loss in both directions",
        workload: Workload { loss_per_mille: 10, ..Workload::new(Paced, Epgm, 64) },
        figures: &[(P50, &[]), (P99, &[Times(0.01, Named("libzmq")), Times(0.02, Named("aeron"))])],
    },
    Row {
        name: "epgm-loss-5",
        title: "epgm one way, 64 B, 10,000 msg/s, 5% loss in both directions",
        workload: Workload { loss_per_mille: 50, ..Workload::new(Paced, Epgm, 64) },
        figures: &[
            (P50, &[]),
            (P99, &[Times(0.005, Named("libzmq")), Times(0.02, Named("aeron"))]),
        ],
    },
    Row {
        name: "epgm-spinning-1",
        title: "epgm one way, spinning, 64 B, 10,000 msg/s, 1% loss in both directions",
        workload: Workload { loss_per_mille: 10, spins: true, ..Workload::new(Paced, Epgm, 64) },
        figures: &[(P50, &[]), (P99, &[Times(1.0, Named("aeron-tuned"))])],
    },
    Row {
        name: "epgm-spinning-5",
        title: "epgm one way, spinning, 64 B, 10,000 msg/s, 5% loss in both directions",
        workload: Workload { loss_per_mille: 50, spins: true, ..Workload::new(Paced, Epgm, 64) },
        figures: &[(P50, &[]), (P99, &[Times(1.0, Named("aeron-tuned"))])],
    },
    Row {
        name: "program-publish",
        title: "A C program, PUB to SUB over TCP, 64 B",
        workload: Workload::in_c(CSockets::Publish, 64),
        figures: &[(Rate, &[Times(3.0, BetterPeer)])],
    },
    Row {
        name: "program-pipeline",
        title: "A C program, PUSH to PULL over TCP, 64 B",
        workload: Workload::in_c(CSockets::Pipeline, 64),
        figures: &[(Rate, &[Times(3.0, BetterPeer)])],
    },
    Row {
        name: "program-request",
        title: "A C program, REQ to REP and back over TCP, 64 B",
        workload: Workload::in_c(CSockets::Request, 64),
        figures: &[(P50, &[Times(0.5, BetterPeer)]), (P99, &[])],
    },
    Row {
        name: "program-curve",
        title: "A C program, PUB to SUB with CURVE, 512 B",
        workload: Workload::in_c(CSockets::Curve, 512),
        figures: &[(Rate, &[Times(1.0, BetterPeer)])],
    },
    Row {
        name: "python-calls",
        title: "Python, one call a message, 64 B",
        workload: Workload::in_python(Style::Calls),
        figures: &[(Rate, &[Times(4.0, Named("pyzmq"))])],
    },
    Row {
        name: "python-batches",
        title: "Python, in batches, 64 B",
        workload: Workload::in_python(Style::Batches),
        figures: &[(Rate, &[Times(10.0, Named("pyzmq"))])],
    },
    Row {
        name: "python-asyncio",
        title: "Python under asyncio, 64 B",
        workload: Workload::in_python(Style::Asyncio),
        figures: &[(Rate, &[Times(3.0, Named("pyzmq"))])],
    },
    Row {
        name: "python-echo",
        title: "Python, a round trip, 64 B",
        workload: Workload::in_python(Style::Echo),
        figures: &[(P50, &[Times(0.6, Named("pyzmq"))]), (P99, &[])],
    },
    Row {
        name: "idle",
        title: "TCP, a connected idle pair",
        workload: Workload::new(Idle, Tcp, 64),
        figures: &[(Cpu, &[Below(0.1)])],
    },
    Row {
        name: "mesh-life",
        title: "Fifty nodes, each publishing one topic and subscribing to three",
        workload: Workload::new(Cluster, Tcp, 0),
        figures: &[
            (Converged, &[Below(2000.0)]),
            (Welcomed, &[Below(250.0)]),
            (Noticed, &[Below(5000.0)]),
            (IdleTraffic, &[Below(2.0)]),
            (NodeMemory, &[Below(16.0)]),
        ],
    },
    Row {
        name: "mesh-loss",
        title: "Fifty nodes at 5% loss, with every core busy",
        workload: Workload { loss_per_mille: 50, ..Workload::new(Hardship, Tcp, 0) },
        figures: &[(FalseDepartures, &[Below(1.0)])],
    },
    Row {
        name: "broker-64b",
        title: "Nodes through a broker, beside zmq_proxy, 64 B",
        workload: Workload::brokered(Stream),
        figures: &[(Rate, &[Times(3.0, Named("libzmq"))])],
    },
    Row {
        name: "broker-round-trip",
        title: "A round trip through a broker, beside zmq_proxy, 64 B",
        workload: Workload::brokered(RoundTrip),
        figures: &[(AddedLatency, &[Times(0.5, Named("libzmq"))]), (P50, &[]), (P99, &[])],
    },
    Row {
        name: "broker-outages",
        title: "Ninety publishers and one subscriber at three brokers",
        workload: Workload::brokered(Outages),
        figures: &[
            (Imbalance, &[Below(1.5)]),
            (PauseAtDeath, &[Below(1000.0)]),
            (PauseAtFreeze, &[Below(5000.0)]),
        ],
    },
    Row {
        name: "broker-crowd",
        title: "Two thousand idle nodes at one broker, each with a topic and a subscription",
        workload: Workload::brokered(Crowd),
        figures: &[
            (BrokerMemory, &[Below(128.0)]),
            (BrokerCpu, &[]),
            (FalseDepartures, &[Below(1.0)]),
        ],
    },
];
