//! The commands of RFC 37, and Fanwire's own. Those are sent only to peers that have announced them.

use std::time::Duration;

use crate::frame::{self, COMMAND, Header};
use crate::{Gap, ProtocolError};

/// libzmq echoes no more of a PING's context than this, and neither do we.
const MAX_CONTEXT: usize = 16;

/// The body of a command frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Command<'a> {
    /// Refuses the connection, with a reason.
    Error(&'a [u8]),
    /// Asks for messages that start with a prefix.
    Subscribe(&'a [u8]),
    /// Withdraws a prefix.
    Cancel(&'a [u8]),
    /// A DISH asks for the messages of a group (RFC 48).
    Join(&'a [u8]),
    /// A DISH withdraws a group.
    Leave(&'a [u8]),
    /// Asks for a PONG.
    Ping {
        /// How long a silence after this command means that the sender is dead.
        ttl: Option<Duration>,
        /// What the PONG must echo.
        context: &'a [u8],
    },
    /// Answers a PING.
    Pong(&'a [u8]),
    /// Fanwire: messages are missing at this place in the stream.
    Gap(Gap),
    /// Fanwire: a sign of life that needs no answer.
    Beat {
        /// How many of this connection's messages the sender's receive queue has dropped so far.
        dropped: u64,
    },
    /// Fanwire: a forwarder is about to subscribe, and may have cancelled the same before.
    Renew {
        /// How many of this connection's messages the forwarder has passed on or dropped so far.
        read: u64,
        /// The prefix that the forwarder will subscribe to.
        prefix: &'a [u8],
    },
    /// Fanwire: a proof for each of the cluster's keys that the sender holds now.
    Keys(&'a [u8]),
    /// Fanwire: the stream is complete, and the connection is about to close.
    Bye,
    /// A command that this version does not know, and skips.
    Unknown,
}

impl<'a> Command<'a> {
    /// Reads the body of a command frame.
    pub fn parse(body: &'a [u8]) -> Result<Self, ProtocolError> {
        let malformed = ProtocolError::Malformed;
        let (name, data) = split_short(body).ok_or(malformed("command name"))?;
        Ok(match name {
            b"ERROR" => Self::Error(split_short(data).ok_or(malformed("ERROR"))?.0),
            b"SUBSCRIBE" => Self::Subscribe(data),
            b"CANCEL" => Self::Cancel(data),
            b"JOIN" => Self::Join(data),
            b"LEAVE" => Self::Leave(data),
            b"PING" => parse_ping(data).ok_or(malformed("PING"))?,
            b"PONG" => Self::Pong(data),
            b"FWGAP" => Self::Gap(parse_gap(data).ok_or(malformed("FWGAP"))?),
            b"FWBEAT" => Self::Beat { dropped: number(data).ok_or(malformed("FWBEAT"))? },
            b"FWRENEW" => {
                let (read, prefix) = data.split_first_chunk().ok_or(malformed("FWRENEW"))?;
                Self::Renew { read: u64::from_be_bytes(*read), prefix }
            }
            b"FWKEYS" => Self::Keys(data),
            b"FWBYE" => Self::Bye,
            _ => Self::Unknown,
        })
    }

    /// Reads a subscription in ZMTP 3.0's form: a message of one part that starts with 1 or 0.
    pub fn from_message(message: frame::Framed<'a>) -> Option<Self> {
        match message.first {
            _ if message.multipart => None,
            [1, prefix @ ..] => Some(Self::Subscribe(prefix)),
            [0, prefix @ ..] => Some(Self::Cancel(prefix)),
            _ => None,
        }
    }

    /// Appends a subscription or a cancellation in ZMTP 3.0's form.
    pub fn put_as_message(out: &mut Vec<u8>, subscribe: bool, prefix: &[u8]) {
        out.extend_from_slice(Header::new(0, prefix.len() + 1).as_bytes());
        out.push(u8::from(subscribe));
        out.extend_from_slice(prefix);
    }

    /// Appends the command as a frame.
    pub fn put(&self, out: &mut Vec<u8>) {
        match *self {
            Self::Error(reason) => {
                let reason = &reason[..reason.len().min(255)];
                put(out, "ERROR", &[reason.len() as u8], reason);
            }
            Self::Subscribe(prefix) => put(out, "SUBSCRIBE", &[], prefix),
            Self::Cancel(prefix) => put(out, "CANCEL", &[], prefix),
            Self::Join(group) => put(out, "JOIN", &[], group),
            Self::Leave(group) => put(out, "LEAVE", &[], group),
            Self::Ping { ttl, context } => {
                let tenths = ttl.map_or(0, |ttl| ttl.as_millis() / 100);
                put(out, "PING", &u16::try_from(tenths).unwrap_or(u16::MAX).to_be_bytes(), context);
            }
            Self::Pong(context) => put(out, "PONG", &[], context),
            Self::Gap(Gap::Exact(count)) => put(out, "FWGAP", &[0], &count.to_be_bytes()),
            Self::Gap(Gap::AtMost(count)) => put(out, "FWGAP", &[1], &count.to_be_bytes()),
            Self::Gap(Gap::Unknown) => put(out, "FWGAP", &[2], &[0; 8]),
            Self::Gap(Gap::Resubscribed) => put(out, "FWGAP", &[3], &[0; 8]),
            Self::Beat { dropped } => put(out, "FWBEAT", &[], &dropped.to_be_bytes()),
            Self::Renew { read, prefix } => put(out, "FWRENEW", &read.to_be_bytes(), prefix),
            Self::Keys(proofs) => put(out, "FWKEYS", &[], proofs),
            Self::Bye => put(out, "FWBYE", &[], &[]),
            Self::Unknown => {}
        }
    }
}

pub(crate) fn put(out: &mut Vec<u8>, name: &str, head: &[u8], tail: &[u8]) {
    let size = 1 + name.len() + head.len() + tail.len();
    out.extend_from_slice(Header::new(COMMAND, size).as_bytes());
    out.push(name.len() as u8);
    for piece in [name.as_bytes(), head, tail] {
        out.extend_from_slice(piece);
    }
}

/// Splits off a string that a one-byte size precedes.
pub(crate) fn split_short(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (&size, rest) = bytes.split_first()?;
    rest.split_at_checked(usize::from(size))
}

/// Reads a 64-bit number. Any bytes after it are left for later versions.
fn number(data: &[u8]) -> Option<u64> {
    data.first_chunk().copied().map(u64::from_be_bytes)
}

fn parse_ping(data: &[u8]) -> Option<Command<'_>> {
    let (ttl, context) = data.split_first_chunk()?;
    let tenths = u64::from(u16::from_be_bytes(*ttl));
    Some(Command::Ping {
        ttl: (tenths > 0).then(|| Duration::from_millis(tenths * 100)),
        context: &context[..context.len().min(MAX_CONTEXT)],
    })
}

fn parse_gap(data: &[u8]) -> Option<Gap> {
    let (kind, count) = data.split_first()?;
    let count = number(count)?;
    Some(match kind {
        0 => Gap::Exact(count),
        1 => Gap::AtMost(count),
        3 => Gap::Resubscribed,
        _ => Gap::Unknown,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_survive_the_wire() {
        for command in [
            Command::Error(b"no"),
            Command::Subscribe(&[b'x'; 300]),
            Command::Cancel(b""),
            Command::Renew { read: 7, prefix: b"a" },
            Command::Ping { ttl: Some(Duration::from_millis(1500)), context: b"abc" },
            Command::Pong(b"abc"),
            Command::Gap(Gap::Exact(7)),
            Command::Gap(Gap::AtMost(u64::MAX)),
            Command::Gap(Gap::Unknown),
            Command::Gap(Gap::Resubscribed),
            Command::Beat { dropped: 9 },
            Command::Keys(&[7; 64]),
            Command::Bye,
        ] {
            let mut bytes = Vec::new();
            command.put(&mut bytes);
            let frame = frame::take_frame(&mut &bytes[..]).unwrap();
            assert_eq!(Command::parse(frame.body), Ok(command));
        }
    }

    #[test]
    fn subscribe_has_the_bytes_of_the_rfc() {
        let mut bytes = Vec::new();
        Command::Subscribe(b"A").put(&mut bytes);
        assert_eq!(bytes, b"\x04\x0b\x09SUBSCRIBEA");
    }

    #[test]
    fn short_commands_are_malformed() {
        for body in [&b""[..], b"\x05PIN", b"\x04PING\x00", b"\x05FWGAP\x00\x01", b"\x05ERROR\x09x"]
        {
            assert!(matches!(Command::parse(body), Err(ProtocolError::Malformed(_))));
        }
    }
}
