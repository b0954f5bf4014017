//! The subscribing nodes that have left without a goodbye, and may come back.
//!
//! A node that publishes keeps its history for such an **absentee** by itself. But a plain publisher sends only what somebody
//! wants, and the gateway numbers only that. So an absentee's filters are held for a while, and the gateway's history then
//! has what it has missed.
//!
//! A plain publisher that waits for a subscriber cannot tell held filters from others. So filters are held only while plain
//! publishers are connected, and only briefly for a node whose process may have ended.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fanwire_node_proto::discovery::Record;
use fanwire_node_proto::protocol::ConnId;
use fanwire_node_proto::protocol::relay::{
    Departure, MAX_CLIENTS, MAX_FETCHED_FILTERS, Message, encode_filters,
};
use fanwire_node_proto::topic::{FilterMap, is_reserved};
use fanwire_node_proto::{NodeId, TopicFilter, make};

use super::Report;
use super::outboxes::{Outboxes, Ports};
use super::registry::{Node, Registry};

/// The filters of a node that has fallen silent are held for as long as the gateway's history keeps a message.
const HOLD_AFTER_SILENCE: Duration = Duration::from_secs(60);
/// A node that has closed its connection makes another within this time, if it lives.
const HOLD_AFTER_BREAK: Duration = Duration::from_secs(2);
/// The absentees whose time ends first are let go early if all have more filters than this.
const MAX_HELD_FILTERS: usize = 1 << 18;

#[derive(Debug, Default)]
pub(super) struct Absentees {
    /// The absentees whose filters are held, in the order of the times at which they are let go.
    held: VecDeque<(NodeId, Instant, Arc<Record>)>,
    /// How many of them have each filter.
    wanted: FilterMap<usize>,
    filter_count: usize,
    /// The absentees that have been let go, each with the time of that. The latest comes first.
    let_go: VecDeque<(NodeId, Instant)>,
}

/// What has become of an absentee's filters by the time that it is back.
#[derive(Debug, Clone, Copy)]
pub(super) enum Return {
    Held,
    LetGo(Instant),
}

impl Absentees {
    pub(super) fn want_anything(&self) -> bool {
        self.filter_count > 0
    }

    pub(super) fn want(&self, topic: &str) -> bool {
        self.wanted.matches(topic)
    }

    pub(super) fn filters_of<'a>(&'a self, topic: &'a str) -> impl Iterator<Item = TopicFilter> {
        self.wanted.filters_of(topic)
    }

    pub(super) fn add(
        &mut self,
        node: &Node,
        departure: Departure,
        reports: &mut Vec<Report>,
        now: Instant,
    ) {
        if node.is_gateway || held_filters(&node.record).next().is_none() {
            return;
        }
        for filter in held_filters(&node.record) {
            *self.wanted.entry(filter) += 1;
            self.filter_count += 1;
            reports.push(Report::Subscribed(filter.stem().into()));
        }
        let until = now
            + if departure == Departure::Silence { HOLD_AFTER_SILENCE } else { HOLD_AFTER_BREAK };
        let index = self.held.partition_point(|&(_, other, _)| other <= until);
        self.held.insert(index, (node.id, until, Arc::clone(&node.record)));
    }

    /// Forgets a node that has registered. Returns `None` if it is no absentee.
    pub(super) fn on_return(&mut self, node: NodeId, reports: &mut Vec<Report>) -> Option<Return> {
        let index = self.held.iter().position(|&(other, ..)| other == node);
        if let Some((.., record)) = index.and_then(|index| self.held.remove(index)) {
            self.release(&record, reports);
            return Some(Return::Held);
        }
        let index = self.let_go.iter().position(|&(other, _)| other == node)?;
        self.let_go.remove(index).map(|(_, then)| Return::LetGo(then))
    }

    /// Lets go of the absentees whose time is over, or for which there is no room or no need.
    pub(super) fn expire(
        &mut self,
        has_plain_publishers: bool,
        reports: &mut Vec<Report>,
        now: Instant,
    ) {
        loop {
            let has_room = self.filter_count <= MAX_HELD_FILTERS && self.held.len() <= MAX_CLIENTS;
            let may_stay = has_room && has_plain_publishers;
            let first = self.held.pop_front_if(|(_, until, _)| !may_stay || now >= *until);
            let Some((node, _, record)) = first else { return };
            self.release(&record, reports);
            self.let_go.truncate(MAX_CLIENTS - 1);
            self.let_go.push_front((node, now));
        }
    }

    fn release(&mut self, record: &Record, reports: &mut Vec<Report>) {
        for filter in held_filters(record) {
            let count = self.wanted.entry(filter);
            *count -= 1;
            if *count == 0 {
                self.wanted.remove(filter);
            }
            self.filter_count -= 1;
            reports.push(Report::Unsubscribed(filter.stem().into()));
        }
    }
}

/// Has a node give each of its subscriptions an open gap, because plain publishers were not asked for them.
pub(super) fn report_loss(conn: ConnId, registry: &Registry, outboxes: &mut Outboxes<impl Ports>) {
    report_loss_on(conn, registry.nodes[&conn].record.filters(), registry, outboxes);
}

/// Has a node give some of its subscriptions an open gap in the name of the plain publishers.
pub(super) fn report_loss_on<'a>(
    conn: ConnId,
    filters: impl IntoIterator<Item = &'a TopicFilter>,
    registry: &Registry,
    outboxes: &mut Outboxes<impl Ports>,
) {
    let publisher = registry.gateway.unwrap_or(make::node_id(0));
    let filters = filters.into_iter().filter(|filter| !is_reserved(filter.as_str()));
    let filters = Vec::from_iter(BTreeSet::from_iter(filters));
    for filters in filters.chunks(MAX_FETCHED_FILTERS) {
        let filters = &encode_filters(filters.iter().copied());
        outboxes.put(conn, Message::Forgotten { publisher, filters });
    }
}

fn held_filters(record: &Record) -> impl Iterator<Item = &TopicFilter> {
    record.filters().filter(|filter| !is_reserved(filter.as_str()))
}
