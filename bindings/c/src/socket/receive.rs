//! Receiving part by part.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use fanwire_socket::inner::Delivery;
use fanwire_socket::inner::SocketType::{self, *};
use fanwire_socket::{Message, PeerId, RoutingId};

use super::base::Base;
use super::flags::Flags;
use super::is_thread_safe;
use crate::errno::{Errno, Outcome};
use crate::message::{Group, Msg};
use crate::settings::Settings;
use crate::settings::names::*;

/// The message that a socket's program is receiving.
#[derive(Debug, Default)]
pub(super) struct Incoming {
    /// The parts of one message that the program has yet to take.
    parts: VecDeque<Msg>,
    /// Whether more parts follow the one that the program took last.
    pub(super) more: bool,
    subscriptions: Subscriptions,
}

/// Decides which subscription messages an XPUB passes to the program. The engine reports every change
/// of every peer. By default libzmq reports only when a prefix gains its first subscriber or loses its last.
#[derive(Debug, Default)]
struct Subscriptions {
    subscribers: HashMap<Vec<u8>, HashSet<Option<PeerId>>>,
    /// The sender of the message that waits for the program.
    next_peer: Option<PeerId>,
    /// The sender of the message that the program took last.
    last_peer: Option<PeerId>,
}

impl Subscriptions {
    fn is_reported(&mut self, parts: &VecDeque<Msg>, settings: &Settings) -> bool {
        if parts.len() != 1 || settings.is_on(XPUB_MANUAL) {
            return true;
        }
        match parts.front().map(Msg::as_ref) {
            Some([1, prefix @ ..]) => {
                let peers = self.subscribers.entry(prefix.into()).or_default();
                let first = peers.is_empty();
                peers.insert(self.next_peer);
                first || settings.is_on(XPUB_VERBOSE)
            }
            Some([0, prefix @ ..]) => {
                let has_others =
                    |peers: &&mut HashSet<_>| peers.iter().any(|&peer| peer != self.next_peer);
                match self.subscribers.get_mut(prefix).filter(has_others) {
                    Some(peers) => {
                        peers.remove(&self.next_peer);
                        settings.is_on(XPUB_VERBOSER)
                    }
                    None => {
                        self.subscribers.remove(prefix).is_some() || settings.is_on(XPUB_VERBOSER)
                    }
                }
            }
            _ => true,
        }
    }
}

impl Incoming {
    /// Whether the program has taken all parts of its last message, and no other message has been fetched.
    pub(super) fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    pub(super) fn clear(&mut self) {
        self.parts.clear();
    }

    /// The sender of the message that the program took last.
    pub(super) fn last_peer(&self) -> Option<PeerId> {
        self.subscriptions.last_peer
    }

    pub(super) fn take_last_peer(&mut self) -> Option<PeerId> {
        self.subscriptions.last_peer.take()
    }

    /// Passes the next part to `read`. Where it can, it does so without copying the part.
    #[inline(always)]
    pub(super) fn recv_with<T>(
        &mut self,
        base: &mut Base,
        flags: Flags,
        read: impl FnOnce(&[u8]) -> T,
    ) -> Outcome<T> {
        if !(flags.wait && self.can_receive_directly(base)) {
            return self.recv_indirectly(base, flags, read);
        }
        base.context.check()?;
        let received @ (message, _) = base.any.recv(flags.timeout(base.receive_timeout))?;
        self.more = message.is_multipart();
        if self.more {
            unpack(received, base.kind, &mut self.parts);
            self.parts.pop_front();
        }
        Ok(read(message.first()))
    }

    #[inline(never)]
    fn recv_indirectly<T>(
        &mut self,
        base: &mut Base,
        flags: Flags,
        read: impl FnOnce(&[u8]) -> T,
    ) -> Outcome<T> {
        if is_thread_safe(base.kind) && self.parts.is_empty() {
            base.context.check()?;
            if let Some((message, _)) = base.any.recv_ready()?
                && let Some(body) = sole_body(message, base.kind)
            {
                return Ok(read(body));
            }
        }
        self.recv(base, flags).map(|part| read(part.as_ref()))
    }

    #[inline]
    pub(super) fn recv(&mut self, base: &mut Base, flags: Flags) -> Outcome<Msg> {
        base.context.check()?;
        let timeout = flags.timeout(base.receive_timeout);
        if base.conflates {
            base.flush_inproc();
            base.any.poll_io()?;
        }
        if flags.wait && self.can_receive_directly(base) {
            let received @ (message, origin) = base.any.recv(timeout)?;
            if !message.is_multipart() {
                let mut part = Msg::copy_of(message.first());
                part.origin = origin.cloned();
                self.more = false;
                return Ok(part);
            }
            unpack(received, base.kind, &mut self.parts);
        } else if !self.is_readable(base)? {
            self.await_message(base, timeout)?;
        }
        let part = self.parts.pop_front().ok_or(Errno::AGAIN)?;
        self.more = part.more;
        self.subscriptions.last_peer = self.subscriptions.next_peer;
        Ok(part)
    }

    /// Whether a message waits for the program. If none does, or if the socket conflates, this first
    /// fetches one that the engine has already read.
    pub(super) fn is_readable(&mut self, base: &mut Base) -> Outcome<bool> {
        while !matches!(base.kind, Pub | Push | Radio | Scatter)
            && (self.parts.is_empty() || (base.conflates && !self.more))
        {
            let Some(received) = base.any.recv_ready()? else { break };
            self.parts.clear();
            self.subscriptions.next_peer = Some(unpack(received, base.kind, &mut self.parts));
            self.filter_subscription(base);
        }
        Ok(!self.parts.is_empty())
    }

    /// Drops a message that polling has fetched from an endpoint that is now disconnected. A message
    /// stays if the program has begun to read it, or if it has changed the state of a REQ or REP socket.
    pub(super) fn forget_discarded(&mut self, base: &Base) {
        let origin = self.parts.front().and_then(|part| part.origin.as_ref());
        if origin.is_some_and(|origin| origin.is_discarded())
            && !self.more
            && !matches!(base.kind, Req | Rep)
        {
            self.parts.clear();
        }
    }

    /// Whether the engine's next message can go to the program unchanged.
    #[inline]
    fn can_receive_directly(&self, base: &Base) -> bool {
        self.parts.is_empty()
            && !base.conflates
            && matches!(base.kind, Sub | XSub | Pull | Dealer | Pair | Req | Rep)
    }

    fn await_message(&mut self, base: &mut Base, timeout: Option<Duration>) -> Outcome {
        if matches!(base.kind, Pub | Push | Radio | Scatter) {
            return Err(Errno::UNSUPPORTED);
        }
        if timeout == Some(Duration::ZERO) {
            base.flush_inproc();
        }
        let start = Instant::now();
        while !self.is_readable(base)? {
            let received =
                base.any.recv(timeout.map(|timeout| timeout.saturating_sub(start.elapsed())))?;
            self.subscriptions.next_peer = Some(unpack(received, base.kind, &mut self.parts));
            self.filter_subscription(base);
        }
        Ok(())
    }

    fn filter_subscription(&mut self, base: &Base) {
        if base.kind == XPub && !self.subscriptions.is_reported(&self.parts, &base.settings) {
            self.parts.clear();
        }
    }
}

/// The number that a SERVER's or a PEER's routing id stands for.
pub(super) fn number_of(routing_id: &RoutingId) -> u32 {
    routing_id.as_ref().try_into().map_or(0, u32::from_be_bytes)
}

/// The body of a thread-safe socket's message. As in libzmq, a message with further parts is dropped.
#[inline]
fn sole_body(message: Message<'_>, kind: SocketType) -> Option<&[u8]> {
    let mut parts = message.parts().skip(usize::from(kind == Dish));
    parts.next().filter(|_| parts.next().is_none())
}

/// Appends a message's parts, which for ROUTER and STREAM start with the routing id. Returns the sender.
fn unpack((message, origin): Delivery<'_>, kind: SocketType, parts: &mut VecDeque<Msg>) -> PeerId {
    if is_thread_safe(kind) {
        if let Some(body) = sole_body(message, kind) {
            let part = parts.push_back_mut(Msg::copy_of(body));
            part.origin = origin.cloned();
            if kind == Dish {
                part.group = Group::new(message.first());
            }
            part.routing_id = origin.map_or(0, |origin| number_of(&origin.routing_id));
        }
        return message.peer();
    }
    let route =
        origin.filter(|_| matches!(kind, Router | Stream)).map(|origin| origin.routing_id.as_ref());
    for bytes in route.into_iter().chain(message.parts()) {
        let part = parts.push_back_mut(Msg::copy_of(bytes));
        part.origin = origin.cloned();
        part.more = true;
    }
    if let Some(last) = parts.back_mut() {
        last.more = false;
    }
    message.peer()
}
