//! Forwards the farewells of closing publishers, and keeps them for subscribers that were away at
//! the time.

use std::cell::LazyCell;
use std::sync::Arc;
use std::time::Instant;

use fanwire_node_proto::NodeId;
use fanwire_node_proto::protocol::ConnId;
use fanwire_node_proto::protocol::farewell::{Farewell, TopicEnd};
use fanwire_node_proto::protocol::relay::{Message, encode_ends, parse_ends};
use fanwire_node_proto::topic::FilterMap;
use foldhash::HashMap;
use indexmap::IndexMap;

use super::Violation;
use super::outboxes::{Outboxes, Ports};
use super::registry::{Node, Registry};

/// The oldest farewells are dropped when all of them together exceed this size.
const MAX_BYTES: usize = 16 << 20;
/// Each farewell counts this much besides its ends, which also bounds their number.
const OVERHEAD: usize = 4096;

#[derive(Debug, Default)]
pub(super) struct FarewellStore {
    /// The oldest farewell comes first.
    by_node: IndexMap<NodeId, Stored, foldhash::fast::RandomState>,
    bytes: usize,
}

#[derive(Debug)]
struct Stored {
    node: NodeId,
    cluster: Arc<str>,
    farewell: Farewell,
    ends: Vec<TopicEnd>,
    received: Instant,
}

impl FarewellStore {
    /// Forwards a closing publisher's farewell to the nodes that know it, and keeps it for the
    /// others.
    pub(super) fn on_farewell(
        &mut self,
        conn: ConnId,
        farewell: Farewell,
        ends: &[u8],
        registry: &Registry,
        outboxes: &mut Outboxes<impl Ports>,
        now: Instant,
    ) -> Result<(), Violation> {
        let node = &registry.nodes[&conn];
        let ends = parse_ends(ends).ok_or("its farewell is malformed")?;
        let stored = Stored {
            node: node.id,
            cluster: Arc::clone(&node.cluster),
            farewell,
            ends,
            received: now,
        };
        let mut wanted = HashMap::<ConnId, Vec<&TopicEnd>>::default();
        for end in &stored.ends {
            for subscriber in registry.subscribers(&end.name) {
                wanted.entry(subscriber).or_default().push(end);
            }
        }
        for &other in node.known_by.iter().filter(|&&other| other != conn) {
            let ends = wanted.get(&other).map_or(&[][..], Vec::as_slice);
            if outboxes.has_room_for_request(other, ends.iter().map(|end| end.size()).sum()) {
                stored.send(
                    other,
                    ends,
                    registry.nodes[&other].record.filters_version,
                    outboxes,
                    now,
                );
            } else {
                stored.send(other, &[], 0, outboxes, now);
            }
        }
        self.add(stored);
        Ok(())
    }

    /// Sends a node that has been away the farewells of the publishers that it `follows`.
    pub(super) fn send_missed(
        &self,
        (conn, node): (ConnId, &Node),
        follows: &[NodeId],
        outboxes: &mut Outboxes<impl Ports>,
        now: Instant,
    ) {
        let filters = LazyCell::new(|| FilterMap::of(&node.record.subscribed));
        for stored in follows.iter().filter_map(|publisher| self.by_node.get(publisher)) {
            if node.shares_cluster(&stored.cluster) && outboxes.has_room(conn) {
                let ends =
                    Vec::from_iter(stored.ends.iter().filter(|end| filters.matches(&end.name)));
                stored.send(conn, &ends, node.record.filters_version, outboxes, now);
            }
        }
    }

    fn add(&mut self, stored: Stored) {
        self.bytes += stored.size();
        if let Some(replaced) = self.by_node.insert(stored.node, stored) {
            self.bytes -= replaced.size();
        }
        while self.bytes > MAX_BYTES
            && let Some((_, oldest)) = self.by_node.shift_remove_index(0)
        {
            self.bytes -= oldest.size();
        }
    }
}

impl Stored {
    /// Sends the farewell with the `ends` that this `version` of the subscriber's filters asks for.
    /// Version 0 tells the subscriber that ends may be missing.
    fn send(
        &self,
        to: ConnId,
        ends: &[&TopicEnd],
        version: u64,
        outboxes: &mut Outboxes<impl Ports>,
        now: Instant,
    ) {
        let waited = (now - self.received).as_nanos() as u64;
        let farewell = Farewell {
            clock: self.farewell.clock.saturating_add(waited),
            version: version.min(self.farewell.version),
            ends: ends.len() as u32,
            ..self.farewell
        };
        let ends = &encode_ends(ends.iter().copied());
        outboxes.put(to, Message::Farewell { node: self.node, farewell, ends });
    }

    fn size(&self) -> usize {
        OVERHEAD + self.ends.iter().map(|end| size_of::<TopicEnd>() + end.name.len()).sum::<usize>()
    }
}
