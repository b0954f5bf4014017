//! What a message of two parts is as a datagram, in libzmq's two formats.

use std::io;
use std::net::SocketAddr;

use fanwire_zmtp::frame::{self, Framed, MAX_HEADER};

/// The most bytes of a datagram over IPv4.
pub(super) const MAX_DATAGRAM: usize = 65_507;
/// The most characters of an address with its port.
const MAX_ADDRESS: usize = 64;

#[derive(Debug, Clone, Copy)]
pub(super) enum Format {
    /// The first part is a group. A datagram has its length in one byte, the group and the body. A RADIO sends
    /// them all to this address.
    Grouped(Option<SocketAddr>),
    /// The first part is the other end's address as text, and a datagram has only the body.
    Bare,
}

/// A datagram that is about to be sent.
#[derive(Debug, Clone, Copy)]
pub(super) struct Datagram<'a> {
    pub(super) to: SocketAddr,
    group: Option<&'a [u8]>,
    body: &'a [u8],
}

impl Format {
    /// The most bytes that [`Self::put_message`] appends for a datagram.
    pub(super) fn most_framed(self, datagram: &[u8]) -> usize {
        let address = if let Self::Bare = self { MAX_ADDRESS } else { 0 };
        address + 2 + MAX_HEADER + datagram.len()
    }

    /// Appends the message that a datagram holds, as ZMTP frames. Returns whether it holds one.
    pub(super) fn put_message(self, from: SocketAddr, datagram: &[u8], out: &mut Vec<u8>) -> bool {
        if let Self::Bare = self {
            // libzmq ends the address with a NUL, and programs use it as a C string.
            frame::put_message(out, &[format!("{from}\0").as_bytes(), datagram]);
            return true;
        }
        let parts =
            datagram.split_first().and_then(|(&len, rest)| rest.split_at_checked(len.into()));
        parts.map(|(group, body)| frame::put_message(out, &[group, body])).is_some()
    }

    pub(super) fn datagram_of(self, message: Framed<'_>) -> io::Result<Datagram<'_>> {
        let invalid = |problem| io::Error::new(io::ErrorKind::InvalidInput, problem);
        let body =
            frame::take_frame(&mut &message.bytes[frame::encoded_len(message.first.len())..]);
        let body = body.map_or(&[][..], |frame| frame.body);
        let datagram = match self {
            Self::Grouped(to) => Datagram {
                to: to.ok_or_else(|| invalid("a dish does not send"))?,
                group: Some(message.first),
                body,
            },
            Self::Bare => {
                let to = str::from_utf8(message.first)
                    .ok()
                    .and_then(|text| text.trim_end_matches('\0').parse().ok());
                Datagram {
                    to: to.ok_or_else(|| invalid("a message's first part is not IP:PORT"))?,
                    group: None,
                    body,
                }
            }
        };
        if datagram.len() > MAX_DATAGRAM {
            return Err(invalid("a message does not fit into the 65,507 bytes of a datagram"));
        }
        Ok(datagram)
    }
}

impl Datagram<'_> {
    pub(super) fn len(&self) -> usize {
        self.group.map_or(0, |group| 1 + group.len()) + self.body.len()
    }

    pub(super) fn put(&self, out: &mut Vec<u8>) {
        if let Some(group) = self.group {
            out.push(group.len() as u8);
            out.extend_from_slice(group);
        }
        out.extend_from_slice(self.body);
    }
}
