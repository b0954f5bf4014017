//! Uploads the topics' last values to every broker, for nodes that subscribe after the publisher
//! has gone.

use std::time::Duration;

use super::history::History;
use super::packer::{Packer, Transport};
use super::topics::{Topic, Topics};
use super::uplink::Priority;
use crate::protocol::ConnId;
use crate::protocol::relay::{Keep, Message};

/// Sends the brokers the values that they lack. This uses only spare capacity, unless it `is_last`
/// because the node is closing.
pub(super) fn upload(
    topics: &Topics,
    history: &mut History,
    is_last: bool,
    out: &mut Packer<impl Transport>,
) {
    let stale = out.uplinks.iter().filter(|(_, uplink)| uplink.kept_at < history.published);
    for broker in Vec::from_iter(stale.map(|(&broker, _)| broker)) {
        let mut topics_with_values = topics.iter().filter(|topic| topic.keep_last > 0).peekable();
        if topics_with_values.peek().is_some() {
            history.index();
        }
        let has_sent_all =
            topics_with_values.all(|topic| upload_topic(broker, topic, history, is_last, out));
        if has_sent_all && let Some(uplink) = out.uplinks.get_mut(&broker) {
            uplink.kept_at = history.published;
        }
    }
}

/// Tells the brokers to drop the values of a topic that is being unregistered.
pub(super) fn withdraw(topic: &Topic, out: &mut Packer<impl Transport>) {
    for uplink in out.uplinks.values_mut() {
        if uplink.kept.remove(&topic.key).is_some() {
            let publisher = out.publisher;
            let age = Duration::ZERO;
            let start = (topic.key, 0);
            uplink.put_message(Message::Keep(Keep {
                publisher,
                age,
                keep_last: 0,
                topic: &topic.name,
                start,
                values: &[],
            }));
        }
    }
}

/// Sends a broker the values of one topic that it lacks. Returns whether there was room for all of
/// them.
fn upload_topic(
    broker: ConnId,
    topic: &Topic,
    history: &History,
    is_last: bool,
    out: &mut Packer<impl Transport>,
) -> bool {
    let id = topic.key.id();
    let uplink = &out.uplinks[&broker];
    let length = history.track(id).next;
    let largest = uplink.largest;
    let sent = uplink.kept.get(&topic.key).copied().unwrap_or(0);
    let mut next = length.saturating_sub(topic.keep_last.into()).max(sent);
    while next < length {
        if !is_last && out.uplink_room(broker, Priority::Spare) == 0 {
            return false;
        }
        let start = (topic.key, next);
        let mut values = Vec::new();
        while next < length {
            let message = history.message(id, next);
            if !values.is_empty() && values.len() + message.value.len() > Keep::ENOUGH {
                break;
            }
            next += 1;
            if message.value.len() > largest {
                break;
            }
            Keep::put_value(&mut values, message.time, message.value.bytes());
        }
        if !values.is_empty() {
            let age = Duration::from_nanos(out.clock - history.track(id).last);
            let publisher = out.publisher;
            let keep_last = topic.keep_last;
            out.put_message(
                broker,
                Message::Keep(Keep {
                    publisher,
                    age,
                    keep_last,
                    topic: &topic.name,
                    start,
                    values: &values,
                }),
            );
        }
        if let Some(uplink) = out.uplinks.get_mut(&broker) {
            uplink.kept.insert(topic.key, next);
        }
    }
    true
}
