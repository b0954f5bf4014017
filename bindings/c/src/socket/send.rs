//! Sending part by part. As in libzmq, only a message's first part can wait or fail.

use std::mem;
use std::time::Duration;

use bytes::Bytes;
use fanwire_socket::inner::Buffers;
use fanwire_socket::inner::SocketType::*;
use fanwire_socket::{Error, Multipart};
use smallvec::SmallVec;

use super::base::Base;
use super::burst::Burst;
use super::flags::Flags;
use super::is_thread_safe;
use super::receive::Incoming;
use crate::errno::{Errno, Outcome};
use crate::message::Msg;
use crate::settings::names::REQ_RELAXED;

/// From this size on, a buffer of the program's is written from where it is, and not copied.
const ZERO_COPY_THRESHOLD: usize = 64 * 1024;

/// The message that a socket's program is sending.
#[derive(Debug, Default)]
pub(super) struct Outgoing {
    sending: Sending,
    /// The parts that the program has passed so far.
    parts: Vec<Msg>,
    burst: Burst,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Sending {
    /// The next part starts a message.
    #[default]
    Idle,
    /// The first part has been accepted, and the others are collected until the last one comes.
    Gathering,
    /// A ROUTER has nowhere to send this message, so its parts are dropped.
    Dropping,
}

impl Outgoing {
    #[inline(always)]
    pub(super) fn send_bytes(
        &mut self,
        base: &mut Base,
        incoming: &mut Incoming,
        bytes: &[u8],
        flags: Flags,
    ) -> Outcome {
        if self.can_send_directly(base, flags) {
            base.context.check()?;
            self.check_burst(base, flags)?;
            return Ok(base.any.send(bytes, send_timeout(base, flags))?);
        }
        self.send_copy(base, incoming, bytes, flags)
    }

    #[inline(never)]
    fn send_copy(
        &mut self,
        base: &mut Base,
        incoming: &mut Incoming,
        bytes: &[u8],
        flags: Flags,
    ) -> Outcome {
        if is_thread_safe(base.kind) {
            return send_whole(base, bytes, &[], 0, flags);
        }
        self.send(base, incoming, &mut Msg::copy_of(bytes), flags)
    }

    /// Sends a part. On success `part` is left empty, and on failure it is unchanged.
    #[inline(always)]
    pub(super) fn send(
        &mut self,
        base: &mut Base,
        incoming: &mut Incoming,
        part: &mut Msg,
        flags: Flags,
    ) -> Outcome {
        base.context.check()?;
        if self.sending == Sending::Idle {
            self.check_burst(base, flags)?;
        }
        if self.can_send_directly(base, flags) && !part.has_user_buffer() {
            base.any.send(&*part, send_timeout(base, flags))?;
            *part = Msg::default();
            return Ok(());
        }
        if is_thread_safe(base.kind) {
            let group = part.group.name();
            send_whole(base, part.as_ref(), group, part.routing_id, flags)?;
            *part = Msg::default();
            return Ok(());
        }
        self.send_part(base, incoming, part, flags)
    }

    #[inline(never)]
    fn send_part(
        &mut self,
        base: &mut Base,
        incoming: &mut Incoming,
        part: &mut Msg,
        flags: Flags,
    ) -> Outcome {
        let first = self.sending == Sending::Idle;
        // A DGRAM message is an address and a body.
        if base.kind == Dgram && flags.more != first {
            return Err(Errno::INVALID);
        }
        if first {
            let timeout = send_timeout(base, flags);
            self.sending = begin(base, incoming, part.as_ref(), flags.more, timeout)?;
        }
        self.parts.push(mem::take(part));
        // A STREAM message is a routing id and one more part, whatever the flags say.
        if flags.more && (first || base.kind != Stream) {
            return Ok(());
        }
        let mut parts = mem::take(&mut self.parts);
        let sending = mem::replace(&mut self.sending, Sending::Idle);
        let outcome = if sending == Sending::Dropping {
            Ok(base.any.count_dropped()?)
        } else {
            finish(base, incoming, &parts)
        };
        if outcome.is_err() {
            *part = parts.pop().unwrap_or_default();
        }
        parts.clear();
        self.parts = parts;
        outcome
    }

    pub(super) fn is_writable(&mut self, base: &Base, incoming: &Incoming) -> Outcome<bool> {
        self.burst.end();
        Ok(match base.kind {
            Sub | Pull | Dish | Gather => false,
            _ if self.sending != Sending::Idle => true,
            Req | Rep if !is_turn_to_send(base, incoming) => false,
            Router if base.mandatory => base.any.has_room()?,
            XSub | Rep | Router | Stream | Server | Peer => true,
            _ => base.any.has_room()?,
        })
    }

    #[inline]
    fn check_burst(&mut self, base: &Base, flags: Flags) -> Outcome {
        match base.burst_mark {
            Some(mark)
                if !flags.wait
                    && !base.has_inproc
                    && base.any.is_connected()
                    && !self.burst.admits(mark) =>
            {
                Err(Errno::AGAIN)
            }
            _ => Ok(()),
        }
    }

    /// Whether a part is a whole message that the engine can take as it is.
    #[inline]
    fn can_send_directly(&self, base: &Base, flags: Flags) -> bool {
        !flags.more
            && self.sending == Sending::Idle
            && !base.sends_to_last_subscriber
            && matches!(base.kind, Pub | XPub | Push | Dealer | Pair)
    }
}

fn send_timeout(base: &Base, flags: Flags) -> Option<Duration> {
    flags.timeout(base.send_timeout)
}

/// Sends on a thread-safe socket, whose messages have one part. A RADIO needs the `group`, and a SERVER the `routing_id`.
#[inline]
fn send_whole(
    base: &mut Base,
    bytes: &[u8],
    group: &[u8],
    routing_id: u32,
    flags: Flags,
) -> Outcome {
    base.context.check()?;
    let timeout = send_timeout(base, flags);
    Ok(match base.kind {
        Dish | Gather => return Err(Errno::UNSUPPORTED),
        _ if flags.more => return Err(Errno::INVALID),
        Radio => base.any.send((group, bytes), timeout),
        Server | Peer => base.any.send_to(&routing_id.to_be_bytes(), bytes, Buffers::Copy),
        _ => base.any.send(bytes, timeout),
    }?)
}

/// Whether a REQ or REP socket may send. The engine allows that once it has handed over a message,
/// but libzmq only once the program has taken all of its parts.
fn is_turn_to_send(base: &Base, incoming: &Incoming) -> bool {
    base.any.may_send()
        && (incoming.is_empty() || (base.kind == Req && base.settings.is_on(REQ_RELAXED)))
}

fn begin(
    base: &mut Base,
    incoming: &mut Incoming,
    first: &[u8],
    more: bool,
    timeout: Option<Duration>,
) -> Outcome<Sending> {
    match base.kind {
        Sub | Pull => return Err(Errno::UNSUPPORTED),
        XSub => {}
        Router | Stream if !more => return Ok(Sending::Dropping),
        Router | Stream => {
            let timeout = if base.mandatory { timeout } else { Some(Duration::ZERO) };
            match base.any.admit_to(first, timeout) {
                Err(Error::Timeout | Error::Unroutable) if !base.mandatory => {
                    return Ok(Sending::Dropping);
                }
                outcome => outcome?,
            }
        }
        Req | Rep if !is_turn_to_send(base, incoming) => return Err(Errno::STATE),
        Req => {
            base.any.admit(first, timeout)?;
            incoming.clear();
        }
        _ => base.any.admit(first, timeout)?,
    }
    Ok(Sending::Gathering)
}

/// Sends from an XSUB. As in libzmq, the first part may be a subscription, and any other parts are a message.
fn send_upstream(base: &mut Base, mut parts: &[&[u8]]) -> Outcome {
    if let [[subscribe @ (0 | 1), prefix @ ..], rest @ ..] = parts {
        base.subscribe(*subscribe == 1, prefix)?;
        parts = rest;
    }
    if parts.is_empty() { Ok(()) } else { Ok(base.any.send_upstream(parts)?) }
}

fn finish(base: &mut Base, incoming: &mut Incoming, parts: &[Msg]) -> Outcome {
    let (route, parts) = parts.split_at(usize::from(matches!(base.kind, Router | Stream)));
    let slices: SmallVec<[&[u8]; 8]> = parts.iter().map(Msg::as_ref).collect();
    if base.kind == XSub {
        return send_upstream(base, &slices);
    }
    if let Some(peer) = base.sends_to_last_subscriber.then(|| incoming.take_last_peer()).flatten() {
        return Ok(base.any.publish_to(peer, &slices)?);
    }
    // A small buffer is cheaper to copy, unless the message has to wait for a peer anyway.
    let is_worth_sharing = |part: &Msg| {
        part.has_user_buffer() && (part.len() >= ZERO_COPY_THRESHOLD || !base.any.is_connected())
    };
    let share = |part: &Msg| part.share(&base.context.queued_buffers);
    let shared = parts
        .iter()
        .any(is_worth_sharing)
        .then(|| Multipart(parts.iter().map(share).collect::<Vec<Bytes>>()));
    let outcome = match (route, &slices[..], shared) {
        ([peer], _, Some(shared)) => base.any.send_to(peer.as_ref(), shared, Buffers::Share),
        ([peer], slices, None) => base.any.send_to(peer.as_ref(), Multipart(slices), Buffers::Copy),
        (_, _, Some(shared)) => base.any.put(shared, Buffers::Share),
        (_, slices, None) => base.any.put(Multipart(slices), Buffers::Copy),
    };
    match outcome {
        // The peer has gone since the first part.
        Err(Error::Unroutable | Error::Full) => Ok(base.any.count_dropped()?),
        outcome => Ok(outcome?),
    }
}
