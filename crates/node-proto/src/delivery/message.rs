//! What a program receives: messages, and gaps in the place of those that are missing.

use std::cell::RefCell;
use std::fmt;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use compact_str::CompactString;

use super::Label;
use crate::NodeId;
use crate::protocol::record::LARGE;

/// The room for a small value is a power of two, from this one on.
const SMALLEST_ROOM: usize = 64;
const SIZES: usize = size_class(LARGE) + 1;
/// For each of those sizes, a thread keeps the memory of dropped messages with this much room in all.
const SPARE_BYTES: usize = 256 * 1024;

type Spares = [Vec<Box<Body>>; SIZES];

thread_local! {
    /// A message has memory of its own, so that keeping one holds on to nothing else. Using that memory
    /// again is what saves an allocation for each.
    static SPARES: RefCell<Spares> = const { RefCell::new([const { Vec::new() }; SIZES]) };
}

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
    #[inline]
    pub fn message(self) -> Option<TopicMessage> {
        match self {
            Self::Message(message) => Some(message),
            Self::Gap(_) => None,
        }
    }

    /// The topic of the message or of the gap.
    #[inline]
    pub fn topic(&self) -> &str {
        match self {
            Self::Message(message) => message.topic(),
            Self::Gap(gap) => gap.topic(),
        }
    }
}

/// A value that a node has published.
///
/// Its [publisher](Self::publisher), [topic](Self::topic), [registration](Self::registration) and
/// [number](Self::sequence) together name it for good. Keeping it keeps no other message in memory.
/// A clone copies a value of up to 16 KiB, and shares a larger one.
pub struct TopicMessage(Option<Box<Body>>);

struct Body {
    label: Label,
    topic: CompactString,
    small: Vec<u8>,
    large: Option<Bytes>,
}

impl TopicMessage {
    #[inline]
    pub(super) fn small(label: Label, topic: &str, value: &[u8]) -> Self {
        let class = size_class(value.len());
        let spare = SPARES.try_with(|spares| spares.borrow_mut()[class].pop());
        let Ok(Some(mut body)) = spare else { return Self::allocate(label, topic, value) };
        body.topic.clear();
        body.topic.push_str(topic);
        body.label = label;
        body.small.clear();
        body.small.extend_from_slice(value);
        Self(Some(body))
    }

    #[cold]
    fn allocate(label: Label, topic: &str, value: &[u8]) -> Self {
        let mut small = Vec::with_capacity(SMALLEST_ROOM << size_class(value.len()));
        small.extend_from_slice(value);
        Self(Some(Box::new(Body { label, topic: topic.into(), small, large: None })))
    }

    pub(super) fn large(label: Label, topic: &str, value: Bytes) -> Self {
        let (topic, small) = (topic.into(), Vec::new());
        Self(Some(Box::new(Body { label, topic, small, large: Some(value) })))
    }

    #[inline]
    fn body(&self) -> &Body {
        self.0.as_ref().expect("only dropping a message takes its body")
    }

    /// Its topic.
    #[inline]
    pub fn topic(&self) -> &str {
        &self.body().topic
    }

    /// Its value.
    #[inline]
    pub fn value(&self) -> &[u8] {
        let body = self.body();
        body.large.as_deref().unwrap_or(&body.small)
    }

    /// The node that has published it.
    #[inline]
    pub fn publisher(&self) -> NodeId {
        self.body().label.publisher
    }

    /// Which of its publisher's registrations it belongs to. Each `register_pub` of a new topic, or of
    /// one that was unregistered, gets a higher number than all before it.
    #[inline]
    pub fn registration(&self) -> u64 {
        self.body().label.registration
    }

    /// Its number among that node's messages on this topic, from 0 at the topic's registration.
    #[inline]
    pub fn sequence(&self) -> u64 {
        self.body().label.sequence
    }

    /// When it was published by its publisher's clock, to within a millisecond.
    #[inline]
    pub fn time(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_nanos(self.body().label.time)
    }

    /// Whether it is one of the values that its topic keeps for late joiners, and so is from before the
    /// subscription.
    #[inline]
    pub fn is_kept(&self) -> bool {
        self.body().label.is_kept
    }
}

#[inline]
const fn size_class(len: usize) -> usize {
    (usize::BITS - (len.saturating_sub(1) / SMALLEST_ROOM).leading_zeros()) as usize
}

impl Clone for TopicMessage {
    fn clone(&self) -> Self {
        let Body { label, topic, small, large } = self.body();
        match large {
            Some(large) => Self::large(*label, topic, large.clone()),
            None => Self::small(*label, topic, small),
        }
    }
}

impl Drop for TopicMessage {
    #[inline]
    fn drop(&mut self) {
        let Some(body) = self.0.take_if(|body| body.large.is_none()) else { return };
        let class = size_class(body.small.len());
        // A thread that is ending has no spares any more, and frees the memory.
        let _ = SPARES.try_with(|spares| {
            let spares = &mut spares.borrow_mut()[class];
            if spares.len() < (SPARE_BYTES / SMALLEST_ROOM) >> class {
                spares.push(body);
            }
        });
    }
}

impl fmt::Debug for TopicMessage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (topic, sequence, publisher) = (self.topic(), self.sequence(), self.publisher());
        write!(f, "{topic:?} #{sequence} from {publisher}: b\"{}\"", self.value().escape_ascii())
    }
}

/// A number of missing messages.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Loss {
    pub(crate) count: u64,
    /// More may be missing.
    pub(crate) is_open: bool,
}

impl Loss {
    pub(crate) const UNKNOWN: Self = Self { count: 0, is_open: true };

    pub(crate) fn exactly(count: u64) -> Self {
        Self { count, is_open: false }
    }

    pub(crate) fn is_none(self) -> bool {
        self == Self::default()
    }

    pub(crate) fn add(&mut self, other: Self) {
        self.count = self.count.saturating_add(other.count);
        self.is_open |= other.is_open;
    }
}

/// A report of missing messages. Their number is exact unless the gap [is open](Self::is_open).
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TopicGap(Box<(NodeId, CompactString, Loss)>);

impl TopicGap {
    pub(super) fn new(publisher: NodeId, topic: &str, loss: Loss) -> Self {
        Self(Box::new((publisher, topic.into(), loss)))
    }

    /// How many messages are known to be missing.
    pub fn lost(&self) -> u64 {
        self.0.2.count
    }

    /// Whether more may be missing than [`Self::lost`] says, because nobody can count them any more.
    pub fn is_open(&self) -> bool {
        self.0.2.is_open
    }

    /// Whether it stands for several of its publisher's topics, because a limit was reached. Its topic is
    /// then empty.
    pub fn is_coarse(&self) -> bool {
        self.topic().is_empty()
    }

    /// Their topic.
    pub fn topic(&self) -> &str {
        &self.0.1
    }

    /// The node that has published them.
    pub fn publisher(&self) -> NodeId {
        self.0.0
    }
}

impl fmt::Display for TopicGap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (lost, plural) = (self.lost(), if self.lost() == 1 { "" } else { "s" });
        match (self.is_open(), lost) {
            (true, 0) => f.write_str("messages may be lost")?,
            (true, _) => write!(f, "at least {lost} message{plural} lost")?,
            (false, _) => write!(f, "{lost} message{plural} lost")?,
        }
        let topic = if self.is_coarse() { "several topics" } else { self.topic() };
        write!(f, " on {topic} from node {}", self.publisher())
    }
}
