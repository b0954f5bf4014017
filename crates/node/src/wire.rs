//! The fields of the node's protocols. Numbers are big-endian.

use std::net::{IpAddr, SocketAddr};

use bytes::BufMut;

use crate::NodeId;

/// A publisher's number for a topic. Registering the topic again gives it a new one.
pub(crate) type TopicId = u32;
/// A topic, and the number of its next message.
pub(crate) type Position = (TopicId, u64);

/// What is left of a packet or message.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Fields<'a>(pub(crate) &'a [u8]);

impl<'a> Fields<'a> {
    #[inline]
    pub(crate) fn bytes(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.bytes(N)?.try_into().ok()
    }

    pub(crate) fn u8(&mut self) -> Option<u8> {
        self.array().map(u8::from_be_bytes)
    }

    pub(crate) fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_be_bytes)
    }

    #[inline]
    pub(crate) fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_be_bytes)
    }

    pub(crate) fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_be_bytes)
    }

    pub(crate) fn node(&mut self) -> Option<NodeId> {
        self.u64().map(NodeId)
    }

    pub(crate) fn position(&mut self) -> Option<Position> {
        self.u32().zip(self.u64())
    }

    /// Up to 255 bytes after their length. It is safe to print.
    pub(crate) fn text(&mut self) -> Option<&'a str> {
        let len = self.u8()?;
        str::from_utf8(self.bytes(len.into())?).ok().filter(|text| is_printable(text))
    }

    /// Bytes after their length, which has four.
    #[inline]
    pub(crate) fn value(&mut self) -> Option<&'a [u8]> {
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

    /// A count of four bytes, and so many of what `each` reads.
    pub(crate) fn list<T>(
        &mut self,
        mut each: impl FnMut(&mut Self) -> Option<T>,
    ) -> Option<Vec<T>> {
        (0..self.u32()?).map(|_| each(self)).collect()
    }
}

pub(crate) fn is_printable(text: &str) -> bool {
    !text.contains(char::is_control)
}

/// The counterpart of [`Fields`].
pub(crate) trait Put: BufMut + Sized {
    fn put_node(&mut self, node: NodeId) {
        self.put_u64(node.0);
    }

    fn put_position(&mut self, &(topic, next): &Position) {
        self.put_u32(topic);
        self.put_u64(next);
    }

    /// The text has been checked where it came in.
    fn put_text(&mut self, text: &str) {
        self.put_u8(text.len() as u8);
        self.put_slice(text.as_bytes());
    }

    fn put_value(&mut self, bytes: &[u8]) {
        self.put_u32(bytes.len() as u32);
        self.put_slice(bytes);
    }

    fn put_address(&mut self, address: SocketAddr) {
        match address.ip() {
            IpAddr::V4(ip) => (self.put_u8(4), self.put_slice(&ip.octets())),
            IpAddr::V6(ip) => (self.put_u8(6), self.put_slice(&ip.octets())),
        };
        self.put_u16(address.port());
    }

    fn put_list<T>(&mut self, list: &[T], mut each: impl FnMut(&mut Self, &T)) {
        self.put_u32(list.len() as u32);
        list.iter().for_each(|item| each(self, item));
    }
}

impl<T: BufMut> Put for T {}
