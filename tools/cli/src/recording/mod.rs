//! `fanwire record`, `fanwire replay` and `fanwire inspect`.

mod inspect;
mod pace;
mod record;
mod replay;

use std::path::Path;

use clap::Args;
use fanwire::Recording;
pub(crate) use inspect::Inspect;
pub(crate) use record::Record;
pub(crate) use replay::Replay;

use crate::failure::{Failure, Outcome};
use crate::matching::Matching;
use crate::moment::Moment;

/// The flags that choose a part of a recording.
#[derive(Debug, Args)]
struct Choice {
    /// Only topics that start with this; repeatable [default: all]
    #[arg(long, value_name = "PREFIX")]
    topic: Vec<String>,
    #[command(flatten)]
    matching: Matching,
    /// Start this long after the recording's start, such as 90s, or at a time, such as 09:30 or 2026-01-31T09:30Z
    #[arg(long, value_name = "WHEN", value_parser = Moment::parse)]
    from: Option<Moment>,
    /// End there; a duration counts from the recording's start too
    #[arg(long, value_name = "WHEN", value_parser = Moment::parse)]
    to: Option<Moment>,
}

/// The chosen part of a recording.
#[derive(Debug)]
struct Chosen {
    recording: Recording,
    /// When that part starts and ends, unless the recording is empty.
    times: Option<(std::time::SystemTime, std::time::SystemTime)>,
}

impl Choice {
    fn open(&self, path: &Path) -> Outcome<Chosen> {
        let mut recording = Recording::open(path)?;
        for topic in &self.topic {
            recording = recording.topic(self.matching.filter(topic)?);
        }
        let Some((first, last)) = recording.times() else {
            return Ok(Chosen { recording, times: None });
        };
        let [from, to] =
            [self.from, self.to].map(|moment| moment.map(|moment| moment.after(first)));
        if from.zip(to).is_some_and(|(from, to)| to <= from) {
            return Err(Failure::Usage("--to must be later than --from".into()));
        }
        if let Some(from) = from {
            recording = recording.since(from);
        }
        if let Some(to) = to {
            recording = recording.until(to);
        }
        let times =
            (from.map_or(first, |from| from.max(first)), to.map_or(last, |to| to.min(last)));
        Ok(Chosen { recording, times: Some(times) })
    }
}

/// Fails if some parts of a recording were damaged.
fn check_damage(count: u64) -> Outcome {
    match count {
        0 => Ok(()),
        1 => Err(Failure::Runtime("1 part of the recording is damaged".into())),
        _ => Err(Failure::Runtime(format!("{count} parts of the recording are damaged"))),
    }
}
