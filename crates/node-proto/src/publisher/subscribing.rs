//! Changes to a subscriber's filters, and where each of its new topics starts.

use foldhash::{HashMap, HashSet};

use super::history::{Held, History, Start};
use super::peer::{FilterStart, Opening, PeerIndex, Unfinished};
use super::table::Table;
use crate::encoding::{TopicId, TopicKey};
use crate::protocol::item::Synced;
use crate::protocol::request::{FilterChange, Resume, Subscribe};
use crate::spool::Value;
use crate::topic::MAX_TOPICS;

/// Applies a request of a peer that is served by topic. `is_first` says that its connection is new.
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
    (peer.version, peer.skipped, peer.notices.sync) = (version, resume.lost.min(1 << 48), true);
    let (mut keys, positions) = (Vec::new(), HashMap::from_iter(resume.positions.iter().copied()));
    let open = |keys: &mut Vec<TopicKey>, table: &mut Table, history: &mut History| {
        keys.sort_unstable();
        keys.dedup();
        for (id, opening) in openings(index, keys, (&resume, &positions), table, history) {
            table.open(index, id, opening, history);
        }
        keys.clear();
    };
    for change in changes {
        // A filter that is removed has set where its topics start, if another one keeps them open.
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

/// Has a topic's first message go on from the `offset` at which the last connection broke off, if
/// it can.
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
    let (topics, peer) = (&table.topics, &mut table.peers[index]);
    match change {
        FilterChange::Add { filter, version, since, .. } if peer.filters.len() < MAX_TOPICS => {
            let new = topics
                .matching(&filter)
                .map(|id| &topics[id])
                .filter(|it| it.cursor(index).is_none());
            keys.extend(new.map(|topic| topic.key));
            if keys.len() > 8 * MAX_TOPICS {
                keys.sort_unstable();
                keys.dedup();
            }
            // Nobody can say any more whether the filter would have matched a forgotten topic.
            peer.notices.loss.is_open |= topics.forgotten.is_some_and(|(registration, ended)| {
                ended >= since && (version > synced.version || registration >= synced.registrations)
            });
            table.add_filter(index, filter, FilterStart { version, since });
        }
        FilterChange::Add { .. } => {}
        FilterChange::Remove(filter) => table.remove_filter(index, &filter),
    }
}

/// A subscription covers what has been published since it was made, and the values kept for late
/// joiners.
fn openings(
    index: PeerIndex,
    keys: &[TopicKey],
    (resume, positions): (&Resume, &HashMap<TopicKey, u64>),
    table: &Table,
    history: &mut History,
) -> Vec<(TopicId, Opening)> {
    let (mut openings, mut requested, mut repeats) = (Vec::new(), Vec::new(), HashSet::default());
    let (peer, synced) = (&table.peers[index], resume.synced);
    for topic in keys.iter().map(|key| &table.topics[key.id()]) {
        let (id, matching) = (topic.key.id(), peer.filters.matching(&topic.name));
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
        let (topic, track) = (&table.topics[id], history.track(id));
        let may_repeat = repeats.contains(&id);
        let keep_last = if may_repeat { 0 } else { topic.keep_last.into() };
        // Values that were among the last at the time may have been replaced since, which is no
        // loss.
        let start = sequence.saturating_sub(keep_last).max(track.first_held().min(sequence));
        let (kept, is_late) = (sequence - start, is_late || may_repeat);
        let newest = if kept > 0 { track.last.min(since) } else { 0 };
        if topic.end().is_none() || start < track.next || may_repeat {
            openings.push((id, Opening { start, kept, newest, is_late, goes_on: false }));
        }
    }
    // Of two registrations of one name, the earlier has to be opened first.
    openings.sort_unstable_by_key(|&(id, _)| table.topics[id].key);
    openings
}
