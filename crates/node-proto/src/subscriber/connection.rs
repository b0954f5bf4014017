//! A subscriber's end of one connection to a publisher: its progress, and when to acknowledge that.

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
    /// The bytes of items that have come, and those that the publisher has been given credit for.
    received: u64,
    credited: u64,
    /// When the last of them came, and when they are to be acknowledged.
    arrived: Option<Instant>,
    ack_at: Option<Instant>,
    /// When the last acknowledgement went.
    acknowledged: Option<Instant>,
    /// While one of these is full, the publisher gets no more credit.
    pub(super) full: Vec<Arc<Queue>>,
    /// It is not given credit at present.
    pub(super) is_held_back: bool,
    /// Its program may be waiting, because it blocks or is closing.
    pub(super) is_urgent: bool,
    /// The filters that the publisher may not know to be removed, with the versions that have had
    /// each.
    withdrawn: FilterMap<SmallVec<[(u64, u64); 1]>>,
    pub(super) groups: Groups,
    pub(super) replays: Replays,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Phase {
    #[default]
    New,
    /// It waits for the publisher's clock.
    Greeted,
    Welcomed,
    Subscribed,
}

impl Connection {
    /// Notes a batch that has so many bytes of items on the connection. Returns whether those are
    /// within the window, give or take the batches that a publisher had begun.
    pub(super) fn on_batch(&mut self, bytes: usize, urgency: Urgency, now: Instant) -> bool {
        let has_room = self.received - self.credited < 2 * MAX_WINDOW;
        self.received += bytes as u64;
        self.is_urgent |= urgency == Urgency::Prompt;
        self.arrived = if bytes > 0 { Some(now) } else { self.arrived };
        let due = match urgency {
            Urgency::Immediate => now,
            // Answering at once saves waking again, and is done once a millisecond at most.
            Urgency::Prompt => {
                self.acknowledged.map_or(now, |last| last + Duration::from_millis(1))
            }
            Urgency::Leisurely => now + Duration::from_millis(100),
        };
        self.ack_at = Some(self.ack_at.map_or(due, |at| at.min(due)));
        has_room
    }

    /// The acknowledgement that is due, if any. While a queue `is_sated` with kept values, it gives
    /// no credit. A node that `is_draining` gives credit despite full queues.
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

    /// Has what has come acknowledged without further delay.
    pub(super) fn hurry(&mut self, now: Instant) {
        self.ack_at = self.ack_at.map(|_| now);
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.ack_at.into_iter().chain(self.groups.deadline()).min()
    }

    /// A filter that was `added` with one version has been `removed` with another.
    pub(super) fn on_withdrawal(&mut self, filter: &TopicFilter, added: u64, removed: u64) {
        if self.phase == Phase::Subscribed {
            self.withdrawn.entry(filter).push((added, removed));
        }
    }

    /// The publisher has this version of the filters.
    pub(super) fn on_synced(&mut self, version: u64) {
        if !self.withdrawn.is_empty() {
            self.withdrawn.retain(|spans| {
                spans.retain(|&mut (_, removed)| removed > version);
                !spans.is_empty()
            });
        }
    }

    /// Whether some filter has matched a topic in every version from `version` on, if the present
    /// ones do so from `since` on. Otherwise the publisher will close the topic, and what it says
    /// of it is outdated.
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
