//! When to write: at once after a pause, and together in a burst.
//!
//! The caller frames messages into a stage without taking the lock. While the stage is attended, a
//! timer is running and the caller need do no more. While it is not, the caller reports each
//! message, and the engine either writes it or starts the timer.

use std::time::{Duration, Instant};

use fanwire_sys::stage::{Fill, Stage, Writer};

use super::Burst;
use super::crew::PEERS_A_THREAD;
use crate::engine::{Engine, Timer};
use crate::queue::{Backing, Run};

/// The size of a stage.
const STAGE_BYTES: usize = 512 * 1024;

#[derive(Debug, Default)]
pub(in crate::engine) struct Batch {
    stage: Option<Stage>,
    /// How much of the stage has been handed to the peers.
    routed: Fill,
    /// Peers with something that has not been offered to their link yet.
    dirty: Vec<usize>,
    /// The timer's period while it runs.
    delay: Option<Duration>,
    /// Bytes routed in this period.
    bytes: usize,
    /// When the last write ended, if the sending thread has not paused since.
    wrote: Option<Instant>,
}

impl Batch {
    pub(super) fn unrouted(&self) -> Fill {
        let fill = self.stage.as_ref().map_or(self.routed, Stage::fill);
        Fill { len: fill.len - self.routed.len, records: fill.records - self.routed.records }
    }

    fn set_delay(&mut self, delay: Option<Duration>) {
        self.delay = delay;
        match (&self.stage, delay) {
            (Some(stage), Some(delay)) => stage.attend(delay == Burst::LONGEST_PERIOD),
            (Some(stage), None) => stage.leave(),
            (None, _) => {}
        }
    }
}

impl Engine {
    /// Something new waits to be written. Returns whether that is left to the timer.
    ///
    /// `paused` says that the thread has waited for something since it last sent.
    pub(crate) fn write_soon(&mut self, paused: bool) -> bool {
        if self.batch.delay.is_some() {
            return true;
        }
        if paused || !self.options.batching || !Burst::goes_on(self.batch.wrote, self.now) {
            self.flush();
            self.now = Instant::now();
            self.batch.wrote = Some(self.now);
            return false;
        }
        self.start_period(Burst::FIRST_PERIOD);
        true
    }

    /// Takes back the message just staged, if it has no channel to go to. Returns whether it did.
    pub(crate) fn unstage_stray(&mut self) -> bool {
        let stray = self.deals() && self.channels.len() == 0 && self.batch.unrouted().records == 1;
        if let Some(stage) = self.batch.stage.as_ref().filter(|_| stray) {
            self.batch.routed = stage.fill();
        }
        stray
    }

    /// Writes what has gathered, and stops the timer. Returns whether it was running.
    pub(crate) fn stop_gathering(&mut self) -> bool {
        let gathering = self.batch.delay.is_some();
        self.batch.set_delay(None);
        self.timers.set(Timer::Flush, None);
        self.flush();
        gathering
    }

    /// Makes sure that `writer` admits a message of `len` bytes, and as many more as there is room for.
    /// Returns how many messages that may be.
    pub(crate) fn refill_stage(&mut self, writer: &mut Writer, len: usize) -> usize {
        if writer.remaining() < len {
            self.flush();
            self.batch.stage = None;
            writer.restart(STAGE_BYTES);
            (self.batch.stage, self.batch.routed) = (Some(writer.stage()), Fill::default());
            if let Some(delay) = self.batch.delay {
                // The caller is keeping up by itself, so the timer need not bring a second thread.
                self.now = Instant::now();
                self.start_period((delay * 2).min(Burst::LONGEST_PERIOD));
            }
        }
        let credit = self.credit();
        writer.allow(credit.bytes.max(len));
        credit.messages.max(1)
    }

    pub(in crate::engine) fn on_flush_timer(&mut self) {
        let Some(delay) = self.batch.delay else { return };
        let bytes = self.batch.bytes + self.batch.unrouted().len;
        let Some(next) = Burst::next_period(delay, bytes) else {
            self.stop_gathering();
            self.batch.wrote = Some(Instant::now());
            return;
        };
        self.flush();
        self.now = Instant::now();
        self.start_period(next);
    }

    fn start_period(&mut self, delay: Duration) {
        self.batch.set_delay(Some(delay));
        self.batch.bytes = 0;
        self.timers.set(Timer::Flush, Some(self.now + delay));
    }

    /// Offers all that has been sent to the links.
    pub(in crate::engine) fn flush(&mut self) {
        self.route_staged(true);
        self.write_marked();
    }

    /// Writes to the peers that [`Self::mark_dirty`] has named.
    pub(crate) fn write_marked(&mut self) {
        if self.batch.dirty.len() > PEERS_A_THREAD && self.has_crew() {
            self.write_together();
        }
        while let Some(key) = self.batch.dirty.pop() {
            if self.peers.get_mut(key).is_some_and(|peer| std::mem::take(&mut peer.dirty)) {
                self.write(key);
            }
        }
    }

    /// Hands the staged messages to the peers that want them.
    pub(in crate::engine) fn route_staged(&mut self, write: bool) {
        let Some(stage) = self.batch.stage.take() else { return };
        let (from, to) = (self.batch.routed, stage.fill());
        if from != to {
            let bytes = &stage.as_ref()[from.len..to.len];
            (self.batch.routed, self.batch.bytes) = (to, self.batch.bytes + bytes.len());
            self.route(
                Run { bytes, messages: to.records - from.records, backing: Backing::Stage(&stage) },
                write,
            );
        }
        self.batch.stage = Some(stage);
    }

    /// Has a peer written to at the next flush.
    pub(in crate::engine) fn mark_dirty(&mut self, key: usize) {
        if !std::mem::replace(&mut self.peers[key].dirty, true) {
            self.batch.dirty.push(key);
        }
    }
}
