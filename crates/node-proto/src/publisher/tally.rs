//! A publisher's figures: what each subscriber has yet to confirm, and what it has lost.

use std::cmp::Reverse;

use super::history::History;
use super::log::Place;
use super::needs::{need_of, need_on_group, unsent};
use super::peer::{Pace, PeerIndex};
use super::table::Table;
use super::topics::Stage;
use super::track::Need;
use crate::status::{LagFigures, MAX_LAGGARDS, MAX_TOPICS, NodeStatus, TopicFigures};
use crate::wire::TopicId;

/// The figures of one subscribing node.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Tally {
    pub(super) unconfirmed: u64,
    /// The messages that it has lost to the history's limits or to their size, whether it knows that yet or
    /// not.
    pub(super) lost: u64,
}

/// Those of all subscribing nodes, or `only` of one, by their peers' indexes.
pub(super) fn tallies(table: &Table, history: &mut History, only: Option<PeerIndex>) -> Vec<Tally> {
    let counts = |index: PeerIndex| {
        only.is_none_or(|only| only == index) && table.peers[index].node.is_some()
    };
    let (mut tallies, mut is_simple) = (vec![Tally::default(); table.peers.bound()], true);
    for (index, peer) in table.peers.iter().filter(|&(index, _)| counts(index)) {
        tallies[index as usize] =
            Tally { unconfirmed: peer.window.unconfirmed().messages, lost: peer.skipped };
        is_simple &=
            peer.backlog.topics == 0 && peer.groups.is_empty() && unsent(peer) >= history.log.end();
    }
    if is_simple {
        return tallies;
    }
    history.index();
    let all = || table.topics.iter().map(|topic| topic.key.id()).collect();
    for id in only.map_or_else(all, |index| table.topics_of(index)) {
        let (topic, track) = (&table.topics[id], history.track(id));
        for cursor in topic.cursors.iter().filter(|cursor| counts(cursor.peer)) {
            let (peer, tally) = (&table.peers[cursor.peer], &mut tallies[cursor.peer as usize]);
            let end = track.next.min(cursor.until);
            match cursor.stage {
                Stage::Current => {
                    tally.unconfirmed += track.next
                        - first(history, id, Need { sequence: u64::MAX, place: unsent(peer) })
                }
                Stage::Behind => {
                    let next = cursor.next + u64::from(cursor.offset > 0);
                    tally.unconfirmed += end.saturating_sub(cursor.next);
                    tally.lost += track.first_held().min(end).saturating_sub(next);
                }
                // Only the subscriber knows how much it lacks, and it has been asked.
                Stage::Recalled => tally.unconfirmed += u64::from(cursor.next < track.next),
                Stage::OnGroup | Stage::Ended => {}
            }
            if cursor.until < u64::MAX {
                tally.unconfirmed +=
                    track.next - first(history, id, need_on_group(table, topic, peer)).max(end);
            }
        }
    }
    tallies
}

/// Adds the topics, and the subscribers that do not keep up.
pub(super) fn describe(table: &Table, history: &mut History, status: &mut NodeStatus) {
    let tallies = tallies(table, history, None);
    let mut registered = Vec::from_iter(table.topics.iter().filter(|topic| topic.end().is_none()));
    if registered.len() > MAX_TOPICS {
        registered.select_nth_unstable_by_key(MAX_TOPICS, |topic| topic.key);
        registered.truncate(MAX_TOPICS);
    }
    registered.sort_unstable_by_key(|topic| topic.key);
    history.index();
    for topic in registered {
        let (id, published) = (topic.key.id(), history.track(topic.key.id()).next);
        let mut figures = TopicFigures { published, ..TopicFigures::default() };
        for cursor in
            topic.cursors.iter().filter(|cursor| table.peers[cursor.peer].is_connected_node())
        {
            figures.subscribers += 1;
            figures.unconfirmed += published - first(history, id, need_of(table, topic, cursor));
        }
        status.topics.push((topic.name.to_string(), figures));
    }
    let lag = |(index, peer): (PeerIndex, &super::peer::Peer)| {
        let Tally { unconfirmed, lost } = tallies[index as usize];
        let lag =
            LagFigures { behind: if peer.pace == Pace::Live { 0 } else { unconfirmed }, lost };
        peer.node
            .filter(|_| peer.is_connected_node() && lag != LagFigures::default())
            .map(|node| (node, lag))
    };
    status.laggards.extend(table.peers.iter().filter_map(lag));
    status.laggards.sort_unstable_by_key(|(_, lag)| Reverse((lag.behind, lag.lost)));
    status.laggards.truncate(MAX_LAGGARDS);
}

/// The number of a topic's first message that is needed, or else of its next.
fn first(history: &History, id: TopicId, need: Need) -> u64 {
    let next = history.track(id).next.min(need.sequence);
    if need.place == Place::MAX { next } else { next.min(history.sequence_at(id, need.place)) }
}
