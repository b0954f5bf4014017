//! Everything that a subscriber keeps about one publisher. This state outlasts the connections to
//! that publisher.
//!
//! The work is done by three parts: `topics` holds the streams, `batch_reader` reads what arrives
//! on the connection, and `requests` writes what is sent back.

use std::mem;
use std::time::Instant;

use super::batch_reader::BatchReader;
use super::broker_values;
use super::clock::PublisherClock;
use super::connection::{Connection, Phase};
use super::groups::Limits;
use super::requests::RequestWriter;
use super::shared::Shared;
use super::streams::Packed;
use super::topics::{NewQueue, ReceivedTopics};
use crate::discovery::Record;
use crate::protocol::Batch;
use crate::protocol::farewell::Farewell;
use crate::protocol::item::Synced;
use crate::protocol::relay::Keep;
use crate::protocol::request::Request;
use crate::{NodeId, TopicFilter};

#[derive(Debug)]
pub(super) struct RemotePublisher {
    pub(super) topics: ReceivedTopics,
    pub(super) connection: Option<Connection>,
    clock: PublisherClock,
    /// The publisher must be asked for a new `Synced`. By itself it sends one only when it opens a
    /// topic.
    needs_synced: bool,
    /// The publisher gets credit even while the receive queues are full.
    pub(super) is_draining: bool,
}

impl RemotePublisher {
    /// `forgotten` is the time before which this node may have had messages of the publisher that
    /// it no longer knows of.
    pub(super) fn new(publisher: NodeId, forgotten: Option<Instant>) -> Self {
        Self {
            topics: ReceivedTopics::new(publisher, forgotten),
            connection: None,
            clock: PublisherClock::default(),
            needs_synced: false,
            is_draining: false,
        }
    }

    /// Notes that a wanted topic has left the publisher's record. The topic has surely been opened
    /// once a `Synced` covers `needed`.
    pub(super) fn on_withdrawn(&mut self, topic: &str, needed: Synced) {
        if !self.topics.synced.covers(needed) {
            self.topics.ending.on_missed(topic, needed);
            self.needs_synced = true;
        }
    }

    /// Starts a new connection. It carries every topic, until the topic's multicast group is heard
    /// again.
    pub(super) fn connect(&mut self, shared: &mut Shared) {
        self.disconnect(shared);
        self.topics.may_reconnect = true;
        self.topics.is_given_up = false;
        let connection = self.connection.insert(Connection::default());
        let snapshots = self.topics.streams.iter().filter_map(|stream| stream.snapshot.as_ref());
        for replay in snapshots.flat_map(|snapshot| snapshot.replays()) {
            connection.replays.add(replay.token, replay.from.0);
        }
    }

    pub(super) fn disconnect(&mut self, shared: &mut Shared) {
        if self.connection.take().is_none() {
            return;
        }
        self.topics.streams.unbind_all();
        for stream in self.topics.streams.iter_mut() {
            stream.leave_group(&mut shared.held_bytes);
            stream.group = None;
            stream.has_begun = false;
        }
    }

    /// Disconnects, and takes the streams out in a compact form.
    pub(super) fn pack(&mut self, shared: &mut Shared) -> Packed {
        self.disconnect(shared);
        self.topics.pack(shared)
    }

    /// Takes a farewell that has come through discovery or a broker, and not on the connection.
    pub(super) fn on_farewell(&mut self, farewell: Farewell, shared: &Shared, now: Instant) {
        if !self.clock.is_known() {
            self.clock.on_batch(farewell.clock, shared.subscriptions.version, now);
        }
        self.topics.ending.on_farewell(farewell);
    }

    /// Disconnects from a publisher that has closed or is given up, and reports what is missing of
    /// it.
    pub(super) fn on_departure(
        &mut self,
        record: Option<&Record>,
        may_return: bool,
        shared: &mut Shared,
    ) {
        self.disconnect(shared);
        self.topics.report_final_gaps(record, may_return, &self.clock, shared);
    }

    /// Follows a change in the queues of a filter.
    pub(super) fn reroute(
        &mut self,
        filter: &TopicFilter,
        new: Option<NewQueue<'_>>,
        shared: &mut Shared,
    ) {
        self.topics.reroute(filter, new, self.connection.as_mut(), shared);
    }

    /// Delivers a batch. Returns `None` at the first item that is malformed, or that has values
    /// beyond the window.
    pub(super) fn on_batch(
        &mut self,
        batch: Batch<'_>,
        shared: &mut Shared,
        now: Instant,
    ) -> Option<()> {
        let Some(connection) =
            self.connection.as_mut().filter(|connection| connection.phase != Phase::New)
        else {
            return Some(());
        };
        self.clock.on_batch(batch.head.clock, shared.subscriptions.version, now);
        if connection.phase != Phase::Subscribed {
            if batch.group.is_none() {
                connection.phase = Phase::Welcomed;
            }
            return Some(());
        }
        let bytes = if batch.group.is_none() { batch.items.len() } else { 0 };
        let is_within_window = connection.on_batch(bytes, batch.head.urgency, now);
        let topics = &mut self.topics;
        let outcome = if let Some(place) = batch.group {
            let limits =
                Limits { largest: shared.largest, is_stalled: !connection.full.is_empty() };
            let out = &mut shared.writer(topics.publisher);
            connection.groups.on_batch(
                (place, batch.items),
                limits,
                (&mut topics.streams, out),
                now,
            )
        } else {
            let clock = batch.head.clock;
            BatchReader {
                topics,
                connection,
                shared,
                buffer: batch.buffer,
                clock,
                is_within_window,
                now,
            }
            .read(batch.items)
        };
        shared.sinks.commit_and_list_full(&mut connection.full);
        outcome
    }

    /// Delivers last values that a broker has kept for this publisher.
    pub(super) fn on_kept(&mut self, keep: Keep<'_>, shared: &mut Shared, now: Instant) {
        broker_values::deliver(
            &keep,
            &mut self.topics,
            self.connection.as_mut(),
            &self.clock,
            shared,
            now,
        );
    }

    /// Sends the requests that are due. Returns when more will be due.
    pub(super) fn send_requests(
        &mut self,
        shared: &mut Shared,
        now: Instant,
        send: impl FnMut(Request),
    ) -> Option<Instant> {
        let connection = self.connection.as_mut()?;
        let mut writer = RequestWriter {
            topics: &mut self.topics,
            connection,
            clock: &self.clock,
            shared,
            now,
            send,
        };
        writer.send_filters(mem::take(&mut self.needs_synced));
        writer.send_wants();
        writer.send_replays();
        writer.send_ack(self.is_draining);
        connection.deadline()
    }
}
