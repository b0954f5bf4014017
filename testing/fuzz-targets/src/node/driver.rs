//! Drives a node's core and publisher as its threads do, with lists in the place of sockets.

use std::task::Waker;
use std::time::Instant;

use fanwire_node_proto::protocol::ConnId;
use fanwire_node_proto::witness::Testimony;
use fanwire_node_proto::{Config, ConnKey, Core, NodeId, Output, Publisher, Transport};
use fanwire_socket::{Endpoint, Error};
use fanwire_zmtp::frame;

use crate::assert_printable;

/// A node that wants more turns than this at one moment never sleeps.
const MOST_TURNS: usize = 8;
/// The connection on which all groups are heard. No other has this number.
pub(super) const GROUPS: ConnKey = ConnKey::Dialled(0);

pub(super) struct Driver {
    pub(super) core: Core,
    pub(super) publisher: Publisher<Outbox>,
    /// The groups that the node has joined.
    groups: Vec<String>,
    /// Whether all multicast to the node is lost.
    pub(super) is_deaf: bool,
    pub(super) has_closed: bool,
    /// The times at which the publisher has been flushed.
    flushes: Vec<Instant>,
}

/// Something for the network to do.
#[expect(
    clippy::large_enum_variant,
    reason = "few exist at a time, and a box could not be matched on"
)]
pub(super) enum Action {
    Send(ConnKey, Vec<u8>),
    Multicast(Endpoint, Vec<u8>),
    Other(Output),
}

pub(super) struct Outbox {
    /// The kind of connection that the publisher sends on.
    conn_key: fn(ConnId) -> ConnKey,
    actions: Vec<Action>,
    open_groups: Vec<Endpoint>,
    pub(super) groups_are_full: bool,
}

impl Driver {
    pub(super) fn new(id: NodeId, config: &Config, now: Instant) -> Self {
        let conn_key = if config.uses_brokers { ConnKey::Dialled } else { ConnKey::Accepted };
        let outbox = Outbox {
            conn_key,
            actions: Vec::new(),
            open_groups: Vec::new(),
            groups_are_full: false,
        };
        Self {
            core: Core::new(id, config, Waker::noop().clone(), now),
            publisher: Publisher::new(id, config, outbox, now),
            groups: Vec::new(),
            is_deaf: false,
            has_closed: false,
            flushes: Vec::new(),
        }
    }

    pub(super) fn hears(&self, group: &Endpoint) -> bool {
        !self.is_deaf && self.groups.iter().any(|joined| joined == group.as_ref())
    }

    pub(super) fn flush(&mut self, now: Instant) {
        if !self.has_closed {
            self.publisher.flush(now);
            self.flushes.push(now);
        }
    }

    /// Returns the time of the first flush at or after `time`.
    pub(super) fn flush_after(&self, time: Instant) -> Option<Instant> {
        self.flushes.iter().copied().find(|&flush| flush >= time)
    }

    /// Does all that is due.
    pub(super) fn turn(&mut self, now: Instant) -> Vec<Action> {
        for _ in 0..MOST_TURNS {
            self.settle(now);
            if !self.has_closed && self.core.needs_publisher(now) {
                self.core.serve(&mut self.publisher, now);
                self.settle(now);
            }
            let is_due = self.core.deadline().is_some_and(|due| due <= now);
            if self.has_closed || !(is_due || self.core.needs_publisher(now)) {
                return std::mem::take(&mut self.publisher.transport().actions);
            }
        }
        panic!("the node would spin");
    }

    fn settle(&mut self, now: Instant) {
        if self.has_closed {
            return;
        }
        self.core.turn(now);
        while let Some(output) = self.core.poll_output() {
            self.has_closed |= matches!(output, Output::Closed(..));
            match output {
                Output::Send(conn, frames) => {
                    self.publisher.transport().put(ConnKey::Dialled(conn), &frames)
                }
                Output::Inquiry(conn_key, node) => {
                    let (_, status) = self.core.status(&mut self.publisher, now);
                    self.publisher.transport().put(conn_key, &status.answer(node));
                    self.core.on_message(conn_key, &Testimony::question(status.age / 2), now);
                }
                Output::Answer(_, frame) => {
                    assert!(
                        frame::messages(&frame)
                            .all(|it| Testimony::from_answer(it.first).is_some())
                    );
                }
                Output::Groups(groups) => {
                    self.groups = groups.into_iter().map(|(group, _)| group).collect();
                }
                Output::Event(event) => assert_printable(event),
                other => self.publisher.transport().actions.push(Action::Other(other)),
            }
        }
    }
}

impl Outbox {
    fn put(&mut self, conn_key: ConnKey, frames: &[u8]) {
        let messages = frame::messages(frames);
        self.actions.extend(messages.map(|message| Action::Send(conn_key, message.first.to_vec())));
    }
}

impl Transport for Outbox {
    fn send(&mut self, conn: ConnId, frames: &[u8]) {
        self.put((self.conn_key)(conn), frames);
    }

    fn open_group(&mut self, group: &Endpoint) -> Result<(), Error> {
        assert!(!self.open_groups.contains(group), "{group} is opened twice");
        self.open_groups.push(group.clone());
        Ok(())
    }

    fn close_group(&mut self, group: &Endpoint) {
        let place = self.open_groups.iter().position(|open| open == group);
        self.open_groups.swap_remove(place.expect("only an open group is closed"));
    }

    fn send_to_group(&mut self, group: &Endpoint, frame: &[u8]) {
        assert!(self.open_groups.contains(group), "{group} is not open");
        let messages = frame::messages(frame);
        self.actions.extend(messages.map(|it| Action::Multicast(group.clone(), it.first.to_vec())));
    }

    fn group_has_room(&self, _: &Endpoint) -> bool {
        !self.groups_are_full
    }
}
