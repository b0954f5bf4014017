//! The entries that a stream delivers, and the writer that takes them to the receive queues.

use bytes::Bytes;
use fanwire_core::recycler::Recycler;

use super::sinks::Sinks;
use crate::NodeId;
use crate::delivery::{Block, Label, Loss, OwnedName};
use crate::encoding::TopicKey;
use crate::protocol::record;

/// The most memory for messages that are held back until a replay or the connection has brought
/// earlier ones. The limit is for all publishers together.
pub(super) const MAX_HELD: usize = 32 << 20;
/// Each run of held messages counts this much besides its bytes.
const HELD_OVERHEAD: usize = 96;

/// Consecutive messages of one topic that have the same time.
#[derive(Debug, Clone, Copy)]
pub(super) enum Messages<'a> {
    /// The number of small messages, and their records.
    Small(u32, &'a [u8]),
    Large(&'a Bytes),
}

/// Some messages, or a gap in the place of missing ones.
#[derive(Debug, Clone, Copy)]
pub(super) enum Entry<'a> {
    Message(Label, Messages<'a>),
    Gap(Loss),
}

/// Gives the streams of one publisher access to the receive queues.
#[derive(Debug)]
pub(super) struct Writer<'a> {
    pub(super) publisher: NodeId,
    pub(super) sinks: &'a mut Sinks,
    /// The memory of all messages that the node holds back.
    pub(super) held_bytes: &'a mut usize,
    pub(super) recycler: &'a mut Recycler,
}

impl Messages<'_> {
    #[inline]
    pub(super) fn count(self) -> u64 {
        if let Self::Small(count, _) = self { count.into() } else { 1 }
    }

    pub(super) fn cost(self) -> usize {
        HELD_OVERHEAD
            + match self {
                Self::Small(_, records) => records.len(),
                Self::Large(value) => value.len(),
            }
    }
}

/// Writes an entry of a publisher's topic to a block.
#[inline]
pub(super) fn put(block: &mut Block, entry: Entry<'_>, topic: &OwnedName, publisher: NodeId) {
    match entry {
        Entry::Message(label, Messages::Small(count, records)) => {
            block.push_records(label, topic.as_name(), count, records)
        }
        Entry::Message(label, Messages::Large(value)) => {
            block.push_large(label, topic.as_name(), value.clone())
        }
        Entry::Gap(loss) => block.push_gap(publisher, topic, loss),
    }
}

/// Calls `take` with one value in the form of [`Messages`].
pub(super) fn with_messages<T>(
    key: TopicKey,
    value: &[u8],
    take: impl FnOnce(Messages<'_>) -> T,
) -> T {
    if value.len() >= record::LARGE {
        return take(Messages::Large(&Bytes::copy_from_slice(value)));
    }
    let mut small = Vec::new();
    record::put(&mut small, key.id(), value);
    take(Messages::Small(1, &small))
}
