//! What subscribers ask for, and where each of their topics starts.

use std::time::Instant;

use foldhash::HashMap;

use super::feed::Feed;
use super::history::History;
use super::topics::Topics;
use super::{Destination, Outlet, Wire};
use crate::NodeId;
use crate::protocol::{BATCH, Request, Subscribe};
use crate::wire::{Position, TopicId};

impl<W: Wire> Outlet<W> {
    /// `written` is when the subscriber wrote the request, by our clock.
    pub(crate) fn handle(
        &mut self,
        node: NodeId,
        request: Request,
        written: Instant,
        now: Instant,
    ) {
        if !matches!(request, Request::Ack { .. }) {
            self.flush(now);
        }
        let Self { feeds, topics, history, out, audience, .. } = self;
        let feed = feeds.entry(node).or_insert_with(|| Feed::new(node, history.end()));
        let moved = match request {
            Request::Subscribe(subscribe) => {
                // The answer tells it that it has reached the right node, and must not wait for a backlog.
                out.address(&Destination::Node(node));
                out.finish();
                audience.on_subscribe(node);
                let (resumed, new) = subscribe_anew(feed, &subscribe, written, topics);
                for (id, length) in
                    subscribe.positions.iter().filter(|(id, _)| !topics.by_id.contains_key(id))
                {
                    feed.end((*id, *length), out);
                }
                resumed
                    .into_iter()
                    .for_each(|position| feed.resume(position, &topics.by_id[&position.0]));
                for start in starts(new, history, topics) {
                    feed.open(start, &topics.by_id[&start.0], out);
                }
                subscribe.positions
            }
            Request::Ack { consumed, positions } => {
                feed.acknowledge(consumed, &positions, topics);
                positions
            }
            Request::Want { topic, from, until } => {
                feed.want((topic, from), until, topics);
                Vec::new()
            }
        };
        moved.into_iter().for_each(|(id, _)| feed.end_if_done(id, topics, out));
        if !self.is_relayed {
            feed.pump(history, topics, out);
            out.finish();
        }
    }
}

/// When each of some topics was first asked for. None is longer ago than can be said.
type Wishes = Vec<(TopicId, Option<Instant>)>;

/// Replaces a feed's filters. Returns the topics to resume, and those to open.
fn subscribe_anew(
    feed: &mut Feed,
    subscribe: &Subscribe,
    written: Instant,
    topics: &Topics,
) -> (Vec<Position>, Wishes) {
    feed.filters = subscribe
        .filters
        .iter()
        .map(|(filter, age)| (filter.clone(), written.checked_sub(*age)))
        .collect();
    (feed.version, feed.largest) = (subscribe.version, BATCH.max(subscribe.largest as usize));
    let positions: HashMap<_, _> = subscribe.positions.iter().copied().collect();
    let (mut resumed, mut new) = (Vec::new(), Vec::new());
    for (&id, topic) in &topics.by_id {
        let served = feed.slots.contains_key(&id);
        match (feed.filters.matching(&topic.name).min(), positions.get(&id)) {
            (None, _) => drop(feed.slots.remove(&id)),
            (Some(_), Some(_)) if served => {}
            (Some(_), Some(&next)) => resumed.push((id, next)),
            (Some(_), None) if !served && !topic.is_offered_to(feed.node) => {}
            (Some(&since), None) => new.push((id, since)),
        }
    }
    (resumed, new)
}

/// A subscription covers what was published since it was made, and the values kept for late joiners.
fn starts(wishes: Wishes, history: &History, topics: &Topics) -> Vec<Position> {
    let (mut starts, mut sought) = (Vec::new(), HashMap::default());
    for (id, since) in wishes {
        match since.filter(|&since| since > topics.by_id[&id].born) {
            Some(since) => drop(sought.insert(id, (since, history.place_at(since)))),
            None => starts.push((id, 0)),
        }
    }
    // Values that were among the last at the time may have been replaced since, which is no loss.
    let start = |id, first: u64| {
        let topic = &topics.by_id[&id];
        let kept = first.saturating_sub(topic.options.keep_last.into());
        (id, kept.max(topic.first_held().min(first)))
    };
    for &(time, (id, first)) in history.trail() {
        if sought.get(&id).is_some_and(|&(since, _)| since <= time) {
            sought.remove(&id);
            starts.push(start(id, first));
        }
    }
    let mut place = sought.values().map(|&(_, place)| place).min().unwrap_or(history.end());
    for run in history.runs_from(place) {
        if sought.get(&run.topic).is_some_and(|&(_, from)| from <= place) {
            sought.remove(&run.topic);
            starts.push(start(run.topic, run.sequence));
        }
        place += run.len() as u64;
    }
    starts.extend(sought.into_keys().map(|id| start(id, topics.by_id[&id].next)));
    starts.sort_unstable();
    starts
}
