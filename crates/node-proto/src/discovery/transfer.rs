//! Gets each version of a record to each member. A hello carries as much as fits in it, and the
//! member fetches the rest in pages.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use super::Record;
use super::local::LocalNode;
use super::outbox::Priority;
use super::packet::{PAYLOAD, Packet, Page, Step};
use super::partial::{PAGES, Partial};
use super::peer::State;
use super::peers::{FIRST_RETRY, Peers};
use super::record::MAX_RECORD;
use super::timers::Timer;
use crate::NodeId;

/// Once the last page of an answer has come, a missing page has this long to arrive out of order.
const REORDER_TIME: Duration = Duration::from_millis(2);
/// A record that is malformed or too large is not fetched again for this long.
const REFUSAL_PAUSE: Duration = Duration::from_secs(5);
/// The most memory that the records of all members may take.
const MAX_RECORDS: usize = 64 << 20;

/// Starts a new version of this node's record. Each member is sent it, and again a little later
/// unless it has been replaced by then.
pub(super) fn publish(record: Arc<Record>, peers: &mut Peers, local: &mut LocalNode) {
    local.own.revise(record, local.now);
    schedule_for_all(peers, local);
    let delay = local.outbox.paced_backlog(local.now) + FIRST_RETRY;
    local.schedule(delay, Timer::RepeatRecord(local.own.version));
}

/// Schedules this node's record for every member. A member that is already waiting keeps its turn,
/// so a series of changes leaves nobody out.
pub(super) fn schedule_for_all(peers: &mut Peers, local: &mut LocalNode) {
    for (node, peer) in peers.iter_mut() {
        if peer.state == State::Alive && !peer.is_update_queued {
            peer.is_update_queued = true;
            let delay = local.outbox.next_paced_delay(local.now);
            local.schedule(delay, Timer::SendRecord(node));
        }
    }
}

pub(super) fn send_record(node: NodeId, peers: &mut Peers, local: &mut LocalNode) {
    let Some(peer) = peers.get_mut(node) else { return };
    peer.is_update_queued = false;
    if let Some(route) = peer.route() {
        local.send_hello(route, None, None);
    }
}

/// Answers a [`Packet::Fetch`] with the next pages of this node's record.
pub(super) fn on_fetch(
    has: u32,
    begun: Step,
    offset: u32,
    route: SocketAddr,
    local: &mut LocalNode,
) {
    if !local.outbox.has_room(Priority::Pages, local.now) {
        return;
    }
    let (step, deltas) = local.own.deltas(has, begun);
    let can_resume = step == begun && (offset as usize) < deltas.len();
    let start = if can_resume { offset as usize } else { 0 };
    let total = deltas.len() as u32;
    let pages = deltas[start..].chunks(PAYLOAD).take(PAGES);
    for (offset, bytes) in (start as u32..).step_by(PAYLOAD).zip(pages) {
        local.outbox.send(route, &Packet::Page(Page { step, total, offset, bytes }), local.now);
    }
}

/// Takes a page of a member's record, and asks for more when that is due.
pub(super) fn on_page(node: NodeId, page: Page<'_>, peers: &mut Peers, local: &mut LocalNode) {
    let all_records = peers.record_bytes;
    let Some(peer) = peers.get_mut(node) else { return };
    let step = page.step;
    peer.note_version(step.to);
    if page.bytes.is_empty() || !(step.from..step.to).contains(&peer.version) {
        return;
    }
    let other_records = all_records - peer.record_bytes;
    let total = page.total as usize;
    let offset = page.offset as usize;
    let end = offset + page.bytes.len();
    if total > 2 * MAX_RECORD || other_records + total > MAX_RECORDS || end > total {
        return refuse(node, peers, local);
    }
    if page.bytes.len() == total {
        return apply_deltas(node, step, page.bytes, peers, local);
    }

    // Pages may be reordered, so any page can begin a transfer. Only a first page replaces one that
    // is under way.
    if peer.partial.as_ref().is_none_or(|partial| partial.step != step && offset == 0) {
        peer.partial = Some(Box::new(Partial::new(step)));
    }
    let Some(partial) = peer.partial.as_mut().filter(|partial| partial.step == step) else {
        return;
    };
    let is_new = partial.add(offset, page.bytes);
    let received = partial.start.len();
    let asked = partial.asked.min(total);
    let has_last_page = partial.ahead.range(asked.saturating_sub(PAYLOAD)..).next().is_some();
    let whole = (received >= total).then(|| std::mem::take(&mut partial.start));
    peer.record_bytes = peer.record_bytes.max(total);
    peers.record_bytes = other_records + peer.record_bytes;

    if let Some(deltas) = whole {
        apply_deltas(node, step, &deltas, peers, local);
    } else if received >= asked {
        peers.restart_contact(node, Duration::ZERO, local);
    } else if is_new || end == asked {
        let delay = if has_last_page { REORDER_TIME } else { FIRST_RETRY + peers.round_trip(node) };
        peers.restart_contact(node, delay, local);
    }
}

fn refuse(node: NodeId, peers: &mut Peers, local: &mut LocalNode) {
    local.counters.malformed += 1;
    if let Some(peer) = peers.get_mut(node) {
        peer.partial = None;
    }
    peers.restart_contact(node, REFUSAL_PAUSE, local);
}

fn apply_deltas(node: NodeId, step: Step, deltas: &[u8], peers: &mut Peers, local: &mut LocalNode) {
    let all_records = peers.record_bytes;
    let Some(peer) = peers.get_mut(node) else { return };
    let other_records = all_records - peer.record_bytes;
    let record = match &peer.record {
        Some(old) if step.from > 0 => old.after(deltas),
        _ => Record::parse(deltas),
    };
    let Some(record) = record.filter(|record| other_records + record.size() <= MAX_RECORDS) else {
        return refuse(node, peers, local);
    };
    peer.set_record(record, step.to);
    let is_verified = peer.verified;
    peers.record_bytes = other_records + peer.record_bytes;
    if is_verified {
        peers.restart_contact(node, Duration::ZERO, local);
    }
    peers.list(node, local);
}
