//! A node's connections to brokers, from its hello on.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::fetching::Fetching;
use super::outbox::Outbox;
use crate::protocol::ConnId;
use crate::protocol::relay::{Message, earlier_hellos};

/// A broker that has not answered a hello within this time is asked whether it speaks an earlier
/// version.
const HELLO_TIMEOUT: Duration = Duration::from_millis(250);
/// By this age, a broker has been found by the nodes that were waiting for it.
const SETTLED: Duration = Duration::from_millis(400);

#[derive(Debug, Default)]
pub(super) struct Brokers {
    unanswered: BTreeMap<ConnId, Unanswered>,
    welcomed: BTreeMap<ConnId, Broker>,
}

/// A connection on which the node's hello has had no answer.
#[derive(Debug)]
struct Unanswered {
    asked: Instant,
    has_tried_earlier_versions: bool,
}

/// A connection on which a broker has welcomed the node.
#[derive(Debug)]
pub(super) struct Broker {
    pub(super) id: u64,
    /// The largest value that the broker relays.
    pub(super) largest: usize,
    /// By this time, the nodes that were waiting for the broker have registered.
    pub(super) settles: Instant,
    pub(super) round_trip: Duration,
    pub(super) fetching: Fetching,
    /// The node uses this connection. Of several connections to one broker, only one is active.
    pub(super) is_active: bool,
    pub(super) is_draining: bool,
    /// The last version of the node's record that the broker has answered with `Listed`.
    pub(super) listed: Option<u64>,
    /// When the broker was asked for its leavers, until it has answered.
    pub(super) asked: Option<Instant>,
}

impl Brokers {
    pub(super) fn get(&self, conn: ConnId) -> Option<&Broker> {
        self.welcomed.get(&conn)
    }

    pub(super) fn get_mut(&mut self, conn: ConnId) -> Option<&mut Broker> {
        self.welcomed.get_mut(&conn)
    }

    pub(super) fn active(&self) -> impl Iterator<Item = (ConnId, &Broker)> {
        self.welcomed
            .iter()
            .filter(|(_, broker)| broker.is_active)
            .map(|(&conn, broker)| (conn, broker))
    }

    pub(super) fn active_mut(&mut self) -> impl Iterator<Item = (ConnId, &mut Broker)> {
        self.welcomed
            .iter_mut()
            .filter(|(_, broker)| broker.is_active)
            .map(|(&conn, broker)| (conn, broker))
    }

    /// Returns a connection to the broker with this identifier.
    pub(super) fn conn_to(&self, id: u64) -> Option<ConnId> {
        self.welcomed.iter().find(|(_, broker)| broker.id == id).map(|(&conn, _)| conn)
    }

    /// Whether any broker has answered the node's registration.
    pub(super) fn any_has_listed(&self) -> bool {
        self.welcomed.values().any(|broker| broker.listed.is_some())
    }

    pub(super) fn all_have_answered(&self) -> bool {
        self.unanswered.is_empty()
    }

    pub(super) fn on_connect(&mut self, conn: ConnId, outbox: &mut Outbox, now: Instant) {
        self.unanswered.insert(conn, Unanswered { asked: now, has_tried_earlier_versions: false });
        outbox.put(conn, Message::Hello);
    }

    /// Adds a broker that has run for `age`. Its connection is not active yet.
    pub(super) fn on_welcome(
        &mut self,
        conn: ConnId,
        id: u64,
        largest: usize,
        age: Duration,
        now: Instant,
    ) {
        let round_trip =
            self.unanswered.remove(&conn).map_or(Duration::ZERO, |hello| now - hello.asked);
        let broker = Broker {
            id,
            largest,
            settles: now + SETTLED.saturating_sub(age),
            round_trip,
            fetching: Fetching::default(),
            is_active: false,
            is_draining: false,
            listed: None,
            asked: None,
        };
        self.welcomed.insert(conn, broker);
    }

    /// Forgets a connection. Returns its broker if that had welcomed the node.
    pub(super) fn remove(&mut self, conn: ConnId) -> Option<Broker> {
        self.unanswered.remove(&conn);
        self.welcomed.remove(&conn)
    }

    /// Greets silent brokers in the earlier versions of the protocol. Returns when that is next
    /// due.
    pub(super) fn try_earlier_versions(
        &mut self,
        outbox: &mut Outbox,
        now: Instant,
    ) -> Option<Instant> {
        for (&conn, hello) in &mut self.unanswered {
            if !hello.has_tried_earlier_versions && now >= hello.asked + HELLO_TIMEOUT {
                hello.has_tried_earlier_versions = true;
                outbox.put_frames(conn, &earlier_hellos());
            }
        }
        let waiting = self.unanswered.values().filter(|hello| !hello.has_tried_earlier_versions);
        waiting.map(|hello| hello.asked + HELLO_TIMEOUT).min()
    }
}
