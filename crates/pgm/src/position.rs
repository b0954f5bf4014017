//! A place in a source's stream, counted in messages. It turns lost packets into lost messages.

use fanwire_zmtp::{Gap, Gaps};

const COUNT_MASK: u64 = (1 << 48) - 1;

/// How much of the stream lies before a packet. Both numbers wrap.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Position {
    /// Messages begun, and messages that the source dropped instead of sending. 48 bits.
    messages: u64,
    /// Gaps of unknown size that the source passed on.
    breaks: u8,
}

impl Position {
    pub(crate) fn from_bytes([breaks, a, b, c, d, e, f]: [u8; 7]) -> Self {
        Self { messages: u64::from_be_bytes([0, 0, a, b, c, d, e, f]), breaks }
    }

    pub(crate) fn to_bytes(self) -> [u8; 7] {
        let [_, _, a, b, c, d, e, f] = self.messages.to_be_bytes();
        [self.breaks, a, b, c, d, e, f]
    }

    #[inline]
    pub(crate) fn advance(&mut self, messages: u64) {
        self.messages = self.messages.wrapping_add(messages) & COUNT_MASK;
    }

    pub(crate) fn skip(&mut self, gap: Gap) {
        match gap.count() {
            Some(count) if count <= COUNT_MASK / 2 => self.advance(count),
            _ => self.breaks = self.breaks.wrapping_add(1),
        }
    }

    /// Returns the number of messages from this position to a `later` one.
    pub(crate) fn messages_until(self, later: Self) -> u64 {
        let messages = later.messages.wrapping_sub(self.messages) & COUNT_MASK;
        if messages > COUNT_MASK / 2 { 0 } else { messages }
    }

    /// Returns the gaps between this position and a `later` one. There are none if that is in fact not
    /// later.
    pub(crate) fn gaps_until(self, later: Self) -> Gaps {
        let mut gaps = Gaps::NONE;
        let messages = later.messages.wrapping_sub(self.messages) & COUNT_MASK;
        if messages <= COUNT_MASK / 2 {
            gaps.add(Gap::AtMost(messages));
            gaps.extend((later.breaks != self.breaks).then_some(Gap::Unknown));
        }
        gaps
    }
}
