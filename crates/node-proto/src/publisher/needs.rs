//! What subscribers still need of the history. A blocking history drops none of that, and any other drops
//! it last.

use std::time::{Duration, Instant};

use super::claims::Claims;
use super::log::Place;
use super::members::Members;
use super::peer::{Pace, Peer, Route};
use super::table::Table;
use super::topics::{Cursor, Stage, Topic};
use super::track::Need;
use super::unlisted::Unlisted;
use crate::encoding::TopicId;

/// A subscriber that has been sent everything may be cut off if it acknowledges nothing for this long.
const SILENCE: Duration = Duration::from_millis(200);

#[derive(Debug, Clone, Copy)]
pub(super) struct Needs<'a> {
    pub(super) table: &'a Table,
    pub(super) members: &'a Members,
    pub(super) unlisted: &'a Unlisted,
    pub(super) claims: &'a Claims,
    pub(super) now: Instant,
}

impl Needs<'_> {
    /// Whether anything before a place may be needed. This is quick, and looks at no topic.
    pub(super) fn any_before(&self, end: Place) -> bool {
        let groups = || self.table.groups.iter().map(|&index| &self.table.peers[index]);
        let lags_on = |peer: &Peer, sender: &Peer| {
            let confirmed =
                sender.group().map(|group| group.earliest_from(peer.confirmed_on(group.number)));
            sender.backlog.topics > 0 || confirmed.unwrap_or(Place::MAX).min(unsent(sender)) < end
        };
        let may_need = |peer: &Peer| {
            peer.backlog.topics > 0
                || (!peer.groups.is_empty() && groups().any(|group| lags_on(peer, group)))
                || peer.window.unconfirmed().earliest.min(unsent(peer)) < end
        };
        !self.unlisted.is_empty()
            || self.claims.has_backlog()
            || self.members.expected.values().any(|expected| expected.place < end)
            || self.table.peers.iter().any(|(_, peer)| self.is_waited_for(peer) && may_need(peer))
    }

    /// What a blocking history has to keep of a topic.
    pub(super) fn of(&self, id: TopicId) -> Need {
        let Some(topic) = self.table.topics.get(id) else { return Need::NONE };
        let mut need = Need {
            sequence: self
                .unlisted
                .first(topic.key)
                .unwrap_or(u64::MAX)
                .min(self.claims.held_from(topic)),
            place: self.members.held_from(&topic.name, self.now).unwrap_or(Place::MAX),
        };
        for cursor in
            topic.cursors.iter().filter(|it| self.is_waited_for(&self.table.peers[it.peer]))
        {
            let Need { sequence, place } = need_of(self.table, topic, cursor);
            need = Need { sequence: need.sequence.min(sequence), place: need.place.min(place) };
        }
        need
    }

    /// The place from which some subscriber, present or awaited, may lack a topic's messages.
    pub(super) fn lacked_from(&self, id: TopicId) -> Place {
        let Some(topic) = self.table.topics.get(id) else { return Place::MAX };
        if self.is_awaited(topic) {
            return 0;
        }
        let lacked = |cursor| match need_of(self.table, topic, cursor) {
            Need { sequence: u64::MAX, place } => place,
            _ => 0,
        };
        topic.cursors.iter().map(lacked).min().unwrap_or(Place::MAX)
    }

    /// Tells for each topic whether somebody is behind on it by more than what came after the place `middle`, or
    /// is awaited for it.
    pub(super) fn owed(&self, middle: Place) -> impl Fn(TopicId) -> bool + use<'_> {
        let mut is_behind = vec![false; self.table.peers.bound()];
        for (index, peer) in self.table.peers.iter().filter(|(_, peer)| peer.node.is_some()) {
            let is_silent = peer.window.is_stalled(SILENCE, self.now);
            is_behind[index as usize] = peer.pace != Pace::Live
                || (is_silent && peer.window.unconfirmed().earliest < middle);
        }
        move |id| {
            let Some(topic) = self.table.topics.get(id) else { return false };
            let lags = |cursor: &Cursor| {
                is_behind[cursor.peer as usize]
                    || (cursor.stage == Stage::OnGroup
                        && need_on_group(self.table, topic, &self.table.peers[cursor.peer]).place
                            < middle)
            };
            topic.cursors.iter().any(lags) || self.is_awaited(topic)
        }
    }

    /// Whether a worker group, or a subscriber that is not connected, may come for a topic's messages.
    fn is_awaited(&self, topic: &Topic) -> bool {
        topic.extras.as_ref().is_some_and(|extras| extras.missed_until > Some(self.now))
            || self.members.held_from(&topic.name, self.now).is_some()
            || self.claims.has_backlog_on(topic.key.id())
    }

    fn is_waited_for(&self, peer: &Peer) -> bool {
        match peer.route {
            Route::Direct(_) | Route::Relayed(_) => true,
            Route::Away { held_until, .. } => held_until.is_none_or(|until| self.now < until),
            // A group is waited for only on behalf of those who listen to it.
            Route::Group(_) => false,
        }
    }
}

/// What one subscriber has not confirmed of a topic, and perhaps a little before that.
pub(super) fn need_of(table: &Table, topic: &Topic, cursor: &Cursor) -> Need {
    let peer = &table.peers[cursor.peer];
    let mut need = Need { sequence: u64::MAX, place: peer.window.unconfirmed().earliest };
    match cursor.stage {
        Stage::Current => need.place = need.place.min(unsent(peer)),
        Stage::Behind | Stage::Recalled => need.sequence = cursor.next,
        Stage::OnGroup | Stage::Ended => {}
    }
    if cursor.until < u64::MAX {
        let on_group = need_on_group(table, topic, peer);
        need = Need {
            sequence: need.sequence.min(on_group.sequence),
            place: need.place.min(on_group.place),
        };
    }
    need
}

/// What a topic's group has not sent, or a subscriber has not confirmed of it.
pub(super) fn need_on_group(table: &Table, topic: &Topic, subscriber: &Peer) -> Need {
    let Some((index, group)) =
        topic.group.and_then(|index| Some((index, table.peers[index].group()?)))
    else {
        return Need::NONE;
    };
    let behind = topic.cursor(index).filter(|cursor| cursor.stage == Stage::Behind);
    Need {
        sequence: behind.map_or(u64::MAX, |cursor| cursor.next),
        place: group
            .earliest_from(subscriber.confirmed_on(group.number))
            .min(unsent(&table.peers[index])),
    }
}

/// Where the messages start that a peer is still to get in order.
pub(super) fn unsent(peer: &Peer) -> Place {
    if let Pace::InOrder(place) = peer.pace { place } else { Place::MAX }
}
