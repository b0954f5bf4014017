//! The properties that peers exchange in READY (RFC 37, "Connection Metadata").

use std::net::SocketAddr;
use std::time::Duration;

use crate::command::split_short;
use crate::error::printable;
use crate::{ProtocolError, SocketType};

const SOCKET_TYPE: &str = "Socket-Type";
const IDENTITY: &str = "Identity";
/// A peer may not set these. Programs trust them to come from their own kernel and ZAP handler.
const LOCAL_ONLY: [&str; 2] = ["Peer-Address", "User-Id"];
const VERSION: &str = "X-Fanwire";
const HEARTBEAT: &str = "X-Fanwire-Heartbeat";
const CALLER: &str = "X-Fanwire-Caller";
const DROP_OLDEST: &str = "X-Fanwire-Drop-Oldest";
const LATEST: &str = "X-Fanwire-Latest";
const STALLED: &str = "X-Fanwire-Stalled";
const STALLED_BY: &str = "X-Fanwire-Stalled-By";

/// The version of Fanwire's extensions. Peers use the lower of their two versions.
const OUR_VERSION: u64 = 1;

/// No peer can make us send heartbeats faster than this.
const MIN_HEARTBEAT: Duration = Duration::from_millis(10);

/// What a socket says about itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Metadata {
    /// The socket's type.
    pub socket_type: SocketType,
    /// This is present if the socket understands Fanwire's commands.
    pub extension: Option<Extension>,
}

/// What a Fanwire socket asks of its peer.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Extension {
    /// How often the socket wants a heartbeat.
    pub heartbeat: Option<Duration>,
    /// How the peer should keep its messages from going stale in a receive queue.
    pub freshness: Option<Freshness>,
    /// A random id that is the same on each connection which one `connect` of a publisher makes.
    pub caller: Option<u64>,
    /// This is present if the socket is a publisher that cannot send.
    pub stall: Option<Stall>,
}

/// A blocking publisher waits for a subscriber that takes nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stall {
    /// How long it has waited.
    pub time: Duration,
    /// That subscriber, if it is connected by TCP.
    pub subscriber: Option<SocketAddr>,
}

/// A publisher's overflow policy, when it prefers new messages to old ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Freshness {
    /// Keep the newest messages that fit in this many bytes.
    DropOldest(u64),
    /// Keep the last message of each topic, in this many bytes.
    Latest(u64),
}

/// Names and values, as they go on the wire.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Properties(Vec<u8>);

impl Properties {
    /// Checks that the bytes follow the grammar of properties.
    pub fn parse(bytes: &[u8]) -> Result<Self, ProtocolError> {
        let mut rest = bytes;
        while !rest.is_empty() {
            take(&mut rest).ok_or(ProtocolError::Malformed("metadata"))?;
        }
        Ok(Self(bytes.to_vec()))
    }

    /// Parses a peer's properties, and leaves out those that a peer may not set.
    pub(crate) fn of_peer(mut bytes: &[u8]) -> Result<Self, ProtocolError> {
        let mut kept = Vec::new();
        while let before @ [_, ..] = bytes {
            let (name, _) = take(&mut bytes).ok_or(ProtocolError::Malformed("metadata"))?;
            if !LOCAL_ONLY.iter().any(|local| name.eq_ignore_ascii_case(local.as_bytes())) {
                kept.extend_from_slice(&before[..before.len() - bytes.len()]);
            }
        }
        Ok(Self(kept))
    }

    /// The properties as they go on the wire.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// Adds one property.
    pub fn push(&mut self, name: &str, value: &[u8]) {
        put_bytes(&mut self.0, name, value);
    }

    /// Adds all of `others`.
    pub fn append(&mut self, others: &Self) {
        self.0.extend_from_slice(&others.0);
    }

    /// Returns each name with its value, in order.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || take(&mut rest))
    }

    /// The routing id that a peer has announced, which is empty if it has none.
    pub fn identity(&self) -> &[u8] {
        let found = self.iter().find(|(name, _)| name.eq_ignore_ascii_case(IDENTITY.as_bytes()));
        found.map_or(&[], |(_, value)| value)
    }
}

impl Metadata {
    pub(crate) fn encode(&self, identity: &[u8]) -> Vec<u8> {
        let mut out = Vec::new();
        put(&mut out, SOCKET_TYPE, self.socket_type);
        if self.socket_type.has_identity() {
            put_bytes(&mut out, IDENTITY, identity);
        }
        let Some(extension) = self.extension else { return out };
        put(&mut out, VERSION, OUR_VERSION);
        if let Some(interval) = extension.heartbeat {
            put(&mut out, HEARTBEAT, interval.as_millis());
        }
        if let Some(caller) = extension.caller {
            put(&mut out, CALLER, caller);
        }
        if let Some(stall) = extension.stall {
            put(&mut out, STALLED, stall.time.as_millis());
            if let Some(subscriber) = stall.subscriber {
                put(&mut out, STALLED_BY, subscriber);
            }
        }
        match extension.freshness {
            Some(Freshness::DropOldest(bytes)) => put(&mut out, DROP_OLDEST, bytes),
            Some(Freshness::Latest(bytes)) => put(&mut out, LATEST, bytes),
            None => {}
        }
        out
    }

    /// Reads a peer's properties, and checks that it is one of the `partners` of a socket of type `ours`.
    pub(crate) fn parse(
        properties: &Properties,
        ours: SocketType,
        partners: &[SocketType],
    ) -> Result<Self, ProtocolError> {
        let mut theirs = None;
        let mut version = None;
        let mut extension = Extension::default();
        let mut stalled = None;
        let mut subscriber = None;
        for (name, value) in properties.iter() {
            let is = |wanted: &str| name.eq_ignore_ascii_case(wanted.as_bytes());
            let number = || str::from_utf8(value).ok()?.parse::<u64>().ok();
            if is(SOCKET_TYPE) {
                theirs = Some(value);
            } else if is(VERSION) {
                version = number().filter(|&version| version >= 1);
            } else if is(HEARTBEAT) {
                let millis = number().map(|millis| millis.min(u32::MAX.into()));
                extension.heartbeat = millis.map(|ms| Duration::from_millis(ms).max(MIN_HEARTBEAT));
            } else if is(CALLER) {
                extension.caller = number();
            } else if is(DROP_OLDEST) {
                extension.freshness = number().map(Freshness::DropOldest);
            } else if is(LATEST) {
                extension.freshness = number().map(Freshness::Latest);
            } else if is(STALLED) {
                stalled = number().map(Duration::from_millis);
            } else if is(STALLED_BY) {
                subscriber = str::from_utf8(value).ok().and_then(|text| text.parse().ok());
            }
        }
        extension.stall = stalled.map(|time| Stall { time, subscriber });
        let theirs = theirs.ok_or(ProtocolError::Malformed("READY: it has no Socket-Type"))?;
        let mismatch = || ProtocolError::SocketType { ours, theirs: printable(theirs) };
        let partner = partners.iter().find(|partner| partner.name().as_bytes() == theirs);
        Ok(Self {
            socket_type: *partner.ok_or_else(mismatch)?,
            extension: version.map(|_| extension),
        })
    }
}

/// Values are text, because libzmq hands them to programs as C strings.
fn put(out: &mut Vec<u8>, name: &str, value: impl ToString) {
    put_bytes(out, name, value.to_string().as_bytes());
}

fn put_bytes(out: &mut Vec<u8>, name: &str, value: &[u8]) {
    out.push(name.len() as u8);
    out.extend_from_slice(name.as_bytes());
    out.extend_from_slice(&(value.len() as u32).to_be_bytes());
    out.extend_from_slice(value);
}

fn take<'a>(bytes: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    let (name, rest) = split_short(bytes).filter(|(name, _)| !name.is_empty())?;
    let (size, rest) = rest.split_first_chunk()?;
    let (value, rest) = rest.split_at_checked(u32::from_be_bytes(*size) as usize)?;
    *bytes = rest;
    Some((name, value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_ignore_case_and_unknown_ones_are_skipped() {
        let mut bytes = Vec::new();
        put(&mut bytes, "Identity", "");
        put(&mut bytes, "SOCKET-type", "XSUB");
        let parsed =
            Metadata::parse(&Properties(bytes), SocketType::Pub, SocketType::Pub.partners());
        assert_eq!(parsed, Ok(Metadata { socket_type: SocketType::XSub, extension: None }));
    }

    #[test]
    fn a_later_version_is_accepted_and_its_heartbeat_is_bounded() {
        let mut bytes = Vec::new();
        put(&mut bytes, SOCKET_TYPE, "SUB");
        put(&mut bytes, VERSION, 7);
        put(&mut bytes, HEARTBEAT, 0);
        let extension =
            Metadata::parse(&Properties(bytes), SocketType::Pub, SocketType::Pub.partners())
                .unwrap()
                .extension
                .unwrap();
        assert_eq!(extension.heartbeat, Some(MIN_HEARTBEAT));
    }
}
