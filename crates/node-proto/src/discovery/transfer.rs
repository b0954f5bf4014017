//! Getting each version of a record to each member. A greeting carries what fits in it, and the rest is
//! fetched in pages.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use super::greeting::RETRY;
use super::packet::{PAYLOAD, Packet, Page, Step};
use super::partial::{PAGES, Partial};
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

impl Discovery {
    /// Starts a new version of our record. Each member is sent it, and once more if it lasts.
    pub(super) fn revise(&mut self, record: Arc<Record>) {
        self.own.revise(record);
        self.revised = Some(self.now);
        self.tell_everyone();
        self.schedule(
            self.slot.saturating_duration_since(self.now) + RETRY,
            Task::Remind(self.own.version),
        );
    }

    /// A member that is waiting keeps its turn, so that a stream of changes leaves nobody out.
    pub(super) fn tell_everyone(&mut self) {
        let mut due = Vec::new();
        for (&node, peer) in self.peers.iter_mut().filter(|(_, peer)| peer.state == State::Alive) {
            due.extend((!std::mem::replace(&mut peer.is_update_queued, true)).then_some(node));
        }
        for node in due {
            let delay = self.next_slot();
            self.schedule(delay, Task::Tell(node));
        }
    }

    pub(super) fn tell(&mut self, node: NodeId) {
        let Some(peer) = self.peers.get_mut(&node) else { return };
        peer.is_update_queued = false;
        peer.route().into_iter().for_each(|route| self.hello(route, false, None, true));
    }

    pub(super) fn on_fetch(&mut self, has: u32, begun: Step, offset: u32, route: SocketAddr) {
        // Long records leave half of a burst to the greetings.
        if self.spent > self.now + BURST / 2 {
            return;
        }
        let (step, deltas) = self.own.deltas(has, begun);
        let start = Some(offset as usize).filter(|&it| step == begun && it < deltas.len());
        let (start, total) = (start.unwrap_or(0), deltas.len() as u32);
        let batch = deltas[start..deltas.len().min(start + PAGES * PAYLOAD)].to_vec();
        for (offset, bytes) in (start as u32..).step_by(PAYLOAD).zip(batch.chunks(PAYLOAD)) {
            self.send(route, &Packet::Page(Page { step, total, offset, bytes }));
        }
    }

    pub(super) fn on_page(&mut self, node: NodeId, page: Page<'_>) {
        let Some(peer) = self.peers.get_mut(&node) else { return };
        let (step, total, offset) = (page.step, page.total as usize, page.offset as usize);
        peer.note_version(step.to);
        if page.bytes.is_empty() || !(step.from..step.to).contains(&peer.version) {
            return;
        }
        let (others, end) = (self.record_bytes - peer.record_bytes, offset + page.bytes.len());
        if total > 2 * MAX_RECORD || others + total > MAX_RECORDS || end > total {
            return self.refuse(node);
        }
        if page.bytes.len() == total {
            return self.on_deltas(node, step, page.bytes);
        }
        // Any page of the first answer may be the first to come.
        if peer.partial.as_ref().is_none_or(|partial| partial.step != step && offset == 0) {
            peer.partial = Some(Box::new(Partial::new(step)));
        }
        let Some(partial) = peer.partial.as_mut().filter(|it| it.step == step) else { return };
        peer.record_bytes = peer.record_bytes.max(total);
        self.record_bytes = others + peer.record_bytes;
        let is_new = partial.add(offset, page.bytes);
        let (have, asked) = (partial.start.len(), partial.asked.min(total));
        if have >= total {
            let deltas = std::mem::take(&mut partial.start);
            self.on_deltas(node, step, &deltas);
        } else if have >= asked {
            peer.next_attempt = None;
            self.pursue_after(node, Duration::ZERO);
        } else if is_new || end == asked {
            let is_over = partial.ahead.range(asked.saturating_sub(PAYLOAD)..).next().is_some();
            let delay = if is_over { STRAGGLER } else { RETRY + peer.round_trip };
            peer.next_attempt = None;
            self.pursue_after(node, delay);
        }
    }

    fn refuse(&mut self, node: NodeId) {
        self.counters.malformed += 1;
        self.peers.entry(node).and_modify(|peer| (peer.next_attempt, peer.partial) = (None, None));
        self.pursue_after(node, REFUSAL_PAUSE);
    }

    fn on_deltas(&mut self, node: NodeId, step: Step, deltas: &[u8]) {
        let Some(peer) = self.peers.get_mut(&node) else { return };
        let others = self.record_bytes - peer.record_bytes;
        let record = match peer.record.as_ref().filter(|_| step.from > 0) {
            Some(old) => old.after(deltas),
            None => Record::parse(deltas),
        };
        let Some(record) = record.filter(|record| others + record.size() <= MAX_RECORDS) else {
            return self.refuse(node);
        };
        if let Some(old) = peer.record.take().filter(|old| old.addresses != record.addresses) {
            let is_gone = |address: &_| {
                old.addresses.contains(address) && !record.addresses.contains(address)
            };
            peer.verified &= !peer.route().is_some_and(|route| is_gone(&route));
            peer.addresses.retain(|address| !is_gone(address));
        }
        let local = peer.route().is_some_and(|route| route.ip().is_loopback());
        let usable = record.addresses.iter().filter(|address| local || !address.ip().is_loopback());
        usable.for_each(|&address| peer.add_address(address));
        peer.partial.take_if(|partial| partial.step.to <= step.to);
        (peer.record_bytes, self.record_bytes) = (record.size(), others + record.size());
        (peer.version, peer.record) = (step.to, Some(Arc::new(record)));
        if peer.verified {
            peer.next_attempt = None;
            self.pursue_after(node, Duration::ZERO);
        }
        self.list(node);
    }
}
