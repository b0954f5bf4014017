//! The sending end: original data at the pace that its receivers allow, repairs before it, and SPMs
//! around it.
//!
//! This file is the stream and its state. `upstream` takes what receivers send, and `downstream`
//! chooses what to send next.

mod demand;
mod downstream;
mod heartbeat;
mod history;
mod member;
mod pacer;
mod packer;
mod rate;
mod repairs;
mod roll_call;
mod roster;
mod sizing;
mod stock;
mod types;
mod upstream;
mod window;

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::ops::Range;
use std::time::{Duration, Instant};

use fanwire_zmtp::Gap;

use crate::feedback::Advice;
use crate::health::{Health, Slowest};
use crate::position::Position;
use crate::seal::{self, Seal, Secret};
use crate::sequence;
use heartbeat::Heartbeat;
use history::History;
use pacer::Pacer;
use packer::Packer;
use repairs::Repairs;
use roll_call::RollCall;
use roster::{Limits, Roster};
use sizing::Prober;
pub use types::{Change, Heard, MemberStats, SourceConfig, StreamStats, Transmit};
use window::{Retention, Window};

/// A source that keeps pace holds packets this long for stock receivers, which ask every 250 ms.
const STOCK_GRACE: Duration = Duration::from_secs(2);
/// One that does not keep pace waits this long, and a few round trips, for members that fall silent.
const STALL_PATIENCE: Duration = Duration::from_millis(50);

/// One stream to one group.
#[derive(Debug)]
pub struct Source {
    /// With a key, its packet size and overhead are those of the packets inside the sealed ones.
    config: SourceConfig,
    window: Window,
    /// The window is over its memory, and may forget nothing.
    full: bool,
    packer: Packer,
    pacer: Pacer,
    history: History,
    stalled_since: Option<Instant>,
    heartbeat: Heartbeat,
    spm_sqn: u32,
    /// The advice in the last SPM.
    advised: Advice,
    repairs: Repairs,
    roster: Roster,
    roll_call: RollCall,
    prober: Prober,
    /// Size probes and fragments. They count towards the rate, and go before repairs and data.
    extras: VecDeque<Vec<u8>>,
    seal: Option<Seal<()>>,
    /// The challenges to answer.
    challenges: Vec<[u8; 8]>,
    /// Scratch space: a control packet, and packets that have been sealed or opened.
    control: Vec<u8>,
    sealed: Vec<u8>,
    started: Instant,
    last_activity: Option<Instant>,
    finished: bool,
    naks: u64,
    repaired: u64,
    /// The messages in the queue before it, and those that the queue has dropped.
    queue: (u64, u64),
    /// When an SPM next tells of its health.
    health_due: Instant,
}

/// How far the stream has come, as its members are measured against it.
#[derive(Clone, Copy)]
struct Progress<'a> {
    window: &'a Window,
    /// After the last packet sent.
    position: Position,
    history: &'a History,
    next_spm: u32,
    packet_size: usize,
}

/// Borrows only the fields that it reads, so that the roster can change meanwhile.
macro_rules! progress {
    ($source:expr) => {
        $crate::source::Progress {
            window: &$source.window,
            position: ($source.window.slot($source.window.sent().end))
                .map_or($source.packer.position, |next| next.position),
            history: &$source.history,
            next_spm: $source.spm_sqn,
            packet_size: $source.config.packet_size,
        }
    };
}
use progress;

impl Source {
    /// A source that announces itself with its first transmits. With a secret, all is encrypted.
    pub fn new(mut config: SourceConfig, secret: Option<Secret<'_>>, now: Instant) -> Self {
        let growth = secret.map_or(0, |_| seal::OVERHEAD);
        (config.packet_size, config.overhead) =
            (config.packet_size - growth, config.overhead + growth);
        let (first, group) =
            (sequence::start(config.first_sequence), SocketAddr::new(config.group, config.port));
        let roster = Roster::new(&config, now);
        Self {
            window: Window::new(first, config.packet_size, growth),
            full: false,
            packer: Packer::new(config.tsi, config.port, config.packet_size),
            pacer: Pacer::new(roster.limits.pace, config.packet_size, now),
            history: History::new(),
            stalled_since: None,
            heartbeat: Heartbeat::new(now),
            spm_sqn: 0,
            advised: roster.advice,
            repairs: Repairs::default(),
            roster,
            roll_call: RollCall::default(),
            seal: secret.map(|secret| Seal::new(secret, group, roster::MAX_MEMBERS, now)),
            prober: Prober::default(),
            extras: VecDeque::new(),
            challenges: Vec::new(),
            control: Vec::new(),
            sealed: Vec::new(),
            started: now,
            last_activity: None,
            finished: false,
            naks: 0,
            repaired: 0,
            queue: (0, 0),
            health_due: now,
            config,
        }
    }

    /// Goes on with the same stream from other sockets, whose largest PGM packet has `packet_size` bytes.
    pub fn relocate(&mut self, address: IpAddr, nak_port: Option<u16>, packet_size: usize) {
        (self.config.address, self.config.nak_port) = (address, nak_port);
        let size = packet_size - self.seal.as_ref().map_or(0, |_| seal::OVERHEAD);
        if size < self.config.packet_size {
            self.shrink_packets(size);
        }
        self.heartbeat.hurry();
    }

    /// How many more bytes of messages it wants, so that about one burst is waiting.
    pub fn room(&self) -> usize {
        self.pacer.burst().saturating_sub(self.backlog())
    }

    /// About how many bytes wait for their first sending.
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
        self.packer.write(&mut self.window, frames);
    }

    /// Adds one message, given as its parts.
    pub fn write_parts(&mut self, parts: &[impl AsRef<[u8]>], now: Instant) {
        self.expire(now);
        for (index, part) in parts.iter().enumerate() {
            self.packer.write_part(&mut self.window, part.as_ref(), index + 1 < parts.len());
        }
    }

    /// Tells Fanwire receivers that messages are missing at this place.
    pub fn skip(&mut self, gap: Gap, now: Instant) {
        self.packer.skip(gap);
        self.heartbeat.restart(now, self.config.spins);
        self.last_activity = Some(now);
    }

    /// Notes, for listeners, how many messages wait in the queue before it and how many that has dropped.
    pub fn set_queue(&mut self, waiting: u64, dropped: u64) {
        self.queue = (waiting, dropped);
    }

    /// Ends the stream. Repairs go on.
    pub fn finish(&mut self) {
        if !std::mem::replace(&mut self.finished, true) {
            self.heartbeat.close();
        }
    }

    /// Ends the stream here and now, and returns the number of messages that were not wholly sent.
    /// Its next transmits are the SPMs that say so.
    pub fn abort(&mut self) -> u64 {
        let unsent = self.unsent();
        self.window.clear();
        self.extras.clear();
        self.packer.close();
        self.heartbeat = Heartbeat::new(self.started);
        self.finished = true;
        unsent
    }

    /// When it last sent data or a repair, if ever.
    pub fn last_activity(&self) -> Option<Instant> {
        self.last_activity
    }

    /// Whether any packet can still be repaired.
    pub fn has_repairable(&self) -> bool {
        !self.window.sent().is_empty()
    }

    /// Its counters.
    pub fn stats(&self) -> StreamStats {
        StreamStats {
            naks: self.naks,
            repairs: self.repaired,
            rate: self.roster.limits.pace as u64,
        }
    }

    /// The receivers that report to it.
    pub fn members(&self) -> impl Iterator<Item = MemberStats> {
        let stream = progress!(self);
        self.roster.members().map(move |member| member.stats(stream))
    }

    /// The next piece of news about its members. They pile up until they are taken.
    pub fn next_change(&mut self) -> Option<Change> {
        self.roster.changes.pop_front()
    }

    /// The next prefix that its members have begun to want, or with false have ceased to, if it
    /// sends on demand. They pile up until they are taken.
    pub fn next_demand(&mut self) -> Option<(bool, Box<[u8]>)> {
        self.roster.demand.changes.pop_front()
    }

    /// How many members are known to want `topic`, or to want anything if it is empty.
    pub fn audience(&self, topic: &[u8]) -> usize {
        let wants = |member: &&member::Member| self.roll_call.is_answered_by(&member.report, topic);
        self.roster.members().filter(wants).count()
    }

    /// Asks the group for a moment who wants `topic`.
    pub fn call_roll(&mut self, topic: &[u8], now: Instant) {
        if self.roll_call.ask(topic, now) {
            self.heartbeat.hurry();
        }
    }

    /// The packets that have been made keep their size, and are also sent in fragments.
    fn shrink_packets(&mut self, size: usize) {
        self.config.packet_size = size;
        self.window.set_packet_size(size);
        self.packer.set_packet_size(size);
        self.extras.clear();
    }

    /// The messages that it has taken and not wholly sent.
    fn unsent(&self) -> u64 {
        self.window.slot(self.window.sent().end).map_or(0, |slot| self.packer.ended - slot.ended)
    }

    fn health(&self) -> Health {
        let slowest = self.members().max_by_key(|member| (member.lag, member.lost_alone));
        Health {
            queued: self.queue.0 + self.unsent(),
            dropped: self.queue.1,
            lost: self.members().map(|member| member.lost_alone).fold(0, u64::saturating_add),
            slowest: slowest.map(|MemberStats { address, lag, lost_alone: lost, .. }| Slowest {
                address,
                lag,
                lost,
            }),
        }
    }

    /// The packets that wait, as far as the members can take them.
    fn sendable(&self) -> Range<u64> {
        let Range { start, end } = self.window.waiting();
        let Limits { edge, flight, .. } = self.roster.limits;
        let most = if self.full { 0 } else { flight.saturating_sub(self.history.count) };
        start..end.min(edge).min(start.saturating_add(most)).max(start)
    }

    /// Brings the limits up to date.
    fn maintain(&mut self, now: Instant) {
        self.roll_call.expire(now);
        self.stalled_since = self.is_stalled().then(|| self.stalled_since.unwrap_or(now));
        let patience = STALL_PATIENCE + self.roster.advice.round_trip * 4;
        if !self.config.keep_pace
            && self.stalled_since.take_if(|since| now >= *since + patience).is_some()
        {
            self.roster.pass_over(progress!(self), now);
        }
        if self.roster.is_due(now) {
            self.roster.refresh(progress!(self), now);
            self.pacer.set_rate(self.roster.limits.pace, now);
            if is_outdated(self.advised, self.roster.advice) {
                self.heartbeat.hurry();
            }
        }
        self.expire(now);
    }

    fn expire(&mut self, now: Instant) {
        let SourceConfig { recovery: age, window_bytes: memory, keep_pace, .. } = self.config;
        let for_stock = keep_pace && self.roster.stock.is_present();
        let grace = if for_stock { STOCK_GRACE.min(age) } else { Duration::ZERO };
        let needed = self.roster.limits.needed;
        self.full = !self.window.expire(now, Retention { age, memory, needed, grace });
        self.repairs.forget_before(self.window.sent().start);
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
