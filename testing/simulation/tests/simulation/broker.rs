//! A switch on a simulated host.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Instant;

use fanwire_core::Reason;
use fanwire_netem::{Arrival, HostId, Network};

use super::unframe;
use fanwire_broker::switch::{Limits, Ports, Report, Switch};
use fanwire_node_proto::protocol::ConnId;

pub(super) struct Broker {
    pub(super) host: HostId,
    pub(super) switch: Switch<Sockets>,
    /// The broker accepts no connections before this time.
    pub(super) starts: Instant,
    pub(super) due: Option<Instant>,
    pub(super) troubles: Vec<String>,
}

#[derive(Debug)]
pub(super) struct Sockets {
    network: Rc<RefCell<Network>>,
    host: HostId,
    /// The most bytes that have waited for one node.
    pub(super) peak: usize,
    pub(super) expelled: Vec<ConnId>,
}

impl Broker {
    pub(super) fn new(
        id: u64,
        limits: Limits,
        network: &Rc<RefCell<Network>>,
        host: HostId,
        starts: Instant,
    ) -> Self {
        let sockets = Sockets { network: Rc::clone(network), host, peak: 0, expelled: Vec::new() };
        Self {
            host,
            switch: Switch::new(id, limits, sockets, starts),
            starts,
            due: None,
            troubles: Vec::new(),
        }
    }

    pub(super) fn take(&mut self, arrival: Arrival, now: Instant) {
        match arrival {
            Arrival::Message(conn, _, message) => {
                let message = bytes::Bytes::copy_from_slice(&message);
                self.switch.on_message_in(conn, &message, Some(&message), now)
            }
            Arrival::Closed(conn, true) => self.switch.on_disconnect(conn, Reason::TimedOut, now),
            Arrival::Closed(conn, false) => self.switch.on_disconnect(conn, Reason::Closed, now),
            Arrival::Connected(_) | Arrival::Datagram(..) => {}
        }
        self.due = Some(now);
    }

    pub(super) fn turn(&mut self, now: Instant) {
        self.due = self.switch.flush(now).map(|pause| now + pause);
        for report in self.switch.take_reports() {
            if let Report::Trouble(text) = report {
                self.troubles.push(text);
            }
        }
    }
}

impl Ports for Sockets {
    fn send(&mut self, conn: ConnId, frames: &[u8]) {
        for message in unframe(frames) {
            self.network.borrow_mut().send(conn, false, message);
        }
        self.peak = self.peak.max(self.backlog(conn));
    }

    fn backlog(&self, conn: ConnId) -> usize {
        self.network.borrow().backlog(conn, true)
    }

    fn expel(&mut self, conn: ConnId, _: &str) {
        self.network.borrow_mut().abort(conn, self.host);
        if !self.expelled.contains(&conn) {
            self.expelled.push(conn);
        }
    }

    fn plain_subscribers(&self, _: &str) -> usize {
        0
    }
}
