//! The messages that nodes send on their data connections and groups. Each is one ZMTP frame.
//!
//! A publisher sends batches of `item`s, and a subscriber sends `request`s. Through brokers, the
//! messages of `relay` carry both. Unknown kinds of messages and items, and bytes after the known
//! fields, are ignored, so that later releases can add them.

pub mod farewell;
#[expect(missing_docs, reason = "docs/node-protocol.md describes each field")]
pub mod item;
#[expect(missing_docs, reason = "docs/node-protocol.md describes each field")]
pub mod letter;
pub mod record;
#[expect(missing_docs, reason = "docs/node-protocol.md describes each field")]
pub mod relay;
#[expect(missing_docs, reason = "docs/node-protocol.md describes each field")]
pub mod request;

use bytes::{BufMut, Bytes};
use fanwire_core::Reason;
use fanwire_zmtp::frame::{LONG, MAX_HEADER};

use crate::NodeId;
use crate::encoding::{Fields, Put};

/// The version of all of the node's protocols: discovery, data and brokers.
pub const VERSION: u8 = 2;
/// Every message starts with these bytes: a control character, with which no topic or ZMTP
/// subscription starts, and then the version.
pub(crate) const LEAD: [u8; 2] = [2, VERSION];
/// The prefix that a node's socket subscribes to.
pub const NODES_PREFIX: &[u8] = &[LEAD[0]];
/// A batch is sent once it is about this long. It is also the lowest limit that a value's size can
/// have.
pub const BATCH: usize = 256 * 1024;
/// A publisher starts no batch while it has sent this much beyond the subscriber's credit.
pub const MAX_WINDOW: u64 = 4 << 20;

const BATCH_KIND: u8 = 1;
const GROUP_BATCH_KIND: u8 = 2;

/// Identifies one connection. A later connection has a higher number.
pub type ConnId = u64;

/// How soon a publisher wants a batch to be acknowledged.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// The acknowledgement may take up to 100 ms.
    #[default]
    Leisurely = 0,
    /// The publisher's program may be waiting, because it blocks or is closing.
    Prompt = 1,
    /// The window is filling up.
    Immediate = 2,
}

/// The fields that every batch has before its items, both in the mesh and through brokers.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Head {
    /// How soon the subscriber must acknowledge the batch.
    pub urgency: Urgency,
    /// The publisher's monotonic clock when it wrote the batch, in nanoseconds since it started.
    pub clock: u64,
}

impl Head {
    const LEN: usize = 9;

    fn put(&self, out: &mut impl BufMut) {
        out.put_u8(self.urgency as u8);
        out.put_u64(self.clock);
    }

    fn parse(fields: &mut Fields<'_>) -> Option<Self> {
        let urgency = match fields.u8()? & 3 {
            0 => Urgency::Leisurely,
            1 => Urgency::Prompt,
            _ => Urgency::Immediate,
        };
        Some(Self { urgency, clock: fields.u64()? })
    }
}

/// One of a publisher's multicast groups, and the number of a batch on it.
pub type GroupPlace = (u32, u64);

/// Items from one publisher.
#[derive(Debug, Clone, Copy)]
pub struct Batch<'a> {
    /// The node that sent the batch.
    pub publisher: NodeId,
    /// The batch's urgency and the publisher's clock.
    pub head: Head,
    /// The group and the number of the batch, or `None` if the batch has come on the connection.
    pub group: Option<GroupPlace>,
    /// The encoded items.
    pub items: &'a [u8],
    /// The buffer that the items lie in, if a large value may keep that alive instead of being copied.
    pub buffer: Option<&'a Bytes>,
}

impl<'a> Batch<'a> {
    pub(crate) fn parse(message: &'a [u8]) -> Result<Self, ParseError> {
        let (kind @ (BATCH_KIND | GROUP_BATCH_KIND), mut fields) = open(message)? else {
            return Err(ParseError::OtherKind);
        };
        let mut parse = || {
            let head = Head::parse(&mut fields)?;
            let publisher = fields.node()?;
            let group = match kind {
                BATCH_KIND => None,
                _ => Some((fields.u32()?, fields.varint()?)),
            };
            Some(Self { publisher, head, group, items: fields.0, buffer: None })
        };
        parse().ok_or(ParseError::Malformed)
    }

    /// Appends the batch's frame. If more items are appended afterwards, [`seal`] must set its size
    /// again.
    pub fn put(&self, out: &mut Vec<u8>) {
        let start = begin(out, if self.group.is_some() { GROUP_BATCH_KIND } else { BATCH_KIND });
        self.head.put(out);
        out.put_node(self.publisher);
        if let Some((group, number)) = self.group {
            out.put_u32(group);
            out.put_varint(number);
        }
        out.put_slice(self.items);
        seal(&mut out[start..]);
    }
}

/// Why a message was not parsed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ParseError {
    /// The message breaks the protocol.
    Malformed,
    /// The message is of a kind for another parser, or of a later release. This is not a fault.
    OtherKind,
    /// The sender speaks this other version of the protocol.
    OtherVersion(u8),
}

/// Returns the reason for refusing a peer that speaks another version of the protocol.
pub fn version_mismatch(theirs: u8) -> Reason {
    Reason::OtherVersion { theirs, ours: VERSION }
}

/// Checks a message's first bytes, and returns its kind and its fields.
pub(crate) fn open(message: &[u8]) -> Result<(u8, Fields<'_>), ParseError> {
    match *message {
        [lead, version, kind, ref fields @ ..] if [lead, version] == LEAD => {
            Ok((kind, Fields(fields)))
        }
        [lead, version, _, ..] if lead == LEAD[0] => Err(ParseError::OtherVersion(version)),
        _ => Err(ParseError::Malformed),
    }
}

/// Starts the frame of a message, and returns its offset in `out`.
pub(crate) fn begin(out: &mut Vec<u8>, kind: u8) -> usize {
    let start = out.len();
    out.put_slice(&[LONG; MAX_HEADER]);
    out.put_slice(&LEAD);
    out.put_u8(kind);
    start
}

/// Sets the size in the header of a frame that has grown.
pub fn seal(frame: &mut [u8]) {
    seal_with_tail(frame, 0);
}

/// Like [`seal`], for a frame of which `tail` more bytes are sent from elsewhere.
pub fn seal_with_tail(frame: &mut [u8], tail: usize) {
    let (header, body) = frame.split_at_mut(MAX_HEADER);
    header[1..].copy_from_slice(&((body.len() + tail) as u64).to_be_bytes());
}

/// Replaces the [`Head`] of a batch's or a share's frame.
pub(crate) fn set_head(frame: &mut [u8], head: Head) {
    head.put(&mut &mut frame[MAX_HEADER + LEAD.len() + 1..][..Head::LEN]);
}
