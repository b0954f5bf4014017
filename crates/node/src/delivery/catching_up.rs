//! Drives a receiver that catches up: gives it the time, wakes it when that is due, and publishes its fetches.

use std::fmt;
use std::sync::{Arc, Weak};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant, SystemTime};

use fanwire_node_proto::catch_up::{CatchUp, Entry, Position, Start};
use fanwire_node_proto::{Now, TopicFilter, make};
use fanwire_socket::Error;
use fanwire_sys::process::spawn_service;
use flume::RecvTimeoutError;

use crate::runtime::Runtime;
use crate::{Delivery, ReceiverOptions};

/// How often the node is asked whether it has met everybody.
const SETTLING_POLL_PERIOD: Duration = Duration::from_millis(5);

pub(crate) struct CatchingUp {
    logic: CatchUp,
    runtime: Weak<Runtime>,
    /// Sets the alarm, which a thread of this receiver keeps.
    alarm: flume::Sender<(Instant, Waker)>,
    next_settling_poll: Instant,
}

impl CatchingUp {
    pub(crate) fn new(
        runtime: &Arc<Runtime>,
        filters: &[TopicFilter],
        start: Start,
        options: ReceiverOptions,
    ) -> Result<Self, Error> {
        let (alarm, settings) = flume::unbounded();
        spawn_service("fanwire-alarm", move || keep_alarm(&settings))?;
        let logic = runtime.change_subscriptions(|core, instant| {
            let queue = options.apply(core.queue_config());
            CatchUp::new(core, filters, queue, start, Now { instant, time: SystemTime::now() })
        })?;
        runtime.publishing.register(logic.fetch_topic(), None)?;
        Ok(Self {
            logic,
            runtime: Arc::downgrade(runtime),
            alarm,
            next_settling_poll: Instant::now(),
        })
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

    pub(crate) fn is_withholding(&self) -> bool {
        self.logic.is_withholding(Instant::now())
    }

    /// Is ready with true if there may be further entries, and with false once there will be none.
    pub(crate) fn poll_take(&mut self, waker: Option<&Waker>, instant: Instant) -> Poll<bool> {
        let runtime = self.runtime.upgrade();
        if self.logic.is_settling() && instant >= self.next_settling_poll {
            self.next_settling_poll = instant + SETTLING_POLL_PERIOD;
            if runtime.as_ref().is_some_and(|runtime| runtime.has_snapshot().unwrap_or(false)) {
                self.logic.on_settled();
            }
        }
        let outcome = self.logic.turn(waker, Now { instant, time: SystemTime::now() });
        for fetch in Vec::from_iter(self.logic.take_fetches()) {
            if let Some(runtime) = &runtime {
                // A fetch that finds no room is sent again later, as a lost one is.
                let _ = runtime.publishing.publish(
                    self.logic.fetch_topic(),
                    &fetch,
                    Some(Duration::ZERO),
                );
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
        if let Some(runtime) = self.runtime.upgrade() {
            // This fails only if the node has closed.
            let _ = runtime.publishing.unregister(self.logic.fetch_topic());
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
