//! A queue of messages, bounded in the memory that it holds, with an overflow policy.
//!
//! The same queue serves both directions. Whatever it drops becomes a gap at that very place.

mod config;
mod fifo;
mod latest;
mod run;

use std::mem;

use bytes::Bytes;
use fanwire_zmtp::{Gap, Gaps, frame};

pub use config::QueueConfig;
use fanwire_core::Overflow;
use fifo::Fifo;
use latest::Latest;
pub(crate) use run::Backing;
pub use run::{Data, Entry, Run};

/// A program that sets a bound of fewer messages than this wants little on its way, more than it wants speed.
pub const LOW_MARK: usize = 64;
/// The most that leaves a queue at once, and so escapes its policy.
const BATCH: usize = 256 * 1024;
/// The most that leaves a queue at once if its policy is there to keep messages fresh.
pub const FRESH_BATCH: usize = 16 * 1024;

/// The messages that wait to go to one peer, or to the program from one peer.
#[derive(Debug)]
pub struct Queue {
    store: Store,
    limit: usize,
    max_messages: usize,
    /// The messages that have left for a link's write buffer, and that still count towards `max_messages`.
    in_write_buffer: usize,
    /// The messages that [`Self::pop_for_reader`] has handed out, and whose room it has not given back yet.
    uncredited: usize,
    policy: Overflow,
    messages: usize,
    /// What is missing after the last message.
    gaps: Gaps,
    dropped: u64,
}

#[derive(Debug)]
enum Store {
    Fifo(Fifo),
    Latest(Latest),
}

impl Queue {
    pub(crate) fn new(limit: usize, policy: Overflow) -> Self {
        let store = match policy {
            Overflow::LatestPerTopic => Store::Latest(Latest::default()),
            _ => Store::Fifo(Fifo::default()),
        };
        Self {
            store,
            limit,
            max_messages: usize::MAX,
            in_write_buffer: 0,
            uncredited: 0,
            policy,
            messages: 0,
            gaps: Gaps::NONE,
            dropped: 0,
        }
    }

    /// Bounds the number of messages too.
    pub(crate) fn counting(self, most: Option<usize>) -> Self {
        Self { max_messages: most.unwrap_or(usize::MAX), ..self }
    }

    /// Whether it refuses messages beyond a number.
    pub(crate) fn counts_messages(&self) -> bool {
        self.max_messages != usize::MAX && !self.is_fresh()
    }

    /// Whether its bound in messages is so low that one batch more would be out of all proportion.
    pub(crate) fn has_low_mark(&self) -> bool {
        self.counts_messages() && self.max_messages < LOW_MARK
    }

    pub(crate) fn in_write_buffer(&self) -> usize {
        self.in_write_buffer
    }

    pub(crate) fn set_in_write_buffer(&mut self, messages: usize) {
        self.in_write_buffer = messages;
    }

    pub(crate) fn set_limit(&mut self, limit: usize) {
        self.limit = limit;
    }

    /// Adopts the policy and the bound in messages of `model`, and keeps all that it holds. Nothing changes if either
    /// queue prefers new messages to old ones, because such a queue is built differently.
    pub(crate) fn follow(&mut self, model: &Self) {
        if !self.is_fresh() && !model.is_fresh() {
            (self.policy, self.max_messages) = (model.policy, model.max_messages);
            self.uncredited = 0;
        }
    }

    pub(crate) fn policy(&self) -> Overflow {
        self.policy
    }

    /// Whether it prefers new messages to old ones.
    pub(crate) fn is_fresh(&self) -> bool {
        matches!(self.policy, Overflow::DropOldest | Overflow::LatestPerTopic)
    }

    /// Whether it holds neither a message nor a gap.
    pub fn is_empty(&self) -> bool {
        self.messages == 0 && self.gaps.is_empty()
    }

    /// The number of messages that it holds.
    pub fn messages(&self) -> usize {
        self.messages
    }

    /// The memory that it holds.
    pub(crate) fn cost(&self) -> usize {
        match &self.store {
            Store::Fifo(fifo) => fifo.cost(),
            Store::Latest(latest) => latest.cost(),
        }
    }

    pub(crate) fn room(&self) -> usize {
        self.limit.saturating_sub(self.cost())
    }

    /// How many more messages it takes.
    pub(crate) fn room_in_messages(&self) -> usize {
        self.max_messages.saturating_sub(self.messages + self.in_write_buffer + self.uncredited)
    }

    /// Whether one message of `len` bytes goes in without overflow.
    pub(crate) fn admits(&self, len: usize) -> bool {
        (self.messages == 0 || len <= self.room()) && self.room_in_messages() > 0
    }

    /// How many messages it has dropped so far.
    pub fn dropped(&self) -> u64 {
        self.dropped
    }

    /// Whether it has overflowed under [`Overflow::Disconnect`], so that the connection has to go.
    pub(crate) fn has_failed(&self) -> bool {
        self.policy == Overflow::Disconnect && self.dropped > 0
    }

    /// How many bytes should leave at once.
    pub(crate) fn batch(&self) -> usize {
        if self.is_fresh() { FRESH_BATCH.min(self.limit / 8) } else { BATCH.min(self.limit) }
    }

    /// Adds messages. Under [`Overflow::Block`] it takes them all: waiting is the caller's job.
    ///
    /// `topic_len` says how much of a one-part message is its topic.
    pub(crate) fn push(&mut self, run: Run<'_>, topic_len: impl Fn(&[u8]) -> usize) {
        let room = self.room();
        let kept = match self.policy {
            Overflow::DropNewest | Overflow::Disconnect => {
                run.split(room, usize::from(self.messages == 0))
                    .0
                    .split_after(self.room_in_messages())
                    .0
            }
            _ => run,
        };
        self.messages += kept.messages;
        match &mut self.store {
            _ if kept.messages == 0 => {}
            Store::Fifo(fifo) => fifo.push_run(mem::take(&mut self.gaps), kept, room),
            Store::Latest(_) => frame::messages(kept.bytes).for_each(|message| {
                let copy = Bytes::copy_from_slice(message.bytes);
                let first = frame::take_frame(&mut &copy[..]).map_or(&[][..], |frame| frame.body);
                let topic = if message.multipart { first } else { &first[..topic_len(first)] };
                self.insert(copy.slice_ref(topic), Entry::frames(copy.clone(), 1, copy.len()));
            }),
        }
        self.refuse(run.messages - kept.messages);
        self.evict();
    }

    /// Drops a large message of `len` bytes if the policy says so, before anyone copies it.
    pub(crate) fn turns_away(&mut self, len: usize) -> bool {
        let full =
            matches!(self.policy, Overflow::DropNewest | Overflow::Disconnect) && !self.admits(len);
        self.refuse(usize::from(full));
        full
    }

    /// Adds one large message that was not turned away.
    pub(crate) fn push_parts(&mut self, parts: &[Bytes], topic_len: impl Fn(&[u8]) -> usize) {
        let topic = match parts {
            [only] => only.slice(..topic_len(only)),
            _ => parts[0].clone(),
        };
        self.messages += 1;
        self.insert(topic, Entry::parts(parts));
        self.evict();
    }

    /// Notes that messages which never reached this queue are missing here.
    pub(crate) fn push_gap(&mut self, gap: Gap) {
        self.gaps.add(gap);
    }

    /// Notes that messages are missing before all that it holds.
    pub(crate) fn push_gap_in_front(&mut self, gap: Gap) {
        match self.front() {
            Some(entry) => entry.gaps.add(gap),
            None => self.push_gap(gap),
        }
    }

    /// Moves all that it holds to a queue of the same kind, unless that holds messages itself.
    /// Returns how many have moved.
    pub(crate) fn hand_over(&mut self, heir: &mut Self) -> usize {
        if heir.messages > 0 {
            return 0;
        }
        mem::swap(&mut self.store, &mut heir.store);
        heir.messages = mem::take(&mut self.messages);
        let earlier = mem::replace(&mut heir.gaps, mem::take(&mut self.gaps));
        earlier.for_each(|gap| heir.push_gap_in_front(gap));
        heir.messages
    }

    /// Takes the oldest messages that fit in `bytes`, at least one, or else the gaps at the end.
    pub fn pop(&mut self, bytes: usize) -> Option<Entry> {
        self.pop_messages(bytes).or_else(|| {
            let gaps = mem::take(&mut self.gaps);
            (!gaps.is_empty()).then(|| Entry { gaps, ..Entry::frames(Bytes::new(), 0, 0) })
        })
    }

    /// Takes as many of the oldest messages as should leave at once.
    pub(crate) fn pop_batch(&mut self) -> Option<Entry> {
        self.pop(if self.is_fresh() { self.batch() } else { usize::MAX })
    }

    /// Takes what the program is to read next.
    ///
    /// Under a low mark that is one message. Its room comes back with that of others, half a mark at a time as in
    /// libzmq, so that the sender is not woken for each.
    pub(crate) fn pop_for_reader(&mut self) -> Option<Entry> {
        if !self.has_low_mark() {
            return self.pop_batch();
        }
        let entry = self.pop(0)?;
        self.uncredited = (self.uncredited + entry.messages) % self.max_messages.div_ceil(2);
        Some(entry)
    }

    /// Drops all that it holds, and counts none of it.
    pub(crate) fn clear(&mut self) {
        while self.pop(usize::MAX).is_some() {}
    }

    /// Turns all that it holds into a gap. Returns the number of messages.
    pub(crate) fn abandon(&mut self) -> u64 {
        let messages = self.messages as u64;
        while let Some(entry) = self.pop_messages(usize::MAX) {
            entry.discard_into(&mut self.gaps);
        }
        self.dropped += messages;
        messages
    }

    fn insert(&mut self, topic: Bytes, entry: Entry) {
        let entry = Entry { gaps: mem::take(&mut self.gaps), ..entry };
        match &mut self.store {
            Store::Fifo(fifo) => fifo.push(entry),
            Store::Latest(latest) => {
                let replaced = latest.push(topic, entry);
                self.messages -= usize::from(replaced);
                self.dropped += u64::from(replaced);
            }
        }
    }

    fn refuse(&mut self, messages: usize) {
        if messages > 0 {
            self.dropped += messages as u64;
            self.push_gap(Gap::Exact(messages as u64));
        }
    }

    fn pop_messages(&mut self, bytes: usize) -> Option<Entry> {
        let entry = match &mut self.store {
            Store::Fifo(fifo) => fifo.pop(bytes),
            Store::Latest(latest) => latest.pop(),
        }?;
        self.messages -= entry.messages;
        Some(entry)
    }

    /// Drops the oldest messages until the rest fit, but never the newest.
    fn evict(&mut self) {
        while self.is_fresh()
            && (self.cost() > self.limit || self.messages > self.max_messages)
            && self.messages > 1
        {
            let (excess, all) = (self.cost().saturating_sub(self.limit), self.messages);
            let but_the_last = match self.front() {
                Some(Entry { data: Data::Frames(frames), messages, .. }) if *messages == all => {
                    frames.len() - 1
                }
                _ => usize::MAX,
            };
            let Some(oldest) = self.pop_messages(excess.min(but_the_last)) else { return };
            self.dropped += oldest.messages as u64;
            if let Some(next) = self.front() {
                oldest.discard_into(&mut next.gaps);
            }
        }
    }

    fn front(&mut self) -> Option<&mut Entry> {
        match &mut self.store {
            Store::Fifo(fifo) => fifo.front(),
            Store::Latest(latest) => latest.front(),
        }
    }
}

#[cfg(test)]
mod tests;
