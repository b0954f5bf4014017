//! Gathering items into batches, or into shares for the brokers.

use std::collections::BTreeMap;

use fanwire_socket::Endpoint;
use foldhash::HashMap;

use super::uplink::Uplink;
use crate::NodeId;
use crate::protocol::relay::{ConnId, Message};
use crate::protocol::{BATCH, Batch, Item, Kind, LONGEST_HEAD};

/// Where an outlet's messages go. Nothing here waits.
pub(crate) trait Wire {
    /// To a broker they are any of its protocol's frames. Otherwise they are one batch.
    fn send(&mut self, to: &Destination, frames: &[u8]);

    /// Whether there are plain subscribers, which are no nodes.
    fn has_plain(&self) -> bool;

    /// Gives runs to the plain subscribers that want their topics. Returns the number of messages.
    fn send_plain<'a>(&mut self, runs: impl Iterator<Item = (&'a str, Item<'a>)>) -> u64;

    /// Whether the queues of the plain subscribers and of the groups can take more.
    fn has_room(&self) -> bool;
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Destination {
    Node(NodeId),
    Group(Endpoint),
    Broker(ConnId),
}

/// Where a subscriber's circuit is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Seat {
    pub(super) broker: ConnId,
    pub(super) number: u32,
    pub(super) serial: u64,
}

#[derive(Debug)]
pub(super) struct Packer<W> {
    pub(super) wire: W,
    pub(super) publisher: NodeId,
    pub(super) urgent: bool,
    /// The values that have been sent.
    pub(super) messages: u64,
    pub(super) uplinks: BTreeMap<ConnId, Uplink>,
    pub(super) seats: HashMap<NodeId, Seat>,
    to: Option<Destination>,
    /// Room for the batch's head, and then its items.
    frame: Vec<u8>,
}

impl<W: Wire> Packer<W> {
    pub(super) fn new(wire: W, publisher: NodeId, urgent: bool) -> Self {
        let (uplinks, seats, frame) = (BTreeMap::new(), HashMap::default(), vec![0; LONGEST_HEAD]);
        Self { wire, publisher, urgent, messages: 0, uplinks, seats, to: None, frame }
    }

    /// Makes sure that `to` is sent a batch, even an empty one.
    pub(super) fn address(&mut self, to: &Destination) {
        if let Some(seat) = self.seat_of(to) {
            self.share(seat.broker, &[seat.number], None);
        } else if self.to.as_ref() != Some(to) {
            self.finish_batch();
            self.to = Some(to.clone());
        }
    }

    pub(super) fn put(&mut self, to: &Destination, item: Item<'_>) {
        if let Some(seat) = self.seat_of(to) {
            return self.share(seat.broker, &[seat.number], Some(item));
        }
        if self.frame.len() > LONGEST_HEAD && self.frame.len() + item.len() > LONGEST_HEAD + BATCH {
            self.finish_batch();
        }
        self.address(to);
        self.messages += values_in(item);
        self.frame.extend_from_slice(&item.header());
        self.frame.extend_from_slice(item.body);
    }

    /// Sends an item once, for a broker to copy to these seats.
    pub(super) fn share(&mut self, broker: ConnId, seats: &[u32], item: Option<Item<'_>>) {
        let urgent = self.urgent;
        self.messages += item.map_or(0, values_in) * seats.len() as u64;
        if let Some(uplink) = self.make_room(broker, item.map_or(0, |item| item.len())) {
            uplink.share(seats, item, urgent);
        }
    }

    pub(super) fn say(&mut self, broker: ConnId, message: Message<'_>) {
        self.make_room(broker, 0).into_iter().for_each(|uplink| uplink.say(message));
    }

    pub(super) fn backlog(&self, broker: ConnId) -> u64 {
        self.uplinks.get(&broker).map_or(u64::MAX, Uplink::backlog)
    }

    pub(super) fn finish(&mut self) {
        self.finish_batch();
        for (&broker, uplink) in &mut self.uplinks {
            send_up(broker, uplink, &mut self.wire);
        }
    }

    fn seat_of(&self, to: &Destination) -> Option<Seat> {
        let Destination::Node(node) = to else { return None };
        self.seats.get(node).copied()
    }

    fn make_room(&mut self, broker: ConnId, len: usize) -> Option<&mut Uplink> {
        let uplink = self.uplinks.get_mut(&broker)?;
        if uplink.is_full(len) {
            send_up(broker, uplink, &mut self.wire);
        }
        Some(uplink)
    }

    fn finish_batch(&mut self) {
        let Some(to) = self.to.take() else { return };
        let by_group = matches!(to, Destination::Group(_));
        let items = &self.frame[LONGEST_HEAD..];
        let head = Batch { publisher: self.publisher, by_group, urgent: self.urgent, items }.head();
        let frame = &mut self.frame[LONGEST_HEAD - head.len()..];
        frame[..head.len()].copy_from_slice(&head);
        self.wire.send(&to, frame);
        self.frame.truncate(LONGEST_HEAD);
        self.frame.shrink_to(4 * BATCH);
    }
}

fn send_up(broker: ConnId, uplink: &mut Uplink, wire: &mut impl Wire) {
    if !uplink.out.is_empty() {
        uplink.end_share();
        wire.send(&Destination::Broker(broker), &uplink.out);
        uplink.out.clear();
        uplink.out.shrink_to(4 * BATCH);
    }
}

fn values_in(item: Item<'_>) -> u64 {
    if item.kind == Kind::Run { item.count.into() } else { 0 }
}
