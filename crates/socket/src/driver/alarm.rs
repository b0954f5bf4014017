//! Setting a socket's one system timer as seldom as possible.
//!
//! Setting a timer is dear in a virtual machine, and a false alarm, which wakes a thread, is dearer. So a timer
//! that is set too early is left alone until it is about to fire.

use std::time::Instant;

use fanwire_sys::poll::Timer;

#[derive(Debug, Default)]
pub(super) struct Alarm {
    /// When the system's timer will fire.
    set_for: Option<Instant>,
    /// Until then, a timer that is set too early can stay so.
    review: Option<Instant>,
}

impl Alarm {
    pub(super) fn on_fired(&mut self) {
        self.set_for = None;
    }

    /// Makes sure that the `timer` fires no later than `next`.
    #[inline]
    pub(super) fn update(&mut self, timer: &Timer, next: Instant, now: Instant) {
        if self.set_for.is_none_or(|set_for| next < set_for) || self.review <= Some(now) {
            self.reconsider(timer, next, now);
        }
    }

    fn reconsider(&mut self, timer: &Timer, next: Instant, now: Instant) {
        let left = |deadline: Instant| deadline.saturating_duration_since(now);
        let is_wrong =
            self.set_for.is_none_or(|set_for| next < set_for || left(set_for) < left(next) / 3);
        if is_wrong && timer.set(next.saturating_duration_since(Instant::now())).is_ok() {
            self.set_for = Some(next);
        }
        self.review = self.set_for.map(|set_for| now + left(set_for) / 8);
    }
}
