//! Receiving part by part.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use fanwire_socket::PeerId;
use fanwire_socket::inner::Lent;
use fanwire_socket::inner::SocketType::{self, *};

use super::Socket;
use crate::errno::{Errno, Outcome};
use crate::message::Msg;
use crate::settings::Settings;
use crate::settings::names::*;

/// The engine shows an XPUB each peer's changes. By default libzmq shows only a prefix's first
/// subscriber, and the leaving of its last.
#[derive(Debug, Default)]
pub(super) struct Subscriptions {
    subscribers: HashMap<Vec<u8>, HashSet<Option<PeerId>>>,
    /// The sender of the message that waits, and of the last that the program took.
    next_peer: Option<PeerId>,
    pub(super) last_peer: Option<PeerId>,
}

impl Subscriptions {
    fn shows(&mut self, parts: &VecDeque<Msg>, settings: &Settings) -> bool {
        match parts
            .front()
            .map(Msg::as_ref)
            .filter(|_| parts.len() == 1 && !settings.is_on(XPUB_MANUAL))
        {
            Some([1, prefix @ ..]) => {
                let peers = self.subscribers.entry(prefix.into()).or_default();
                let first = peers.is_empty();
                peers.insert(self.next_peer);
                first || settings.is_on(XPUB_VERBOSE)
            }
            Some([0, prefix @ ..]) => {
                match self.subscribers.get_mut(prefix).filter(|peers| peers.len() > 1) {
                    Some(peers) => {
                        peers.remove(&self.next_peer);
                        settings.is_on(XPUB_VERBOSER)
                    }
                    None => self.subscribers.remove(prefix).is_some(),
                }
            }
            _ => true,
        }
    }
}

impl Socket {
    /// Shows the next part to `read`, without keeping it.
    #[inline]
    pub(crate) fn recv_with<T>(&mut self, wait: bool, read: impl FnOnce(&[u8]) -> T) -> Outcome<T> {
        if !(wait && self.is_direct()) {
            return self.recv(wait).map(|part| read(part.as_ref()));
        }
        self.context.check()?;
        let lent @ (message, _) = self.any.recv(self.receive_timeout)?;
        self.more = message.is_multipart();
        if self.more {
            unpack(lent, self.kind, &mut self.incoming);
            self.incoming.pop_front();
        }
        Ok(read(message.first()))
    }

    #[inline]
    pub(crate) fn recv(&mut self, wait: bool) -> Outcome<Msg> {
        self.context.check()?;
        let patience = if wait { self.receive_timeout } else { Some(Duration::ZERO) };
        if self.conflates {
            self.flush_inproc();
            self.any.look()?;
        }
        if wait && self.is_direct() {
            let lent @ (message, origin) = self.any.recv(patience)?;
            if !message.is_multipart() {
                let mut part = Msg::copy_of(message.first());
                (part.origin, self.more) = (origin.cloned(), false);
                return Ok(part);
            }
            unpack(lent, self.kind, &mut self.incoming);
        } else if !self.is_readable()? {
            self.await_message(patience)?;
        }
        let part = self.incoming.pop_front().ok_or(Errno::AGAIN)?;
        (self.more, self.subscriptions.last_peer) = (part.more, self.subscriptions.next_peer);
        Ok(part)
    }

    /// Takes a message from what has been read already, if none is waiting or a newer one replaces it.
    pub(super) fn is_readable(&mut self) -> Outcome<bool> {
        while !matches!(self.kind, Pub | Push)
            && (self.incoming.is_empty() || (self.conflates && !self.more))
        {
            let Some(lent) = self.any.recv_ready()? else { break };
            self.incoming.clear();
            self.subscriptions.next_peer = Some(unpack(lent, self.kind, &mut self.incoming));
            self.screen();
        }
        Ok(!self.incoming.is_empty())
    }

    /// Drops a message that polling has fetched from an endpoint that is now disconnected. One that
    /// the program has begun to read stays, and so does one that has changed a socket's turn.
    pub(super) fn forget_discarded(&mut self) {
        let origin = self.incoming.front().and_then(|part| part.origin.as_ref());
        if origin.is_some_and(|origin| origin.is_discarded())
            && !self.more
            && !matches!(self.kind, Req | Rep)
        {
            self.incoming.clear();
        }
    }

    /// Whether the engine's next message is the program's next, as it is.
    #[inline]
    fn is_direct(&self) -> bool {
        self.incoming.is_empty()
            && !self.conflates
            && matches!(self.kind, Sub | XSub | Pull | Dealer | Pair | Req | Rep)
    }

    fn await_message(&mut self, patience: Option<Duration>) -> Outcome {
        if matches!(self.kind, Pub | Push) {
            return Err(Errno::UNSUPPORTED);
        }
        self.flush_inproc();
        let start = Instant::now();
        while !self.is_readable()? {
            let lent =
                self.any.recv(patience.map(|patience| patience.saturating_sub(start.elapsed())))?;
            self.subscriptions.next_peer = Some(unpack(lent, self.kind, &mut self.incoming));
            self.screen();
        }
        Ok(())
    }

    fn screen(&mut self) {
        if self.kind == XPub && !self.subscriptions.shows(&self.incoming, &self.settings) {
            self.incoming.clear();
        }
    }
}

/// Appends a message's parts, after its routing id where the program sees that. Returns its sender.
fn unpack((message, origin): Lent<'_>, kind: SocketType, parts: &mut VecDeque<Msg>) -> PeerId {
    let route =
        origin.filter(|_| matches!(kind, Router | Stream)).map(|origin| origin.routing_id.as_ref());
    for bytes in route.into_iter().chain(message.parts()) {
        let part = parts.push_back_mut(Msg::copy_of(bytes));
        (part.origin, part.more) = (origin.cloned(), true);
    }
    parts.back_mut().into_iter().for_each(|last| last.more = false);
    message.peer()
}
