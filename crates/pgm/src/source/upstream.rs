//! What receivers send to a source: NAKs, reports, challenges and requests for an SPM.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use fanwire_zmtp::Gap;

use super::{Heard, Source, progress};
use crate::packet::{Body, Extension, MAX_NAKS, Options, Packet, PacketError};
use crate::sequence;

/// A NAK that comes within a round trip of a repair has crossed it. This is the least assumed.
const REPAIR_HOLD_OFF: Duration = Duration::from_micros(300);
const SPINNING_HOLD_OFF: Duration = Duration::from_micros(20);
const MAX_CHALLENGES: usize = 4096;

impl Source {
    /// Takes a datagram that came from a receiver at `now`.
    pub fn handle(
        &mut self,
        from: IpAddr,
        datagram: &[u8],
        now: Instant,
    ) -> Result<Heard, PacketError> {
        let packet = Packet::parse(datagram)?.filter(|packet| packet.port == self.config.port);
        let Some(packet) = packet else { return Ok(Heard::Handled) };
        let (tsi, ours) = (packet.tsi, packet.tsi == self.config.tsi);
        match (packet.body, &mut self.seal) {
            (Body::Nak(nak), _) if !ours => {
                return Ok(Heard::Neighbour { tsi, group: Some(nak.group) });
            }
            (Body::Spmr, _) if !ours => return Ok(Heard::Neighbour { tsi, group: None }),
            (Body::Extension(Extension::Sealed), Some(seal)) => {
                let mut plain = std::mem::take(&mut self.sealed);
                let opened = seal.open(datagram, now, &mut plain).map(|opened| opened.is_some());
                let outcome = opened.and_then(|opened| {
                    let packet = if opened { Packet::parse(&plain)? } else { None };
                    packet.into_iter().for_each(|packet| self.obey(from, &packet, now));
                    Ok(Heard::Handled)
                });
                self.sealed = plain;
                return outcome;
            }
            (_, Some(_)) if ours => return Err(PacketError::NotEncrypted),
            _ => self.obey(from, &packet, now),
        }
        Ok(Heard::Handled)
    }

    fn obey(&mut self, from: IpAddr, packet: &Packet<'_>, now: Instant) {
        match packet.body {
            _ if packet.tsi != self.config.tsi => {}
            Body::Nak(nak) if nak.group == self.config.group => {
                self.handle_nak(from, nak.sqn, &packet.options, now)
            }
            Body::Spmr => self.heartbeat.hurry(),
            Body::Polr => self.handle_report(from, &packet.options, now),
            Body::Extension(Extension::Challenge(nonce))
                if self.seal.is_some() && self.challenges.len() < MAX_CHALLENGES =>
            {
                self.challenges.push(nonce);
                self.heartbeat.hurry();
            }
            _ => {}
        }
    }

    fn handle_report(&mut self, from: IpAddr, options: &Options<'_>, now: Instant) {
        let Some(report) = options.report else { return };
        if self.roster.hear(from, report, options.interest, progress!(self), now) {
            self.heartbeat.hurry();
        }
        if self.roster.demand.take_return() {
            self.skip(Gap::Unknown, now);
        }
    }

    fn handle_nak(&mut self, from: IpAddr, first: u32, options: &Options<'_>, now: Instant) {
        self.handle_report(from, options, now);
        self.expire(now);
        let sent = self.window.sent();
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
                (self.roster.stock.hear(from, sent.end, now), None)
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
