//! Forwards the messages of plain publishers to the nodes.

use std::time::{Duration, Instant};

use fanwire_node::{TopicHandle, inner};
use fanwire_socket::{Error, Message};
use foldhash::HashMap;

use super::Gateway;
use super::losses::Loss;
use crate::ports::Sockets;
use crate::switch::Switch;

/// A topic that has had no message for this long is unregistered.
const IDLE: Duration = Duration::from_secs(60);

/// The gateway's topics, by the bytes of their names. A message on one of them costs one look-up,
/// and its name is not checked again.
#[derive(Debug, Default)]
pub(super) struct Inflow(HashMap<Box<[u8]>, Topic>);

#[derive(Debug)]
struct Topic {
    handle: TopicHandle,
    last_message: Instant,
}

impl Inflow {
    /// Publishes a message through the gateway. Fails if a node may want the message and cannot be
    /// given it.
    #[inline]
    pub(super) fn publish(
        &mut self,
        message: Message<'_>,
        gateway: &mut Gateway,
        switch: &mut Switch<Sockets>,
        now: Instant,
    ) -> Result<(), Loss> {
        if !switch.has_subscribers() {
            return Ok(());
        }
        let (name, value) = split(message);
        if let Some(topic) = self.0.get_mut(name) {
            topic.last_message = now;
            return topic.publish(value, gateway);
        }
        let Some(topic) = str::from_utf8(name).ok().filter(|name| inner::is_topic(name)) else {
            let start = name[..name.len().min(255)].utf8_chunks().next();
            let is_wanted = switch.on_nameless_message(start.map_or("", |chunk| chunk.valid()));
            return if is_wanted { Err(Loss::Form) } else { Ok(()) };
        };
        if !switch.is_wanted(topic) {
            return Ok(());
        }
        let registered = gateway.node().and_then(|node| {
            node.register_pub(topic)?;
            node.topic_handle(topic)
        });
        let handle = registered.map_err(|error| match error {
            Error::OverLimit { .. } => Loss::Topics,
            _ => Loss::Gateway,
        })?;
        let topic = Topic { handle, last_message: now };
        self.0.entry(name.into()).or_insert(topic).publish(value, gateway)
    }

    pub(super) fn expire(&mut self, gateway: &Gateway, now: Instant) {
        let Some(node) = &gateway.node else { return };
        let idle = self.0.extract_if(|_, topic| now >= topic.last_message + IDLE);
        for (_, topic) in idle {
            drop(node.unregister_pub(topic.handle.name()));
        }
    }
}

impl Topic {
    /// Publishes a value. A message that has no single value, or that cannot be published, becomes
    /// a gap.
    #[inline]
    fn publish(&self, value: Option<&[u8]>, gateway: &Gateway) -> Result<(), Loss> {
        let published = value
            .ok_or(Loss::Form)
            .and_then(|value| self.handle.publish(value).or(Err(Loss::Gateway)));
        if published.is_err()
            && let Some(node) = &gateway.node
        {
            drop(inner::skip(node, self.handle.name()));
        }
        published
    }
}

/// Returns the size of all that follows a message's topic.
pub(super) fn value_len(message: Message<'_>) -> usize {
    match split(message) {
        (topic, Some(value)) if topic.len() < 256 => value.len(),
        _ => message.parts().map(<[u8]>::len).sum(),
    }
}

/// Returns a message's topic, and its value unless it has several. A message with a single part is
/// divided at its first space.
#[inline]
fn split(message: Message<'_>) -> (&[u8], Option<&[u8]>) {
    let first = message.first();
    if message.is_multipart() {
        let mut rest = message.parts().skip(1);
        return (first, rest.next().filter(|_| rest.next().is_none()));
    }
    match first.iter().take(256).position(|&byte| byte == b' ') {
        Some(space) => (&first[..space], Some(&first[space + 1..])),
        None => (first, Some(&[])),
    }
}
