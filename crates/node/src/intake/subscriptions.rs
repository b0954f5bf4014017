//! What a node subscribes to, and whose queues each topic goes to.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fanwire_socket::Error;

use crate::TopicFilter;
use crate::delivery::{Queue, Rules};
use crate::topic::{FilterMap, Quota};

#[derive(Debug)]
pub(super) struct Subscriptions {
    filters: FilterMap<Subscription>,
    quota: Quota,
    /// It gets the topics that no other queue does.
    pub(super) general: Arc<Queue>,
    pub(super) rules: Arc<Rules>,
    /// These change with the set of filters, and with the queues.
    pub(super) version: u64,
    pub(super) epoch: u64,
}

#[derive(Debug)]
struct Subscription {
    since: Instant,
    /// The first version of the filters that has it.
    version: u64,
    /// It was asked for by itself, and so outlasts its queues.
    registered: bool,
    queues: Vec<Arc<Queue>>,
}

impl Subscriptions {
    pub(super) fn new(rules: Arc<Rules>) -> Self {
        let (filters, quota) = Default::default();
        Self { filters, quota, general: Queue::new(&rules), rules, version: 1, epoch: 1 }
    }

    pub(super) fn add(
        &mut self,
        filter: &TopicFilter,
        queue: Option<&Arc<Queue>>,
        now: Instant,
    ) -> Result<(), Error> {
        filter.check()?;
        if self.filters.get_mut(filter).is_none() {
            self.quota.take(filter.as_str().len())?;
            self.version += 1;
            self.filters.insert(
                filter.clone(),
                Subscription {
                    since: now,
                    version: self.version,
                    registered: false,
                    queues: Vec::new(),
                },
            );
        }
        let Some(subscription) = self.filters.get_mut(filter) else { return Ok(()) };
        let Some(queue) = queue else {
            subscription.registered = true;
            return Ok(());
        };
        // What has come between `register_sub` and `notify` is meant for the callback.
        for entry in self.general.extract(|topic| filter.matches(topic)) {
            queue.push(entry);
        }
        subscription.queues.push(Arc::clone(queue));
        self.epoch += 1;
        Ok(())
    }

    pub(super) fn remove(&mut self, filter: &TopicFilter) -> Result<(), Error> {
        let subscription = self.filters.remove(filter).ok_or(Error::NotSubscribed)?;
        subscription.queues.iter().for_each(|queue| queue.close());
        self.quota.give_back(filter.as_str().len());
        (self.version, self.epoch) = (self.version + 1, self.epoch + 1);
        Ok(())
    }

    /// Lets go of the queues that have no reader, and of the filters that were only for them.
    pub(super) fn sweep(&mut self) {
        for filter in self.list() {
            let Some(subscription) = self.filters.get_mut(&filter) else { continue };
            subscription.queues.retain(|queue| !queue.is_closed());
            if subscription.queues.is_empty() && !subscription.registered {
                let _ = self.remove(&filter);
            }
        }
        self.epoch += 1;
    }

    pub(super) fn close(&mut self) {
        self.list().iter().for_each(|filter| drop(self.remove(filter)));
        self.general.close();
    }

    pub(super) fn matches(&self, topic: &str) -> bool {
        self.filters.matches(topic)
    }

    /// Whether a filter matches that was already in an earlier version, and has been ever since.
    pub(super) fn has_matched_since(&self, version: u32, topic: &str) -> bool {
        let changes = u64::from((self.version as u32).wrapping_sub(version));
        self.filters.matching(topic).any(|filter| filter.version + changes <= self.version)
    }

    pub(super) fn routes(&self, topic: &str) -> Vec<Arc<Queue>> {
        let queues = self.filters.matching(topic).flat_map(|subscription| &subscription.queues);
        let routes: Vec<_> = queues.cloned().collect();
        if routes.is_empty() { vec![Arc::clone(&self.general)] } else { routes }
    }

    pub(super) fn queues(&self) -> impl Iterator<Item = &Arc<Queue>> {
        self.filters.values().flat_map(|subscription| &subscription.queues).chain([&self.general])
    }

    /// In order.
    pub(super) fn list(&self) -> Vec<TopicFilter> {
        let mut filters: Vec<_> = self.filters.iter().map(|(filter, _)| filter).collect();
        filters.sort_unstable();
        filters
    }

    pub(super) fn ages(&self, now: Instant) -> Vec<(TopicFilter, Duration)> {
        self.filters
            .iter()
            .map(|(filter, subscription)| (filter, now - subscription.since))
            .collect()
    }
}
