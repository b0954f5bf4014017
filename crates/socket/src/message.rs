//! What a socket delivers.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use fanwire_sys::lending::Lender;
use fanwire_zmtp::Command;
use fanwire_zmtp::frame::{self, Framed};

use fanwire_engine::payload::sealed::Parts;

use crate::PeerId;

/// A message below this size is copied when it becomes owned, so as not to pin a read buffer.
const SHARE_FROM: usize = 128 * 1024;

/// The next thing in a subscriber's stream.
///
/// There are exactly these two cases, now and in later releases.
#[derive(Debug, Clone, Copy)]
pub enum Received<'a> {
    /// A message.
    Message(Message<'a>),
    /// Messages are missing at this place in one publisher's stream.
    Gap(Gap),
}

impl<'a> Received<'a> {
    /// The message, unless this is a gap.
    pub fn message(self) -> Option<Message<'a>> {
        match self {
            Self::Message(message) => Some(message),
            Self::Gap(_) => None,
        }
    }
}

/// A message of one or more parts, borrowed from its socket until the next call.
#[derive(Clone, Copy)]
pub struct Message<'a> {
    pub(crate) framed: Framed<'a>,
    pub(crate) buffer: &'a Bytes,
    pub(crate) peer: PeerId,
}

impl<'a> Message<'a> {
    /// The first part: the topic, or all there is.
    #[inline]
    pub fn first(&self) -> &'a [u8] {
        self.framed.first
    }

    /// The part at `index`, counted from 0.
    pub fn part(&self, index: usize) -> Option<&'a [u8]> {
        self.parts().nth(index)
    }

    /// All parts, in order. There is at least one.
    #[inline]
    pub fn parts(&self) -> impl Iterator<Item = &'a [u8]> + Clone + use<'a> {
        parts(self.framed.bytes)
    }

    /// Whether it has more than one part.
    #[inline]
    pub fn is_multipart(&self) -> bool {
        self.framed.multipart
    }

    /// The peer that sent it.
    pub fn peer(&self) -> PeerId {
        self.peer
    }

    /// A message to keep. A small one is copied; a large one shares its buffer.
    pub fn into_owned(self) -> OwnedMessage {
        let frames = self.share(self.framed.bytes);
        let frames = frames.unwrap_or_else(|| Bytes::copy_from_slice(self.framed.bytes));
        OwnedMessage { frames, peer: self.peer }
    }

    /// Some of its bytes with no copy, if they are worth keeping their whole buffer alive for.
    pub(crate) fn share(&self, bytes: &[u8]) -> Option<Bytes> {
        (bytes.len() >= SHARE_FROM).then(|| self.buffer.slice_ref(bytes))
    }
}

/// A message that outlives the call that received it. Cloning it is cheap.
#[derive(Clone)]
pub struct OwnedMessage {
    frames: Bytes,
    peer: PeerId,
}

impl OwnedMessage {
    /// The first part: the topic, or all there is.
    pub fn first(&self) -> &[u8] {
        self.part(0).unwrap_or_default()
    }

    /// The part at `index`, counted from 0.
    pub fn part(&self, index: usize) -> Option<&[u8]> {
        self.parts().nth(index)
    }

    /// All parts, in order. There is at least one.
    pub fn parts(&self) -> impl Iterator<Item = &[u8]> + Clone {
        parts(&self.frames)
    }

    /// The peer that sent it.
    pub fn peer(&self) -> PeerId {
        self.peer
    }
}

#[inline]
pub(crate) fn parts(mut frames: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    std::iter::from_fn(move || Some(frame::take_frame(&mut frames)?.body))
}

fn show_parts(frames: &[u8], f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let show = |part: &[u8]| format!("b\"{}\"", part.escape_ascii());
    write!(f, "[{}]", parts(frames).map(show).collect::<Vec<_>>().join(", "))
}

impl fmt::Debug for Message<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        show_parts(self.framed.bytes, f)
    }
}

impl fmt::Debug for OwnedMessage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        show_parts(&self.frames, f)
    }
}

/// A report of missing messages.
///
/// Where a counted loss and a loss of unknown size meet, there are two gaps in a row. The counted one
/// comes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Gap {
    pub(crate) size: fanwire_zmtp::Gap,
    pub(crate) peer: PeerId,
}

impl Gap {
    /// How many messages are missing. `None` where that cannot be known: after a broken
    /// connection or a reconnect, and from a libzmq source.
    pub fn lost(&self) -> Option<u64> {
        self.size.count()
    }

    /// Whether [`Self::lost`] counts all topics, wanted or not. It does where filtering comes after
    /// the loss: on multicast and behind a proxy.
    pub fn is_upper_bound(&self) -> bool {
        matches!(self.size, fanwire_zmtp::Gap::AtMost(_))
    }

    /// The peer in whose stream the gap is.
    pub fn peer(&self) -> PeerId {
        self.peer
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(lost) = self.lost() else {
            return f.write_str("an unknown number of messages may be lost");
        };
        let bound = if self.is_upper_bound() { "up to " } else { "" };
        write!(f, "{bound}{lost} message{} lost", if lost == 1 { "" } else { "s" })
    }
}

/// What an [`XPublisher`](crate::XPublisher) hears from its subscribers.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum Upstream<'a> {
    /// A peer has subscribed to a prefix that it did not have. It is in effect already.
    #[non_exhaustive]
    Subscribe {
        /// The subscriber.
        peer: PeerId,
        /// The prefix.
        prefix: &'a [u8],
    },
    /// A peer has withdrawn a prefix, or has left. Each `Subscribe` is matched by one of these.
    #[non_exhaustive]
    Unsubscribe {
        /// The subscriber.
        peer: PeerId,
        /// The prefix.
        prefix: &'a [u8],
    },
    /// A message that an XSUB socket sent upstream.
    Message(Message<'a>),
    /// Some of the messages that it sent upstream are missing.
    Gap(Gap),
}

impl<'a> From<Received<'a>> for Upstream<'a> {
    fn from(received: Received<'a>) -> Self {
        match received {
            Received::Gap(gap) => Self::Gap(gap),
            Received::Message(message) => match Command::from_message(message.framed) {
                Some(Command::Subscribe(prefix)) => Self::Subscribe { peer: message.peer, prefix },
                Some(Command::Cancel(prefix)) => Self::Unsubscribe { peer: message.peer, prefix },
                _ => Self::Message(message),
            },
        }
    }
}

impl Parts for Message<'_> {
    #[inline]
    fn slices(&self) -> impl Iterator<Item = &[u8]> {
        self.parts()
    }

    fn into_buffers(self, lender: &Arc<Lender>) -> Vec<Bytes> {
        self.parts().map(|part| self.share(part).unwrap_or_else(|| lender.share(part))).collect()
    }
}

/// A message after some parts that are given as frames.
pub(crate) struct Enveloped<'a, M>(pub(crate) &'a [u8], pub(crate) M);

impl<M: Parts> Parts for Enveloped<'_, M> {
    fn slices(&self) -> impl Iterator<Item = &[u8]> {
        parts(self.0).chain(self.1.slices())
    }

    fn into_buffers(self, lender: &Arc<Lender>) -> Vec<Bytes> {
        parts(self.0).map(Bytes::copy_from_slice).chain(self.1.into_buffers(lender)).collect()
    }
}

impl Parts for &OwnedMessage {
    fn slices(&self) -> impl Iterator<Item = &[u8]> {
        self.parts()
    }

    fn into_buffers(self, lender: &Arc<Lender>) -> Vec<Bytes> {
        let share = |part: &[u8]| match part.len() {
            SHARE_FROM.. => self.frames.slice_ref(part),
            _ => lender.share(part),
        };
        self.parts().map(share).collect()
    }
}
