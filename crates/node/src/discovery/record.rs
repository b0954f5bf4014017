//! What a node tells the others about itself. Each change makes a new version of the whole.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use bytes::BufMut;

use crate::TopicFilter;
use crate::wire::{Fields, Put};

/// The most addresses of one node.
pub(crate) const MAX_ADDRESSES: usize = 8;
/// The most groups that a node sends to, and the most that it joins.
pub(crate) const MAX_GROUPS: usize = 64;
/// More than the limits on topics allow.
pub(crate) const MAX_RECORD: usize = 4 << 20;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Record {
    pub(crate) name: String,
    /// Each takes both discovery's UDP and the data's TCP.
    pub(crate) addresses: Vec<SocketAddr>,
    pub(crate) published: Vec<Offer>,
    pub(crate) subscribed: Vec<TopicFilter>,
    /// The topics that it has just stopped publishing, which a subscriber can still fetch.
    pub(crate) ended: Vec<String>,
}

/// A topic that a node publishes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Offer {
    pub(crate) topic: String,
    pub(crate) keep_last: u32,
    /// The endpoint of its multicast group as the publisher has it, or nothing.
    pub(crate) group: String,
}

impl Record {
    /// Whether it has a topic that someone `wants`, and the groups of those.
    pub(crate) fn wanted(&self, wants: impl Fn(&str) -> bool) -> (bool, Vec<String>) {
        let offers = Vec::from_iter(self.published.iter().filter(|offer| wants(&offer.topic)));
        let groups = offers.iter().map(|offer| &offer.group).filter(|group| !group.is_empty());
        let groups = BTreeSet::from_iter(groups).into_iter().take(MAX_GROUPS).cloned().collect();
        (!offers.is_empty() || self.ended.iter().any(|topic| wants(topic)), groups)
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        out.put_text(&self.name);
        out.put_list(&self.addresses, |out, &address| out.put_address(address));
        out.put_list(&self.published, |out, offer| {
            out.put_text(&offer.topic);
            out.put_u32(offer.keep_last);
            out.put_text(&offer.group);
        });
        out.put_list(&self.subscribed, |out, filter| filter.put(out));
        out.put_list(&self.ended, |out, topic| out.put_text(topic));
        out
    }

    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        let fields = &mut Fields(bytes);
        Some(Self {
            name: fields.text()?.into(),
            addresses: fields.list(Fields::address).filter(|list| list.len() <= MAX_ADDRESSES)?,
            published: fields.list(|fields| {
                let (topic, keep_last) = (fields.text()?.into(), fields.u32()?);
                Some(Offer { topic, keep_last, group: fields.text()?.into() })
            })?,
            subscribed: fields.list(TopicFilter::parse)?,
            ended: fields.list(|fields| fields.text().map(String::from))?,
        })
    }
}
