//! Where a message has come from.

use std::fmt;
use std::os::fd::RawFd;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use fanwire_zmtp::Properties;

/// The name under which a `Router` or a `StreamSocket` knows a peer.
/// Cloning it is cheap.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RoutingId(pub(crate) Bytes);

impl AsRef<[u8]> for RoutingId {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Debug for RoutingId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What all messages of one connection have in common.
#[derive(Debug, Default)]
pub struct Origin {
    /// The identifier of its pipe, which outlasts a reconnect.
    pub pipe: u64,
    /// Its name at a socket that addresses its peers.
    pub routing_id: RoutingId,
    /// Its descriptor, unless it is in memory.
    pub descriptor: Option<RawFd>,
    /// Whether the peer is a PUB or an XPUB.
    pub publishes: bool,
    /// Each name, and its value with a NUL after it.
    properties: Vec<(Vec<u8>, Vec<u8>)>,
    discarded: AtomicBool,
}

impl Origin {
    pub(crate) fn new(properties: &Properties, descriptor: Option<RawFd>) -> Self {
        let properties =
            properties.iter().map(|(name, value)| (name.into(), [value, &[0]].concat())).collect();
        Self { properties, descriptor, ..Self::default() }
    }

    /// Whether the program has disconnected, and wants no more of these messages.
    pub fn is_discarded(&self) -> bool {
        self.discarded.load(Ordering::Relaxed)
    }

    pub(crate) fn discard(&self) {
        self.discarded.store(true, Ordering::Relaxed);
    }

    /// The first value of that name, with a NUL after it.
    pub fn property(&self, name: &[u8]) -> Option<&[u8]> {
        self.properties.iter().find(|(known, _)| known == name).map(|(_, value)| &value[..])
    }
}
