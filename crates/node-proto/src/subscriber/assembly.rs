//! Putting large values together from their pieces.

use bytes::{Bytes, BytesMut};
use fanwire_core::recycler::Recycler;
use foldhash::HashMap;

use crate::encoding::TopicKey;
use crate::protocol::item::Piece;
use crate::protocol::record;

/// From this size on, a value is put together in a buffer that is used again. The allocator serves smaller ones well.
const RECYCLED_FROM: usize = 128 * 1024;

/// The unfinished values from one publisher's connection, or from its groups. Each topic has at
/// most one.
#[derive(Debug, Default)]
pub(super) struct Assembly {
    values: HashMap<TopicKey, Unfinished>,
    /// The total size that the values will have when they are whole.
    bytes: usize,
}

#[derive(Debug)]
struct Unfinished {
    sequence: u64,
    total: usize,
    bytes: BytesMut,
}

/// The result of adding a piece.
#[derive(Debug)]
pub(super) enum Progress {
    Partial,
    Whole(Bytes),
    /// The piece does not follow the previous one, or its value is over a limit.
    Refused,
}

impl Assembly {
    /// Adds a piece. One value may have the `largest` size at most, and all together twice that.
    /// A piece that is a whole value is not copied if it lies in a `buffer` that may be shared.
    pub(super) fn add(
        &mut self,
        piece: Piece<'_>,
        buffer: Option<&Bytes>,
        largest: usize,
        recycler: &mut Recycler,
    ) -> Progress {
        let (key, sequence) = piece.position;
        let total = piece.total as usize;
        if piece.offset == 0 {
            self.abandon(key);
            if total < record::LARGE || total > largest || self.bytes + total > 2 * largest {
                return Progress::Refused;
            }
            if let Some(buffer) =
                buffer.filter(|buffer| piece.bytes.len() == total && total >= buffer.len() / 4 * 3)
            {
                return Progress::Whole(buffer.slice_ref(piece.bytes));
            }
            self.bytes += total;
            let bytes = if total >= RECYCLED_FROM {
                recycler.take(total)
            } else {
                BytesMut::with_capacity(total)
            };
            self.values.insert(key, Unfinished { sequence, total, bytes });
        }
        let follows = |value: &&mut Unfinished| {
            (value.sequence, value.total, value.bytes.len())
                == (sequence, total, piece.offset as usize)
                && value.bytes.len() + piece.bytes.len() <= total
        };
        let Some(value) = self.values.get_mut(&key).filter(follows) else {
            self.abandon(key);
            return Progress::Refused;
        };
        value.bytes.extend_from_slice(piece.bytes);
        if value.bytes.len() < total {
            return Progress::Partial;
        }
        let mut bytes = std::mem::take(&mut value.bytes);
        let size = bytes.capacity();
        let whole = if total >= RECYCLED_FROM {
            let whole = bytes.split().freeze();
            recycler.keep(bytes, size);
            whole
        } else {
            bytes.freeze()
        };
        self.abandon(key);
        Progress::Whole(whole)
    }

    /// Returns each value's topic, its message number, and the bytes of it that have come.
    pub(super) fn progress(&self) -> impl Iterator<Item = (TopicKey, u64, usize)> {
        self.values.iter().map(|(&key, value)| (key, value.sequence, value.bytes.len()))
    }

    #[inline]
    pub(super) fn abandon(&mut self, key: TopicKey) {
        if self.bytes > 0 {
            self.bytes -= self.values.remove(&key).map_or(0, |value| value.total);
        }
    }
}
