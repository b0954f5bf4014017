//! Takes a publisher's kept values no faster than the program reads them.
//!
//! Holding back a connection holds back all its topics. So a connection is held back only while all
//! its topics go to one queue. Otherwise the queue takes all kept values, even beyond its size.

use super::sinks::{SinkIndex, Sinks};
use super::stream::Stream;
use super::streams::Streams;
use crate::Policy;
use crate::encoding::TopicKey;

#[derive(Debug, Default)]
pub(super) struct Pacing {
    queues: Queues,
    /// The streams that may still be waiting for kept values.
    unfinished: Vec<TopicKey>,
}

/// The queues that a publisher's streams have gone to.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Queues {
    #[default]
    None,
    One(SinkIndex),
    Several,
}

impl Pacing {
    /// Notes that a stream is new, or has new queues.
    pub(super) fn on_stream(&mut self, stream: &Stream) {
        self.queues = match (self.queues, &stream.routes[..]) {
            (Queues::None, &[route]) => Queues::One(route),
            (Queues::One(known), &[route]) if known == route => self.queues,
            _ => Queues::Several,
        };
        if stream.awaits_kept() {
            self.unfinished.push(stream.key);
        }
    }

    /// Whether all kept values have come.
    pub(super) fn is_complete(&mut self, streams: &mut Streams) -> bool {
        let mut is_finished =
            |&mut key: &mut _| !streams.with_key(key).is_some_and(|stream| stream.awaits_kept());
        while self.unfinished.pop_if(&mut is_finished).is_some() {}
        if streams.len() == 0 {
            *self = Self::default();
        }
        self.unfinished.is_empty()
    }

    /// Whether the publisher should be held back. If its program would have to wait, because it
    /// `is_urgent`, it is held back only for a queue that blocks.
    pub(super) fn holds_back(
        &mut self,
        is_urgent: bool,
        streams: &mut Streams,
        sinks: &Sinks,
    ) -> bool {
        if self.is_complete(streams) {
            return false;
        }
        let Queues::One(route) = self.queues else { return false };
        sinks.has_kept_backlog(route)
            && (!is_urgent || sinks.queue(route).policy() == Policy::Block)
    }
}
