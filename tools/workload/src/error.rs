//! What can be wrong with a received message.

/// Why a message with a topic failed its check.
#[derive(Clone, Debug, Eq, PartialEq, thiserror::Error)]
pub enum CheckError {
    /// The subscriber did not ask for the topic, or the value was stamped for another one.
    #[error("a value that does not belong there came on the topic {topic:?}")]
    Topic {
        /// The topic on which it came.
        topic: String,
    },
    /// The value is longer or shorter than it was sent.
    #[error("a value of {topic} has {size} bytes instead of {expected}")]
    Size {
        /// Its topic.
        topic: String,
        /// The bytes that it has.
        size: usize,
        /// The bytes that it should have.
        expected: usize,
    },
    /// A message was lost, repeated or overtaken.
    #[error("message {number} of {topic} came in the place of message {expected}")]
    Sequence {
        /// Its topic.
        topic: String,
        /// The number of the message that came.
        number: u64,
        /// The number that was due.
        expected: u64,
    },
}

impl CheckError {
    #[cold]
    pub(crate) fn topic(topic: &[u8]) -> Self {
        Self::Topic { topic: String::from_utf8_lossy(topic).into() }
    }
}
