//! Nodes that publish on many topics by name. The first rows vary one thing each, and the rest are a market feed.

use super::Row;
use crate::contenders::{ONE_SUBSCRIBER, ONE_TOPIC};
use crate::metric::Metric::*;
use crate::target::Baseline::{BetterPeer, Named};
use crate::target::Target::{Below, Reach, Times};
use crate::workload::{Pattern::Feed, Program, Style, Topics, Transport::*, Workload};

const MANY: Topics = Topics::in_turn(2000);
/// With a mean size of 170 B, the market's values have from 40 to 300 B.
const MARKET: Topics = Topics { shares: 10, size_spread: 130, ..MANY };
const ZIPF_MARKET: Topics = Topics { is_zipf: true, ..MARKET };

const fn small_values(topics: Topics) -> Workload {
    Workload::new(Feed(topics), Tcp, 64)
}

const fn market(topics: Topics) -> Workload {
    Workload { subscribers: 10, ..Workload::new(Feed(topics), Tcp, 170) }
}

pub const ROWS: &[Row] = &[
    Row {
        name: "topics-two",
        title: "2 topics in turn, 64 B",
        subject: "node",
        workload: small_values(Topics::in_turn(2)),
        figures: &[(Rate, &[Times(0.7, Named(ONE_TOPIC))])],
    },
    Row {
        name: "topics-2000",
        title: "2,000 topics in turn, 64 B",
        subject: "node",
        workload: small_values(MANY),
        figures: &[(Rate, &[Times(6.0, Named("libzmq"))]), (Allocations, &[Below(0.01)])],
    },
    Row {
        name: "topics-named",
        title: "2,000 topics in turn, with a subscription for each, 64 B",
        subject: "fanwire",
        workload: small_values(Topics { is_named: true, ..MANY }),
        figures: &[(Rate, &[Times(8.0, Named("libzmq"))])],
    },
    Row {
        name: "topics-50000",
        title: "50,000 topics in turn, 64 B",
        subject: "node",
        workload: small_values(Topics::in_turn(50_000)),
        figures: &[
            (Rate, &[Times(5.0, Named("libzmq"))]),
            (PublisherMemory, &[Below(64.0)]),
            (SubscriberMemory, &[Below(32.0)]),
        ],
    },
    Row {
        name: "topics-to-ten",
        title: "2,000 topics to each of 10 subscribers, 64 B",
        subject: "node",
        workload: Workload { subscribers: 10, ..small_values(MANY) },
        figures: &[(Rate, &[Times(5.0, Named("libzmq"))])],
    },
    Row {
        name: "topics-twentieths",
        title: "2,000 topics, 64 B, and 10 subscribers that each want another twentieth",
        subject: "node",
        workload: Workload { subscribers: 10, ..small_values(Topics { shares: 20, ..MANY }) },
        figures: &[(Rate, &[Times(0.7, Named(ONE_SUBSCRIBER))])],
    },
    Row {
        name: "topics-broker",
        title: "2,000 topics through a broker, beside zmq_proxy, 64 B",
        subject: "broker",
        workload: Workload { brokered: true, ..small_values(MANY) },
        figures: &[(Rate, &[Times(5.0, Named("libzmq"))])],
    },
    Row {
        name: "topics-group",
        title: "2,000 topics on a multicast group, beside a plain epgm socket, 64 B",
        subject: "node",
        workload: Workload { transport: Epgm, ..small_values(MANY) },
        // A node that has gone back to TCP would be fast for the wrong reason.
        figures: &[(Rate, &[Times(0.7, Named("fanwire"))]), (GroupShare, &[Reach(90.0)])],
    },
    Row {
        name: "market-in-turn",
        title: "The market feed, with its topics in turn",
        subject: "node",
        workload: market(MARKET),
        figures: &[(Rate, &[Times(5.0, BetterPeer)])],
    },
    Row {
        name: "market-zipf",
        title: "The market feed, with Zipf popularity",
        subject: "node",
        workload: market(ZIPF_MARKET),
        figures: &[(Rate, &[Times(5.0, BetterPeer)])],
    },
    Row {
        name: "market-broker",
        title: "The market feed, with Zipf popularity, through a broker",
        subject: "broker",
        workload: Workload { brokered: true, ..market(ZIPF_MARKET) },
        figures: &[(Rate, &[Times(5.0, BetterPeer)])],
    },
    Row {
        name: "market-python-calls",
        title: "The market feed in Python, one call a message",
        subject: "fanwire-py",
        workload: Workload { program: Some(Program::Python(Style::Calls)), ..market(MARKET) },
        figures: &[(Rate, &[Times(3.0, Named("pyzmq"))])],
    },
    Row {
        name: "market-python-batches",
        title: "The market feed in Python, in batches",
        subject: "fanwire-py",
        workload: Workload { program: Some(Program::Python(Style::Batches)), ..market(MARKET) },
        figures: &[(Rate, &[Times(3.0, Named("pyzmq"))])],
    },
];
