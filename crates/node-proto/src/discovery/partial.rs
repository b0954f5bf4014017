//! Puts the deltas of a record together from their pages.

use std::collections::BTreeMap;

use super::packet::{PAYLOAD, Step};

/// One request is answered with this many pages.
pub(super) const PAGES: usize = 16;

#[derive(Debug)]
pub(super) struct Partial {
    pub(super) step: Step,
    pub(super) start: Vec<u8>,
    /// The pages that have come after a missing one, by their offsets.
    pub(super) ahead: BTreeMap<usize, Box<[u8]>>,
    /// The end of the pages that were last asked for.
    pub(super) asked: usize,
}

impl Partial {
    pub(super) fn new(step: Step) -> Self {
        Self { step, start: Vec::new(), ahead: BTreeMap::new(), asked: PAGES * PAYLOAD }
    }

    /// Notes that the next pages are being asked for, and returns their step and their offset.
    pub(super) fn ask(&mut self) -> (Step, u32) {
        self.asked = self.start.len() + PAGES * PAYLOAD;
        (self.step, self.start.len() as u32)
    }

    /// Adds a page. Returns whether it is new.
    pub(super) fn add(&mut self, offset: usize, bytes: &[u8]) -> bool {
        let is_near = (self.start.len()..self.start.len() + PAGES * PAYLOAD).contains(&offset);
        let is_new = is_near
            && offset.is_multiple_of(PAYLOAD)
            && !bytes.is_empty()
            && self.ahead.insert(offset, bytes.into()).is_none();
        while let Some(page) =
            self.ahead.first_entry().filter(|page| *page.key() <= self.start.len())
        {
            self.start.extend_from_slice(&page.remove());
        }
        is_new
    }
}
