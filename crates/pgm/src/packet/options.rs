//! Option extensions (RFC 3208, section 9), and those that Fanwire adds.

use super::{PacketError, VERSION, take, word};
use crate::age::Age;
use crate::feedback::{Advice, Query, Report};
use crate::health::Health;
use crate::position::Position;

const OPT_LENGTH: u8 = 0x00;
const OPT_FRAGMENT: u8 = 0x01;
const OPT_NAK_LIST: u8 = 0x02;
const OPT_FIN: u8 = 0x0E;
const OPT_POSITION: u8 = 0x70;
const OPT_NAK_PORT: u8 = 0x71;
const OPT_ADVICE: u8 = 0x72;
const OPT_QUERY: u8 = 0x73;
const OPT_REPORT: u8 = 0x74;
const OPT_INTEREST: u8 = 0x75;
const OPT_HEALTH: u8 = 0x76;
const OPT_LARGEST: u8 = 0x77;
const OPT_END: u8 = 0x80;

/// Bits of the header's options byte.
pub(super) const PRESENT: u8 = 0x01;
const NETWORK_SIGNIFICANT: u8 = 0x02;

/// The options of one packet. Unknown ones are skipped.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Options<'a> {
    /// Further sequence numbers of a NAK or NCF.
    pub(crate) nak_list: &'a [[u8; 4]],
    /// The source has sent its last data.
    pub(crate) fin: bool,
    /// Fanwire: where this data packet starts, or the one after this SPM's leading edge.
    pub(crate) position: Option<Position>,
    /// Fanwire: how long the source has been running. It goes with the position.
    pub(crate) age: Age,
    /// Fanwire: the data packets that the source has sent, this one and all repairs included. It
    /// goes with the position.
    pub(crate) transmissions: u32,
    /// Fanwire: a UDP port that this source alone listens on.
    pub(crate) nak_port: Option<u16>,
    /// Fanwire, on an SPM.
    pub(crate) advice: Option<Advice>,
    /// Fanwire, on an SPM while the publisher waits for subscribers.
    pub(crate) query: Option<Query<'a>>,
    /// Fanwire, on a NAK or a poll response.
    pub(crate) report: Option<Report>,
    /// Fanwire, beside a report to a source that sends on demand: the bytes of an `Interest`.
    pub(crate) interest: Option<&'a [u8]>,
    /// Fanwire, on some SPMs. It stays in its bytes, since only a listener reads it.
    pub(crate) health: Option<&'a [u8; Health::LEN]>,
    /// Fanwire, on a NAK: the largest size probe that reaches its sender.
    pub(crate) largest: Option<u16>,
}

impl<'a> Options<'a> {
    /// Takes the options off the front of `bytes`.
    pub(super) fn parse(bytes: &mut &'a [u8]) -> Result<Self, PacketError> {
        let [OPT_LENGTH, 4, high, low] = take(bytes)? else { return Err(PacketError::Options) };
        let total = usize::from(u16::from_be_bytes([high, low])).checked_sub(4);
        let (mut list, rest) =
            total.and_then(|total| bytes.split_at_checked(total)).ok_or(PacketError::Options)?;
        *bytes = rest;
        let mut options = Self::default();
        while let [kind, len, ..] = *list {
            let split = list.split_at_checked(usize::from(len)).filter(|_| len >= 3);
            let (option, rest) = split.ok_or(PacketError::Options)?;
            options.read(kind & !OPT_END, &option[3..])?;
            list = if kind & OPT_END == 0 { rest } else { &[] };
        }
        Ok(options)
    }

    /// Reads one option. `value` starts at the option-specific byte, because the byte before that can
    /// hold garbage.
    fn read(&mut self, kind: u8, value: &'a [u8]) -> Result<(), PacketError> {
        match (kind, value) {
            (OPT_FRAGMENT, _) => return Err(PacketError::Unsupported),
            (OPT_NAK_LIST, [_, list @ ..]) => self.nak_list = list.as_chunks().0,
            (OPT_FIN, _) => self.fin = true,
            (OPT_POSITION, [VERSION, age, fields @ ..]) => {
                let fields = &mut &*fields;
                self.age = Age(*age);
                self.position = Some(take(fields).map(Position::from_bytes)?);
                self.transmissions = word(fields)?;
            }
            (OPT_NAK_PORT, &[VERSION, high, low, ..]) => {
                self.nak_port = Some(u16::from_be_bytes([high, low]))
            }
            (OPT_ADVICE, [VERSION, fields @ ..]) => {
                self.advice = Some(Advice::parse(&mut &*fields)?)
            }
            (OPT_QUERY, [VERSION, high, low, len, topic @ ..]) => {
                let topic = topic.get(..usize::from(*len)).ok_or(PacketError::Options)?;
                self.query = Some(Query { number: u16::from_be_bytes([*high, *low]), topic });
            }
            (OPT_REPORT, [VERSION, fields @ ..]) => {
                self.report = Some(Report::parse(&mut &*fields)?)
            }
            (OPT_INTEREST, [VERSION, len, list @ ..]) => {
                self.interest = Some(list.get(..usize::from(*len)).ok_or(PacketError::Options)?)
            }
            (OPT_HEALTH, [VERSION, fields @ ..]) => self.health = fields.first_chunk(),
            (OPT_LARGEST, &[VERSION, high, low, ..]) => {
                self.largest = Some(u16::from_be_bytes([high, low]))
            }
            _ => {}
        }
        Ok(())
    }

    /// Appends the options, and returns the header's options byte.
    pub(super) fn put(&self, out: &mut Vec<u8>) -> u8 {
        let start = out.len();
        out.extend_from_slice(&[OPT_LENGTH, 4, 0, 0]);
        let mut last = None;
        let mut put = |kind: u8, specific: u8, head: &[u8], tail: &[u8]| {
            let at = out.len();
            let len = (4 + head.len() + tail.len()).next_multiple_of(4);
            out.extend_from_slice(&[kind, len as u8, 0, specific]);
            out.extend_from_slice(head);
            out.extend_from_slice(tail);
            out.resize(at + len, 0);
            last = Some(at);
        };
        if !self.nak_list.is_empty() {
            put(OPT_NAK_LIST, 0, self.nak_list.as_flattened(), &[]);
        }
        if self.fin {
            put(OPT_FIN, 0, &[], &[]);
        }
        if let Some(position) = self.position {
            let mut head = [self.age.0; 8];
            head[1..].copy_from_slice(&position.to_bytes());
            put(OPT_POSITION, VERSION, &head, &self.transmissions.to_be_bytes());
        }
        if let Some(port) = self.nak_port {
            put(OPT_NAK_PORT, VERSION, &port.to_be_bytes(), &[]);
        }
        if let Some(advice) = self.advice {
            put(OPT_ADVICE, VERSION, advice.to_bytes().as_flattened(), &[]);
        }
        if let Some(Query { number, topic }) = self.query {
            let [high, low] = number.to_be_bytes();
            put(OPT_QUERY, VERSION, &[high, low, topic.len() as u8], topic);
        }
        if let Some(report) = self.report {
            put(OPT_REPORT, VERSION, &report.to_bytes(), &[]);
        }
        if let Some(list) = self.interest {
            put(OPT_INTEREST, VERSION, &[list.len() as u8], list);
        }
        if let Some(health) = self.health {
            put(OPT_HEALTH, VERSION, health, &[]);
        }
        if let Some(size) = self.largest {
            put(OPT_LARGEST, VERSION, &size.to_be_bytes(), &[]);
        }
        let Some(last) = last else {
            out.truncate(start);
            return 0;
        };
        out[last] |= OPT_END;
        let total = (out.len() - start) as u16;
        out[start + 2..start + 4].copy_from_slice(&total.to_be_bytes());
        if self.nak_list.is_empty() { PRESENT } else { PRESENT | NETWORK_SIGNIFICANT }
    }
}
