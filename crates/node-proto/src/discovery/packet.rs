//! Discovery's packets. Unknown kinds, and bytes after the known fields, are for later releases.

use std::net::SocketAddr;
use std::time::Duration;

use bytes::BufMut;

use super::leavers::{Leaver, Total};
use crate::NodeId;
use crate::encoding::{Fields, Put};
use crate::protocol::farewell::{Farewell, TopicEnd};

/// The most payload in one packet. With all headers, this fits IPv6's smallest MTU.
pub(super) const PAYLOAD: usize = 1088;

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Packet<'a> {
    /// Tells the whole subnet that the sender exists, and that its record has this version.
    Beacon {
        version: u32,
    },
    /// Introduces the sender, or announces its new record.
    Hello {
        generation: u16,
        ask: Option<Ticket>,
        answer: Option<(NodeId, Ticket)>,
        page: Page<'a>,
    },
    /// Asks for more of a step that has `begun` to come, or for what follows the version that the
    /// sender `has`.
    Fetch {
        has: u32,
        begun: Step,
        offset: u32,
    },
    Page(Page<'a>),
    /// Carries one SWIM message, a digest of the sender's members and their versions, and perhaps the total of its leavers.
    Swim {
        digest: u32,
        leavers: Option<Total>,
        message: &'a [u8],
    },
    /// Tells a node directly that it is suspected or, with no incarnation, taken for dead.
    Doubt {
        node: NodeId,
        generation: u16,
        incarnation: Option<u16>,
    },
    /// Carries the sender's digest in buckets, to find where two nodes differ.
    Compare {
        buckets: Vec<u32>,
    },
    MemberList(Vec<MemberEntry>),
    /// The sender is leaving.
    Bye(Farewell),
    /// The sender is about to leave, and says where some topics end that the receiver may not have
    /// all of.
    Ends(Vec<TopicEnd>),
    /// The sender is waiting for an answer on the receiver's connection to it.
    Nudge,
    WhoLeft(LeaverQuestion),
    Leavers(LeaverPage),
    Unknown,
}

/// A challenge that a hello carries. The answer brings it back, which proves that the answer is
/// recent and that the address works.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Ticket {
    /// The age in milliseconds of the node that made the ticket.
    pub(super) clock: u64,
    /// The address that the ticket was sent to.
    pub(super) address: SocketAddr,
}

/// The versions of a record that some deltas lead between. Version 0 is the empty record.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Step {
    pub(super) from: u32,
    pub(super) to: u32,
}

/// A piece of the deltas of one step.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Page<'a> {
    pub(super) step: Step,
    pub(super) total: u32,
    pub(super) offset: u32,
    pub(super) bytes: &'a [u8],
}

/// Asks for the leavers of the last `span`, `after` the one with that number.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct LeaverQuestion {
    /// The asker's age.
    pub(super) clock: Duration,
    pub(super) span: Duration,
    pub(super) after: u64,
    /// The version of the asker's filters.
    pub(super) filters_version: u64,
}

/// As much of the answer to a [`LeaverQuestion`] as fits in a packet.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct LeaverPage {
    /// The `clock` of the question.
    pub(super) clock: Duration,
    /// The page covers all leavers up to the one with this number.
    pub(super) last: u64,
    pub(super) has_more: bool,
    pub(super) leavers: Vec<Leaver>,
}

/// One entry of a member list.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct MemberEntry {
    pub(super) node: NodeId,
    pub(super) version: u32,
    pub(super) addresses: Vec<SocketAddr>,
}

/// Returns how many of the first entries, whose sizes are given, fit in one packet.
pub(super) fn count_fitting(sizes: impl Iterator<Item = usize>) -> usize {
    let mut total = 0;
    sizes
        .take_while(|size| {
            total += size;
            total <= PAYLOAD
        })
        .count()
}

impl MemberEntry {
    /// Returns the size of the encoded entry.
    pub(super) fn size(&self) -> usize {
        let addresses = self.addresses.iter().map(|address| if address.is_ipv4() { 7 } else { 19 });
        16 + addresses.sum::<usize>()
    }
}

impl<'a> Packet<'a> {
    pub(super) fn put(&self, out: &mut Vec<u8>) {
        match self {
            Self::Beacon { version } => {
                out.put_u8(1);
                out.put_u32(*version);
            }
            Self::Hello { generation, ask, answer, page } => {
                out.put_u8(2);
                out.put_u16(*generation);
                out.put_u8(u8::from(ask.is_some()) | u8::from(answer.is_some()) << 1);
                if let Some(ticket) = ask {
                    ticket.put(out);
                }
                if let Some((node, ticket)) = answer {
                    out.put_node(*node);
                    ticket.put(out);
                }
                page.put(out);
            }
            &Self::Fetch { has, begun, offset } => {
                out.put_u8(3);
                for number in [has, begun.from, begun.to, offset] {
                    out.put_u32(number);
                }
            }
            Self::Page(page) => {
                out.put_u8(4);
                page.put(out);
            }
            Self::Swim { digest, leavers, message } => {
                out.put_u8(if leavers.is_some() { 14 } else { 5 });
                out.put_u32(*digest);
                if let Some(total) = leavers {
                    out.put_varint(total.count);
                    out.put_u32(total.digest);
                }
                out.put_slice(message);
            }
            Self::Doubt { node, generation, incarnation } => {
                out.put_u8(6);
                out.put_node(*node);
                out.put_u16(*generation);
                out.put_u8(incarnation.is_some().into());
                out.put_u16(incarnation.unwrap_or(0));
            }
            Self::Compare { buckets } => {
                out.put_u8(7);
                out.put_list(buckets, |out, &bucket| out.put_u32(bucket));
            }
            Self::MemberList(entries) => {
                out.put_u8(8);
                out.put_list(entries, |out, entry| {
                    out.put_node(entry.node);
                    out.put_u32(entry.version);
                    out.put_list(&entry.addresses, |out, &address| out.put_address(address));
                });
            }
            Self::Bye(farewell) => {
                out.put_u8(9);
                farewell.put(out);
            }
            Self::Ends(ends) => {
                out.put_u8(10);
                out.put_list(ends, |out, end| end.put(out));
            }
            Self::Nudge => out.put_u8(11),
            &Self::WhoLeft(LeaverQuestion { clock, span, after, filters_version }) => {
                out.put_u8(12);
                for number in
                    [clock.as_micros() as u64, span.as_micros() as u64, after, filters_version]
                {
                    out.put_u64(number);
                }
            }
            Self::Leavers(LeaverPage { clock, last, has_more, leavers }) => {
                out.put_u8(13);
                out.put_u64(clock.as_micros() as u64);
                out.put_u64(*last);
                out.put_u8((*has_more).into());
                out.put_slice(&Leaver::encode_all(leavers));
            }
            Self::Unknown => out.put_u8(0),
        }
    }

    pub(super) fn parse(bytes: &'a [u8]) -> Option<Self> {
        let fields = &mut Fields(bytes);
        Some(match fields.u8()? {
            1 => Self::Beacon { version: fields.u32()? },
            2 => {
                let generation = fields.u16()?;
                let has = fields.u8()?;
                let ask = if has & 1 == 0 { None } else { Some(Ticket::parse(fields)?) };
                let answer = if has & 2 == 0 {
                    None
                } else {
                    Some((fields.node()?, Ticket::parse(fields)?))
                };
                Self::Hello { generation, ask, answer, page: Page::parse(fields)? }
            }
            3 => Self::Fetch {
                has: fields.u32()?,
                begun: Step::parse(fields)?,
                offset: fields.u32()?,
            },
            4 => Self::Page(Page::parse(fields)?),
            5 => Self::Swim { digest: fields.u32()?, leavers: None, message: fields.0 },
            6 => {
                let node = fields.node()?;
                let generation = fields.u16()?;
                let suspected = fields.u8()? != 0;
                Self::Doubt { node, generation, incarnation: suspected.then_some(fields.u16()?) }
            }
            7 => {
                Self::Compare { buckets: fields.list(Fields::u32).filter(|list| !list.is_empty())? }
            }
            8 => Self::MemberList(fields.list(|fields| {
                let node = fields.node()?;
                let version = fields.u32()?;
                Some(MemberEntry { node, version, addresses: fields.list(Fields::address)? })
            })?),
            9 => Self::Bye(Farewell::parse(fields)?),
            10 => Self::Ends(fields.list(TopicEnd::parse)?),
            11 => Self::Nudge,
            12 => Self::WhoLeft(LeaverQuestion {
                clock: Duration::from_micros(fields.u64()?),
                span: Duration::from_micros(fields.u64()?),
                after: fields.u64()?,
                filters_version: fields.u64()?,
            }),
            13 => Self::Leavers(LeaverPage {
                clock: Duration::from_micros(fields.u64()?),
                last: fields.u64()?,
                has_more: fields.u8()? != 0,
                leavers: Leaver::parse_all(fields.0)?,
            }),
            14 => Self::Swim {
                digest: fields.u32()?,
                leavers: Some(Total { count: fields.varint()?, digest: fields.u32()? }),
                message: fields.0,
            },
            _ => Self::Unknown,
        })
    }
}

impl Ticket {
    fn put(&self, out: &mut Vec<u8>) {
        out.put_u64(self.clock);
        out.put_address(self.address);
    }

    fn parse(fields: &mut Fields<'_>) -> Option<Self> {
        Some(Self { clock: fields.u64()?, address: fields.address()? })
    }
}

impl Step {
    fn parse(fields: &mut Fields<'_>) -> Option<Self> {
        Some(Self { from: fields.u32()?, to: fields.u32()? })
    }
}

impl<'a> Page<'a> {
    /// Makes a page that has all the deltas of its step.
    pub(super) fn whole(step: Step, bytes: &'a [u8]) -> Self {
        Self { step, total: bytes.len() as u32, offset: 0, bytes }
    }

    fn put(&self, out: &mut Vec<u8>) {
        for number in [self.step.from, self.step.to, self.total, self.offset] {
            out.put_u32(number);
        }
        out.put_value(self.bytes);
    }

    fn parse(fields: &mut Fields<'a>) -> Option<Self> {
        let step = Step::parse(fields)?;
        let total = fields.u32()?;
        let offset = fields.u32()?;
        Some(Self { step, total, offset, bytes: fields.value()? })
    }
}
