//! High-water marks on `inproc://`.
//!
//! A pipe is bounded in bytes, which is thousands of small messages. Where a program has lowered
//! libzmq's marks, the pipe and the receive queue together hold only the receiver's mark. With the
//! sender's queue, that makes the sum of the two marks, as in libzmq.

use std::{io, mem};

use fanwire_zmtp::SocketType;

use crate::engine::Engine;
use crate::engine::state::connection::{Connection, Meter};
use crate::queue::{Queue, Run};
use crate::transport::Marks;

/// The sum of libzmq's default marks. From there on, counting is not worth its cost.
const ROOMY: usize = 2000;

fn window(sender: Marks, receiver: Marks) -> Option<usize> {
    let (send, receive) = sender.send.zip(receiver.receive)?;
    (send + receive < ROOMY).then_some(receive)
}

impl Connection {
    /// Comes before the greeting, so that each end knows both once the handshake is done.
    pub(super) fn post_marks(&mut self, marks: Marks) {
        self.stream.pipe().into_iter().for_each(|pipe| pipe.post_marks(marks));
    }

    pub(super) fn start_metering(&mut self) {
        if let Some([ours, theirs]) = self.stream.pipe().map(|pipe| pipe.marks()) {
            self.meter =
                Meter { window: window(ours, theirs), owed: window(theirs, ours).map(|_| 0) };
        }
    }

    /// Claims room for up to `wanted` messages, and returns how many got it.
    fn claim(&mut self, wanted: usize) -> usize {
        self.meter
            .window
            .zip(self.stream.pipe())
            .map_or(wanted, |(window, pipe)| pipe.claim(wanted, window))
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
        if let Some((window, pipe)) = self.meter.window.zip(self.stream.pipe()) {
            pipe.await_window(self.wire.is_empty().then_some(window));
        }
    }
}

impl Engine {
    pub(super) fn marks(&self) -> Marks {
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
        let Some(Connection { meter: Meter { owed: Some(owed), .. }, stream, .. }) =
            peer.connection()
        else {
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
