//! What a node tells the others about itself. Each change makes a new version of the whole.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use bytes::BufMut;
use compact_str::CompactString;

use crate::TopicFilter;
use crate::wire::{Fields, Put};

/// The most addresses of one node.
pub const MAX_ADDRESSES: usize = 8;
/// The most groups that a node sends to, and the most that it joins.
pub const MAX_GROUPS: usize = 64;
/// More than the limits on topics allow.
pub(crate) const MAX_RECORD: usize = 4 << 20;

/// A node's name, addresses and topics.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Record {
    /// What the others show for it.
    pub name: String,
    /// Each takes both discovery's UDP and the data's TCP.
    pub addresses: Vec<SocketAddr>,
    /// The topics that it publishes.
    pub published: Vec<Offer>,
    /// Its filters.
    pub subscribed: Vec<TopicFilter>,
    /// The version of those, as its requests to publishers count them.
    pub filters_version: u64,
    /// The topics that it has just stopped publishing, which a subscriber can still fetch.
    pub ended: Vec<CompactString>,
}

/// A topic that a node publishes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Offer {
    /// Its name.
    pub topic: CompactString,
    /// How many values it keeps for late joiners.
    pub keep_last: u32,
    /// The endpoint of its multicast group as the publisher has it, or nothing.
    pub group: CompactString,
}

impl Record {
    /// Whether it has a topic that someone `wants`, and the groups of those.
    pub(crate) fn wanted(&self, wants: impl Fn(&str) -> bool) -> (bool, Vec<String>) {
        let grouped = self.published.iter().filter(|it| !it.group.is_empty() && wants(&it.topic));
        let groups = BTreeSet::from_iter(grouped.map(|offer| &offer.group));
        let mut topics = self.published.iter().map(|offer| &offer.topic).chain(&self.ended);
        (
            topics.any(|topic| wants(topic)),
            groups.into_iter().take(MAX_GROUPS).map(ToString::to_string).collect(),
        )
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
        out.put_varint(self.filters_version);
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
            filters_version: fields.varint()?,
            ended: fields.list(|fields| fields.text().map(CompactString::from))?,
        })
    }
}
