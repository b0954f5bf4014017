//! When to write: at once after a pause, and together during a burst.
//!
//! The caller frames messages into a stage without taking the lock. While the flush timer runs, the stage tells the
//! caller that it need do no more. Otherwise the caller reports each message, which is then either written or
//! starts the timer.

use std::time::{Duration, Instant};

use fanwire_core::flush_timer::FlushTimer;
use fanwire_engine::Routing;
use fanwire_sys::stage::Writer;

/// The size of a stage.
const STAGE_BYTES: usize = 512 * 1024;

#[derive(Debug, Default)]
pub(super) struct Batching {
    timer: FlushTimer,
    /// When the timer's present period ends.
    pub(super) deadline: Option<Instant>,
    /// The bytes that had been routed when that period began.
    routed_before: u64,
}

impl Batching {
    /// Writes what is new, or leaves it to the timer if it `may_wait` and belongs to a burst. Returns whether the
    /// timer runs.
    #[inline]
    pub(super) fn write_soon(&mut self, may_wait: bool, routing: &mut Routing) -> bool {
        if self.timer.is_running() {
            return true;
        }
        if may_wait && let Some(period) = self.timer.start_if_in_burst(routing.peers.context.now) {
            self.begin_period(period, routing);
            return true;
        }
        routing.flush();
        self.timer.on_written(read_clock(routing));
        false
    }

    /// Stops the timer, and writes what has gathered. Returns whether the timer was running.
    pub(super) fn stop(&mut self, routing: &mut Routing) -> bool {
        self.deadline = None;
        if let Some(stage) = routing.stage() {
            stage.leave();
        }
        routing.flush();
        self.timer.stop()
    }

    /// Writes what the stage holds, and gives its `writer` an empty one.
    pub(super) fn renew_stage(&mut self, writer: &mut Writer, routing: &mut Routing) {
        routing.flush();
        // The writer can use its memory again only if nobody else holds the old stage.
        routing.set_stage(None);
        writer.restart(STAGE_BYTES);
        routing.set_stage(Some(writer.stage()));
        // The caller is keeping up by itself, so the timer need not bring in a second thread.
        if let Some(period) = self.timer.lengthen() {
            read_clock(routing);
            self.begin_period(period, routing);
        }
    }

    /// Ends the timer's present period.
    pub(super) fn on_deadline(&mut self, routing: &mut Routing) {
        let bytes = (routing.staged_bytes() - self.routed_before) as usize;
        let Some(period) = self.timer.next_period(bytes, Duration::ZERO) else {
            self.stop(routing);
            return self.timer.on_written(Instant::now());
        };
        routing.flush();
        read_clock(routing);
        self.begin_period(period, routing);
    }

    fn begin_period(&mut self, period: Duration, routing: &Routing) {
        if let Some(stage) = routing.stage() {
            stage.attend(self.timer.is_at_longest());
        }
        self.routed_before = routing.routed_bytes();
        self.deadline = Some(routing.peers.context.now + period);
    }
}

/// Moves the core's time on, after a write that may have taken long.
fn read_clock(routing: &mut Routing) -> Instant {
    let now = Instant::now();
    routing.peers.context.now = now;
    now
}
