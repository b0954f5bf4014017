//! What has happened lately in a scene, to be shown with a failure.

use std::collections::VecDeque;
use std::time::Duration;

use crate::scene::Scene;
use crate::talk::now;

/// So many faults are remembered, and as many of the members' events and gaps.
const LENGTH: usize = 24;

#[derive(Debug)]
pub(crate) struct Journal {
    scene: Scene,
    /// Each line is also printed at once.
    verbose: bool,
    start: Duration,
    /// The faults, and apart from them the events, which would crowd them out.
    lists: [VecDeque<(Duration, String)>; 2],
}

impl Journal {
    pub(crate) fn new(scene: Scene, verbose: bool) -> Self {
        Self { scene, verbose, start: now(), lists: Default::default() }
    }

    pub(crate) fn fault(&mut self, text: String) {
        self.write(0, &text);
    }

    pub(crate) fn event(&mut self, text: String) {
        self.write(1, &format!("  {text}"));
    }

    pub(crate) fn recall(&self) -> String {
        let mut lines = Vec::from_iter(self.lists.iter().flatten());
        lines.sort();
        lines.into_iter().map(|(_, line)| line.as_str()).collect()
    }

    fn write(&mut self, list: usize, text: &str) {
        let (list, time) = (&mut self.lists[list], now() - self.start);
        let line = format!("{:8.1} s  {text}\n", time.as_secs_f64());
        if self.verbose {
            eprint!("{:8}{line}", self.scene);
        }
        list.drain(..list.len().saturating_sub(LENGTH - 1));
        list.push_back((time, line));
    }
}
