//! A publisher's brokers: the circuits that come through them, and what is held while there is none.

use std::time::{Duration, Instant};

use super::feed::Feed;
use super::packer::Seat;
use super::uplink::Uplink;
use super::{Outlet, Wire, sharing};
use crate::NodeId;
use crate::protocol::relay::{Circuit, ConnId, MAX_CLIENTS, Message};
use crate::protocol::{BATCH, LONGEST_RELAY, Request};

/// The gateways of so many brokers are remembered for a topic.
const MAX_CROWDS: usize = 256;

impl<W: Wire> Outlet<W> {
    pub(crate) fn open_uplink(&mut self, broker: ConnId, largest: usize) {
        self.out.uplinks.insert(broker, Uplink::new(largest.max(BATCH)));
    }

    pub(crate) fn close_uplink(&mut self, broker: ConnId, now: Instant) {
        self.out.uplinks.remove(&broker);
        let seated = self.out.seats.iter().filter(|(_, seat)| seat.broker == broker);
        for node in Vec::from_iter(seated.map(|(&node, _)| node)) {
            self.disconnect(node, now);
        }
    }

    pub(crate) fn on_taken(&mut self, broker: ConnId, bytes: u64) {
        self.out.uplinks.entry(broker).and_modify(|uplink| uplink.on_taken(bytes));
    }

    /// A subscriber's request has come through a broker. `clock` is the time since 1970.
    pub(crate) fn on_ask(
        &mut self,
        (broker, circuit): (ConnId, Circuit),
        mut request: Request,
        (clock, now): (Duration, Instant),
    ) {
        let Circuit { node, serial } = circuit;
        let Some(largest) = self.out.uplinks.get(&broker).map(|uplink| uplink.largest) else {
            return;
        };
        let mut written = now;
        if let Request::Subscribe(subscribe) = &mut request {
            subscribe.largest = subscribe.largest.min(largest as u32);
            written = subscribe.written(clock, now, LONGEST_RELAY);
            let has_room = self.out.seats.len() < MAX_CLIENTS;
            if self.out.seats.get(&node).map_or(has_room, |seat| seat.serial < serial) {
                self.seat(broker, circuit, now);
            }
        }
        if self
            .out
            .seats
            .get(&node)
            .is_some_and(|seat| (seat.broker, seat.serial) == (broker, serial))
        {
            self.handle(node, request, written, now);
        } else {
            self.out.say(broker, Message::HangUp { circuit, to_publisher: false });
        }
    }

    /// A node's circuit through a broker has ended: that of this `serial`, or any.
    pub(crate) fn on_hang_up(
        &mut self,
        broker: ConnId,
        node: NodeId,
        serial: Option<u64>,
        now: Instant,
    ) {
        let is_meant = |seat: &Seat| {
            seat.broker == broker && serial.is_none_or(|serial| serial == seat.serial)
        };
        if self.out.seats.get(&node).is_some_and(is_meant) {
            self.disconnect(node, now);
        }
    }

    /// Ends a node's circuit. It is told, since a broker that has yet to name it may still carry that.
    pub(crate) fn hang_up(&mut self, node: NodeId, now: Instant) {
        if let Some(&Seat { broker, serial, .. }) = self.out.seats.get(&node) {
            let circuit = Circuit { node, serial };
            self.out.say(broker, Message::HangUp { circuit, to_publisher: false });
        }
        self.disconnect(node, now);
    }

    pub(crate) fn on_crowd(&mut self, gateway: NodeId, name: &str, count: u32) {
        let Some(topic) = self.topics.ids.get(name).and_then(|id| self.topics.by_id.get_mut(id))
        else {
            return;
        };
        topic.crowds.retain(|&(other, _)| other != gateway);
        topic.crowds.insert(0, (gateway, count));
        topic.crowds.truncate(MAX_CROWDS);
    }

    /// A broker has named all who want the topics that were registered by `time`.
    pub(crate) fn on_listed(&mut self, time: Instant, now: Instant) {
        self.topics.vouch(time, now);
        if std::mem::take(&mut self.is_isolated) {
            self.audience.renew(now);
        }
    }

    /// No broker is left to say who wants what is published from now on.
    pub(crate) fn isolate(&mut self, now: Instant) {
        self.flush(now);
        self.topics.doubt();
        self.is_isolated = true;
    }

    /// Serves those that are behind. It is due after some of the calls above, so that they can share.
    pub(crate) fn catch_up(&mut self) {
        sharing::pump(&mut self.feeds, (&self.history, &self.topics), None, &mut self.out);
        self.out.finish();
    }

    fn seat(&mut self, broker: ConnId, circuit: Circuit, now: Instant) {
        self.disconnect(circuit.node, now);
        self.flush(now);
        let Some(uplink) = self.out.uplinks.get_mut(&broker) else { return };
        let seat = Seat { broker, number: uplink.seat(circuit), serial: circuit.serial };
        self.out.seats.insert(circuit.node, seat);
        let mut feed = Feed::new(circuit.node, self.history.end());
        feed.seat = (broker, seat.number);
        self.feeds.insert(circuit.node, feed);
    }
}
