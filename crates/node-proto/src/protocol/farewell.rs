//! The farewell of a closing publisher, from which a subscriber counts what it has missed.

use bytes::BufMut;
use compact_str::CompactString;
use fanwire_core::Reason;
use foldhash::HashMap;

use crate::NodeId;
use crate::encoding::{Fields, Put, TopicKey};

/// What a closing publisher says to one subscriber, after the ends of that subscriber's topics.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Farewell {
    /// The publisher's clock when the farewell was sent.
    pub clock: u64,
    /// The publisher's clock when it last published anything, or 0 if it never has.
    pub last: u64,
    /// The subscriber has missed nothing that this version of its filters matches, apart from the
    /// topics whose ends have been sent. Version 0 promises nothing.
    pub version: u64,
    /// The number of ends that have been sent.
    pub ends: u32,
    /// The node is closing because its program has failed.
    pub has_failed: bool,
}

/// Where a topic ends. This has enough detail even for a subscriber that has never had the topic.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TopicEnd {
    pub(crate) key: TopicKey,
    /// The topic's name.
    pub name: CompactString,
    /// The number of messages that the topic has had.
    pub(crate) length: u64,
    /// The publisher's clock when the topic was registered.
    pub(crate) created: u64,
    /// The publisher's clock at the topic's last message.
    pub(crate) last: u64,
}

/// The farewells that a closing node sends through discovery or the brokers, because its
/// connections may be cut or stuck.
#[derive(Debug, Default)]
pub struct Farewells {
    /// The farewell for nodes that want nothing of this one, as far as it knows.
    pub(crate) plain: Farewell,
    /// The farewell for nodes whose progress is unknown, with the ends of all topics.
    pub(crate) general: (Farewell, Vec<TopicEnd>),
    /// The farewells for the members, and for the subscribers that have been given up.
    pub(crate) by_node: HashMap<NodeId, FarewellKind>,
}

#[derive(Debug)]
pub(crate) enum FarewellKind {
    General,
    Own(Farewell, Vec<TopicEnd>),
}

/// Whether a node that has left for this reason may come back. One that has closed never does.
pub fn may_return(reason: &Reason) -> bool {
    !matches!(reason, Reason::Closed | Reason::Failed)
}

impl Farewells {
    /// Returns the farewells of a node that cannot go on. They promise nothing.
    pub fn of_failure() -> Self {
        let plain = Farewell { has_failed: true, ..Farewell::default() };
        Self { plain, ..Self::default() }
    }

    /// Returns the farewell and the ends to send to a node.
    pub fn of(&self, node: NodeId) -> (Farewell, &[TopicEnd]) {
        match self.by_node.get(&node) {
            Some(FarewellKind::Own(farewell, ends)) => (*farewell, ends),
            Some(FarewellKind::General) => self.general(),
            None => (self.plain, &[]),
        }
    }

    /// Returns a farewell and ends that hold for any subscriber.
    pub fn general(&self) -> (Farewell, &[TopicEnd]) {
        (self.general.0, &self.general.1)
    }
}

impl Farewell {
    /// Returns why the node has left.
    pub fn reason(&self) -> Reason {
        if self.has_failed { Reason::Failed } else { Reason::Closed }
    }

    pub(crate) fn put(&self, out: &mut Vec<u8>) {
        for number in [self.clock, self.last, self.version] {
            out.put_varint(number);
        }
        out.put_u32(self.ends);
        out.put_u8(self.has_failed.into());
    }

    pub(crate) fn parse(fields: &mut Fields<'_>) -> Option<Self> {
        let clock = fields.varint()?;
        let last = fields.varint()?;
        let version = fields.varint()?;
        Some(Self { clock, last, version, ends: fields.u32()?, has_failed: fields.u8()? != 0 })
    }
}

impl TopicEnd {
    /// Returns an upper bound on the size of the encoded end.
    pub fn size(&self) -> usize {
        let varint = |number: u64| (u64::BITS - number.leading_zeros()) as usize / 7 + 1;
        let numbers = [self.key.0, self.length, self.created, self.last];
        numbers.into_iter().map(varint).sum::<usize>() + 1 + self.name.len()
    }

    /// Appends the encoded end to `out`.
    pub fn put(&self, out: &mut Vec<u8>) {
        out.put_position(&(self.key, self.length));
        out.put_varint(self.created);
        out.put_varint(self.last);
        out.put_text(&self.name);
    }

    pub(crate) fn parse(fields: &mut Fields<'_>) -> Option<Self> {
        let (key, length) = fields.position()?;
        let created = fields.varint()?;
        let last = fields.varint()?;
        let name = fields.text().filter(|name| !name.is_empty())?.into();
        Some(Self { key, name, length, created, last })
    }
}
