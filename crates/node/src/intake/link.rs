//! All that a node gets from one publisher, and what it says in return.

use std::collections::BTreeSet;
use std::collections::hash_map::Entry;
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::stream::{Sink, Stream};
use crate::NodeId;
use crate::delivery::{Queue, Source};
use crate::protocol::{Batch, Item, Kind, Request, WINDOW};
use crate::topic::{MAX_TOPICS, check_name};
use crate::wire::{Fields, Position, TopicId};

/// How long an acknowledgement is put off to serve for more, and how long if the publisher waits for it.
const ACK_DELAY: Duration = Duration::from_millis(100);
const URGENT_ACK_DELAY: Duration = Duration::from_millis(1);
/// A publisher's registered topics, and as many again that are ending.
const MAX_STREAMS: usize = 2 * MAX_TOPICS;

/// It outlasts its connections.
#[derive(Debug, Default)]
pub(super) struct Link {
    streams: HashMap<TopicId, Stream>,
    /// The streams of each name. There are several while an earlier registration's rest is to come.
    namesakes: HashMap<Arc<Source>, usize>,
    pub(super) connection: Option<Connection>,
    /// Where the publisher has said, in leaving, that its topics end.
    pub(super) ends: Vec<Position>,
    /// Full queues do not shut its window.
    pub(super) is_draining: bool,
}

#[derive(Debug, Default)]
pub(super) struct Connection {
    /// The version of the filters that it has been sent.
    pub(super) told: Option<u64>,
    /// The bytes of items that have come, and those that have been acknowledged.
    consumed: u64,
    acknowledged: u64,
    moved: Vec<TopicId>,
    ack_at: Option<Instant>,
    /// While one of these is full, the window stays shut.
    full: Vec<Arc<Queue>>,
    /// The streams that may have to ask for something.
    unsettled: BTreeSet<TopicId>,
}

impl Link {
    pub(super) fn is_empty(&self) -> bool {
        self.streams.is_empty()
    }

    /// Whether it has a stream that a broker has opened or, if not `by_broker`, one that the publisher has.
    pub(super) fn has_stream(&self, by_broker: bool) -> bool {
        self.streams.values().any(|stream| stream.is_left_behind == by_broker)
    }

    pub(super) fn positions(&self) -> Vec<Position> {
        self.streams.iter().map(|(&id, stream)| (id, stream.next)).collect()
    }

    /// A new connection carries every topic, until its group is heard again.
    pub(super) fn set_connected(&mut self, connected: bool, sink: &mut Sink) {
        self.connection = connected.then(Connection::default);
        for stream in self.streams.values_mut() {
            stream.moved = false;
            stream.leave_group(sink);
        }
    }

    /// What has not come of the topics whose ends are known is lost.
    pub(super) fn finish(&mut self, sink: &mut Sink) {
        self.ends.sort_unstable();
        for (id, end) in self.ends.drain(..) {
            if let Some(stream) = self.streams.get_mut(&id) {
                stream.on_run(Item::empty(Kind::Run, id, end), sink);
            }
        }
    }

    pub(super) fn drop_unwanted(&mut self, sink: &mut Sink) {
        let is_unwanted = |source: &Source| !sink.subscriptions.matches(&source.topic);
        self.namesakes.retain(|source, _| !is_unwanted(source));
        let unwanted = self.streams.extract_if(|_, stream| is_unwanted(&stream.source));
        Vec::from_iter(unwanted).into_iter().for_each(|(_, mut stream)| stream.leave_group(sink));
    }

    /// Returns nothing at the first item that is malformed, or has values beyond the window.
    pub(super) fn take(&mut self, batch: Batch<'_>, now: Instant, sink: &mut Sink) -> Option<()> {
        let Some(connection) = &mut self.connection else { return Some(()) };
        let has_room = batch.by_group || connection.consumed - connection.acknowledged < WINDOW;
        if !batch.by_group {
            connection.consumed += batch.items.len() as u64;
        }
        let delay = match batch.urgent {
            _ if connection.consumed - connection.acknowledged >= WINDOW / 4 => Duration::ZERO,
            true => URGENT_ACK_DELAY,
            false => ACK_DELAY,
        };
        connection.ack_at = Some(connection.ack_at.map_or(now + delay, |at| at.min(now + delay)));
        let mut fields = Fields(batch.items);
        while !fields.0.is_empty() {
            let is_sound = |run: &Item<'_>| run.is_whole() && (has_room || run.count == 0);
            let item =
                Item::parse(&mut fields).filter(|item| item.kind != Kind::Run || is_sound(item))?;
            if item.kind == Kind::Open && !batch.by_group {
                self.open(batch.publisher, item, sink)?;
            }
            self.apply(item, batch.by_group, now, sink);
        }
        Some(())
    }

    fn open(&mut self, publisher: NodeId, item: Item<'_>, sink: &Sink) -> Option<()> {
        let has_room = self.streams.len() < MAX_STREAMS;
        let topic = str::from_utf8(item.body)
            .ok()
            .filter(|name| has_room && check_name("", name).is_ok())?;
        // An answer to a subscription that has ended meanwhile may break off at any point.
        if sink.subscriptions.has_matched_since(item.count, topic)
            && !self.streams.contains_key(&item.topic)
        {
            self.add(
                item.topic,
                Stream::new(Source { publisher, topic: topic.into() }, item.sequence),
            );
        }
        Some(())
    }

    /// Takes some last values that a broker has kept, if they are the latest of their topic's name or go on
    /// from what has come.
    pub(super) fn take_kept(
        &mut self,
        (publisher, left): (NodeId, Instant),
        topic: &str,
        run: Item<'_>,
        sink: &mut Sink,
    ) {
        let has_room = self.streams.len() < MAX_STREAMS;
        if has_room && sink.awaits(topic, left) && !self.streams.contains_key(&run.topic) {
            let mut stream = Stream::new(Source { publisher, topic: topic.into() }, run.sequence);
            stream.is_left_behind = true;
            self.add(run.topic, stream);
        }
        let Some(stream) = self.streams.get_mut(&run.topic) else { return };
        stream.is_left_behind |= sink.awaits(topic, left);
        // The publisher may come back with what lies between, or with the rest of an earlier registration.
        let goes_on = run.sequence <= stream.next && self.namesakes[&stream.source] == 1;
        if stream.is_left_behind || goes_on {
            stream.on_kept(run, left, sink);
            sink.full.clear();
        }
    }

    fn add(&mut self, id: TopicId, stream: Stream) {
        *self.namesakes.entry(Arc::clone(&stream.source)).or_default() += 1;
        self.streams.insert(id, stream);
    }

    fn apply(&mut self, item: Item<'_>, by_group: bool, now: Instant, sink: &mut Sink) {
        let has_namesakes = self.namesakes.len() < self.streams.len();
        let Some((stream, connection)) =
            self.streams.get_mut(&item.topic).zip(self.connection.as_mut())
        else {
            return;
        };
        match (item.kind, by_group) {
            // Only the connection keeps two registrations of a name in order.
            (Kind::Run, true) if has_namesakes && self.namesakes[&stream.source] > 1 => return,
            (Kind::Run, true) => stream.on_group_run(item, now, sink),
            (Kind::Run, false) => stream.on_run(item, sink),
            (Kind::Mark, false) => stream.on_mark(item.sequence, now),
            (Kind::Open, false) => stream.on_open(),
            (Kind::End, false) => {
                stream.on_end(item, sink);
                if let Entry::Occupied(mut count) = self.namesakes.entry(Arc::clone(&stream.source))
                {
                    *count.get_mut() -= 1;
                    if *count.get() == 0 {
                        count.remove();
                    }
                }
                self.streams.remove(&item.topic);
                return;
            }
            _ => return,
        }
        if !mem::replace(&mut stream.moved, true) {
            connection.moved.push(item.topic);
        }
        if by_group || item.kind == Kind::Open || stream.deadline().is_some() {
            connection.unsettled.insert(item.topic);
        }
        for queue in sink.full.drain(..) {
            if !connection.full.iter().any(|known| Arc::ptr_eq(known, &queue)) {
                connection.full.push(queue);
            }
        }
    }

    /// Says what is due. Returns when more will be.
    pub(super) fn speak(
        &mut self,
        now: Instant,
        sink: &mut Sink,
        mut say: impl FnMut(Request),
    ) -> Option<Instant> {
        let connection = self.connection.as_mut()?;
        let mut deadlines = Vec::new();
        connection.unsettled.retain(|&topic| {
            let Some(stream) = self.streams.get_mut(&topic) else { return false };
            if let Some(until) = stream.want(now, sink) {
                say(Request::Want { topic, from: stream.next, until });
            }
            stream.deadline().inspect(|&deadline| deadlines.push(deadline)).is_some()
        });
        let was_shut = !connection.full.is_empty();
        connection.full.retain(|queue| !self.is_draining && queue.is_full());
        let is_open = connection.full.is_empty();
        if connection.ack_at.take_if(|at| *at <= now).is_some() || (was_shut && is_open) {
            let before = connection.acknowledged;
            if is_open {
                connection.acknowledged = connection.consumed;
            }
            let position = |id| {
                let stream = self.streams.get_mut(&id)?;
                stream.moved = false;
                Some((id, stream.next))
            };
            let positions: Vec<_> = connection.moved.drain(..).filter_map(position).collect();
            if before < connection.acknowledged || !positions.is_empty() {
                say(Request::Ack { consumed: connection.acknowledged, positions });
            }
        }
        deadlines.into_iter().chain(connection.ack_at).min()
    }
}
