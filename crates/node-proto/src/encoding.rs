//! Reads and writes the fields of the node's protocols. Numbers are big-endian.

use std::net::{IpAddr, SocketAddr};

use bytes::BufMut;

use crate::NodeId;

/// A topic's index in its publisher's tables. Once the topic is forgotten, another topic can get
/// the same index.
pub type TopicId = u32;
/// The number of bits in a [`TopicId`].
pub const ID_BITS: u32 = 18;
/// A topic, and the number of its next message.
pub type Position = (TopicKey, u64);

/// Identifies one registration of a topic at its publisher, for good. A later registration has a
/// higher key.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicKey(pub u64);

impl TopicKey {
    pub(crate) fn new(registration: u64, id: TopicId) -> Self {
        Self(registration << ID_BITS | u64::from(id))
    }

    #[inline]
    pub(crate) fn id(self) -> TopicId {
        self.0 as TopicId & ((1 << ID_BITS) - 1)
    }

    /// Returns how many topics the publisher had registered before this one.
    #[inline]
    pub fn registration(self) -> u64 {
        self.0 >> ID_BITS
    }
}

/// Reads fields from the front of a packet or message. Each method returns `None` if its field is
/// cut short or malformed.
#[derive(Debug, Clone, Copy)]
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    /// Reads the next `len` bytes.
    #[inline]
    pub fn bytes(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.bytes(N)?.try_into().ok()
    }

    /// Reads one byte.
    #[inline]
    pub fn u8(&mut self) -> Option<u8> {
        self.array().map(u8::from_be_bytes)
    }

    pub(crate) fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_be_bytes)
    }

    #[inline]
    pub(crate) fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_be_bytes)
    }

    /// Reads a number of eight bytes.
    #[inline]
    pub fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_be_bytes)
    }

    /// Reads a node's identifier.
    pub fn node(&mut self) -> Option<NodeId> {
        self.u64().map(NodeId)
    }

    /// Reads a number below 2^63, which comes in groups of seven bits with the lowest first.
    #[inline]
    pub fn varint(&mut self) -> Option<u64> {
        let mut number = 0;
        for shift in (0..63).step_by(7) {
            let byte = self.u8()?;
            number |= u64::from(byte & 0x7F) << shift;
            if byte < 0x80 {
                return Some(number);
            }
        }
        None
    }

    #[inline]
    pub(crate) fn key(&mut self) -> Option<TopicKey> {
        self.varint().map(TopicKey)
    }

    #[inline]
    pub(crate) fn position(&mut self) -> Option<Position> {
        self.key().zip(self.varint())
    }

    /// Reads a one-byte length and that much text. The text is safe to print.
    pub fn text(&mut self) -> Option<&'a str> {
        let len = self.u8()?;
        str::from_utf8(self.bytes(len.into())?).ok().filter(|text| is_printable(text))
    }

    /// Reads a four-byte length and that many bytes.
    #[inline]
    pub fn value(&mut self) -> Option<&'a [u8]> {
        let len = self.u32()?;
        self.bytes(len as usize)
    }

    pub(crate) fn address(&mut self) -> Option<SocketAddr> {
        let ip = match self.u8()? {
            4 => IpAddr::from(self.array::<4>()?),
            6 => IpAddr::from(self.array::<16>()?),
            _ => return None,
        };
        Some((ip, self.u16()?).into())
    }

    /// Reads a four-byte count, and then that many entries by calling `each`.
    pub fn list<T>(&mut self, mut each: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..self.u32()?).map(|_| each(self)).collect()
    }

    /// Reads entries by calling `each`, until no bytes are left.
    pub fn rest<T>(mut self, each: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        std::iter::from_fn(|| (!self.0.is_empty()).then(|| each(&mut self))).collect()
    }
}

pub(crate) fn is_printable(text: &str) -> bool {
    !text.contains(char::is_control)
}

/// Writes the fields that [`Fields`] reads.
pub trait Put: BufMut + Sized {
    /// Writes one byte. This is several times as fast as `put_u8`.
    fn push(&mut self, byte: u8);

    /// Writes a node's identifier.
    fn put_node(&mut self, node: NodeId) {
        self.put_u64(node.0);
    }

    /// Writes a number in groups of seven bits. Numbers from 2^63 on are written as the largest
    /// that fits.
    #[inline]
    fn put_varint(&mut self, number: u64) {
        let mut rest = number.min(u64::MAX >> 1);
        while rest >= 0x80 {
            self.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        self.push(rest as u8);
    }

    /// Writes a topic's key and a message's number.
    #[inline]
    fn put_position(&mut self, &(topic, next): &Position) {
        self.put_varint(topic.0);
        self.put_varint(next);
    }

    /// Writes a one-byte length and the text, which must already have been checked to fit.
    fn put_text(&mut self, text: &str) {
        self.put_u8(text.len() as u8);
        self.put_slice(text.as_bytes());
    }

    /// Writes a four-byte length and then the bytes.
    fn put_value(&mut self, bytes: &[u8]) {
        self.put_u32(bytes.len() as u32);
        self.put_slice(bytes);
    }

    /// Writes the address family, the IP address and the port.
    fn put_address(&mut self, address: SocketAddr) {
        match address.ip() {
            IpAddr::V4(ip) => {
                self.put_u8(4);
                self.put_slice(&ip.octets());
            }
            IpAddr::V6(ip) => {
                self.put_u8(6);
                self.put_slice(&ip.octets());
            }
        }
        self.put_u16(address.port());
    }

    /// Writes a four-byte count, and then each entry by calling `each`.
    fn put_list<T>(&mut self, list: &[T], mut each: impl FnMut(&mut Self, &T)) {
        self.put_u32(list.len() as u32);
        for item in list.iter() {
            each(self, item);
        }
    }
}

impl Put for Vec<u8> {
    #[inline]
    fn push(&mut self, byte: u8) {
        Vec::push(self, byte);
    }
}
