//! Encrypts what a source sends and opens what it receives, if the group has a key.

use std::net::SocketAddr;
use std::time::Instant;

use super::Transmit;
use super::receivers::MAX_MEMBERS;
use crate::packet::PacketError;
use crate::seal::{self, Seal, Secret};

#[derive(Debug)]
pub(super) struct Sealer {
    seal: Option<Seal<()>>,
    /// The sealed packets of the last run. It is kept so that its memory is used again.
    buffer: Vec<u8>,
}

impl Sealer {
    pub(super) fn new(secret: Option<Secret>, group: SocketAddr, now: Instant) -> Self {
        let seal = secret.map(|secret| Seal::new(secret, group, MAX_MEMBERS, now));
        Self { seal, buffer: Vec::new() }
    }

    pub(super) fn set_keys<'a>(&mut self, keys: impl Iterator<Item = &'a [u8; 32]>) {
        if let Some(seal) = &mut self.seal {
            seal.set_keys(keys);
        }
    }

    pub(super) fn has_key(&self) -> bool {
        self.seal.is_some()
    }

    /// The bytes that sealing adds to each packet.
    pub(super) fn overhead(&self) -> usize {
        if self.has_key() { seal::OVERHEAD } else { 0 }
    }

    /// Offers a run of packets to `send`, sealed if there is a key. Returns how many bytes of the
    /// unsealed run have gone.
    pub(super) fn offer(
        &mut self,
        bytes: &[u8],
        segment: usize,
        now: Instant,
        send: impl FnOnce(Transmit<'_>) -> usize,
    ) -> usize {
        let Some(seal) = &mut self.seal else { return send(Transmit { bytes, segment }) };
        self.buffer.clear();
        for packet in bytes.chunks(segment) {
            seal.close(packet, now, &mut self.buffer);
        }
        let segment = segment + seal::OVERHEAD;
        let sent = send(Transmit { bytes: &self.buffer, segment });
        sent - sent.div_ceil(segment) * seal::OVERHEAD
    }

    /// Decrypts a datagram into `plain`. Returns false if it is not meant for us, or if there is no key.
    pub(super) fn open(
        &mut self,
        datagram: &[u8],
        now: Instant,
        plain: &mut Vec<u8>,
    ) -> Result<bool, PacketError> {
        let Some(seal) = &mut self.seal else { return Ok(false) };
        Ok(seal.open(datagram, now, plain)?.is_some())
    }
}
