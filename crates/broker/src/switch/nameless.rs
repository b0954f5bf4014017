//! Tells nodes of the plain messages that start as their filters do, but with nothing that can be the name of a topic.
//!
//! The gateway cannot publish such a message, and so cannot number it either. Each of those filters gets an open gap instead.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use fanwire_node_proto::TopicFilter;
use fanwire_node_proto::protocol::ConnId;
use fanwire_node_proto::topic::is_reserved;

use super::absentees::report_loss_on;
use super::outboxes::{Outboxes, Ports};
use super::registry::Registry;

/// A stream of such messages makes one gap in this time.
const PERIOD: Duration = Duration::from_millis(250);
/// So many filters are remembered for nodes that may be away.
const MAX_FILTERS: usize = 1 << 16;

#[derive(Debug)]
pub(super) struct NamelessLosses {
    /// The filters whose subscribers have yet to be told.
    untold: BTreeSet<TopicFilter>,
    /// When the subscribers of each filter were last told.
    told: BTreeMap<TopicFilter, Instant>,
    next_report: Instant,
}

impl NamelessLosses {
    pub(super) fn new(now: Instant) -> Self {
        Self { untold: BTreeSet::new(), told: BTreeMap::new(), next_report: now }
    }

    /// Takes the filters that match the start of a message. Returns whether one of them asks for more than that start.
    pub(super) fn add(&mut self, filters: impl Iterator<Item = TopicFilter>) -> bool {
        let filters = filters.filter(|filter| !filter.is_exact() && !is_reserved(filter.as_str()));
        filters.map(|filter| self.untold.insert(filter)).count() > 0
    }

    pub(super) fn has_untold(&self) -> bool {
        !self.untold.is_empty()
    }

    /// Sends the gaps, unless the last ones are too recent.
    pub(super) fn report(
        &mut self,
        registry: &Registry,
        outboxes: &mut Outboxes<impl Ports>,
        now: Instant,
    ) {
        if self.untold.is_empty() || now < self.next_report {
            return;
        }
        self.next_report = now + PERIOD;
        if self.told.len() > MAX_FILTERS {
            self.told.clear();
        }
        for filter in std::mem::take(&mut self.untold) {
            for conn in registry.subscribers_of(&filter) {
                report_loss_on(conn, [&filter], registry, outboxes);
            }
            self.told.insert(filter, now);
        }
    }

    /// Sends a node the gaps of the last `span`, for which it was out of touch.
    pub(super) fn repeat(
        &self,
        (conn, span): (ConnId, Duration),
        registry: &Registry,
        outboxes: &mut Outboxes<impl Ports>,
        now: Instant,
    ) {
        let is_recent =
            |filter: &&TopicFilter| self.told.get(filter).is_some_and(|&then| now - then <= span);
        let filters = registry.nodes[&conn].record.filters().filter(is_recent);
        report_loss_on(conn, filters, registry, outboxes);
    }
}
