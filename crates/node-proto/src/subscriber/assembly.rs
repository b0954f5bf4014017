//! Putting large values together from their pieces.

use bytes::Bytes;
use foldhash::HashMap;

use crate::encoding::TopicKey;
use crate::protocol::item::Piece;
use crate::protocol::record;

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
    bytes: Vec<u8>,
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
    pub(super) fn add(&mut self, piece: Piece<'_>, largest: usize) -> Progress {
        let (key, sequence) = piece.position;
        let total = piece.total as usize;
        if piece.offset == 0 {
            self.abandon(key);
            if total < record::LARGE || total > largest || self.bytes + total > 2 * largest {
                return Progress::Refused;
            }
            self.bytes += total;
            self.values
                .insert(key, Unfinished { sequence, total, bytes: Vec::with_capacity(total) });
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
        let whole = std::mem::take(&mut value.bytes).into();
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
