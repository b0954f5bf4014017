//! Writes the requests that a subscriber sends to one publisher.

use std::mem;
use std::time::Instant;

use super::clock::PublisherClock;
use super::connection::{Connection, Phase};
use super::shared::Shared;
use super::subscriptions::Since;
use super::topics::ReceivedTopics;
use crate::TopicFilter;
use crate::protocol::request::{FilterChange, Hello, Request, Resume, Subscribe};

/// One request has at most this many wants.
const MAX_WANTS: usize = 16_384;
/// One request has at most this many changes of filters, so that a broker has room to forward it.
const MAX_CHANGES: usize = 4096;

/// Writes the requests that are due on one connection at one moment.
pub(super) struct RequestWriter<'a, F> {
    pub(super) topics: &'a mut ReceivedTopics,
    pub(super) connection: &'a mut Connection,
    pub(super) clock: &'a PublisherClock,
    pub(super) shared: &'a mut Shared,
    pub(super) now: Instant,
    pub(super) send: F,
}

impl<F: FnMut(Request)> RequestWriter<'_, F> {
    /// Takes the next step of the handshake, or sends the changes of the filters. If there are none
    /// and the subscriber `needs_synced`, it sends an empty change.
    pub(super) fn send_filters(&mut self, needs_synced: bool) {
        let subscriptions = &self.shared.subscriptions;
        match self.connection.phase {
            Phase::New => {
                let hello = Hello {
                    subscriber: self.shared.id,
                    publisher: self.topics.publisher,
                    largest: self.shared.largest as u32,
                    is_patient: self.shared.is_patient,
                };
                (self.send)(Request::Hello(hello));
                self.connection.phase = Phase::Greeted;
            }
            Phase::Welcomed => {
                self.send_all_filters();
                self.connection.phase = Phase::Subscribed;
            }
            Phase::Subscribed if !subscriptions.journal.is_empty() => self.send_changes(),
            Phase::Subscribed if needs_synced => {
                let version = subscriptions.version;
                (self.send)(Request::Subscribe(Subscribe { version, ..Subscribe::default() }));
            }
            Phase::Greeted | Phase::Subscribed => {}
        }
    }

    /// Asks the connection for what the multicast groups have not brought. This must come before
    /// [`Self::send_ack`], which confirms the groups' batches.
    pub(super) fn send_wants(&mut self) {
        let groups = &mut self.connection.groups;
        groups.on_timeout(&mut self.topics.streams, &mut self.shared.held_bytes, self.now);
        for wants in mem::take(&mut groups.wants).chunks(MAX_WANTS) {
            (self.send)(Request::Want(wants.into()));
        }
    }

    /// Asks for the kept values that late queues lack.
    pub(super) fn send_replays(&mut self) {
        if self.connection.phase != Phase::Subscribed {
            return;
        }
        let is_awaited = self.shared.is_awaited(self.now);
        let replays =
            self.connection.replays.poll(&mut self.topics.streams, &self.shared.sinks, is_awaited);
        if !replays.is_empty() {
            (self.send)(Request::Replay(replays));
        }
    }

    /// Sends an acknowledgement if one is due. A node that `is_draining` gives credit even while
    /// its queues are full.
    pub(super) fn send_ack(&mut self, is_draining: bool) {
        let may_hold_back = !self.shared.is_awaited(self.now) && self.topics.is_synced(self.shared);
        let ReceivedTopics { pacing, streams, .. } = self.topics;
        let has_kept_backlog =
            pacing.holds_back(self.connection.is_urgent, streams, &self.shared.sinks)
                && may_hold_back;
        if let Some(ack) = self.connection.poll_ack(has_kept_backlog, is_draining, self.now) {
            (self.send)(Request::Ack(ack));
        }
    }

    /// Sends the first `Subscribe` of a connection, which has all filters and says where to resume.
    fn send_all_filters(&mut self) {
        let subscriptions = &self.shared.subscriptions;
        let version = subscriptions.version;
        let filters = subscriptions.iter().chain(subscriptions.inherited());
        let changes = filters.map(|(filter, since)| self.addition(filter, since)).collect();
        let subscribe =
            Subscribe { version, changes, resume: self.resume(), clock: self.host_clock() };
        (self.send)(Request::Subscribe(subscribe));

        // The stand-ins were sent only to set where their topics start. Other filters keep those
        // topics open.
        let changes = Vec::from_iter(subscriptions.stand_ins().map(FilterChange::Remove));
        if !changes.is_empty() {
            (self.send)(Request::Subscribe(Subscribe { version, changes, ..Subscribe::default() }));
        }
    }

    fn send_changes(&mut self) {
        let subscriptions = &self.shared.subscriptions;
        let mut version = subscriptions.version - subscriptions.journal.len() as u64;
        for chunk in subscriptions.journal.chunks(MAX_CHANGES) {
            version += chunk.len() as u64;
            let changes = chunk.iter().cloned().map(|(filter, since)| match since {
                Some(since) => self.addition(filter, since),
                None => FilterChange::Remove(filter),
            });
            let subscribe = Subscribe {
                version,
                changes: changes.collect(),
                resume: Resume::default(),
                clock: self.host_clock(),
            };
            (self.send)(Request::Subscribe(subscribe));
        }
    }

    /// Describes what earlier connections have brought.
    fn resume(&self) -> Resume {
        let ReceivedTopics { streams, assembly, finished, .. } = &*self.topics;
        let positions = streams.positions().chain(finished.iter().copied()).collect();
        let resumable = assembly
            .progress()
            .filter(|&(key, sequence, _)| streams.next_of(key) == Some(sequence));
        let unfinished = resumable.map(|(key, _, offset)| (key, offset as u64)).collect();
        let forgotten = match self.topics.forgotten {
            Some(instant) if !self.is_own_node() => self.clock.at(Since { instant, version: 0 }),
            _ => 0,
        };
        Resume {
            synced: self.topics.synced,
            lost: self.topics.lost,
            positions,
            unfinished,
            forgotten,
        }
    }

    /// Describes a filter that was added at `since`, by the publisher's clock.
    fn addition(&self, filter: TopicFilter, since: Since) -> FilterChange {
        let clock = if self.is_own_node() {
            since.instant.saturating_duration_since(self.shared.created).as_nanos() as u64
        } else {
            self.clock.at(since)
        };
        let age = self.now.saturating_duration_since(since.instant).as_nanos() as u64;
        let earlier = self.shared.subscriptions.earlier(&filter).as_nanos() as u64;
        FilterChange::Add { filter, version: since.version, since: clock, age, earlier }
    }

    /// Returns the identity and the reading of this host's monotonic clock, or zeros if that is
    /// unknown.
    fn host_clock(&self) -> (u64, u64) {
        let age = (self.now - self.shared.created).as_nanos() as u64;
        self.shared.host_clock.map_or((0, 0), |start| (start.identity, start.between.0 + age))
    }

    fn is_own_node(&self) -> bool {
        self.topics.publisher == self.shared.id
    }
}
