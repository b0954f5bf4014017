//! Read buffers. One is shared by all of a socket's connections, so an idle peer holds none.

use std::mem;

use bytes::{Buf, BytesMut};
use fanwire_core::recycler::Recycler;

/// The size of the shared buffer.
const SIZE: usize = 256 * 1024;
/// The least room that is worth a read.
const MIN_READ: usize = 64 * 1024;
/// An unfinished message up to this size is copied out, and the buffer goes back for sharing.
const SMALL: usize = 16 * 1024;
/// Any connection may hold a buffer of this size for its unfinished message.
const KEEP: usize = 4 * SIZE;
/// A read goes this far past a large frame, which is enough to learn the next one's size.
const LOOK_AHEAD: usize = 1024;
const PAGE: usize = 4096;

/// Holds the shared buffer between reads.
#[derive(Debug, Default)]
pub(crate) struct ReadBuffers {
    spare: ReadBuffer,
    /// The buffers that were made for large messages.
    large: Recycler,
}

#[derive(Debug, Default)]
pub(crate) struct ReadBuffer {
    pub(crate) bytes: BytesMut,
    /// The size of the whole allocation, which any slice of it keeps alive.
    pub(crate) size: usize,
    /// Whether it was taken for one large message, and so does not become the shared buffer.
    is_recycled: bool,
}

/// What has arrived of a connection's unfinished message.
#[derive(Debug, Default)]
pub(crate) struct Partial {
    small: Vec<u8>,
    large: Option<ReadBuffer>,
    /// How many more bytes its current frame declares.
    pub(crate) missing: usize,
    /// The sizes of the connection's last message and of its largest, as far as they have arrived alone.
    last: usize,
    largest: usize,
}

/// The size of a large unfinished message.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Held {
    pub(crate) len: usize,
    pub(crate) memory: usize,
}

impl Partial {
    #[inline]
    pub(crate) fn on_message(&mut self, len: usize) {
        self.last = len;
        self.largest = self.largest.max(len);
    }

    /// The size of the message, if it takes more memory than any connection may hold without asking.
    pub(crate) fn held(&self) -> Option<Held> {
        let held =
            self.large.as_ref().map(|large| Held { len: large.bytes.len(), memory: large.size });
        held.filter(|held| held.len > SIZE || held.memory > KEEP)
    }
}

impl ReadBuffers {
    /// Returns a buffer that starts with a connection's unfinished message, and how much to read into it.
    pub(crate) fn take(&mut self, partial: &mut Partial) -> (ReadBuffer, usize) {
        let mut buffer = partial.large.take().unwrap_or_else(|| mem::take(&mut self.spare));
        if buffer.bytes.is_empty() {
            // Going back to the start keeps reads in memory that is still in the cache.
            let _ = buffer.bytes.try_reclaim(buffer.size);
        }
        let have = buffer.bytes.len() + partial.small.len();
        let is_large = have + partial.missing > SIZE;
        // A peer is believed if it declares no more than twice what it has really sent before.
        if is_large && have <= SIZE && partial.missing <= 2 * partial.largest {
            let size = have + partial.missing + LOOK_AHEAD;
            if buffer.bytes.capacity() < size {
                buffer = self.move_to_larger(buffer, size);
            }
        }
        // Otherwise room grows with what has arrived, whatever the peer declares.
        let large_frame = partial.missing >= MIN_READ || have > SMALL;
        let step =
            have.max(SIZE).max(buffer.room().saturating_sub(partial.small.len() + LOOK_AHEAD));
        let wanted = if large_frame { partial.missing.min(step) + LOOK_AHEAD } else { MIN_READ };
        // Growing copies all that has arrived, so a long message first fills the room that it has.
        if have <= SIZE || buffer.room() < wanted.min(MIN_READ) {
            buffer.reserve(partial.small.len() + wanted, partial.missing < MIN_READ);
        }
        buffer.bytes.extend_from_slice(&partial.small);
        // Stopping just past a large frame, or just past the header of one, leaves next to nothing to copy afterwards.
        let most = match have {
            0 if partial.last > SIZE => LOOK_AHEAD,
            _ if is_large || partial.missing >= MIN_READ => wanted,
            _ => SIZE,
        };
        (buffer, most)
    }

    /// Takes a buffer back, with whatever is unfinished left in it. Returns whether a large buffer has become spare.
    pub(crate) fn put_back(&mut self, mut buffer: ReadBuffer, partial: &mut Partial) -> bool {
        if buffer.bytes.len() > SMALL {
            partial.small = Vec::new();
            partial.large = Some(buffer);
            return false;
        }
        partial.small.clear();
        partial.small.extend_from_slice(&buffer.bytes);
        if partial.small.is_empty() {
            partial.small = Vec::new();
        }
        buffer.bytes.clear();
        self.keep(buffer)
    }

    /// Frees the large buffers that have been idle since the last call. Returns whether any are left.
    pub(crate) fn tidy(&mut self) -> bool {
        self.large.tidy()
    }

    fn move_to_larger(&mut self, mut buffer: ReadBuffer, size: usize) -> ReadBuffer {
        let mut bytes = self.large.take(size + PAGE);
        let size = bytes.capacity();
        // The kernel copies from the starts of pages. Some processors do that at half their speed if the destination lies a few
        // bytes into a page, which is where the allocator puts a large buffer.
        let skipped = (PAGE / 2).wrapping_sub(bytes.as_ptr().addr()) % PAGE;
        bytes.resize(skipped, 0);
        bytes.advance(skipped);
        bytes.extend_from_slice(&buffer.bytes);
        buffer.bytes.clear();
        self.keep(buffer);
        ReadBuffer { size, bytes, is_recycled: true }
    }

    /// Keeps an empty buffer, unless it has grown large. Returns whether it has gone back to the recycler.
    fn keep(&mut self, buffer: ReadBuffer) -> bool {
        let is_recycled = buffer.is_recycled;
        if is_recycled {
            self.large.keep(buffer.bytes, buffer.size);
        } else if buffer.size <= KEEP {
            self.spare = buffer;
        }
        is_recycled
    }
}

impl ReadBuffer {
    fn room(&self) -> usize {
        self.bytes.capacity() - self.bytes.len()
    }

    /// Makes room for `room` more bytes. A buffer that has to grow at least doubles if the message is `open_ended`,
    /// since more may follow in many small steps. Otherwise it grows by at least half, since a large part may be one of
    /// thousands.
    fn reserve(&mut self, room: usize, open_ended: bool) {
        if self.bytes.try_reclaim(room) {
            return;
        }
        let len = self.bytes.len();
        self.size = SIZE.max(len + room.max(if open_ended { len } else { len / 2 }));
        let mut bytes = BytesMut::with_capacity(self.size);
        bytes.extend_from_slice(&self.bytes);
        self.bytes = bytes;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_message_is_copied_a_few_times_at_most_and_memory_follows_it() {
        const TOTAL: usize = 32 << 20;
        for (part, step) in [(TOTAL, 50_000), (TOTAL, 1 << 20), (128 << 10, 50_000), (1024, 50_000)]
        {
            let (mut buffers, mut partial) = (ReadBuffers::default(), Partial::default());
            let (mut have, mut size, mut copied) = (0, 0, 0);
            while have < TOTAL {
                let (mut buffer, most) = buffers.take(&mut partial);
                if mem::replace(&mut size, buffer.size) != size {
                    copied += have;
                }
                assert!(size <= 2 * (have + SIZE), "{size} bytes of room for {have}");
                let count = step.min(most).min(buffer.room()).min(TOTAL - have);
                assert!(count > 0);
                have += count;
                buffer.bytes.resize(have, 0);
                partial.missing = part - have % part;
                buffers.put_back(buffer, &mut partial);
            }
            assert!(copied <= 3 * TOTAL, "{copied} bytes copied, with parts of {part}");
        }
    }

    #[test]
    fn a_shared_buffer_that_a_batch_has_enlarged_is_shared_again() {
        let (mut buffers, mut partial) = (ReadBuffers::default(), Partial::default());
        let buffer = ReadBuffer {
            bytes: BytesMut::with_capacity(2 * SIZE),
            size: 2 * SIZE,
            is_recycled: false,
        };
        let address = buffer.bytes.as_ptr();
        buffers.put_back(buffer, &mut partial);
        assert_eq!(buffers.take(&mut partial).0.bytes.as_ptr(), address);
    }

    #[test]
    fn a_message_like_an_earlier_one_is_read_into_one_buffer_that_is_used_again() {
        const LEN: usize = 4 << 20;
        let (mut buffers, mut partial) = (ReadBuffers::default(), Partial::default());
        partial.on_message(LEN);
        let mut addresses = Vec::new();
        for _ in 0..3 {
            let (mut buffer, most) = buffers.take(&mut partial);
            buffer.bytes.resize(most, 0);
            partial.missing = LEN - most;
            buffers.put_back(buffer, &mut partial);

            let (mut buffer, most) = buffers.take(&mut partial);
            assert!(most.min(buffer.room()) >= partial.missing);
            buffer.bytes.resize(LEN, 0);
            addresses.push(buffer.bytes.split().as_ptr());
            partial.missing = 1;
            assert!(buffers.put_back(buffer, &mut partial));
        }
        assert_eq!(addresses, [addresses[0]; 3]);

        partial.missing = 2 * LEN + 1;
        assert!(buffers.take(&mut partial).0.size <= 2 * SIZE);
    }
}
