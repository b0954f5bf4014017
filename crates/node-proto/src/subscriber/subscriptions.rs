//! The filters that a node subscribes to, and the queues that each topic goes to.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use fanwire_core::Error;
use smallvec::{SmallVec, smallvec};

use super::sinks::{GENERAL, Routes, SinkIndex};
use crate::TopicFilter;
use crate::topic::{FilterMap, MAX_TOPICS, Quota, covered_by};

#[derive(Debug, Default)]
pub(super) struct Subscriptions {
    filters: FilterMap<Subscription>,
    /// Topics or prefixes that have been wanted for longer than any present filter, through a
    /// filter that has since been removed.
    inherited: FilterMap<Since>,
    /// The keys of `filters`, sorted.
    pub(super) listed: BTreeSet<TopicFilter>,
    /// The keys of `inherited`, sorted.
    inherited_listed: BTreeSet<TopicFilter>,
    /// The filters that start earlier than they were added, and by how much. No other filter overlaps them.
    backdated: Vec<(TopicFilter, Duration)>,
    quota: Quota,
    /// The version grows by one with each filter that is added or removed.
    pub(super) version: u64,
    /// Since when there has been at least one filter.
    pub(super) began: Option<Instant>,
    /// The changes that the publishers have yet to be sent. A removed filter has no `Since`.
    pub(super) journal: Vec<(TopicFilter, Option<Since>)>,
}

#[derive(Debug)]
struct Subscription {
    since: Since,
    /// The program has subscribed to the filter itself, and not only through a queue. So the filter
    /// outlasts its queues.
    is_registered: bool,
    sinks: SmallVec<[SinkIndex; 2]>,
}

/// When a filter was added, and the first version of the filters that has it.
#[derive(Debug, Clone, Copy)]
pub(super) struct Since {
    pub(super) instant: Instant,
    pub(super) version: u64,
}

impl Subscriptions {
    /// Subscribes on behalf of a queue. With no queue, the subscription lasts until it is removed.
    pub(super) fn add(
        &mut self,
        filter: &TopicFilter,
        sink: Option<SinkIndex>,
        now: Instant,
    ) -> Result<(), Error> {
        filter.check()?;
        self.backdated.retain(|(other, _)| !filter.overlaps(other));
        if self.filters.get_mut(filter).is_none() {
            self.quota.take(filter.as_str().len())?;
            self.version += 1;
            let since = Since { instant: now, version: self.version };
            let subscription = Subscription { since, is_registered: false, sinks: SmallVec::new() };
            self.filters.insert(filter.clone(), subscription);
            self.began.get_or_insert(now);
            self.listed.insert(filter.clone());
            self.journal.push((filter.clone(), Some(since)));
        }
        if let Some(subscription) = self.filters.get_mut(filter) {
            subscription.is_registered |= sink.is_none();
            subscription.sinks.extend(sink);
        }
        Ok(())
    }

    /// Has a filter that was just added start `earlier`, unless that would bring old messages to another queue. Returns
    /// whether it does.
    pub(super) fn backdate(&mut self, filter: &TopicFilter, earlier: Duration) -> bool {
        let is_alone =
            self.filters.get(filter).is_some_and(|own| own.sinks.len() == 1 && !own.is_registered)
                && self.listed.iter().all(|other| other == filter || !other.overlaps(filter));
        if is_alone {
            self.backdated.push((filter.clone(), earlier));
        }
        is_alone
    }

    /// Returns how much earlier than it was added a filter starts.
    pub(super) fn earlier(&self, filter: &TopicFilter) -> Duration {
        let found = self.backdated.iter().find(|(other, _)| other == filter);
        found.map_or(Duration::ZERO, |&(_, earlier)| earlier)
    }

    /// Removes a filter. Returns the version that added it, and its queues.
    pub(super) fn remove(
        &mut self,
        filter: &TopicFilter,
    ) -> Option<(u64, SmallVec<[SinkIndex; 2]>)> {
        let subscription = self.filters.remove(filter)?;
        self.backdated.retain(|(other, _)| other != filter);
        self.quota.give_back(filter.as_str().len());
        self.version += 1;
        self.journal.push((filter.clone(), None));
        self.listed.remove(filter);
        self.began.take_if(|_| self.listed.is_empty());
        let mut parts = Vec::new();
        for part in covered_by(&self.inherited_listed, filter) {
            self.inherited_listed.remove(&part);
            if let Some(since) = self.inherited.remove(&part) {
                parts.push((part, since));
            }
        }
        parts.push((filter.clone(), subscription.since));
        for (part, since) in parts {
            self.hand_over(&part, since);
        }
        Some((subscription.since.version, subscription.sinks))
    }

    /// Remembers since when the topics of a removed filter have been wanted, as far as younger
    /// filters still match them.
    fn hand_over(&mut self, removed: &TopicFilter, since: Since) {
        let parts = match self.filters.covering(removed).next() {
            Some(_) => vec![removed.clone()],
            None => covered_by(&self.listed, removed),
        };
        for part in parts {
            let present = self.filters.covering(&part).map(|subscription| &subscription.since);
            let oldest =
                present.chain(self.inherited.covering(&part)).map(|since| since.version).min();
            let is_oldest = oldest.is_none_or(|oldest| since.version < oldest);
            if is_oldest && self.inherited.len() < MAX_TOPICS {
                self.inherited_listed.insert(part.clone());
                self.inherited.insert(part, since);
            }
        }
    }

    /// Returns the inherited topics and prefixes that are not filters themselves.
    pub(super) fn stand_ins(&self) -> impl Iterator<Item = TopicFilter> {
        self.inherited.iter().map(|(part, _)| part).filter(|part| !self.filters.contains(part))
    }

    /// Returns the topics and prefixes that have been wanted for longer than their present filters.
    pub(super) fn inherited(&self) -> impl Iterator<Item = (TopicFilter, Since)> {
        self.inherited.iter().map(|(part, &since)| (part, since))
    }

    /// Removes a queue that has lost its reader. Returns whether its filter is still needed.
    pub(super) fn detach(&mut self, filter: &TopicFilter, sink: SinkIndex) -> bool {
        self.filters.get_mut(filter).is_some_and(|subscription| {
            subscription.sinks.retain(|other| *other != sink);
            subscription.is_registered || !subscription.sinks.is_empty()
        })
    }

    pub(super) fn matches(&self, topic: &str) -> bool {
        self.filters.matches(topic)
    }

    /// Returns the version that added the oldest of the present filters that match a topic.
    pub(super) fn matched_since(&self, topic: &str) -> Option<u64> {
        self.filters.matching(topic).map(|subscription| subscription.since.version).min()
    }

    /// Returns since when a topic has been wanted without a break.
    pub(super) fn since(&self, topic: &str) -> Option<Since> {
        let present = self.filters.matching(topic).map(|subscription| subscription.since);
        present.chain(self.inherited.matching(topic).copied()).min_by_key(|since| since.version)
    }

    /// Returns when a filter was added, and its queues.
    pub(super) fn of(&self, filter: &TopicFilter) -> Option<(Since, Routes)> {
        let Subscription { since, sinks, .. } = self.filters.get(filter)?;
        Some((*since, if sinks.is_empty() { smallvec![GENERAL] } else { sinks[..].into() }))
    }

    /// Returns the filters that match a topic.
    pub(super) fn filters_of<'a>(&'a self, topic: &'a str) -> impl Iterator<Item = TopicFilter> {
        self.filters.filters_of(topic)
    }

    pub(super) fn routes(&self, topic: &str) -> Routes {
        let sinks = self.filters.matching(topic).flat_map(|subscription| &subscription.sinks);
        let routes: Routes = sinks.copied().collect();
        if routes.is_empty() { smallvec![GENERAL] } else { routes }
    }

    /// Returns every queue that some topic can go to.
    pub(super) fn all_routes(&self) -> Vec<SinkIndex> {
        let general = self.filters.values().any(|subscription| subscription.sinks.is_empty());
        let own = self.filters.values().flat_map(|subscription| &subscription.sinks);
        own.copied().chain(general.then_some(GENERAL)).collect()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (TopicFilter, Since)> {
        self.filters.iter().map(|(filter, subscription)| (filter, subscription.since))
    }
}
