//! Giving each message to the next pipe that has room: PUSH, DEALER and their like.

use fanwire_core::Reason;
use fanwire_zmtp::{SocketType, frame};

use super::behaviour::{Behaviour, Credit, deliver};
use super::pipes::Pipes;
use crate::keys::{EndpointKey, Key, PeerKey, PipeKey};
use crate::link::{Attachment, Opened};
use crate::payload::Measured;
use crate::payload::sealed::Parts;
use crate::peers::{Peers, Writing};
use crate::queue::{Queue, Run};
use crate::role::Role;

#[derive(Debug)]
pub(crate) struct RoundRobin {
    pub(super) pipes: Pipes,
    /// The index of the pipe whose turn is next.
    next: usize,
    /// Whether the socket has one pipe at most, as a PAIR has.
    is_exclusive: bool,
    /// Whether arriving messages are discarded. RFC 28 asks that of a REQ that awaits no reply.
    pub(crate) discards: bool,
}

impl RoundRobin {
    pub(super) fn new(role: Role) -> Self {
        Self {
            pipes: Pipes::default(),
            next: 0,
            is_exclusive: role.is_exclusive(),
            discards: role.socket_type == SocketType::Req,
        }
    }

    pub(crate) fn has_pipes(&self) -> bool {
        self.pipes.len() > 0
    }

    /// Sends one message to the next pipe, and returns that pipe's identifier.
    pub(crate) fn send(&mut self, message: Measured<impl Parts>, peers: &mut Peers) -> Option<u64> {
        let pipe = self.take_turn(message.size.framed, peers);
        self.pipes.put_message(pipe, message, peers);
        pipe.map(|pipe| self.pipes.id(pipe))
    }

    /// The next pipe with room for `len` bytes. If none has room it is simply the next, since the message has
    /// been accepted.
    fn take_turn(&mut self, len: usize, peers: &Peers) -> Option<PipeKey> {
        let mut order = self.pipes.keys_from(self.next);
        let with_room = order.clone().find(|&pipe| self.pipes.queue(pipe, peers).admits(len));
        let pipe = with_room.or_else(|| order.next())?;
        // As in libzmq, the next turn is settled now, so a peer that comes meanwhile does not take it.
        self.next = self.pipes.keys_from(pipe.index() + 1).next().map_or(0, Key::index);
        Some(pipe)
    }

    fn is_taken(&self) -> bool {
        self.is_exclusive && self.has_pipes()
    }
}

impl Behaviour for RoundRobin {
    fn route(&mut self, run: Run<'_>, writing: Writing, peers: &mut Peers) {
        if self.pipes.len() <= 1 {
            let only = self.take_turn(0, peers);
            return self.pipes.put_run(only, run, writing, peers);
        }
        for message in frame::messages(run.bytes) {
            let pipe = self.take_turn(message.bytes.len(), peers);
            let message = Run { bytes: message.bytes, messages: 1, ..run };
            self.pipes.put_run(pipe, message, Writing::AtFlush, peers);
        }
    }

    fn credit(&self, peers: &Peers) -> Credit {
        let each = self.pipes.keys_from(0).map(|pipe| Credit::of(self.pipes.queue(pipe, peers)));
        each.max_by_key(|credit| (credit.messages, credit.bytes)).unwrap_or(Credit::NONE)
    }

    fn has_room(&self, _: Option<&[u8]>, len: usize, peers: &Peers) -> bool {
        self.pipes.any_has_room(len, peers)
    }

    fn admit(
        &mut self,
        key: PeerKey,
        opened: &mut Opened,
        peers: &mut Peers,
    ) -> Result<(), Reason> {
        if peers[key].is_parting {
            self.pipes.hand_last_messages(key, peers);
            return Ok(());
        }
        let pipe = match self.pipes.kept_by(peers[key].attachment.key) {
            Some(kept) => kept,
            None if self.is_taken() => {
                let kind = peers.context.role.socket_type;
                return Err(Reason::Protocol(format!(
                    "a {kind} socket has one peer, and this is a second"
                )));
            }
            None => self.pipes.open(peers),
        };
        self.pipes.attach(key, pipe, peers);
        opened.origin.pipe = self.pipes.id(pipe);
        Ok(())
    }

    fn on_open(&mut self, key: PeerKey, peers: &mut Peers) {
        self.pipes.greet(key, peers);
    }

    fn on_messages(&mut self, key: PeerKey, run: Run<'_>, peers: &mut Peers) {
        if self.discards {
            peers[key].stats.received += run.messages as u64;
        } else {
            deliver(key, run, peers);
        }
    }

    fn on_leaving(&mut self, key: PeerKey, reason: &Reason, peers: &mut Peers) {
        self.forget_peer(key, peers);
        self.pipes.config.announcements.on_leaving(key, reason, peers);
    }

    fn forget_peer(&mut self, key: PeerKey, peers: &mut Peers) {
        self.pipes.detach(key, peers);
    }

    fn on_dialling(&mut self, attachment: &Attachment, peers: &mut Peers) {
        let pipe = (!self.pipes.immediate && !self.is_taken()).then(|| self.pipes.open(peers));
        self.pipes.add_endpoint(attachment.key, pipe);
    }

    fn on_parting(&mut self, endpoint: EndpointKey, _: &mut Peers) {
        self.pipes.begin_parting(endpoint);
    }

    fn on_dialling_ended(&mut self, endpoint: EndpointKey, peers: &mut Peers) {
        self.pipes.remove_endpoint(endpoint, peers);
    }

    fn awaits_peer(&self, endpoint: EndpointKey, peers: &Peers) -> bool {
        self.pipes.awaits_peer(endpoint, peers)
    }

    fn update_queues(&mut self, model: &Queue) {
        self.pipes.update_queues(model);
    }
}
