//! High-water marks on `inproc://`.
//!
//! A pipe is bounded in bytes, which is thousands of small messages. Where a program has lowered
//! libzmq's marks, the pipe and the receive queue together hold only the receiver's mark. With the
//! sender's queue, that makes the sum of the two marks, as in libzmq.

use std::{io, mem};

use fanwire_zmtp::SocketType;

use crate::engine::Engine;
use crate::engine::state::connection::Connection;
use crate::queue::{Queue, Run};
use crate::transport::Marks;

impl Connection {
    /// Tells the other end of a pipe this socket's marks: before the greeting, and when they change.
    pub(in crate::engine) fn post_marks(&mut self, marks: Marks) {
        self.stream.pipe().into_iter().for_each(|pipe| pipe.post_marks(marks));
    }

    /// Whether each message must claim room before it is written.
    pub(in crate::engine) fn is_metered(&mut self) -> bool {
        self.stream.pipe().is_some_and(|pipe| pipe.is_metered())
    }

    /// Notes that `count` messages have been read. Returns whether their sender counts them.
    pub(super) fn owe(&mut self, count: usize) -> bool {
        let is_counted = self.stream.pipe().is_some_and(|pipe| pipe.is_peer_metered());
        self.owed = if is_counted { self.owed + count } else { 0 };
        is_counted
    }

    /// Claims room for up to `wanted` messages, and returns how many got it.
    fn claim(&mut self, wanted: usize) -> usize {
        self.stream.pipe().map_or(wanted, |pipe| pipe.claim(wanted))
    }

    #[cold]
    pub(in crate::engine) fn drain_metered(&mut self, outbox: &mut Queue) -> io::Result<()> {
        let mut granted = self.claim(outbox.messages());
        while granted > 0 || outbox.messages() == 0 {
            let Some(entry) = outbox.pop(0) else { break };
            granted -= entry.messages;
            self.put(entry);
        }
        while !self.wire.is_empty() && self.wire.write(&mut self.stream)? {}
        Ok(())
    }

    #[cold]
    pub(in crate::engine) fn write_metered<'a>(&mut self, run: Run<'a>) -> io::Result<Run<'a>> {
        let (now, later) = run.split_after(self.claim(run.messages));
        self.wire.push_copy(now.bytes, now.messages);
        self.wire.write(&mut self.stream).map(|_| later)
    }

    /// With nothing half written, a pipe is ready for writing only when its window is open.
    pub(in crate::engine) fn watch_window(&mut self) {
        if let Some(pipe) = self.stream.pipe() {
            pipe.await_window(self.wire.is_empty());
        }
    }
}

impl Engine {
    pub(in crate::engine) fn marks(&self) -> Marks {
        let quirks = &self.options.quirks;
        match quirks.direct_inproc && !quirks.conflate && self.socket_type != SocketType::Stream {
            true => Marks { send: quirks.send_messages, receive: quirks.receive_messages },
            false => Marks::default(),
        }
    }

    /// Lets a peer send as many more messages as have left its inbox.
    pub(super) fn repay(&mut self, key: usize) {
        let Some(peer) = self.peers.get_mut(key) else { return };
        let queued = peer.inbox.map_or(0, |inbox| self.inboxes.queue(inbox).messages());
        let Some(Connection { owed, stream, .. }) = peer.connection() else {
            return;
        };
        let delivered = owed.saturating_sub(queued);
        *owed -= delivered;
        stream
            .pipe()
            .filter(|_| delivered > 0)
            .into_iter()
            .for_each(|pipe| pipe.release(delivered));
        if *owed > 0 {
            self.creditors.insert(key);
        }
    }

    pub(in crate::engine) fn repay_all(&mut self) {
        if !self.creditors.is_empty() {
            mem::take(&mut self.creditors).into_iter().for_each(|key| self.repay(key));
        }
    }
}
