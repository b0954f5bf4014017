//! A node's own record, in the forms in which the others fetch it.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Instant;

use super::packet::{PAYLOAD, Page, Step};
use super::{Journal, Record};

#[derive(Debug)]
pub(super) struct OwnRecord {
    pub(super) record: Arc<Record>,
    /// The version of `record`, which starts at 1.
    pub(super) version: u32,
    /// When the version last changed.
    pub(super) revised: Option<Instant>,
    journal: Journal,
    /// An earlier version and its whole encoding. This stays the same while the record changes, so
    /// fetching it may take any time.
    base: (u32, Vec<u8>),
    /// What a hello carries, with the version that it leads from. That is the whole record if it
    /// fits, and otherwise the latest deltas that fit.
    hello_page: (u32, Vec<u8>),
}

impl OwnRecord {
    pub(super) fn new(record: Record) -> Self {
        let mut own = Self {
            record: Arc::new(record),
            version: 1,
            revised: None,
            journal: Journal::default(),
            base: (0, Vec::new()),
            hello_page: (0, Vec::new()),
        };
        own.write_hello_page();
        own
    }

    /// Starts the next version.
    pub(super) fn revise(&mut self, record: Arc<Record>, now: Instant) {
        let version = u64::from(self.version);
        self.journal.add((version, version + 1), &record.delta_from(&self.record), &record);
        self.record = record;
        self.version += 1;
        self.revised = Some(now);
        self.write_hello_page();
    }

    /// Returns the page that a hello carries.
    pub(super) fn hello_page(&self) -> Page<'_> {
        let (from, bytes) = &self.hello_page;
        Page::whole(Step { from: *from, to: self.version }, bytes)
    }

    /// Returns the deltas of the step that a member has `begun` to fetch, if they are still
    /// available. Otherwise returns deltas that lead on from the version that the member `has`.
    pub(super) fn deltas(&mut self, has: u32, begun: Step) -> (Step, Cow<'_, [u8]>) {
        let rest = Step { from: has, to: self.version };
        let journalled = |step: Step| self.journal.between(step.from.into(), step.to.into());
        if begun != (Step { from: 0, to: self.base.0 }) || self.base.1.is_empty() {
            let found = [begun, rest].into_iter().find_map(|step| Some((step, journalled(step)?)));
            if let Some((step, deltas)) = found {
                return (step, deltas.into());
            }
            let base = self.base.0;
            if base != self.version && journalled(Step { from: base, ..rest }).is_none() {
                self.base = (self.version, self.record.encode());
            }
        }
        (Step { from: 0, to: self.base.0 }, self.base.1.as_slice().into())
    }

    fn write_hello_page(&mut self) {
        let whole = (self.record.size() <= PAYLOAD).then(|| (0, self.record.encode()));
        let latest = || {
            let from = self.journal.earliest_within(PAYLOAD)?;
            Some((from as u32, self.journal.between(from, self.version.into())?))
        };
        self.hello_page =
            whole.filter(|(_, bytes)| bytes.len() <= PAYLOAD).or_else(latest).unwrap_or_default();
    }
}
