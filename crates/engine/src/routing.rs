//! The program's sends, subscriptions and receives, as they reach the socket's pattern and its peers.

use std::collections::VecDeque;

use bytes::Bytes;
use fanwire_core::{Error, PeerId};
use fanwire_sys::stage::Stage;
use fanwire_zmtp::{Gap, frame};

use crate::inbox::{ReceiveBatch, RoutingId};
use crate::link::SubscriptionChange;
use crate::pattern::{Credit, Pattern, Publish};
use crate::payload::Measured;
use crate::payload::sealed::Parts;
use crate::peers::{Peers, Writing};
use crate::queue::Run;
use crate::stage::Staged;

/// A socket's pattern together with its peers. A call that the pattern does not have does nothing.
#[derive(Debug)]
pub struct Routing {
    /// The socket's peers.
    pub peers: Peers,
    pub(crate) pattern: Pattern,
    staged: Staged,
}

impl Routing {
    pub(crate) fn new(pattern: Pattern, peers: Peers) -> Self {
        Self { peers, pattern, staged: Staged::default() }
    }

    /// Sets the stage into which the program frames its messages. The last one must have been flushed.
    pub fn set_stage(&mut self, stage: Option<Stage>) {
        self.staged.replace(stage);
    }

    /// The stage into which the program frames its messages.
    pub fn stage(&self) -> Option<&Stage> {
        self.staged.stage()
    }

    /// The bytes that the program has staged so far.
    pub fn staged_bytes(&self) -> u64 {
        self.staged.routed_bytes + self.staged.unrouted().len as u64
    }

    /// Those of the staged bytes that have been routed.
    pub fn routed_bytes(&self) -> u64 {
        self.staged.routed_bytes
    }

    /// Takes back the one message that has just been staged, if the socket has no pipe for it. Returns whether it has
    /// taken the message back.
    pub fn unstage_stray(&mut self) -> bool {
        let has_no_pipe = matches!(&self.pattern, Pattern::RoundRobin(it) if !it.has_pipes());
        has_no_pipe && self.staged.unrouted().records == 1 && self.staged.take().is_some()
    }

    /// Offers all that has been sent to the links.
    pub fn flush(&mut self) {
        self.route_staged(Writing::AtOnce);
        self.peers.flush();
    }

    /// How much more can be staged before a send may have to wait.
    pub fn credit(&self) -> Credit {
        let Credit { bytes, messages } = self.pattern.behaviour().credit(&self.peers);
        let staged = self.staged.unrouted();
        Credit {
            bytes: bytes.saturating_sub(staged.len),
            messages: messages.saturating_sub(staged.records),
        }
    }

    /// Sends one message that bypasses the stage, to the peers that the pattern chooses. Returns the identifier of the
    /// pipe that it has chosen, if it has chosen one.
    pub fn send(&mut self, message: Measured<impl Parts>) -> Option<u64> {
        // What was staged before has to go first.
        if self.pattern.publish().is_some() {
            self.flush()
        } else {
            self.route_staged(Writing::AtFlush)
        }
        self.pattern.send(message, &mut self.peers)
    }

    /// Whether the peer of that name has room for `len` bytes, after a flush if that is needed.
    pub fn has_room_at(&mut self, name: &[u8], len: usize) -> Result<bool, Error> {
        let Pattern::Addressed(pattern) = &self.pattern else { return Err(Error::Unroutable) };
        if !pattern.has_room_at(name, len, &self.peers)? {
            self.peers.flush();
        }
        pattern.has_room_at(name, len, &self.peers)
    }

    /// Sends one message to the peer of that name, whether or not it has room.
    pub fn send_to(&mut self, name: &[u8], message: Measured<impl Parts>) -> Result<(), Error> {
        let Pattern::Addressed(pattern) = &mut self.pattern else { return Err(Error::Unroutable) };
        pattern.send(name, message, &mut self.peers)
    }

    /// The routing id of the newest peer that has one.
    pub fn newest_route(&self) -> Option<RoutingId> {
        let Pattern::Addressed(pattern) = &self.pattern else { return None };
        pattern.newest_route()
    }

    /// Sends messages that lie in a buffer of `pinned` bytes, and writes them at once.
    pub fn send_frames(&mut self, frames: &Bytes, messages: usize, pinned: usize) {
        self.peers.begin_round(messages);
        let run = Run::shared(frames, messages, pinned);
        self.pattern.behaviour_mut().route(run, Writing::AtOnce, &mut self.peers);
        self.flush();
    }

    /// Like [`Self::send_frames`], but declines if any of the messages might have to wait. Returns whether they went.
    pub fn try_send_frames(&mut self, frames: &Bytes, messages: usize, pinned: usize) -> bool {
        self.route_staged(Writing::AtFlush);
        let has_room = self.credit().covers(frames.len(), messages);
        if has_room && messages > 0 {
            self.send_frames(frames, messages, pinned);
        }
        has_room
    }

    /// Tells every peer that gets our messages that some, of unknown topics, are missing here.
    pub fn forward_gap(&mut self, gap: Gap) {
        self.route_staged(Writing::AtFlush);
        if let Some(publish) = self.pattern.publish_mut() {
            publish.forward_gap(gap, &mut self.peers);
        } else if let Some(subscribe) = self.pattern.subscribe_mut() {
            subscribe.forward_gap(gap, &mut self.peers);
        }
        self.flush();
    }

    /// Sends one message of an XSUB to all of its publishers.
    pub fn send_upstream(&mut self, frames: &[u8]) {
        if let Some(subscribe) = self.pattern.subscribe_mut() {
            subscribe.send_upstream(frames, &mut self.peers);
        }
    }

    /// Changes the socket's own subscriptions.
    pub fn subscribe(&mut self, change: SubscriptionChange<'_>) -> Result<(), Error> {
        let subscribe = self.pattern.subscribe_mut().ok_or(Error::NotSubscribed)?;
        let SubscriptionChange::Cancel(prefix) = change else {
            return subscribe.subscribe(change.prefix(), &mut self.peers);
        };
        if subscribe.unsubscribe(prefix, &mut self.peers)?
            && let Some(publish) = self.pattern.publish_mut()
        {
            publish.on_deserted(prefix, self.peers.context.now);
        }
        Ok(())
    }

    /// Changes a peer's subscriptions because the program asks for it, and not the peer.
    pub fn subscribe_peer(&mut self, id: PeerId, change: SubscriptionChange<'_>) {
        self.route_staged(Writing::AtFlush);
        if let (Some(publish), Some(key)) = (self.pattern.publish_mut(), self.peers.key_of(id)) {
            publish.change(key, change, &mut self.peers);
        }
    }

    /// Whether `count` subscribers are known to want `topic`, or to want anything if it is empty.
    pub fn has_subscribers(&mut self, topic: &[u8], count: usize) -> bool {
        self.pattern.publish().is_some_and(|it| it.has_subscribers(topic, count, &mut self.peers))
    }

    /// The number of peers that get a message on `topic`.
    pub fn count_recipients(&self, topic: &[u8]) -> usize {
        self.pattern.publish().map_or(0, |publish| publish.count_recipients(topic, &self.peers))
    }

    /// The number of different prefixes that the socket's subscribers have, or else that it has itself.
    pub fn count_prefixes(&self) -> usize {
        self.pattern
            .publish()
            .map_or(self.peers.context.inboxes.filter.len(), Publish::count_prefixes)
    }

    /// Sends one message to one subscriber alone, if that has subscribed to it.
    pub fn publish_to(&mut self, id: PeerId, parts: &[&[u8]]) {
        self.flush();
        if let (Some(publish), Some(key)) = (self.pattern.publish(), self.peers.key_of(id)) {
            let mut frames = Vec::new();
            frame::put_message(&mut frames, parts);
            publish.send_to_one(key, parts[0], Run::borrowed(&frames, 1), &mut self.peers);
            self.peers.flush();
        }
    }

    /// Whether the socket has a connection to a publisher.
    pub fn has_publishers(&mut self) -> bool {
        self.pattern.subscribe_mut().is_some_and(|subscribe| subscribe.has_publishers())
    }

    /// Adds a batch to `batches` for each peer that has something to deliver and has no batch out.
    pub fn take_batches(&mut self, batches: &mut VecDeque<ReceiveBatch>) {
        loop {
            while let Some(batch) = self.peers.context.inboxes.next_batch() {
                batches.push_back(batch);
            }
            // With the new room, a group's link may deliver at once what it has held back.
            self.peers.resume_reading();
            if !self.peers.context.inboxes.has_ready() {
                return;
            }
        }
    }

    /// Has a requester keep the messages that arrive from now on, since one of them is its reply.
    pub fn await_reply(&mut self) {
        if let Pattern::RoundRobin(pattern) = &mut self.pattern {
            pattern.discards = false;
        }
    }

    /// Has a requester that has its reply discard all messages until its next request. Its program cannot read
    /// them, so they would fill the queue, and the socket would not notice its peer's end.
    pub fn stop_awaiting_reply(&mut self) {
        if let Pattern::RoundRobin(pattern) = &mut self.pattern {
            pattern.discards = true;
            self.peers.context.inboxes.clear();
            self.peers.resume_reading();
        }
    }

    /// Hands the staged messages to the peers that want them. This comes before every change to who gets
    /// messages, so that what was sent earlier goes to those who wanted it then.
    #[inline]
    pub(crate) fn route_staged(&mut self, writing: Writing) {
        if let Some(run) = self.staged.take() {
            self.peers.begin_round(run.messages);
            self.pattern.behaviour_mut().route(run, writing, &mut self.peers);
        }
    }
}
