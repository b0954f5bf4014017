//! The part of a sender's stage that has not been routed yet.
//!
//! The program frames small messages into the stage without taking the socket's lock. The core takes them from
//! there in runs.

use fanwire_sys::stage::{Fill, Stage};

use crate::queue::{Backing, Run};

#[derive(Debug, Default)]
pub(crate) struct Staged {
    stage: Option<Stage>,
    /// How much of the stage has been routed.
    routed: Fill,
    /// The bytes that have been routed from all stages so far.
    pub(crate) routed_bytes: u64,
}

impl Staged {
    pub(crate) fn replace(&mut self, stage: Option<Stage>) {
        self.stage = stage;
        self.routed = Fill::default();
    }

    pub(crate) fn stage(&self) -> Option<&Stage> {
        self.stage.as_ref()
    }

    pub(crate) fn unrouted(&self) -> Fill {
        let fill = self.stage.as_ref().map_or(self.routed, Stage::fill);
        Fill { len: fill.len - self.routed.len, records: fill.records - self.routed.records }
    }

    /// Takes the messages that have not been routed, if there are any.
    #[inline]
    pub(crate) fn take(&mut self) -> Option<Run<'_>> {
        let stage = self.stage.as_ref()?;
        let (from, to) = (self.routed, stage.fill());
        if from == to {
            return None;
        }
        self.routed = to;
        self.routed_bytes += (to.len - from.len) as u64;
        let (bytes, messages) = (&stage.as_ref()[from.len..to.len], to.records - from.records);
        Some(Run { bytes, messages, backing: Backing::Stage(stage) })
    }
}
