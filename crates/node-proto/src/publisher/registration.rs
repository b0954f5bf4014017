//! The beginning and the end of a topic's registration.

use std::time::Instant;

use fanwire_core::Error;
use fanwire_core::limits::refusal;

use super::last_values;
use super::packer::{Packer, Transport};
use super::store::Store;
use super::topics::Topic;
use crate::encoding::{TopicId, TopicKey};
use crate::{Config, Policy, TopicOptions};

/// Returns the key of a topic that is registered already. Any `options` must be the ones that it has.
pub(super) fn find(
    store: &Store,
    name: &str,
    options: Option<&TopicOptions>,
) -> Result<Option<TopicKey>, Error> {
    let Some(id) = store.table.topics.id(name) else { return Ok(None) };
    if options.is_some_and(|options| *options != store.table.options(id)) {
        let allowed = "unregistered before it is registered with other options";
        return Err(refusal("the topic", format_args!("{name:?} again"), allowed).into());
    }
    Ok(Some(store.table.topics[id].key))
}

/// Registers a new topic, and opens it for the subscribers that want it.
pub(super) fn add(
    store: &mut Store,
    name: &str,
    options: &TopicOptions,
    config: &Config,
    out: &mut Packer<impl Transport>,
) -> Result<TopicKey, Error> {
    let Store { table, history, members, unlisted, claims, .. } = store;
    let new_group = options.group.as_deref().filter(|group| table.find_group(group).is_none());
    if let Some(group) = new_group {
        out.transport.open_group(group)?;
    }
    let added = table.topics.add(name, options, out.clock);
    if added.is_err()
        && let Some(group) = new_group
    {
        out.transport.close_group(group);
    }
    let id = added?;
    history.reset(id, options.keep_last.max((config.policy == Policy::LatestPerTopic).into()));
    if let Some(until) = members.awaited_until(name) {
        table.topics[id].extras.get_or_insert_default().missed_until = Some(until);
    }
    if let Some(group) = &options.group {
        table.join_group(id, group, config.max_message_bytes);
    }
    if config.uses_brokers {
        unlisted.add(table.topics[id].key, history);
    }
    table.open_for_all(id, history);
    claims.on_register(id, name);
    Ok(table.topics[id].key)
}

/// Ends a topic whose messages have all been flushed. Its subscribers still get them.
pub(super) fn end(store: &mut Store, id: TopicId, out: &mut Packer<impl Transport>, now: Instant) {
    let options = store.table.options(id);
    let length = store.history.track(id).next;
    if let Some(group) = store.table.leave_group(id) {
        out.transport.close_group(&group);
    }
    store.serve_by_topic(Vec::from_iter(
        store.table.topics[id].cursors.iter().map(|cursor| cursor.peer),
    ));
    last_values::withdraw(&store.table.topics[id], out);
    store.table.topics.end(
        id,
        &options,
        (out.clock, store.history.log.end()),
        (length > 0).then_some(now),
    );
    store.history.stop_keeping(id);
    store.table.end(id, length);
    // Publishing waits while too many ended topics are still needed, so only topics without
    // messages could pile up here.
    if !store.forget_surplus(out) && length == 0 {
        store.forget(id, out);
    }
    store.serve(out);
}

/// Stops offering the ended topics that nobody waits for. Returns whether there were any.
pub(super) fn withdraw_ended(store: &mut Store, now: Instant) -> bool {
    let Store { table, members, unlisted, .. } = store;
    // A subscriber that has yet to confirm a topic's end comes back for it only while the topic
    // is offered.
    let is_awaited = |topic: &Topic| {
        !topic.cursors.is_empty()
            || unlisted.first(topic.key).is_some()
            || members.held_from(&topic.name, now).is_some()
    };
    let has_withdrawn = table.topics.withdraw(now, is_awaited);
    if has_withdrawn {
        members.review(&table.topics);
    }
    has_withdrawn
}
