//! Connections with a latency and a bandwidth. Each end learns of a break at its own time.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::time::{Duration, Instant};

use crate::protocol::relay::ConnId;
use crate::relay::Ports;
use crate::simulation::{ms, unframe};

pub(super) const STEP: Duration = ms(2);

/// One direction.
#[derive(Debug, Default)]
pub(super) struct Pipe {
    waiting: VecDeque<Vec<u8>>,
    /// The size of those, and how much of the first has been sent.
    pub(super) backlog: usize,
    credit: usize,
    flying: VecDeque<(Instant, Vec<u8>)>,
}

impl Pipe {
    pub(super) fn push(&mut self, message: Vec<u8>) {
        self.backlog += message.len();
        self.waiting.push_back(message);
    }

    /// Sends for one step, at so many bytes a second.
    pub(super) fn transmit(&mut self, rate: usize, arrival: Instant) {
        self.credit = self.backlog.min(self.credit + rate / 1000 * STEP.as_millis() as usize);
        while let Some(message) = self.waiting.pop_front_if(|first| first.len() <= self.credit) {
            self.credit -= message.len();
            self.backlog -= message.len();
            self.flying.push_back((arrival, message));
        }
    }

    pub(super) fn receive(&mut self, now: Instant) -> Option<Vec<u8>> {
        self.flying.pop_front_if(|(arrival, _)| *arrival <= now).map(|(_, message)| message)
    }
}

#[derive(Debug, Default)]
pub(super) struct Conn {
    pub(super) node: usize,
    pub(super) broker: usize,
    pub(super) latency: Duration,
    pub(super) up: Pipe,
    pub(super) down: Pipe,
    /// When the node and the broker learn that it has ended. It carries nothing more once both are set.
    pub(super) node_learns: Option<Instant>,
    pub(super) broker_learns: Option<Instant>,
    pub(super) is_expelled: bool,
}

impl Conn {
    pub(super) fn is_broken(&self) -> bool {
        self.node_learns.is_some() && self.broker_learns.is_some()
    }

    /// What is on its way is lost.
    pub(super) fn sever(&mut self, node_learns: Instant, broker_learns: Instant) {
        (self.up, self.down) = Default::default();
        self.node_learns.get_or_insert(node_learns);
        self.broker_learns.get_or_insert(broker_learns);
    }
}

#[derive(Debug, Default)]
pub(super) struct Cables {
    pub(super) conns: BTreeMap<ConnId, Conn>,
    pub(super) count: ConnId,
    /// The most that has waited at a broker for one node.
    pub(super) peak: usize,
    pub(super) expulsions: Vec<String>,
}

#[derive(Debug, Default, Clone)]
pub(super) struct Network(pub(super) Rc<RefCell<Cables>>);

impl Network {
    pub(super) fn connect(&self, node: usize, broker: usize, latency: Duration) -> ConnId {
        let cables = &mut *self.0.borrow_mut();
        cables.count += 1;
        cables.conns.insert(cables.count, Conn { node, broker, latency, ..Conn::default() });
        cables.count
    }

    pub(super) fn with<T>(&self, conn: ConnId, work: impl FnOnce(&mut Conn) -> T) -> T {
        work(self.0.borrow_mut().conns.get_mut(&conn).unwrap())
    }

    pub(super) fn find(&self, is_meant: impl Fn(&Conn) -> bool) -> Vec<ConnId> {
        self.0.borrow().conns.iter().filter(|(_, conn)| is_meant(conn)).map(|(&id, _)| id).collect()
    }
}

impl Ports for Network {
    fn send(&mut self, conn: ConnId, frames: &[u8]) {
        let Cables { conns, peak, .. } = &mut *self.0.borrow_mut();
        if let Some(conn) = conns.get_mut(&conn).filter(|conn| !conn.is_expelled) {
            unframe(frames).for_each(|message| conn.down.push(message));
            *peak = conn.down.backlog.max(*peak);
        }
    }

    fn backlog(&self, conn: ConnId) -> usize {
        self.0.borrow().conns.get(&conn).map_or(0, |conn| conn.down.backlog)
    }

    fn expel(&mut self, conn: ConnId, why: &str) {
        let cables = &mut *self.0.borrow_mut();
        cables.conns.entry(conn).and_modify(|conn| conn.is_expelled = true);
        cables.expulsions.push(why.into());
    }

    fn crowd(&self, _: &str) -> usize {
        0
    }
}
