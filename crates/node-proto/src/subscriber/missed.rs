//! The publishers that [witnesses](crate::witness) have named, and that this node may have missed altogether.
//!
//! A publisher that still runs tells the node itself what has been missed. So a named publisher gets some time to be met,
//! and only then do the subscriptions get an open gap for it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use indexmap::IndexMap;

use super::shared::Shared;
use super::sinks::Routes;
use crate::config::LIVENESS;
use crate::delivery::Loss;
use crate::witness::Arrival;
use crate::{NodeId, TopicFilter};

/// At least this many publishers are remembered. One that has been forgotten can cause a false gap.
const REMEMBERED: usize = 4096;

#[derive(Debug)]
pub(super) struct MissedPublishers {
    /// A member that has died during an absence has been given up within this time after it.
    patience: Duration,
    /// For each publisher, the time up to which the node knows of its topics.
    known_until: IndexMap<NodeId, Instant, foldhash::fast::RandomState>,
    named: BTreeMap<NodeId, Named>,
}

#[derive(Debug)]
struct Named {
    /// When a witness first named the publisher.
    since: Instant,
    /// When the absence ended. A subscription that is younger has missed nothing.
    returned: Instant,
    /// The publisher's new topics, each with the time at which it was offered.
    topics: BTreeMap<TopicFilter, Instant>,
}

impl MissedPublishers {
    pub(super) fn new(liveness: Duration) -> Self {
        let patience = 2 * liveness.max(LIVENESS);
        Self { patience, known_until: IndexMap::default(), named: BTreeMap::new() }
    }

    /// Notes that the node knows of all topics that a publisher has offered until now.
    pub(super) fn on_known(&mut self, publisher: NodeId, now: Instant) {
        self.known_until.insert(publisher, now);
        if self.known_until.len() >= 2 * REMEMBERED {
            self.known_until.sort_unstable_by(|_, one, _, other| other.cmp(one));
            self.known_until.truncate(REMEMBERED);
        }
    }

    /// Takes an arrival that a witness has told of, for an absence from which the node has `returned` at a time.
    pub(super) fn add(&mut self, arrival: Arrival, returned: Instant, now: Instant) {
        let new = || Named { since: now, returned, topics: BTreeMap::new() };
        let named = self.named.entry(arrival.publisher).or_insert_with(new);
        named.returned = returned;
        named.topics.insert(arrival.topics, now.checked_sub(arrival.last).unwrap_or(now));
    }

    /// Reports the publishers that have had their time to be met. One that `is_present` for long enough is alive.
    pub(super) fn review(
        &mut self,
        is_present: impl Fn(NodeId) -> bool,
        shared: &mut Shared,
        now: Instant,
    ) {
        let is_over = |&publisher: &NodeId, named: &mut Named| {
            now >= named.since + if is_present(publisher) { self.patience } else { LIVENESS }
        };
        for (publisher, mut named) in Vec::from_iter(self.named.extract_if(.., is_over)) {
            let known_until = self.known_until.get(&publisher).copied();
            named.topics.retain(|_, &mut offered| known_until < Some(offered));
            if !is_present(publisher) {
                named.report(publisher, shared);
                self.on_known(publisher, now);
            }
        }
    }
}

impl Named {
    /// Gives an open gap to each queue that may have wanted one of the topics. A receiver that catches up is left out,
    /// because the recorders tell it of the publisher.
    fn report(&self, publisher: NodeId, Shared { subscriptions, sinks, .. }: &mut Shared) {
        let mut gaps = BTreeSet::new();
        let mut add = |topic, routes: Routes| gaps.extend(routes.into_iter().map(|it| (it, topic)));
        for topics in self.topics.keys() {
            if topics.is_exact() {
                let topic = topics.as_str();
                if subscriptions.since(topic).is_some_and(|it| it.instant <= self.returned) {
                    add(topic, subscriptions.routes(topic));
                }
                continue;
            }
            for filter in subscriptions.listed.iter().filter(|filter| filter.overlaps(topics)) {
                let old = subscriptions.of(filter).filter(|(it, _)| it.instant <= self.returned);
                if let Some((_, routes)) = old {
                    add(if filter.is_exact() { filter.as_str() } else { "" }, routes);
                }
            }
        }
        for (route, topic) in gaps {
            if !sinks.catches_up(route) {
                sinks.block(route).push_gap(publisher, topic, Loss::UNKNOWN);
            }
        }
        sinks.commit();
    }
}
