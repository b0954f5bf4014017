//! The turns and envelopes of REQ and REP, which send and receive alternately (RFC 28).

use fanwire_engine::Origin;
use fanwire_zmtp::{SocketType, frame};

use crate::RoutingId;
use crate::message::parts;

/// Whose turn it is on a socket. On the types that have no turns, it is always the turn to do either.
#[derive(Debug)]
pub(super) struct Turns {
    kind: SocketType,
    turn: Turn,
    /// The envelope of the present request as frames, its delimiter included.
    envelope: Vec<u8>,
    /// Whether a requester may send again before it has had a reply.
    is_relaxed: bool,
    /// The number of its last request, if it numbers them.
    request: Option<u32>,
}

#[derive(Debug)]
enum Turn {
    /// A requester is to send, or a replier to receive.
    Idle,
    /// A requester awaits the reply from this pipe, or from any.
    Asked(Option<u64>),
    /// A replier owes this peer a reply.
    Owing(RoutingId),
}

impl Turns {
    pub(super) fn new(kind: SocketType) -> Self {
        Self { kind, turn: Turn::Idle, envelope: Vec::new(), is_relaxed: false, request: None }
    }

    pub(super) fn set_rules(&mut self, is_relaxed: bool, numbers_requests: bool) {
        self.is_relaxed = is_relaxed;
        self.request = numbers_requests.then(|| self.request.unwrap_or_else(|| fastrand::u32(..)));
    }

    #[inline]
    pub(super) fn may_send(&self) -> bool {
        match self.turn {
            Turn::Idle => self.kind != SocketType::Rep,
            Turn::Asked(_) => self.is_relaxed,
            Turn::Owing(_) => true,
        }
    }

    #[inline]
    pub(super) fn may_receive(&self) -> bool {
        match self.turn {
            Turn::Idle => self.kind != SocketType::Req,
            Turn::Asked(_) => true,
            Turn::Owing(_) => false,
        }
    }

    /// Makes the envelope of a new request, and returns it.
    pub(super) fn begin_request(&mut self) -> &[u8] {
        self.envelope.clear();
        if let Some(number) = &mut self.request {
            *number = number.wrapping_add(1);
            frame::put(&mut self.envelope, frame::MORE, &number.to_ne_bytes());
        }
        frame::put(&mut self.envelope, frame::MORE, &[]);
        &self.envelope
    }

    /// The request has gone to this pipe, or waits for any.
    pub(super) fn await_reply(&mut self, pipe: Option<u64>) {
        self.turn = Turn::Asked(pipe);
    }

    /// Ends a replier's turn. Returns the peer that is owed the reply and the reply's envelope, if one is owed.
    pub(super) fn begin_reply(&mut self) -> Option<(RoutingId, &[u8])> {
        match std::mem::replace(&mut self.turn, Turn::Idle) {
            Turn::Owing(peer) => Some((peer, &self.envelope)),
            _ => None,
        }
    }

    /// Takes a request, or the reply that is awaited, and returns the length of its envelope. Any other message is
    /// to be dropped.
    pub(super) fn accept(&mut self, frames: &[u8], origin: &Origin) -> Option<usize> {
        let mut rest = frames;
        while !frame::take_frame(&mut rest).filter(|part| part.more)?.body.is_empty() {}
        let envelope = &frames[..frames.len() - rest.len()];
        if let Turn::Asked(pipe) = self.turn {
            let is_awaited = parts(envelope).eq(parts(&self.envelope))
                && pipe.is_none_or(|pipe| pipe == origin.pipe);
            if !is_awaited {
                return None;
            }
            self.turn = Turn::Idle;
        } else {
            envelope.clone_into(&mut self.envelope);
            self.turn = Turn::Owing(origin.routing_id.clone());
        }
        Some(envelope.len())
    }
}
