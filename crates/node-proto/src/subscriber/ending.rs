//! Tells the program what it has missed of a publisher that has closed, or has been given up.
//!
//! Each stream ends with the publisher's count if that has come, and otherwise with an open gap.
//! The same holds for each topic that was wanted and never began. The publisher may also have begun
//! topics that this node never heard of. So each filter that has matched one of its topics gets an
//! open gap too, unless the farewell rules that out.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashSet;

use super::clock::PublisherClock;
use super::shared::Shared;
use super::subscriptions::{Since, Subscriptions};
use crate::delivery::Loss;
use crate::discovery::Record;
use crate::encoding::TopicKey;
use crate::protocol::farewell::{Farewell, TopicEnd};
use crate::protocol::item::Synced;
use crate::topic::{MAX_ENDED, MAX_TOPICS};
use crate::{NodeId, TopicFilter};

/// What is known about how a publisher's topics end.
#[derive(Debug, Default)]
pub(super) struct Ending {
    ends: BTreeMap<TopicKey, TopicEnd>,
    farewell: Option<Farewell>,
    /// The farewell has come on the connection, so nothing that was sent before it is missing.
    is_final: bool,
    /// The filters that have matched a topic of the publisher which has ended. It may have begun
    /// other such topics since.
    filters: HashSet<TopicFilter>,
    /// The publisher has had topics, with registration numbers below this, that its record no
    /// longer names.
    pub(super) unseen: u64,
    /// The wanted topics that have left the publisher's record, and may never have been opened.
    missed: BTreeSet<Box<str>>,
    /// A `Synced` that covers this proves that all `missed` topics were opened.
    needed: Synced,
    /// A version of the filters, and the number of registrations that the publisher's record had at
    /// that time. Any later registration is younger than those filters.
    earlier: Option<Synced>,
}

/// Works out the gaps that end one publisher's topics.
#[derive(Debug)]
pub(super) struct FinalGaps<'a> {
    publisher: NodeId,
    /// The publisher's farewell. Its version is set to 0 unless all of its ends have come.
    farewell: Option<Farewell>,
    clock: &'a PublisherClock,
    synced: Synced,
    earlier: Option<Synced>,
    /// The topics that have been dealt with.
    topics: HashSet<Box<str>>,
    /// The topics that have been given an open gap.
    with_open_gap: HashSet<Box<str>>,
}

impl Ending {
    pub(super) fn add(&mut self, ends: Vec<TopicEnd>) {
        let room = (MAX_TOPICS + MAX_ENDED).saturating_sub(self.ends.len());
        self.ends.extend(ends.into_iter().take(room).map(|end| (end.key, end)));
    }

    /// Takes a farewell that has come through discovery or a broker.
    pub(super) fn on_farewell(&mut self, farewell: Farewell) {
        if !self.is_final {
            self.farewell = Some(farewell);
        }
    }

    /// Takes a farewell that has come on the connection.
    pub(super) fn on_final_farewell(&mut self, farewell: Farewell) {
        self.on_farewell(farewell);
        self.is_final = true;
    }

    /// Returns the farewell that has come on the connection.
    pub(super) fn final_farewell(&self) -> Option<Farewell> {
        self.farewell.filter(|_| self.is_final)
    }

    /// Goes back to a farewell that had come on the connection before this state was made. The ends that have come since
    /// count messages that were accounted for then.
    pub(super) fn restore(&mut self, farewell: Farewell) {
        *self = Self { farewell: Some(farewell), is_final: true, ..Self::default() };
    }

    /// Returns the farewell, unless some ends that it needs have not come.
    pub(super) fn whole_farewell(&self) -> Option<Farewell> {
        self.farewell
            .filter(|it| self.is_final || it.last == 0 || self.ends.len() >= it.ends as usize)
    }

    pub(super) fn is_final(&self) -> bool {
        self.is_final
    }

    /// Notes that one of the publisher's topics has ended.
    pub(super) fn on_end(&mut self, topic: &str, subscriptions: &Subscriptions) {
        self.filters.extend(subscriptions.filters_of(topic));
        if self.filters.len() > 2 * subscriptions.listed.len() {
            self.filters.retain(|filter| subscriptions.listed.contains(filter));
        }
    }

    /// Whether some filter must get a gap if the publisher is given up.
    pub(super) fn has_filters(&self) -> bool {
        !self.filters.is_empty()
    }

    /// Notes that a wanted topic has left the record. It is known to have been opened only once a
    /// `Synced` covers `needed`.
    pub(super) fn on_missed(&mut self, topic: &str, needed: Synced) {
        self.needed.version = self.needed.version.max(needed.version);
        self.needed.registrations = self.needed.registrations.max(needed.registrations);
        if self.missed.len() < MAX_ENDED {
            self.missed.insert(topic.into());
        } else {
            self.unseen = self.unseen.max(needed.registrations);
        }
    }

    /// Notes how many registrations the publisher's record had under a version of the filters,
    /// before it grew.
    pub(super) fn on_growth(&mut self, from: Synced) {
        let earlier = self.earlier.get_or_insert(from);
        if earlier.version != from.version {
            *earlier = from;
        }
    }

    pub(super) fn has_missed(&self) -> bool {
        !self.missed.is_empty()
    }

    pub(super) fn on_synced(&mut self, synced: Synced) {
        if synced.covers(self.needed) {
            self.missed.clear();
        }
    }

    /// Starts working out the final gaps. Also returns the topics' ends, in the order of their
    /// registration.
    pub(super) fn begin<'a>(
        &mut self,
        publisher: NodeId,
        clock: &'a PublisherClock,
        synced: Synced,
    ) -> (FinalGaps<'a>, Vec<TopicEnd>) {
        let ends = Vec::from_iter(std::mem::take(&mut self.ends).into_values());
        self.is_final = false;
        let farewell = self.farewell.take().map(|farewell| {
            let is_whole = ends.len() >= farewell.ends as usize;
            Farewell { version: if is_whole { farewell.version } else { 0 }, ..farewell }
        });
        let gaps = FinalGaps {
            publisher,
            farewell,
            clock,
            synced,
            earlier: self.earlier,
            topics: HashSet::default(),
            with_open_gap: HashSet::default(),
        };
        (gaps, ends)
    }

    /// Gives an open gap to each filter that may have missed topics which this node never heard of.
    /// A prefix or a pattern gets a coarse gap.
    pub(super) fn finish(&mut self, mut gaps: FinalGaps<'_>, shared: &mut Shared) {
        for topic in self.missed.iter() {
            gaps.report_if_missing(topic, shared);
        }
        let subscriptions = &shared.subscriptions;
        let mut filters = BTreeSet::from_iter(std::mem::take(&mut self.filters));
        filters.extend(gaps.topics.iter().flat_map(|topic| subscriptions.filters_of(topic)));
        if gaps.synced.registrations < self.unseen {
            filters.clone_from(&subscriptions.listed);
        }
        let mut coarse = BTreeSet::new();
        for filter in filters {
            let lacking =
                shared.subscriptions.of(&filter).filter(|&(since, _)| gaps.may_lack(since));
            let Some((_, routes)) = lacking else { continue };
            if !filter.is_exact() {
                coarse.extend(routes);
            } else if !gaps.with_open_gap.contains(filter.as_str()) {
                gaps.report(filter.as_str(), Loss::UNKNOWN, shared);
            }
        }
        for route in coarse {
            shared.sinks.block(route).push_gap(gaps.publisher, "", Loss::UNKNOWN);
        }
    }
}

impl FinalGaps<'_> {
    /// Whether a stream for which no end has come may have missed something, and so must get an
    /// open gap.
    pub(super) fn is_unsure_of(&mut self, topic: &str, awaits_kept: bool, shared: &Shared) -> bool {
        let is_unsure = shared.subscriptions.since(topic).is_some_and(|since| {
            self.may_lack(since) || (awaits_kept && !self.is_vouched_for(since))
        });
        self.note(topic, is_unsure);
        is_unsure
    }

    /// Notes that a stream has ended with the publisher's count.
    pub(super) fn on_count(&mut self, topic: &str) {
        self.topics.insert(topic.into());
    }

    /// Reports a topic that has ended and has no stream. `was_met` says that there has been a
    /// connection, so the publisher's clock is well known.
    pub(super) fn on_unopened(&mut self, end: &TopicEnd, was_met: bool, shared: &mut Shared) {
        self.topics.insert(end.name.as_str().into());
        let Some(since) = shared.subscriptions.since(&end.name) else { return };
        let start = self.clock.at(since);
        if self.was_opened(end.key.registration() + 1, &end.name, shared) || end.last < start {
            return;
        }
        // A farewell may have waited for a long time. Going by its clock alone, the subscription
        // would then seem older than it is.
        let is_younger = |earlier: Synced| {
            since.version <= earlier.version && end.key.registration() >= earlier.registrations
        };
        let is_whole = (was_met || self.earlier.is_some_and(is_younger)) && end.created >= start;
        let loss = match is_whole {
            true if end.length == 0 => Loss::NONE,
            true => Loss { is_end: true, ..Loss::exactly(end.length) }
                .before(end.key.registration(), end.length),
            false => Loss::UNKNOWN,
        };
        self.report(&end.name, loss, shared);
        if !is_whole {
            return;
        }
        for route in shared.subscriptions.routes(&end.name) {
            shared.sinks.mark_accounted(route, (self.publisher, &end.name), end.key.registration());
        }
    }

    /// Reports the wanted topics in the publisher's record that have not begun.
    pub(super) fn on_record(&mut self, record: &Record, shared: &mut Shared) {
        for topic in record.topics() {
            if !self.was_opened(record.registrations, topic, shared) {
                self.report_if_missing(topic, shared);
            }
        }
    }

    /// Reports a topic that may never have been opened, if it is wanted and has not been dealt with
    /// yet.
    fn report_if_missing(&mut self, topic: &str, shared: &mut Shared) {
        if shared.subscriptions.since(topic).is_some_and(|since| self.may_lack(since))
            && !self.topics.contains(topic)
        {
            self.report(topic, Loss::UNKNOWN, shared);
        }
    }

    /// Whether the publisher has opened a topic, given that its registration number is below
    /// `registrations`.
    fn was_opened(&self, registrations: u64, topic: &str, shared: &Shared) -> bool {
        registrations <= self.synced.registrations
            && shared
                .subscriptions
                .since(topic)
                .is_some_and(|since| since.version <= self.synced.version)
    }

    fn is_vouched_for(&self, since: Since) -> bool {
        self.farewell.is_some_and(|farewell| since.version <= farewell.version)
    }

    /// Whether a subscription may have missed messages that none of the ends accounts for.
    fn may_lack(&self, since: Since) -> bool {
        let has_published =
            |farewell: Farewell| farewell.last > 0 && farewell.last >= self.clock.at(since);
        !self.is_vouched_for(since) && self.farewell.is_none_or(has_published)
    }

    fn report(&mut self, topic: &str, loss: Loss, shared: &mut Shared) {
        if loss.is_none() {
            return;
        }
        shared.sinks.lost = shared.sinks.lost.saturating_add(loss.count);
        for route in shared.subscriptions.routes(topic) {
            shared.sinks.block(route).push_gap(self.publisher, topic, loss);
        }
        self.note(topic, loss.is_open);
    }

    fn note(&mut self, topic: &str, has_open_gap: bool) {
        self.topics.insert(topic.into());
        if has_open_gap {
            self.with_open_gap.insert(topic.into());
        }
    }
}
