//! The latest faults and events of a scenario, which are shown with a failure.

use std::collections::VecDeque;
use std::time::Duration;

use fanwire_workload::clock::now;

use crate::scenario::Scenario;

/// How many faults are kept, and how many events.
const CAPACITY: usize = 24;

/// A line of text, with the time since the scenario's start.
type Line = (Duration, String);

#[derive(Debug)]
pub(crate) struct EventLog {
    scenario: Scenario,
    /// Whether each line is also printed at once.
    verbose: bool,
    start: Duration,
    /// The faults have a list of their own, because the many events would push them out.
    faults: VecDeque<Line>,
    events: VecDeque<Line>,
}

impl EventLog {
    pub(crate) fn new(scenario: Scenario, verbose: bool) -> Self {
        Self { scenario, verbose, start: now(), faults: VecDeque::new(), events: VecDeque::new() }
    }

    /// Logs something that the runner has done to the members.
    pub(crate) fn fault(&mut self, text: &str) {
        let line = self.make_line(text);
        push_bounded(&mut self.faults, line);
    }

    /// Logs an event or a gap that a member has reported.
    pub(crate) fn event(&mut self, text: &str) {
        let line = self.make_line(&format!("  {text}"));
        push_bounded(&mut self.events, line);
    }

    /// The lines that are still kept, in the order of their times.
    pub(crate) fn recent(&self) -> String {
        let mut lines = Vec::from_iter(self.faults.iter().chain(&self.events));
        lines.sort();
        lines.into_iter().map(|(_, line)| line.as_str()).collect()
    }

    /// Puts the time before `text`, and prints the line if the log is verbose.
    fn make_line(&self, text: &str) -> Line {
        let time = now() - self.start;
        let line = format!("{:8.1} s  {text}\n", time.as_secs_f64());
        if self.verbose {
            eprint!("{:8}{line}", self.scenario);
        }
        (time, line)
    }
}

fn push_bounded(lines: &mut VecDeque<Line>, line: Line) {
    if lines.len() == CAPACITY {
        lines.pop_front();
    }
    lines.push_back(line);
}
