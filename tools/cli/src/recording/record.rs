//! `fanwire record`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use clap::{Args, ValueEnum};
use fanwire::{NodeOptions, Subscriber, TopicFilter};
use fanwire_core::throttle::Throttle;
use fanwire_doctor::counted;
use fanwire_node::inner;
use fanwire_recording::record::{Compression, Notice, RecordOptions, Recorder, Totals};
use signal_hook::consts::SIGXFSZ;

use crate::attachment::Attachment;
use crate::cluster::needs_cluster;
use crate::failure::{Failure, Outcome};
use crate::matching::Matching;
use crate::settings::GroupUse;
use crate::stop::Stop;
use crate::{notices, units};

/// A recorder that has been told to stop has this long to get its last file onto the disk.
const GRACE: Duration = Duration::from_secs(60);

#[derive(Debug, Args)]
#[command(
    after_help = "Examples:\n  fanwire record --cluster fleet --out day --retain-time 7d\n  fanwire record --connect tcp://feed:5555 --topic px. --out feed\n\nExit status: 1 if the recording has gaps."
)]
pub(crate) struct Record {
    /// The folder for the MCAP files. A recorder that has written there before goes on where it was
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Only messages that start with this; repeatable [default: all]
    #[arg(long, value_name = "PREFIX")]
    topic: Vec<OsString>,
    #[command(flatten)]
    matching: Matching,
    /// End after N messages
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Begin a new file at this size [default: 256MiB]
    #[arg(long, value_name = "SIZE", value_parser = size_from(16 << 10), help_heading = "Files")]
    rotate_bytes: Option<u64>,
    /// Begin a new file after this time [default: 1h]
    #[arg(long, value_name = "D", value_parser = duration_from(100), help_heading = "Files")]
    rotate_time: Option<Duration>,
    /// Delete the oldest files to stay within this size [default: never]
    #[arg(long, value_name = "SIZE", value_parser = size_from(64 << 10), help_heading = "Files")]
    retain_bytes: Option<u64>,
    /// Delete a file once its newest message is this old [default: never]
    #[arg(long, value_name = "D", value_parser = duration_from(400), help_heading = "Files")]
    retain_time: Option<Duration>,
    /// How the files are compressed
    #[arg(long, default_value = "none", ignore_case = true, help_heading = "Files")]
    compression: Codec,
    /// Force what has been written to the disk this often [default: 1s]
    #[arg(long, value_name = "D", value_parser = duration_from(100), help_heading = "Files")]
    sync: Option<Duration>,
    #[command(flatten)]
    pub(crate) at: Attachment,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Codec {
    /// Not at all
    None,
    /// Quickly
    Lz4,
    /// To smaller files
    Zstd,
}

impl Record {
    pub(crate) fn run(self, stop: &Stop) -> Outcome {
        stop.set_grace(GRACE, 1);
        // A write past the limit on a file's size is then an error like that of a full disk, and does not kill.
        signal_hook::flag::register(SIGXFSZ, Arc::default())?;
        self.at.multicast.warn_of_other_end(GroupUse { sends: false, receives: true });
        let Totals { messages, gaps } = match self.at.node_options()? {
            Some(options) => self.as_node(options, stop)?,
            None => self.as_socket(stop)?,
        };
        let messages = counted(messages, "message");
        match gaps {
            0 => inform!("recorded {messages}"),
            _ => {
                let gaps = counted(gaps, "gap");
                return Err(Failure::Runtime(format!(
                    "recorded {messages}, and the recording has {gaps}, which fanwire inspect lists"
                )));
            }
        }
        Ok(())
    }

    fn as_node(&self, options: NodeOptions, stop: &Stop) -> Outcome<Totals> {
        let filter = |topic| self.matching.node_filter(topic);
        let filters = self.topics().map(filter).collect::<Outcome<Vec<TopicFilter>>>()?;
        let mut recorder = Recorder::open(&self.out, filters, self.options())?;
        let node = recorder.join(options)?;
        let exporter = self.at.monitoring.export()?;
        exporter.add_node("record", node.clone());
        let events = notices::watch_node(inner::passive_monitor(&node)?, self.at.tuning.verbose)?;
        let totals = self.record(recorder, stop);
        let _ = events.join();
        totals
    }

    fn as_socket(&self, stop: &Stop) -> Outcome<Totals> {
        needs_cluster(self.matching.flags())?;
        let mut subscriber =
            Subscriber::with_options(self.at.tuning.with_overflow(self.at.socket_options()?))?;
        let exporter = self.at.monitoring.export()?;
        exporter.add_socket("record", subscriber.monitor()?);
        notices::watch(subscriber.monitor()?, self.at.tuning.verbose)?;
        let mut recorder = Recorder::open(&self.out, Vec::new(), self.options())?;
        self.topics().try_for_each(|prefix| subscriber.subscribe(prefix.as_bytes()))?;
        self.at.place().attach(
            |endpoint| subscriber.bind(endpoint),
            |endpoint| subscriber.connect(endpoint),
        )?;
        recorder.attach(subscriber);
        self.record(recorder, stop)
    }

    fn record(&self, recorder: Recorder, stop: &Stop) -> Outcome<Totals> {
        let (mut throttle, mut has_begun) = (Throttle::default(), false);
        let log = |notice: Notice| match notice {
            Notice::Began(_) if !std::mem::replace(&mut has_begun, true) => inform!("{notice}"),
            Notice::Began(_) | Notice::Deleted(_) if !self.at.tuning.verbose => {}
            Notice::Began(_) | Notice::Deleted(_) | Notice::Mended(..) => inform!("{notice}"),
            _ => {
                if let Some(remark) = throttle.pass(std::mem::discriminant(&notice), Instant::now())
                {
                    notice!("{notice}{remark}");
                }
            }
        };
        Ok(recorder.run(self.count, || stop.is_requested(), log)?)
    }

    fn topics(&self) -> impl Iterator<Item = &OsStr> {
        self.topic
            .iter()
            .map(OsString::as_os_str)
            .chain(self.topic.is_empty().then_some(OsStr::new("")))
    }

    fn options(&self) -> RecordOptions {
        let default = RecordOptions::default();
        RecordOptions {
            rotate_bytes: self.rotate_bytes.unwrap_or(default.rotate_bytes),
            rotate_time: self.rotate_time.unwrap_or(default.rotate_time),
            retain_bytes: self.retain_bytes,
            retain_time: self.retain_time,
            compression: match self.compression {
                Codec::None => Compression::None,
                Codec::Lz4 => Compression::Lz4,
                Codec::Zstd => Compression::Zstd,
            },
            sync_period: self.sync.unwrap_or(default.sync_period),
        }
    }
}

fn size_from(least: usize) -> impl Fn(&str) -> Result<u64, String> + Clone {
    move |text| match units::size(text)? {
        size if size < least => Err(format!("expected at least {}KiB", least >> 10)),
        size => Ok(size as u64),
    }
}

fn duration_from(milliseconds: u64) -> impl Fn(&str) -> Result<Duration, String> + Clone {
    move |text| match units::duration(text)? {
        time if time < Duration::from_millis(milliseconds) => {
            Err(format!("expected at least {milliseconds}ms"))
        }
        time => Ok(time),
    }
}
