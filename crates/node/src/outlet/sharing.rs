//! Serving the subscribers behind a broker together, so that each run crosses the link to it once.
//!
//! Those that have all so far get each new run at once. The others get only the link's spare capacity,
//! and the one furthest behind goes first, so that they catch up with each other and share from then on.

use foldhash::HashMap;
use smallvec::SmallVec;

use super::feed::Feed;
use super::history::History;
use super::topics::Topics;
use super::{Packer, Wire};
use crate::NodeId;
use crate::protocol::WINDOW;
use crate::protocol::relay::ConnId;

/// Those that are behind are served only while less than this is on its way to their broker.
pub(super) const SPARE: u64 = WINDOW / 2;

/// Serves every feed that has a seat. `fresh` is where the runs start that have just been published.
pub(super) fn pump(
    feeds: &mut HashMap<NodeId, Feed>,
    (history, topics): (&History, &Topics),
    fresh: Option<u64>,
    out: &mut Packer<impl Wire>,
) {
    let is_due = |feed: &&mut Feed| feed.has_room() && feed.cursor != Some(history.end());
    let mut due: SmallVec<[&mut Feed; 16]> = feeds.values_mut().filter(is_due).collect();
    due.sort_unstable_by_key(|feed| (feed.seat.0, feed.cursor, feed.seat.1));
    for cohort in due.chunk_by_mut(|a, b| a.seat.0 == b.seat.0) {
        let broker = cohort[0].seat.0;
        let behind = cohort.partition_point(|feed| fresh.is_none() || feed.cursor < fresh);
        let (behind, current) = cohort.split_at_mut(behind);
        walk(current, history, broker, WINDOW, out);
        for feed in behind.iter_mut() {
            if out.backlog(broker) < SPARE {
                feed.rejoin(history, topics, out);
            }
        }
        behind.sort_unstable_by_key(|feed| (feed.place(history), feed.seat.1));
        let lost = behind.partition_point(|feed| feed.place(history).is_none());
        walk(&mut behind[lost..], history, broker, SPARE, out);
    }
}

/// Goes through the history from the first feed's cursor, and takes the others along as it passes theirs.
fn walk(
    mut waiting: &mut [&mut Feed],
    history: &History,
    broker: ConnId,
    limit: u64,
    out: &mut Packer<impl Wire>,
) {
    let mut walking = SmallVec::<[&mut Feed; 16]>::new();
    let mut seats = SmallVec::<[u32; 16]>::new();
    while let Some(mut place) = waiting.first().and_then(|feed| feed.place(history)) {
        let mut runs = history.runs_from(place);
        loop {
            while waiting.first().is_some_and(|feed| feed.cursor == Some(place)) {
                walking.extend(waiting.split_off_first_mut().map(|feed| &mut **feed));
            }
            walking.retain(|feed| feed.has_room());
            if walking.is_empty() {
                break;
            }
            let Some(run) = runs.next().filter(|_| out.backlog(broker) < limit) else { return };
            place += run.len() as u64;
            seats.clear();
            for feed in &mut walking {
                feed.cursor = Some(place);
                seats.extend(feed.claim(run, out).then_some(feed.seat.1));
            }
            if !seats.is_empty() {
                seats.sort_unstable();
                out.share(broker, &seats, Some(run));
            }
        }
    }
}
