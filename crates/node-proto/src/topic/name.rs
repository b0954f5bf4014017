//! The names of topics, and the limits on them.

use std::time::Duration;

use compact_str::{CompactString, format_compact};
use fanwire_core::limits::{refusal, within};
use fanwire_core::{Error, OptionError};

use crate::encoding::is_printable;

/// The most topics that a node publishes, and the most filters that it subscribes to.
pub(crate) const MAX_TOPICS: usize = 65_536;
/// This many unregistered topics are remembered, for subscribers that have yet to get them.
pub const MAX_ENDED: usize = 32_768;
/// An unregistered topic is still offered for this long, to subscribers that have yet to connect
/// for it.
pub(crate) const ENDED_OFFER_TIME: Duration = Duration::from_secs(3);
/// The most bytes in the names of a node's topics, and in those of its filters.
pub(crate) const MAX_NAMES: usize = 1 << 20;

/// The topics by which nodes talk among themselves start with this noncharacter. Programs can neither publish them nor
/// subscribe to them, and the empty prefix does not match them. It sorts last, so a walk over sorted names can stop there.
pub const RESERVED: char = '\u{10ffff}';
/// A node that serves a topic registers that topic's name after this, and publishes nothing on it.
pub(crate) const SERVED: &str = "\u{10ffff}?";

/// Whether a text is a valid name for a topic, a node or a cluster.
pub fn is_name(name: &str) -> bool {
    (1..=255).contains(&name.len()) && is_printable(name)
}

/// Whether a topic is one of those by which [nodes talk among themselves](RESERVED).
#[inline]
pub fn is_reserved(topic: &str) -> bool {
    topic.starts_with(RESERVED)
}

/// Refuses a topic or a prefix that a program may not use, because it [is reserved](RESERVED).
pub fn check_unreserved(topic: &str) -> Result<(), OptionError> {
    if is_reserved(topic) {
        return Err(refusal("a topic", topic, "text that does not start with U+10FFFF"));
    }
    Ok(())
}

/// Refuses a text that is not a [valid name](is_name). The error refers to it as `what`.
pub fn check_name(what: &'static str, name: &str) -> Result<(), OptionError> {
    if is_name(name) {
        return Ok(());
    }
    let shown = &name[..name.floor_char_boundary(300)];
    Err(refusal(what, shown, "1 to 255 bytes of text with no control characters"))
}

/// Returns the reserved topic by which a node says that it serves `topic`.
pub(crate) fn served_name(topic: &str) -> CompactString {
    format_compact!("{SERVED}{topic}")
}

/// Refuses a topic that cannot be served, because its [reserved name](served_name) would not be valid.
pub(crate) fn check_served(topic: &str) -> Result<(), OptionError> {
    check_name("a topic", topic).and(check_unreserved(topic))?;
    within("the length of a topic of requests in bytes", topic.len(), 1..=255 - SERVED.len())
        .map(drop)
}

/// Keeps a node's topics, or its filters, within the limits of what discovery can carry.
#[derive(Debug, Default)]
pub(crate) struct Quota {
    count: usize,
    bytes: usize,
}

impl Quota {
    pub(crate) fn take(&mut self, bytes: usize) -> Result<(), Error> {
        Error::check_limit("the number of topics", self.count + 1, MAX_TOPICS)?;
        Error::check_limit(
            "the size of the topics' names in bytes",
            self.bytes + bytes,
            MAX_NAMES,
        )?;
        self.count += 1;
        self.bytes += bytes;
        Ok(())
    }

    pub(crate) fn give_back(&mut self, bytes: usize) {
        self.count -= 1;
        self.bytes -= bytes;
    }
}
