//! One node, driven as `runtime::relaying` drives it.

use std::task::Waker;
use std::time::{Duration, Instant};

use fanwire_socket::Reason;

use super::MIB;
use super::network::Network;
use crate::discovery::{Change, Record};
use crate::intake::Intake;
use crate::outlet::{Destination, Outlet};
use crate::protocol::relay::ConnId;
use crate::relay::{Client, Notice};
use crate::simulation::reader::Reader;
use crate::simulation::{Sent, unframe};
use crate::{NodeId, NodeOptions, NodeStats};

pub(super) struct Node {
    pub(super) client: Client,
    pub(super) outlet: Outlet<Sent>,
    pub(super) intake: Intake,
    pub(super) readers: Vec<Reader>,
    pub(super) dialers: Vec<Dialer>,
    /// The bytes a second of each connection, to the broker and from it.
    pub(super) up_rate: usize,
    pub(super) down_rate: usize,
    /// The most that each reader takes in a step.
    pub(super) appetite: usize,
    pub(super) watches: bool,
    pub(super) has_changed: bool,
    pub(super) is_gone: bool,
    /// The bytes that it has sent to each broker.
    pub(super) sent: Vec<usize>,
    pub(super) bad_messages: usize,
    pub(super) departures: Vec<(NodeId, Reason)>,
    next_tick: Instant,
}

/// Keeps one connection to a broker.
pub(super) struct Dialer {
    pub(super) broker: usize,
    pub(super) conn: Option<ConnId>,
    pub(super) not_before: Instant,
}

impl Node {
    pub(super) fn new(id: usize, options: &NodeOptions, brokers: usize, now: Instant) -> Self {
        let id = NodeId(id as u64);
        let dialer = |broker| Dialer { broker, conn: None, not_before: now };
        Self {
            client: Client::new(id, options),
            outlet: Outlet::new(id, options, Sent::default()),
            intake: Intake::new(id, options, Waker::noop().clone()),
            readers: Vec::new(),
            dialers: (0..brokers).map(dialer).collect(),
            up_rate: 100 * MIB,
            down_rate: 100 * MIB,
            appetite: usize::MAX,
            watches: false,
            has_changed: true,
            is_gone: false,
            sent: vec![0; brokers],
            bad_messages: 0,
            departures: Vec::new(),
            next_tick: now,
        }
    }

    pub(super) fn stats(&self) -> NodeStats {
        let mut stats = NodeStats::default();
        self.outlet.count(&mut stats);
        self.intake.count(&mut stats);
        stats
    }

    pub(super) fn take(&mut self, conn: ConnId, message: &[u8], now: Instant) {
        self.bad_messages +=
            usize::from(!self.client.on_message(conn, message, &mut self.intake, now));
    }

    /// Does what is due once the messages have been taken. `clock` is the time since 1970.
    pub(super) fn turn(&mut self, network: &Network, clock: Duration, now: Instant) {
        if now >= self.next_tick {
            self.has_changed |= self.outlet.tick(now);
            self.next_tick = now + self.outlet.period();
        }
        if std::mem::take(&mut self.has_changed) {
            let ((published, ended), subscribed) = (self.outlet.offers(), self.intake.filters());
            let record = Record { published, subscribed, ended, ..Record::default() };
            self.client.set_record(&record, self.watches, now);
        }
        self.client.dial(&mut self.intake, now, || (clock, now));
        self.transmit(network);
        if self.client.has_errands() {
            self.client.serve(&mut self.outlet, || (clock, now));
            self.transmit(network);
        }
        for notice in self.client.take_notices() {
            if let Notice::Change(Change::Absent(node, reason)) = notice {
                self.departures.push((node, reason));
            }
        }
    }

    fn transmit(&mut self, network: &Network) {
        let mut send = |conn, message: Vec<u8>| {
            if let Some(dialer) = self.dialers.iter().find(|dialer| dialer.conn == Some(conn)) {
                self.sent[dialer.broker] += message.len();
                network.with(conn, |conn| conn.up.push(message));
            }
        };
        for (to, message) in self.outlet.wire().0.drain(..) {
            let Destination::Broker(conn) = to else { panic!("a batch for {to:?} has no circuit") };
            send(conn, message);
        }
        while let Some((conn, frames)) = self.client.poll_transmit() {
            unframe(&frames).for_each(|message| send(conn, message));
        }
    }
}
