//! Decides when a member reports. That is at once in a small group, and spread out in a large one.

use std::time::{Duration, Instant};

use crate::feedback::{Advice, Report};

/// A source that has just started takes its group for small, so first reports are always spread.
const FIRST_SPREAD: Duration = Duration::from_millis(10);
/// Progress of this many packets is reported at the usual interval.
const NOTABLE_PROGRESS: i32 = 16;
/// Any lesser change can wait for this long.
const MINOR_CHANGE_DELAY: Duration = Duration::from_millis(50);

#[derive(Debug, Default)]
pub(super) struct ReportTimer {
    last: Option<(Report, Instant)>,
    /// The time since which there has been something to report, and the random fraction of the spread
    /// to wait.
    pending: Option<(Instant, f64)>,
    /// The source has asked for a report since the last one.
    pub(super) polled: bool,
    pub(super) due: Option<Instant>,
}

impl ReportTimer {
    /// Works out when `report` is due.
    pub(super) fn schedule(
        &mut self,
        report: &Report,
        advice: Advice,
        rng: &mut fastrand::Rng,
        now: Instant,
    ) {
        let interval = advice.report_interval();
        let mut spread = |over: Duration| {
            let (since, place) = *self.pending.get_or_insert_with(|| (now, rng.f64()));
            since + over.mul_f64(place)
        };
        self.due = match self.last {
            None => Some(spread(interval.max(FIRST_SPREAD))),
            Some(_) if report.leaving && !self.polled => None,
            Some((last, sent)) => {
                let keep_alive = advice.keep_alive.max(interval);
                Some(match urgency(&last, report, self.polled, advice) {
                    None => sent + keep_alive,
                    Some(wait) if advice.is_small_group() => sent + wait.min(keep_alive),
                    Some(wait) => spread(interval).max(sent + wait.min(keep_alive)),
                })
            }
        };
    }

    /// Gives a serial number to a report that is about to be sent.
    pub(super) fn stamp(&mut self, report: Report, serial: &mut u32, now: Instant) -> Report {
        *serial = serial.wrapping_add(1);
        let report = Report { serial: *serial, ..report };
        self.last = Some((report, now));
        self.pending = None;
        self.polled = false;
        report
    }

    pub(super) fn has_reported(&self) -> bool {
        self.last.is_some()
    }
}

/// Returns how soon after the `last` report this one should go, or `None` if it says nothing new.
fn urgency(last: &Report, report: &Report, polled: bool, advice: Advice) -> Option<Duration> {
    let edge = |report: &Report| report.have.wrapping_add(report.room);
    let moved = (report.known.wrapping_sub(last.known) as i32)
        .max(edge(report).wrapping_sub(edge(last)) as i32);
    // The source runs out of credit after four such strides.
    let stride = (report.buffer.min(report.room) / 4).max(8) as i32;
    let state = |report: &Report| (report.leaving, report.held_up, report.subscribed, report.wants);
    let counts =
        |report: &Report| (report.known, report.have, report.position, report.lost, report.queued);
    if advice.is_small_group() && (polled || moved >= stride) {
        Some(Duration::ZERO)
    } else if polled || moved >= NOTABLE_PROGRESS || state(report) != state(last) {
        Some(advice.report_interval())
    } else if counts(report) != counts(last) {
        Some(advice.report_interval().max(MINOR_CHANGE_DELAY))
    } else {
        None
    }
}
