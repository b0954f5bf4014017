//! A publisher's last words, from which a subscriber counts what it lacks.

use bytes::BufMut;
use compact_str::CompactString;
use fanwire_core::Reason;
use foldhash::HashMap;

use crate::NodeId;
use crate::encoding::{Fields, Put, TopicKey};

/// What a closing publisher says to one subscriber, after the ends of that one's topics.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Farewell {
    /// The publisher's clock now, and when it last published anything. The second is 0 if it never
    /// has.
    pub clock: u64,
    /// The publisher's clock when it last published anything, or 0 if it never has.
    pub last: u64,
    /// The subscriber lacks nothing of the topics that this version of its filters asks for, apart
    /// from those whose ends have been sent. With 0, nothing is promised.
    pub version: u64,
    /// The number of those ends.
    pub ends: u32,
    /// The node is closing because its program has failed.
    pub has_failed: bool,
}

/// Where a topic ends. It makes sense also to a subscriber that has never had the topic.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TopicEnd {
    pub(crate) key: TopicKey,
    /// The topic's name.
    pub name: CompactString,
    /// The number of its messages.
    pub(crate) length: u64,
    /// The publisher's clock at its registration, and at its last message.
    pub(crate) created: u64,
    pub(crate) last: u64,
}

/// What a closing node says besides its words on the connections, which may be cut or stuck.
#[derive(Debug, Default)]
pub struct Farewells {
    /// For the nodes that want nothing of this one, as far as it knows.
    pub(crate) plain: Farewell,
    /// For those whose progress is unknown: the ends of all topics.
    pub(crate) general: (Farewell, Vec<TopicEnd>),
    /// The members, and the subscribers that have been given up.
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
    /// For a node that cannot go on. They promise nothing.
    pub fn of_failure() -> Self {
        let plain = Farewell { has_failed: true, ..Farewell::default() };
        Self { plain, ..Self::default() }
    }

    /// What to say to a node.
    pub fn of(&self, node: NodeId) -> (Farewell, &[TopicEnd]) {
        match self.by_node.get(&node) {
            Some(FarewellKind::Own(farewell, ends)) => (*farewell, ends),
            Some(FarewellKind::General) => self.general(),
            None => (self.plain, &[]),
        }
    }

    /// What is true for any subscriber.
    pub fn general(&self) -> (Farewell, &[TopicEnd]) {
        (self.general.0, &self.general.1)
    }
}

impl Farewell {
    /// Why its node has left.
    pub fn reason(&self) -> Reason {
        if self.has_failed { Reason::Failed } else { Reason::Closed }
    }

    pub(crate) fn put(&self, out: &mut Vec<u8>) {
        [self.clock, self.last, self.version].into_iter().for_each(|it| out.put_varint(it));
        out.put_u32(self.ends);
        out.put_u8(self.has_failed.into());
    }

    pub(crate) fn parse(fields: &mut Fields<'_>) -> Option<Self> {
        let (clock, last, version) = (fields.varint()?, fields.varint()?, fields.varint()?);
        Some(Self { clock, last, version, ends: fields.u32()?, has_failed: fields.u8()? != 0 })
    }
}

impl TopicEnd {
    /// The most that its encoding takes.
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
        let ((key, length), created, last) =
            (fields.position()?, fields.varint()?, fields.varint()?);
        let name = fields.text().filter(|name| !name.is_empty())?.into();
        Some(Self { key, name, length, created, last })
    }
}
