//! One bound on the memory in all connections' large unfinished messages.
//!
//! Past the bound, those connections take turns: one is read to its message's end, and the others wait in the
//! kernel. Small messages never wait. Only a connection that holds memory and makes no progress is dropped.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::time::{Duration, Instant};

use super::read_buffer::Held;
use crate::keys::PeerKey;

/// The bound is so many times the largest message, and at least this many bytes.
const MESSAGES: usize = 4;
const LEAST: usize = 256 << 20;
/// While others wait, a message has to grow by so many bytes within this time.
const STEP: usize = 16 * 1024;
const STALLED: Duration = Duration::from_secs(2);
/// How often that is checked.
pub(super) const CHECK_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Debug, Default)]
pub(crate) struct LargeMessages {
    /// The size of the largest message that the socket receives.
    pub(crate) largest: usize,
    holders: BTreeMap<PeerKey, Holder>,
    /// The memory that all holders have.
    memory: usize,
    /// Whose turn it is, and whose turns are to come.
    reading: Option<PeerKey>,
    waiting: VecDeque<PeerKey>,
}

/// A connection with a large unfinished message.
#[derive(Debug)]
struct Holder {
    held: Held,
    /// When the message last made progress, and its length then.
    progressed: Instant,
    progressed_len: usize,
    is_waiting: bool,
}

impl LargeMessages {
    /// Whether a connection has to wait before it reads. If so, it is given a place in the line.
    #[inline]
    pub(super) fn must_wait(&mut self, key: PeerKey) -> bool {
        if !self.is_over_bound() {
            return false;
        }
        let Some(holder) = self.holders.get_mut(&key) else { return false };
        if *self.reading.get_or_insert(key) == key {
            return false;
        }
        if !mem::replace(&mut holder.is_waiting, true) {
            self.waiting.push_back(key);
        }
        true
    }

    pub(super) fn is_waiting(&self, key: PeerKey) -> bool {
        self.holders.get(&key).is_some_and(|holder| holder.is_waiting)
    }

    pub(super) fn has_waiters(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Notes what a connection holds after a read. A connection that has gone holds nothing.
    #[inline]
    pub(super) fn note(&mut self, key: PeerKey, held: Option<Held>, now: Instant) {
        if held.is_some() || !self.holders.is_empty() {
            let has_ended = self.update(key, held, now);
            if (has_ended && self.reading == Some(key)) || !self.is_over_bound() {
                self.reading = None;
            }
        }
    }

    /// The next waiting connection that may read now.
    #[inline]
    pub(crate) fn next_turn(&mut self, now: Instant) -> Option<PeerKey> {
        if self.reading.is_some() {
            return None;
        }
        let key = self.waiting.pop_front()?;
        self.reading = self.is_over_bound().then_some(key);
        if let Some(holder) = self.holders.get_mut(&key) {
            holder.is_waiting = false;
            holder.progressed = now;
        }
        Some(key)
    }

    /// Whether a connection's message has made no progress for too long. Time for which the connection
    /// `is_paused` does not count.
    pub(super) fn has_stalled(&mut self, key: PeerKey, is_paused: bool, now: Instant) -> bool {
        let Some(holder) = self.holders.get_mut(&key) else { return false };
        if is_paused {
            holder.progressed = now;
        }
        now >= holder.progressed + STALLED
    }

    /// Returns whether the connection's last large message has ended.
    fn update(&mut self, key: PeerKey, held: Option<Held>, now: Instant) -> bool {
        match (self.holders.get_mut(&key), held) {
            (None, None) => false,
            (None, Some(held)) => {
                self.memory += held.memory;
                let holder =
                    Holder { held, progressed: now, progressed_len: held.len, is_waiting: false };
                self.holders.insert(key, holder);
                false
            }
            (Some(holder), Some(held)) => {
                let before = mem::replace(&mut holder.held, held);
                self.memory = self.memory + held.memory - before.memory;
                if held.len < before.len || held.len >= holder.progressed_len + STEP {
                    holder.progressed = now;
                    holder.progressed_len = held.len;
                }
                held.len < before.len
            }
            (Some(holder), None) => {
                self.memory -= holder.held.memory;
                if holder.is_waiting {
                    self.waiting.retain(|&other| other != key);
                }
                self.holders.remove(&key);
                true
            }
        }
    }

    #[inline]
    fn is_over_bound(&self) -> bool {
        self.memory > LEAST && self.memory / MESSAGES > self.largest
    }
}
