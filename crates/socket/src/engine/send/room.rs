//! Whether a send has to wait.

use std::time::{Duration, Instant};

use fanwire_zmtp::Stall;

use crate::Overflow;
use crate::engine::Engine;
use crate::queue::Queue;

/// A publisher that has had no room for this long is not merely following a slow subscriber.
const STALLED: Duration = Duration::from_secs(1);

/// A publisher has found no room since some time.
#[derive(Debug, Clone, Copy)]
pub(in crate::engine) struct Blocked {
    since: Instant,
    /// The key of the peer whose queue had none, and the bytes that were to go.
    peer: usize,
    len: usize,
}

/// How much can be sent, on any topics, before a send may have to wait.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Credit {
    pub(crate) bytes: usize,
    pub(crate) messages: usize,
}

impl Credit {
    const NONE: Self = Self { bytes: 0, messages: 0 };
    const ENDLESS: Self = Self { bytes: usize::MAX, messages: usize::MAX };

    fn of(queue: &Queue) -> Self {
        if queue.policy() == Overflow::Block {
            Self { bytes: queue.room(), messages: queue.slots() }
        } else {
            Self::ENDLESS
        }
    }

    pub(super) fn covers(self, bytes: usize, messages: usize) -> bool {
        self.bytes >= bytes && self.messages >= messages
    }
}

impl Engine {
    /// An empty queue for one peer.
    pub(in crate::engine) fn send_queue(&self) -> Queue {
        let (bytes, quirks) = (self.options.queue_bytes, &self.options.quirks);
        let policy = match () {
            _ if quirks.conflate => {
                return Queue::new(bytes, Overflow::DropOldest).counting(Some(1));
            }
            _ if self.publishes() => self.options.overflow.unwrap_or(Overflow::DropNewest),
            _ if self.subscribes() => Overflow::DropNewest,
            _ => Overflow::Block,
        };
        Queue::new(bytes, policy).counting(quirks.send_messages)
    }

    /// What is left after the messages in the stage.
    pub(crate) fn credit(&self) -> Credit {
        let Credit { bytes, messages } = match self.options.overflow {
            _ if self.deals() => {
                let each =
                    self.channels.slots.iter().map(|(slot, _)| Credit::of(self.queue_of(slot)));
                each.max_by_key(|credit| (credit.messages, credit.bytes)).unwrap_or(Credit::NONE)
            }
            Some(Overflow::Block) => {
                let each = self.peers.iter().map(|(_, peer)| Credit::of(&peer.outbox));
                each.fold(Credit::of(&self.send_queue()), |least, credit| Credit {
                    bytes: least.bytes.min(credit.bytes),
                    messages: least.messages.min(credit.messages),
                })
            }
            _ => return Credit::ENDLESS,
        };
        let staged = self.batch.unrouted();
        Credit {
            bytes: bytes.saturating_sub(staged.len),
            messages: messages.saturating_sub(staged.records),
        }
    }

    /// Whether a message of `len` bytes can go now. With no `topic`, whether one on any can.
    pub(crate) fn make_room(&mut self, topic: Option<&[u8]>, len: usize) -> bool {
        let earlier = self.blocked.take();
        if !self.addresses() && self.credit().covers(len, 1) {
            return true;
        }
        self.route_staged(false);
        if !self.admits(topic, len) {
            self.flush();
            self.reap();
        }
        if !self.publishes() {
            return self.admits(topic, len);
        }
        let since = earlier.map_or(self.now, |earlier| earlier.since);
        self.blocked = self.full_peer(topic, len).map(|peer| Blocked { since, peer, len });
        self.blocked.is_none()
    }

    /// What a new subscriber is told of a publisher that has long been unable to send.
    pub(in crate::engine) fn stall(&self) -> Option<Stall> {
        let Blocked { since, peer, len } = self.blocked?;
        let peer = self.peers.get(peer).filter(|peer| !admits(&peer.outbox, len))?;
        let time = self.now.saturating_duration_since(since);
        (time >= STALLED).then(|| Stall { time, subscriber: peer.info.address.parse().ok() })
    }

    /// Whether every peer's queue has room for `len` bytes, whatever its policy.
    pub(crate) fn all_admit(&self, len: usize) -> bool {
        self.peers.iter().all(|(_, peer)| peer.outbox.admits(len))
    }

    fn admits(&self, topic: Option<&[u8]>, len: usize) -> bool {
        if self.publishes() {
            self.full_peer(topic, len).is_none()
        } else {
            self.channels.slots.iter().any(|(slot, _)| admits(self.queue_of(slot), len))
        }
    }

    /// The key of a subscriber of `topic` for which a message would have to wait.
    fn full_peer(&self, topic: Option<&[u8]>, len: usize) -> Option<usize> {
        let is_full = |&key: &usize| !admits(&self.peers[key].outbox, len);
        match topic {
            Some(topic) => self.recipients(topic).into_iter().find(is_full),
            None => self.peers.iter().map(|(key, _)| key).find(is_full),
        }
    }
}

fn admits(queue: &Queue, len: usize) -> bool {
    queue.policy() != Overflow::Block || queue.admits(len)
}
