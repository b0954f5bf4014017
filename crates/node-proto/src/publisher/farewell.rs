//! The farewell of a closing publisher. It gives the length of each topic, so that every subscriber
//! can count what it has missed.

use foldhash::HashMap;

use super::history::History;
use super::needs::need_of;
use super::notices;
use super::packer::{Packer, Transport};
use super::peer::{Group, PeerIndex};
use super::store::Store;
use super::table::Table;
use super::topics::{Stage, Topic};
use super::window::Load;
use crate::protocol::farewell::{Farewell, FarewellKind, Farewells, TopicEnd};
use crate::protocol::item::Item;

/// The ends that one node is sent have at most this size together.
const MAX_ENDS: usize = 3 << 20;

/// Ends every topic on every connection, even beyond the windows. Returns the same information for
/// discovery or the brokers to deliver.
pub(super) fn say(
    store: &mut Store,
    out: &mut Packer<impl Transport>,
    has_failed: bool,
) -> Farewells {
    let Store { history, table, members, .. } = store;
    history.index();
    let plain = Farewell { clock: out.clock, last: history.last, version: 0, ends: 0, has_failed };
    let has_forgotten = table.topics.forgotten.is_some();
    let all = table.topics.iter().filter(|topic| history.track(topic.key.id()).next > 0);
    let version = if has_forgotten { 0 } else { u64::MAX };
    let general = with_ends(Farewell { version, ..plain }, all, history);
    let mut by_node =
        HashMap::from_iter(members.missed().map(|node| (node, FarewellKind::General)));
    for (node, version) in members.filters_versions() {
        // The member may want an ended topic that is no longer offered, so the farewell promises
        // only what the member is known to have had.
        let version = if table.topics.withdrawn_until > 0 { members.served(node) } else { version };
        let own = FarewellKind::Own(Farewell { version, ..plain }, Vec::new());
        by_node.insert(
            node,
            if members.expected.contains_key(&node) { FarewellKind::General } else { own },
        );
    }
    let nodes = table.peers.iter().filter_map(|(index, peer)| Some((index, peer.node?)));
    for (index, node) in Vec::from_iter(nodes) {
        let peer = &table.peers[index];
        let is_whole = table.knows_all_owed(index);
        let version = peer.version;
        let is_behind = members.expected.contains_key(&node);
        let farewell = Farewell { version: if is_whole { version } else { 0 }, ..plain };
        let (farewell, ends) = with_ends(farewell, unconfirmed(index, table, history), history);
        by_node.insert(
            node,
            if is_behind { FarewellKind::General } else { FarewellKind::Own(farewell, ends) },
        );
        end_all(index, Farewell { version, ..plain }, table, history, out);
    }
    out.finish();
    Farewells { plain, general, by_node }
}

fn unconfirmed<'a>(
    index: PeerIndex,
    table: &'a Table,
    history: &'a History,
) -> impl Iterator<Item = &'a Topic> {
    table.topics_of(index).into_iter().map(|id| &table.topics[id]).filter(move |topic| {
        let id = topic.key.id();
        let track = history.track(topic.key.id());
        topic.cursor(index).map(|cursor| need_of(table, topic, cursor)).is_some_and(|need| {
            // A gap that has been sent is not counted as a message, but it may be unconfirmed too.
            let peer = &table.peers[index];
            let group = topic.group.and_then(|sender| table.peers[sender].group());
            let lags_on = |group: &Group| {
                peer.groups
                    .iter()
                    .any(|own| own.group == group.number && own.confirmed < group.batches)
            };
            let may_have_gap =
                track.next > 0 && (!peer.window.is_confirmed() || group.is_some_and(lags_on));
            may_have_gap || need.sequence.min(history.sequence_at(id, need.place)) < track.next
        })
    })
}

fn with_ends<'a>(
    mut farewell: Farewell,
    topics: impl Iterator<Item = &'a Topic>,
    history: &History,
) -> (Farewell, Vec<TopicEnd>) {
    let mut ends = Vec::new();
    let mut size = 0;
    for Topic { key, name, created, .. } in topics {
        let track = history.track(key.id());
        let name = name.clone();
        let length = track.next;
        let last = track.last;
        let end = TopicEnd { key: *key, name, length, created: *created, last };
        size += end.size();
        if size > MAX_ENDS {
            farewell.version = 0;
            break;
        }
        ends.push(end);
    }
    (Farewell { ends: ends.len() as u32, ..farewell }, ends)
}

fn end_all(
    index: PeerIndex,
    farewell: Farewell,
    table: &mut Table,
    history: &History,
    out: &mut Packer<impl Transport>,
) {
    let is_last = true;
    notices::send(index, table, is_last, out);
    let mut items = Vec::new();
    for ids in table.topics_of(index).chunks(1024) {
        for topic in ids.iter().map(|&id| &table.topics[id]) {
            if topic.cursor(index).is_some_and(|cursor| cursor.stage != Stage::Ended) {
                let length = Some(history.track(topic.key.id()).next);
                Item::End { topic: topic.key, length }.put(&mut items);
            }
        }
        out.put(&mut table.peers, &[index], &items, Load::NONE);
        items.clear();
    }
    Item::Farewell(farewell).put(&mut items);
    out.put(&mut table.peers, &[index], &items, Load::NONE);
}
