//! The rows of a mesh of fifty nodes, and of nodes at brokers.

use super::Row;
use crate::metric::Metric::*;
use crate::target::Baseline::Named;
use crate::target::Target::{Below, Times};
use crate::workload::{Pattern::*, Transport::Tcp, Workload};

pub const ROWS: &[Row] = &[
    Row {
        name: "mesh-life",
        title: "Fifty nodes, each publishing one topic and subscribing to three",
        subject: "fanwire",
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
        subject: "fanwire",
        workload: Workload { loss_per_mille: 50, ..Workload::new(ClusterUnderLoss, Tcp, 0) },
        figures: &[(FalseDepartures, &[Below(1.0)])],
    },
    Row {
        name: "broker-64b",
        title: "Nodes through a broker, beside zmq_proxy, 64 B",
        subject: "broker",
        workload: Workload::brokered(Stream),
        figures: &[(Rate, &[Times(3.0, Named("libzmq"))])],
    },
    Row {
        name: "broker-round-trip",
        title: "A round trip through a broker, beside zmq_proxy, 64 B",
        subject: "broker",
        workload: Workload::brokered(RoundTrip),
        figures: &[(AddedLatency, &[Times(0.5, Named("libzmq"))]), (P50, &[]), (P99, &[])],
    },
    Row {
        name: "broker-outages",
        title: "Ninety publishers and one subscriber at three brokers",
        subject: "broker",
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
        subject: "broker",
        workload: Workload::brokered(IdleNodes),
        figures: &[
            (BrokerMemory, &[Below(128.0)]),
            (BrokerCpu, &[]),
            (FalseDepartures, &[Below(1.0)]),
        ],
    },
];
