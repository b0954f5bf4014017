//! Closing a node: it delivers for as long as that makes progress, and stays for subscribers that may still
//! be on their way.

use std::time::{Duration, Instant};

use crate::NodeStats;
use crate::publisher::{CONNECTING, Prospects};

/// A node that has published and met nobody stays until it is this old, since it may be the seed of
/// others, which try it only now and then.
const LONELY: Duration = Duration::from_millis(600);
/// One that has published also stays this long for a subscription that is on its way.
const TRANSIT: Duration = Duration::from_millis(10);
/// How often the time alone can change the answer.
pub(crate) const GLANCE: Duration = Duration::from_millis(5);

#[derive(Debug)]
pub(crate) struct Delivering {
    born: Instant,
    began: Instant,
    linger: Option<Duration>,
    /// When the number of unconfirmed messages last changed, and that number.
    progressed: Instant,
    unconfirmed: u64,
}

impl Delivering {
    pub(crate) fn new(born: Instant, linger: Option<Duration>, now: Instant) -> Self {
        Self { born, began: now, linger, progressed: now, unconfirmed: u64::MAX }
    }

    /// Whether to stop waiting. A node `is_alone` if it is in the mesh and knows no other.
    pub(crate) fn is_over(
        &mut self,
        stats: &NodeStats,
        prospects: Prospects,
        is_alone: bool,
        now: Instant,
    ) -> bool {
        if std::mem::replace(&mut self.unconfirmed, stats.unconfirmed) != stats.unconfirmed {
            self.progressed = now;
        }
        let is_lonely = is_alone && stats.transmitted == 0 && now < self.born + LONELY;
        let is_early = now < self.began + TRANSIT || now < prospects.forming || is_lonely;
        let called = prospects.renewed.map_or(self.began, |renewed| renewed.max(self.began));
        let is_awaited = is_early || (stats.unreached_subscribers > 0 && now < called + CONNECTING);
        stats.published == 0
            || (stats.unconfirmed == prospects.forsaken && !is_awaited)
            || self.linger.is_some_and(|linger| now - self.progressed >= linger)
    }
}
