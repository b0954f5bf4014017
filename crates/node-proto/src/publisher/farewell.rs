//! A publisher's last words: the length of each topic, so that every subscriber can count what it lacks.

use foldhash::HashMap;

use super::needs::need_of;
use super::notices;
use super::packer::{Packer, Wire};
use super::store::Store;
use super::topics::Stage;
use super::window::Load;
use crate::NodeId;
use crate::protocol::item::Item;
use crate::wire::Position;

/// For each subscriber, the ends of the topics that it may not have confirmed.
pub type Farewells = HashMap<NodeId, Vec<Position>>;

/// Ends every topic for every subscriber, whatever room it has. Returns the same for discovery to say, since
/// the connection's word may be stuck behind what is unconfirmed.
pub(super) fn say(store: &mut Store, out: &mut Packer<impl Wire>) -> Farewells {
    let Store { history, table, .. } = store;
    let mut farewells = Farewells::default();
    history.index();
    let nodes = table.peers.iter().filter_map(|(index, peer)| Some((index, peer.node?)));
    for (index, node) in Vec::from_iter(nodes) {
        notices::send(index, table, true, out);
        for ids in table.topics_of(index).chunks(1024) {
            let mut items = Vec::new();
            for &id in ids {
                let (topic, length) = (&table.topics[id], history.track(id).next);
                let Some(cursor) = topic.cursor(index) else { continue };
                if cursor.stage != Stage::Ended {
                    Item::End { topic: topic.key, length: Some(length) }.put(&mut items);
                }
                let need = need_of(table, topic, cursor);
                if need.sequence.min(history.sequence_at(id, need.place)) < length {
                    farewells.entry(node).or_default().push((topic.key, length));
                }
            }
            out.put(&mut table.peers, &[index], &items, Load::NONE);
        }
    }
    out.finish();
    farewells
}
