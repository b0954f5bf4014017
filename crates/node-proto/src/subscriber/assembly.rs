//! Putting large values together from their pieces.

use bytes::Bytes;
use foldhash::HashMap;

use crate::encoding::TopicKey;
use crate::protocol::item::Piece;
use crate::protocol::record;

/// The unfinished values from one publisher's connections or from its groups, one at most for each
/// topic.
#[derive(Debug, Default)]
pub(super) struct Assembly {
    values: HashMap<TopicKey, Unfinished>,
    /// Their size when they are whole.
    bytes: usize,
}

#[derive(Debug)]
struct Unfinished {
    sequence: u64,
    total: usize,
    bytes: Vec<u8>,
}

/// What a piece has led to.
#[derive(Debug)]
pub(super) enum Progress {
    Partial,
    Whole(Bytes),
    /// It does not follow the last, or its value is over a limit.
    Refused,
}

impl Assembly {
    /// A value has at most the `largest` size, and all together at most twice that.
    pub(super) fn add(&mut self, piece: Piece<'_>, largest: usize) -> Progress {
        let ((key, sequence), total) = (piece.position, piece.total as usize);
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

    /// For each value, its topic, its number and the bytes that have come.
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
