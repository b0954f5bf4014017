//! A subscriber's end of one connection to a publisher. It tracks what has arrived, and decides
//! when to acknowledge that.

use std::sync::Arc;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::groups::Groups;
use super::replays::Replays;
use crate::TopicFilter;
use crate::delivery::Queue;
use crate::protocol::request::Ack;
use crate::protocol::{MAX_WINDOW, Urgency};
use crate::topic::FilterMap;

#[derive(Debug, Default)]
pub(super) struct Connection {
    pub(super) phase: Phase,
    /// The bytes of items that have arrived.
    received: u64,
    /// The part of `received` for which the publisher has been given credit.
    credited: u64,
    /// When the last items arrived.
    arrived: Option<Instant>,
    /// When the next acknowledgement is due.
    ack_at: Option<Instant>,
    /// When the last acknowledgement was sent.
    acknowledged: Option<Instant>,
    /// While one of these queues is full, the publisher gets no more credit.
    pub(super) full: Vec<Arc<Queue>>,
    /// The publisher is getting no credit at present.
    pub(super) is_held_back: bool,
    /// The publisher's program may be waiting, because it blocks or is closing.
    pub(super) is_urgent: bool,
    /// The removed filters that the publisher may still have. Each comes with the versions that
    /// added and removed it.
    withdrawn: FilterMap<SmallVec<[(u64, u64); 1]>>,
    pub(super) groups: Groups,
    pub(super) replays: Replays,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Phase {
    #[default]
    New,
    /// The hello has been sent, and the subscriber is waiting for the publisher's clock.
    Greeted,
    Welcomed,
    Subscribed,
}

impl Connection {
    /// Notes a batch with this many `bytes` of items. Returns whether it is within the window, with
    /// an allowance for batches that the publisher had already begun.
    pub(super) fn on_batch(&mut self, bytes: usize, urgency: Urgency, now: Instant) -> bool {
        let has_room = self.received - self.credited < 2 * MAX_WINDOW;
        self.received += bytes as u64;
        self.is_urgent |= urgency == Urgency::Prompt;
        self.arrived = if bytes > 0 { Some(now) } else { self.arrived };
        let due = match urgency {
            Urgency::Immediate => now,
            // Answering at once saves a later wake-up, but is done at most once a millisecond.
            Urgency::Prompt => {
                self.acknowledged.map_or(now, |last| last + Duration::from_millis(1))
            }
            Urgency::Leisurely => now + Duration::from_millis(100),
        };
        self.ack_at = Some(self.ack_at.map_or(due, |at| at.min(due)));
        has_room
    }

    /// Returns the acknowledgement that is due, if any. It gives no new credit while a queue is
    /// full or `has_kept_backlog`, unless the node `is_draining`.
    pub(super) fn poll_ack(
        &mut self,
        has_kept_backlog: bool,
        is_draining: bool,
        now: Instant,
    ) -> Option<Ack> {
        let was_shut = self.is_held_back || !self.full.is_empty();
        self.full.retain(|queue| !is_draining && queue.is_full());
        let is_open = self.full.is_empty() && (is_draining || !has_kept_backlog);
        self.is_held_back = !is_open;
        if self.ack_at.take_if(|at| *at <= now).is_none() && !(was_shut && is_open) {
            return None;
        }
        self.acknowledged = Some(now);
        if is_open {
            self.credited = self.received;
        }
        let delay =
            self.arrived.map_or(Duration::ZERO, |arrived| now.saturating_duration_since(arrived));
        Some(Ack {
            received: self.received,
            credited: self.credited,
            delay,
            groups: self.groups.places(),
        })
    }

    /// Makes a pending acknowledgement due at once.
    pub(super) fn hurry(&mut self, now: Instant) {
        self.ack_at = self.ack_at.map(|_| now);
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.ack_at.into_iter().chain(self.groups.deadline()).min()
    }

    /// Notes that a filter which was `added` in one version has been `removed` in another.
    pub(super) fn on_withdrawal(&mut self, filter: &TopicFilter, added: u64, removed: u64) {
        if self.phase == Phase::Subscribed {
            self.withdrawn.entry(filter).push((added, removed));
        }
    }

    /// Notes that the publisher has this version of the filters.
    pub(super) fn on_synced(&mut self, version: u64) {
        if !self.withdrawn.is_empty() {
            self.withdrawn.retain(|spans| {
                spans.retain(|&mut (_, removed)| removed > version);
                !spans.is_empty()
            });
        }
    }

    /// Whether some filter has matched a topic in every version from `version` on, given that the
    /// present filters match it from `since` on. If not, the publisher is going to close the topic,
    /// and what it says about the topic is outdated.
    pub(super) fn has_matched(&self, topic: &str, version: u64, mut since: u64) -> bool {
        while since > version {
            let overlapping =
                self.withdrawn.matching(topic).flatten().filter(|&&(_, removed)| removed > since);
            match overlapping.map(|&(added, _)| added).min() {
                Some(added) if added < since => since = added,
                _ => return false,
            }
        }
        true
    }
}
