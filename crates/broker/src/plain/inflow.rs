//! From plain publishers to the nodes.

use std::time::{Duration, Instant};

use fanwire_node::backstage;
use fanwire_node::relay::Switch;
use fanwire_socket::{Error, Message};
use foldhash::HashMap;

use super::Gateway;
use super::losses::Loss;
use crate::ports::Sockets;

/// A topic that has had no message for this long is unregistered.
const IDLE: Duration = Duration::from_secs(60);

/// The gateway's topics, each with the time of its last message.
#[derive(Debug, Default)]
pub(super) struct Inflow(HashMap<Box<str>, Instant>);

impl Inflow {
    /// Fails if a node may want the message, and cannot be given it.
    #[inline]
    pub(super) fn publish(
        &mut self,
        message: Message<'_>,
        gateway: &mut Gateway,
        switch: &Switch<Sockets>,
        now: Instant,
    ) -> Result<(), Loss> {
        if !switch.has_subscribers() {
            return Ok(());
        }
        let (name, value) = split(message);
        let Some(topic) = str::from_utf8(name).ok().filter(|name| backstage::is_topic(name)) else {
            let start = name[..name.len().min(255)].utf8_chunks().next();
            let is_wanted = switch.is_wanted(start.map_or("", |chunk| chunk.valid()));
            return if is_wanted { Err(Loss::Form) } else { Ok(()) };
        };
        match self.0.get_mut(topic) {
            Some(last) => *last = now,
            None if switch.is_wanted(topic) => {
                gateway.node().and_then(|node| node.register_pub(topic)).map_err(|error| {
                    match error {
                        Error::OverLimit { .. } => Loss::Topics,
                        _ => Loss::Gateway,
                    }
                })?;
                self.0.insert(topic.into(), now);
            }
            None => return Ok(()),
        }
        let node = gateway.node.as_ref().ok_or(Loss::Gateway)?;
        let published = value
            .ok_or(Loss::Form)
            .and_then(|value| node.publish(topic, value).or(Err(Loss::Gateway)));
        published.inspect_err(|_| drop(backstage::skip(node, topic)))
    }

    pub(super) fn expire(&mut self, gateway: &Gateway, now: Instant) {
        let Some(node) = &gateway.node else { return };
        let idle = self.0.extract_if(|_, last| now >= *last + IDLE);
        idle.for_each(|(topic, _)| drop(node.unregister_pub(&topic)));
    }
}

/// The size of all that follows a message's topic.
pub(super) fn value_len(message: Message<'_>) -> usize {
    match split(message) {
        (topic, Some(value)) if topic.len() < 256 => value.len(),
        _ => message.parts().map(<[u8]>::len).sum(),
    }
}

/// A message's topic, and its value unless it has several. A single part is divided at its first space.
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
