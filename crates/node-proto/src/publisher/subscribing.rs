//! Applies changes to a subscriber's filters, and works out where each of its new topics starts.

use foldhash::{HashMap, HashSet};

use super::history::{Held, History, Start};
use super::peer::{FilterStart, Opening, PeerIndex, Unfinished};
use super::table::Table;
use crate::encoding::{TopicId, TopicKey};
use crate::protocol::item::Synced;
use crate::protocol::request::{FilterChange, Resume, Subscribe};
use crate::spool::Value;
use crate::topic::MAX_TOPICS;

/// Applies a `Subscribe`. The peer must be served by topic. `is_first` says that this is the first
/// one on its connection.
pub(super) fn apply(
    index: PeerIndex,
    Subscribe { version, changes, resume, .. }: Subscribe,
    is_first: bool,
    table: &mut Table,
    history: &mut History,
) {
    let peer = &mut table.peers[index];
    let resume = if is_first {
        resume
    } else {
        let synced = Synced { version: peer.version, registrations: u64::MAX };
        Resume { synced, lost: peer.skipped, ..Resume::default() }
    };
    peer.version = version;
    peer.skipped = resume.lost.min(1 << 48);
    peer.notices.sync = true;
    let mut keys = Vec::new();
    let positions = HashMap::from_iter(resume.positions.iter().copied());
    let open = |keys: &mut Vec<TopicKey>, table: &mut Table, history: &mut History| {
        keys.sort_unstable();
        keys.dedup();
        for (id, opening) in openings(index, keys, (&resume, &positions), table, history) {
            table.open(index, id, opening, history);
        }
        keys.clear();
    };
    for change in changes {
        // Topics are opened before a filter is removed, because that filter sets where they start
        // if another one keeps them open.
        if let FilterChange::Remove(_) = change {
            open(&mut keys, table, history);
        }
        change_filter(index, change, resume.synced, table, &mut keys);
    }
    open(&mut keys, table, history);
    for &(key, _) in
        resume.positions.iter().filter(|(key, _)| table.topics.with_key(*key).is_none())
    {
        table.peers[index].notices.ends.push_back((key, None));
    }
    for &(key, offset) in &resume.unfinished {
        resume_value(index, key, offset, table, history);
    }
}

/// Continues a topic's first message from the `offset` at which the last connection broke off, if
/// that is possible.
fn resume_value(
    index: PeerIndex,
    key: TopicKey,
    offset: u64,
    table: &mut Table,
    history: &mut History,
) {
    let id = key.id();
    let peer = &mut table.peers[index];
    let Some(start) = peer
        .notices
        .opens
        .get(&key)
        .filter(|opening| !opening.goes_on)
        .map(|opening| opening.start)
    else {
        return;
    };
    let track = history.track(id);
    if !(track.first_held()..track.next).contains(&start) {
        return;
    }
    history.index();
    let Held { place, time, value: Value::Large(value) } = history.message(id, start) else {
        return;
    };
    if (1..value.len() as u64).contains(&offset)
        && peer.can_begin(value.len())
        && let Some(cursor) = table.topics[id].cursor_mut(index)
        && let Some(opening) = peer.notices.opens.get_mut(&key)
    {
        cursor.offset = offset as u32;
        opening.goes_on = true;
        peer.backlog.begin_value(id, Unfinished { place, time, value: value.clone() });
    }
}

/// Closes the topics that the peer no longer wants, and adds those that it may newly want to
/// `keys`.
fn change_filter(
    index: PeerIndex,
    change: FilterChange,
    synced: Synced,
    table: &mut Table,
    keys: &mut Vec<TopicKey>,
) {
    let topics = &table.topics;
    let peer = &mut table.peers[index];
    match change {
        FilterChange::Add { filter, version, since, earlier, .. }
            if peer.filters.len() < MAX_TOPICS =>
        {
            let new = topics
                .matching(&filter)
                .map(|id| &topics[id])
                .filter(|topic| topic.cursor(index).is_none());
            keys.extend(new.map(|topic| topic.key));
            if keys.len() > 8 * MAX_TOPICS {
                keys.sort_unstable();
                keys.dedup();
            }
            // It can no longer be known whether the filter would have matched a forgotten topic.
            let forgotten = topics.forgotten.filter(|&(registration, _)| {
                version > synced.version || registration >= synced.registrations
            });
            let lost = forgotten.map(|(_, ended)| ended).max(topics.unknown_loss);
            let start = since.saturating_sub(earlier);
            peer.notices.loss.is_open |= lost.is_some_and(|lost| lost >= since);
            peer.notices.lost_earlier |= lost.is_some_and(|lost| (start..since).contains(&lost));
            table.add_filter(index, filter, FilterStart { version, since: start });
        }
        FilterChange::Add { .. } => {}
        FilterChange::Remove(filter) => table.remove_filter(index, &filter),
    }
}

/// Works out where some topics start for a peer. A subscription covers all that has been published
/// since it was made, and the values that are kept for late joiners.
fn openings(
    index: PeerIndex,
    keys: &[TopicKey],
    (resume, positions): (&Resume, &HashMap<TopicKey, u64>),
    table: &Table,
    history: &mut History,
) -> Vec<(TopicId, Opening)> {
    let mut openings = Vec::new();
    let mut requested = Vec::new();
    let mut repeats = HashSet::default();
    let peer = &table.peers[index];
    let synced = resume.synced;
    for topic in keys.iter().map(|key| &table.topics[key.id()]) {
        let id = topic.key.id();
        let matching = peer.filters.matching(&topic.name);
        let Some(mut since) = matching.clone().map(|start| start.since).min() else { continue };
        let was_opened = topic.key.registration() < synced.registrations
            && matching.clone().any(|start| start.version <= synced.version);
        if let Some(&next) = positions.get(&topic.key) {
            let start = next.min(history.track(id).next);
            openings.push((id, Opening { start, ..Opening::default() }));
            continue;
        }
        if topic.end().is_some_and(|end| was_opened || end.stamp < since) {
            continue;
        }
        // The subscriber may have had earlier messages, and must get none twice.
        if since.max(topic.created) < resume.forgotten && history.track(id).next > 0 {
            since = resume.forgotten;
            repeats.insert(id);
        }
        requested.push((id, if since <= topic.created { 0 } else { since }));
    }
    for (&(id, since), Start { sequence, is_late }) in
        requested.iter().zip(history.starts(&requested))
    {
        let topic = &table.topics[id];
        let track = history.track(id);
        let may_repeat = repeats.contains(&id);
        let keep_last = if may_repeat { 0 } else { topic.keep_last.into() };
        // Values that were among the last ones when the subscription was made may have been
        // replaced since. That is not a loss.
        let start = sequence.saturating_sub(keep_last).max(track.first_held().min(sequence));
        let kept = sequence - start;
        let is_late = is_late || may_repeat;
        let newest = if kept > 0 { track.last.min(since) } else { 0 };
        if topic.end().is_none() || start < track.next || may_repeat {
            openings.push((id, Opening { start, kept, newest, is_late, goes_on: false }));
        }
    }
    // Of two registrations of one name, the earlier has to be opened first.
    openings.sort_unstable_by_key(|&(id, _)| table.topics[id].key);
    openings
}
