//! Handing messages and gaps to the program: by a receiver, or by a callback.

mod callbacks;
mod dropped;
mod entry;
mod queue;
mod receiver;
mod run;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use crate::NodeId;
pub(crate) use callbacks::Pool;
pub(crate) use entry::Entry;
pub(crate) use queue::{Queue, Rules};
pub use receiver::Receiver;
pub(crate) use receiver::YIELD_EVERY;
pub(crate) use run::{Run, Spares};

/// The next thing in a subscription's stream.
///
/// There are exactly these two cases, now and in later releases.
#[derive(Debug, Clone)]
pub enum Delivery {
    /// A message.
    Message(TopicMessage),
    /// Messages are missing at this place in one publisher's topic.
    Gap(TopicGap),
}

impl Delivery {
    /// The message, unless this is a gap.
    pub fn message(self) -> Option<TopicMessage> {
        match self {
            Self::Message(message) => Some(message),
            Self::Gap(_) => None,
        }
    }

    /// The topic of the message or of the gap.
    pub fn topic(&self) -> &str {
        match self {
            Self::Message(message) => message.topic(),
            Self::Gap(gap) => gap.topic(),
        }
    }
}

/// One topic of one publisher.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Source {
    pub(crate) publisher: NodeId,
    pub(crate) topic: Box<str>,
}

/// A value that a node has published.
///
/// Cloning it is cheap. It shares up to 32 KiB with the messages around it, so copy the value if only
/// a few of many are kept.
#[derive(Clone)]
pub struct TopicMessage {
    run: Arc<Run>,
    value: Range<usize>,
    sequence: u64,
}

impl TopicMessage {
    /// Its topic.
    #[inline]
    pub fn topic(&self) -> &str {
        &self.run.source.topic
    }

    /// Its value.
    #[inline]
    pub fn value(&self) -> &[u8] {
        &self.run.values[self.value.clone()]
    }

    /// The node that has published it.
    pub fn publisher(&self) -> NodeId {
        self.run.source.publisher
    }

    /// Its number among that node's messages on this topic, from 0 at the topic's registration.
    pub fn sequence(&self) -> u64 {
        self.sequence
    }
}

impl fmt::Debug for TopicMessage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (topic, sequence, publisher) = (self.topic(), self.sequence, self.publisher());
        write!(f, "{topic:?} #{sequence} from {publisher}: b\"{}\"", self.value().escape_ascii())
    }
}

/// A report of missing messages, with their exact number.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TopicGap {
    pub(crate) source: Arc<Source>,
    pub(crate) lost: u64,
}

impl TopicGap {
    /// How many messages are missing.
    pub fn lost(&self) -> u64 {
        self.lost
    }

    /// Their topic.
    pub fn topic(&self) -> &str {
        &self.source.topic
    }

    /// The node that has published them.
    pub fn publisher(&self) -> NodeId {
        self.source.publisher
    }
}

impl fmt::Display for TopicGap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plural = if self.lost == 1 { "" } else { "s" };
        write!(
            f,
            "{} message{plural} lost on {} from node {}",
            self.lost,
            self.topic(),
            self.publisher()
        )
    }
}
