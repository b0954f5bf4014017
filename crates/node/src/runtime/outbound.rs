//! The sockets behind a publisher.

use std::mem;
use std::task::Waker;

use bytes::Bytes;
use fanwire_node_proto::Wire;
use fanwire_node_proto::discovery::MAX_GROUPS;
use fanwire_node_proto::protocol::{BATCH, ConnId};
use fanwire_socket::inner::{AnySocket, PeerSender, SocketType};
use fanwire_socket::{Endpoint, Error, Event, Monitor, Options, PeerId};
use fanwire_zmtp::frame;
use foldhash::HashMap;

use super::gathering::Gathering;

#[derive(Debug)]
pub(super) struct Outbound {
    /// To the subscribers, or to the brokers.
    sender: PeerSender,
    /// It wakes the thread that learns of a connection's end.
    exchange: Waker,
    pub(super) gathering: Gathering,
    /// The number of plain subscribers' prefixes.
    plain: usize,
    /// For some topics, whether a plain subscriber wants them.
    wanted: HashMap<Box<str>, bool>,
    pub(super) groups: HashMap<Endpoint, (AnySocket, PeerSender, Monitor)>,
    group_options: Options,
}

impl Outbound {
    /// So many topics are remembered as wanted or not.
    const REMEMBERED: usize = 65_536;

    pub(super) fn new(sender: PeerSender, exchange: Waker, group_options: Options) -> Self {
        let (wanted, groups) = Default::default();
        Self {
            sender,
            exchange,
            gathering: Gathering::default(),
            plain: 0,
            wanted,
            groups,
            group_options,
        }
    }

    /// Sends all that has gathered.
    pub(super) fn release(&mut self) {
        self.gathering.release(writer(&self.sender, &self.exchange));
    }

    /// What has gone wrong on the groups. The node itself tells of the subscribers that come, go or lag.
    pub(super) fn take_troubles(&self) -> impl Iterator<Item = Event> {
        let monitors = self.groups.values().map(|(_, _, monitor)| monitor);
        monitors.flat_map(|monitor| std::iter::from_fn(|| monitor.try_recv())).filter(|event| {
            matches!(
                event,
                Event::Unavailable { .. } | Event::Refused { .. } | Event::SmallerPackets { .. }
            )
        })
    }

    /// Plain subscribers have changed their prefixes, and have so many more.
    pub(super) fn on_plain_change(&mut self, more: isize) {
        self.plain = self.plain.saturating_add_signed(more);
        self.wanted = HashMap::default();
    }

    pub(super) fn plain_subscribers(&self, topic: &str) -> usize {
        if self.has_plain() { self.sender.subscribers(topic.as_bytes()) } else { 0 }
    }

    fn is_wanted(&mut self, topic: &str) -> bool {
        self.wanted.get(topic).copied().unwrap_or_else(|| {
            if self.wanted.len() == Self::REMEMBERED {
                self.wanted.clear();
            }
            let is_wanted = self.plain_subscribers(topic) > 0;
            *self.wanted.entry(topic.into()).or_insert(is_wanted)
        })
    }
}

impl Wire for Outbound {
    fn send(&mut self, conn: ConnId, frames: &[u8]) {
        self.gathering.send(conn, frames, writer(&self.sender, &self.exchange));
    }

    fn open_group(&mut self, group: &Endpoint) -> Result<(), Error> {
        Error::check_limit("the number of groups", self.groups.len() + 1, MAX_GROUPS)?;
        let socket = AnySocket::new(SocketType::Pub, self.group_options.clone())?;
        let monitor = socket.monitor()?;
        socket.connect(group)?;
        let sender = socket.peer_sender();
        self.groups.insert(group.clone(), (socket, sender, monitor));
        Ok(())
    }

    fn close_group(&mut self, group: &Endpoint) {
        self.groups.remove(group);
    }

    fn send_to_group(&mut self, group: &Endpoint, frame: &[u8]) {
        if let Some((_, sender, _)) = self.groups.get(group) {
            sender.publish(Bytes::copy_from_slice(frame), 1);
        }
    }

    fn group_has_room(&self, group: &Endpoint) -> bool {
        self.groups.get(group).is_some_and(|(_, sender, _)| sender.has_room(BATCH))
    }

    fn has_plain(&self) -> bool {
        self.plain > 0
    }

    fn plain_has_room(&self) -> bool {
        !self.has_plain() || self.sender.has_room(1)
    }

    fn send_plain<'a>(&mut self, messages: impl Iterator<Item = (&'a str, &'a [u8])>) -> u64 {
        let (mut frames, mut count, mut total) = (Vec::new(), 0, 0);
        let mut messages = messages.peekable();
        while let Some((topic, value)) = messages.next() {
            if self.is_wanted(topic) {
                frame::put_message(&mut frames, &[topic.as_bytes(), value]);
                (count, total) = (count + 1, total + 1);
            }
            if frames.len() >= BATCH || (count > 0 && messages.peek().is_none()) {
                frames.shrink_to_fit();
                self.sender.publish(mem::take(&mut frames).into(), mem::take(&mut count));
            }
        }
        total
    }
}

fn writer(sender: &PeerSender, exchange: &Waker) -> impl Fn(ConnId, &[u8]) {
    move |conn, frames| {
        if !sender.send_to(PeerId::from_number(conn), frames) {
            exchange.wake_by_ref();
        }
    }
}
