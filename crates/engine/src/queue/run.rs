//! Whole messages on their way into a queue, and the entries that they become.

use bytes::Bytes;
use fanwire_sys::stage::Stage;
use fanwire_zmtp::{Gap, Gaps, frame};

/// What an entry costs besides its bytes.
pub(super) const ENTRY_COST: usize = 96;

/// Whole messages, end to end, as ZMTP frames.
#[derive(Debug, Clone, Copy)]
pub struct Run<'a> {
    /// The frames.
    pub bytes: &'a [u8],
    /// The number of messages in them.
    pub messages: usize,
    pub(crate) backing: Backing<'a>,
}

/// The memory that a run lies in, if a queue may keep that alive instead of copying.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Backing<'a> {
    None,
    Stage(&'a Stage),
    /// Part of a buffer of the given size.
    Buffer(&'a Bytes, usize),
}

impl<'a> Run<'a> {
    /// A run that can only be copied.
    pub fn borrowed(bytes: &'a [u8], messages: usize) -> Self {
        Self { bytes, messages, backing: Backing::None }
    }

    /// A run of all of `frames`, which keep `pinned` bytes alive. A queue may share them instead of copying.
    pub fn shared(frames: &'a Bytes, messages: usize, pinned: usize) -> Self {
        Self { bytes: frames, messages, backing: Backing::Buffer(frames, pinned) }
    }

    /// The memory that sharing this run would keep alive.
    pub(super) fn pins(&self) -> Option<usize> {
        match self.backing {
            Backing::None => None,
            Backing::Stage(stage) => Some(stage.capacity()),
            Backing::Buffer(_, size) => Some(size),
        }
    }

    /// Whether it fills too little of its memory to keep that alive for.
    pub(crate) fn is_sparse(&self) -> bool {
        self.pins().is_none_or(|pins| self.bytes.len() < pins / 2)
    }

    /// The frames as a buffer. They are copied, unless they fill most of a buffer already.
    pub(crate) fn to_bytes(self) -> Bytes {
        match self.backing {
            Backing::Buffer(..) if !self.is_sparse() => self.share(),
            _ => Bytes::copy_from_slice(self.bytes),
        }
    }

    pub(super) fn share(&self) -> Bytes {
        match self.backing {
            Backing::None => Bytes::copy_from_slice(self.bytes),
            Backing::Stage(stage) => Bytes::from_owner(stage.clone()).slice_ref(self.bytes),
            Backing::Buffer(buffer, _) => buffer.slice_ref(self.bytes),
        }
    }

    /// Splits after `count` messages, or after all.
    pub(crate) fn split_after(self, count: usize) -> (Self, Self) {
        self.split(if count < self.messages { 0 } else { usize::MAX }, count)
    }

    /// Splits after the messages that fit in `bytes`, but after no fewer than `least`.
    pub fn split(self, bytes: usize, least: usize) -> (Self, Self) {
        let (mut len, mut messages) = (0, 0);
        if self.bytes.len() <= bytes {
            (len, messages) = (self.bytes.len(), self.messages);
        }
        for message in frame::messages(&self.bytes[len..]) {
            if len + message.bytes.len() > bytes && messages >= least {
                break;
            }
            (len, messages) = (len + message.bytes.len(), messages + 1);
        }
        let (front, back) = self.bytes.split_at(len);
        (
            Self { bytes: front, messages, ..self },
            Self { bytes: back, messages: self.messages - messages, ..self },
        )
    }
}

/// Some messages, and what is missing before them. The last entry of a queue may be only gaps.
#[derive(Debug)]
pub struct Entry {
    /// What is missing before the messages.
    pub gaps: Gaps,
    /// The messages.
    pub data: Data,
    /// The number of messages.
    pub messages: usize,
    /// The memory that the entry holds.
    pub(crate) cost: usize,
}

/// The forms in which a queue holds messages.
#[derive(Debug)]
pub enum Data {
    /// Whole messages, as ZMTP frames.
    Frames(Bytes),
    /// The parts of one large message, which get their headers as they leave.
    Parts(Vec<Bytes>),
}

impl Entry {
    pub(super) fn frames(bytes: Bytes, messages: usize, pinned: usize) -> Self {
        Self { gaps: Gaps::NONE, data: Data::Frames(bytes), messages, cost: pinned + ENTRY_COST }
    }

    pub(super) fn parts(parts: &[Bytes]) -> Self {
        let cost =
            parts.iter().map(|part| part.len() + size_of::<Bytes>()).sum::<usize>() + ENTRY_COST;
        Self { gaps: Gaps::NONE, data: Data::Parts(parts.to_vec()), messages: 1, cost }
    }

    /// Takes off the messages that fit in `bytes`, at least one, if that leaves any.
    pub(super) fn split_off_front(&mut self, bytes: usize) -> Option<Self> {
        let Data::Frames(frames) = &mut self.data else { return None };
        let (front, back) = Run::borrowed(frames, self.messages).split(bytes, 1);
        let (len, messages) =
            Some((front.bytes.len(), front.messages)).filter(|_| back.messages > 0)?;
        (self.messages, self.cost) = (self.messages - messages, self.cost - len);
        Some(Self {
            gaps: std::mem::take(&mut self.gaps),
            data: Data::Frames(frames.split_to(len)),
            messages,
            cost: len,
        })
    }

    /// Drops the entry, and adds it to the gaps at `place`.
    pub(super) fn discard_into(self, place: &mut Gaps) {
        place.extend(self.gaps);
        place.add(Gap::Exact(self.messages as u64));
    }
}
