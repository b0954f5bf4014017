//! The settings of a socket's queues, and the queues that follow from them.

use fanwire_core::Overflow;
use fanwire_zmtp::Freshness;

use super::Queue;
use crate::role::Role;

/// The bounds and the policy of a socket's queues. A change applies to the existing queues too.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct QueueConfig {
    /// The size of each send queue, and of all receive queues together.
    pub bytes: usize,
    /// The policy that the program has chosen. Without one, the socket's type decides.
    pub overflow: Option<Overflow>,
    /// The most messages queued for each peer.
    pub send_messages: Option<usize>,
    /// The most messages queued from each peer.
    pub receive_messages: Option<usize>,
    /// Whether each queue keeps only its newest message.
    pub conflate: bool,
}

impl Default for QueueConfig {
    fn default() -> Self {
        Self {
            bytes: 16 << 20,
            overflow: None,
            send_messages: None,
            receive_messages: None,
            conflate: false,
        }
    }
}

impl QueueConfig {
    /// An empty queue for the messages to one peer.
    pub(crate) fn send_queue(&self, role: Role) -> Queue {
        if self.conflate {
            return self.conflating_queue();
        }
        let policy = if role.publishes() {
            self.overflow.unwrap_or(Overflow::DropNewest)
        } else if role.subscribes() {
            Overflow::DropNewest
        } else {
            Overflow::Block
        };
        Queue::new(self.bytes, policy).counting(self.send_messages)
    }

    /// An empty queue for the messages from one peer. Unless the program has a policy, a subscriber's queue
    /// keeps messages as fresh as their publisher `wishes`.
    pub(crate) fn receive_queue(&self, role: Role, wishes: Option<Freshness>) -> Queue {
        if self.conflate {
            return self.conflating_queue();
        }
        let at_most = |bytes: u64| bytes.min(self.bytes as u64) as usize;
        let (bytes, policy) = match (self.overflow, wishes) {
            _ if !role.subscribes() => (self.bytes, Overflow::Block),
            (Some(policy), _) => (self.bytes, policy),
            (None, Some(Freshness::DropOldest(bytes))) => (at_most(bytes), Overflow::DropOldest),
            (None, Some(Freshness::Latest(bytes))) => (at_most(bytes), Overflow::LatestPerTopic),
            (None, None) => (self.bytes, Overflow::Block),
        };
        Queue::new(bytes, policy).counting(self.receive_messages)
    }

    /// How fresh a publisher with these settings wishes its subscribers' queues to be.
    pub(crate) fn freshness(&self) -> Option<Freshness> {
        match self.overflow? {
            Overflow::DropOldest => Some(Freshness::DropOldest(self.bytes as u64)),
            Overflow::LatestPerTopic => Some(Freshness::Latest(self.bytes as u64)),
            _ => None,
        }
    }

    fn conflating_queue(&self) -> Queue {
        Queue::new(self.bytes, Overflow::DropOldest).counting(Some(1))
    }
}
