//! The two ends of a stream, and what is on its way to each.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::HostId;

/// A stream between two hosts. The end that has connected comes first.
#[derive(Debug)]
pub(crate) struct Stream {
    pub(crate) ends: [End; 2],
    /// The time since which nothing passes on the stream.
    pub(crate) swallowed: Option<Instant>,
}

#[derive(Debug)]
pub(crate) struct End {
    pub(crate) host: HostId,
    /// This end gives the stream up after this long without a sign of the other.
    pub(crate) liveness: Duration,
    pub(crate) is_open: bool,
    /// The segments on their way to this end, each with the time of its arrival.
    pub(crate) incoming: VecDeque<(Instant, Segment)>,
    /// The bytes in those segments.
    pub(crate) bytes: usize,
}

#[derive(Debug)]
pub(crate) enum Segment {
    Ready,
    Message(Vec<u8>),
    Closed,
}

impl Stream {
    pub(crate) fn new(hosts: [HostId; 2], liveness: [Duration; 2]) -> Self {
        let end = |side: usize| End {
            host: hosts[side],
            liveness: liveness[side],
            is_open: true,
            incoming: VecDeque::new(),
            bytes: 0,
        };
        Self { ends: [0, 1].map(end), swallowed: None }
    }
}

impl End {
    /// Nothing overtakes on a stream, and nothing follows its end.
    pub(crate) fn push(&mut self, at: Instant, segment: Segment) {
        if self.is_open && !matches!(self.incoming.back(), Some((_, Segment::Closed))) {
            self.bytes += segment.len();
            self.incoming
                .push_back((self.incoming.back().map_or(at, |(last, _)| at.max(*last)), segment));
        }
    }

    pub(crate) fn next(&self) -> Option<Instant> {
        self.incoming.front().map(|(at, _)| *at)
    }

    pub(crate) fn pop(&mut self) -> Option<Segment> {
        self.incoming.pop_front().map(|(_, segment)| segment).inspect(|it| self.bytes -= it.len())
    }

    pub(crate) fn drop_after(&mut self, time: Instant) {
        while let Some((_, segment)) = self.incoming.pop_back_if(|(at, _)| *at > time) {
            self.bytes -= segment.len();
        }
    }
}

impl Segment {
    fn len(&self) -> usize {
        if let Self::Message(message) = self { message.len() } else { 0 }
    }
}
