//! Reports the [leavers](crate::discovery::leavers) that witnesses have named, unless the node has seen them go.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use indexmap::IndexMap;

use super::shared::Shared;
use super::sinks::{Routes, SinkIndex};
use super::subscriptions::{Since, Subscriptions};
use crate::NodeId;
use crate::config::LIVENESS;
use crate::delivery::Loss;
use crate::discovery::leavers::Leaver;
use crate::unseen::Unseen;

/// At least this many publishers are remembered. One that has been forgotten can cause a false gap.
const REMEMBERED: usize = 4096;
/// A leaver has this long to turn up after all, since it may only have been cut off from the witness.
const GRACE: Duration = LIVENESS;

#[derive(Debug, Default)]
pub(super) struct MissedPublishers {
    /// The publishers whose ends have been reported, each with the number of its registrations that were known, and the time.
    reported: IndexMap<NodeId, (u64, Instant), foldhash::fast::RandomState>,
    /// The leavers that have yet to be reported. One that is still a member here waits until it has gone here too.
    named: BTreeMap<NodeId, Named>,
}

#[derive(Debug)]
struct Named {
    leaver: Leaver,
    /// The time from which the leaver's `quiet` is counted back.
    told: Instant,
    /// When a witness first named the publisher.
    first: Instant,
}

impl MissedPublishers {
    /// Notes that the present subscriptions have been told what they lack of a publisher's first `registrations`.
    pub(super) fn on_reported(&mut self, publisher: NodeId, registrations: u64, now: Instant) {
        // Nodes that have never published must not crowd out those that have.
        if registrations == 0 {
            return;
        }
        let (known, time) = self.reported.entry(publisher).or_insert((registrations, now));
        (*known, *time) = (registrations.max(*known), now);
        if self.reported.len() >= 2 * REMEMBERED {
            self.reported.sort_unstable_by(|_, (_, one), _, (_, other)| other.cmp(one));
            self.reported.truncate(REMEMBERED);
        }
    }

    pub(super) fn add(&mut self, leaver: Leaver, told: Instant, now: Instant) {
        let earlier = self.named.get(&leaver.publisher);
        // Of several witnesses, the one that knows the most counts.
        let rank =
            |leaver: &Leaver, told: Instant| (leaver.registrations, told.checked_sub(leaver.quiet));
        let is_news = match earlier {
            Some(it) => rank(&leaver, told) > rank(&it.leaver, it.told),
            None => self.named.len() < REMEMBERED,
        };
        if is_news {
            let first = earlier.map_or(now, |it| it.first);
            self.named.insert(leaver.publisher, Named { leaver, told, first });
        }
    }

    /// Gives an open gap for each leaver that has had its time to turn up. Returns those leavers, which may concern workers too.
    pub(super) fn review(
        &mut self,
        is_present: impl Fn(NodeId) -> bool,
        Shared { subscriptions, sinks, .. }: &mut Shared,
        now: Instant,
    ) -> Vec<Unseen> {
        let is_over = |&publisher: &NodeId, named: &mut Named| {
            now >= named.first + GRACE && !is_present(publisher)
        };
        let mut all = Vec::new();
        for (publisher, Named { leaver, told, .. }) in
            Vec::from_iter(self.named.extract_if(.., is_over))
        {
            let reported = self.reported.get(&publisher).filter(|it| it.0 >= leaver.registrations);
            all.extend(told.checked_sub(leaver.quiet).map(|last_message| Unseen {
                publisher,
                topics: leaver.topics,
                told: reported.map(|it| it.1),
                last_message,
            }));
            self.on_reported(publisher, leaver.registrations, now);
        }
        for unseen in &all {
            for (route, topic) in gaps(unseen, subscriptions) {
                // A receiver that catches up passes the gap on only if no recorder brings the messages.
                let loss = if sinks.catches_up(route) { Loss::MISSED } else { Loss::UNKNOWN };
                sinks.block(route).push_gap(unseen.publisher, topic, loss);
            }
        }
        sinks.commit();
        all
    }
}

/// Returns each queue that may have missed messages and has not been told, with the topic for its gap.
fn gaps<'a>(
    unseen: &'a Unseen,
    subscriptions: &'a Subscriptions,
) -> BTreeSet<(SinkIndex, &'a str)> {
    let mut gaps = BTreeSet::new();
    let mut add = |topic, (since, routes): (Since, Routes)| {
        if unseen.is_news_to(since.instant) {
            gaps.extend(routes.into_iter().map(|route| (route, topic)));
        }
    };
    for topics in &unseen.topics {
        if topics.is_exact() {
            let topic = topics.as_str();
            if let Some(since) = subscriptions.since(topic) {
                add(topic, (since, subscriptions.routes(topic)));
            }
            continue;
        }
        for filter in subscriptions.listed.iter().filter(|filter| filter.overlaps(topics)) {
            if let Some(subscription) = subscriptions.of(filter) {
                add(if filter.is_exact() { filter.as_str() } else { "" }, subscription);
            }
        }
    }
    gaps
}
