//! One bound on the memory in all connections' large unfinished messages.
//!
//! Past it, they take turns: one is read to its end, and the others wait in the kernel. Small
//! messages never wait. Only a connection that holds memory and does not go on is dropped.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::time::{Duration, Instant};

use crate::Reason;
use crate::engine::state::reader::Held;
use crate::engine::{Engine, Timer};

/// The bound is so many of the largest message, and at least this much.
const MESSAGES: usize = 4;
const LEAST: usize = 256 << 20;
/// While others wait, a message has to grow by so much in such a time.
const STEP: usize = 16 * 1024;
const STALLED: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub(in crate::engine) struct Unfinished {
    /// By their peers' keys.
    holders: BTreeMap<usize, Holder>,
    memory: usize,
    /// Whose turn it is, and whose are to come.
    reading: Option<usize>,
    waiting: VecDeque<usize>,
}

#[derive(Debug)]
struct Holder {
    held: Held,
    /// When it was last seen to go on, and its length then.
    mark: (Instant, usize),
    waits: bool,
}

impl Engine {
    /// Whether a connection has to wait for its turn. If so, it is resumed when that comes.
    #[inline]
    pub(super) fn awaits_turn(&mut self, key: usize) -> bool {
        if !self.holds_too_much() {
            return false;
        }
        let Unfinished { holders, reading, waiting, .. } = &mut self.unfinished;
        let Some(holder) = holders.get_mut(&key) else { return false };
        if *reading.get_or_insert(key) == key {
            return false;
        }
        if !mem::replace(&mut holder.waits, true) {
            waiting.push_back(key);
            self.timers.by(Timer::Sweep, self.now + STALLED / 4);
        }
        true
    }

    /// Notes what a connection holds after a read, or that it has gone.
    #[inline]
    pub(in crate::engine) fn note_unfinished(&mut self, key: usize, held: Option<Held>) {
        if held.is_some() || !self.unfinished.holders.is_empty() {
            self.account_unfinished(key, held);
        }
    }

    fn account_unfinished(&mut self, key: usize, held: Option<Held>) {
        let all = &mut self.unfinished;
        let has_ended = match (all.holders.get_mut(&key), held) {
            (None, None) => return,
            (None, Some(held)) => {
                all.memory += held.memory;
                all.holders.insert(key, Holder { held, mark: (self.now, held.len), waits: false });
                return;
            }
            (Some(holder), Some(held)) => {
                let before = mem::replace(&mut holder.held, held);
                all.memory = all.memory + held.memory - before.memory;
                if held.len < before.len || held.len >= holder.mark.1 + STEP {
                    holder.mark = (self.now, held.len);
                }
                held.len < before.len
            }
            (Some(holder), None) => {
                all.memory -= holder.held.memory;
                if holder.waits {
                    all.waiting.retain(|&other| other != key);
                }
                all.holders.remove(&key);
                true
            }
        };
        all.reading.take_if(|reading| has_ended && *reading == key);
        self.give_turns();
    }

    fn give_turns(&mut self) {
        let is_over = self.holds_too_much();
        self.unfinished.reading.take_if(|_| !is_over);
        while self.unfinished.reading.is_none()
            && let Some(key) = self.unfinished.waiting.pop_front()
        {
            self.unfinished.reading = is_over.then_some(key);
            if let Some(holder) = self.unfinished.holders.get_mut(&key) {
                (holder.waits, holder.mark.0) = (false, self.now);
            }
            self.set_paused(key, false);
        }
    }

    /// Drops the connections that keep others waiting.
    pub(super) fn drop_stalled_messages(&mut self) {
        if self.unfinished.waiting.is_empty() {
            return;
        }
        self.timers.by(Timer::Sweep, self.now + STALLED / 4);
        let mut stalled = Vec::new();
        for (&key, Holder { mark: (since, _), .. }) in &mut self.unfinished.holders {
            let Some(connection) = self.peers[key].connection() else { continue };
            if connection.paused {
                *since = self.now;
            } else if self.now >= *since + STALLED && !connection.stream.evidence().unread {
                stalled.push(key);
            }
        }
        for key in stalled {
            self.doom(key, Reason::Protocol("its message stalled, and others were waiting".into()));
        }
    }

    #[inline]
    fn holds_too_much(&self) -> bool {
        let memory = self.unfinished.memory;
        memory > LEAST && memory / MESSAGES > self.options.limits().message
    }
}
