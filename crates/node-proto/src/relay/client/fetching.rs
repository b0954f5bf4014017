//! Fetches from one broker the values that publishers have left behind, no faster than the program
//! reads them.

use std::collections::VecDeque;
use std::time::Instant;

use crate::TopicFilter;
use crate::protocol::relay::{Message, TAKEN_STEP, encode_filters};
use crate::subscriber::{SinkIndex, Subscriber};

#[derive(Debug, Default)]
pub(super) struct Fetching {
    serial: u64,
    /// The queues whose values have yet to come, each with the serial number of its request.
    awaited: VecDeque<(u64, SinkIndex)>,
    /// The bytes of values that have come.
    taken: u64,
    /// The value of `taken` that the broker was last told.
    told: u64,
}

impl Fetching {
    /// Asks for the values of some filters, on behalf of some queues.
    pub(super) fn ask<'a>(
        &mut self,
        filters: impl Iterator<Item = &'a TopicFilter>,
        queues: impl Iterator<Item = SinkIndex>,
        send: impl FnOnce(Message<'_>),
    ) {
        let encoded = encode_filters(filters);
        if !encoded.is_empty() {
            self.serial += 1;
            self.awaited.extend(queues.map(|queue| (self.serial, queue)));
            send(Message::Fetch { serial: self.serial, filters: &encoded });
        }
    }

    pub(super) fn on_keep(&mut self, weight: u64) {
        self.taken += weight;
    }

    pub(super) fn on_fetched(&mut self, serial: u64) {
        while self.awaited.pop_front_if(|(asked, _)| *asked <= serial).is_some() {}
    }

    pub(super) fn is_complete(&self) -> bool {
        self.awaited.is_empty()
    }

    /// Returns an acknowledgement that lets the broker send more, unless every waiting queue has
    /// enough to read.
    pub(super) fn poll(
        &mut self,
        subscriber: &Subscriber,
        now: Instant,
    ) -> Option<Message<'static>> {
        let has_kept_backlog = |&(_, queue): &_| subscriber.has_kept_backlog(queue, now);
        let is_due = self.taken - self.told >= TAKEN_STEP
            && (self.is_complete() || !self.awaited.iter().all(has_kept_backlog));
        if !is_due {
            return None;
        }
        self.told = self.taken;
        Some(Message::Taken { bytes: self.taken })
    }
}
