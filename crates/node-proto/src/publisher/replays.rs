//! Sending a topic's kept values again, for a new receiver of a node that has had them.

use super::history::History;
use super::packer::{Packer, Wire};
use super::peer::{PeerIndex, Replays};
use super::table::Table;
use super::uplink::Priority;
use super::window::Load;
use crate::protocol::item::{Item, Piece};
use crate::protocol::request::Replay;

/// The items that are packed at once, and the most of a value that one piece has.
const ENOUGH: usize = 16 * 1024;

/// Sends a peer some of its replays, in the room that it has divided by `divisor`.
pub(super) fn serve(
    index: PeerIndex,
    divisor: usize,
    table: &mut Table,
    history: &mut History,
    out: &mut Packer<impl Wire>,
) {
    let (mut room, mut items) =
        (out.room(&table.peers[index], Priority::Spare) / divisor, Vec::new());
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

/// Writes the next item, if there is one.
fn write(index: PeerIndex, table: &mut Table, history: &History, items: &mut Vec<u8>) {
    let peer = &mut table.peers[index];
    let Replays { asked, offset } = &mut peer.replays;
    let Some(Replay { token, from: (key, next), until }) = asked.front_mut() else { return };
    let track = table.topics.with_key(*key).map(|_| history.track(key.id()));
    // A value that is no longer held has been replaced by a newer one, which the receiver gets
    // anyway.
    let held = track.map_or(0..0, |track| track.first_held().max(*next)..track.next.min(*until));
    if held.start != *next {
        (*next, *offset) = (held.start, 0);
    }
    let Some(track) = track.filter(|_| !held.is_empty()) else {
        Item::Replayed { token: *token, topic: *key }.put(items);
        *offset = 0;
        asked.pop_front();
        return;
    };
    let message = history.message(key.id(), *next);
    let (value, total) = (message.value.bytes(), message.value.len());
    let rest = if total > peer.largest { &[] } else { &value[*offset..] };
    let bytes = &rest[..rest.len().min(ENOUGH)];
    let (position, time) = ((*key, *next), message.time);
    let piece = Piece { position, time, total: total as u32, offset: *offset as u32, bytes };
    Item::Again { token: *token, newest: track.last, piece }.put(items);
    *offset += bytes.len();
    if bytes.len() == rest.len() {
        (*next, *offset) = (*next + 1, 0);
    }
}
