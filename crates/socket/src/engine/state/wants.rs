//! One subscriber's subscriptions.

use std::collections::BTreeSet;

/// One peer's prefixes. They are a set, not counted: libzmq repeats a subscription for each of
/// its program's calls, but cancels only once.
#[derive(Debug, Default)]
pub(in crate::engine) struct Wants {
    /// A hash table would stop the socket to grow, and be withdrawn in no order that suits the index.
    pub(in crate::engine) prefixes: BTreeSet<Box<[u8]>>,
    pub(in crate::engine) bytes: usize,
    /// The empty prefix is among them.
    pub(in crate::engine) everything: bool,
}

impl Wants {
    pub(in crate::engine) fn len(&self) -> usize {
        self.prefixes.len()
    }
}
