//! What a node subscribes to, and whose queues each topic goes to.

use std::time::Instant;

use fanwire_socket::Error;
use smallvec::{SmallVec, smallvec};

use super::sinks::{GENERAL, Routes, SinkIndex};
use crate::TopicFilter;
use crate::topic::{FilterMap, Quota};

#[derive(Debug, Default)]
pub(super) struct Subscriptions {
    filters: FilterMap<Subscription>,
    quota: Quota,
    /// It grows by one with each filter that is added or removed.
    pub(super) version: u64,
    /// The changes that the publishers have yet to be told.
    pub(super) journal: Vec<(TopicFilter, Option<Since>)>,
}

#[derive(Debug)]
struct Subscription {
    since: Since,
    /// It was asked for by itself, and so outlasts its queues.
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
    /// Subscribes for a queue, or else for its own sake.
    pub(super) fn add(
        &mut self,
        filter: &TopicFilter,
        sink: Option<SinkIndex>,
        now: Instant,
    ) -> Result<(), Error> {
        filter.check()?;
        if self.filters.get_mut(filter).is_none() {
            self.quota.take(filter.as_str().len())?;
            self.version += 1;
            let since = Since { instant: now, version: self.version };
            let subscription = Subscription { since, is_registered: false, sinks: SmallVec::new() };
            self.filters.insert(filter.clone(), subscription);
            self.journal.push((filter.clone(), Some(since)));
        }
        if let Some(subscription) = self.filters.get_mut(filter) {
            subscription.is_registered |= sink.is_none();
            subscription.sinks.extend(sink);
        }
        Ok(())
    }

    /// Returns the version that the filter came with, and its queues.
    pub(super) fn remove(
        &mut self,
        filter: &TopicFilter,
    ) -> Option<(u64, SmallVec<[SinkIndex; 2]>)> {
        let subscription = self.filters.remove(filter)?;
        self.quota.give_back(filter.as_str().len());
        self.version += 1;
        self.journal.push((filter.clone(), None));
        Some((subscription.since.version, subscription.sinks))
    }

    /// A queue has lost its reader. Returns whether its filter is still needed.
    pub(super) fn detach(&mut self, filter: &TopicFilter, sink: SinkIndex) -> bool {
        self.filters.get_mut(filter).is_some_and(|subscription| {
            subscription.sinks.retain(|other| *other != sink);
            subscription.is_registered || !subscription.sinks.is_empty()
        })
    }

    pub(super) fn matches(&self, topic: &str) -> bool {
        self.filters.matches(topic)
    }

    /// The first version of the filters that has had one of those that now match a topic.
    pub(super) fn matched_since(&self, topic: &str) -> Option<u64> {
        self.filters.matching(topic).map(|subscription| subscription.since.version).min()
    }

    pub(super) fn routes(&self, topic: &str) -> Routes {
        let sinks = self.filters.matching(topic).flat_map(|subscription| &subscription.sinks);
        let routes: Routes = sinks.copied().collect();
        if routes.is_empty() { smallvec![GENERAL] } else { routes }
    }

    /// Every queue that some topic can go to.
    pub(super) fn all_routes(&self) -> Vec<SinkIndex> {
        let general = self.filters.values().any(|subscription| subscription.sinks.is_empty());
        let own = self.filters.values().flat_map(|subscription| &subscription.sinks);
        own.copied().chain(general.then_some(GENERAL)).collect()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (TopicFilter, Since)> {
        self.filters.iter().map(|(filter, subscription)| (filter, subscription.since))
    }
}
