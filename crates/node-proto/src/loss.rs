//! What is known about missing messages.

/// A number of missing messages, and their place if that is known.
///
/// A loss that has a place and neither a count nor an open end is a **note**. It says where a stream starts or ends, and only
/// a receiver that catches up gets one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Loss {
    /// The number of messages that are known to be missing.
    pub count: u64,
    /// More than `count` messages may be missing.
    pub is_open: bool,
    /// The messages that cannot be counted are from before the stream's start, and not from after its last message.
    pub is_late: bool,
    /// The stream ends here.
    pub is_end: bool,
    /// The stream's registration, and the number of its first message after the loss.
    pub until: Option<(u64, u64)>,
}

impl Loss {
    pub(crate) const NONE: Self =
        Self { count: 0, is_open: false, is_late: false, is_end: false, until: None };
    /// An unknown number of messages, in an unknown place.
    pub const UNKNOWN: Self = Self { is_open: true, ..Self::NONE };
    pub(crate) const LATE: Self = Self { is_late: true, ..Self::UNKNOWN };
    /// All messages of a publisher that has come and gone unseen, of which a recorder may have some.
    pub(crate) const MISSED: Self = Self { is_end: true, ..Self::LATE };
    /// A note that a stream has been opened, and that its kept values will show where it starts.
    pub(crate) const OPENED: Self = Self { is_late: true, ..Self::NONE };
    pub(crate) const END: Self = Self { is_end: true, ..Self::NONE };

    /// So many messages, in an unknown place.
    pub const fn exactly(count: u64) -> Self {
        Self { count, ..Self::NONE }
    }

    /// The same loss, just before the message that has this number.
    #[must_use]
    pub const fn before(self, registration: u64, sequence: u64) -> Self {
        Self { until: Some((registration, sequence)), ..self }
    }

    /// Whether any message is missing, or may be.
    pub fn is_gap(self) -> bool {
        self.count > 0 || self.is_open
    }

    pub(crate) fn is_none(self) -> bool {
        self == Self::NONE
    }

    /// Adds the loss that comes next. The sum has no place if messages of two registrations are missing.
    pub fn add(&mut self, next: Self) {
        let registration = |loss: Self| loss.until.map(|(registration, _)| registration);
        let has_one_place = !self.is_gap() || registration(*self) == registration(next);
        if !next.is_none() {
            self.until = next.until.filter(|_| has_one_place);
            self.is_end = next.is_end && has_one_place;
        }
        let has_open_end = |loss: Self| loss.is_open && !loss.is_late;
        self.is_late =
            (self.is_late || next.is_late) && !has_open_end(*self) && !has_open_end(next);
        self.count = self.count.saturating_add(next.count);
        self.is_open |= next.is_open;
    }

    /// Packs all but the numbers into a byte.
    pub fn flags(self) -> u8 {
        let Self { is_open, is_late, is_end, until, .. } = self;
        u8::from(is_open)
            | u8::from(is_late) << 1
            | u8::from(is_end) << 2
            | u8::from(until.is_some()) << 3
    }

    /// Undoes [`Self::flags`].
    pub fn with_flags(flags: u8, count: u64, until: (u64, u64)) -> Self {
        let [is_open, is_late, is_end, has_place] = [1, 2, 4, 8].map(|flag| flags & flag != 0);
        Self { count, is_open, is_late, is_end, until: has_place.then_some(until) }
    }
}
