//! Sending part by part. As in libzmq, only a message's first part can wait or fail.

use std::mem;
use std::time::Duration;

use bytes::Bytes;
use fanwire_socket::inner::Buffers;
use fanwire_socket::inner::SocketType::*;
use fanwire_socket::{Error, Multipart};
use smallvec::SmallVec;

use super::{Flags, Socket};
use crate::errno::{Errno, Outcome};
use crate::message::Msg;
use crate::settings::names::REQ_RELAXED;

/// From this size on, a buffer of the program's is written from where it is, and not copied.
const ZERO_COPY_THRESHOLD: usize = 64 * 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Sending {
    /// The next part starts a message.
    Idle,
    /// The first part has been accepted, and the others are collected until the last one comes.
    Gathering,
    /// A ROUTER has nowhere to send this message, so its parts are dropped.
    Dropping,
}

impl Socket {
    #[inline]
    pub(crate) fn send_bytes(&mut self, bytes: &[u8], flags: Flags) -> Outcome {
        if self.can_send_directly(flags) {
            self.context.check()?;
            return Ok(self.any.send(bytes, self.timeout(flags))?);
        }
        self.send(&mut Msg::copy_of(bytes), flags)
    }

    /// Sends a part. On success `part` is left empty, and on failure it is unchanged.
    #[inline]
    pub(crate) fn send(&mut self, part: &mut Msg, flags: Flags) -> Outcome {
        self.context.check()?;
        if self.can_send_directly(flags) && !part.has_user_buffer() {
            self.any.send(&*part, self.timeout(flags))?;
            *part = Msg::default();
            return Ok(());
        }
        let first = self.sending == Sending::Idle;
        if first {
            self.sending = self.begin(part.as_ref(), flags.more, self.timeout(flags))?;
        }
        self.outgoing.push(mem::take(part));
        // A STREAM message is a routing id and one more part, whatever the flags say.
        if flags.more && (first || self.kind != Stream) {
            return Ok(());
        }
        let mut parts = mem::take(&mut self.outgoing);
        let sending = mem::replace(&mut self.sending, Sending::Idle);
        let outcome = if sending == Sending::Dropping {
            Ok(self.any.count_dropped()?)
        } else {
            self.finish(&parts)
        };
        if outcome.is_err() {
            *part = parts.pop().unwrap_or_default();
        }
        parts.clear();
        self.outgoing = parts;
        outcome
    }

    pub(super) fn is_writable(&self) -> Outcome<bool> {
        Ok(match self.kind {
            Sub | Pull => false,
            _ if self.sending != Sending::Idle => true,
            Req | Rep if !self.is_turn_to_send() => false,
            Router if self.mandatory => self.any.has_room()?,
            XSub | Rep | Router | Stream => true,
            _ => self.any.has_room()?,
        })
    }

    /// Whether a part is a whole message that the engine can take as it is.
    #[inline]
    fn can_send_directly(&self, flags: Flags) -> bool {
        !flags.more
            && self.sending == Sending::Idle
            && matches!(self.kind, Pub | XPub | Push | Dealer | Pair)
    }

    fn timeout(&self, flags: Flags) -> Option<Duration> {
        if flags.wait { self.send_timeout } else { Some(Duration::ZERO) }
    }

    /// Whether a REQ or REP socket may send. The engine allows that once it has handed over a message,
    /// but libzmq only once the program has taken all of its parts.
    fn is_turn_to_send(&self) -> bool {
        self.any.may_send()
            && (self.incoming.is_empty() || (self.kind == Req && self.settings.is_on(REQ_RELAXED)))
    }

    fn begin(&mut self, first: &[u8], more: bool, timeout: Option<Duration>) -> Outcome<Sending> {
        match self.kind {
            Sub | Pull => return Err(Errno::UNSUPPORTED),
            XSub => {}
            Router | Stream if !more => return Ok(Sending::Dropping),
            Router | Stream => {
                let timeout = if self.mandatory { timeout } else { Some(Duration::ZERO) };
                match self.any.admit_to(first, timeout) {
                    Err(Error::Timeout | Error::Unroutable) if !self.mandatory => {
                        return Ok(Sending::Dropping);
                    }
                    outcome => outcome?,
                }
            }
            Req | Rep if !self.is_turn_to_send() => return Err(Errno::STATE),
            Req => {
                self.any.admit(first, timeout)?;
                self.incoming.clear();
            }
            _ => self.any.admit(first, timeout)?,
        }
        Ok(Sending::Gathering)
    }

    /// Sends from an XSUB. As in libzmq, the first part may be a subscription, and any other parts are a message.
    fn send_upstream(&mut self, mut parts: &[&[u8]]) -> Outcome {
        if let [[subscribe @ (0 | 1), prefix @ ..], rest @ ..] = parts {
            self.subscribe(*subscribe == 1, prefix)?;
            parts = rest;
        }
        if parts.is_empty() { Ok(()) } else { Ok(self.any.send_upstream(parts)?) }
    }

    fn finish(&mut self, parts: &[Msg]) -> Outcome {
        let (route, parts) = parts.split_at(usize::from(matches!(self.kind, Router | Stream)));
        let slices: SmallVec<[&[u8]; 8]> = parts.iter().map(Msg::as_ref).collect();
        if self.kind == XSub {
            return self.send_upstream(&slices);
        }
        // A small buffer is cheaper to copy, unless the message has to wait for a peer anyway.
        let is_worth_sharing = |part: &Msg| {
            part.has_user_buffer()
                && (part.len() >= ZERO_COPY_THRESHOLD || !self.any.is_connected())
        };
        let share = |part: &Msg| part.share(&self.context.queued_buffers);
        let shared = parts
            .iter()
            .any(is_worth_sharing)
            .then(|| Multipart(parts.iter().map(share).collect::<Vec<Bytes>>()));
        let outcome = match (route, &slices[..], shared) {
            ([peer], _, Some(shared)) => self.any.send_to(peer.as_ref(), shared, Buffers::Share),
            ([peer], slices, None) => {
                self.any.send_to(peer.as_ref(), Multipart(slices), Buffers::Copy)
            }
            (_, _, Some(shared)) => self.any.put(shared, Buffers::Share),
            (_, slices, None) => self.any.put(Multipart(slices), Buffers::Copy),
        };
        match outcome {
            // The peer has gone since the first part.
            Err(Error::Unroutable | Error::Full) => Ok(self.any.count_dropped()?),
            outcome => Ok(outcome?),
        }
    }
}
