//! Programs that catch up, on a simulated node. A recorder is one, whose disk is a list that outlasts its node.

use std::task::Poll;
use std::time::{Duration, Instant};

use fanwire_node_proto::catch_up::{
    CatchUp, Cursor, Entry, Fetch, PageEnd, PageMessage, PageWriter, Start, StreamId, StreamState,
    fetch_prefix, nanos, page_topic, presence_topic,
};
use fanwire_node_proto::delivery::{Delivery, Reader};
use fanwire_node_proto::{Now, Policy, QueueConfig, TopicFilter, make};

use super::MIB;
use super::node::Node;

/// A page has at most this many entries, so that a replay takes long enough to be disturbed.
const PAGE_ENTRIES: usize = 200;

/// Does what the real receiver does around a [`CatchUp`].
pub(super) struct Receiver(pub(super) CatchUp);

/// Does what the real recorder's server does.
pub(super) struct Server {
    fetches: Reader,
    next_presence: Instant,
}

impl Receiver {
    pub(super) fn new(node: &mut Node, filter: &TopicFilter, start: Start, now: Now) -> Self {
        let queue = node.core.queue_config();
        let logic =
            CatchUp::new(&mut node.core, std::slice::from_ref(filter), queue, start, now).unwrap();
        register(node, logic.fetch_topic(), now);
        Self(logic)
    }

    /// Gives up to `most` entries to `take`. Returns whether it has found no further one.
    pub(super) fn read(
        &mut self,
        node: &mut Node,
        most: usize,
        now: Now,
        mut take: impl FnMut(Entry),
    ) -> bool {
        let Self(logic) = self;
        node.wake(now.instant);
        let mut taken = 0;
        while taken < most {
            if let Some(entry) = logic.next_entry() {
                take(entry);
                taken += 1;
                continue;
            }
            if logic.is_settling() && node.core.has_snapshot(now.instant).unwrap_or(false) {
                logic.on_settled();
            }
            let outcome = logic.turn(None, now);
            for fetch in Vec::from_iter(logic.take_fetches()) {
                publish(node, logic.fetch_topic(), &fetch, now);
            }
            if outcome != Poll::Ready(true) {
                return true;
            }
        }
        false
    }
}

impl Server {
    pub(super) fn new(node: &mut Node, now: Now) -> Self {
        let queue = QueueConfig { bytes: MIB, policy: Policy::DropOldest };
        let fetches =
            node.core.add_queue(&TopicFilter::prefix(fetch_prefix()), queue, now.instant).unwrap();
        register(node, &presence_topic(), now);
        Self { fetches, next_presence: now.instant }
    }

    /// Answers the fetches that wait. The `disk` has all since the time `began`, and had all that had come at `complete`.
    pub(super) fn serve(
        &mut self,
        node: &mut Node,
        disk: &[Entry],
        (began, complete): (u64, Instant),
        now: Now,
    ) {
        if now.instant >= self.next_presence {
            self.next_presence = now.instant + Duration::from_secs(1);
            publish(node, &presence_topic(), &[], now);
        }
        while let Some(delivery) = self.fetches.try_next(now.instant) {
            let Some(message) = delivery.message() else { continue };
            let fetch = Fetch::parse(message.value(), nanos(now.time)).unwrap();
            if fetch.recorder != node.id {
                continue;
            }
            let filters = vec![TopicFilter::prefix("")];
            let mut page = PageWriter::new(&fetch, &filters, Vec::new());
            let (mut next, mut entries) = (fetch.cursor.0[0] as usize, 0);
            while entries < PAGE_ENTRIES && next < disk.len() {
                entries += usize::from(
                    disk[next].logged >= fetch.from && put(&disk[next], &fetch, &mut page),
                );
                next += 1;
            }
            let (cursor, complete) =
                (Cursor([next as u64, 1, 0]), (next == disk.len()).then(|| now.instant - complete));
            let page = page.finish(
                &fetch,
                &PageEnd { cursor, complete, holds_since: began, has_dropped: false, filters },
            );
            register(node, &page_topic(message.topic()), now);
            publish(node, &page_topic(message.topic()), &page, now);
        }
    }
}

/// Adds an entry to a page if the receiver lacks it, and returns whether it does.
fn put(&Entry { ref delivery, logged }: &Entry, fetch: &Fetch, page: &mut PageWriter) -> bool {
    match delivery {
        Delivery::Gap(gap) => fetch.lacks_gap(gap, logged).then(|| page.gap(gap, logged)).is_some(),
        Delivery::Message(message) => {
            let id =
                StreamId { publisher: message.publisher(), registration: message.registration() };
            let (sequence, time) = (message.sequence(), make::nanos_of(message));
            let lacks = fetch.wants(message.topic())
                && fetch.lacks(id)(sequence + 1, StreamState::Going, logged);
            if lacks {
                let stream = page.stream(id, message.topic(), message.is_kept());
                page.message(
                    stream,
                    PageMessage { sequence, time, logged, value: message.value() },
                );
            }
            lacks
        }
    }
}

fn register(node: &mut Node, topic: &str, now: Now) {
    if node.publisher.key(topic).is_err() {
        node.publisher.register(topic, None, now.instant).unwrap();
        node.publisher.flush(now.instant);
        node.core.on_offers_changed();
    }
    node.wake(now.instant);
}

fn publish(node: &mut Node, topic: &str, value: &[u8], now: Now) {
    node.publisher.append(topic, value, now).unwrap();
    node.publisher.flush(now.instant);
    node.wake(now.instant);
}
