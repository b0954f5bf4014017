//! Giving every broker the topics' last values, for those who subscribe once the publisher has
//! gone.

use std::time::Duration;

use super::history::History;
use super::packer::{Packer, Wire};
use super::topics::{Topic, Topics};
use super::uplink::Priority;
use crate::protocol::ConnId;
use crate::protocol::relay::{Keep, Message};

/// Sends the brokers the values that they lack. Unless this is the `last` chance, that takes only
/// spare capacity.
pub(super) fn upload(
    topics: &Topics,
    history: &mut History,
    is_last: bool,
    out: &mut Packer<impl Wire>,
) {
    let stale = out.uplinks.iter().filter(|(_, uplink)| uplink.kept_at < history.published);
    for broker in Vec::from_iter(stale.map(|(&broker, _)| broker)) {
        let mut topics_with_values = topics.iter().filter(|topic| topic.keep_last > 0).peekable();
        if topics_with_values.peek().is_some() {
            history.index();
        }
        let has_sent_all =
            topics_with_values.all(|topic| upload_topic(broker, topic, history, is_last, out));
        if has_sent_all {
            out.uplinks.entry(broker).and_modify(|uplink| uplink.kept_at = history.published);
        }
    }
}

/// Has the brokers drop the values of a topic that is being unregistered.
pub(super) fn withdraw(topic: &Topic, out: &mut Packer<impl Wire>) {
    for uplink in out.uplinks.values_mut() {
        if uplink.kept.remove(&topic.key).is_some() {
            let (publisher, age, start) = (out.publisher, Duration::ZERO, (topic.key, 0));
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

/// Returns whether there was room for all.
fn upload_topic(
    broker: ConnId,
    topic: &Topic,
    history: &History,
    is_last: bool,
    out: &mut Packer<impl Wire>,
) -> bool {
    let (id, uplink) = (topic.key.id(), &out.uplinks[&broker]);
    let (length, largest) = (history.track(id).next, uplink.largest);
    let sent = uplink.kept.get(&topic.key).copied().unwrap_or(0);
    let mut next = length.saturating_sub(topic.keep_last.into()).max(sent);
    while next < length {
        if !is_last && out.uplink_room(broker, Priority::Spare) == 0 {
            return false;
        }
        let (start, mut values) = ((topic.key, next), Vec::new());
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
            let (publisher, keep_last) = (out.publisher, topic.keep_last);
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
        out.uplinks.entry(broker).and_modify(|uplink| _ = uplink.kept.insert(topic.key, next));
    }
    true
}
