//! The sending end. It sends original data at the rate that its receivers allow, repairs ahead of
//! that data, and SPMs in between.
//!
//! [`Source`] joins parts that each own their state. `packetizer` cuts messages into the transmit
//! `window`. `receivers` turns reports into limits, and `repairs` turns NAKs into repairs. `control`
//! and `scheduler` choose what goes next, and `sealer` encrypts it.

mod control;
mod credit;
mod demand;
mod heartbeat;
mod member;
mod nak_only;
mod pacer;
mod packetizer;
mod path_mtu;
mod query;
mod rate;
mod receivers;
mod repairs;
mod scheduler;
mod sealer;
mod transmit_log;
mod types;
mod window;

use std::net::{IpAddr, SocketAddr};
use std::ops::Range;
use std::time::{Duration, Instant};

use fanwire_zmtp::Gap;

use crate::age::Age;
use crate::feedback::Advice;
use crate::health::{Health, Slowest};
use crate::packet::{self, Body, Extension, Options, Packet, PacketError};
use crate::position::Position;
use crate::seal::Secret;
use crate::sequence;
use control::{Control, SpmContent};
use heartbeat::Heartbeat;
use member::Arrival;
use packetizer::Packetizer;
use path_mtu::Prober;
use query::TopicQuery;
use receivers::{Limits, ReceiverTable};
use repairs::{NakRequest, Repairs};
use scheduler::{PacketRun, Pending, Priority, Scheduler};
use sealer::Sealer;
use transmit_log::TransmitLog;
pub use types::{Change, Handling, MemberStats, SourceConfig, StreamStats, Transmit};
use window::{Retention, Window};

/// A source that keeps pace holds packets this long for libzmq's receivers, which ask every 250 ms.
const NAK_ONLY_GRACE: Duration = Duration::from_secs(2);
/// A source that does not keep pace waits this long, and a few round trips, for members that fall silent.
const STALL_TIMEOUT: Duration = Duration::from_millis(50);

/// The sender of one stream to one group.
#[derive(Debug)]
pub struct Source {
    /// With a key, its packet size and overhead are those of the packets inside the sealed ones.
    config: SourceConfig,
    window: Window,
    /// The window is over its memory limit, and may not drop any packet yet.
    is_window_full: bool,
    packetizer: Packetizer,
    scheduler: Scheduler,
    control: Control,
    repairs: Repairs,
    receivers: ReceiverTable,
    query: TopicQuery,
    prober: Prober,
    sealer: Sealer,
    /// The last packet that was decrypted. It is kept so that its memory is used again.
    opened: Vec<u8>,
    started: Instant,
    stalled_since: Option<Instant>,
    last_activity: Option<Instant>,
    finished: bool,
    /// The messages that wait in the caller's queue, and those that this queue has dropped.
    queued_messages: u64,
    dropped_messages: u64,
}

/// How far the stream has come. Members are measured against this.
#[derive(Clone, Copy)]
struct Progress<'a> {
    window: &'a Window,
    /// The position after the last packet that was sent.
    position: Position,
    log: &'a TransmitLog,
    next_spm: u32,
    packet_size: usize,
}

/// Makes a [`Progress`]. A method would borrow the whole source, and the receiver table could not change.
macro_rules! progress {
    ($source:expr) => {
        $crate::source::Progress {
            window: &$source.window,
            position: ($source.window.entry($source.window.sent().end))
                .map_or($source.packetizer.position, |next| next.position),
            log: &$source.scheduler.log,
            next_spm: $source.control.spm_sqn,
            packet_size: $source.config.packet_size,
        }
    };
}
#[cfg(test)]
use progress;

impl Source {
    /// Creates a source, which announces itself with its first transmits. With a secret, it encrypts every packet.
    pub fn new(mut config: SourceConfig, secret: Option<Secret>, now: Instant) -> Self {
        let sealer = Sealer::new(secret, SocketAddr::new(config.group, config.port), now);
        config.packet_size -= sealer.overhead();
        config.overhead += sealer.overhead();
        let first = sequence::start(config.first_sequence);
        let receivers = ReceiverTable::new(&config, now);
        Self {
            window: Window::new(first, config.packet_size, sealer.overhead()),
            is_window_full: false,
            packetizer: Packetizer::new(config.tsi, config.port, config.packet_size),
            scheduler: Scheduler::new(receivers.limits.pace, config.packet_size, now),
            control: Control::new(receivers.advice, now),
            repairs: Repairs::default(),
            receivers,
            query: TopicQuery::default(),
            prober: Prober::default(),
            sealer,
            opened: Vec::new(),
            started: now,
            stalled_since: None,
            last_activity: None,
            finished: false,
            queued_messages: 0,
            dropped_messages: 0,
            config,
        }
    }

    /// Replaces the keys of an encrypted group. The first is used, and all are accepted.
    pub fn set_keys<'a>(&mut self, keys: impl Iterator<Item = &'a [u8; 32]>) {
        self.sealer.set_keys(keys);
    }

    /// Continues the same stream from other sockets, whose largest PGM packet has `packet_size` bytes.
    pub fn relocate(&mut self, address: IpAddr, nak_port: Option<u16>, packet_size: usize) {
        self.config.address = address;
        self.config.nak_port = nak_port;
        let size = packet_size - self.sealer.overhead();
        if size < self.config.packet_size {
            self.shrink_packets(size);
        }
        self.control.heartbeat.expedite();
    }

    /// Returns how many more bytes of messages the source wants, so that about one burst is waiting.
    pub fn room(&self) -> usize {
        self.scheduler.pacer.burst().saturating_sub(self.backlog())
    }

    /// Returns about how many bytes have not been sent yet.
    pub fn backlog(&self) -> usize {
        let waiting = self.window.waiting();
        (waiting.end - waiting.start) as usize * self.config.packet_size
    }

    /// Whether data waits for a member, and not for the rate.
    pub fn is_stalled(&self) -> bool {
        !self.window.waiting().is_empty() && self.sendable().is_empty()
    }

    /// Adds whole messages, given as ZMTP frames.
    pub fn write(&mut self, frames: &[u8], now: Instant) {
        self.expire(now);
        self.packetizer.write(&mut self.window, frames);
    }

    /// Adds one message, given as its parts.
    pub fn write_parts(&mut self, parts: &[impl AsRef<[u8]>], now: Instant) {
        self.expire(now);
        for (index, part) in parts.iter().enumerate() {
            self.packetizer.write_part(&mut self.window, part.as_ref(), index + 1 < parts.len());
        }
    }

    /// Tells Fanwire receivers that messages are missing at this place.
    pub fn skip(&mut self, gap: Gap, now: Instant) {
        self.packetizer.skip(gap);
        self.control.heartbeat.restart(now, self.config.spins);
        self.last_activity = Some(now);
    }

    /// Notes how many messages wait in the caller's queue, and how many that queue has dropped. The
    /// source reports both in its [`Health`].
    pub fn set_queue(&mut self, waiting: u64, dropped: u64) {
        self.queued_messages = waiting;
        self.dropped_messages = dropped;
    }

    /// Ends the stream after the messages that have been written. Repairs go on.
    pub fn finish(&mut self) {
        if !self.finished {
            self.finished = true;
            self.control.heartbeat.close();
        }
    }

    /// Ends the stream at once, and returns the number of messages that were not wholly sent. The
    /// next transmits are the SPMs that announce the end.
    pub fn abort(&mut self) -> u64 {
        let unsent = self.unsent();
        self.window.clear();
        self.scheduler.mtu_packets.clear();
        self.packetizer.close();
        self.control.heartbeat = Heartbeat::new(self.started);
        self.finished = true;
        unsent
    }

    /// Takes a datagram that came from a receiver at `now`.
    pub fn handle(
        &mut self,
        from: IpAddr,
        datagram: &[u8],
        now: Instant,
    ) -> Result<Handling, PacketError> {
        self.handle_datagram(Arrival { from, is_copy: false }, datagram, now)
    }

    /// Offers the most urgent packets to `send`, which returns how many bytes of them it has sent.
    /// That must be a number of whole packets, and may be none. Returns that number, or `None` if
    /// nothing is due.
    pub fn transmit(
        &mut self,
        now: Instant,
        send: impl FnOnce(Transmit<'_>) -> usize,
    ) -> Option<usize> {
        self.maintain(now);
        if now >= self.control_due() {
            return Some(self.transmit_control(now, send));
        }
        if !self.scheduler.mtu_packets.is_empty() {
            let send = |packet: &[u8]| self.sealer.offer(packet, packet.len(), now, send);
            return self.scheduler.transmit_mtu_packet(&self.config, now, send);
        }
        let sendable = self.sendable();
        let pending = Pending {
            config: &self.config,
            window: &self.window,
            repairs: &self.repairs,
            sendable,
        };
        let run = self.scheduler.next_run(&pending, now)?;
        Some(self.transmit_run(run, now, send))
    }

    /// Notes that the last transmit took until `now`, so that this time is not taken for the network's delay.
    pub fn transmitted(&mut self, now: Instant) {
        self.scheduler.log.finish(now);
    }

    /// Returns when [`Self::transmit`] next has something to do.
    pub fn deadline(&self) -> Instant {
        let Self { config, window, repairs, .. } = self;
        let pending = Pending { config, window, repairs, sendable: self.sendable() };
        let paced = self.scheduler.deadline(&pending);
        paced.into_iter().chain(self.receivers.deadline).fold(self.control_due(), Instant::min)
    }

    /// Returns when the source last sent data or a repair, if it ever has.
    pub fn last_activity(&self) -> Option<Instant> {
        self.last_activity
    }

    /// Whether any packet can still be repaired.
    pub fn has_repairable(&self) -> bool {
        !self.window.sent().is_empty()
    }

    /// Returns the source's counters.
    pub fn stats(&self) -> StreamStats {
        StreamStats {
            naks: self.repairs.requested,
            repairs: self.repairs.sent,
            rate: self.receivers.limits.pace as u64,
        }
    }

    /// Returns the receivers that send reports.
    pub fn members(&self) -> impl Iterator<Item = MemberStats> {
        let stream = progress!(self);
        self.receivers.members().map(move |member| member.stats(stream))
    }

    /// Takes the next change among the members. Changes are queued until they are taken.
    pub fn next_change(&mut self) -> Option<Change> {
        self.receivers.changes.pop_front()
    }

    /// Takes the next change of the prefixes that the members want, if the source sends on demand.
    /// The flag is true for a new prefix, and false for a withdrawn one. Changes are queued until
    /// they are taken.
    pub fn next_demand(&mut self) -> Option<(bool, Box<[u8]>)> {
        self.receivers.demand.changes.pop_front()
    }

    /// Returns how many members are known to want `topic`, or to want anything if it is empty.
    pub fn count_interested(&self, topic: &[u8]) -> usize {
        let members = self.receivers.members();
        members.filter(|member| self.query.is_answered_by(&member.report, topic)).count()
    }

    /// Asks the group for a short time who wants `topic`. [`Self::count_interested`] counts the answers.
    pub fn query(&mut self, topic: &[u8], now: Instant) {
        if self.query.ask(topic, now) {
            self.control.heartbeat.expedite();
        }
    }

    /// Unwraps a copy or a sealed packet, and checks which source the datagram is meant for.
    fn handle_datagram(
        &mut self,
        arrival: Arrival,
        datagram: &[u8],
        now: Instant,
    ) -> Result<Handling, PacketError> {
        let packet = Packet::parse(datagram)?.filter(|packet| packet.port == self.config.port);
        let Some(packet) = packet else { return Ok(Handling::Handled) };
        let tsi = packet.tsi;
        let is_ours = tsi == self.config.tsi;
        match packet.body {
            Body::Nak(nak) if !is_ours => {
                return Ok(Handling::Neighbour { tsi, group: Some(nak.group) });
            }
            Body::Spmr if !is_ours => return Ok(Handling::Neighbour { tsi, group: None }),
            Body::Extension(Extension::Copy(_)) if !is_ours => {
                return Ok(Handling::FanwireNeighbour(tsi));
            }
            Body::Extension(Extension::Copy(inner)) if !arrival.is_copy => {
                self.handle_datagram(Arrival { is_copy: true, ..arrival }, inner, now)?;
            }
            Body::Extension(Extension::Sealed) if self.sealer.has_key() => {
                let mut plain = std::mem::take(&mut self.opened);
                let outcome = self.handle_sealed(arrival, datagram, &mut plain, now);
                self.opened = plain;
                outcome?;
            }
            _ if is_ours && self.sealer.has_key() => return Err(PacketError::NotEncrypted),
            _ => self.handle_packet(arrival, &packet, now),
        }
        Ok(Handling::Handled)
    }

    fn handle_sealed(
        &mut self,
        arrival: Arrival,
        datagram: &[u8],
        plain: &mut Vec<u8>,
        now: Instant,
    ) -> Result<(), PacketError> {
        if self.sealer.open(datagram, now, plain)?
            && let Some(packet) = Packet::parse(plain)?
        {
            self.handle_packet(arrival, &packet, now);
        }
        Ok(())
    }

    fn handle_packet(&mut self, arrival: Arrival, packet: &Packet<'_>, now: Instant) {
        match packet.body {
            _ if packet.tsi != self.config.tsi => {}
            Body::Nak(nak) if nak.group == self.config.group => {
                self.handle_nak(arrival, nak.sqn, &packet.options, now)
            }
            Body::Spmr => self.control.heartbeat.expedite(),
            Body::Polr => _ = self.handle_report(arrival, &packet.options, now),
            Body::Extension(Extension::Challenge(nonce)) if self.sealer.has_key() => {
                self.control.on_challenge(nonce)
            }
            _ => {}
        }
    }

    /// Takes a packet's report, if it has one. Returns whether the same packet has already come, as
    /// an original or as a copy.
    fn handle_report(&mut self, arrival: Arrival, options: &Options<'_>, now: Instant) -> bool {
        let Some(report) = options.report else { return false };
        let last = self.receivers.member(report.member).map(|member| member.report.serial);
        let is_new = last.is_none_or(|last| sequence::is_after(report.serial, last));
        if self.receivers.on_report(arrival.from, report, options.interest, progress!(self), now) {
            self.control.heartbeat.expedite();
        }
        if let Some(member) = self.receivers.member(report.member) {
            member.note_port(arrival, is_new);
        }
        if self.receivers.demand.take_returned() {
            self.skip(Gap::Unknown, now);
        }
        last == Some(report.serial) || (arrival.is_copy && !is_new)
    }

    fn handle_nak(&mut self, arrival: Arrival, first: u32, options: &Options<'_>, now: Instant) {
        let is_duplicate = self.handle_report(arrival, options, now);
        if is_duplicate {
            return;
        }
        self.expire(now);
        let member = options.report.map(|report| report.member);
        if let Some(member) = member {
            let sqn = sequence::expand(first, self.window.sent().end);
            self.check_path_mtu(member, sqn, options.largest, now);
        }
        let nak = NakRequest { from: arrival.from, member, first, others: options.nak_list };
        if nak.sequence_numbers(&self.window).any(|sqn| !self.window.sent().contains(&sqn)) {
            // An SPM shows the receiver that it is waiting in vain.
            self.control.heartbeat.expedite();
        }
        self.repairs.on_nak(nak, &mut self.window, &mut self.receivers, &self.config, now);
    }

    /// Lowers the packet size if a member reports that its path carries less. Otherwise it sends size
    /// probes if the repairs of the packet that the member asks for keep failing.
    fn check_path_mtu(&mut self, id: u64, sqn: u64, largest: Option<u16>, now: Instant) {
        let stream = progress!(self);
        let smallest = path_mtu::smallest_size(&self.config);
        let Some(member) = self.receivers.member(id) else { return };
        let size = largest.map(|size| usize::from(size).max(smallest));
        if let Some(size) = size.filter(|&size| size < self.config.packet_size) {
            let change = Change::SmallerPackets(member.stats(stream), size + self.config.overhead);
            self.receivers.changes.push_back(change);
            return self.shrink_packets(size);
        }
        if sqn == member.have
            && let Some(repaired) = self.window.entry(sqn).and_then(|entry| entry.repaired)
            && member.failed_repairs.note(sqn, repaired)
            && self.window.len_of(sqn) > smallest
            && self.scheduler.mtu_packets.is_empty()
        {
            self.scheduler.mtu_packets.extend(self.prober.probes(&self.config, now));
        }
    }

    /// Lowers the size of new packets. Existing ones keep their size, and are also sent in fragments.
    fn shrink_packets(&mut self, size: usize) {
        self.config.packet_size = size;
        self.window.set_packet_size(size);
        self.packetizer.set_packet_size(size);
        self.scheduler.mtu_packets.clear();
    }

    /// Whether the source is waiting to hear from its members.
    fn is_polling(&self) -> bool {
        self.finished || self.is_stalled() || self.query.current().is_some()
    }

    /// Returns when the next control packet is due. An NCF is always due at once.
    fn control_due(&self) -> Instant {
        if self.repairs.ncfs.is_empty() {
            self.control.heartbeat.due(self.is_polling())
        } else {
            self.started
        }
    }

    fn transmit_control(
        &mut self,
        now: Instant,
        send: impl FnOnce(Transmit<'_>) -> usize,
    ) -> usize {
        let health =
            self.control.wants_health(&self.repairs, now).then(|| self.health().to_bytes());
        let spm = SpmContent {
            window: self.window.sent(),
            advice: Advice { poll: self.is_polling(), ..self.receivers.advice },
            options: Options {
                fin: self.finished && self.window.waiting().is_empty(),
                position: Some(progress!(self).position),
                age: Age::new(now - self.started),
                transmissions: self.scheduler.log.count as u32,
                nak_port: self.config.nak_port,
                query: self.query.current(),
                health: health.as_ref(),
                ..Options::default()
            },
        };
        let send = |packet: &[u8]| self.sealer.offer(packet, packet.len(), now, send);
        self.control.transmit(&self.config, &mut self.repairs, spm, now, send)
    }

    fn transmit_run(
        &mut self,
        PacketRun { priority, first, max_packets }: PacketRun,
        now: Instant,
        send: impl FnOnce(Transmit<'_>) -> usize,
    ) -> usize {
        let trail = self.window.sent().start as u32;
        let age = Age::new(now - self.started);
        let size = self.config.packet_size.max(self.window.len_of(first));
        let bytes = self.window.run(first, max_packets);
        for (packet, count) in bytes.chunks_mut(size).zip(self.scheduler.log.count + 1..) {
            packet::finish_data(packet, priority != Priority::Data, trail, age, count as u32);
        }
        let sent = self.sealer.offer(bytes, size, now, send);
        if sent == 0 {
            return 0;
        }
        if size > self.config.packet_size {
            // The whole packet was sent too, because libzmq's receivers cannot read our fragments.
            self.scheduler.mtu_packets.extend(path_mtu::fragments(bytes, &self.config));
        }
        let count = sent.div_ceil(size);
        self.scheduler.pacer.spend(sent + count * self.config.overhead);
        self.scheduler.log.record(count, self.receivers.limits.pace, now);
        self.last_activity = Some(now);
        match priority {
            Priority::Data => self.on_data_sent(count, now),
            Priority::UrgentRepair => self.repairs.on_urgent_sent(count, &mut self.window, now),
            Priority::DeferredRepair => self.repairs.on_deferred_sent(count, &mut self.window, now),
        }
        sent
    }

    fn on_data_sent(&mut self, count: usize, now: Instant) {
        self.window.mark_sent(count, now);
        self.stalled_since = None;
        self.expire(now);
        if self.window.waiting().is_empty() {
            self.packetizer.close();
        }
        if self.sendable().is_empty() {
            self.control.heartbeat.restart(now, self.config.spins)
        } else {
            self.control.heartbeat.postpone()
        }
    }

    /// Returns the number of messages that have been written and not wholly sent.
    fn unsent(&self) -> u64 {
        let next = self.window.entry(self.window.sent().end);
        next.map_or(0, |entry| self.packetizer.ended - entry.ended)
    }

    fn health(&self) -> Health {
        let slowest = self.members().max_by_key(|member| (member.lag, member.lost_alone));
        Health {
            queued: self.queued_messages + self.unsent(),
            dropped: self.dropped_messages,
            lost: self.members().map(|member| member.lost_alone).fold(0, u64::saturating_add),
            slowest: slowest.map(|member| Slowest {
                address: member.address,
                lag: member.lag,
                lost: member.lost_alone,
            }),
        }
    }

    /// Returns the waiting packets that the members can take now.
    fn sendable(&self) -> Range<u64> {
        let Range { start, end } = self.window.waiting();
        let Limits { edge, flight, .. } = self.receivers.limits;
        let most =
            if self.is_window_full { 0 } else { flight.saturating_sub(self.scheduler.log.count) };
        start..end.min(edge).min(start.saturating_add(most)).max(start)
    }

    /// Runs the timers, and brings the limits up to date.
    fn maintain(&mut self, now: Instant) {
        self.query.expire(now);
        self.stalled_since = self.is_stalled().then(|| self.stalled_since.unwrap_or(now));
        let timeout = STALL_TIMEOUT + self.receivers.advice.round_trip * 4;
        if !self.config.keep_pace && self.stalled_since.is_some_and(|since| now >= since + timeout)
        {
            self.stalled_since = None;
            self.receivers.skip_silent_members(progress!(self), now);
        }
        if self.receivers.is_due(now) {
            self.receivers.refresh(progress!(self), now);
            self.scheduler.pacer.set_rate(self.receivers.limits.pace, now);
            self.control.on_advice(self.receivers.advice);
        }
        self.expire(now);
    }

    /// Advances the trailing edge of the window, and cancels the repairs that have fallen behind it.
    fn expire(&mut self, now: Instant) {
        let SourceConfig { recovery: age, window_bytes: memory, keep_pace, .. } = self.config;
        let waits_for_nak_only = keep_pace && self.receivers.nak_only.is_present();
        let grace = if waits_for_nak_only { NAK_ONLY_GRACE.min(age) } else { Duration::ZERO };
        let needed = self.receivers.limits.needed;
        self.is_window_full = !self.window.expire(now, Retention { age, memory, needed, grace });
        self.repairs.forget_before(self.window.sent().start);
    }
}
