//! The envelope around every discovery packet. It names the cluster and the sender, and encrypts
//! the packet if the cluster has a key.

use bytes::{Buf, BufMut};
use fanwire_core::Reason;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey};
use ring::digest::{SHA256, digest};
use ring::hkdf::{HKDF_SHA256, Prk, Salt};

use super::packet::Packet;
use crate::NodeId;
use crate::encoding::{Fields, Put};
use crate::protocol::VERSION;

const MAGIC: &[u8] = b"FW";
const SEALED: u8 = 0x80;
const HEADER: usize = 21;
/// The size of the sender and its counter, which end the header.
const ORIGIN: usize = 8 + COUNTER;
/// The size of the counter. At 5,000 packets a second it lasts over a thousand years.
const COUNTER: usize = 6;

#[derive(Debug)]
pub(super) struct Envelope {
    cluster: [u8; 4],
    keys: Option<Keys>,
    sender: NodeId,
    counter: u64,
}

/// Each node of each cluster has a key of its own, so that its counter is a safe nonce.
#[derive(Debug)]
struct Keys {
    /// The first seals, and all open.
    secrets: Vec<Prk>,
    cluster: String,
}

#[derive(Debug, PartialEq)]
pub(super) enum Refusal {
    Malformed,
    /// The packet is of another cluster, which is not an error.
    Foreign,
    /// The packet is of this cluster, but of this other version of the protocol.
    Version(u8),
    Key(Reason),
}

/// A sender's highest counters so far. Remembering several lets the packets of a burst overtake
/// each other.
#[derive(Debug, Default)]
pub(super) struct ReplayWindow([u64; 32]);

impl Envelope {
    pub(super) fn new(cluster: &str, secret: Option<&[u8; 32]>, sender: NodeId) -> Self {
        let hash = digest(&SHA256, cluster.as_bytes());
        let keys =
            |secret: &[u8; 32]| Keys { secrets: vec![extract(secret)], cluster: cluster.into() };
        Self {
            cluster: *hash.as_ref().first_chunk().expect("a hash has 32 bytes"),
            keys: secret.map(keys),
            sender,
            counter: 0,
        }
    }

    /// Replaces the secrets of a cluster that has a key. There must be at least one.
    pub(super) fn set_secrets<'a>(&mut self, secrets: impl Iterator<Item = &'a [u8; 32]>) {
        if let Some(keys) = &mut self.keys {
            keys.secrets = secrets.map(extract).collect();
        }
    }

    /// Wraps a packet in an envelope. Returns `None` once the counter is used up, since a nonce
    /// must never be used twice.
    pub(super) fn close(&mut self, packet: &Packet<'_>) -> Option<Vec<u8>> {
        self.counter = Some(self.counter + 1).filter(|next| next >> (8 * COUNTER) == 0)?;
        let mut out = Vec::with_capacity(128);
        out.put_slice(MAGIC);
        out.put_u8(VERSION | if self.keys.is_some() { SEALED } else { 0 });
        out.put_slice(&self.cluster);
        out.put_node(self.sender);
        out.put_uint(self.counter, COUNTER);
        packet.put(&mut out);
        if let Some(keys) = &self.keys {
            let (key, nonce) = keys.of(0, self.sender, self.counter);
            let (header, body) = out.split_at_mut(HEADER);
            let tag = key.seal_in_place_separate_tag(nonce, Aad::from(&*header), body).ok()?;
            out.put_slice(tag.as_ref());
        }
        Some(out)
    }

    /// Returns the node that a packet names as its sender, whatever its cluster. The name is not
    /// authenticated.
    pub(super) fn claimed_sender(bytes: &[u8]) -> Option<NodeId> {
        let header = bytes.get(..HEADER).filter(|header| header.starts_with(MAGIC))?;
        Fields(header.last_chunk::<ORIGIN>()?).node()
    }

    /// Checks and decrypts a packet. Returns its sender, its counter and its content.
    pub(super) fn open<'a>(
        &self,
        bytes: &'a mut [u8],
    ) -> Result<(NodeId, u64, Packet<'a>), Refusal> {
        let (header, body) = bytes.split_at_mut_checked(HEADER).ok_or(Refusal::Malformed)?;
        let &[version, ref rest @ ..] = header.strip_prefix(MAGIC).ok_or(Refusal::Malformed)?
        else {
            return Err(Refusal::Malformed);
        };
        let mut fields = Fields(rest.strip_prefix(&self.cluster).ok_or(Refusal::Foreign)?);
        if version & !SEALED != VERSION {
            return Err(Refusal::Version(version & !SEALED));
        }
        let sender = fields.node().ok_or(Refusal::Malformed)?;
        let counter = fields.0.get_uint(COUNTER);
        let body = match (&self.keys, version & SEALED != 0) {
            (None, false) => body,
            (None, true) => return Err(Refusal::Key(Reason::MissingKey)),
            (Some(_), false) => return Err(Refusal::Key(Reason::NotEncrypted)),
            (Some(keys), true) => {
                // A wrong key spoils the bytes that it is tried on.
                let sealed = if keys.secrets.len() > 1 { body.to_vec() } else { Vec::new() };
                let len = (0..keys.secrets.len()).find_map(|index| {
                    if index > 0 {
                        body.copy_from_slice(&sealed);
                    }
                    let (key, nonce) = keys.of(index, sender, counter);
                    key.open_in_place(nonce, Aad::from(&*header), body)
                        .ok()
                        .map(|plain| plain.len())
                });
                &mut body[..len.ok_or(Refusal::Key(Reason::WrongKey))?]
            }
        };
        Ok((sender, counter, Packet::parse(body).ok_or(Refusal::Malformed)?))
    }
}

impl Keys {
    fn of(&self, index: usize, sender: NodeId, counter: u64) -> (LessSafeKey, Nonce) {
        let info = [&sender.0.to_be_bytes(), self.cluster.as_bytes()];
        let mut nonce = [0; 12];
        let key =
            self.secrets[index].expand(&info, &CHACHA20_POLY1305).expect("HKDF can give 32 bytes");
        nonce[4..].copy_from_slice(&counter.to_be_bytes());
        (LessSafeKey::new(UnboundKey::from(key)), Nonce::assume_unique_for_key(nonce))
    }
}

fn extract(secret: &[u8; 32]) -> Prk {
    Salt::new(HKDF_SHA256, b"fanwire discovery 1").extract(secret)
}

impl ReplayWindow {
    /// Remembers a counter. Returns whether it is new.
    pub(super) fn admit(&mut self, counter: u64) -> bool {
        let Err(place @ 1..) = self.0.binary_search(&counter) else { return false };
        self.0.copy_within(1..place, 0);
        self.0[place - 1] = counter;
        true
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use super::*;
    use crate::discovery::{Change, Discovery, Record};

    /// Whether a node takes another for a member, if the answer to its hello comes after `delay`.
    fn meets(counter: u64, delay: Duration) -> bool {
        let address = ([10, 0, 0, 1], 7400).into();
        let now = Instant::now();
        let [mut asker, mut other] = [1, 2]
            .map(|id| Discovery::new("c", Some(&[1; 32]), NodeId(id), Record::default(), now));
        other.local.outbox.envelope.counter = counter;
        asker.local.greet(address);
        other.handle(&mut asker.poll_transmit().unwrap().1, address, now);
        asker.handle(&mut other.poll_transmit().unwrap().1, address, now + delay);
        asker.local.changes.iter().any(|change| matches!(change, Change::Present(_)))
    }

    #[test]
    fn a_node_still_speaks_after_four_billion_packets() {
        assert!(meets(u32::MAX.into(), Duration::ZERO));
    }

    #[test]
    fn a_recorded_answer_is_no_fresher_after_four_billion_milliseconds() {
        assert!(!meets(0, Duration::from_millis(1 << 32)));
    }
}
