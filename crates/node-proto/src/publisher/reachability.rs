//! Finds the subscribers that a multicast group does not reach.
//!
//! Their connections carry the group's topics instead. So nothing is lost, but the publisher sends
//! a copy to each of them.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fanwire_core::Reason;

use super::peer::PeerIndex;
use super::table::Table;
use crate::{NodeEvent, NodeId};

const REVIEW_PERIOD: Duration = Duration::from_secs(2);
/// A subscriber is reported after this many misses. A batch may still be on its way at one review,
/// but not at two.
const MISSES: u32 = 2;

#[derive(Debug, Default)]
pub(super) struct Reachability {
    next_review: Option<Instant>,
    /// The listeners, by subscriber and group number.
    listeners: BTreeMap<(NodeId, u32), Listener>,
}

#[derive(Debug, Clone, Copy)]
struct Listener {
    /// The group's number of batches when the subscriber was last known to hear it, or began to
    /// want it.
    batches: u64,
    /// The number of reviews since then at which there was a later batch that the subscriber had
    /// not confirmed.
    misses: u32,
}

impl Reachability {
    /// Returns an event for each subscriber that a group has newly ceased to reach.
    pub(super) fn review(&mut self, table: &Table, own: NodeId, now: Instant) -> Vec<NodeEvent> {
        if self.next_review.is_some_and(|next| now < next) {
            return Vec::new();
        }
        self.next_review = Some(now + REVIEW_PERIOD);
        let earlier = std::mem::take(&mut self.listeners);
        let mut events = Vec::new();
        for (sender, index) in listeners(table) {
            let peer = &table.peers[index];
            let Some((group, node)) = table.peers[sender].group().zip(peer.node) else { continue };
            if node == own || !peer.is_connected_node() {
                continue;
            }
            let unconfirmed = earlier.get(&(node, group.number)).copied();
            let unconfirmed =
                unconfirmed.filter(|listener| peer.confirmed_on(group.number) <= listener.batches);
            let mut listener =
                unconfirmed.unwrap_or(Listener { batches: group.batches, misses: 0 });
            // A subscriber that is frozen or cut off says nothing about the group.
            if group.batches > listener.batches && !peer.window.is_stalled(REVIEW_PERIOD / 2, now) {
                listener.misses = listener.misses.saturating_add(1);
                if listener.misses == MISSES {
                    let what = format!("the group {}", group.endpoint);
                    let reason = Reason::Protocol(format!(
                        "it does not reach node {node}, which gets its topics by TCP instead"
                    ));
                    events.push(NodeEvent::Unavailable { what, reason, is_one_path: false });
                }
            }
            self.listeners.insert((node, group.number), listener);
        }
        events
    }

    /// Returns the number of groups that do not reach a subscriber.
    pub(super) fn unreached(&self, node: NodeId) -> u64 {
        let groups = self.listeners.range((node, 0)..=(node, u32::MAX));
        groups.filter(|(_, listener)| listener.misses >= MISSES).count() as u64
    }
}

/// Pairs each group with each peer that wants one of its topics. A broker's gateway is left out,
/// because it joins no group.
fn listeners(table: &Table) -> Vec<(PeerIndex, PeerIndex)> {
    let mut pairs = Vec::new();
    for &sender in &table.groups {
        let mut wants = vec![false; table.peers.bound()];
        for topic in table.topics.iter().filter(|topic| topic.group == Some(sender)) {
            let is_gateway = |index| {
                table.peers[index].node.is_some_and(|node| topic.plain_count(node).is_some())
            };
            for cursor in topic.cursors.iter().filter(|cursor| !is_gateway(cursor.peer)) {
                wants[cursor.peer as usize] = true;
            }
        }
        pairs.extend(
            (0..).zip(wants).filter(|&(_, is_wanted)| is_wanted).map(|(index, _)| (sender, index)),
        );
    }
    pairs
}
