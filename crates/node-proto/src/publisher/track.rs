//! One topic's part of the history.
//!
//! Its newest messages are in the log. When they leave the log, they move to the topic's own spool while the
//! topic holds less than its fair share, or keeps them for late joiners.

use super::log::{Place, Stamp};
use crate::spool::{Spool, Value};

#[derive(Debug, Default)]
pub(super) struct Track {
    /// The number of its next message, and of its first in the log.
    pub(super) next: u64,
    pub(super) first_logged: u64,
    /// The bytes that it has in the log.
    pub(super) logged: usize,
    /// The most that it may hold, in the log and the spool together, for its spool to be kept.
    pub(super) share: usize,
    /// So many of its last messages stay whatever happens, and do not count towards the history's size.
    pub(super) keep: u32,
    /// The stamps of its last message and of the last that it has dropped, or 0.
    pub(super) last: Stamp,
    pub(super) dropped: Stamp,
    spooled: Option<Box<Spooled>>,
}

/// The messages just before the first in the log.
#[derive(Debug, Default)]
struct Spooled {
    spool: Spool<Origin>,
    /// How many of them are not among those to keep, and the memory that these take.
    charged: (usize, usize),
}

/// Where and when a message was in the log.
#[derive(Debug, Clone, Copy)]
pub(super) struct Origin {
    pub(super) place: Place,
    pub(super) time: u64,
    pub(super) stamp: Stamp,
}

/// Where the messages of a topic start that a subscriber still needs: by number or by place, whichever
/// comes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Need {
    pub(super) sequence: u64,
    pub(super) place: Place,
}

impl Need {
    pub(super) const NONE: Self = Self { sequence: u64::MAX, place: Place::MAX };

    /// This need, and also that of all messages from `place` on.
    pub(super) fn and_from(self, place: Place) -> Self {
        Self { place: self.place.min(place), ..self }
    }

    pub(super) fn covers(self, sequence: u64, place: Place) -> bool {
        sequence >= self.sequence || place >= self.place
    }
}

impl Track {
    pub(super) fn new(keep: u32, share: usize) -> Self {
        Self { keep, share, ..Self::default() }
    }

    /// The number of the first message that can still be sent.
    #[inline]
    pub(super) fn first_held(&self) -> u64 {
        self.first_logged - self.spooled.as_ref().map_or(0, |it| it.spool.len() as u64)
    }

    /// The memory of its spool that counts towards the history's size.
    pub(super) fn charged(&self) -> usize {
        self.spooled.as_ref().map_or(0, |spooled| spooled.charged.1)
    }

    pub(super) fn has_spool(&self) -> bool {
        self.spooled.is_some()
    }

    /// A message that is held, and is before the first in the log.
    pub(super) fn spooled(&self, sequence: u64) -> Option<(&Origin, Value<'_>)> {
        self.spooled.as_ref()?.spool.get(sequence.checked_sub(self.first_held())? as usize)
    }

    /// The number of its first spooled message that is not `earlier`, or else of its first in the log.
    pub(super) fn search_spool(&self, earlier: impl Fn(&Origin) -> bool) -> u64 {
        let skipped = self.spooled.as_ref().map_or(0, |it| it.spool.partition_point(earlier));
        self.first_held() + skipped as u64
    }

    /// The memory that its spooled messages from `place` on count towards the history's size.
    pub(super) fn charged_from(&self, place: Place) -> usize {
        let Some(Spooled { spool, charged: (count, _) }) = self.spooled.as_deref() else {
            return 0;
        };
        let first = spool.partition_point(|origin| origin.place < place);
        let values = (first..*count).filter_map(|index| spool.get(index));
        values.map(|(_, value)| Spool::<Origin>::cost(value)).sum()
    }

    /// Takes the message that has just left the log.
    pub(super) fn spool(&mut self, origin: Origin, value: Value<'_>) {
        self.spooled.get_or_insert_default().spool.push(origin, value);
    }

    /// Drops the oldest spooled messages while it is over its share or they are from before `oldest`.
    pub(super) fn trim(&mut self, need: Need, oldest: Stamp) {
        let (mut first, first_to_keep) =
            (self.first_held(), self.next.saturating_sub(self.keep.into()));
        let Some(Spooled { spool, charged: (count, bytes) }) = self.spooled.as_deref_mut() else {
            return;
        };
        while first + (*count as u64) < first_to_keep
            && let Some((_, value)) = spool.get(*count)
        {
            (*count, *bytes) = (*count + 1, *bytes + Spool::<Origin>::cost(value));
        }
        while *count > 0
            && let Some((origin, value)) = spool.get(0)
            && (self.logged + *bytes > self.share || origin.stamp < oldest)
            && !need.covers(first, origin.place)
        {
            (*count, *bytes) = (*count - 1, *bytes - Spool::<Origin>::cost(value));
            (self.dropped, first) = (origin.stamp, first + 1);
            spool.pop();
        }
        if spool.is_empty() {
            self.spooled = None;
        }
    }
}
