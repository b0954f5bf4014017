//! Delivers the last values that a broker has kept for a publisher that is gone.

use std::time::Instant;

use super::clock::PublisherClock;
use super::connection::Connection;
use super::newest::Moment;
use super::shared::Shared;
use super::sinks::Routes;
use super::snapshot::StreamSnapshot;
use super::stream::Stream;
use super::topics::ReceivedTopics;
use super::writer::with_messages;
use crate::delivery::Loss;
use crate::protocol::item::Synced;
use crate::protocol::relay::Keep;

/// Delivers the values of a `Keep`, if some queue is waiting for them or they continue a stream.
/// Otherwise they are ignored.
pub(super) fn deliver(
    keep: &Keep<'_>,
    topics: &mut ReceivedTopics,
    connection: Option<&mut Connection>,
    clock: &PublisherClock,
    shared: &mut Shared,
    now: Instant,
) {
    let (key, first) = keep.start;
    if shared.subscriptions.since(keep.topic).is_none() {
        return;
    }
    if topics.streams.with_key(key).is_none() {
        open_stream(keep, topics, connection, clock, shared, now);
    }
    let Some(next_before) = topics.streams.next_of(key) else { return };
    let is_only_registration = topics.streams.matching(&keep.topic.into()).len() == 1;
    let Some(stream) = topics.streams.with_key(key) else { return };
    // A publisher that comes back may still send the messages in between, or the rest of an earlier
    // registration. So the stream must not skip ahead of it.
    let continues_stream = stream.is_left_behind || (first <= next_before && is_only_registration);

    let publisher = topics.publisher;
    let moment = Moment::of(keep.age, now, shared.created);
    let out = &mut shared.writer(publisher);
    let waiting_before = stream.late_queues();
    stream.with_snapshot(|snapshot, owner| snapshot.replay_kept(keep, moment, owner, out));
    if continues_stream {
        stream.skip_to(first, out);
        for (sequence, (time, value)) in (first..).zip(keep.values()) {
            with_messages(key, value, |messages| stream.deliver(sequence, time, messages, out));
        }
    }

    // The broker's values need not be the publisher's last ones, so the stream must again end with
    // an open gap.
    if topics.is_given_up && !stream.is_left_behind {
        if stream.next > next_before {
            stream.report(Loss::UNKNOWN, out);
        } else {
            let still_waiting = stream.late_queues();
            for route in waiting_before.into_iter().filter(|route| !still_waiting.contains(route)) {
                out.sinks.block(route).push_gap(publisher, keep.topic, Loss::UNKNOWN);
            }
        }
    }
}

/// Adds a stream for the values of a `Keep`, unless no queue is waiting for them or the publisher
/// should send them itself.
fn open_stream(
    keep: &Keep<'_>,
    topics: &mut ReceivedTopics,
    mut connection: Option<&mut Connection>,
    clock: &PublisherClock,
    shared: &mut Shared,
    now: Instant,
) {
    let (key, first) = keep.start;
    let Some(since) = shared.subscriptions.since(keep.topic) else { return };
    if !topics.streams.has_room() || !shared.awaits(keep, now) {
        return;
    }
    let lacking = shared.lacking(keep, now);
    let mut earlier = topics.streams.matching(&keep.topic.into());
    earlier.retain(|&other| other < key);
    // A publisher that may come back has to account for what came before these values. If it has
    // already ended their topic, they are from a broker that is behind.
    let opened = Synced { version: since.version, registrations: key.registration() + 1 };
    let is_new = lacking.is_empty() && earlier.is_empty() && !topics.synced.covers(opened);
    if topics.may_reconnect && !is_new {
        return;
    }

    for other in earlier {
        topics.end(other, topics.streams.next_of(other), connection.as_deref_mut(), shared);
    }
    let routes = shared.subscriptions.routes(keep.topic);
    // Messages that the publisher itself has sent are older than these values, and must be read
    // first.
    if clock.is_known() {
        shared.sinks.commit();
        for &route in &routes {
            shared.sinks.queue(route).put_first(&keep.topic.into(), |_| true);
        }
    }
    // The publisher has never served the lacking queues, so they get a gap unless they now get all
    // that it ever published. A queue that has had a newer value gets none of these values.
    let is_everything = first == 0 && key.registration() == 0;
    let served = if is_everything { shared.awaiting(keep, now) } else { Routes::new() };
    for route in lacking.into_iter().filter(|route| !served.contains(route)) {
        shared.sinks.kept(route).push_gap(topics.publisher, keep.topic, Loss::UNKNOWN);
    }

    let mut stream = Stream::new(key, keep.topic, first, routes);
    stream.keep_last = keep.keep_last;
    stream.is_left_behind = true;
    let moment = Moment::of(keep.age, now, shared.created);
    stream.snapshot = Some(StreamSnapshot::new(u64::MAX, moment, since.version));
    topics.streams.insert(stream);
}
