//! Read buffers. One is shared by all of a socket's connections, so an idle peer holds none.

use std::mem;

use bytes::BytesMut;

/// The size of the shared buffer.
const SIZE: usize = 256 * 1024;
/// The least room that is worth a read.
const MIN_READ: usize = 64 * 1024;
/// An unfinished message up to this size is copied out, and the buffer goes back for sharing.
const SMALL: usize = 16 * 1024;
/// A buffer that has grown past this is not kept.
const KEEP: usize = 4 * SIZE;

/// Holds the shared buffer between reads.
#[derive(Debug, Default)]
pub(crate) struct ReadBuffers {
    spare: ReadBuffer,
}

#[derive(Debug, Default)]
pub(crate) struct ReadBuffer {
    pub(crate) bytes: BytesMut,
    /// The size of the whole allocation, which any slice of it keeps alive.
    pub(crate) size: usize,
}

/// What has arrived of a connection's unfinished message.
#[derive(Debug, Default)]
pub(crate) struct Partial {
    small: Vec<u8>,
    large: Option<ReadBuffer>,
    /// How many more bytes its current frame declares.
    pub(crate) missing: usize,
}

/// The size of a large unfinished message.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Held {
    pub(crate) len: usize,
    pub(crate) memory: usize,
}

impl Partial {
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
        // Room grows with what has arrived, whatever the peer declares.
        let have = buffer.bytes.len() + partial.small.len();
        let large_frame = partial.missing >= MIN_READ || have > SMALL;
        let wanted =
            if large_frame { partial.missing.min(have.max(SIZE)) + SMALL / 16 } else { MIN_READ };
        // Growing copies all that has arrived, so a long message first fills the room that it has.
        if have <= SIZE || buffer.room() < wanted.min(MIN_READ) {
            buffer.reserve(partial.small.len() + wanted, partial.missing < MIN_READ);
        }
        buffer.bytes.extend_from_slice(&partial.small);
        // Stopping just past a large frame leaves next to nothing to copy out afterwards.
        (buffer, if partial.missing >= MIN_READ { wanted } else { SIZE })
    }

    /// Takes a buffer back, with whatever is unfinished left in it.
    pub(crate) fn put_back(&mut self, mut buffer: ReadBuffer, partial: &mut Partial) {
        if buffer.bytes.len() > SMALL {
            (partial.small, partial.large) = (Vec::new(), Some(buffer));
            return;
        }
        partial.small.clear();
        partial.small.extend_from_slice(&buffer.bytes);
        if partial.small.is_empty() {
            partial.small = Vec::new();
        }
        buffer.bytes.clear();
        if buffer.size <= KEEP {
            self.spare = buffer;
        }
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
}
