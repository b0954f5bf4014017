//! This node's own side of discovery: its identity, its record, its clock and all its outputs.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::ops::Range;
use std::time::{Duration, Instant};

use super::envelope::Envelope;
use super::leavers::Leavers;
use super::outbox::Outbox;
use super::own_record::OwnRecord;
use super::packet::{Packet, Page, Ticket};
use super::timers::{Timer, Timers};
use super::{Change, Counters, Record};
use crate::NodeId;
use crate::protocol::farewell::Farewell;

/// A node whose timers are this late has not been running. It then needs no longer than this to read the packets that wait.
const STALL: Duration = Duration::from_millis(250);

#[derive(Debug)]
pub(super) struct LocalNode {
    pub(super) id: NodeId,
    /// The generation of this node's SWIM identity. The failure detector keeps it up to date.
    pub(super) generation: u16,
    pub(super) own: OwnRecord,
    /// The publishers that this node has seen go.
    pub(super) leavers: Leavers<()>,
    created: Instant,
    /// The time of the packet or timer that is being handled.
    pub(super) now: Instant,
    /// The last time in which the node was not running, together with the reading of its backlog.
    stall: Range<Instant>,
    pub(super) random: fastrand::Rng,
    pub(super) timers: Timers,
    pub(super) outbox: Outbox,
    pub(super) changes: VecDeque<Change>,
    pub(super) counters: Counters,
}

impl LocalNode {
    pub(super) fn new(id: NodeId, envelope: Envelope, record: Record, now: Instant) -> Self {
        Self {
            id,
            generation: 0,
            own: OwnRecord::new(record),
            leavers: Leavers::default(),
            created: now,
            now,
            stall: now..now,
            random: fastrand::Rng::with_seed(id.0),
            timers: Timers::default(),
            outbox: Outbox::new(envelope, now),
            changes: VecDeque::new(),
            counters: Counters::default(),
        }
    }

    /// Sets the time of the packet or timer that is about to be handled.
    pub(super) fn advance(&mut self, now: Instant) {
        let ran = std::mem::replace(&mut self.now, now);
        if self.timers.deadline().is_some_and(|due| now > due.max(ran) + STALL) {
            self.stall = self.earliest_arrival(ran)..now + STALL;
        }
    }

    /// Returns the earliest time at which a packet may have come, given when it was `read`.
    pub(super) fn earliest_arrival(&self, read: Instant) -> Instant {
        if self.stall.contains(&read) { self.stall.start } else { read }
    }

    /// Notes that a publisher has gone, which was last `heard` then. A node that was frozen is no witness of that time, so it
    /// does not take an old packet for a recent one.
    pub(super) fn add_leaver(
        &mut self,
        publisher: (NodeId, &Record),
        farewell: Option<Farewell>,
        heard: Instant,
    ) {
        let silent = self.now - self.earliest_arrival(heard);
        self.leavers.add(publisher, farewell, silent, (), self.now);
    }

    pub(super) fn age(&self) -> Duration {
        self.now - self.created
    }

    /// Sets a timer, and returns its deadline.
    pub(super) fn schedule(&mut self, delay: Duration, timer: Timer) -> Instant {
        let due = self.now + delay;
        self.timers.set(due, timer);
        due
    }

    /// Sends a packet, subject to the rate limit.
    pub(super) fn send(&mut self, to: SocketAddr, packet: &Packet<'_>) {
        self.outbox.send(to, packet, self.now);
    }

    /// Makes a ticket for the node at `address` to send back.
    pub(super) fn ticket(&self, address: SocketAddr) -> Ticket {
        Ticket { clock: self.age().as_millis() as u64, address }
    }

    /// Returns how long ago this node made a ticket.
    pub(super) fn ticket_age(&self, ticket: Ticket) -> Duration {
        Duration::from_millis((self.age().as_millis() as u64).wrapping_sub(ticket.clock))
    }

    /// Sends a hello that carries this node's record and asks for an answer.
    pub(super) fn greet(&mut self, to: SocketAddr) {
        self.send_hello(to, Some(self.ticket(to)), None);
    }

    /// Like [`Self::greet`], but leaves out the record, because probably nobody listens at the
    /// address.
    pub(super) fn probe(&mut self, to: SocketAddr) {
        let page = Page::whole(self.own.hello_page().step, &[]);
        self.send(
            to,
            &Packet::Hello {
                generation: self.generation,
                ask: Some(self.ticket(to)),
                answer: None,
                page,
            },
        );
    }

    /// Sends a hello that carries this node's record. It may `ask` for an answer, and may `answer`
    /// another node's ticket.
    pub(super) fn send_hello(
        &mut self,
        to: SocketAddr,
        ask: Option<Ticket>,
        answer: Option<(NodeId, Ticket)>,
    ) {
        let page = self.own.hello_page();
        let hello = Packet::Hello { generation: self.generation, ask, answer, page };
        self.outbox.send(to, &hello, self.now);
    }
}
