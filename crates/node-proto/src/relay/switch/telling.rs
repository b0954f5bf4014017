//! Nodes that register and leave, and telling the others of it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fanwire_socket::Reason;

use super::registry::{Node, topics};
use super::{Ports, Report, Switch};
use crate::NodeEvent;
use crate::discovery::{MAX_RECORD, Record};
use crate::protocol::ConnId;
use crate::protocol::relay::{Message, Parting, Register};
use crate::topic::MAX_TOPICS;

/// A node that subscribed within this time of a publisher's going may not have been served by it.
const RECENT: Duration = Duration::from_secs(15);

impl<P: Ports> Switch<P> {
    pub(super) fn register(
        &mut self,
        conn: ConnId,
        register: Register<'_>,
        now: Instant,
    ) -> Result<(), &'static str> {
        let is_within = |record: &Record| {
            [record.published.len(), record.subscribed.len(), record.ended.len()]
                .map(|len| len <= MAX_TOPICS)
                == [true; 3]
        };
        let record = Some(register.record).filter(|record| record.len() <= MAX_RECORD);
        let record = record.and_then(Record::parse).filter(is_within);
        let record = record.ok_or("its record is malformed or has too many topics")?;
        let is_new = match (self.registry.node_at(conn), self.registry.conn_of(register.node)) {
            (Some(node), _) if node == register.node => false,
            (Some(_), _) => return Err("it has registered as two nodes"),
            (None, Some(other)) if other > conn => return Err("its node has connected again"),
            (None, other) => {
                if let Some(other) = other {
                    let why = "its node has connected again";
                    self.post.ports.expel(other, why);
                    self.part(other, Parting::Break, Reason::Protocol(why.into()), now);
                }
                self.admit(conn, &register, now);
                true
            }
        };
        if register.watches {
            self.registry.watch(conn);
        }
        self.store.withdraw(register.node, &record.published);
        let additions = self.registry.update(conn, record, &mut self.reports);
        additions.topics.iter().for_each(|topic| self.tell_crowd(conn, topic));
        let Some(node) = self.registry.nodes.get_mut(&conn) else { return Ok(()) };
        (node.version, node.encoded, node.owed.listed) =
            (register.version, register.record.into(), true);
        for filter in &additions.filters {
            self.store.owe(&mut node.owed.kept, self.store.numbers_for(filter));
            node.subscribed = now;
        }
        self.reports.extend(is_new.then(|| Report::Event(NodeEvent::Joined { node: node.info() })));
        for other in node.known_by.clone() {
            self.registry
                .nodes
                .entry(other)
                .and_modify(|other| _ = other.owed.members.insert(conn));
            self.owed.insert(other);
        }
        self.owed.insert(conn);
        Ok(())
    }

    fn admit(&mut self, conn: ConnId, register: &Register<'_>, now: Instant) {
        self.registry.add(conn, register, now);
        let followed = self.sessions[&conn].follows.iter();
        let followed = Vec::from_iter(followed.filter_map(|&node| self.registry.conn_of(node)));
        let followers = self.followers.range((register.node, 0)..=(register.node, ConnId::MAX));
        for other in followers.map(|&(_, other)| other).chain(followed) {
            if self.registry.node_at(other).is_some() {
                self.registry.pair(conn, other);
            }
        }
        if let Some(unmoved) = &mut self.unmoved {
            unmoved.insert(conn);
            self.post.put(conn, Message::Draining);
        }
        if register.is_gateway {
            self.recount("");
        }
    }

    pub(super) fn part(&mut self, conn: ConnId, parting: Parting, reason: Reason, now: Instant) {
        let Some(session) = self.sessions.remove(&conn) else { return };
        session.follows.iter().for_each(|&node| _ = self.followers.remove(&(node, conn)));
        self.unmoved.iter_mut().for_each(|unmoved| _ = unmoved.remove(&conn));
        let Some(node) = self.registry.remove(conn, &mut self.reports) else { return };
        self.figures.evictions += u64::from(parting != Parting::Goodbye);
        for &other in &node.known_by {
            self.post.put(other, Message::Gone { node: node.id, parting });
        }
        for (number, topic) in self.store.inherit(session.shelf, node.id, &node.cluster, now) {
            for other in self.registry.subscribers(&topic) {
                let is_recent = |other: &&mut Node| now < other.subscribed + RECENT;
                if let Some(subscriber) = self.registry.nodes.get_mut(&other).filter(is_recent) {
                    self.store.owe(&mut subscriber.owed.kept, [number]);
                    self.owed.insert(other);
                }
            }
        }
        self.reports.push(Report::Event(NodeEvent::Left { node: node.info(), reason }));
    }

    /// Plain subscribers can come and go at any rate, so a node with a full queue is told later.
    pub(super) fn tell_crowd(&mut self, conn: ConnId, topic: &str) {
        if self.post.load(conn) <= self.limits.queue {
            return self.put_crowd(conn, topic);
        }
        self.registry.nodes.entry(conn).and_modify(|node| node.owed.crowds = true);
        self.owed.insert(conn);
    }

    fn put_crowd(&mut self, conn: ConnId, topic: &str) {
        let Some(gateway) = self.registry.gateway else { return };
        let count = self.post.ports.crowd(topic) as u32;
        self.post.put(conn, Message::Crowd { gateway, count, topic });
    }

    /// Tells each node what it is owed, as far as its queue has room.
    pub(super) fn tell(&mut self, now: Instant) {
        for conn in std::mem::take(&mut self.owed) {
            while self.tell_next(conn, now).is_some() {}
            let has_more = self.registry.nodes.get(&conn).is_some_and(|node| !node.owed.is_empty());
            self.owed.extend(has_more.then_some(conn));
        }
    }

    /// Last values leave half of the queue for data. Members do not, since a busy node's queue may never
    /// be that empty.
    fn tell_next(&mut self, conn: ConnId, now: Instant) -> Option<()> {
        let load = self.post.load(conn);
        let node = self.registry.nodes.get_mut(&conn).filter(|_| load <= self.limits.queue)?;
        if let Some(other) = node.owed.members.pop() {
            let other = &self.registry.nodes[&other];
            let (node, version, record) = (other.id, other.version, &other.encoded);
            self.post.put(conn, Message::Member { node, version, record });
        } else if std::mem::take(&mut node.owed.crowds) {
            let record = Arc::clone(&node.record);
            topics(&record).into_keys().for_each(|topic| self.put_crowd(conn, topic));
        } else if std::mem::take(&mut node.owed.listed) {
            self.post.put(conn, Message::Listed { version: node.version });
        } else {
            let (number, from) =
                (load <= self.limits.queue / 2).then(|| node.owed.kept.pop_last())??;
            let node = &self.registry.nodes[&conn];
            let rest = self.store.legacy(number).and_then(|(topic, legacy)| {
                let is_due = node.meets(&legacy.cluster)
                    && self.registry.conn_of(legacy.publisher).is_none();
                is_due.then(|| {
                    legacy.tell(topic, from, node.largest, now, |run| self.post.put(conn, run))
                })?
            });
            self.registry.nodes.get_mut(&conn)?.owed.kept.extend(rest.map(|from| (number, from)));
        }
        Some(())
    }
}
