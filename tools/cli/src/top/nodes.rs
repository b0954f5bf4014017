//! A cluster and its brokers, from what each tells of itself.

use std::collections::BTreeMap;
use std::thread;
use std::time::Duration;

use fanwire::{NodeEvent, NodeId, NodeInfo, NodeMonitor, NodeOptions, Reason};
use fanwire_node::inner::{BrokerFigures, NodeFigures, NodeStatus, Watcher};

use super::Subject;
use super::sheet::{Cell, Row, Table, Trend};
use crate::failure::Outcome;

/// A node or broker that has left this many inquiries unanswered is shown as silent.
const SILENT: u32 = 3;
/// A receive queue that is this full, in percent, has a slow reader.
const FULL: u64 = 50;

const BROKERS: &[(&str, &str)] = &[
    ("BROKERS", "broker"),
    ("NODES", "nodes"),
    ("IN B/s", "bytes_in_per_second"),
    ("OUT B/s", "bytes_out_per_second"),
    ("QUEUE", "queued_bytes"),
    ("FULL", "overflows"),
    ("EVICT", "evictions"),
];
const NODES: &[(&str, &str)] = &[
    ("NODES", "name"),
    ("PUB/s", "published_per_second"),
    ("RECV/s", "received_per_second"),
    ("QUEUE", "queued"),
    ("DROPS", "dropped"),
    ("LOST", "lost"),
    ("REPAIRS", "repairs"),
];
const TOPICS: &[(&str, &str)] = &[
    ("TOPICS", "topic"),
    ("MSG/s", "messages_per_second"),
    ("TOTAL", "messages"),
    ("QUEUE", "queued"),
    ("PUBS", "publishers"),
    ("SUBS", "subscribers"),
];

pub(super) struct Nodes {
    watcher: Watcher,
    events: NodeMonitor,
    /// Whether a broker has been down. Only then is it worth a line that a broker is up.
    has_lost_broker: bool,
    nodes: BTreeMap<NodeId, Member>,
    brokers: BTreeMap<String, Broker>,
}

#[derive(Default)]
struct Member {
    status: Option<NodeStatus>,
    silence: u32,
    published: Trend,
    received: Trend,
    /// What it has failed to send or to receive, and what its own queues have dropped.
    losses: Trend,
    dropped: Trend,
    topics: BTreeMap<String, Trend>,
    /// For each subscriber that lags: its losses, and in how many answers in a row it was behind.
    laggards: BTreeMap<NodeId, (Trend, u32)>,
}

#[derive(Default)]
struct Broker {
    figures: BrokerFigures,
    silence: u32,
    bytes_in: Trend,
    bytes_out: Trend,
    incidents: Trend,
}

impl Nodes {
    pub(super) fn open(options: NodeOptions) -> Outcome<Self> {
        let watcher = Watcher::open(options)?;
        let events = watcher.node().monitor()?;
        Ok(Self {
            watcher,
            events,
            has_lost_broker: false,
            nodes: BTreeMap::new(),
            brokers: BTreeMap::new(),
        })
    }

    fn take_answers(&mut self, members: &[NodeInfo]) -> Outcome {
        let mut answers = self.watcher.answers()?;
        let mut known = std::mem::take(&mut self.nodes);
        for NodeInfo { id, .. } in members {
            let member = self.nodes.entry(*id).or_insert(known.remove(id).unwrap_or_default());
            member.silence += 1;
            if let Some(status) = answers.nodes.remove(id) {
                member.take(status);
            }
        }
        for broker in self.brokers.values_mut() {
            broker.silence += 1;
        }
        for (endpoint, status) in answers.brokers {
            let broker = self.brokers.entry(endpoint).or_default();
            let figures = status.figures;
            broker.figures = figures;
            broker.silence = 0;
            broker.bytes_in.add(status.age, figures.bytes_in);
            broker.bytes_out.add(status.age, figures.bytes_out);
            broker.incidents.add(status.age, figures.overflows.saturating_add(figures.evictions));
        }
        self.brokers.retain(|_, broker| broker.silence < 20 * SILENT);
        Ok(())
    }

    fn slow(&self, members: &[NodeInfo]) -> Vec<Row> {
        let name = |id: NodeId| {
            members
                .iter()
                .find(|member| member.id == id)
                .map_or(id.to_string(), |member| member.name.clone())
        };
        let mut rows = Vec::new();
        for (&id, member) in &self.nodes {
            let Some(NodeStatus { figures, laggards, .. }) = member.current() else {
                if member.silence >= SILENT {
                    rows.push(super::slow(name(id), "does not answer".into(), None, None));
                }
                continue;
            };
            if figures.fill >= FULL || member.dropped.is_growing() {
                let why = "its program reads too slowly".into();
                rows.push(super::slow(name(id), why, Some(figures.queued), Some(figures.dropped)));
            }
            for (subscriber, lag) in laggards {
                let (lost, times) = &member.laggards[subscriber];
                if *times > 1 || lost.is_growing() {
                    rows.push(super::slow(
                        name(*subscriber),
                        format!("behind {}", name(id)),
                        Some(lag.behind),
                        Some(lag.lost),
                    ));
                }
            }
        }
        rows
    }

    fn topics(&self) -> Outcome<Vec<Row>> {
        let mut sums = BTreeMap::<&str, (Vec<&Trend>, u64, u64)>::new();
        for member in self.nodes.values() {
            for (topic, figures) in member.current().iter().flat_map(|status| &status.topics) {
                let (trends, published, queued) = sums.entry(topic).or_default();
                trends.push(&member.topics[topic]);
                *published = published.saturating_add(figures.published);
                *queued = queued.saturating_add(figures.unconfirmed);
            }
        }
        let rows = self.watcher.node().topics()?.into_iter().map(|topic| {
            let sum = sums.get(&*topic.name);
            let cells = vec![
                topic.name.into(),
                Cell::Rate(sum.map(|(trends, ..)| total(trends)).unwrap_or_default()),
                Cell::Count(sum.map(|sum| sum.1)),
                Cell::Count(sum.map(|sum| sum.2)),
                (topic.publishers.len() as u64).into(),
                (topic.subscribers.len() as u64).into(),
            ];
            Row { cells, is_troubled: false, id: None }
        });
        Ok(rows.collect())
    }
}

impl Subject for Nodes {
    fn ask(&mut self) -> Outcome {
        Ok(self.watcher.ask()?)
    }

    fn wait(&mut self, time: Duration) -> Outcome {
        thread::sleep(time);
        Ok(())
    }

    fn tables(&mut self) -> Outcome<Vec<Table>> {
        let members = self.watcher.node().peers()?;
        self.take_answers(&members)?;
        let brokers = self.brokers.iter().map(|(endpoint, broker)| broker.row(endpoint));
        let nodes = members.iter().map(|member| self.nodes[&member.id].row(member));
        Ok(vec![
            Table { columns: super::SLOW, rows: self.slow(&members) },
            Table { columns: BROKERS, rows: brokers.collect() },
            Table { columns: NODES, rows: nodes.collect() },
            Table { columns: TOPICS, rows: self.topics()? },
        ])
    }

    fn warnings(&mut self) -> Vec<String> {
        let mut warnings = Vec::new();
        while let Some(event) = self.events.try_recv() {
            match &event {
                NodeEvent::Joined { .. } | NodeEvent::Left { reason: Reason::Closed, .. } => {
                    continue;
                }
                NodeEvent::BrokerUp { .. } if !self.has_lost_broker => continue,
                NodeEvent::BrokerDown { endpoint, .. } => {
                    self.has_lost_broker = true;
                    self.brokers.entry(endpoint.to_string()).or_default().silence = SILENT;
                }
                _ => {}
            }
            warnings.push(event.to_string());
        }
        warnings
    }
}

impl Member {
    fn take(&mut self, status: NodeStatus) {
        let NodeStatus { age, figures, topics, laggards } = &status;
        self.published.add(*age, figures.published);
        self.received.add(*age, figures.received);
        self.losses.add(*age, drops(figures).saturating_add(figures.lost));
        self.dropped.add(*age, figures.dropped);
        let mut before = std::mem::take(&mut self.topics);
        for (topic, figures) in topics {
            let trend = before.remove(topic).unwrap_or_default();
            self.topics.entry(topic.clone()).or_insert(trend).add(*age, figures.published);
        }
        let mut before = std::mem::take(&mut self.laggards);
        for (node, lag) in laggards {
            let (mut lost, times) = before.remove(node).unwrap_or_default();
            lost.add(*age, lag.lost);
            self.laggards.insert(*node, (lost, if lag.behind > 0 { times + 1 } else { 0 }));
        }
        self.status = Some(status);
        self.silence = 0;
    }

    fn current(&self) -> Option<&NodeStatus> {
        self.status.as_ref().filter(|_| self.silence < SILENT)
    }

    fn row(&self, info: &NodeInfo) -> Row {
        let figures = self.current().map(|status| &status.figures);
        let rate = |trend: &Trend| Cell::Rate(figures.map(|_| trend.clone()).unwrap_or_default());
        let cells = vec![
            info.name.clone().into(),
            rate(&self.published),
            rate(&self.received),
            Cell::Count(figures.map(|figures| figures.unconfirmed.saturating_add(figures.queued))),
            Cell::Count(figures.map(drops)),
            Cell::Count(figures.map(|figures| figures.lost)),
            Cell::Count(figures.map(|figures| figures.repairs)),
        ];
        let is_slow = figures.is_some_and(|figures| figures.fill >= FULL);
        let is_troubled = self.silence >= SILENT || is_slow || self.losses.is_growing();
        Row { cells, is_troubled, id: Some(info.id.to_string()) }
    }
}

impl Broker {
    fn row(&self, endpoint: &str) -> Row {
        let BrokerFigures { nodes, queued_bytes, overflows, evictions, .. } = self.figures;
        let is_silent = self.silence >= SILENT;
        let rate =
            |trend: &Trend| Cell::Rate(if is_silent { Trend::default() } else { trend.clone() });
        let count = |count| Cell::Count((!is_silent).then_some(count));
        let mut cells = vec![
            endpoint.to_owned().into(),
            count(nodes),
            rate(&self.bytes_in),
            rate(&self.bytes_out),
        ];
        cells.extend([queued_bytes, overflows, evictions].map(count));
        Row { cells, is_troubled: is_silent || self.incidents.is_growing(), id: None }
    }
}

fn drops(figures: &NodeFigures) -> u64 {
    figures.overrun.saturating_add(figures.stranded)
}

/// Adds up trends point by point, aligned at their latest points.
fn total(trends: &[&Trend]) -> Trend {
    let mut total = Trend::default();
    for age in (0..trends.iter().map(|trend| trend.rates.len()).max().unwrap_or(0)).rev() {
        total.push(trends.iter().filter_map(|trend| trend.rates.iter().rev().nth(age)).sum());
    }
    total
}
