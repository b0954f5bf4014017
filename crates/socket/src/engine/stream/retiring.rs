//! Removing a peer that has very many subscriptions. All at once, that would hold up the others for seconds.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use fanwire_sys::poll::Interest;

use crate::Reason;
use crate::engine::state::peer::Link;
use crate::engine::{Engine, Timer};

/// With more than so many, they are withdrawn in steps of this size, with pauses in between.
const MANY: usize = 32 * 1024;
const STEP: usize = 8 * 1024;
const PAUSE: Duration = Duration::from_micros(500);

/// Doomed peers that stay until the index no longer has their keys, and why they go.
#[derive(Debug, Default)]
pub(in crate::engine) struct Retiring(VecDeque<(usize, Reason)>);

impl Engine {
    /// Has a doomed peer removed, in steps unless the program has asked for it.
    pub(in crate::engine) fn retire(&mut self, key: usize, reason: Reason) {
        let peer = &mut self.peers[key];
        match &mut peer.link {
            Link::Stream(connection) if peer.wants.len() > MANY && reason != Reason::Detached => {
                // Removing a descriptor that is in the set does not fail.
                let _ = connection.stream.watch(&self.io.epoll, 0, Interest::NONE);
                self.retiring.0.push_back((key, reason));
                self.timers.by(Timer::Retire, self.now);
            }
            _ => self.doomed.push((key, reason)),
        }
    }

    /// If the peer is retiring, it goes with the next removals.
    pub(in crate::engine) fn hurry_retiring(&mut self, key: usize) {
        let place = self.retiring.0.iter().position(|&(other, _)| other == key);
        self.doomed.extend(place.and_then(|place| self.retiring.0.remove(place)));
    }

    pub(in crate::engine) fn continue_retiring(&mut self) {
        let Some(&(key, _)) = self.retiring.0.front() else { return };
        self.withdraw_some(key, STEP);
        if self.peers[key].wants.len() <= STEP {
            self.hurry_retiring(key);
        }
        self.now = Instant::now();
        self.timers.by(Timer::Retire, self.now + PAUSE);
    }
}
