//! Reads a group's packets without taking part. It sends no NAKs, and does not put packets in order.

mod heads;

use std::net::SocketAddr;
use std::time::Instant;

use crate::packet::{Body, Extension, Packet};
use crate::seal::{Seal, Secret};
use crate::{Health, PacketError, Tsi};
pub use heads::Heads;

/// The sealed packets of this many senders can be opened at once.
const MAX_SENDERS: usize = 4096;

/// Opens the packets of one group.
///
/// It challenges nobody, so it cannot tell a recording of an encrypted stream from a live one.
#[derive(Debug)]
pub struct Overhearer {
    port: u16,
    seal: Option<Seal<()>>,
    plain: Vec<u8>,
}

/// A packet from a source.
#[derive(Debug, Clone, Copy)]
pub struct Overheard<'a> {
    /// The source's stream.
    pub tsi: Tsi,
    /// Whether the source is Fanwire.
    pub fanwire: bool,
    /// What the packet says.
    pub content: Content<'a>,
}

/// What a source's packet says.
#[derive(Debug, Clone, Copy)]
pub enum Content<'a> {
    /// An SPM.
    Heartbeat {
        /// The number of the next data packet.
        next: u32,
        /// The stream has ended.
        finished: bool,
        /// How many Fanwire subscribers report to it.
        members: Option<u32>,
        /// The source sends only what those subscribers want.
        on_demand: bool,
        /// The source's state, if this SPM carries it.
        health: Option<Health>,
    },
    /// Data, sent for the first time.
    Data {
        /// Its sequence number.
        number: u32,
        /// Its payload, for [`Heads`].
        payload: &'a [u8],
    },
    /// Data, sent again.
    Repair,
}

impl Overhearer {
    /// Creates a listener. With a secret, it accepts only encrypted packets.
    pub fn new(group: SocketAddr, secret: Option<Secret>, now: Instant) -> Self {
        let seal = secret.map(|secret| Seal::new(secret, group, MAX_SENDERS, now));
        Self { port: group.port(), seal, plain: Vec::new() }
    }

    /// Reads a datagram. Returns `None` for a valid one that is neither an SPM nor data for this port.
    pub fn read<'a>(
        &'a mut self,
        datagram: &'a [u8],
        now: Instant,
    ) -> Result<Option<Overheard<'a>>, PacketError> {
        let bytes = match &mut self.seal {
            None => datagram,
            Some(seal) => match seal.open(datagram, now, &mut self.plain)? {
                Some(_) => &self.plain,
                None => return Ok(None),
            },
        };
        let packet = Packet::parse(bytes)?.filter(|packet| packet.port == self.port);
        let Some(Packet { tsi, body, options, .. }) = packet else { return Ok(None) };
        let content = match body {
            Body::Spm(spm) => Content::Heartbeat {
                next: spm.lead.wrapping_add(1),
                finished: options.fin,
                members: options.advice.map(|advice| advice.members),
                on_demand: options.advice.is_some_and(|advice| advice.on_demand),
                health: options.health.map(Health::from_bytes),
            },
            Body::Data(data) if data.repair => Content::Repair,
            Body::Data(data) => Content::Data { number: data.sqn, payload: data.tsdu },
            Body::Extension(Extension::Sealed) => return Err(PacketError::Encrypted),
            _ => return Ok(None),
        };
        Ok(Some(Overheard { tsi, fanwire: options.position.is_some(), content }))
    }
}
