//! How far the report has come: a bar on a terminal, and otherwise a line for each run.

use std::cell::Cell;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::plan::Run;
use super::topic::Topic;

/// About what it takes to start and end the processes of a run.
const OVERHEAD: Duration = Duration::from_millis(100);

/// The bar is drawn only between runs, so that drawing does not disturb a measurement.
pub(super) struct Progress {
    bar: ProgressBar,
    begun: Cell<usize>,
    runs: usize,
}

impl Progress {
    pub(super) fn new(runs: &[Run], topic: &Topic) -> Self {
        let total = runs.iter().map(milliseconds).sum();
        let about = seconds(total);
        inform!("{} runs on the topic {}, in about {about}", runs.len(), topic.visible);
        let style = ProgressStyle::with_template("{bar:16.cyan/blue} {prefix} {wide_msg}");
        let style = style.expect("the template is valid").progress_chars("━╸─");
        let bar = ProgressBar::new(total).with_style(style).with_finish(ProgressFinish::AndClear);
        Self { bar, begun: Cell::new(0), runs: runs.len() }
    }

    pub(super) fn begin(&self, run: &Run) {
        self.begun.update(|count| count + 1);
        if self.bar.is_hidden() {
            return notice!("{}/{}: {run}", self.begun.get(), self.runs);
        }
        let left = self.bar.length().unwrap_or_default() - self.bar.position();
        self.bar.set_prefix(format!("{:>5} left", seconds(left)));
        self.bar.set_message(run.to_string());
    }

    pub(super) fn end(&self, run: &Run, trouble: Option<&str>) {
        if let Some(trouble) = trouble {
            self.bar.suspend(|| notice!("{run}: {trouble}"));
        }
        self.bar.inc(milliseconds(run));
    }
}

fn milliseconds(run: &Run) -> u64 {
    (run.warm_up() + run.length() + OVERHEAD).as_millis() as u64
}

fn seconds(milliseconds: u64) -> String {
    format!("{} s", milliseconds.div_ceil(1000))
}
