//! Packet formats (RFC 3208, section 8).

pub(crate) mod checksum;
pub(crate) mod extension;
mod feedback;
#[cfg(test)]
pub(crate) mod golden;
mod options;

use std::fmt;
use std::net::IpAddr;

use crate::age::Age;
pub(crate) use extension::{Extension, Origin};
pub(crate) use options::Options;

const SPM: u8 = 0x00;
const POLR: u8 = 0x02;
const ODATA: u8 = 0x04;
const RDATA: u8 = 0x05;
const NAK: u8 = 0x08;
const NCF: u8 = 0x0A;
const SPMR: u8 = 0x0C;
pub(crate) const EXTENSION: u8 = 0x0E;

/// The version in each of Fanwire's packets and options. Those of any other version are skipped.
pub(crate) const VERSION: u8 = 1;
/// The header that all packets have.
pub(crate) const HEADER: usize = 16;

/// The lowest limit that can be set on a source's IP packets. Every IPv4 host takes this size.
pub const MIN_PACKET: usize = 576;
/// The highest limit that can be set, which is a jumbo frame.
pub const MAX_PACKET: usize = 9000;

const PARITY: u8 = 0x80;

/// The most sequence numbers in one NAK or NCF.
pub(crate) const MAX_NAKS: usize = 63;

/// Why a datagram was dropped.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum PacketError {
    /// It ends inside a header, or its declared length is wrong.
    #[error("a PGM packet has the wrong length")]
    Length,
    /// Its checksum is wrong, or missing where it is required.
    #[error("a datagram fails the PGM checksum")]
    Checksum,
    /// Its options do not follow their grammar.
    #[error("a PGM packet has malformed options")]
    Options,
    /// Its edges describe no transmit window.
    #[error("a PGM packet has an impossible window")]
    Window,
    /// It has an unknown address family, parity or fragments, none of which ZeroMQ sends.
    #[error("a PGM packet uses a feature that ZeroMQ does not")]
    Unsupported,
    /// It comes from a new source, and the receiver has as many as it may.
    #[error("the group has too many sources")]
    TooManySources,
    /// It is encrypted, and we have no key.
    #[error("a packet is encrypted")]
    Encrypted,
    /// It is not encrypted, and we have a key.
    #[error("a packet is not encrypted")]
    NotEncrypted,
    /// It has another key, or was altered.
    #[error("a packet fails authentication")]
    WrongKey,
    /// It has been seen before, or is older than its sender's proof of life.
    #[error("a packet is a replay")]
    Replayed,
    /// Its sender has the key, and does not answer our challenge.
    #[error("a source has not proved that it is live")]
    Unproven,
}

/// A transport session identifier: the name of one source's stream.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tsi {
    gsi: [u8; 6],
    port: u16,
}

impl Tsi {
    /// An identifier made of random bits.
    pub fn from_random(bits: u64) -> Self {
        let [a, b, gsi @ ..] = bits.to_be_bytes();
        Self { gsi, port: u16::from_be_bytes([a, b]).max(1) }
    }

    /// Returns the identifier with an instance number. No other live
    /// source in the group on this host may have the same one. Zero means none.
    pub fn with_instance(mut self, instance_number: u8) -> Self {
        self.gsi[0] = instance_number;
        self
    }

    /// Whether the two have the same instance number. If they are Fanwire's and on one host, only one
    /// can be alive.
    pub(crate) fn has_same_instance_number(self, other: Self) -> bool {
        self.gsi[0] != 0 && self.gsi[0] == other.gsi[0]
    }
}

impl fmt::Display for Tsi {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.gsi.iter().try_for_each(|byte| write!(f, "{byte:02x}"))?;
        write!(f, ".{}", self.port)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Packet<'a> {
    pub(crate) tsi: Tsi,
    /// The data-destination port, whichever way the packet travels.
    pub(crate) port: u16,
    pub(crate) body: Body<'a>,
    pub(crate) options: Options<'a>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Body<'a> {
    Spm(Spm),
    Data(Data<'a>),
    Nak(Nak),
    Ncf(Nak),
    Spmr,
    /// A poll response, which carries a report. Its own fields are zero.
    Polr,
    Extension(Extension<'a>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Spm {
    pub(crate) sqn: u32,
    pub(crate) trail: u32,
    pub(crate) lead: u32,
    pub(crate) path: IpAddr,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Data<'a> {
    pub(crate) repair: bool,
    pub(crate) sqn: u32,
    pub(crate) trail: u32,
    pub(crate) tsdu: &'a [u8],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Nak {
    pub(crate) sqn: u32,
    pub(crate) source: IpAddr,
    pub(crate) group: IpAddr,
}

impl<'a> Packet<'a> {
    /// Reads a datagram. Returns `None` for a valid packet of a type that we have no use for.
    pub(crate) fn parse(datagram: &'a [u8]) -> Result<Option<Self>, PacketError> {
        let bytes = &mut &*datagram;
        let ports = [take(bytes)?, take(bytes)?].map(u16::from_be_bytes);
        let [kind, flags] = take(bytes)?;
        let has_checksum = take(bytes)? != [0, 0];
        let gsi = take(bytes)?;
        let tsdu_len = usize::from(u16::from_be_bytes(take(bytes)?));
        let is_intact = if has_checksum {
            checksum::is_valid(datagram)
        } else {
            !matches!(kind, ODATA | RDATA)
        };
        if !is_intact {
            return Err(PacketError::Checksum);
        }
        let mut body = match kind {
            SPM => Body::Spm(Spm {
                sqn: word(bytes)?,
                trail: word(bytes)?,
                lead: word(bytes)?,
                path: nla(bytes)?,
            }),
            ODATA | RDATA => Body::Data(Data {
                repair: kind == RDATA,
                sqn: word(bytes)?,
                trail: word(bytes)?,
                tsdu: &[],
            }),
            NAK | NCF => {
                let nak = Nak { sqn: word(bytes)?, source: nla(bytes)?, group: nla(bytes)? };
                if kind == NAK { Body::Nak(nak) } else { Body::Ncf(nak) }
            }
            SPMR => Body::Spmr,
            POLR => take::<8>(bytes).map(|_| Body::Polr)?,
            EXTENSION if has_checksum => match Extension::parse(bytes)? {
                Some(extension) => Body::Extension(extension),
                None => return Ok(None),
            },
            _ if has_checksum => return Ok(None),
            _ => return Err(PacketError::Checksum),
        };
        if flags & PARITY != 0 {
            return Err(PacketError::Unsupported);
        }
        if !body.has_possible_window() {
            return Err(PacketError::Window);
        }
        let options =
            if flags & options::PRESENT == 0 { Options::default() } else { Options::parse(bytes)? };
        if let Body::Data(data) = &mut body {
            data.tsdu =
                Some(*bytes).filter(|tsdu| tsdu.len() == tsdu_len).ok_or(PacketError::Length)?;
        }
        let [source_port, port] = body.orient(ports);
        Ok(Some(Self { tsi: Tsi { gsi, port: source_port }, port, body, options }))
    }

    /// A packet with no options.
    pub(crate) fn plain(tsi: Tsi, port: u16, body: Body<'a>) -> Self {
        Self { tsi, port, body, options: Options::default() }
    }

    pub(crate) fn to_bytes(self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(192);
        self.put(&mut bytes);
        bytes
    }

    /// Appends the packet, complete with its checksum.
    pub(crate) fn put(&self, out: &mut Vec<u8>) {
        let start = out.len();
        self.put_unchecked(out);
        checksum::fill(&mut out[start..]);
    }

    /// Appends the packet without a checksum. A data packet may then grow until [`finish_data`].
    pub(crate) fn put_unchecked(&self, out: &mut Vec<u8>) {
        let start = out.len();
        let (kind, tsdu) = match self.body {
            Body::Spm(_) => (SPM, &[][..]),
            Body::Data(data) => (if data.repair { RDATA } else { ODATA }, data.tsdu),
            Body::Nak(_) => (NAK, &[][..]),
            Body::Ncf(_) => (NCF, &[][..]),
            Body::Spmr => (SPMR, &[][..]),
            Body::Polr => (POLR, &[][..]),
            Body::Extension(_) => (EXTENSION, &[][..]),
        };
        out.extend_from_slice(
            self.body.orient([self.tsi.port, self.port]).map(u16::to_be_bytes).as_flattened(),
        );
        out.extend_from_slice(&[kind, 0, 0, 0]);
        out.extend_from_slice(&self.tsi.gsi);
        out.extend_from_slice(&(tsdu.len() as u16).to_be_bytes());
        match self.body {
            Body::Spm(Spm { sqn, trail, lead, path }) => {
                put_fields(out, &[sqn, trail, lead], &[path])
            }
            Body::Data(Data { sqn, trail, .. }) => put_fields(out, &[sqn, trail], &[]),
            Body::Nak(nak) | Body::Ncf(nak) => {
                put_fields(out, &[nak.sqn], &[nak.source, nak.group])
            }
            Body::Spmr => {}
            Body::Polr => put_fields(out, &[0, 0], &[]),
            Body::Extension(extension) => {
                extension.put(out);
                let len = (out.len() - start - HEADER) as u16;
                out[start + 14..start + HEADER].copy_from_slice(&len.to_be_bytes());
            }
        }
        out[start + 5] = self.options.put(out);
        out.extend_from_slice(tsdu);
    }
}

/// The headers of a data packet from a Fanwire source, its position included.
pub(crate) const DATA_HEADER: usize = 44;

/// Completes a Fanwire data packet just before it is sent, first as ODATA and later as a repair.
pub(crate) fn finish_data(
    packet: &mut [u8],
    repair: bool,
    trail: u32,
    age: Age,
    transmissions: u32,
) {
    let tsdu_len = (packet.len() - DATA_HEADER) as u16;
    packet[4] = if repair { RDATA } else { ODATA };
    packet[14..16].copy_from_slice(&tsdu_len.to_be_bytes());
    packet[20..24].copy_from_slice(&trail.to_be_bytes());
    packet[32] = age.0;
    packet[40..DATA_HEADER].copy_from_slice(&transmissions.to_be_bytes());
    checksum::fill(packet);
}

impl Body<'_> {
    /// A window takes less than half of the sequence numbers (section 3.3), and data lies within
    /// it. An SPM that has no window says so by breaking this (section 8.1).
    fn has_possible_window(&self) -> bool {
        match *self {
            Self::Spm(Spm { trail, lead, .. }) => {
                lead.wrapping_add(1).wrapping_sub(trail) < 1 << 31
            }
            Self::Data(Data { trail, sqn, .. }) => sqn.wrapping_sub(trail) < (1 << 31) - 1,
            _ => true,
        }
    }

    /// Packets that travel upstream swap the two ports.
    fn orient(&self, [first, second]: [u16; 2]) -> [u16; 2] {
        if matches!(self, Self::Nak(_) | Self::Spmr | Self::Polr) {
            [second, first]
        } else {
            [first, second]
        }
    }
}

pub(crate) fn take<const N: usize>(bytes: &mut &[u8]) -> Result<[u8; N], PacketError> {
    let (taken, rest) = bytes.split_first_chunk().ok_or(PacketError::Length)?;
    *bytes = rest;
    Ok(*taken)
}

fn word(bytes: &mut &[u8]) -> Result<u32, PacketError> {
    take(bytes).map(u32::from_be_bytes)
}

/// Reads a network-layer address.
fn nla(bytes: &mut &[u8]) -> Result<IpAddr, PacketError> {
    match take(bytes)? {
        [0, 1, _, _] => take::<4>(bytes).map(IpAddr::from),
        [0, 2, _, _] => take::<16>(bytes).map(IpAddr::from),
        _ => Err(PacketError::Unsupported),
    }
}

fn put_fields(out: &mut Vec<u8>, words: &[u32], addresses: &[IpAddr]) {
    words.iter().for_each(|word| out.extend_from_slice(&word.to_be_bytes()));
    for address in addresses {
        match address {
            IpAddr::V4(address) => out.extend([0, 1, 0, 0].into_iter().chain(address.octets())),
            IpAddr::V6(address) => out.extend([0, 2, 0, 0].into_iter().chain(address.octets())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::feedback::{Advice, Query, Report};
    use crate::health::{Health, Slowest};
    use crate::position::Position;
    use std::time::Duration;

    pub(super) fn samples() -> Vec<Packet<'static>> {
        let source = IpAddr::from([10, 0, 0, 1]);
        let group = IpAddr::from([239, 1, 1, 1]);
        let position = Some(Position::from_bytes([1, 2, 3, 4, 5, 6, 7]));
        let list = Options { nak_list: &[[0, 0, 0, 8], [0, 0, 0, 9]], ..Options::default() };
        let plain = Options::default();
        let time = Duration::from_micros;
        let advice = Some(Advice {
            poll: true,
            on_demand: true,
            wants_copies: true,
            members: 3,
            round_trip: time(4),
            keep_alive: time(5),
        });
        let query = Some(Query { number: 6, topic: b"ab" });
        let slowest = Some(Slowest { address: source, lag: 4, lost: 5 });
        let health = Health { queued: 1, dropped: 2, lost: 3, slowest }.to_bytes();
        let report = Report {
            member: 1,
            serial: 2,
            spm: 3,
            leaving: false,
            held_up: true,
            subscribed: false,
            wants: Some(4),
            known: 5,
            delay: Some(time(6)),
            arrived: 7,
            have: 8,
            room: 9,
            buffer: 10,
            start: Position::default(),
            position: Position::from_bytes([7; 7]),
            lost: 11,
            skipped: 12,
            queued: 13,
        };
        let origin = source.into();
        let own = |extension| (Body::Extension(extension), plain);
        [
            (
                Body::Data(Data { repair: true, sqn: 5, trail: 1, tsdu: b"\0\0\x03\0hi" }),
                Options { position, ..Options::default() },
            ),
            (
                Body::Spm(Spm { sqn: 0, trail: 0, lead: u32::MAX, path: source }),
                Options {
                    fin: true,
                    position,
                    age: Age(9),
                    transmissions: 8,
                    nak_port: Some(9),
                    advice,
                    query,
                    health: Some(Box::leak(health.into())),
                    ..plain
                },
            ),
            (Body::Nak(Nak { sqn: 7, source, group }), list),
            (Body::Ncf(Nak { sqn: 7, source, group }), list),
            (Body::Spmr, plain),
            (Body::Nak(Nak { sqn: 7, source, group }), Options { report: Some(report), ..list }),
            (Body::Polr, Options { report: Some(report), interest: Some(b"\x02ab"), ..plain }),
            own(Extension::PeerNak { source: origin, list: list.nak_list }),
            own(Extension::PeerRepair { source: origin, sqn: 5, position, tsdu: b"\0\0" }),
            own(Extension::Challenge([1; 8])),
            own(Extension::Proof(&[[1; 8], [2; 8]])),
            own(Extension::SizeProbe { is_smallest: true, padding: &[0; 3] }),
            own(Extension::Fragment { total: 5, offset: 2, bytes: b"abc" }),
            own(Extension::Copy(b"ab")),
            (Body::Nak(Nak { sqn: 7, source, group }), Options { largest: Some(1252), ..plain }),
        ]
        .map(|(body, options)| Packet {
            tsi: Tsi::from_random(0x1234_0102_0304_0506),
            port: 5555,
            body,
            options,
        })
        .into()
    }

    #[test]
    fn packets_survive_the_wire() {
        for packet in samples() {
            assert_eq!(Packet::parse(&packet.to_bytes()), Ok(Some(packet)));
        }
        assert_eq!(samples()[0].to_bytes().len(), DATA_HEADER + 6);
    }

    #[test]
    fn an_impossible_window_is_refused() {
        let spm = |trail, lead| Body::Spm(Spm { sqn: 0, trail, lead, path: [10, 0, 0, 1].into() });
        let data = |trail, sqn| Body::Data(Data { repair: false, sqn, trail, tsdu: b"\0\0" });
        let fault = |body| Packet::parse(&Packet { body, ..samples()[4] }.to_bytes()).err();
        assert_eq!(
            [spm(5, 4), spm(u32::MAX, 3), data(5, 5), data(u32::MAX, 3)].map(fault),
            [None; 4]
        );
        assert_eq!(
            [spm(5, 3), spm(0, 0x8000_0000), data(5, 4), data(0, 0x7FFF_FFFF)].map(fault),
            [Some(PacketError::Window); 4]
        );
    }

    #[test]
    fn any_flipped_bit_or_cut_is_refused() {
        let bytes = samples()[0].to_bytes();
        for at in 0..bytes.len() {
            assert!(Packet::parse(&bytes[..at]).is_err());
            let mut damaged = bytes.clone();
            damaged[at] ^= 0x10;
            assert!(Packet::parse(&damaged).is_err());
        }
    }
}
