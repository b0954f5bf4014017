//! What a program receives: messages, and gaps in the place of those that are missing.

use std::cell::Cell;
use std::time::{Duration, SystemTime};
use std::{fmt, mem};

use bytes::Bytes;
use compact_str::CompactString;

use super::name::ShortName;
use super::{Loss, Name};
use crate::NodeId;
use crate::headers::{self, HAS_TRAILER, Headers};
use crate::protocol::record::LARGE;

/// The buffer for a small value has a size that is a power of two, and at least this.
const SMALLEST_ROOM: usize = 64;
const SIZES: usize = size_class(LARGE) + 1;
/// For each of those sizes, a thread keeps the buffers of dropped messages up to this many bytes in
/// all.
const SPARE_BYTES: usize = 256 * 1024;

/// The bodies of dropped messages of one size, as a linked list with the last dropped one first.
struct Spares(Cell<Option<Box<Body>>>);

thread_local! {
    /// Each message has memory of its own, so that keeping one holds on to nothing else. Reusing
    /// that memory saves an allocation for each message.
    static SPARES: [Spares; SIZES] = const { [const { Spares(Cell::new(None)) }; SIZES] };
}

/// All that describes a message besides its topic and its value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Label {
    pub(crate) publisher: NodeId,
    pub(crate) registration: u64,
    pub(crate) sequence: u64,
    /// When the message was published, in nanoseconds since 1970. It may have the bit [`HAS_TRAILER`].
    pub(crate) time: u64,
    pub(crate) is_kept: bool,
}

impl Label {
    /// The loss of this message.
    pub(crate) fn as_loss(self) -> Loss {
        Loss::exactly(1).before(self.registration, self.sequence.saturating_add(1))
    }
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
    /// Returns the message, or `None` if this is a gap.
    #[inline]
    pub fn message(self) -> Option<TopicMessage> {
        match self {
            Self::Message(message) => Some(message),
            Self::Gap(_) => None,
        }
    }

    /// Returns the topic of the message or of the gap.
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
/// [number](Self::sequence) together identify it for good.
///
/// Keeping a message keeps no other message in memory. A clone copies a value of up to 16 KiB, and
/// shares a larger one.
pub struct TopicMessage(Option<Box<Body>>);

struct Body {
    label: Label,
    is_redelivered: bool,
    /// The topic's name, unless `long_name` has one.
    short_name: ShortName,
    long_name: String,
    small: Vec<u8>,
    large: Option<Bytes>,
    /// The size class of the buffer in `small`.
    class: usize,
    /// While the body is spare, this is the next spare body.
    next: Option<Box<Body>>,
    /// While the body is spare, this is the number of spare bodies after it.
    depth: usize,
}

impl Spares {
    #[inline(always)]
    fn pop(&self) -> Option<Box<Body>> {
        let mut body = self.0.take()?;
        mem::forget(self.0.replace(body.next.take()));
        Some(body)
    }

    #[inline(always)]
    fn push(&self, mut body: Box<Body>) {
        let next = self.0.take();
        body.depth = next.as_ref().map_or(0, |next| next.depth + 1);
        let first = if body.depth < (SPARE_BYTES / SMALLEST_ROOM) >> body.class {
            mem::forget(mem::replace(&mut body.next, next));
            Some(body)
        } else {
            next
        };
        // The values that are forgotten here are known to be `None`, and checking whether to drop
        // them would cost time.
        mem::forget(self.0.replace(first));
    }
}

impl Drop for Spares {
    /// Drops the bodies one at a time, because dropping a long list recursively would overflow the
    /// stack.
    fn drop(&mut self) {
        while self.pop().is_some() {}
    }
}

impl Body {
    #[cold]
    fn new(class: usize, room: usize) -> Box<Self> {
        let label =
            Label { publisher: NodeId(0), registration: 0, sequence: 0, time: 0, is_kept: false };
        Box::new(Self {
            label,
            is_redelivered: false,
            short_name: Default::default(),
            long_name: Default::default(),
            small: Vec::with_capacity(room),
            large: None,
            class,
            next: None,
            depth: 0,
        })
    }

    #[inline(always)]
    fn set_name(&mut self, topic: Name<'_>) {
        self.long_name.clear();
        match topic {
            Name::Short(name) => self.short_name = *name,
            Name::Long(name) => self.long_name.push_str(name),
        }
    }

    #[inline]
    fn name(&self) -> Name<'_> {
        if self.long_name.is_empty() {
            Name::Short(&self.short_name)
        } else {
            Name::Long(&self.long_name)
        }
    }
}

impl TopicMessage {
    #[inline(always)]
    pub(crate) fn small(label: Label, topic: Name<'_>, value: &[u8]) -> Self {
        let class = size_class(value.len());
        let spare = SPARES.try_with(|spares| spares[class].pop());
        let mut body =
            spare.ok().flatten().unwrap_or_else(|| Body::new(class, SMALLEST_ROOM << class));
        body.label = label;
        body.is_redelivered = false;
        body.set_name(topic);
        body.small.clear();
        body.small.extend_from_slice(value);
        Self(Some(body))
    }

    #[inline(always)]
    pub(crate) fn large(label: Label, topic: Name<'_>, value: Bytes) -> Self {
        let mut body = Body::new(0, 0);
        body.label = label;
        body.set_name(topic);
        body.large = Some(value);
        Self(Some(body))
    }

    /// Makes a message of a value of any size.
    #[inline]
    pub(crate) fn copied(label: Label, topic: &str, value: &[u8]) -> Self {
        if value.len() < LARGE {
            Self::small(label, Name::Long(topic), value)
        } else {
            Self::large(label, Name::Long(topic), Bytes::copy_from_slice(value))
        }
    }

    #[inline]
    pub(crate) fn redelivered(mut self, is_redelivered: bool) -> Self {
        if let Some(body) = &mut self.0 {
            body.is_redelivered = is_redelivered;
        }
        self
    }

    /// Returns the value, followed by its trailer if it has one.
    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        let body = self.body();
        body.large.as_deref().unwrap_or(&body.small)
    }

    #[inline]
    pub(crate) fn has_trailer(&self) -> bool {
        self.body().label.time & HAS_TRAILER != 0
    }

    #[inline]
    fn body(&self) -> &Body {
        self.0.as_ref().expect("only dropping a message takes its body")
    }

    #[inline]
    pub(crate) fn label(&self) -> Label {
        self.body().label
    }

    /// Returns the message's topic.
    #[inline]
    pub fn topic(&self) -> &str {
        self.body().name().as_str()
    }

    /// Returns the message's value.
    #[inline]
    pub fn value(&self) -> &[u8] {
        if self.has_trailer() { headers::value_of(self.bytes()) } else { self.bytes() }
    }

    /// Returns the headers that were published with the value.
    pub fn headers(&self) -> Headers {
        if self.has_trailer() { headers::headers_of(self.bytes()) } else { Headers::new() }
    }

    /// Returns the node that published the message.
    #[inline]
    pub fn publisher(&self) -> NodeId {
        self.body().label.publisher
    }

    /// Returns which of its publisher's registrations the message belongs to. Each `register_pub`
    /// of a new topic, or of one that was unregistered, gets a higher number than all before it.
    #[inline]
    pub fn registration(&self) -> u64 {
        self.body().label.registration
    }

    /// Returns the message's number among its publisher's messages on this topic. The numbers start
    /// at 0 when the topic is registered.
    #[inline]
    pub fn sequence(&self) -> u64 {
        self.body().label.sequence
    }

    /// Returns when the message was published, by its publisher's clock and to within a
    /// millisecond.
    #[inline]
    pub fn time(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_nanos(self.body().label.time & !HAS_TRAILER)
    }

    /// Whether the message is one of the values that its topic keeps for late joiners, and so is
    /// from before the subscription.
    #[inline]
    pub fn is_kept(&self) -> bool {
        self.body().label.is_kept
    }

    /// Whether the message was given to another worker of the group before, which may have done some or all of its work.
    #[inline]
    pub fn is_redelivered(&self) -> bool {
        self.body().is_redelivered
    }
}

#[inline]
const fn size_class(len: usize) -> usize {
    (usize::BITS - (len.saturating_sub(1) / SMALLEST_ROOM).leading_zeros()) as usize
}

impl Clone for TopicMessage {
    fn clone(&self) -> Self {
        let body = self.body();
        let copy = match &body.large {
            Some(large) => Self::large(body.label, body.name(), large.clone()),
            None => Self::small(body.label, body.name(), &body.small),
        };
        copy.redelivered(body.is_redelivered)
    }
}

impl Drop for TopicMessage {
    #[inline(always)]
    fn drop(&mut self) {
        let Some(body) = self.0.take_if(|body| body.large.is_none()) else { return };
        // A thread that is ending has no spares any more, and frees the memory.
        let _ = SPARES.try_with(|spares| spares[body.class].push(body));
    }
}

impl fmt::Debug for TopicMessage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let topic = self.topic();
        let sequence = self.sequence();
        let publisher = self.publisher();
        write!(f, "{topic:?} #{sequence} from {publisher}: b\"{}\"", self.value().escape_ascii())
    }
}

/// A report of missing messages. Their number is exact unless the gap [is open](Self::is_open).
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TopicGap(Box<(NodeId, CompactString, Loss)>);

impl TopicGap {
    pub(crate) fn new(publisher: NodeId, topic: &str, loss: Loss) -> Self {
        Self(Box::new((publisher, topic.into(), loss)))
    }

    pub(crate) fn loss(&self) -> Loss {
        self.0.2
    }

    /// Returns how many messages are known to be missing.
    pub fn lost(&self) -> u64 {
        self.0.2.count
    }

    /// Whether more may be missing than [`Self::lost`] says, because nobody can count them any
    /// more.
    pub fn is_open(&self) -> bool {
        self.0.2.is_open
    }

    /// Whether the gap stands for several of its publisher's topics, because a limit was reached.
    /// Its topic is then empty.
    pub fn is_coarse(&self) -> bool {
        self.topic().is_empty()
    }

    /// Returns the topic of the missing messages.
    pub fn topic(&self) -> &str {
        &self.0.1
    }

    /// Returns the node that published the missing messages. Its number is 0 if a receiver that catches up has found no
    /// recorder to tell who has published.
    pub fn publisher(&self) -> NodeId {
        self.0.0
    }
}

impl fmt::Display for TopicGap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lost = self.lost();
        let plural = if self.lost() == 1 { "" } else { "s" };
        match (self.is_open(), lost) {
            (true, 0) => f.write_str("messages may be lost")?,
            (true, _) => write!(f, "at least {lost} message{plural} lost")?,
            (false, _) => write!(f, "{lost} message{plural} lost")?,
        }
        let topic = if self.is_coarse() { "several topics" } else { self.topic() };
        match self.publisher() {
            NodeId::UNKNOWN => {
                write!(
                    f,
                    " on {topic} from unknown publishers; in catching up, this means that no recorder holds all that was asked for"
                )
            }
            publisher => write!(f, " on {topic} from node {publisher}"),
        }
    }
}
