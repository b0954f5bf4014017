//! The sockets to which a node's publisher writes.

use std::mem;
use std::sync::Arc;
use std::task::Waker;

use bytes::Bytes;
use fanwire_node_proto::Transport;
use fanwire_node_proto::discovery::MAX_GROUPS;
use fanwire_node_proto::protocol::{BATCH, ConnId};
use fanwire_node_proto::topic::is_reserved;
use fanwire_socket::inner::{AnySocket, PeerSender, SocketType, WeakSocket};
use fanwire_socket::{Endpoint, Error, Event, Monitor, Options, PeerId};
use fanwire_sys::lending::Lender;
use fanwire_zmtp::frame;
use foldhash::HashMap;

use super::coalescing::Coalescer;

/// The number of topics for which it is remembered whether a plain subscriber wants them.
const MAX_CACHED_TOPICS: usize = 65_536;

#[derive(Debug)]
pub(in crate::runtime) struct Outbound {
    /// Writes to the subscribers, or to the brokers.
    sender: PeerSender,
    /// Wakes the data thread after a failed write, so that it learns of the connection's end.
    data_thread: Waker,
    pub(super) coalescer: Coalescer,
    /// The number of subscriptions that plain subscribers have.
    plain_subscriptions: usize,
    /// A cache of whether a plain subscriber wants a topic.
    wanted_by_plain: HashMap<Box<str>, bool>,
    groups: HashMap<Endpoint, GroupSocket>,
    group_options: Options,
}

/// The socket that sends to one multicast group.
#[derive(Debug)]
pub(super) struct GroupSocket {
    socket: AnySocket,
    sender: PeerSender,
    monitor: Monitor,
}

impl Outbound {
    pub(in crate::runtime) fn new(
        sender: PeerSender,
        data_thread: Waker,
        group_options: Options,
    ) -> Self {
        Self {
            sender,
            data_thread,
            coalescer: Coalescer::default(),
            plain_subscriptions: 0,
            wanted_by_plain: HashMap::default(),
            groups: HashMap::default(),
            group_options,
        }
    }

    /// Writes all that the coalescer holds.
    pub(in crate::runtime) fn write_held(&mut self) {
        self.coalescer.write_held(writer(&self.sender, &self.data_thread));
    }

    /// Returns what has gone wrong on the groups. The node has events of its own for subscribers that come, go or lag.
    pub(in crate::runtime) fn take_group_failures(&self) -> Vec<Event> {
        let is_failure = |event: &Event| {
            matches!(
                event,
                Event::Unavailable { .. } | Event::Refused { .. } | Event::SmallerPackets { .. }
            )
        };
        self.groups
            .values()
            .flat_map(|group| std::iter::from_fn(|| group.monitor.try_recv()))
            .filter(is_failure)
            .collect()
    }

    pub(in crate::runtime) fn group_sockets(&self) -> Vec<WeakSocket> {
        self.groups.values().map(|group| WeakSocket::of(&group.socket)).collect()
    }

    /// The source of the buffers for large values.
    pub(super) fn lender(&self) -> Result<Arc<Lender>, Error> {
        self.sender.lender()
    }

    pub(super) fn take_groups(&mut self) -> HashMap<Endpoint, GroupSocket> {
        mem::take(&mut self.groups)
    }

    /// Notes that plain subscribers have changed their subscriptions, whose number has changed by `difference`.
    pub(in crate::runtime) fn on_plain_change(&mut self, difference: isize) {
        self.plain_subscriptions = self.plain_subscriptions.saturating_add_signed(difference);
        self.wanted_by_plain = HashMap::default();
    }

    pub(super) fn plain_subscribers(&self, topic: &str) -> usize {
        if self.has_plain() && !is_reserved(topic) {
            self.sender.subscribers(topic.as_bytes())
        } else {
            0
        }
    }

    fn is_wanted_by_plain(&mut self, topic: &str) -> bool {
        if let Some(&is_wanted) = self.wanted_by_plain.get(topic) {
            return is_wanted;
        }
        if self.wanted_by_plain.len() == MAX_CACHED_TOPICS {
            self.wanted_by_plain.clear();
        }
        let is_wanted = self.plain_subscribers(topic) > 0;
        self.wanted_by_plain.insert(topic.into(), is_wanted);
        is_wanted
    }
}

impl Transport for Outbound {
    fn send(&mut self, conn: ConnId, frames: &[u8]) {
        self.coalescer.send(conn, frames, writer(&self.sender, &self.data_thread));
    }

    fn send_with_tail(&mut self, conn: ConnId, head: &[u8], tail: &Bytes) {
        self.coalescer.write_held_for(conn, writer(&self.sender, &self.data_thread));
        if !self.sender.send_with_tail(PeerId::from_number(conn), head, tail) {
            self.data_thread.wake_by_ref();
        }
    }

    fn reads_in_place(&self, conn: ConnId, value: &Bytes) -> bool {
        self.sender.reads_in_place(PeerId::from_number(conn), value)
    }

    fn on_patient(&mut self, conn: ConnId) {
        self.coalescer.on_patient(conn);
    }

    fn open_group(&mut self, group: &Endpoint) -> Result<(), Error> {
        Error::check_limit("the number of groups", self.groups.len() + 1, MAX_GROUPS)?;
        let socket = AnySocket::new(SocketType::Pub, self.group_options.clone())?;
        let monitor = socket.monitor()?;
        socket.connect(group)?;
        let sender = PeerSender::of(&socket);
        self.groups.insert(group.clone(), GroupSocket { socket, sender, monitor });
        Ok(())
    }

    fn close_group(&mut self, group: &Endpoint) {
        self.groups.remove(group);
    }

    fn send_to_group(&mut self, group: &Endpoint, frame: &[u8]) {
        if let Some(group) = self.groups.get(group) {
            group.sender.publish(Bytes::copy_from_slice(frame), 1);
        }
    }

    fn group_has_room(&self, group: &Endpoint) -> bool {
        self.groups.get(group).is_some_and(|group| group.sender.has_room(BATCH))
    }

    fn has_plain(&self) -> bool {
        self.plain_subscriptions > 0
    }

    fn plain_has_room(&self) -> bool {
        !self.has_plain() || self.sender.has_room(1)
    }

    fn send_plain<'a>(&mut self, messages: impl Iterator<Item = (&'a str, &'a [u8])>) -> u64 {
        let mut frames = Vec::new();
        let mut count = 0;
        let mut total = 0;
        let mut messages = messages.peekable();
        while let Some((topic, value)) = messages.next() {
            if self.is_wanted_by_plain(topic) {
                frame::put_message(&mut frames, &[topic.as_bytes(), value]);
                count += 1;
                total += 1;
            }
            if frames.len() >= BATCH || (count > 0 && messages.peek().is_none()) {
                frames.shrink_to_fit();
                self.sender.publish(mem::take(&mut frames).into(), mem::take(&mut count));
            }
        }
        total
    }

    fn send_plain_large(&mut self, topic: &str, value: &Bytes) -> u64 {
        let is_wanted = self.is_wanted_by_plain(topic);
        if is_wanted {
            self.sender.publish_large((topic, value.clone()));
        }
        is_wanted.into()
    }
}

fn writer(sender: &PeerSender, data_thread: &Waker) -> impl Fn(ConnId, &[u8]) {
    move |conn, frames| {
        if !sender.send_to(PeerId::from_number(conn), frames) {
            data_thread.wake_by_ref();
        }
    }
}
