//! Getting each version of a record to each member: its first page is sent, and the others are fetched.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use super::greeting::RETRY;
use super::packet::{PAYLOAD, Packet, Page};
use super::partial::PAGES;
use super::peer::State;
use super::record::MAX_RECORD;
use super::{BURST, Discovery, Record, Task};
use crate::NodeId;

/// How long a page may come after the last of its batch.
const STRAGGLER: Duration = Duration::from_millis(2);
/// A record that is unfit is not fetched again for so long.
const REFUSAL_PAUSE: Duration = Duration::from_secs(5);
/// The memory for the records of all members.
const MAX_RECORDS: usize = 64 << 20;

impl<'a> Page<'a> {
    pub(super) fn of(version: u32, record: &'a [u8], offset: usize, most: usize) -> Self {
        let bytes = &record[offset..record.len().min(offset + most)];
        Self { version, total: record.len() as u32, offset: offset as u32, bytes }
    }
}

impl Discovery {
    /// Starts a new version of our record. Each member is sent it, and once more if it lasts.
    pub(super) fn revise(&mut self) {
        (self.version, self.revised) = (self.version + 1, Some(self.now));
        self.tell_everyone();
        self.schedule(
            self.slot.saturating_duration_since(self.now) + RETRY,
            Task::Remind(self.version),
        );
    }

    /// A member that is waiting keeps its turn, so that a stream of changes leaves nobody out.
    pub(super) fn tell_everyone(&mut self) {
        let mut due = Vec::new();
        for (&node, peer) in self.peers.iter_mut().filter(|(_, peer)| peer.state == State::Alive) {
            due.extend((!std::mem::replace(&mut peer.owed, true)).then_some(node));
        }
        for node in due {
            let delay = self.next_slot();
            self.schedule(delay, Task::Tell(node));
        }
    }

    pub(super) fn tell(&mut self, node: NodeId) {
        let Some(peer) = self.peers.get_mut(&node) else { return };
        peer.owed = false;
        peer.route().into_iter().for_each(|route| self.hello(route, false, None, true));
    }

    pub(super) fn on_fetch(&mut self, offset: u32, route: SocketAddr) {
        let encoded = std::mem::take(&mut self.encoded);
        // An offset past the end belongs to an older version.
        let start = Some(offset as usize).filter(|&start| start < encoded.len()).unwrap_or(0);
        // Long records leave half of a burst to the greetings.
        let pages = if self.spent <= self.now + BURST / 2 { PAGES } else { 0 };
        for offset in (start..encoded.len()).step_by(PAYLOAD).take(pages) {
            self.send(route, &Packet::Page(Page::of(self.version, &encoded, offset, PAYLOAD)));
        }
        self.encoded = encoded;
    }

    pub(super) fn on_page(&mut self, node: NodeId, page: Page<'_>) {
        let Some(peer) = self.peers.get_mut(&node) else { return };
        peer.hear_of(page.version);
        if page.version != peer.newest || page.version == peer.version {
            return;
        }
        let (total, offset) = (page.total as usize, page.offset as usize);
        let (others, end) = (self.record_bytes - peer.record_bytes, offset + page.bytes.len());
        if total > MAX_RECORD || others + total > MAX_RECORDS || end > total {
            return self.refuse(node);
        }
        (peer.record_bytes, self.record_bytes) = (total, others + total);
        let partial = peer.partial.get_or_insert_default();
        let is_new = partial.add(offset, page.bytes);
        let (have, asked) = (partial.start.len(), partial.asked.min(total));
        if have >= total {
            let bytes = peer.partial.take().unwrap_or_default().start;
            match Record::parse(&bytes) {
                Some(record) => self.on_record(node, record),
                None => self.refuse(node),
            }
        } else if have >= asked {
            peer.pursuit = None;
            self.pursue_after(node, Duration::ZERO);
        } else if is_new || end == asked {
            let is_over = partial.ahead.range(asked.saturating_sub(PAYLOAD)..).next().is_some();
            peer.pursuit = None;
            self.pursue_after(node, if is_over { STRAGGLER } else { RETRY });
        }
    }

    fn refuse(&mut self, node: NodeId) {
        self.counters.malformed += 1;
        self.peers.entry(node).and_modify(|peer| peer.pursuit = None);
        self.pursue_after(node, REFUSAL_PAUSE);
    }

    fn on_record(&mut self, node: NodeId, record: Record) {
        let Some(peer) = self.peers.get_mut(&node) else { return };
        if let Some(old) = peer.record.take().filter(|old| old.addresses != record.addresses) {
            let is_gone = |address: &_| {
                old.addresses.contains(address) && !record.addresses.contains(address)
            };
            peer.verified &= !peer.route().is_some_and(|route| is_gone(&route));
            peer.addresses.retain(|address| !is_gone(address));
        }
        let local = peer.route().is_some_and(|route| route.ip().is_loopback());
        let usable = record.addresses.iter().filter(|address| local || !address.ip().is_loopback());
        usable.for_each(|&address| peer.consider(address));
        (peer.version, peer.record) = (peer.newest, Some(Arc::new(record)));
        self.list(node);
    }
}
