//! The limits on queues and options, and the error for a value that is outside them.

use std::fmt::Debug;
use std::ops::RangeInclusive;

/// The longest prefix that can be subscribed to, in bytes.
pub const MAX_PREFIX: usize = 64 * 1024;

/// What happens to a message that meets a full queue. Whatever is dropped is counted, and reported
/// to the subscriber as a `Gap`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Overflow {
    /// Drop the new message, for that peer alone. A publisher's default.
    DropNewest,
    /// Drop nothing: a publisher's send waits, and a subscriber stops reading. A subscriber's
    /// default. A multicast publisher keeps pace with its slowest subscriber, which any other
    /// policy leaves behind.
    Block,
    /// Drop the oldest messages, so that a slow subscriber is never more than a queue behind.
    DropOldest,
    /// Keep only the last waiting message of each topic, full or not, and beyond that drop the
    /// oldest. The topic is a multipart message's first part. For a message of one part it is the
    /// longest subscription that matches.
    LatestPerTopic,
    /// Drop the connection. It is made anew, with an empty queue. Not for multicast.
    Disconnect,
}

/// A value that an option cannot have.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{option} cannot be {value}: it must be {allowed}")]
pub struct OptionError {
    option: &'static str,
    value: String,
    allowed: String,
}

impl OptionError {
    /// The error for an `option` that was given `value`. `allowed` completes the words "it must be".
    #[doc(hidden)]
    pub fn new(option: &'static str, value: impl ToString, allowed: impl Into<String>) -> Self {
        Self { option, value: value.to_string(), allowed: allowed.into() }
    }
}

/// Like [`OptionError::new`], for a value that is shown in its debug form.
pub fn refusal(option: &'static str, value: impl Debug, allowed: &str) -> OptionError {
    OptionError::new(option, format!("{value:?}"), allowed)
}

/// Returns an option's value if it is in the range.
pub fn within<T: PartialOrd + Debug>(
    option: &'static str,
    value: T,
    range: RangeInclusive<T>,
) -> Result<T, OptionError> {
    if range.contains(&value) {
        return Ok(value);
    }
    Err(refusal(option, value, &format!("from {:?} to {:?}", range.start(), range.end())))
}
