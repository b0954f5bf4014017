//! What a recording yields.

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use fanwire_node_proto::{Headers, NodeId, headers};

use crate::container::MessageHead;
use crate::mapping::{self, Channel, Form, Gap};

/// The next thing in a recording. There are exactly these two cases, now and in later releases.
#[derive(Debug, Clone)]
pub enum Recorded {
    /// A message.
    Message(RecordedMessage),
    /// The recorder has missed messages at this place.
    Gap(RecordedGap),
}

/// A message of a recording. It shares the memory of its chunk, which has about 1 MiB, so copy what is to be kept.
#[derive(Debug, Clone)]
pub struct RecordedMessage {
    pub(super) channel: Arc<Channel>,
    pub(super) head: MessageHead,
    pub(super) data: Bytes,
}

/// A report of messages that are missing from a recording.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RecordedGap(pub(super) Box<Gap>);

/// A part of a recording that cannot be read. Reading goes on after it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Damage {
    pub(super) path: PathBuf,
    pub(super) bytes: Range<u64>,
    pub(super) cause: String,
    /// The file may be sound, but could not be opened. It may be of a later version, or belong to another user.
    pub(super) is_unopened: bool,
}

impl Recorded {
    /// Returns the message, or `None` if this is a gap.
    pub fn message(self) -> Option<RecordedMessage> {
        match self {
            Self::Message(message) => Some(message),
            Self::Gap(_) => None,
        }
    }

    /// Returns the topic of the message or of the gap.
    pub fn topic(&self) -> &str {
        match self {
            Self::Message(message) => message.topic(),
            Self::Gap(gap) => gap.topic(),
        }
    }

    /// Returns when the message or the gap was recorded.
    pub fn log_time(&self) -> SystemTime {
        time(self.logged())
    }

    pub(super) fn logged(&self) -> u64 {
        match self {
            Self::Message(message) => message.head.log_time,
            Self::Gap(gap) => gap.0.logged,
        }
    }
}

impl RecordedMessage {
    /// Returns the topic. That of a plain message is its first part, if that is a valid topic and another part follows.
    /// Otherwise it is empty.
    pub fn topic(&self) -> &str {
        &self.channel.topic
    }

    /// Returns the value, which is the last part of a plain message.
    pub fn value(&self) -> &[u8] {
        match self.channel.form {
            Form::Parts => mapping::parts(&self.data).last().unwrap_or_default(),
            Form::Headed => headers::value_of(&self.data),
            _ => &self.data,
        }
    }

    /// Returns the headers that a node has published with the value.
    pub fn headers(&self) -> Headers {
        if self.channel.form == Form::Headed {
            headers::headers_of(&self.data)
        } else {
            Headers::new()
        }
    }

    /// Returns all parts, as a plain socket sends them. A node's message has two, its topic and its value.
    pub fn parts(&self) -> impl Iterator<Item = &[u8]> {
        let form = self.channel.form;
        let topic = matches!(form, Form::Value | Form::Headed).then(|| self.topic().as_bytes());
        let (whole, framed) = if form == Form::Parts {
            (None, &self.data[..])
        } else {
            (Some(self.value()), &[][..])
        };
        topic.into_iter().chain(whole).chain(mapping::parts(framed))
    }

    /// Returns the node that published the message, or `None` if a plain socket or another program did.
    pub fn publisher(&self) -> Option<NodeId> {
        self.channel.stream.map(|stream| stream.publisher)
    }

    /// Returns which of that node's registrations the message belongs to.
    pub fn registration(&self) -> Option<u64> {
        self.channel.stream.map(|stream| stream.registration)
    }

    /// Returns the message's number at its node. A plain message has none of its own, so this is 0.
    pub fn sequence(&self) -> u64 {
        self.channel.sequence(&self.head)
    }

    /// Returns when the message was published. For a plain message, this is when it was recorded.
    pub fn time(&self) -> SystemTime {
        time(self.head.publish_time)
    }

    /// Returns when the message was recorded.
    pub fn log_time(&self) -> SystemTime {
        time(self.head.log_time)
    }

    /// Whether it was a value that its topic kept for late joiners, and so is from before the recording began.
    pub fn is_kept(&self) -> bool {
        self.channel.is_kept
    }
}

impl RecordedGap {
    /// Returns how many messages are known to be missing.
    pub fn lost(&self) -> u64 {
        self.0.loss.count
    }

    /// Whether more may be missing than [`Self::lost`] says.
    pub fn is_open(&self) -> bool {
        self.0.loss.is_open
    }

    /// Whether fewer may be missing than [`Self::lost`] says, as behind a proxy.
    pub fn is_upper_bound(&self) -> bool {
        self.0.is_upper_bound
    }

    /// Returns the topic, which is empty if the gap stands for several.
    pub fn topic(&self) -> &str {
        &self.0.topic
    }

    /// Returns the node that published the missing messages, if that is known.
    pub fn publisher(&self) -> Option<NodeId> {
        self.0.publisher
    }

    /// Returns when the gap was recorded.
    pub fn log_time(&self) -> SystemTime {
        time(self.0.logged)
    }
}

impl fmt::Display for RecordedGap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (lost, plural) = (self.loss.count, if self.loss.count == 1 { "" } else { "s" });
        match (lost, self.loss.is_open, self.is_upper_bound) {
            (0, ..) | (_, true, true) => f.write_str("messages may be lost")?,
            (_, true, _) => write!(f, "at least {lost} message{plural} lost")?,
            (_, _, true) => write!(f, "up to {lost} message{plural} lost")?,
            _ => write!(f, "{lost} message{plural} lost")?,
        }
        if !self.topic.is_empty() {
            write!(f, " on {}", self.topic.escape_debug())?;
        }
        self.publisher.map_or(Ok(()), |publisher| write!(f, " from node {publisher}"))
    }
}

impl Damage {
    /// Returns the file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Returns the bytes of the file that yield nothing. They are none if only its end is missing.
    pub fn bytes(&self) -> Range<u64> {
        self.bytes.clone()
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { path, bytes: Range { start, end }, cause, is_unopened } = self;
        if *is_unopened {
            write!(f, "{path:?} cannot be read: {cause}")
        } else if start == end {
            write!(f, "{path:?} is damaged at byte {start}: {cause}")
        } else {
            write!(f, "{path:?} is damaged from byte {start} to {end}: {cause}")
        }
    }
}

impl std::error::Error for Damage {}

fn time(nanos: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_nanos(nanos)
}
