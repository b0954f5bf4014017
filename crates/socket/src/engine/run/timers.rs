//! Every timer of a socket, behind one timerfd.

use std::time::{Duration, Instant};

use fanwire_sys::poll;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::engine) enum Timer {
    /// Write what has gathered.
    Flush,
    /// Pace, send SPMs and repeat NAKs.
    Multicast,
    /// Dial or accept again.
    Retry,
    /// Send heartbeats, and drop dead peers and stalled handshakes.
    Sweep,
    /// Withdraw more subscriptions of a peer that is going.
    Retire,
    /// See how closing is getting on.
    Close,
    /// See how detached endpoints are getting on.
    Part,
    /// The caller has been away for a moment.
    Lease,
}

const ALL: [Timer; 8] = [
    Timer::Flush,
    Timer::Multicast,
    Timer::Retry,
    Timer::Sweep,
    Timer::Retire,
    Timer::Close,
    Timer::Part,
    Timer::Lease,
];

/// While the caller spins, the timerfd only stands by for multicast, and fires this much later.
const STANDING_BY: Duration = Duration::from_millis(2);

#[derive(Debug, Default)]
pub(in crate::engine) struct Timers {
    /// The caller watches the clock for [`Timer::Multicast`].
    pub(in crate::engine) is_watched: bool,
    deadlines: [Option<Instant>; ALL.len()],
    /// When the timerfd will fire.
    armed: Option<Instant>,
    /// No deadline is before this, and until `review` a timerfd that is set too early can stay so.
    earliest: Option<Instant>,
    review: Option<Instant>,
}

impl Timers {
    pub(in crate::engine) fn set(&mut self, timer: Timer, deadline: Option<Instant>) {
        self.deadlines[timer as usize] = deadline;
        self.earliest = self.earliest.into_iter().chain(deadline).min();
    }

    pub(in crate::engine) fn deadline(&self, timer: Timer) -> Option<Instant> {
        self.deadlines[timer as usize]
    }

    /// Makes the timer fire no later than `deadline`.
    pub(in crate::engine) fn by(&mut self, timer: Timer, deadline: Instant) {
        self.set(
            timer,
            Some(self.deadline(timer).map_or(deadline, |earlier| earlier.min(deadline))),
        );
    }

    pub(in crate::engine) fn take_due(
        &mut self,
        now: Instant,
    ) -> impl Iterator<Item = Timer> + use<> {
        let mut due = 0_u8;
        if self.earliest.is_some_and(|earliest| earliest <= now) {
            for (index, deadline) in self.deadlines.iter_mut().enumerate() {
                due |= u8::from(deadline.take_if(|deadline| *deadline <= now).is_some()) << index;
            }
        }
        std::iter::from_fn(move || {
            let timer = ALL.get(due.trailing_zeros() as usize)?;
            due &= due - 1;
            Some(*timer)
        })
    }

    /// The timerfd has fired.
    pub(super) fn fired(&mut self) {
        self.armed = None;
    }

    /// Setting a timer is dear in a virtual machine, and a false alarm, which wakes a thread, is
    /// dearer. So a timer that is set too early is left alone until it is about to fire.
    #[inline]
    pub(super) fn arm(&mut self, timerfd: &poll::Timer, now: Instant) {
        if self.armed.is_none() || self.earliest < self.armed || self.review <= Some(now) {
            self.rearm(timerfd, now);
        }
    }

    fn rearm(&mut self, timerfd: &poll::Timer, now: Instant) {
        self.earliest = self.deadlines.into_iter().flatten().min();
        let mut deadlines = self.deadlines;
        if self.is_watched
            && let Some(deadline) = &mut deadlines[Timer::Multicast as usize]
        {
            *deadline += STANDING_BY;
        }
        let Some(next) = deadlines.into_iter().flatten().min() else { return };

        let left = |deadline: Instant| deadline.saturating_duration_since(now);
        let wrong = self.armed.is_none_or(|armed| next < armed || left(armed) < left(next) / 3);
        if wrong && timerfd.set(next.saturating_duration_since(Instant::now())).is_ok() {
            self.armed = Some(next);
        }
        self.review = self.armed.map(|armed| now + left(armed) / 8);
    }
}
