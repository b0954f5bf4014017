//! Counts what each subscriber has yet to confirm, and what it has lost.

use std::cmp::Reverse;

use super::history::History;
use super::log::Place;
use super::needs::{need_of, need_on_group, unsent};
use super::peer::{Pace, Peer, PeerIndex, Route};
use super::reachability::Reachability;
use super::store::Store;
use super::table::Table;
use super::topics::{Cursor, Stage, Topic};
use super::track::{Need, Track};
use crate::encoding::TopicId;
use crate::status::{LagFigures, MAX_LAGGARDS, MAX_TOPICS, NodeStatus, TopicFigures};
use crate::{NodeEvent, NodeStats};

/// The figures of one subscribing node.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Tally {
    pub(super) unconfirmed: u64,
    /// The messages that the node has lost to the history's limits or because of their size,
    /// whether or not it knows that yet.
    pub(super) lost: u64,
}

/// Returns the tallies of all peers, by their indexes. A group's tally is empty.
pub(super) fn tallies(table: &Table, history: &mut History) -> Vec<Tally> {
    let mut tallies = vec![Tally::default(); table.peers.bound()];
    let mut any_is_behind = false;
    for (index, peer) in table.peers.iter().filter(|(_, peer)| peer.node.is_some()) {
        tallies[index as usize] = Tally::of_sent(peer);
        any_is_behind |= has_unsent(peer, history);
    }
    if any_is_behind {
        history.index();
        for topic in table.topics.iter() {
            for cursor in
                topic.cursors.iter().filter(|cursor| table.peers[cursor.peer].node.is_some())
            {
                tallies[cursor.peer as usize].add_unsent(table, topic, cursor, history);
            }
        }
    }
    tallies
}

/// Returns only each peer's [`Tally::lost`]. This is called often, and unlike [`tallies`] it needs
/// no index of the log.
pub(super) fn losses(table: &Table, history: &History) -> Vec<u64> {
    let mut losses = vec![0; table.peers.bound()];
    let mut any_is_behind = false;
    for (index, peer) in table.peers.iter() {
        losses[index as usize] = peer.skipped;
        any_is_behind |= peer.backlog.topics > 0;
    }
    if any_is_behind {
        for topic in table.topics.iter() {
            for cursor in &topic.cursors {
                losses[cursor.peer as usize] +=
                    dropped_unsent(history.track(topic.key.id()), cursor);
            }
        }
    }
    losses
}

impl Tally {
    pub(super) fn of(index: PeerIndex, table: &Table, history: &mut History) -> Self {
        let mut tally = Self::of_sent(&table.peers[index]);
        if has_unsent(&table.peers[index], history) {
            history.index();
            for topic in table.topics_of(index).into_iter().map(|id| &table.topics[id]) {
                if let Some(cursor) = topic.cursor(index) {
                    tally.add_unsent(table, topic, cursor, history);
                }
            }
        }
        tally
    }

    fn of_sent(peer: &Peer) -> Self {
        Self { unconfirmed: peer.window.unconfirmed().messages, lost: peer.skipped }
    }

    /// Adds the messages of a topic that the peer's connection has not carried.
    fn add_unsent(&mut self, table: &Table, topic: &Topic, cursor: &Cursor, history: &History) {
        let id = topic.key.id();
        let peer = &table.peers[cursor.peer];
        let track = history.track(id);
        let end = track.next.min(cursor.until);
        self.lost += dropped_unsent(track, cursor);
        match cursor.stage {
            Stage::Current => {
                self.unconfirmed +=
                    track.next - first(history, id, Need { place: unsent(peer), ..Need::NONE });
            }
            Stage::Behind => self.unconfirmed += end.saturating_sub(cursor.next),
            // Only the subscriber knows how much it lacks, and it has been asked.
            Stage::Recalled => self.unconfirmed += u64::from(cursor.next < track.next),
            Stage::OnGroup | Stage::Ended => {}
        }
        if cursor.until < u64::MAX {
            self.unconfirmed +=
                track.next - first(history, id, need_on_group(table, topic, peer)).max(end);
        }
    }
}

/// Counts the messages that the history dropped while they waited for a peer, and that the peer has
/// not been told of.
fn dropped_unsent(track: &Track, cursor: &Cursor) -> u64 {
    let next = cursor.next + u64::from(cursor.offset > 0);
    match cursor.stage {
        Stage::Behind => track.first_held().min(track.next).min(cursor.until).saturating_sub(next),
        _ => 0,
    }
}

fn has_unsent(peer: &Peer, history: &History) -> bool {
    peer.backlog.topics > 0 || !peer.groups.is_empty() || unsent(peer) < history.log.end()
}

/// Adds the topics, and the subscribers that do not keep up, to a node's status.
pub(super) fn describe(
    table: &Table,
    history: &mut History,
    reachability: &Reachability,
    status: &mut NodeStatus,
) {
    let tallies = tallies(table, history);
    let mut registered = Vec::from_iter(
        table
            .topics
            .iter()
            .filter(|topic| topic.end().is_none() && !crate::topic::is_reserved(&topic.name)),
    );
    if registered.len() > MAX_TOPICS {
        registered.select_nth_unstable_by_key(MAX_TOPICS, |topic| topic.key);
        registered.truncate(MAX_TOPICS);
    }
    registered.sort_unstable_by_key(|topic| topic.key);
    history.index();
    for topic in registered {
        let id = topic.key.id();
        let published = history.track(topic.key.id()).next;
        let mut figures = TopicFigures { published, ..TopicFigures::default() };
        for cursor in
            topic.cursors.iter().filter(|cursor| table.peers[cursor.peer].is_connected_node())
        {
            figures.subscribers += 1;
            figures.unconfirmed += published - first(history, id, need_of(table, topic, cursor));
        }
        status.topics.push((topic.name.to_string(), figures));
    }
    let lag = |(index, peer): (PeerIndex, &Peer)| {
        let Tally { unconfirmed, lost } = tallies[index as usize];
        let behind = if peer.pace == Pace::Live { 0 } else { unconfirmed };
        let unreached_groups = peer.node.map_or(0, |node| reachability.unreached(node));
        let lag = LagFigures { behind, lost, unreached_groups };
        peer.node
            .filter(|_| peer.is_connected_node() && lag != LagFigures::default())
            .map(|node| (node, lag))
    };
    status.laggards.extend(table.peers.iter().filter_map(lag));
    status.laggards.sort_unstable_by_key(|(_, lag)| Reverse((lag.behind, lag.lost)));
    status.laggards.truncate(MAX_LAGGARDS);
}

/// Returns the number of a topic's first needed message, or of its next message if none is needed.
fn first(history: &History, id: TopicId, need: Need) -> u64 {
    let next = history.track(id).next.min(need.sequence);
    if need.place == Place::MAX { next } else { next.min(history.sequence_at(id, need.place)) }
}

/// Writes the counters that follow from the history and the peers. Of subscribers that have gone, `undeliverable`
/// messages were unconfirmed and `lost` ones were overrun.
pub(super) fn count(store: &mut Store, undeliverable: u64, lost: u64, stats: &mut NodeStats) {
    let Store { history, table, members, unlisted, .. } = store;
    let tallies = tallies(table, history);
    stats.published = history.published;
    let unconfirmed = undeliverable + tallies.iter().map(|tally| tally.unconfirmed).sum::<u64>();
    stats.unconfirmed = unconfirmed.max(unlisted.messages(history));
    stats.stranded = unlisted.stranded(history);
    stats.overrun = tallies.iter().map(|tally| tally.lost).fold(lost, u64::saturating_add);
    let away = table.peers.iter().filter(|(_, peer)| matches!(peer.route, Route::Away { .. }));
    let away =
        away.filter_map(|(_, peer)| peer.node).filter(|node| !members.expected.contains_key(node));
    stats.unreached_subscribers = members.expected.len() + away.count();
}

/// Returns an event for each subscriber that has lost more since the last call.
pub(super) fn new_overruns(store: &mut Store) -> Vec<NodeEvent> {
    let Store { history, table, .. } = store;
    let mut events = Vec::new();
    for (index, lost) in (0..).zip(losses(table, history)).filter(|&(_, lost)| lost > 0) {
        let peer = &mut table.peers[index];
        if let Some(node) = peer.node.filter(|_| peer.announced < lost) {
            peer.announced = lost;
            events.push(NodeEvent::Overrun { node, lost });
        }
    }
    events
}
