//! The timers of a socket's core.

use std::time::Instant;

/// What is to be done at a deadline.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Timer {
    /// Run the links of multicast groups, which pace their packets and repeat their requests.
    Group,
    /// Dial or accept again.
    Retry,
    /// Look at every connection: send heartbeats, and drop dead peers and stalled handshakes.
    Sweep,
    /// Withdraw some more subscriptions of a peer that is being removed.
    Retire,
    /// See how closing is getting on.
    Close,
    /// See how the delivery to detached endpoints is getting on.
    Part,
    /// Free the buffers of large messages that have not been needed lately.
    Tidy,
}

const ALL: [Timer; 7] = [
    Timer::Group,
    Timer::Retry,
    Timer::Sweep,
    Timer::Retire,
    Timer::Close,
    Timer::Part,
    Timer::Tidy,
];

/// The deadline of each timer that is set.
#[derive(Debug, Default)]
pub struct Timers {
    deadlines: [Option<Instant>; ALL.len()],
    earliest: Option<Instant>,
}

impl Timers {
    /// When a timer will fire, if it is set.
    pub fn deadline(&self, timer: Timer) -> Option<Instant> {
        self.deadlines[timer as usize]
    }

    /// Makes a timer fire no later than `deadline`.
    #[inline]
    pub fn fire_by(&mut self, timer: Timer, deadline: Instant) {
        for entry in [&mut self.deadlines[timer as usize], &mut self.earliest] {
            *entry = Some(entry.map_or(deadline, |earlier| earlier.min(deadline)));
        }
    }

    /// The earliest deadline of all timers but one.
    pub fn earliest_besides(&self, timer: Timer) -> Option<Instant> {
        ALL.into_iter().filter(|&other| other != timer).filter_map(|it| self.deadline(it)).min()
    }

    #[inline]
    pub(crate) fn earliest(&self) -> Option<Instant> {
        self.earliest
    }

    /// Replaces a timer's deadline.
    pub(crate) fn set(&mut self, timer: Timer, deadline: Instant) {
        self.deadlines[timer as usize] = Some(deadline);
        self.earliest = self.deadlines.into_iter().flatten().min();
    }

    /// Clears the timers that are due, and returns them.
    pub(crate) fn take_due(&mut self, now: Instant) -> impl Iterator<Item = Timer> + use<> {
        let due = self.deadlines.each_mut().map(|entry| entry.take_if(|deadline| *deadline <= now));
        self.earliest = self.deadlines.into_iter().flatten().min();
        ALL.into_iter().filter(move |&timer| due[timer as usize].is_some())
    }
}
