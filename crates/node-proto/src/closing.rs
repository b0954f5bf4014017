//! Decides how long a closing node stays. It first finishes its work, and then lingers: it keeps delivering for as long
//! as that makes progress, and waits for subscribers that may still be on their way.

use std::time::{Duration, Instant};

use crate::bus::WorkLeft;
use crate::config::{LINGER, connecting_time};
use crate::first_contact::FirstContact;
use crate::publisher::DeliveryState;
use crate::{Config, NodeStats};

/// A node that has published and met nobody stays until it is this old. It may be the seed of other
/// nodes, which try it only now and then.
const MIN_AGE_ALONE: Duration = Duration::from_millis(600);
/// A node that has published also stays this long for a subscription that may be on its way.
const TRANSIT: Duration = Duration::from_millis(10);
/// Sessions that are idle take minutes to have this many bytes confirmed.
const CHATTER: u64 = 16 * 1024;
/// A lingering node checks this often whether it has waited enough.
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// The first stage of closing, in which the node stays open for the requests and jobs that it has begun.
#[derive(Debug)]
pub(crate) struct Finishing {
    linger: Option<Duration>,
    /// The least work that has been left, and since when.
    least: (WorkLeft, Instant),
}

impl Finishing {
    pub(crate) fn new(config: &Config, now: Instant) -> Self {
        Self {
            linger: config.linger,
            least: (WorkLeft { own_jobs: u64::MAX, begun: u64::MAX }, now),
        }
    }

    /// Whether the work is done, or has made no progress for the linger time.
    pub(crate) fn is_over(&mut self, left: WorkLeft, now: Instant) -> bool {
        if left < self.least.0 {
            self.least = (left, now);
        }
        left == WorkLeft::default()
            || self.linger.is_some_and(|linger| now - self.least.1 >= linger)
    }
}

#[derive(Debug)]
pub(crate) struct Lingering {
    created: Instant,
    began: Instant,
    linger: Option<Duration>,
    liveness: Duration,
    /// When there was last progress.
    progressed: Instant,
    /// The number of unconfirmed messages, and the number of confirmed bytes, at that time.
    progress: Option<(u64, u64)>,
}

impl Lingering {
    pub(crate) fn new(created: Instant, config: &Config, now: Instant) -> Self {
        let Config { linger, liveness, .. } = *config;
        Self { created, began: now, linger, liveness, progressed: now, progress: None }
    }

    /// Whether the node can stop waiting. It `is_alone` if it is in the mesh and knows no other
    /// node.
    pub(crate) fn is_over(
        &mut self,
        stats: &NodeStats,
        delivery_state: DeliveryState,
        contact: &FirstContact,
        is_alone: bool,
        now: Instant,
    ) -> bool {
        let progress = (stats.unconfirmed, delivery_state.confirmed);
        // Sessions ask and answer once a second even if nothing moves, which is no progress.
        let has_moved = |(unconfirmed, confirmed): (u64, u64)| match delivery_state.has_mail {
            true => progress.0 < unconfirmed || progress.1.abs_diff(confirmed) >= CHATTER,
            false => progress != (unconfirmed, confirmed),
        };
        if self.progress.is_none_or(has_moved) {
            self.progress = Some(progress);
            self.progressed = now;
        }
        self.progressed = self.progressed.max(contact.made.unwrap_or(self.created));
        // The node waits for its first contact, unless the program has shortened the linger time
        // and so is in a hurry.
        if stats.published > 0
            && contact.is_under_way(now)
            && self.linger.is_none_or(|linger| linger >= LINGER)
        {
            return false;
        }
        let is_lonely = is_alone && stats.transmitted == 0 && now < self.created + MIN_AGE_ALONE;
        let is_early = now < self.began + TRANSIT || now < delivery_state.forming || is_lonely;
        let called = delivery_state.renewed.map_or(self.began, |renewed| renewed.max(self.began));
        let connecting = connecting_time(self.liveness, delivery_state.round_trip);
        let is_awaited = is_early || (stats.unreached_subscribers > 0 && now < called + connecting);
        // A subscriber that has yet to connect needs several round trips before it can confirm
        // anything.
        let trips = if stats.unreached_subscribers > 0 { 12 } else { 2 };
        let has_lingered = |linger: Duration| {
            (now - self.progressed).saturating_sub(trips * delivery_state.round_trip) >= linger
        };
        let is_confirmed = stats.unconfirmed == delivery_state.undeliverable;
        let is_done = match stats.published {
            0 => is_confirmed || !delivery_state.has_mail,
            _ => is_confirmed && !is_awaited,
        };
        (is_done && !delivery_state.is_busy) || self.linger.is_some_and(has_lingered)
    }
}
