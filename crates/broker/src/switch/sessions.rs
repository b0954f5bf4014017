//! The state of each connection that has said hello, whether or not its node has registered yet.

use std::collections::BTreeSet;

use fanwire_node_proto::NodeId;
use fanwire_node_proto::encoding::Fields;
use fanwire_node_proto::protocol::ConnId;
use fanwire_node_proto::protocol::farewell::Farewell;
use fanwire_node_proto::protocol::relay::{Circuit, MAX_CLIENTS, Message, TAKEN_STEP};
use foldhash::{HashMap, HashSet};

use super::Violation;
use super::outboxes::{Outboxes, Ports};
use super::store::PublisherValues;

#[derive(Debug, Default)]
pub(super) struct Sessions {
    by_conn: HashMap<ConnId, Session>,
    /// An index of all [`Session::follows`], ordered by the node that is followed.
    followers: BTreeSet<(NodeId, ConnId)>,
    /// The connections that are due a `Taken` message.
    unacknowledged: HashSet<ConnId>,
}

#[derive(Debug, Default)]
pub(super) struct Session {
    /// The nodes that this node already knew when it connected.
    pub(super) follows: Vec<NodeId>,
    /// The circuits that the node publishes on, indexed by alias. Some may have ended.
    pub(super) aliases: Vec<Circuit>,
    pub(super) last_values: PublisherValues,
    /// The farewell of a node that is leaving.
    pub(super) farewell: Option<Farewell>,
    /// The node is not known to have been here before.
    pub(super) is_newcomer: bool,
    /// The node has asked who has left. It may do that once, because the answer is sent even to a full queue.
    pub(super) has_asked: bool,
    /// The bytes of shares and keeps that the node has sent.
    taken: u64,
    /// The value of `taken` in the last `Taken` message.
    acknowledged: u64,
}

impl Sessions {
    pub(super) fn is_empty(&self) -> bool {
        self.by_conn.is_empty() && self.followers.is_empty()
    }

    pub(super) fn conns(&self) -> impl Iterator<Item = ConnId> {
        self.by_conn.keys().copied()
    }

    pub(super) fn get(&self, conn: ConnId) -> Option<&Session> {
        self.by_conn.get(&conn)
    }

    pub(super) fn get_mut(&mut self, conn: ConnId) -> Option<&mut Session> {
        self.by_conn.get_mut(&conn)
    }

    pub(super) fn open(&mut self, conn: ConnId) -> Result<(), Violation> {
        if self.by_conn.len() >= MAX_CLIENTS {
            return Err("the broker has as many nodes as it can take");
        }
        self.by_conn.entry(conn).or_default();
        Ok(())
    }

    pub(super) fn close(&mut self, conn: ConnId) -> Option<Session> {
        self.follow(conn, &[]);
        self.by_conn.remove(&conn)
    }

    /// Replaces the nodes that a connection follows with those of a `Follow` message.
    pub(super) fn follow(&mut self, conn: ConnId, nodes: &[u8]) {
        let Some(session) = self.by_conn.get_mut(&conn) else { return };
        for &node in &session.follows {
            self.followers.remove(&(node, conn));
        }
        let mut fields = Fields(nodes);
        session.follows = std::iter::from_fn(|| fields.node()).take(MAX_CLIENTS).collect();
        self.followers.extend(session.follows.iter().map(|&node| (node, conn)));
    }

    pub(super) fn followers_of(&self, node: NodeId) -> impl Iterator<Item = ConnId> {
        self.followers.range((node, 0)..=(node, ConnId::MAX)).map(|&(_, conn)| conn)
    }

    /// Counts a share or a keep of `len` bytes towards the next `Taken` message.
    pub(super) fn count_taken(&mut self, conn: ConnId, len: usize) {
        let Some(session) = self.by_conn.get_mut(&conn) else { return };
        session.taken += len as u64;
        if session.taken - session.acknowledged >= TAKEN_STEP {
            self.unacknowledged.insert(conn);
        }
    }

    /// Sends the `Taken` messages that are due.
    pub(super) fn acknowledge(&mut self, outboxes: &mut Outboxes<impl Ports>) {
        for conn in self.unacknowledged.drain() {
            if let Some(session) = self.by_conn.get_mut(&conn) {
                session.acknowledged = session.taken;
                outboxes.put(conn, Message::Taken { bytes: session.taken });
            }
        }
    }
}

impl Session {
    /// Assigns a circuit to an alias, which must exist already or be the next new one.
    pub(super) fn set_alias(&mut self, alias: u32, circuit: Circuit) -> Result<(), Violation> {
        if alias as usize == self.aliases.len() && self.aliases.len() < MAX_CLIENTS {
            self.aliases.push(circuit);
        }
        let entry = self
            .aliases
            .get_mut(alias as usize)
            .ok_or("it has named a circuit's alias out of turn")?;
        *entry = circuit;
        Ok(())
    }
}
