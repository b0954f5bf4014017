//! A peer: its link, its queues and its counters.

use std::io;
use std::time::Instant;

use fanwire_sys::poll::Epoll;

use super::cancelled::Cancelled;
use super::connection::Connection;
use super::sender::Sender;
use super::wants::Wants;
use crate::queue::{Queue, Run};
use crate::{PeerStats, Reason};

#[derive(Debug)]
pub(in crate::engine) struct Peer {
    /// Who it is. Of the counters, those that its queues keep are not kept here.
    pub(in crate::engine) info: PeerStats,
    /// The key of the attachment that it came through.
    pub(in crate::engine) origin: usize,
    /// Its entry among the engine's callers.
    pub(in crate::engine) known_as: Option<(usize, u64)>,
    pub(in crate::engine) link: Link,
    pub(in crate::engine) outbox: Queue,
    pub(in crate::engine) inbox: Option<usize>,
    pub(in crate::engine) channel: Option<usize>,
    pub(in crate::engine) wants: Wants,
    pub(in crate::engine) cancelled: Cancelled<u64>,
    /// Until then, it may get messages that were on their way for an earlier subscriber.
    pub(in crate::engine) inherits: Option<Instant>,
    /// Our messages that its receive queue has dropped.
    pub(in crate::engine) dropped_there: u64,
    /// When its losses were last announced, and their number then.
    pub(in crate::engine) warned: Option<(Instant, u64)>,
    /// The last round of routing in which its link was found full, and so not tried again.
    pub(in crate::engine) stuck_in: u64,
    /// It is on the list of peers to write to at the next flush.
    pub(in crate::engine) dirty: bool,
    /// It is to go, for this reason, once nothing waits for it.
    pub(in crate::engine) leaving: Option<Reason>,
    pub(in crate::engine) doomed: bool,
}

#[derive(Debug)]
pub(in crate::engine) enum Link {
    Stream(Box<Connection>),
    /// A whole multicast group, as its source sees it.
    Group(Box<Sender>),
}

impl Link {
    /// Whether it could take a message straight away.
    pub(in crate::engine) fn is_idle(&self) -> bool {
        match self {
            Self::Stream(connection) => connection.is_idle(),
            Self::Group(sender) => sender.is_idle(),
        }
    }

    /// Sends as much of `outbox` as it can.
    pub(in crate::engine) fn drain(&mut self, outbox: &mut Queue) -> io::Result<()> {
        match self {
            Self::Stream(connection) => connection.drain(outbox),
            Self::Group(sender) => {
                sender.drain(outbox);
                Ok(())
            }
        }
    }

    /// Sends from `run` itself while idle, and returns the messages that it has not taken.
    pub(in crate::engine) fn write_run<'a>(&mut self, run: Run<'a>) -> io::Result<Run<'a>> {
        match self {
            Self::Stream(connection) => connection.write_run(run),
            Self::Group(sender) => Ok(sender.write_run(run)),
        }
    }

    pub(in crate::engine) fn watch(
        &mut self,
        epoll: &Epoll,
        token: u64,
        has_more: bool,
    ) -> io::Result<()> {
        match self {
            Self::Stream(connection) => connection.watch(epoll, token, has_more),
            Self::Group(sender) => sender.watch(epoll, token),
        }
    }
}

impl Peer {
    pub(in crate::engine) fn connection(&mut self) -> Option<&mut Connection> {
        match &mut self.link {
            Link::Stream(connection) if !self.doomed => Some(connection),
            _ => None,
        }
    }

    /// Whether it is through its handshake.
    pub(in crate::engine) fn is_open(&self) -> bool {
        match &self.link {
            Link::Stream(connection) => connection.session().is_some(),
            Link::Group(_) => true,
        }
    }

    /// Whether nothing waits to go to it.
    pub(in crate::engine) fn is_idle(&self) -> bool {
        self.outbox.is_empty() && self.link.is_idle()
    }

    pub(in crate::engine) fn lost(&self) -> u64 {
        let lapped = self.shared().map_or(0, |end| end.lapped().min(self.info.sent));
        self.outbox.dropped().saturating_add(self.dropped_there).saturating_add(lapped)
    }
}
