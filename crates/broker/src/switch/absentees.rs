//! The subscribing nodes that have left without a goodbye, and may come back.
//!
//! A node that publishes keeps its history for such an **absentee** by itself. But a plain publisher sends only what somebody
//! wants, and the gateway numbers only that. So an absentee's filters are held for a while, and the gateway's history then
//! has what it has missed.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fanwire_node_proto::discovery::Record;
use fanwire_node_proto::protocol::relay::MAX_CLIENTS;
use fanwire_node_proto::topic::{FilterMap, is_reserved};
use fanwire_node_proto::{NodeId, TopicFilter};

use super::Report;

/// Filters are held for as long as the gateway's history keeps a message.
const HOLD_TIME: Duration = Duration::from_secs(60);
/// The absentees that have been away for longest are let go early if all have more filters than this.
const MAX_HELD_FILTERS: usize = 1 << 18;

#[derive(Debug, Default)]
pub(super) struct Absentees {
    /// The absentees whose filters are held, in the order of their leaving.
    held: VecDeque<(NodeId, Instant, Arc<Record>)>,
    /// How many of them have each filter.
    wanted: FilterMap<usize>,
    filter_count: usize,
    /// The absentees that have been let go, each with the time of that. The latest comes first.
    let_go: VecDeque<(NodeId, Instant)>,
}

impl Absentees {
    pub(super) fn want_anything(&self) -> bool {
        self.filter_count > 0
    }

    pub(super) fn want(&self, topic: &str) -> bool {
        self.wanted.matches(topic)
    }

    pub(super) fn add(
        &mut self,
        node: NodeId,
        record: Arc<Record>,
        reports: &mut Vec<Report>,
        now: Instant,
    ) {
        let before = self.filter_count;
        for filter in held_filters(&record) {
            *self.wanted.entry(filter) += 1;
            self.filter_count += 1;
            reports.push(Report::Subscribed(filter.stem().into()));
        }
        if self.filter_count > before {
            self.held.push_back((node, now, record));
        }
    }

    /// Forgets a node that has registered. If it is an absentee that has been let go, returns when that was.
    pub(super) fn on_return(&mut self, node: NodeId, reports: &mut Vec<Report>) -> Option<Instant> {
        let index = self.held.iter().position(|&(other, ..)| other == node);
        if let Some((.., record)) = index.and_then(|index| self.held.remove(index)) {
            self.release(&record, reports);
        }
        let index = self.let_go.iter().position(|&(other, _)| other == node)?;
        self.let_go.remove(index).map(|(_, then)| then)
    }

    /// Lets go of the absentees whose time is over, or for which there is no room.
    pub(super) fn expire(&mut self, reports: &mut Vec<Report>, now: Instant) {
        loop {
            let is_full = self.filter_count > MAX_HELD_FILTERS || self.held.len() > MAX_CLIENTS;
            let oldest = self.held.pop_front_if(|(_, left, _)| is_full || now >= *left + HOLD_TIME);
            let Some((node, _, record)) = oldest else { return };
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

fn held_filters(record: &Record) -> impl Iterator<Item = &TopicFilter> {
    record.filters().filter(|filter| !is_reserved(filter.as_str()))
}
