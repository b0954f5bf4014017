//! The sockets behind an outlet.

use std::mem;

use bytes::Bytes;
use fanwire_socket::compat::{AnySocket, Courier, SocketType, check_limit, peer_id};
use fanwire_socket::{Endpoint, Error, Options, PeerId};
use fanwire_zmtp::frame;
use foldhash::HashMap;

use crate::NodeId;
use crate::discovery::MAX_GROUPS;
use crate::outlet::{Destination, Wire};
use crate::protocol::{BATCH, Item};

#[derive(Debug)]
pub(super) struct Outbound {
    /// To the subscribers, or to the brokers.
    pub(super) server: Courier,
    /// The connection of each subscribing node.
    pub(super) peers: HashMap<NodeId, PeerId>,
    /// The nodes whose connections have been found closed.
    pub(super) gone: Vec<NodeId>,
    /// The number of plain subscribers' prefixes.
    pub(super) plain: usize,
    pub(super) groups: HashMap<Endpoint, (AnySocket, Courier)>,
    group_options: Options,
}

impl Outbound {
    pub(super) fn new(server: Courier, group_options: Options) -> Self {
        let (peers, groups) = Default::default();
        Self { server, peers, gone: Vec::new(), plain: 0, groups, group_options }
    }

    pub(super) fn open_group(&mut self, group: &Endpoint) -> Result<(), Error> {
        if !self.groups.contains_key(group) {
            check_limit("the number of groups", self.groups.len() + 1, MAX_GROUPS)?;
            let socket = AnySocket::new(SocketType::Pub, self.group_options.clone())?;
            socket.connect(group)?;
            let courier = socket.courier();
            self.groups.insert(group.clone(), (socket, courier));
        }
        Ok(())
    }

    pub(super) fn plain_subscribers(&self, topic: &str) -> usize {
        if self.has_plain() { self.server.subscribers(topic.as_bytes()) } else { 0 }
    }
}

impl Wire for Outbound {
    fn send(&mut self, to: &Destination, frame: &[u8]) {
        match to {
            Destination::Node(node) => {
                if self.peers.get(node).is_some_and(|&peer| !self.server.send_to(peer, frame)) {
                    self.peers.remove(node);
                    self.gone.push(*node);
                }
            }
            // The end of a connection is seen by the thread that reads it.
            &Destination::Broker(conn) => _ = self.server.send_to(peer_id(conn), frame),
            Destination::Group(group) => {
                let Some((_, courier)) = self.groups.get(group) else { return };
                courier.publish(Bytes::copy_from_slice(frame), 1);
            }
        }
    }

    fn has_plain(&self) -> bool {
        self.plain > 0
    }

    fn send_plain<'a>(&mut self, runs: impl Iterator<Item = (&'a str, Item<'a>)>) -> u64 {
        let (mut frames, mut count, mut total) = (Vec::new(), 0, 0);
        let mut runs = runs.filter(|(topic, _)| self.plain_subscribers(topic) > 0).peekable();
        while let Some((topic, run)) = runs.next() {
            run.values()
                .for_each(|value| frame::put_message(&mut frames, &[topic.as_bytes(), value]));
            (count, total) = (count + run.count as usize, total + u64::from(run.count));
            if frames.len() >= BATCH || runs.peek().is_none() {
                frames.shrink_to_fit();
                self.server.publish(mem::take(&mut frames).into(), mem::take(&mut count));
            }
        }
        total
    }

    fn has_room(&self) -> bool {
        let plain = self.has_plain().then_some(&self.server);
        self.groups
            .values()
            .map(|(_, courier)| courier)
            .chain(plain)
            .all(|courier| courier.has_room(1))
    }
}
