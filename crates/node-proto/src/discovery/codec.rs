//! The encoding of SWIM's messages. The format is Fanwire's own, so that it does not change with
//! `foca`.

use std::io;

use bytes::{Buf, BufMut};
use foca::{Header, Member, Message, State};

use crate::NodeId;
use crate::encoding::Fields;

const MEMBER: usize = 13;
const STATES: [State; 3] = [State::Alive, State::Suspect, State::Down];

/// A node as SWIM knows it. SWIM's verdict of death is final, so a node that outlives one goes on
/// as the next generation.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Identity {
    pub(super) node: NodeId,
    pub(super) generation: u16,
}

impl foca::Identity for Identity {
    type Addr = NodeId;

    fn renew(&self) -> Option<Self> {
        Some(Self { generation: self.generation.wrapping_add(1), ..*self })
    }

    fn addr(&self) -> NodeId {
        self.node
    }

    fn win_addr_conflict(&self, other: &Self) -> bool {
        self.generation.wrapping_sub(other.generation).cast_signed() > 0
    }
}

#[derive(Debug)]
pub(super) struct Codec;

impl foca::Codec<Identity> for Codec {
    type Error = io::Error;

    fn encode_header(&mut self, header: &Header<Identity>, mut out: impl BufMut) -> io::Result<()> {
        let (kind, probe, third) = match header.message {
            Message::Ping(probe) => (0, probe, None),
            Message::Ack(probe) => (1, probe, None),
            Message::PingReq { target, probe_number } => (2, probe_number, Some(target)),
            Message::IndirectPing { origin, probe_number } => (3, probe_number, Some(origin)),
            Message::IndirectAck { target, probe_number } => (4, probe_number, Some(target)),
            Message::ForwardedAck { origin, probe_number } => (5, probe_number, Some(origin)),
            Message::Announce => (6, 0, None),
            Message::Gossip => (7, 0, None),
            // Members are introduced by their own packets, so these are never sent.
            Message::Feed | Message::Broadcast | Message::TurnUndead => return Err(invalid_data()),
        };
        put_identity(&mut out, header.src);
        out.put_u16(header.src_incarnation);
        put_identity(&mut out, header.dst);
        out.put_slice(&[kind, probe]);
        if let Some(third) = third {
            put_identity(&mut out, third);
        }
        Ok(())
    }

    fn decode_header(&mut self, input: impl Buf) -> io::Result<Header<Identity>> {
        decode(input, header)
    }

    fn encode_member(&mut self, member: &Member<Identity>, mut out: impl BufMut) -> io::Result<()> {
        if out.remaining_mut() < MEMBER {
            return Err(invalid_data());
        }
        put_identity(&mut out, *member.id());
        out.put_u16(member.incarnation());
        out.put_u8(STATES.iter().position(|&state| state == member.state()).unwrap_or(0) as u8);
        Ok(())
    }

    fn decode_member(&mut self, input: impl Buf) -> io::Result<Member<Identity>> {
        decode(input, member)
    }
}

/// Removes the sender from a message, because the envelope names it already.
pub(super) fn shorten(message: &[u8]) -> &[u8] {
    &message[size_of::<NodeId>()..]
}

/// Returns the kind of a message in `foca`'s form, which includes the sender.
pub(super) fn kind(message: &[u8]) -> Option<Message<Identity>> {
    header(&mut Fields(message)).map(|header| header.message)
}

/// Puts the sender back into a message for `foca`, and drops the rumours about nodes that are not
/// `wanted`.
pub(super) fn restore(
    sender: NodeId,
    short: &[u8],
    wanted: impl Fn(NodeId) -> bool,
) -> Option<Vec<u8>> {
    let mut message = [&sender.0.to_be_bytes(), short].concat();
    let mut fields = Fields(&message);
    if header(&mut fields)?.message == Message::Announce {
        return Some(message);
    }
    let header_len = message.len() - fields.0.len();
    let count = fields.u16()?;
    let mut news = Vec::new();
    for bytes in fields.bytes(MEMBER * usize::from(count))?.chunks(MEMBER) {
        if wanted(member(&mut Fields(bytes))?.id().node) {
            news.put_slice(bytes);
        }
    }
    message.truncate(header_len);
    message.put_u16((news.len() / MEMBER) as u16);
    message.append(&mut news);
    Some(message)
}

fn decode<T>(mut input: impl Buf, parse: fn(&mut Fields<'_>) -> Option<T>) -> io::Result<T> {
    let mut fields = Fields(input.chunk());
    let value = parse(&mut fields).ok_or_else(invalid_data)?;
    let left = fields.0.len();
    input.advance(input.chunk().len() - left);
    Ok(value)
}

fn header(fields: &mut Fields<'_>) -> Option<Header<Identity>> {
    let src = identity(fields)?;
    let src_incarnation = fields.u16()?;
    let dst = identity(fields)?;
    let message = match (fields.u8()?, fields.u8()?) {
        (0, probe) => Message::Ping(probe),
        (1, probe) => Message::Ack(probe),
        (2, probe_number) => Message::PingReq { target: identity(fields)?, probe_number },
        (3, probe_number) => Message::IndirectPing { origin: identity(fields)?, probe_number },
        (4, probe_number) => Message::IndirectAck { target: identity(fields)?, probe_number },
        (5, probe_number) => Message::ForwardedAck { origin: identity(fields)?, probe_number },
        (6, _) => Message::Announce,
        (7, _) => Message::Gossip,
        _ => return None,
    };
    Some(Header { src, src_incarnation, dst, message })
}

fn member(fields: &mut Fields<'_>) -> Option<Member<Identity>> {
    Some(Member::new(identity(fields)?, fields.u16()?, *STATES.get(usize::from(fields.u8()?))?))
}

fn identity(fields: &mut Fields<'_>) -> Option<Identity> {
    Some(Identity { node: fields.node()?, generation: fields.u16()? })
}

fn put_identity(out: &mut impl BufMut, identity: Identity) {
    out.put_u64(identity.node.0);
    out.put_u16(identity.generation);
}

fn invalid_data() -> io::Error {
    io::ErrorKind::InvalidData.into()
}
