//! The topics that a node receives from one publisher, and how far it has got in them.

use std::mem;
use std::time::Instant;

use foldhash::HashSet;

use super::assembly::Assembly;
use super::clock::PublisherClock;
use super::connection::Connection;
use super::ending::Ending;
use super::pacing::Pacing;
use super::shared::Shared;
use super::sinks::{GENERAL, Routes, SinkIndex};
use super::stream::Stream;
use super::streams::{Packed, Streams};
use crate::delivery::Loss;
use crate::discovery::Record;
use crate::encoding::{Position, TopicKey};
use crate::protocol::item::Synced;
use crate::topic::MAX_ENDED;
use crate::{NodeId, TopicFilter};

#[derive(Debug)]
pub(super) struct ReceivedTopics {
    pub(super) publisher: NodeId,
    pub(super) streams: Streams,
    /// The large values that have arrived in part on the connection.
    pub(super) assembly: Assembly,
    pub(super) pacing: Pacing,
    pub(super) ending: Ending,
    /// How far the publisher has opened the topics. A topic that this covers and that has no stream
    /// has ended.
    pub(super) synced: Synced,
    /// The topics that ended while the publisher had older filters. `synced` does not cover them,
    /// so a new connection has to list them.
    pub(super) finished: Vec<Position>,
    /// The number of messages that the publisher has reported lost.
    pub(super) lost: u64,
    /// This node may have had messages from before this time, and has dropped its state about them.
    pub(super) forgotten: Option<Instant>,
    /// The publisher has been a member, and has not closed.
    pub(super) may_reconnect: bool,
    /// The publisher has been given up and has not connected since, so its streams have had their
    /// final gaps.
    pub(super) is_given_up: bool,
}

/// A queue that has just been added.
#[derive(Debug, Clone, Copy)]
pub(super) struct NewQueue<'a> {
    pub(super) index: SinkIndex,
    /// The topics whose waiting messages have been moved to it from the general queue.
    pub(super) handed_over: &'a HashSet<(NodeId, &'a str)>,
}

impl ReceivedTopics {
    pub(super) fn new(publisher: NodeId, forgotten: Option<Instant>) -> Self {
        Self {
            publisher,
            streams: Streams::default(),
            assembly: Assembly::default(),
            pacing: Pacing::default(),
            ending: Ending::default(),
            synced: Synced::default(),
            finished: Vec::new(),
            lost: 0,
            forgotten,
            may_reconnect: false,
            is_given_up: false,
        }
    }

    /// Whether a topic has begun and not ended, or the publisher may have had a topic that was
    /// missed.
    pub(super) fn is_unfinished(&self) -> bool {
        self.streams.len() > 0
            || self.synced.registrations < self.ending.unseen
            || self.ending.has_missed()
    }

    /// Whether a later connection, or further values from a broker, would need any of this state.
    pub(super) fn is_worth_keeping(&self) -> bool {
        (self.may_reconnect && self.synced.version > 0) || self.streams.len() > 0
    }

    /// Whether the publisher has confirmed the present filters.
    pub(super) fn is_synced(&self, shared: &Shared) -> bool {
        self.synced.version >= shared.subscriptions.version
    }

    /// Whether the publisher has confirmed the present filters, and has sent all their kept values.
    pub(super) fn has_snapshot(&mut self, shared: &Shared) -> bool {
        self.is_synced(shared) && self.pacing.is_complete(&mut self.streams)
    }

    pub(super) fn count_lost(&mut self, count: u64) {
        self.lost = self.lost.saturating_add(count);
    }

    /// Takes the streams out in a compact form, for a time without a connection.
    pub(super) fn pack(&mut self, shared: &mut Shared) -> Packed {
        self.assembly = Assembly::default();
        self.pacing = Pacing::default();
        let out = &mut shared.writer(self.publisher);
        for stream in self.streams.iter_mut() {
            stream.with_snapshot(|snapshot, owner| snapshot.release_holding(owner, out));
        }
        shared.sinks.commit();
        mem::take(&mut self.streams).pack(shared.subscriptions.version, shared.sinks.count)
    }

    /// Puts back the streams that have been wanted ever since they were packed, and gives them
    /// their present queues.
    pub(super) fn unpack(&mut self, packed: Packed, shared: &mut Shared) {
        let Packed { version, queues, .. } = packed;
        for mut stream in packed.into_streams() {
            let Some(since) =
                shared.subscriptions.since(&stream.name).filter(|since| since.version <= version)
            else {
                continue;
            };
            let routes = shared.subscriptions.routes(&stream.name);
            let is_old = |&route: &SinkIndex| shared.sinks.serial(route) < queues;
            stream.set_routes(
                routes.iter().copied().filter(is_old).collect(),
                &mut shared.held_bytes,
            );
            for &route in routes.iter().filter(|route| !is_old(route)) {
                stream.add_late_queue(route, since.version, &shared.sinks);
            }
            stream.routes = routes;
            self.pacing.on_stream(&stream);
            self.streams.insert(stream);
        }
    }

    /// Gives the streams that match a filter their present queues, and drops those that are no
    /// longer wanted.
    pub(super) fn reroute(
        &mut self,
        filter: &TopicFilter,
        new: Option<NewQueue<'_>>,
        mut connection: Option<&mut Connection>,
        shared: &mut Shared,
    ) {
        if self.streams.len() == 0 {
            return;
        }
        for key in self.streams.matching(filter) {
            let Some(stream) = self.streams.with_key(key) else { continue };
            let Some(since) = shared.subscriptions.since(&stream.name) else {
                stream.set_routes(Routes::new(), &mut shared.held_bytes);
                self.remove(key, connection.as_deref_mut(), shared);
                continue;
            };
            let was_general = stream.routes[..] == [GENERAL];
            stream.set_routes(shared.subscriptions.routes(&stream.name), &mut shared.held_bytes);
            if let Some(NewQueue { index, handed_over }) = new
                && !(was_general && handed_over.contains(&(self.publisher, &*stream.name)))
            {
                stream.note(Loss::NONE, &[index], &mut shared.writer(self.publisher));
                let token = stream.add_late_queue(index, since.version, &shared.sinks);
                if let Some(token) = token
                    && let Some(connection) = &mut connection
                {
                    connection.replays.add(token, key);
                }
            }
            self.pacing.on_stream(stream);
        }
    }

    /// Ends a stream. The messages up to `length` that have not come are reported lost, and an
    /// unknown length gives an open gap.
    pub(super) fn end(
        &mut self,
        key: TopicKey,
        length: Option<u64>,
        connection: Option<&mut Connection>,
        shared: &mut Shared,
    ) {
        let is_synced = self.is_synced(shared);
        let Some(stream) = self.streams.with_key(key) else { return };
        let out = &mut shared.writer(self.publisher);
        match length {
            Some(length) => self.lost = self.lost.saturating_add(stream.skip_to(length, out)),
            None => stream.report(Loss::UNKNOWN, out),
        }
        stream.with_snapshot(|snapshot, owner| snapshot.release(None, owner, out));
        stream.note(Loss::END, &stream.routes, out);
        for &route in &stream.routes {
            if stream.keep_last == 0 {
                shared.sinks.on_end(route, &stream.name);
            } else {
                // The values that a broker has kept of this topic must not come a second time, or
                // after their gap.
                shared.sinks.mark_accounted(
                    route,
                    (self.publisher, &stream.name),
                    key.registration(),
                );
            }
        }
        if self.may_reconnect {
            self.ending.on_end(&stream.name, &shared.subscriptions);
        }
        if !is_synced && self.finished.len() < MAX_ENDED {
            self.finished.push((key, stream.next));
        }
        self.remove(key, connection, shared);
    }

    /// Reports what is missing of a publisher that has closed or is given up, going by its last
    /// known `record`. There must be no connection.
    ///
    /// A stream is kept only if the publisher `may_return`, or if a broker is still sending its
    /// values.
    pub(super) fn report_final_gaps(
        &mut self,
        record: Option<&Record>,
        may_return: bool,
        clock: &PublisherClock,
        shared: &mut Shared,
    ) {
        let may_return = may_return && !self.ending.is_final();
        if let Some(&Record { registrations, .. }) = record {
            self.ending.on_growth(Synced { version: shared.subscriptions.version, registrations });
        }
        let (mut gaps, ends) = self.ending.begin(self.publisher, clock, self.synced);
        let finished = HashSet::from_iter(self.finished.iter().map(|&(key, _)| key));
        for end in ends {
            if self.streams.with_key(end.key).is_some() {
                gaps.on_count(&end.name);
                self.end(end.key, Some(end.length), None, shared);
            } else if !finished.contains(&end.key) {
                let has_connected = self.synced.version > 0;
                gaps.on_unopened(&end, has_connected, shared);
            }
        }

        let mut ended = Vec::new();
        for stream in self.streams.iter_mut() {
            let awaits_kept = stream.awaits_kept();
            let unserved =
                stream.snapshot.as_ref().map(|snapshot| snapshot.unserved()).unwrap_or_default();
            let out = &mut shared.writer(self.publisher);
            stream.with_snapshot(|snapshot, owner| snapshot.release(None, owner, out));
            if gaps.is_unsure_of(&stream.name, awaits_kept, shared) {
                stream.report(Loss::UNKNOWN, &mut shared.writer(self.publisher));
            }
            // These queues got the gap without their kept values, which can still come from the
            // publisher or a broker.
            if let Some(since) = shared.subscriptions.since(&stream.name) {
                for route in unserved {
                    stream.add_late_queue(route, since.version, &shared.sinks);
                }
            }
            if !may_return && !stream.is_left_behind {
                ended.push((stream.key, stream.next));
            }
        }
        for (key, length) in ended {
            self.end(key, Some(length), None, shared);
        }

        if let Some(record) = record {
            gaps.on_record(record, shared);
        }
        self.ending.finish(gaps, shared);
        self.may_reconnect = may_return;
        self.is_given_up = may_return;
        shared.sinks.commit();
    }

    /// Adds a stream that the publisher has opened.
    pub(super) fn add(&mut self, stream: Stream) {
        self.pacing.on_stream(&stream);
        self.streams.insert(stream);
    }

    fn remove(&mut self, key: TopicKey, connection: Option<&mut Connection>, shared: &mut Shared) {
        self.assembly.abandon(key);
        let stream = self.streams.remove(key);
        if let Some(mut stream) = stream
            && let Some(connection) = connection
        {
            connection.groups.forget(&mut stream, &mut shared.held_bytes);
        }
    }
}
