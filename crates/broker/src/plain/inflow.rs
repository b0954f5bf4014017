//! From plain publishers to the nodes.

use std::time::{Duration, Instant};

use fanwire_node::relay::Switch;
use fanwire_node::{Node, backstage};
use fanwire_socket::{Error, Message};
use foldhash::HashMap;

use super::Gateway;
use crate::server::Sockets;

/// A topic that has had no message for this long is unregistered.
const IDLE: Duration = Duration::from_secs(60);

/// The gateway's topics, each with the time of its last message.
#[derive(Debug, Default)]
pub(super) struct Inflow(HashMap<Box<str>, Instant>);

impl Inflow {
    /// Returns nothing if a node may want the message, and cannot be given it.
    #[inline]
    pub(super) fn publish(
        &mut self,
        message: Message<'_>,
        gateway: &mut Gateway,
        switch: &Switch<Sockets>,
        now: Instant,
    ) -> Option<()> {
        if !switch.has_subscribers() {
            return Some(());
        }
        let (name, value) = split(message);
        let Some(topic) = str::from_utf8(name).ok().filter(|name| backstage::is_topic(name)) else {
            let start = name[..name.len().min(255)].utf8_chunks().next();
            return (!switch.is_wanted(start.map_or("", |chunk| chunk.valid()))).then_some(());
        };
        match self.0.get_mut(topic) {
            Some(last) => *last = now,
            None if switch.is_wanted(topic) => {
                self.register(topic, gateway.node().ok()?, now).ok()?
            }
            None => return Some(()),
        }
        let node = gateway.node.as_ref()?;
        let published = value.and_then(|value| node.publish(topic, value).ok());
        published.or_else(|| backstage::skip(node, topic).ok().and(None))
    }

    pub(super) fn expire(&mut self, gateway: &Gateway, now: Instant) {
        gateway.node.iter().for_each(|node| self.unregister(node, |last| now >= last + IDLE));
    }

    fn register(&mut self, topic: &str, node: &Node, now: Instant) -> Result<(), Error> {
        if let Err(Error::OverLimit { .. }) = node.register_pub(topic) {
            let mut times = Vec::from_iter(self.0.values().copied());
            let place = times.len().min(1024) - 1;
            let (_, &mut oldest, _) = times.select_nth_unstable(place);
            self.unregister(node, |last| last <= oldest);
        }
        node.register_pub(topic).map(|()| _ = self.0.insert(topic.into(), now))
    }

    fn unregister(&mut self, node: &Node, is_old: impl Fn(Instant) -> bool) {
        self.0
            .extract_if(|_, last| is_old(*last))
            .for_each(|(topic, _)| drop(node.unregister_pub(&topic)));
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
