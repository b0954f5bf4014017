//! `fanwire inspect`.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::time::SystemTime;

use clap::Args;
use fanwire::{Recorded, RecordedGap};
use fanwire_doctor::counted;
use serde_json::json;

use super::{Choice, check_damage};
use crate::failure::Outcome;
use crate::moment::show;
use crate::output::{seconds_since_1970, visible, write_json, write_table};
use crate::stop::Stop;

/// The table is followed by at most this many gaps. JSON has all of them.
const LISTED_GAPS: usize = 20;

#[derive(Debug, Args)]
#[command(
    after_help = "Examples:\n  fanwire inspect day\n  fanwire inspect drive.mcap --from 90s --json\n\nExit status: 1 if a file is damaged."
)]
pub(crate) struct Inspect {
    /// A recorder's folder, or an MCAP file
    path: PathBuf,
    #[command(flatten)]
    choice: Choice,
    /// Print one object a line: each gap, each damaged part, and then each topic
    #[arg(long)]
    json: bool,
}

/// What a recording has of one topic, or of all.
#[derive(Debug, Clone, Copy, Default)]
struct Tally {
    messages: u64,
    bytes: u64,
    times: Option<(SystemTime, SystemTime)>,
    gaps: u64,
    lost: u64,
    is_open: bool,
}

impl Inspect {
    /// It reads every chunk, so that it finds all damage.
    pub(crate) fn run(self, stop: &Stop) -> Outcome {
        let recording = self.choice.open(&self.path)?.recording;
        let (files, out) = (recording.files().len(), &mut BufWriter::new(io::stdout().lock()));
        let mut topics = foldhash::HashMap::<String, Tally>::default();
        let (mut all, mut gaps, mut damaged) = (Tally::default(), Vec::new(), 0);
        for entry in recording {
            stop.check()?;
            let entry = match entry {
                Ok(entry) => entry,
                Err(damage) => {
                    damaged += 1;
                    if self.json {
                        let (path, bytes) = (damage.path().to_string_lossy(), damage.bytes());
                        let text = damage.to_string();
                        write_json(
                            out,
                            &json!({ "damage": text, "path": path, "from": bytes.start, "to": bytes.end }),
                        )?;
                    } else {
                        notice!("{damage}");
                    }
                    continue;
                }
            };
            all.add(&entry);
            match topics.get_mut(entry.topic()) {
                Some(tally) => tally.add(&entry),
                None => topics.entry(entry.topic().into()).or_default().add(&entry),
            }
            match entry {
                Recorded::Gap(gap) if self.json => write_json(out, &json_gap(&gap))?,
                Recorded::Gap(gap) if gaps.len() < LISTED_GAPS => gaps.push(gap),
                _ => {}
            }
        }
        let topics = BTreeMap::from_iter(topics);
        if self.json {
            topics.iter().try_for_each(|(topic, tally)| write_json(out, &tally.json(topic)))?;
        } else {
            write_text(out, &topics, (all, files), &gaps)?;
        }
        out.flush()?;
        check_damage(damaged)
    }
}

impl Tally {
    fn add(&mut self, entry: &Recorded) {
        match entry {
            Recorded::Message(message) => {
                let time = message.log_time();
                self.messages += 1;
                self.bytes += message
                    .parts()
                    .skip((!message.topic().is_empty()).into())
                    .map(|part| part.len() as u64)
                    .sum::<u64>();
                self.times = Some(
                    self.times
                        .map_or((time, time), |(first, last)| (first.min(time), last.max(time))),
                );
            }
            Recorded::Gap(gap) => {
                self.gaps += 1;
                self.lost = self.lost.saturating_add(gap.lost());
                self.is_open |= gap.is_open();
            }
        }
    }

    fn json(&self, topic: &str) -> serde_json::Value {
        let Self { messages, bytes, gaps, lost, is_open, .. } = self;
        let (first, last) = self
            .times
            .map(|(first, last)| (seconds_since_1970(first), seconds_since_1970(last)))
            .unzip();
        json!({ "topic": topic, "messages": messages, "bytes": bytes, "first": first, "last": last, "gaps": gaps, "lost": lost, "open": is_open })
    }

    /// The number of lost messages, with `+` if there may be more.
    fn lost(&self) -> String {
        format!("{}{}", self.lost, if self.is_open { "+" } else { "" })
    }
}

fn json_gap(gap: &RecordedGap) -> serde_json::Value {
    json!({
        "gap": gap.to_string(),
        "topic": gap.topic(),
        "publisher": gap.publisher().map(|publisher| publisher.to_string()),
        "time": seconds_since_1970(gap.log_time()),
        "lost": gap.lost(),
        "open": gap.is_open(),
        "upper_bound": gap.is_upper_bound(),
    })
}

fn write_text(
    out: &mut impl Write,
    topics: &BTreeMap<String, Tally>,
    (all, files): (Tally, usize),
    gaps: &[RecordedGap],
) -> io::Result<()> {
    let row = |(topic, tally): (&String, &Tally)| {
        let (first, last) =
            tally.times.map(|(first, last)| (show(first), show(last))).unwrap_or_default();
        let topic = if topic.is_empty() { "(no topic)".into() } else { visible(topic) };
        [
            topic,
            tally.messages.to_string(),
            tally.bytes.to_string(),
            first,
            last,
            tally.gaps.to_string(),
            tally.lost(),
        ]
    };
    write_table(
        out,
        ["TOPIC", "MESSAGES", "BYTES", "FIRST", "LAST", "GAPS", "LOST"],
        topics.iter().map(row),
    )?;
    write!(out, "\n{} in {}", counted(all.messages, "message"), counted(files, "file"))?;
    if let Some((first, last)) = all.times {
        write!(out, ", from {} to {}", show(first), show(last))?;
    }
    if all.gaps == 0 {
        return writeln!(out, ", with no gap");
    }
    writeln!(out, ", with {}:", counted(all.gaps, "gap"))?;
    gaps.iter().try_for_each(|gap| writeln!(out, "{}  {gap}", show(gap.log_time())))?;
    match all.gaps - gaps.len() as u64 {
        0 => Ok(()),
        more => writeln!(out, "and {more} more, which --json lists"),
    }
}
