//! What is around every discovery packet: its cluster, its sender and, with a key, its encryption.

use bytes::BufMut;
use fanwire_socket::Reason;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey};
use ring::digest::{SHA256, digest};

use super::packet::Packet;
use crate::NodeId;
use crate::wire::{Fields, Put};

const MAGIC: &[u8] = b"FW";
const VERSION: u8 = 1;
const SEALED: u8 = 0x80;
const HEADER: usize = 19;
/// The sender and its counter end the header, and are the nonce.
const NONCE: usize = 12;

#[derive(Debug)]
pub(super) struct Envelope {
    cluster: [u8; 4],
    key: Option<LessSafeKey>,
    sender: NodeId,
    counter: u32,
}

#[derive(Debug, PartialEq)]
pub(super) enum Refusal {
    Malformed,
    /// It is of another cluster or version, which is no fault.
    Foreign,
    Key(Reason),
}

/// A sender's last counters, which lets the packets of a burst overtake each other.
#[derive(Debug, Default)]
pub(super) struct Recent([u32; 32]);

impl Envelope {
    pub(super) fn new(cluster: &str, secret: Option<&[u8; 32]>, sender: NodeId) -> Self {
        let hash = digest(&SHA256, cluster.as_bytes());
        let key = |secret: &[u8; 32]| UnboundKey::new(&CHACHA20_POLY1305, secret).ok();
        Self {
            cluster: *hash.as_ref().first_chunk().expect("a hash has 32 bytes"),
            key: secret.map(|secret| LessSafeKey::new(key(secret).expect("it has a key's length"))),
            sender,
            counter: 0,
        }
    }

    /// Returns nothing once the counter is used up, since a nonce must never come twice. That takes
    /// over ten years.
    pub(super) fn close(&mut self, packet: &Packet<'_>) -> Option<Vec<u8>> {
        self.counter = self.counter.checked_add(1)?;
        let mut out = Vec::with_capacity(128);
        out.put_slice(MAGIC);
        out.put_u8(VERSION | if self.key.is_some() { SEALED } else { 0 });
        out.put_slice(&self.cluster);
        out.put_node(self.sender);
        out.put_u32(self.counter);
        packet.put(&mut out);
        if let Some(key) = &self.key {
            let (header, body) = out.split_at_mut(HEADER);
            let tag =
                key.seal_in_place_separate_tag(nonce(header)?, Aad::from(&*header), body).ok()?;
            out.put_slice(tag.as_ref());
        }
        Some(out)
    }

    /// The node that claims to have sent a packet, of whichever cluster.
    pub(super) fn claimed_sender(bytes: &[u8]) -> Option<NodeId> {
        let header = bytes.get(..HEADER).filter(|header| header.starts_with(MAGIC))?;
        Fields(header.last_chunk::<NONCE>()?).node()
    }

    /// The sender, its counter and its packet.
    pub(super) fn open<'a>(
        &self,
        bytes: &'a mut [u8],
    ) -> Result<(NodeId, u32, Packet<'a>), Refusal> {
        let (header, body) = bytes.split_at_mut_checked(HEADER).ok_or(Refusal::Malformed)?;
        let &[version, ref rest @ ..] = header.strip_prefix(MAGIC).ok_or(Refusal::Malformed)?
        else {
            return Err(Refusal::Malformed);
        };
        let rest = rest.strip_prefix(&self.cluster).filter(|_| version & !SEALED == VERSION);
        let mut fields = Fields(rest.ok_or(Refusal::Foreign)?);
        let body = match (&self.key, version & SEALED != 0) {
            (None, false) => body,
            (None, true) => return Err(Refusal::Key(Reason::MissingKey)),
            (Some(_), false) => return Err(Refusal::Key(Reason::NotEncrypted)),
            (Some(key), true) => nonce(header)
                .and_then(|nonce| key.open_in_place(nonce, Aad::from(&*header), body).ok())
                .ok_or(Refusal::Key(Reason::WrongKey))?,
        };
        let mut parse = || Some((fields.node()?, fields.u32()?));
        let ((sender, counter), packet) =
            parse().zip(Packet::parse(body)).ok_or(Refusal::Malformed)?;
        Ok((sender, counter, packet))
    }
}

fn nonce(header: &[u8]) -> Option<Nonce> {
    header.last_chunk::<NONCE>().copied().map(Nonce::assume_unique_for_key)
}

impl Recent {
    /// Whether the counter is new.
    pub(super) fn admit(&mut self, counter: u32) -> bool {
        let Err(place @ 1..) = self.0.binary_search(&counter) else { return false };
        self.0.copy_within(1..place, 0);
        self.0[place - 1] = counter;
        true
    }
}
