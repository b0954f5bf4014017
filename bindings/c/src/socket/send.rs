//! Sending part by part. As in libzmq, only a message's first part can wait or fail.

use std::mem;
use std::time::Duration;

use bytes::Bytes;
use fanwire_socket::inner::SocketType::*;
use fanwire_socket::{Error, Multipart};
use smallvec::SmallVec;

use super::Socket;
use crate::errno::{Errno, Outcome};
use crate::message::Msg;
use crate::settings::names::REQ_RELAXED;

/// From this size on, the program's own buffer is worth a write of its own.
const SHARE_FROM: usize = 64 * 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Sending {
    Idle,
    Gathering,
    /// A router has nowhere to send this message.
    Dropping,
}

impl Socket {
    #[inline]
    pub(crate) fn send_bytes(&mut self, bytes: &[u8], more: bool, wait: bool) -> Outcome {
        if self.is_straight(more) {
            self.context.check()?;
            return Ok(self.any.send(bytes, self.patience(wait))?);
        }
        self.send(&mut Msg::copy_of(bytes), more, wait)
    }

    /// If it succeeds, `part` is left empty, and otherwise as it was.
    #[inline]
    pub(crate) fn send(&mut self, part: &mut Msg, more: bool, wait: bool) -> Outcome {
        self.context.check()?;
        if self.is_straight(more) && !part.is_foreign() {
            self.any.send(&*part, self.patience(wait))?;
            *part = Msg::default();
            return Ok(());
        }
        let first = self.sending == Sending::Idle;
        if first {
            self.sending = self.begin(part.as_ref(), more, self.patience(wait))?;
        }
        self.outgoing.push(mem::take(part));
        // A STREAM message is a routing id and one more part, whatever the flags say.
        if more && (first || self.kind != Stream) {
            return Ok(());
        }
        let (mut parts, sending) =
            (mem::take(&mut self.outgoing), mem::replace(&mut self.sending, Sending::Idle));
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
    fn is_straight(&self, more: bool) -> bool {
        !more
            && self.sending == Sending::Idle
            && matches!(self.kind, Pub | XPub | Push | Dealer | Pair)
    }

    fn patience(&self, wait: bool) -> Option<Duration> {
        if wait { self.send_timeout } else { Some(Duration::ZERO) }
    }

    /// The engine has changed turns once it has handed over a message, and libzmq once it is all taken.
    fn is_turn_to_send(&self) -> bool {
        self.any.may_send()
            && (self.incoming.is_empty() || (self.kind == Req && self.settings.is_on(REQ_RELAXED)))
    }

    fn begin(&mut self, first: &[u8], more: bool, patience: Option<Duration>) -> Outcome<Sending> {
        match self.kind {
            Sub | Pull => return Err(Errno::UNSUPPORTED),
            XSub => {}
            Router | Stream if !more => return Ok(Sending::Dropping),
            Router | Stream => {
                let patience = if self.mandatory { patience } else { Some(Duration::ZERO) };
                match self.any.admit_to(first, patience) {
                    Err(Error::Timeout | Error::Unroutable) if !self.mandatory => {
                        return Ok(Sending::Dropping);
                    }
                    outcome => outcome?,
                }
            }
            Req | Rep if !self.is_turn_to_send() => return Err(Errno::STATE),
            Req => {
                self.any.admit(first, patience)?;
                self.incoming.clear();
            }
            _ => self.any.admit(first, patience)?,
        }
        Ok(Sending::Gathering)
    }

    /// As in libzmq, a first part that is a subscription is one, and the rest is a message.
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
        let shares = |part: &Msg| {
            part.is_foreign() && (part.as_ref().len() >= SHARE_FROM || !self.any.is_connected())
        };
        let lend = |part: &Msg| part.share(&self.context.loans);
        let shared = parts
            .iter()
            .any(shares)
            .then(|| Multipart(parts.iter().map(lend).collect::<Vec<Bytes>>()));
        let outcome = match (route, &slices[..], shared) {
            ([peer], _, Some(shared)) => self.any.send_to(peer.as_ref(), shared, true),
            ([peer], slices, None) => self.any.send_to(peer.as_ref(), Multipart(slices), false),
            (_, _, Some(shared)) => self.any.put(shared, true),
            (_, slices, None) => self.any.put(Multipart(slices), false),
        };
        match outcome {
            // The peer has gone since the first part.
            Err(Error::Unroutable | Error::Full) => Ok(self.any.count_dropped()?),
            outcome => Ok(outcome?),
        }
    }
}
