//! Admits the sources of an encrypted group. A source is believed only once it has answered a
//! challenge.
//!
//! A recording has a valid key and rising counters too. Only a live source can echo a fresh nonce,
//! and that needs no agreement of clocks.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use super::{ReceiverConfig, Shared, Sink};
use crate::packet::{Body, Data, Extension, Packet, PacketError, Tsi};
use crate::seal::{Salt, Seal, Secret};

const FIRST_RETRY: Duration = Duration::from_millis(2);
const LAST_RETRY: Duration = Duration::from_millis(256);
/// If a source has not answered after this long, its packets count as refused.
const PROOF_TIMEOUT: Duration = Duration::from_secs(1);
/// A source that has been silent for this long is no longer challenged.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(2);
/// Besides the sources' packets, those of this many other members can be opened.
const MAX_NEIGHBOURS: usize = 4096;

#[derive(Debug)]
pub(super) struct Admission {
    /// The seal's note on a proven source is the source's address. All of its packets count as coming
    /// from there, so that a copy from elsewhere cannot pass for a second source.
    pub(super) seal: Seal<Option<SocketAddr>>,
    candidates: BTreeMap<Salt, Candidate>,
    max_candidates: usize,
    plain: Vec<u8>,
}

#[derive(Debug)]
struct Candidate {
    from: SocketAddr,
    tsi: Tsi,
    nonce: [u8; 8],
    /// The packet at which to join the stream, and the source's clock in it. Later packets can be
    /// repaired.
    first: Vec<u8>,
    clock: Duration,
    /// The packets that have been dropped for want of a proof, and not yet reported as refused.
    unaccounted: u64,
    began: Instant,
    heard: Instant,
    due: Instant,
    pause: Duration,
}

impl Admission {
    pub(super) fn new(secret: Secret, config: &ReceiverConfig, now: Instant) -> Self {
        let group = (config.group, config.port).into();
        let senders = config.max_sources + MAX_NEIGHBOURS;
        Self {
            seal: Seal::new(secret, group, senders, now),
            candidates: BTreeMap::new(),
            max_candidates: config.max_sources,
            plain: Vec::new(),
        }
    }

    /// Opens a datagram. Returns the packet to act on, if there is one, with its sender.
    pub(super) fn open(
        &mut self,
        from: SocketAddr,
        datagram: &[u8],
        rng: &mut fastrand::Rng,
        now: Instant,
    ) -> Result<Option<(SocketAddr, &[u8])>, PacketError> {
        let remembered = now.saturating_duration_since(self.seal.remembers_since);
        let Some(mut opened) = self.seal.open(datagram, now, &mut self.plain)? else {
            return Ok(None);
        };
        if let Some(source) = *opened.note() {
            return Ok(Some((source, &self.plain)));
        }
        let Some(packet) = Packet::parse(&self.plain)? else { return Ok(None) };
        let room = self.candidates.len() < self.max_candidates;
        match (packet.body, self.candidates.get_mut(&opened.salt)) {
            // A member's packets name a place in a proven stream, where a repeat changes nothing.
            (Body::Extension(Extension::PeerNak { .. } | Extension::PeerRepair { .. }), _) => {
                return Ok(Some((from, &self.plain)));
            }
            (Body::Extension(Extension::Proof(nonces)), Some(candidate))
                if nonces.contains(&candidate.nonce) =>
            {
                *opened.note() = Some(from);
                opened.refuse_older();
                let fresh = opened.clock.saturating_sub(candidate.clock) <= remembered;
                self.plain = std::mem::take(&mut candidate.first);
                self.candidates.remove(&opened.salt);
                return Ok(fresh.then_some((from, &self.plain)));
            }
            (_, Some(candidate)) => {
                candidate.from = from;
                candidate.heard = now;
                candidate.unaccounted += 1;
            }
            (Body::Spm(_) | Body::Data(Data { repair: false, .. }), None) if room => {
                let candidate = Candidate {
                    from,
                    tsi: packet.tsi,
                    nonce: rng.u64(..).to_be_bytes(),
                    first: self.plain.clone(),
                    clock: opened.clock,
                    unaccounted: 1,
                    began: now,
                    heard: now,
                    due: now,
                    pause: FIRST_RETRY,
                };
                self.candidates.insert(opened.salt, candidate);
            }
            (Body::Spm(_) | Body::Data(_), None) if !room => {
                return Err(PacketError::TooManySources);
            }
            _ => {}
        }
        Ok(None)
    }

    /// Sends the challenges that are due, and reports the sources that leave them unanswered.
    pub(super) fn poll(&mut self, shared: &mut Shared, now: Instant, sink: &mut impl Sink) {
        self.candidates.retain(|_, candidate| {
            if now < candidate.due {
                return true;
            }
            if now >= candidate.began + PROOF_TIMEOUT && candidate.unaccounted > 0 {
                let count = std::mem::take(&mut candidate.unaccounted);
                sink.refused(candidate.from.ip(), PacketError::Unproven, count);
            }
            let challenge = Body::Extension(Extension::Challenge(candidate.nonce));
            let challenge = Packet::plain(candidate.tsi, shared.config.port, challenge).to_bytes();
            if candidate.pause > FIRST_RETRY {
                shared.copy(candidate.from, candidate.tsi, &challenge);
            }
            shared.outbox.push((candidate.from, challenge));
            // The nonce is random, and spreads the retries of a large group.
            candidate.due =
                now + candidate.pause + candidate.pause * candidate.nonce[0].into() / 256;
            candidate.pause = (candidate.pause * 2).min(LAST_RETRY);
            now < candidate.heard + SILENCE_TIMEOUT
        });
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.candidates.values().map(|candidate| candidate.due).min()
    }
}
