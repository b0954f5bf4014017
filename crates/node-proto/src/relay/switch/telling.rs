//! Nodes that register and leave, and telling the others of it.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fanwire_core::Reason;
use foldhash::HashMap;

use super::last_words::Words;
use super::registry::{Node, topics};
use super::{Ports, Report, Switch};
use crate::NodeEvent;
use crate::discovery::{Journal, Record};
use crate::protocol::farewell::{Farewell, TopicEnd};
use crate::protocol::relay::{Message, Parting, Register, Revision, parse_ends, parse_filters};
use crate::protocol::{ConnId, MAX_WINDOW};
use crate::topic::FilterMap;

/// A node that subscribed within this time of a publisher's going may not have been served by it.
const RECENT: Duration = Duration::from_secs(15);

impl<P: Ports> Switch<P> {
    pub(super) fn register(
        &mut self,
        conn: ConnId,
        register: Register<'_>,
        now: Instant,
    ) -> Result<(), &'static str> {
        let Revision { from, to, deltas, round_trip } = register.record;
        let known = self.registry.nodes.get(&conn).filter(|node| from > 0 && node.version == from);
        let record = match known {
            Some(node) => node.record.after(deltas),
            None => Record::parse(deltas).filter(|_| from == 0),
        };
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
        let new_topics = self.registry.update(conn, record, &mut self.reports);
        new_topics.iter().for_each(|topic| self.tell_crowd(conn, topic));
        let Some(node) = self.registry.nodes.get_mut(&conn) else { return Ok(()) };
        if from > 0 && to > from {
            node.journal.add((from, to), deltas, &node.record);
        } else {
            node.journal = Journal::default();
        }
        (node.version, node.round_trip, node.owed.listed) = (to, round_trip, true);
        self.reports.extend(is_new.then(|| Report::Event(NodeEvent::Joined { node: node.info() })));
        for other in node.known_by.clone() {
            self.registry
                .nodes
                .entry(other)
                .and_modify(|other| _ = other.owed.members.insert(conn));
            self.owed.insert(other);
        }
        self.owed.insert(conn);
        if is_new {
            self.tell_missed_farewells(conn, now);
        }
        Ok(())
    }

    /// A node asks for the values that publishers have left behind.
    pub(super) fn fetch(
        &mut self,
        conn: ConnId,
        serial: u64,
        filters: &[u8],
        now: Instant,
    ) -> Option<()> {
        let node = self.registry.nodes.get_mut(&conn)?;
        let (mut publisher, mut unknown) = (None, Vec::new());
        for filter in BTreeSet::from_iter(parse_filters(filters)?) {
            self.store.owe(&mut node.owed.kept, self.store.numbers_for(&filter));
            publisher = self
                .store
                .forgotten_for(&filter)
                .inspect(|_| filter.put(&mut unknown))
                .or(publisher);
        }
        (node.subscribed, node.owed.fetch) = (now, Some(serial));
        self.owed.insert(conn);
        if let Some(publisher) = publisher {
            self.post.put(conn, Message::Forgotten { publisher, filters: &unknown });
        }
        Some(())
    }

    /// Hands a closing publisher's farewell on to the nodes that know it, and keeps it for the others.
    pub(super) fn on_farewell(
        &mut self,
        conn: ConnId,
        farewell: Farewell,
        ends: &[u8],
        now: Instant,
    ) -> Option<()> {
        let node = self.registry.nodes.get(&conn)?;
        let words = Words {
            cluster: Arc::clone(&node.cluster),
            farewell,
            ends: parse_ends(ends)?,
            said: now,
        };
        let mut wanted = HashMap::<ConnId, Vec<&TopicEnd>>::default();
        for end in &words.ends {
            self.registry
                .subscribers(&end.name)
                .into_iter()
                .for_each(|it| wanted.entry(it).or_default().push(end));
        }
        for &other in node.known_by.iter().filter(|&&other| other != conn) {
            let ends = wanted.get(&other).map_or(&[][..], Vec::as_slice);
            let version = self.registry.nodes[&other].record.filters_version;
            let size = ends.iter().map(|end| end.size()).sum();
            let part = if self.post.has_room_for_request(other, size) {
                (ends, version)
            } else {
                (&[][..], 0)
            };
            words.tell(node.id, part, now, |message| self.post.put(other, message));
        }
        self.last_words.add(node.id, words);
        Some(())
    }

    /// Tells a node that has been away the farewells of the publishers that it follows.
    fn tell_missed_farewells(&mut self, conn: ConnId, now: Instant) -> Option<()> {
        let node = self.registry.nodes.get(&conn)?;
        let filters = LazyCell::new(|| FilterMap::of(&node.record.subscribed));
        for &other in &self.sessions.get(&conn)?.follows {
            if let Some(words) = self.last_words.get(other).filter(|it| node.meets(&it.cluster))
                && self.post.load(conn) <= self.limits.queue
            {
                let ends =
                    Vec::from_iter(words.ends.iter().filter(|end| filters.matches(&end.name)));
                words.tell(other, (&ends, node.record.filters_version), now, |it| {
                    self.post.put(conn, it)
                });
            }
        }
        Some(())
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
            let told = node.knows.get(&other).copied().unwrap_or(0);
            let Node { id, version: to, round_trip, ref record, ref journal, .. } =
                self.registry.nodes[&other];
            let (from, deltas) =
                journal.between(told, to).map_or_else(|| (0, record.encode()), |it| (told, it));
            let record = Revision { from, to, deltas: &deltas, round_trip };
            self.post.put(conn, Message::Member { node: id, record });
            self.registry.nodes.get_mut(&conn)?.knows.insert(other, to);
        } else if std::mem::take(&mut node.owed.crowds) {
            let record = Arc::clone(&node.record);
            topics(&record).into_keys().for_each(|topic| self.put_crowd(conn, topic));
        } else if std::mem::take(&mut node.owed.listed) {
            self.post.put(conn, Message::Listed { version: node.version });
        } else if node.owed.kept.is_empty() {
            self.post.put(conn, Message::Fetched { serial: node.owed.fetch.take()? });
        } else {
            let has_room = load <= self.limits.queue / 2
                && node.owed.kept_sent < node.owed.kept_taken + MAX_WINDOW;
            let (number, from) = has_room.then(|| node.owed.kept.pop_last())??;
            let (node, mut sent) = (&self.registry.nodes[&conn], 0);
            let mut say = |run: Message<'_>| {
                sent = run.weight();
                self.post.put(conn, run);
            };
            let rest = self.store.legacy(number).and_then(|(topic, legacy)| {
                let is_due = node.meets(&legacy.cluster)
                    && self.registry.conn_of(legacy.publisher).is_none();
                is_due.then(|| legacy.tell(topic, from, node.largest, now, &mut say))?
            });
            let owed = &mut self.registry.nodes.get_mut(&conn)?.owed;
            owed.kept.extend(rest.map(|from| (number, Some(from))));
            owed.kept_sent += sent;
        }
        Some(())
    }
}
