//! Tells a subscriber which topics start and end. These notices go ahead of its messages, and count
//! towards its window.

use std::mem;

use super::packer::{Packer, Transport};
use super::peer::{Opening, PeerIndex};
use super::table::Table;
use super::uplink::Priority;
use super::window::Load;
use crate::protocol::item::{Item, Open, Synced};

/// Items are handed to the packer once they reach this size.
const ENOUGH: usize = 16 * 1024;

/// Sends a peer's notices while it has room, or all of them if this `is_last` chance. Returns
/// whether this call has opened the last of its new topics.
pub(super) fn send(
    index: PeerIndex,
    table: &mut Table,
    is_last: bool,
    out: &mut Packer<impl Transport>,
) -> bool {
    let mut items = Vec::new();
    let was_opening = !table.peers[index].notices.opens.is_empty();
    loop {
        let peer = &mut table.peers[index];
        if peer.notices.is_empty() || (!is_last && out.room(peer, Priority::Live) == 0) {
            return was_opening && peer.notices.opens.is_empty();
        }
        let notices = &mut peer.notices;
        let version = peer.version;
        while items.len() < ENOUGH {
            let item = if let Some((key, Opening { start, kept, newest, is_late, goes_on })) =
                notices.opens.pop_first()
            {
                let start = (key, start);
                let topic = &table.topics[key.id()];
                let name = &topic.name;
                let keep_last = topic.keep_last;
                Item::Open(Open { start, kept, newest, keep_last, is_late, goes_on, version, name })
            } else if mem::take(&mut notices.sync) {
                Item::Synced(Synced { version, registrations: table.topics.registrations })
            } else if mem::take(&mut notices.lost_earlier) {
                Item::LostEarlier
            } else if !notices.loss.is_none() {
                let loss = mem::take(&mut notices.loss);
                Item::Lost { count: loss.count, is_open: loss.is_open }
            } else if let Some((topic, length)) = notices.ends.pop_front() {
                Item::End { topic, length }
            } else if let Some(topic) = notices.recalls.pop() {
                Item::Recall(topic)
            } else {
                break;
            };
            item.put(&mut items);
        }
        out.put(&mut table.peers, &[index], &items, Load::NONE);
        items.clear();
    }
}

/// Tells each subscriber how many batches its groups have been sent, so that it notices when a
/// group no longer reaches it.
pub(super) fn send_marks(table: &mut Table, out: &mut Packer<impl Transport>) {
    let groups = table.groups.iter().filter_map(|&index| table.peers[index].group());
    let groups = Vec::from_iter(groups.map(|group| (group.number, group.batches)));
    let listens = |(index, peer): (PeerIndex, &super::peer::Peer)| {
        (!peer.groups.is_empty() && out.room(peer, Priority::Live) > 0).then_some(index)
    };
    for index in Vec::from_iter(table.peers.iter().filter_map(listens)) {
        let mut items = Vec::new();
        for listening in &mut table.peers[index].groups {
            let sent = groups.iter().find(|(number, _)| *number == listening.group);
            if let Some(&(group, batches)) =
                sent.filter(|&&(_, batches)| batches > listening.confirmed.max(listening.marked))
            {
                listening.marked = batches;
                Item::Mark((group, batches)).put(&mut items);
            }
        }
        if !items.is_empty() {
            out.put(&mut table.peers, &[index], &items, Load::NONE);
        }
    }
}
