//! Fanwire's own packets, all of one type that libzmq drops.

use std::net::IpAddr;

use super::{HEADER, PacketError, VERSION, take, word};
use crate::position::Position;

pub(crate) const SEALED: u8 = 0;
const PEER_NAK: u8 = 1;
const PEER_REPAIR: u8 = 2;
const CHALLENGE: u8 = 3;
const PROOF: u8 = 4;
/// Only the doctor uses these two kinds. Sources and receivers do not know them, and skip them.
pub(crate) const PROBE: u8 = 5;
pub(crate) const ECHO: u8 = 6;
const SIZE_PROBE: u8 = 7;
const FRAGMENT: u8 = 8;
const COPY: u8 = 9;

/// The bytes before a size probe's padding, and before a fragment's part of its packet.
pub(crate) const SIZE_PROBE_HEADER: usize = HEADER + 3;
pub(crate) const FRAGMENT_HEADER: usize = HEADER + 6;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Extension<'a> {
    /// Another packet, encrypted.
    Sealed,

    /// Asks the group's other members for a source's packets.
    PeerNak { source: Origin, list: &'a [[u8; 4]] },
    /// Answers a neighbour's NAK. It is never larger than the original packet.
    PeerRepair { source: Origin, sqn: u32, position: Option<Position>, tsdu: &'a [u8] },
    /// Asks a source with a key to show that it is live, and no recording.
    Challenge([u8; 8]),
    /// Answers challenges by repeating their nonces.
    Proof(&'a [[u8; 8]]),
    /// Shows whether packets of its size reach a member.
    SizeProbe { is_smallest: bool, padding: &'a [u8] },
    /// A part of a data packet that has `total` bytes, and is too large for some member's path.
    Fragment { total: u16, offset: u16, bytes: &'a [u8] },
    /// A member's datagram, sent again to the endpoint's port. The header names the source also if that
    /// datagram is sealed, so that a neighbour can pass it on.
    Copy(&'a [u8]),
}

/// A source's address: the low 64 bits of its IPv6 form.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Origin([u8; 8]);

impl From<IpAddr> for Origin {
    fn from(address: IpAddr) -> Self {
        let address = match address {
            IpAddr::V4(address) => address.to_ipv6_mapped(),
            IpAddr::V6(address) => address,
        };
        Self((address.to_bits() as u64).to_be_bytes())
    }
}

impl<'a> Extension<'a> {
    /// Reads what follows the common header. Returns `None` for an unknown version or kind.
    pub(super) fn parse(mut bytes: &'a [u8]) -> Result<Option<Self>, PacketError> {
        let bytes = &mut bytes;
        let [VERSION, kind] = take(bytes)? else { return Ok(None) };
        Ok(Some(match kind {
            SEALED => Self::Sealed,

            PEER_NAK => Self::PeerNak { source: Origin(take(bytes)?), list: bytes.as_chunks().0 },
            PEER_REPAIR => {
                let source = Origin(take(bytes)?);
                let sqn = word(bytes)?;
                let [has_position, position @ ..] = take::<8>(bytes)?;
                let position = (has_position != 0).then(|| Position::from_bytes(position));
                Self::PeerRepair { source, sqn, position, tsdu: bytes }
            }
            CHALLENGE => Self::Challenge(take(bytes)?),
            PROOF => Self::Proof(bytes.as_chunks().0),
            SIZE_PROBE => Self::SizeProbe { is_smallest: take(bytes)? != [0], padding: bytes },
            FRAGMENT => {
                let [total, offset] = [take(bytes)?, take(bytes)?].map(u16::from_be_bytes);
                Self::Fragment { total, offset, bytes }
            }
            COPY => Self::Copy(bytes),
            _ => return Ok(None),
        }))
    }

    pub(super) fn put(&self, out: &mut Vec<u8>) {
        let mut put = |kind: u8, fields: &[&[u8]]| {
            out.extend_from_slice(&[VERSION, kind]);
            fields.iter().for_each(|field| out.extend_from_slice(field));
        };
        match *self {
            Self::Sealed => put(SEALED, &[]),

            Self::PeerNak { source, list } => put(PEER_NAK, &[&source.0, list.as_flattened()]),
            Self::PeerRepair { source, sqn, position, tsdu } => {
                let flag = [position.is_some().into()];
                let place = position.unwrap_or_default();
                put(PEER_REPAIR, &[&source.0, &sqn.to_be_bytes(), &flag, &place.to_bytes(), tsdu])
            }
            Self::Challenge(nonce) => put(CHALLENGE, &[&nonce]),
            Self::Proof(nonces) => put(PROOF, &[nonces.as_flattened()]),
            Self::SizeProbe { is_smallest, padding } => {
                put(SIZE_PROBE, &[&[is_smallest.into()], padding])
            }
            Self::Fragment { total, offset, bytes } => {
                put(FRAGMENT, &[&total.to_be_bytes(), &offset.to_be_bytes(), bytes])
            }
            Self::Copy(datagram) => put(COPY, &[datagram]),
        }
    }
}
