//! The results of an examination, which are passed on one by one as they are found.

use std::fmt::{self, Display};
use std::time::{Duration, Instant};

use fanwire_socket::Reason;

use crate::{POLL_INTERVAL, Source};

/// How many items of a long list are named.
const NAMED_ITEMS: usize = 5;

/// Passes an examination's results to a callback, counts its findings, and tells it when to stop.
pub struct Report<'a> {
    write: &'a mut dyn FnMut(Entry<'_>),
    is_stopped: &'a dyn Fn() -> bool,
    faults: usize,
    warnings: usize,
}

/// One result.
#[derive(Debug)]
pub enum Entry<'a> {
    /// The name of a check, and what it has found.
    Fact(&'static str, String),
    /// What the examination is about to wait for.
    Waiting(String),
    /// A multicast source, and how long the doctor listened to its group.
    Source(&'a Source, Duration),
    /// Something that is wrong.
    Finding(Finding),
}

/// Something that is wrong, and what to do about it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Finding {
    /// How bad it is.
    pub severity: Severity,
    /// Its name, for scripts and for looking it up.
    pub code: &'static str,
    /// What was seen.
    pub problem: String,
    /// What to do.
    pub remedy: String,
}

/// How bad a finding is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Severity {
    /// Messages do not arrive, or are being lost.
    Fault,
    /// Messages may still arrive, but something is wrong.
    Warning,
}

impl<'a> Report<'a> {
    /// Passes each entry to `write`.
    ///
    /// Once `is_stopped` returns true, all waits end and nothing more is written, because the findings of an
    /// unfinished examination could mislead.
    pub fn new(write: &'a mut dyn FnMut(Entry<'_>), is_stopped: &'a dyn Fn() -> bool) -> Self {
        Self { write, is_stopped, faults: 0, warnings: 0 }
    }

    /// The number of faults so far.
    pub fn faults(&self) -> usize {
        self.faults
    }

    /// The number of warnings so far.
    pub fn warnings(&self) -> usize {
        self.warnings
    }

    pub(crate) fn fact(&mut self, check: &'static str, text: impl Into<String>) {
        self.write_entry(Entry::Fact(check, text.into()));
    }

    pub(crate) fn waiting(&mut self, what: &str, limit: Duration) {
        self.write_entry(Entry::Waiting(format!("{what}, for up to {limit:?}")));
    }

    pub(crate) fn add(&mut self, finding: Finding) {
        match finding.severity {
            Severity::Fault => self.faults += 1,
            Severity::Warning => self.warnings += 1,
        }
        self.write_entry(Entry::Finding(finding));
    }

    pub(crate) fn write_entry(&mut self, entry: Entry<'_>) {
        if !self.is_stopped() {
            (self.write)(entry);
        }
    }

    pub(crate) fn is_stopped(&self) -> bool {
        (self.is_stopped)()
    }

    /// How long to wait next, within a wait of `limit` that began at `start`. It is `None` once that wait
    /// is over or the examination is stopped.
    pub(crate) fn next_wait(&self, start: Instant, limit: Duration) -> Option<Duration> {
        let left = limit.checked_sub(start.elapsed()).filter(|_| !self.is_stopped());
        left.map(|left| left.min(POLL_INTERVAL))
    }
}

impl Finding {
    pub(crate) fn fault(
        code: &'static str,
        problem: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Self {
        Self { severity: Severity::Fault, code, problem: problem.into(), remedy: remedy.into() }
    }

    pub(crate) fn warning(
        code: &'static str,
        problem: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Self {
        Self { severity: Severity::Warning, ..Self::fault(code, problem, remedy) }
    }

    /// Makes this finding a fault if `is_fault`, and otherwise a warning.
    pub(crate) fn fault_if(self, is_fault: bool) -> Self {
        Self { severity: if is_fault { Severity::Fault } else { Severity::Warning }, ..self }
    }

    /// The finding for a peer that has another shared key or another version of the protocol.
    pub(crate) fn of_refusal(who: &str, reason: &Reason) -> Self {
        let (code, remedy) = match reason {
            Reason::MissingKey => ("missing-key", "Give this end the same key, with --key-file."),
            Reason::OtherVersion { .. } => (
                "other-version",
                "Upgrade the older end. All nodes and brokers of a cluster need the same version of the protocol.",
            ),
            Reason::NotEncrypted => ("not-encrypted", "Give that end the key too, or neither."),
            _ => ("wrong-key", "Copy one key file to both ends, and restart the one that changes."),
        };
        Self::fault(code, format!("{who} is refused: {reason}"), remedy)
    }
}

impl fmt::Debug for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Report").field("faults", &self.faults).finish_non_exhaustive()
    }
}

/// Puts bytes from the network in quotes, and escapes everything that is not plain text.
pub fn quote(bytes: &[u8]) -> String {
    let escape = |chunk: std::str::Utf8Chunk<'_>| {
        format!("{}{}", chunk.valid().escape_debug(), chunk.invalid().escape_ascii())
    };
    format!("\"{}\"", String::from_iter(bytes.utf8_chunks().map(escape)))
}

/// Lists the first few of `items`, and says how many more there are.
pub(crate) fn list_some(items: impl IntoIterator<Item: Display>) -> String {
    let mut items = items.into_iter();
    let first =
        Vec::from_iter(items.by_ref().take(NAMED_ITEMS).map(|item| item.to_string())).join(", ");
    match items.count() {
        0 => first,
        rest => format!("{first} and {rest} more"),
    }
}

/// Writes a number and its noun, such as `1 node` or `2 nodes`.
pub fn counted(count: impl Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}
