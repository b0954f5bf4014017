//! Decides when a node makes a new version of its record, and holds the fields that only the record
//! needs.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use crate::discovery::Record;

/// After a record is made, the next one waits this long for each of its entries. So a program that
/// registers many topics in a row spends at most a tenth of its time on records.
const PAUSE_PER_ENTRY: Duration = Duration::from_micros(2);
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);

#[derive(Debug)]
pub(crate) struct Announcer {
    /// The addresses that the node listens on.
    pub(crate) addresses: Vec<SocketAddr>,
    /// The node asks its brokers to name all members.
    pub(crate) watches: bool,
    /// The version of the publisher's topics in the last record.
    offers_version: u64,
    /// The version of the subscriber's filters in the last record.
    filters_version: u64,
    is_stale: bool,
    not_before: Instant,
}

impl Announcer {
    pub(crate) fn new(now: Instant) -> Self {
        Self {
            addresses: Vec::new(),
            watches: false,
            offers_version: 0,
            filters_version: 0,
            is_stale: true,
            not_before: now,
        }
    }

    pub(crate) fn mark_stale(&mut self) {
        self.is_stale = true;
    }

    /// Marks the record as stale unless it has this version of the publisher's topics.
    pub(crate) fn check_offers(&mut self, version: u64) {
        self.is_stale |= self.offers_version != version;
    }

    /// Marks the record as stale unless it has this version of the filters.
    pub(crate) fn check_filters(&mut self, version: u64) {
        self.is_stale |= !self.has_announced_filters(version);
    }

    pub(crate) fn has_announced_filters(&self, version: u64) -> bool {
        self.filters_version == version
    }

    /// Returns when a new record is due, if the last one is stale.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.is_stale.then_some(self.not_before)
    }

    /// Notes that `record` has been made from this version of the publisher's topics.
    pub(crate) fn on_announced(&mut self, record: &Record, offers_version: u64, now: Instant) {
        let entries = record.published.len() + record.subscribed.len() + record.ended.len();
        self.not_before = now + SHORTEST_PAUSE.max(PAUSE_PER_ENTRY * entries as u32);
        self.offers_version = offers_version;
        self.filters_version = record.filters_version;
        self.is_stale = false;
    }
}
