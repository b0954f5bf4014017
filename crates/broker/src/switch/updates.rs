//! Tells each node of members, of plain subscribers, and of the values that publishers have left
//! behind.
//!
//! An update is first only noted in the node's [`Pending`](super::registry::Pending). It is encoded
//! when the node's queue has room, so a slow node makes nothing pile up.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fanwire_node_proto::TopicFilter;
use fanwire_node_proto::protocol::relay::{Message, Revision, encode_filters};
use fanwire_node_proto::protocol::{ConnId, MAX_WINDOW};
use foldhash::HashSet;

use super::outboxes::{Outboxes, Ports};
use super::registry::{Node, Registry, topics};
use super::store::LastValueStore;

/// A node that subscribed within this time before a publisher left may not have been served by it.
const RECENT: Duration = Duration::from_secs(15);

#[derive(Debug, Default)]
pub(super) struct Updates {
    /// The nodes that may have pending updates.
    due: HashSet<ConnId>,
}

impl Updates {
    pub(super) fn is_empty(&self) -> bool {
        self.due.is_empty()
    }

    /// Makes the next [`Self::send`] look at a node's pending updates.
    pub(super) fn schedule(&mut self, conn: ConnId) {
        self.due.insert(conn);
    }

    /// Schedules a node's new record for all nodes that know it, and a `Listed` for the node
    /// itself.
    pub(super) fn on_new_record(&mut self, conn: ConnId, registry: &mut Registry) {
        let Some(node) = registry.nodes.get_mut(&conn) else { return };
        node.pending.listed = true;
        for other in node.known_by.clone() {
            if let Some(other) = registry.nodes.get_mut(&other) {
                other.pending.members.insert(conn);
            }
            self.schedule(other);
        }
        self.schedule(conn);
    }

    /// Schedules the orphans that a node's `Fetch` asks for, and says at once which may have been
    /// forgotten.
    pub(super) fn on_fetch(
        &mut self,
        (conn, node): (ConnId, &mut Node),
        serial: u64,
        filters: Vec<TopicFilter>,
        store: &LastValueStore,
        outboxes: &mut Outboxes<impl Ports>,
    ) {
        let mut last_publisher = None;
        let mut forgotten = Vec::new();
        for filter in BTreeSet::from_iter(filters) {
            store.add_pending(&mut node.pending.orphans, store.numbers_for(&filter));
            if let Some(publisher) = store.forgotten_for(&filter) {
                last_publisher = Some(publisher);
                forgotten.push(filter);
            }
        }
        node.pending.fetch = Some(serial);
        self.schedule(conn);
        if let Some(publisher) = last_publisher {
            outboxes
                .put(conn, Message::Forgotten { publisher, filters: &encode_filters(&forgotten) });
        }
    }

    /// Schedules a new orphan for the nodes that have subscribed to its topic recently.
    pub(super) fn on_orphan(
        &mut self,
        number: u64,
        topic: &str,
        registry: &mut Registry,
        store: &LastValueStore,
        now: Instant,
    ) {
        for conn in registry.subscribers(topic) {
            if let Some(subscriber) = registry.nodes.get_mut(&conn)
                && now < subscriber.subscribed + RECENT
            {
                store.add_pending(&mut subscriber.pending.orphans, [number]);
                self.schedule(conn);
            }
        }
    }

    /// Tells a publisher how many plain subscribers a topic has. Those can come and go at any rate,
    /// so a node with a full queue is told later.
    pub(super) fn send_plain_count(
        &mut self,
        conn: ConnId,
        topic: &str,
        registry: &mut Registry,
        outboxes: &mut Outboxes<impl Ports>,
    ) {
        if outboxes.has_room(conn) {
            put_plain_count(conn, topic, registry, outboxes);
        } else if let Some(node) = registry.nodes.get_mut(&conn) {
            node.pending.plain_counts = true;
            self.schedule(conn);
        }
    }

    /// Sends each node its pending updates, as far as its queue has room.
    pub(super) fn send(
        &mut self,
        registry: &mut Registry,
        store: &LastValueStore,
        outboxes: &mut Outboxes<impl Ports>,
        now: Instant,
    ) {
        for conn in mem::take(&mut self.due) {
            while send_next(conn, registry, store, outboxes, now).is_some() {}
            if registry.nodes.get(&conn).is_some_and(|node| !node.pending.is_empty()) {
                self.schedule(conn);
            }
        }
    }
}

/// Sends a node one pending update. Returns `None` if there is none, or no room for it.
///
/// Orphans leave half of the queue free for data. Members may use all of it, because a busy node's
/// queue may never be half empty.
fn send_next(
    conn: ConnId,
    registry: &mut Registry,
    store: &LastValueStore,
    outboxes: &mut Outboxes<impl Ports>,
    now: Instant,
) -> Option<()> {
    let node = registry.nodes.get_mut(&conn)?;
    let pending = &mut node.pending;
    if !outboxes.has_room(conn) {
        return None;
    }
    if let Some(member) = pending.members.pop() {
        send_member(conn, member, registry, outboxes)?;
    } else if mem::take(&mut pending.plain_counts) {
        let record = Arc::clone(&node.record);
        for topic in topics(&record).into_keys() {
            put_plain_count(conn, topic, registry, outboxes);
        }
    } else if mem::take(&mut pending.listed) {
        outboxes.put(conn, Message::Listed { version: node.version });
    } else if pending.orphans.is_empty() {
        outboxes.put(conn, Message::Fetched { serial: pending.fetch.take()? });
    } else if outboxes.is_idle(conn) && pending.orphans_sent < pending.orphans_taken + MAX_WINDOW {
        send_orphan(conn, registry, store, outboxes, now)?;
    } else {
        return None;
    }
    Some(())
}

/// Sends a node the changes of a member's record since the version that it last got.
fn send_member(
    conn: ConnId,
    member: ConnId,
    registry: &mut Registry,
    outboxes: &mut Outboxes<impl Ports>,
) -> Option<()> {
    let known = registry.nodes[&conn].knows.get(&member).copied().unwrap_or(0);
    let node = &registry.nodes[&member];
    let to = node.version;
    let (from, deltas) = match node.journal.between(known, to) {
        Some(deltas) => (known, deltas),
        None => (0, node.record.encode()),
    };
    let record = Revision { from, to, deltas: &deltas, round_trip: node.round_trip };
    outboxes.put(conn, Message::Member { node: node.id, record });
    registry.nodes.get_mut(&conn)?.knows.insert(member, to);
    Some(())
}

/// Sends a node the next values of its newest pending orphan. An orphan is skipped if it has been
/// dropped, is of another cluster, or its publisher is back.
fn send_orphan(
    conn: ConnId,
    registry: &mut Registry,
    store: &LastValueStore,
    outboxes: &mut Outboxes<impl Ports>,
    now: Instant,
) -> Option<()> {
    let (number, from) = registry.nodes.get_mut(&conn)?.pending.orphans.pop_last()?;
    let Some((topic, orphan)) = store.orphan(number) else { return Some(()) };
    let is_back = registry.conn_of(orphan.publisher).is_some();
    let node = registry.nodes.get_mut(&conn)?;
    if is_back || !node.shares_cluster(&orphan.cluster) {
        return Some(());
    }
    let rest = orphan.send_next(topic, from, node.largest, now, |message| {
        node.pending.orphans_sent += message.weight();
        outboxes.put(conn, message);
    });
    if rest.is_some() {
        node.pending.orphans.insert(number, rest);
    }
    Some(())
}

fn put_plain_count(
    conn: ConnId,
    topic: &str,
    registry: &Registry,
    outboxes: &mut Outboxes<impl Ports>,
) {
    let Some(gateway) = registry.gateway else { return };
    let count = outboxes.ports.plain_subscribers(topic) as u32;
    outboxes.put(conn, Message::PlainCount { gateway, count, topic });
}
