//! What an examination finds, as it finds it.

use std::fmt::{self, Display};
use std::time::{Duration, Instant};

use fanwire_socket::Reason;

use crate::{GLANCE, Source};

/// So many items of a list are named.
const SAMPLE: usize = 5;

/// Where the results go, and who says when to stop.
pub struct Chart<'a> {
    write: &'a mut dyn FnMut(Entry<'_>),
    is_stopped: &'a dyn Fn() -> bool,
    faults: usize,
    warnings: usize,
}

/// One result.
#[derive(Debug)]
pub enum Entry<'a> {
    /// Something that has been looked at, and how it is.
    Fact(&'static str, String),
    /// What the examination is about to wait for.
    Waiting(String),
    /// A multicast source, and for how long the group was heard.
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
    /// They may well arrive, but something is amiss.
    Warning,
}

impl<'a> Chart<'a> {
    /// Once `is_stopped`, waits end and nothing more is written: half an examination proves nothing.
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
        self.enter(Entry::Fact(check, text.into()));
    }

    pub(crate) fn waiting(&mut self, what: &str, limit: Duration) {
        self.enter(Entry::Waiting(format!("{what}, for up to {limit:?}")));
    }

    pub(crate) fn add(&mut self, finding: Finding) {
        match finding.severity {
            Severity::Fault => self.faults += 1,
            Severity::Warning => self.warnings += 1,
        }
        self.enter(Entry::Finding(finding));
    }

    pub(crate) fn enter(&mut self, entry: Entry<'_>) {
        if !self.is_stopped() {
            (self.write)(entry);
        }
    }

    pub(crate) fn is_stopped(&self) -> bool {
        (self.is_stopped)()
    }

    /// The next short slice of a wait that began at `start`, unless that is over.
    pub(crate) fn slice(&self, start: Instant, limit: Duration) -> Option<Duration> {
        let left = limit.checked_sub(start.elapsed()).filter(|_| !self.is_stopped());
        left.map(|left| left.min(GLANCE))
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
        Self::fault(code, problem, remedy).fault_if(false)
    }

    /// A fault if `is_fault`, and otherwise a warning.
    pub(crate) fn fault_if(self, is_fault: bool) -> Self {
        Self { severity: if is_fault { Severity::Fault } else { Severity::Warning }, ..self }
    }

    /// For a peer whose shared key, or whose version of the protocol, is not ours.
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

impl fmt::Debug for Chart<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Chart").field("faults", &self.faults).finish_non_exhaustive()
    }
}

/// Bytes from the network, in quotes, with all that is not plain text escaped.
pub fn quote(bytes: &[u8]) -> String {
    let escape = |chunk: std::str::Utf8Chunk<'_>| {
        format!("{}{}", chunk.valid().escape_debug(), chunk.invalid().escape_ascii())
    };
    format!("\"{}\"", String::from_iter(bytes.utf8_chunks().map(escape)))
}

/// The first few of `items`, and the number of the rest.
pub(crate) fn sample(items: impl IntoIterator<Item: Display>) -> String {
    let mut items = items.into_iter();
    let first = Vec::from_iter(items.by_ref().take(SAMPLE).map(|item| item.to_string())).join(", ");
    match items.count() {
        0 => first,
        rest => format!("{first} and {rest} more"),
    }
}

/// A number with its noun.
pub fn counted(count: impl Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}
