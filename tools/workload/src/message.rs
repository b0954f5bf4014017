//! What a workload gives its caller to publish.

/// A value and its topic.
#[derive(Clone, Copy, Debug)]
pub struct Message<'a> {
    /// The topic's index in the workload's list, for a library that publishes through handles.
    pub index: usize,
    /// The topic's name.
    pub topic: &'a str,
    /// The stamped value.
    pub value: &'a [u8],
}
