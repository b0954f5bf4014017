//! A key file that goes through the three steps of changing a key, again and again.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use fanwire_workload::clock::now;

/// Each step lasts longer than any freeze, since a frozen member cannot take it up.
const STEP: Duration = Duration::from_secs(20);

#[derive(Debug)]
pub(crate) struct KeyRoll {
    pub(crate) path: PathBuf,
    steps: u64,
    due: Duration,
}

impl KeyRoll {
    pub(crate) fn new(path: PathBuf) -> Self {
        let mut roll = Self { path, steps: 0, due: Duration::ZERO };
        roll.advance();
        roll
    }

    /// Takes the next step, if that is due.
    pub(crate) fn advance(&mut self) {
        if now() < self.due {
            return;
        }
        let (old, new) = (self.steps / 3, self.steps / 3 + 1);
        let keys = match self.steps % 3 {
            0 => vec![old],
            1 => vec![old, new],
            _ => vec![new, old],
        };
        let lines = keys.iter().map(|key| format!("fanwire-key-1:{key:064x}\n"));
        fs::write(&self.path, String::from_iter(lines)).expect("the key file can be written");
        self.steps += 1;
        self.due = now() + STEP;
    }
}
