//! Forwards the messages of nodes to plain subscribers.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::{fmt, mem};

use fanwire_node::{Delivery, TopicFilter, inner};
use fanwire_socket::Error;
use fanwire_zmtp::{Gap, frame};
use foldhash::HashMap;
use futures_core::Stream;

use super::last_values::LastValues;
use super::{Batch, Gateway};
use crate::ports::Sockets;
use crate::switch::Switch;

/// These limits are a little below what a node can subscribe to. Past either of them, the gateway
/// subscribes to everything from then on.
const MAX_FILTERS: usize = 60_000;
const MAX_FILTER_BYTES: usize = 1_000_000;

pub(super) struct Outflow {
    /// How many subscriptions each prefix stands for.
    filters: HashMap<Box<str>, usize>,
    bytes: usize,
    wants_all: bool,
    /// Whether a prefix has been withdrawn since the deliveries were last passed on.
    has_shrunk: bool,
    deliveries: Option<Pin<Box<dyn Stream<Item = Delivery> + Send>>>,
    waker: Waker,
    last: LastValues,
}

/// Returns the part of a prefix that is whole characters, or `None` if no topic can start with the
/// prefix.
pub(super) fn as_text(prefix: &[u8]) -> Option<&str> {
    let text = match str::from_utf8(prefix) {
        Ok(text) => text,
        Err(cut) if cut.error_len().is_none() => {
            str::from_utf8(&prefix[..cut.valid_up_to()]).ok()?
        }
        Err(_) => return None,
    };
    (text.is_empty() || inner::is_topic(text)).then_some(text)
}

impl Outflow {
    pub(super) fn new(kept_bytes: usize, waker: Waker) -> Self {
        let filters = HashMap::default();
        let last = LastValues::new(kept_bytes);
        Self {
            filters,
            bytes: 0,
            wants_all: false,
            has_shrunk: false,
            deliveries: None,
            waker,
            last,
        }
    }

    pub(super) fn add(&mut self, prefix: &str, gateway: &mut Gateway) -> Result<(), Error> {
        if self.wants_all {
            return Ok(());
        }
        let count = self.filters.entry(prefix.into()).or_default();
        *count += 1;
        self.bytes += if *count == 1 { prefix.len() } else { 0 };
        let node = gateway.node()?;
        if self.deliveries.is_none() {
            self.deliveries = Some(Box::pin(node.default_receiver()?.into_stream()));
        }
        self.wants_all = self.filters.len() > MAX_FILTERS || self.bytes > MAX_FILTER_BYTES;
        node.register_sub(TopicFilter::prefix(if self.wants_all { "" } else { prefix }))
    }

    pub(super) fn withdraw(&mut self, prefix: &str, gateway: &Gateway) {
        let Some(count) = self.filters.get_mut(prefix).filter(|_| !self.wants_all) else { return };
        *count -= 1;
        if *count == 0 {
            self.filters.remove(prefix);
            self.bytes -= prefix.len();
            self.has_shrunk = true;
            if let Some(node) = &gateway.node {
                drop(node.unregister_sub(TopicFilter::prefix(prefix)));
            }
            self.forget_unwanted(prefix);
        }
    }

    /// Returns the last values, as frames, for a subscriber that is about to be added. They cover
    /// only the topics that other subscribers get already. The values of any other topic will come
    /// from its publisher.
    pub(super) fn last_values(&mut self, prefix: &str, is_due: impl Fn(&str) -> bool) -> Vec<u8> {
        self.forget_unwanted(prefix);
        let mut frames = Vec::new();
        for (topic, values) in self.last.under(prefix).filter(|(topic, _)| is_due(topic)) {
            for value in values {
                frame::put_message(&mut frames, &[topic.as_bytes(), value]);
            }
        }
        frames
    }

    /// Forwards the gateway's deliveries. The stream yields after some thousands, and wakes the
    /// waker for the rest. After a withdrawal the stream is emptied, or the prefix's next
    /// subscriber would get old messages with a hole behind them.
    pub(super) fn deliver(&mut self, out: &mut Batch, switch: &Switch<Sockets>) {
        let Some(deliveries) = &mut self.deliveries else { return };
        let mut context = Context::from_waker(&self.waker);
        let mut current = None;
        let must_empty = mem::take(&mut self.has_shrunk);
        let mut next = || match deliveries.as_mut().poll_next(&mut context) {
            // The stream never yields twice in a row, so the second answer shows whether it is
            // empty.
            Poll::Pending if must_empty => deliveries.as_mut().poll_next(&mut context),
            answer => answer,
        };
        while let Poll::Ready(Some(delivery)) = next() {
            let message = match delivery {
                Delivery::Message(message) => message,
                Delivery::Gap(gap) => {
                    // A socket's gap names no topic, so a coarse gap is passed on like any other.
                    out.put_gap(Gap::AtMost(gap.lost()));
                    if gap.is_open() {
                        out.put_gap(Gap::Unknown);
                    }
                    continue;
                }
            };
            let topic = message.topic();
            let value = message.value();
            out.put(|frames| frame::put_message(frames, &[topic.as_bytes(), value]));
            // A registration identifies its topic, and is cheaper than the name to compare and to
            // keep.
            let source = (message.publisher(), message.registration());
            current.take_if(|(last, _)| *last != source);
            let (_, keep_last) = *current.get_or_insert_with(|| (source, switch.keep_last(topic)));
            if keep_last > 0 {
                self.last.add(&message, keep_last, |node| switch.has_node(node));
            }
        }
    }

    fn forget_unwanted(&mut self, prefix: &str) {
        self.last.retain_under(prefix, |topic| is_wanted(&self.filters, self.wants_all, topic));
    }
}

fn is_wanted(filters: &HashMap<Box<str>, usize>, wants_all: bool, topic: &str) -> bool {
    let mut starts = (0..=topic.len()).filter_map(|end| topic.get(..end));
    wants_all || starts.any(|start| filters.contains_key(start))
}

impl fmt::Debug for Outflow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outflow").field("filters", &self.filters).finish_non_exhaustive()
    }
}
