//! What a source sends next: control packets, then urgent repairs, new data and spare repairs.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::{Source, SourceConfig, Transmit, progress, sizing};
use crate::age::Age;
use crate::feedback::Advice;
use crate::packet::{self, Body, Extension, Nak, Options, Packet, Spm};
use crate::seal::{self, Seal};

/// So many challenges fit a packet on the smallest MTU.
const NONCES_PER_PROOF: usize = 48;
/// Working out its health takes a walk over all members, so not every SPM has it.
const HEALTH_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Class {
    Urgent,
    Data,
    Spare,
}

/// The data packets that are next in line.
#[derive(Debug, Clone, Copy)]
struct Turn {
    class: Class,
    first: u64,
    /// The allowance to wait for, and the part of it that stays unspent.
    cost: usize,
    reserve: usize,
}

impl Source {
    /// Offers the most urgent packets to `send`, which returns how many bytes of them went: whole
    /// packets, perhaps none. Returns that number, or `None` if nothing is due.
    pub fn transmit(
        &mut self,
        now: Instant,
        send: impl FnOnce(Transmit<'_>) -> usize,
    ) -> Option<usize> {
        self.maintain(now);
        if now >= self.control_due() {
            return Some(self.transmit_control(now, send));
        }
        if !self.extras.is_empty() {
            return self.transmit_extra(now, send);
        }
        let (turn, allowance) = (self.turn()?, self.pacer.allowance(now));
        if allowance < turn.cost {
            if turn.class != Class::Spare {
                self.history.limited = Some(self.history.count);
            }
            return None;
        }
        let SourceConfig { packet_size: size, overhead, .. } = self.config;
        let most = ((allowance - turn.reserve) / (size + overhead)).max(1);
        let adjoining = |queue: &BTreeSet<u64>| {
            queue.iter().zip(turn.first..).take(most).take_while(|(sqn, next)| *sqn == next).count()
        };
        let most = match turn.class {
            Class::Urgent => adjoining(&self.repairs.urgent),
            Class::Data => most.min((self.sendable().end - turn.first) as usize),
            Class::Spare => adjoining(&self.repairs.spare),
        };
        let (trail, age) = (self.window.sent().start as u32, Age::new(now - self.started));
        let size = size.max(self.window.len_of(turn.first));
        let run = self.window.run(turn.first, most);
        for (packet, count) in run.chunks_mut(size).zip(self.history.count + 1..) {
            packet::finish_data(packet, turn.class != Class::Data, trail, age, count as u32);
        }
        let sent = offer(run, size, self.seal.as_mut(), &mut self.sealed, now, send);
        if sent > 0 && size > self.config.packet_size {
            // The whole packet is for libzmq's members, which know no fragments of ours.
            self.extras.extend(sizing::fragments(run, &self.config));
        }
        let count = sent.div_ceil(size);
        self.pacer.spend(sent + count * overhead);
        if count > 0 {
            self.last_activity = Some(now);
            self.history.record(count, self.roster.limits.pace, now);
            match turn.class {
                Class::Data => self.sent_data(count, now),
                class => self.sent_repairs(class, count, now),
            }
        }
        Some(sent)
    }

    /// Notes that the last transmit took until `now`, so that this does not pass for the network's delay.
    pub fn transmitted(&mut self, now: Instant) {
        self.history.finish(now);
    }

    /// When [`Self::transmit`] next has something to do.
    pub fn deadline(&self) -> Instant {
        let cost = self.extra_cost().or_else(|| self.turn().map(|turn| turn.cost));
        let data = cost.map(|cost| self.pacer.ready_at(cost));
        data.into_iter().chain(self.roster.deadline).fold(self.control_due(), Instant::min)
    }

    fn extra_cost(&self) -> Option<usize> {
        self.extras.front().map(|packet| packet.len() + self.config.overhead)
    }

    fn transmit_extra(
        &mut self,
        now: Instant,
        send: impl FnOnce(Transmit<'_>) -> usize,
    ) -> Option<usize> {
        let cost = self.extra_cost().filter(|&cost| cost <= self.pacer.allowance(now))?;
        let packet = self.extras.front()?;
        let sent = offer(packet, packet.len(), self.seal.as_mut(), &mut self.sealed, now, send);
        if sent > 0 {
            self.pacer.spend(cost);
            self.extras.pop_front();
        }
        Some(sent)
    }

    fn turn(&self) -> Option<Turn> {
        let one = |sqn| self.window.len_of(sqn) + self.config.overhead;
        let (sendable, half_burst) = (self.sendable(), self.pacer.burst() / 2);
        if let Some(&first) = self.repairs.urgent.first() {
            return Some(Turn { class: Class::Urgent, first, cost: one(first), reserve: 0 });
        }
        let cost = match (sendable.end - sendable.start) as usize {
            // Half a burst stays for data that may come at any moment.
            0 => {
                let (class, &first) = (Class::Spare, self.repairs.spare.first()?);
                return Some(Turn {
                    class,
                    first,
                    cost: half_burst + one(first),
                    reserve: half_burst,
                });
            }
            1 => one(sendable.start),
            // A timer and a system call for each packet would cost more than the packets.
            packets => (packets * self.config.packet_size).min(half_burst),
        };
        Some(Turn { class: Class::Data, first: sendable.start, cost, reserve: 0 })
    }

    fn sent_data(&mut self, count: usize, now: Instant) {
        self.window.mark_sent(count, now);
        self.stalled_since = None;
        self.expire(now);
        if self.window.waiting().is_empty() {
            self.packer.close();
        }
        if self.sendable().is_empty() {
            self.heartbeat.restart(now, self.config.spins)
        } else {
            self.heartbeat.postpone()
        }
    }

    fn sent_repairs(&mut self, class: Class, count: usize, now: Instant) {
        self.repaired += count as u64;
        let queue =
            if class == Class::Urgent { &mut self.repairs.urgent } else { &mut self.repairs.spare };
        for _ in 0..count {
            if let Some(slot) = queue.pop_first().and_then(|sqn| self.window.slot_mut(sqn)) {
                slot.repaired = Some(now);
            }
        }
    }

    /// Whether it waits to hear from its members.
    fn polls(&self) -> bool {
        self.finished || self.is_stalled() || self.roll_call.question().is_some()
    }

    fn control_due(&self) -> Instant {
        match self.repairs.ncfs.is_empty() {
            true => self.heartbeat.due(self.polls()),
            false => self.started,
        }
    }

    /// Proofs go with the SPM that they hurry, which bounds their pace and follows them with the
    /// state of the stream.
    fn transmit_control(
        &mut self,
        now: Instant,
        send: impl FnOnce(Transmit<'_>) -> usize,
    ) -> usize {
        let SourceConfig { tsi, port, address: source, group, .. } = self.config;
        let proved = self.challenges.len().min(NONCES_PER_PROOF);
        let health = (now >= self.health_due && self.repairs.ncfs.is_empty() && proved == 0)
            .then(|| self.health().to_bytes());
        let (body, options) = match self.repairs.ncfs.front().and_then(|list| list.split_first()) {
            Some((&first, nak_list)) => {
                let nak = Nak { sqn: u32::from_be_bytes(first), source, group };
                (Body::Ncf(nak), Options { nak_list, ..Options::default() })
            }
            None if proved > 0 => {
                (Body::Extension(Extension::Proof(&self.challenges[..proved])), Options::default())
            }
            None => (
                self.spm(),
                Options {
                    question: self.roll_call.question(),
                    health: health.as_ref(),
                    ..self.spm_options(now)
                },
            ),
        };
        self.control.clear();
        Packet { tsi, port, body, options }.put(&mut self.control);
        let sent = offer(
            &self.control,
            self.control.len(),
            self.seal.as_mut(),
            &mut self.sealed,
            now,
            send,
        );
        if sent == 0 || self.repairs.ncfs.pop_front().is_some() {
            return sent;
        }
        if self.challenges.drain(..proved).count() == 0 {
            (self.spm_sqn, self.advised) = (self.spm_sqn.wrapping_add(1), self.roster.advice);
            self.heartbeat.sent(now);
            self.health_due = health.map_or(self.health_due, |_| now + HEALTH_INTERVAL);
        }
        sent
    }

    fn spm(&self) -> Body<'static> {
        let (sent, path) = (self.window.sent(), self.config.address);
        Body::Spm(Spm {
            sqn: self.spm_sqn,
            trail: sent.start as u32,
            lead: (sent.end - 1) as u32,
            path,
        })
    }

    fn spm_options(&self, now: Instant) -> Options<'static> {
        Options {
            fin: self.finished && self.window.waiting().is_empty(),
            position: Some(progress!(self).position),
            age: Age::new(now - self.started),
            transmissions: self.history.count as u32,
            nak_port: self.config.nak_port,
            advice: Some(Advice { poll: self.polls(), ..self.roster.advice }),
            ..Options::default()
        }
    }
}

/// Offers a run to `send`, sealed if there is a key. Returns how many of its own bytes went.
fn offer(
    bytes: &[u8],
    segment: usize,
    seal: Option<&mut Seal<()>>,
    sealed: &mut Vec<u8>,
    now: Instant,
    send: impl FnOnce(Transmit<'_>) -> usize,
) -> usize {
    let Some(seal) = seal else { return send(Transmit { bytes, segment }) };
    sealed.clear();
    bytes.chunks(segment).for_each(|packet| seal.close(packet, now, sealed));
    let segment = segment + seal::OVERHEAD;
    let sent = send(Transmit { bytes: sealed, segment });
    sent - sent.div_ceil(segment) * seal::OVERHEAD
}
