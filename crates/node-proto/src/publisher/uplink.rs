//! A publisher's side of one connection to a broker.
//!
//! Each circuit has a number, its **alias**. A **share** carries items once, with the aliases that the
//! broker must copy them to.

use std::collections::BTreeSet;
use std::time::Instant;

use fanwire_zmtp::frame::MAX_HEADER;
use foldhash::HashMap;

use super::window::{Load, Window};
use crate::encoding::TopicKey;
use crate::protocol::relay::{Circuit, MAX_COPIES, Message, Part};
use crate::protocol::request::Ack;
use crate::protocol::{BATCH, Head, MAX_WINDOW, seal_with_tail, set_head};

/// How much of the connection to a broker some items may use.
#[derive(Debug, Clone, Copy)]
pub(super) enum Priority {
    /// The items may use as much as the subscribers' own windows allow. This is for subscribers
    /// that keep up.
    Live,
    /// The items may use only enough to keep the connection busy. Subscribers that are behind then
    /// compete for it. The one furthest behind wins, so they catch up with each other and share.
    Spare,
}

#[derive(Debug)]
pub(super) struct Uplink {
    /// The largest value that the broker relays.
    pub(super) largest: usize,
    /// The frames that have yet to be sent.
    pub(super) out: Vec<u8>,
    share: Option<Share>,
    /// The aliases that the share's last part names.
    aliases: Vec<u32>,
    /// The bytes of shares and keeps that have been written.
    written: u64,
    window: Window,
    /// The number of aliases.
    size: u32,
    /// The aliases that are free. The lowest is reused first, which keeps the ranges of aliases long.
    free: BTreeSet<u32>,
    /// For each topic that keeps values, the number of the message after the last one that the
    /// broker has been sent.
    pub(super) kept: HashMap<TopicKey, u64>,
    /// The number of messages that had been published when the broker was last up to date with the
    /// kept values.
    pub(super) kept_at: u64,
}

#[derive(Debug)]
struct Share {
    /// The offset of the share's frame.
    start: usize,
    /// The offset of the items of its last part.
    items: usize,
    copies: usize,
    head: Head,
}

impl Uplink {
    pub(super) fn new(largest: usize) -> Self {
        let window = Window::for_broker();
        Self {
            largest,
            out: Default::default(),
            share: None,
            aliases: Default::default(),
            written: 0,
            window,
            size: 0,
            free: Default::default(),
            kept: Default::default(),
            kept_at: 0,
        }
    }

    pub(super) fn window_size(&self) -> usize {
        self.window.size()
    }

    /// Returns the bytes that may be written now.
    pub(super) fn room(&self, priority: Priority) -> usize {
        let open = self.share.as_ref().map_or(0, |share| self.out.len() - share.start);
        let backlog = (self.written - self.window.received()) as usize + open;
        let limit = match priority {
            Priority::Live => MAX_WINDOW as usize,
            Priority::Spare => self.window.size().min(MAX_WINDOW as usize / 2),
        };
        limit.saturating_sub(backlog)
    }

    /// Notes that all that has been written is being sent.
    pub(super) fn on_send(&mut self, now: Instant) {
        self.end_share(0);
        if let bytes @ 1.. = self.written - self.window.sent() {
            self.window.on_send(bytes as usize, Load::NONE, now);
        }
    }

    pub(super) fn on_taken(&mut self, bytes: u64, now: Instant) {
        self.window.on_ack(&Ack { received: bytes, credited: bytes, ..Ack::default() }, now);
    }

    pub(super) fn alias(&mut self, circuit: Circuit) -> u32 {
        let alias = self.free.pop_first().unwrap_or(self.size);
        self.size = self.size.max(alias + 1);
        self.put_message(Message::Alias { alias, circuit });
        alias
    }

    pub(super) fn free_alias(&mut self, alias: u32) {
        self.free.insert(alias);
    }

    pub(super) fn put_message(&mut self, message: Message<'_>) {
        self.end_share(0);
        let start = self.out.len();
        message.put(&mut self.out);
        if matches!(message, Message::Keep(_)) {
            self.written += (self.out.len() - start - MAX_HEADER) as u64;
        }
    }

    /// Whether the frames so far must be sent before `len` more bytes are written.
    pub(super) fn is_full(&self, len: usize) -> bool {
        self.out.len() + len > BATCH
            || self.share.as_ref().is_some_and(|share| share.copies > MAX_COPIES)
    }

    /// Adds `items` to the share, for these aliases. The aliases must be sorted.
    pub(super) fn share(&mut self, aliases: &[u32], items: &[u8], head: Head) {
        let is_same = self.share.is_some() && self.aliases == aliases;
        let share = self.share.get_or_insert_with(|| {
            let start = self.out.len();
            Message::Share { head, parts: &[] }.put(&mut self.out);
            Share { start, items: 0, copies: 0, head }
        });
        share.head = Head { urgency: share.head.urgency.max(head.urgency), ..head };
        if !is_same {
            Part::begin(aliases, &mut self.out);
            share.items = self.out.len();
            share.copies += aliases.len();
            aliases.clone_into(&mut self.aliases);
        }
        self.out.extend_from_slice(items);
        set_part_len(&mut self.out, share.items, 0);
    }

    /// Ends the share, of whose last part `tail` more bytes are sent from elsewhere.
    pub(super) fn end_share(&mut self, tail: usize) {
        if let Some(Share { start, head, items, .. }) = self.share.take() {
            set_part_len(&mut self.out, items, tail);
            seal_with_tail(&mut self.out[start..], tail);
            set_head(&mut self.out[start..], head);
            self.written += (self.out.len() + tail - start - MAX_HEADER) as u64;
        }
    }
}

/// Sets the length of the part whose items start at `items`, and end `tail` bytes after `out` does.
fn set_part_len(out: &mut [u8], items: usize, tail: usize) {
    let len = (out.len() + tail - items) as u32;
    out[items - 4..items].copy_from_slice(&len.to_be_bytes());
}
