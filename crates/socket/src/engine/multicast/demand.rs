//! Subscriptions across a group, for a publisher that sends on demand.

use std::cell::OnceCell;
use std::time::Duration;

use fanwire_pgm::Interest;

use crate::engine::state::peer::Link;
use crate::engine::{Engine, Timer};

/// A subscriber with more prefixes than this asks for everything, which costs no time to work out.
const MAX_SUMMARIZED: usize = 4096;
/// Changes that follow one another closely go in one report.
const DELAY: Duration = Duration::from_millis(1);

/// A subscriber's prefixes as sources get them, worked out when one first asks.
#[derive(Debug, Default)]
pub(in crate::engine) struct Summary {
    count: usize,
    interest: OnceCell<Interest>,
}

impl Engine {
    /// The subscriptions have changed, and there are now `count`.
    pub(in crate::engine) fn tell_groups(&mut self, count: usize) {
        self.summary = Summary { count, interest: OnceCell::new() };
        if self.attendance.has_datagrams {
            self.timers.by(Timer::Multicast, self.now + DELAY);
        }
    }

    pub(super) fn interest(&self) -> &Interest {
        self.summary.interest.get_or_init(|| {
            let mut prefixes = Vec::new();
            match self.summary.count {
                ..=MAX_SUMMARIZED => self.filter.for_each(|prefix| prefixes.push(prefix.to_vec())),
                _ => prefixes.push(Vec::new()),
            }
            Interest::covering(prefixes)
        })
    }

    /// Makes a group's subscriptions those of its members. Routing must not be under way.
    pub(super) fn follow_demand(&mut self, key: usize) {
        while let Link::Group(sender) = &mut self.peers[key].link
            && let Some((wanted, prefix)) = sender.source.next_demand()
        {
            self.on_subscription(key, wanted, &prefix);
        }
    }
}
