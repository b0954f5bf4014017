//! What a queue holds: a run of messages, or a gap.

use std::sync::Arc;

use super::{Delivery, Run, Source, TopicGap, TopicMessage};

/// What an entry costs besides its values.
const OVERHEAD: usize = 128;

#[derive(Debug, Clone)]
pub(crate) enum Entry {
    /// What is left of a run: `count` messages, the first at `offset` and with this number.
    Run {
        run: Arc<Run>,
        offset: usize,
        sequence: u64,
        count: u32,
    },
    Gap(TopicGap),
}

impl Entry {
    /// Takes the next delivery out of `slot`, and empties that with the last. Returning it through
    /// memory would cost more than all the rest.
    #[inline(always)]
    pub(super) fn take(slot: &mut Option<Self>) -> Option<Delivery> {
        let Self::Run { run, offset, sequence, count } = slot.as_mut()? else {
            let Some(Self::Gap(gap)) = slot.take() else { return None };
            return Some(Delivery::Gap(gap));
        };
        let len = u32::from_be_bytes(*run.values[*offset..].first_chunk()?) as usize;
        let message = TopicMessage {
            run: Arc::clone(run),
            value: *offset + 4..*offset + 4 + len,
            sequence: *sequence,
        };
        (*offset, *sequence, *count) = (message.value.end, *sequence + 1, *count - 1);
        if *count == 0 {
            *slot = None;
        }
        Some(Delivery::Message(message))
    }

    pub(super) fn source(&self) -> &Arc<Source> {
        match self {
            Self::Run { run, .. } => &run.source,
            Self::Gap(gap) => &gap.source,
        }
    }

    pub(super) fn cost(&self) -> usize {
        OVERHEAD + if let Self::Run { run, .. } = self { run.values.capacity() } else { 0 }
    }

    /// Its messages, none for a gap.
    pub(super) fn messages(&self) -> u64 {
        if let Self::Run { count, .. } = *self { count.into() } else { 0 }
    }

    /// A run's last message, in memory of its own.
    pub(super) fn last(&self) -> Option<Self> {
        let Self::Run { run, offset, sequence, count } = self else { return None };
        let mut rest = &run.values[*offset..];
        for _ in 1..*count {
            rest = rest.get(4 + u32::from_be_bytes(*rest.first_chunk()?) as usize..)?;
        }
        let run = if rest.len() == run.values.capacity() {
            Arc::clone(run)
        } else {
            Arc::new(Run::new(&run.source, rest))
        };
        Some(Self::Run { run, offset: 0, sequence: sequence + u64::from(*count) - 1, count: 1 })
    }
}
