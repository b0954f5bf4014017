//! From the peers to the program: subscriptions, receive queues and pushing back.

mod filter;
mod inboxes;

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use fanwire_zmtp::Gaps;

use super::{Engine, Token};
use crate::PeerId;
use crate::message::Origin;
pub(super) use filter::Filter;
pub(super) use inboxes::Inboxes;

/// One peer's messages on loan to the caller, who reads them without the lock.
#[derive(Debug)]
pub(crate) struct Lane {
    /// The inbox that it came from, until it is given back.
    pub(crate) inbox: Option<usize>,
    pub(crate) peer: PeerId,
    pub(crate) origin: Option<Arc<Origin>>,
    /// What is missing before the messages.
    pub(crate) gaps: Gaps,
    pub(crate) frames: Bytes,
    /// How much of `frames` has been read.
    pub(crate) read: usize,
    /// The number of messages in `frames`, and the memory that it keeps alive.
    pub(crate) messages: usize,
    pub(crate) pinned: usize,
}

impl Default for Lane {
    fn default() -> Self {
        Self {
            inbox: None,
            peer: PeerId::NONE,
            origin: None,
            gaps: Gaps::NONE,
            frames: Bytes::new(),
            read: 0,
            messages: 0,
            pinned: 0,
        }
    }
}

impl Lane {
    #[inline]
    pub(crate) fn is_spent(&self) -> bool {
        self.read == self.frames.len() && self.gaps.is_empty()
    }
}

impl Engine {
    /// The time, the bytes of messages that have arrived by then, and whether they may be datagrams.
    pub(crate) fn intake(&self) -> (Instant, u64, bool) {
        (self.now, self.inboxes.intake, self.attendance.has_datagrams)
    }

    /// Notes that the owner is about to do the I/O that is ready.
    pub(crate) fn note_look(&mut self) {
        self.inboxes.looks += 1;
    }

    /// Takes back a spent lane.
    pub(crate) fn give_back(&mut self, lane: Lane) {
        lane.inbox.into_iter().for_each(|inbox| self.inboxes.give_back(inbox));
    }

    /// Lends a lane for each peer that has something to deliver and no lane out.
    pub(crate) fn lend(&mut self, lanes: &mut VecDeque<Lane>) {
        loop {
            while let Some((mut lane, filtered)) = self.inboxes.lend() {
                if self.subscribes() && (!filtered || self.filter.has_shrunk()) {
                    self.refilter(&mut lane);
                }
                if lane.is_spent() { self.give_back(lane) } else { lanes.push_back(lane) }
            }
            // Room lets a multicast window deliver at once.
            self.resume_reading();
            if !self.inboxes.has_ready() {
                return;
            }
        }
    }

    /// Removes what the subscriptions do not match from a lane.
    pub(crate) fn refilter(&self, lane: &mut Lane) {
        let mut kept = Vec::new();
        if let Some(messages) = self.filter.sift(&lane.frames[lane.read..], &mut kept) {
            (lane.messages, lane.pinned, lane.read) = (messages, kept.capacity(), 0);
            lane.frames = kept.into();
        }
    }

    /// Whether a break in a peer's stream is to be reported. With no subscription it costs nothing, unless
    /// messages from before it are waiting, which a new subscription would let through.
    pub(super) fn minds_breaks(&self, inbox: usize) -> bool {
        !self.filter.is_empty() || self.inboxes.is_engaged(inbox)
    }

    /// A requester keeps the messages that arrive from now on, since one of them is its reply.
    pub(crate) fn await_reply(&mut self) {
        self.awaits_reply = true;
    }

    /// A requester has its reply, and discards all messages until its next request (RFC 28). Its program
    /// cannot read them, so they would fill the queue, and the socket would not notice its peer's end.
    pub(crate) fn stop_awaiting_reply(&mut self) {
        self.awaits_reply = false;
        self.inboxes.clear();
        self.resume_reading();
    }

    /// Discards whatever arrives from now on.
    pub(super) fn stop_receiving(&mut self) {
        for key in self.peers.iter().map(|(key, _)| key).collect::<Vec<_>>() {
            self.beat(key, true);
            let peer = &mut self.peers[key];
            if let Some(inbox) = peer.inbox.take() {
                self.inboxes.count_into(inbox, &mut peer.info);
            }
        }
        self.resume_reading();
    }

    /// Discards whatever one peer sends from now on.
    pub(super) fn stop_hearing(&mut self, key: usize) {
        let peer = &mut self.peers[key];
        if let Some(inbox) = peer.inbox.take() {
            self.inboxes.count_into(inbox, &mut peer.info);
            self.inboxes.orphan(inbox);
            self.resume_reading();
        }
    }

    pub(super) fn resume_reading(&mut self) {
        self.repay_all();
        for token in mem::take(&mut self.paused) {
            match token {
                Token::Peer(key)
                    if self.peers[key].inbox.is_none_or(|inbox| !self.inboxes.is_full(inbox)) =>
                {
                    self.set_paused(key, false)
                }
                Token::Attachment(key) => self.read_group(key),
                _ => self.paused.push(token),
            }
        }
    }
}
