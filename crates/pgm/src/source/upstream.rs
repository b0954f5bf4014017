//! What receivers send to a source: NAKs, reports, challenges and requests for an SPM.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use fanwire_zmtp::Gap;

use super::{Change, Heard, Source, progress, sizing};
use crate::packet::{Body, Extension, MAX_NAKS, Options, Packet, PacketError};
use crate::sequence;

/// A NAK that comes within a round trip of a repair has crossed it. This is the least assumed.
const REPAIR_HOLD_OFF: Duration = Duration::from_micros(300);
const SPINNING_HOLD_OFF: Duration = Duration::from_micros(20);
const MAX_CHALLENGES: usize = 4096;

/// Who has sent a datagram, and whether it came inside a copy at the endpoint's port.
#[derive(Debug, Clone, Copy)]
struct Way {
    from: IpAddr,
    is_copy: bool,
}

impl Source {
    /// Takes a datagram that came from a receiver at `now`.
    pub fn handle(
        &mut self,
        from: IpAddr,
        datagram: &[u8],
        now: Instant,
    ) -> Result<Heard, PacketError> {
        self.take(Way { from, is_copy: false }, datagram, now)
    }

    fn take(&mut self, way: Way, datagram: &[u8], now: Instant) -> Result<Heard, PacketError> {
        let packet = Packet::parse(datagram)?.filter(|packet| packet.port == self.config.port);
        let Some(packet) = packet else { return Ok(Heard::Handled) };
        let (tsi, ours) = (packet.tsi, packet.tsi == self.config.tsi);
        match (packet.body, &mut self.seal) {
            (Body::Nak(nak), _) if !ours => {
                return Ok(Heard::Neighbour { tsi, group: Some(nak.group) });
            }
            (Body::Spmr, _) if !ours => return Ok(Heard::Neighbour { tsi, group: None }),
            (Body::Extension(Extension::Copy(_)), _) if !ours => {
                return Ok(Heard::FanwireNeighbour(tsi));
            }
            (Body::Extension(Extension::Copy(inner)), _) if !way.is_copy => {
                self.take(Way { is_copy: true, ..way }, inner, now)?;
            }
            (Body::Extension(Extension::Sealed), Some(seal)) => {
                let mut plain = std::mem::take(&mut self.sealed);
                let opened = seal.open(datagram, now, &mut plain).map(|opened| opened.is_some());
                let outcome = opened.and_then(|opened| {
                    let packet = if opened { Packet::parse(&plain)? } else { None };
                    packet.into_iter().for_each(|packet| self.obey(way, &packet, now));
                    Ok(Heard::Handled)
                });
                self.sealed = plain;
                return outcome;
            }
            (_, Some(_)) if ours => return Err(PacketError::NotEncrypted),
            _ => self.obey(way, &packet, now),
        }
        Ok(Heard::Handled)
    }

    fn obey(&mut self, way: Way, packet: &Packet<'_>, now: Instant) {
        match packet.body {
            _ if packet.tsi != self.config.tsi => {}
            Body::Nak(nak) if nak.group == self.config.group => {
                self.handle_nak(way, nak.sqn, &packet.options, now)
            }
            Body::Spmr => self.heartbeat.hurry(),
            Body::Polr => _ = self.handle_report(way, &packet.options, now),
            Body::Extension(Extension::Challenge(nonce))
                if self.seal.is_some() && self.challenges.len() < MAX_CHALLENGES =>
            {
                self.challenges.push(nonce);
                self.heartbeat.hurry();
            }
            _ => {}
        }
    }

    /// Returns whether the packet has been dealt with already, as an original or as a copy.
    fn handle_report(&mut self, way: Way, options: &Options<'_>, now: Instant) -> bool {
        let Some(report) = options.report else { return false };
        let last = self.roster.member(report.member).map(|member| member.report.serial);
        let is_new = last.is_none_or(|last| sequence::is_after(report.serial, last));
        if self.roster.hear(way.from, report, options.interest, progress!(self), now) {
            self.heartbeat.hurry();
        }
        if let Some(member) = self.roster.member(report.member) {
            member.note_way(way.is_copy, is_new);
        }
        if self.roster.demand.take_return() {
            self.skip(Gap::Unknown, now);
        }
        last == Some(report.serial) || (way.is_copy && !is_new)
    }

    /// Lowers the packet size if a member has found that necessary, or probes for that if repairs of the
    /// packet that it asks for keep failing.
    fn check_size(&mut self, id: u64, sqn: u64, largest: Option<u16>, now: Instant) {
        let (stream, smallest) = (progress!(self), sizing::smallest_size(&self.config));
        let Some(member) = self.roster.member(id) else { return };
        let size = largest.map(|size| usize::from(size).max(smallest));
        if let Some(size) = size.filter(|&size| size < self.config.packet_size) {
            let change = Change::SmallerPackets(member.stats(stream), size + self.config.overhead);
            self.roster.changes.push_back(change);
            return self.shrink_packets(size);
        }
        if sqn == member.have
            && let Some(repaired) = self.window.slot(sqn).and_then(|slot| slot.repaired)
            && member.failed_repairs.note(sqn, repaired)
            && self.window.len_of(sqn) > smallest
            && self.extras.is_empty()
        {
            self.extras.extend(self.prober.probes(&self.config, now));
        }
    }

    fn handle_nak(&mut self, way: Way, first: u32, options: &Options<'_>, now: Instant) {
        if self.handle_report(way, options, now) {
            return;
        }
        self.expire(now);
        let sent = self.window.sent();
        if let Some(report) = options.report {
            self.check_size(report.member, sequence::expand(first, sent.end), options.largest, now);
        }
        let list = options.nak_list.iter().copied().map(u32::from_be_bytes);
        let list = [first].into_iter().chain(list).take(MAX_NAKS);
        let asked = list.map(|wire| sequence::expand(wire, sent.end));
        let count = asked.clone().count() as u64;
        self.naks += count;
        if asked.clone().any(|sqn| !sent.contains(&sqn)) {
            // An SPM shows the receiver that it is waiting in vain.
            self.heartbeat.hurry();
        }
        let asked = asked.filter(|sqn| sent.contains(sqn));

        // In a small group of Fanwire members nobody holds back, so an NCF would only be a delay.
        let confirm = options.report.is_none() || !self.roster.advice.is_small_group();
        let awaited = match options.report {
            None if self.roster.follows_stock() => 0,
            _ => self.roster.limits.awaited,
        };
        let (mut credit, round_trip) = match options.report {
            Some(report) => self.roster.member(report.member).map_or((None, None), |member| {
                member.naks += count;
                (Some(&mut member.credit), member.round_trip.map(|round_trip| round_trip.latest))
            }),
            None => {
                for sqn in asked.clone() {
                    if self
                        .window
                        .slot_mut(sqn)
                        .is_some_and(|slot| !std::mem::replace(&mut slot.claimed, true))
                    {
                        self.roster.stock.count_loss(sqn);
                    }
                }
                (self.roster.stock.hear(way.from, sent.end, now), None)
            }
        };
        let least = if self.config.spins && round_trip.is_some() {
            SPINNING_HOLD_OFF
        } else {
            REPAIR_HOLD_OFF
        };
        let hold_off = round_trip.unwrap_or_default().max(least);
        for sqn in asked {
            let repaired = self.window.slot(sqn).and_then(|slot| slot.repaired);
            if repaired.is_some_and(|repaired| now < repaired + hold_off) {
                continue;
            }
            if confirm && !self.repairs.is_owed(sqn) {
                self.repairs.confirm(sqn);
            }
            self.repairs.request(sqn, || {
                (repaired.is_none() && sqn >= awaited)
                    || credit.as_mut().is_some_and(|credit| credit.spend(sent.end))
            });
        }
    }
}
