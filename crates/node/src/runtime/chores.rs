//! What a node does now and then: it ages the history, and reports what that has lost.

use std::time::{Duration, Instant};

use super::Runtime;
use crate::options::Role;
use crate::{NodeEvent, lock};

const REPORT_PERIOD: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Chores {
    pub(super) next: Instant,
    next_report: Instant,
    stranded: u64,
}

impl Chores {
    pub(super) fn new() -> Self {
        Self { next: Instant::now(), next_report: Instant::now(), stranded: 0 }
    }

    /// Returns whether they were due.
    pub(super) fn run(&mut self, runtime: &Runtime, now: Instant) -> bool {
        if now < self.next {
            return false;
        }
        let (mut events, reports) = (Vec::new(), now >= self.next_report);
        if reports {
            self.next_report = now + REPORT_PERIOD;
            let intake = lock(&runtime.intake);
            intake.trim();
            if runtime.role == Role::Impatient {
                intake.pass_over_slow_readers();
            }
        }
        let mut state = lock(&runtime.publishing);
        let outlet = &mut state.outlet;
        if outlet.tick(now) {
            runtime.announce();
        }
        self.next = now + outlet.period();
        if reports {
            events = outlet.overruns();
            let lost = outlet.stranded();
            let has_grown = std::mem::replace(&mut self.stranded, lost) < lost;
            events.extend(has_grown.then_some(NodeEvent::Stranded { lost }));
        }
        drop(state);
        events.into_iter().for_each(|event| runtime.events.emit(event));
        true
    }
}
