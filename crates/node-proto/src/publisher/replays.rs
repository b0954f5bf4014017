//! Sends a topic's kept values again, for a new receiver in a node that has had them already.

use super::history::History;
use super::packer::{Packer, Transport};
use super::peer::{PeerIndex, Replays};
use super::table::Table;
use super::uplink::Priority;
use super::window::Load;
use crate::protocol::item::{Item, Piece};
use crate::protocol::request::Replay;

/// Items are handed to the packer once they reach this size, which is also the size of a piece.
const ENOUGH: usize = 16 * 1024;

/// Sends a peer some of its replays, using at most its room divided by `divisor`.
pub(super) fn serve(
    index: PeerIndex,
    divisor: usize,
    table: &mut Table,
    history: &mut History,
    out: &mut Packer<impl Transport>,
) {
    let mut room = out.room(&table.peers[index], Priority::Spare) / divisor;
    let mut items = Vec::new();
    history.index();
    while room > 0 && !table.peers[index].replays.is_empty() {
        while items.len() < ENOUGH.min(room) && !table.peers[index].replays.is_empty() {
            write(index, table, history, &mut items);
        }
        out.put(&mut table.peers, &[index], &items, Load::NONE);
        room = room.saturating_sub(items.len());
        items.clear();
    }
}

/// Writes the next item of a peer's first replay.
fn write(index: PeerIndex, table: &mut Table, history: &History, items: &mut Vec<u8>) {
    let peer = &mut table.peers[index];
    let Replays { asked, offset } = &mut peer.replays;
    let Some(Replay { token, from: (key, next), until }) = asked.front_mut() else { return };
    let track = table.topics.with_key(*key).map(|_| history.track(key.id()));
    // A value that is no longer held has been replaced by a newer one, which the receiver gets
    // anyway.
    let held = track.map_or(0..0, |track| track.first_held().max(*next)..track.next.min(*until));
    if held.start != *next {
        *next = held.start;
        *offset = 0;
    }
    let Some(track) = track.filter(|_| !held.is_empty()) else {
        Item::Replayed { token: *token, topic: *key }.put(items);
        *offset = 0;
        asked.pop_front();
        return;
    };
    let message = history.message(key.id(), *next);
    let value = message.value.bytes();
    let total = message.value.len();
    let rest = if total > peer.largest { &[] } else { &value[*offset..] };
    let bytes = &rest[..rest.len().min(ENOUGH)];
    let position = (*key, *next);
    let time = message.time;
    let piece = Piece { position, time, total: total as u32, offset: *offset as u32, bytes };
    Item::Again { token: *token, newest: track.last, piece }.put(items);
    *offset += bytes.len();
    if bytes.len() == rest.len() {
        *next += 1;
        *offset = 0;
    }
}
