//! A source's control packets: NCFs, proofs that answer challenges, and SPMs, in that order.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::SourceConfig;
use super::heartbeat::Heartbeat;
use super::repairs::Repairs;
use crate::feedback::Advice;
use crate::packet::{Body, Extension, Nak, Options, Packet, Spm};

const MAX_CHALLENGES: usize = 4096;
/// This many challenges fit in a packet on the smallest MTU.
const NONCES_PER_PROOF: usize = 48;
/// Working out a source's health visits every member, so not every SPM carries it.
const HEALTH_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub(super) struct Control {
    pub(super) heartbeat: Heartbeat,
    /// The sequence number of the next SPM.
    pub(super) spm_sqn: u32,
    /// The advice in the last SPM.
    advised: Advice,
    /// The challenges that have yet to be answered.
    challenges: Vec<[u8; 8]>,
    /// The earliest time at which an SPM carries the source's health again.
    health_due: Instant,
    /// The last packet. It is kept so that its memory is used again.
    buffer: Vec<u8>,
}

/// What an SPM would say now.
pub(super) struct SpmContent<'a> {
    /// The packets that can be repaired.
    pub(super) window: Range<u64>,
    pub(super) advice: Advice,
    /// All options apart from the advice.
    pub(super) options: Options<'a>,
}

impl Control {
    pub(super) fn new(advice: Advice, now: Instant) -> Self {
        Self {
            heartbeat: Heartbeat::new(now),
            spm_sqn: 0,
            advised: advice,
            challenges: Vec::new(),
            health_due: now,
            buffer: Vec::new(),
        }
    }

    /// Queues the answer to a challenge. Proofs go just before an expedited SPM, which bounds their
    /// rate and follows them with the state of the stream.
    pub(super) fn on_challenge(&mut self, nonce: [u8; 8]) {
        if self.challenges.len() < MAX_CHALLENGES {
            self.challenges.push(nonce);
            self.heartbeat.expedite();
        }
    }

    /// Expedites an SPM if the members' advice has changed by much since the last one.
    pub(super) fn on_advice(&mut self, advice: Advice) {
        if is_outdated(self.advised, advice) {
            self.heartbeat.expedite();
        }
    }

    /// Whether the next packet is an SPM that should carry the source's health.
    pub(super) fn wants_health(&self, repairs: &Repairs, now: Instant) -> bool {
        now >= self.health_due && repairs.ncfs.is_empty() && self.challenges.is_empty()
    }

    /// Offers the next control packet to `send`, and returns how many bytes have gone.
    pub(super) fn transmit(
        &mut self,
        config: &SourceConfig,
        repairs: &mut Repairs,
        spm: SpmContent<'_>,
        now: Instant,
        send: impl FnOnce(&[u8]) -> usize,
    ) -> usize {
        let SourceConfig { tsi, port, address: source, group, .. } = *config;
        let proved = self.challenges.len().min(NONCES_PER_PROOF);
        let (body, options) = match repairs.ncfs.front().and_then(|list| list.split_first()) {
            Some((&first, nak_list)) => {
                let nak = Nak { sqn: u32::from_be_bytes(first), source, group };
                (Body::Ncf(nak), Options { nak_list, ..Options::default() })
            }
            None if proved > 0 => {
                (Body::Extension(Extension::Proof(&self.challenges[..proved])), Options::default())
            }
            None => {
                let trail = spm.window.start as u32;
                let lead = (spm.window.end - 1) as u32;
                let body = Body::Spm(Spm { sqn: self.spm_sqn, trail, lead, path: source });
                (body, Options { advice: Some(spm.advice), ..spm.options })
            }
        };
        self.buffer.clear();
        Packet { tsi, port, body, options }.put(&mut self.buffer);
        let sent = send(&self.buffer);
        if sent == 0 {
            return 0;
        }
        if !repairs.ncfs.is_empty() {
            repairs.ncfs.pop_front();
        } else if proved > 0 {
            self.challenges.drain(..proved);
        } else {
            self.on_spm_sent(&spm, now);
        }
        sent
    }

    fn on_spm_sent(&mut self, spm: &SpmContent<'_>, now: Instant) {
        self.spm_sqn = self.spm_sqn.wrapping_add(1);
        self.advised = spm.advice;
        self.heartbeat.sent(now);
        if spm.options.health.is_some() {
            self.health_due = now + HEALTH_INTERVAL;
        }
    }
}

/// Whether members that follow the `old` advice would be far off.
fn is_outdated(old: Advice, new: Advice) -> bool {
    let apart = |a: f64, b: f64| a.max(b) > 1.5 * a.min(b);
    let millis = |advice: Advice| advice.round_trip.as_secs_f64() * 1e3 + 0.5;
    old.is_small_group() != new.is_small_group()
        || old.wants_copies != new.wants_copies
        || (!new.is_small_group() && apart(old.members.into(), new.members.into()))
        || apart(millis(old), millis(new))
}
