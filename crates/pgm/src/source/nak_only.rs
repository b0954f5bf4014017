//! The receivers that send no reports, such as libzmq's. A source knows them only by their NAKs, so
//! they share one rate.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::Progress;
use super::credit::Credit;
use super::rate::{Rate, Sample};
use super::transmit_log::TransmitLog;
use super::window::Window;

/// A sample lasts at least this long, because libzmq waits up to 50 ms before its first NAK.
pub(super) const SAMPLE_TIME: Duration = Duration::from_millis(100);
const SAMPLE_PACKETS: u64 = 16;
/// After this long with no NAK, these receivers count as gone.
const PRESENCE: Duration = Duration::from_secs(10);
/// This many hosts have a credit. Any more get their repairs only when no data waits.
const MAX_HOSTS: usize = 4096;

#[derive(Debug)]
pub(super) struct NakOnlyReceivers {
    pub(super) rate: Rate,
    credits: HashMap<IpAddr, Credit>,
    heard: Option<Instant>,
    /// The present sample: when it began, the count of transmissions then, and the packets asked for.
    began: Instant,
    from: u64,
    lost: u64,
    /// Packets before this one were sent before the last cut.
    cut: u64,
}

impl NakOnlyReceivers {
    pub(super) fn new(rate: f64, now: Instant) -> Self {
        let credits = HashMap::new();
        Self {
            rate: Rate::new(rate),
            credits,
            heard: None,
            began: now,
            from: TransmitLog::new().count,
            lost: 0,
            cut: 0,
        }
    }

    pub(super) fn is_present(&self) -> bool {
        self.heard.is_some()
    }

    /// Returns the shared rate once for each host that has lately sent NAKs, so that each counts in the
    /// median.
    pub(super) fn rates(&self) -> impl Iterator<Item = Rate> {
        std::iter::repeat_n(
            self.rate,
            if self.rate.is_unreachable() { 0 } else { self.credits.len() },
        )
    }

    /// Notes that a host has sent a NAK, and returns its credit.
    pub(super) fn on_nak(&mut self, host: IpAddr, end: u64, now: Instant) -> Option<&mut Credit> {
        self.heard = Some(now);
        (self.credits.len() < MAX_HOSTS || self.credits.contains_key(&host))
            .then(|| self.credits.entry(host).or_insert(Credit::new(end)))
    }

    /// Counts the packets of a NAK as lost, unless an earlier NAK has named them.
    pub(super) fn count_losses(&mut self, asked: impl Iterator<Item = u64>, window: &mut Window) {
        for sqn in asked {
            if let Some(entry) = window.entry_mut(sqn)
                && !entry.is_counted_lost
            {
                entry.is_counted_lost = true;
                self.lost += u64::from(sqn >= self.cut);
            }
        }
    }

    pub(super) fn refresh(&mut self, stream: Progress<'_>, pace: f64, now: Instant) {
        if self.heard.take_if(|heard| now >= *heard + PRESENCE).is_some() {
            self.credits = HashMap::new();
        }
        let end = stream.log.count;
        let elapsed = now.saturating_duration_since(self.began);
        if elapsed < SAMPLE_TIME || end < self.from + SAMPLE_PACKETS {
            return;
        }
        let packets = (end - self.from) as f64;
        let lost = (self.lost as f64).min(packets);
        let limited = stream.log.was_limited_since(self.from);
        if self.rate.update(Sample { packets, lost, elapsed, pace, limited, delay: None }) {
            self.cut = stream.window.sent().end;
        }
        self.began = now;
        self.from = end;
        self.lost = 0;
    }
}
