//! Drives a receiver that catches up: gives it the time, wakes it when that is due, and publishes its fetches.

use std::fmt;
use std::sync::Weak;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant, SystemTime};

use fanwire_node_proto::catch_up::{CatchUp, Entry, Position};
use fanwire_node_proto::{Now, make};
use fanwire_socket::Error;
use fanwire_sys::process::spawn_service;
use flume::RecvTimeoutError;

use crate::Delivery;

/// How often the node is asked whether it has met everybody.
const SETTLING_POLL_PERIOD: Duration = Duration::from_millis(5);

/// What such a receiver needs of its node.
pub(crate) trait Fetcher: Send + Sync {
    /// Whether the node has met the publishers of all its subscriptions.
    fn has_met_everybody(&self) -> bool;

    /// Publishes a fetch if there is room. One that finds none is sent again later, as a lost one is.
    fn publish_fetch(&self, topic: &str, fetch: &[u8]);

    fn end_fetches(&self, topic: &str);
}

pub(crate) struct CatchingUp {
    logic: CatchUp,
    node: Weak<dyn Fetcher>,
    /// Sets the alarm, which a thread of this receiver keeps.
    alarm: flume::Sender<(Instant, Waker)>,
    next_settling_poll: Instant,
}

impl CatchingUp {
    pub(crate) fn new(logic: CatchUp, node: Weak<dyn Fetcher>) -> Result<Self, Error> {
        let (alarm, settings) = flume::unbounded();
        let receiver = Self { logic, node, alarm, next_settling_poll: Instant::now() };
        spawn_service("fanwire-alarm", move || keep_alarm(&settings))?;
        Ok(receiver)
    }

    #[inline(always)]
    pub(crate) fn next_entry(&mut self) -> Option<Entry> {
        self.logic.next_entry()
    }

    /// Like [`Self::next_entry`], but without the notes.
    #[inline(never)]
    pub(crate) fn next_delivery(&mut self) -> Option<Delivery> {
        loop {
            match self.next_entry()?.delivery {
                Delivery::Gap(note) if !make::loss_of(&note).is_gap() => {}
                delivery => return Some(delivery),
            }
        }
    }

    pub(crate) fn position(&self) -> &Position {
        self.logic.position()
    }

    pub(crate) fn is_live(&self) -> bool {
        self.logic.is_live()
    }

    pub(crate) fn is_recorded(&self) -> bool {
        self.logic.is_recorded()
    }

    pub(crate) fn is_withholding(&self) -> bool {
        self.logic.is_withholding(Instant::now())
    }

    /// Is ready with true if there may be further entries, and with false once there will be none.
    pub(crate) fn poll_take(&mut self, waker: Option<&Waker>, instant: Instant) -> Poll<bool> {
        let node = self.node.upgrade();
        if self.logic.is_settling() && instant >= self.next_settling_poll {
            self.next_settling_poll = instant + SETTLING_POLL_PERIOD;
            if node.as_ref().is_some_and(|node| node.has_met_everybody()) {
                self.logic.on_settled();
            }
        }
        let outcome = self.logic.turn(waker, Now { instant, time: SystemTime::now() });
        for fetch in Vec::from_iter(self.logic.take_fetches()) {
            if let Some(node) = &node {
                node.publish_fetch(self.logic.fetch_topic(), &fetch);
            }
        }
        if let (Poll::Pending, Some(deadline), Some(waker)) =
            (outcome, self.logic.deadline(), waker)
        {
            let _ = self.alarm.send((deadline, waker.clone()));
        }
        outcome
    }
}

impl Drop for CatchingUp {
    fn drop(&mut self) {
        if let Some(node) = self.node.upgrade() {
            node.end_fetches(self.logic.fetch_topic());
        }
    }
}

impl fmt::Debug for CatchingUp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CatchingUp").field("is_live", &self.is_live()).finish_non_exhaustive()
    }
}

/// Wakes the waker of the last setting at its time, until the receiver is dropped.
fn keep_alarm(settings: &flume::Receiver<(Instant, Waker)>) {
    while let Ok(mut setting) = settings.recv() {
        loop {
            match settings.recv_deadline(setting.0) {
                Ok(next) => setting = next,
                Err(RecvTimeoutError::Timeout) => break setting.1.wake(),
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }
}
