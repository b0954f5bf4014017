//! The rows of recordings. The recorder is the real command, and its publishers and subscribers are in this process.

#[cfg(feature = "nats")]
mod nats;
mod recorder;

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use fanwire::{Delivery, Node, NodeOptions, Overflow, Position, Recorded, Recording, TopicFilter};
use fanwire_workload::{Checker, Feed, Samples, Source, Stamp, clock};
use rustix::fs::{Advice, fadvise};

use crate::contenders::{Entry, Side};
use crate::job::TIMEOUT;
use crate::metric::{Measurements, Metric};
use crate::workload::{Pattern, Topics, Trial, Workload};
pub use recorder::build;
use recorder::{CLUSTER, Recorder};

/// Fanwire's recorder.
pub const RECORDER: &str = "recorder";
/// Plain writes of the same bytes, followed by one sync.
pub const DISK: &str = "disk";
/// The same publisher and subscriber with no recorder.
pub const NO_RECORDER: &str = "no-recorder";

/// The bytes of values in a run that writes, and in the recording that is searched.
const WRITTEN: usize = 2_000_000_000;
const SEARCHED: usize = 5_000_000_000;
const CAUGHT_UP: usize = 2_000_000;
const STARTS: u32 = 9;
const PACE: Duration = Duration::from_micros(100);

/// Makes a contender of these rows. It has no worker.
pub const fn entry(name: &'static str, side: Side, supports: fn(Workload) -> bool) -> Entry {
    Entry {
        name,
        side,
        is_program: false,
        supports,
        vary: |workload| workload,
        work: |_| bail!("the runner does this itself"),
    }
}

/// Carries out one run.
pub fn run(contender: &str, workload: Workload, duration: Duration) -> Result<Measurements> {
    let Pattern::Recording(trial) = workload.pattern else { bail!("this row has no recording") };
    let folder = tempfile::tempdir_in(concat!(env!("CARGO_MANIFEST_DIR"), "/target"))?;
    let market = Topics { is_zipf: true, size_spread: 130, ..Topics::in_turn(2000) };
    let feed =
        if workload.has_frames() { Topics::in_turn(1) } else { market }.feed(workload.size)?;
    let (folder, size) = (folder.path(), workload.size);
    match (trial, contender) {
        (Trial::Write, DISK) => write_plainly(folder),
        (Trial::Write, _) => record(folder, &feed, size),
        #[cfg(feature = "nats")]
        (Trial::CatchUp, "nats") => nats::catch_up(folder, &feed, CAUGHT_UP),
        (Trial::CatchUp, _) => catch_up(folder, &feed),
        (Trial::Start, _) => start_at_times(folder, &feed, SEARCHED / size),
        (Trial::Latency, _) => {
            time_live_subscriber((contender == RECORDER).then_some(folder), &feed, size, duration)
        }
    }
}

fn write_plainly(folder: &Path) -> Result<Measurements> {
    let (mut file, block, start) =
        (File::create(folder.join("plain"))?, vec![1; 4_000_000], Instant::now());
    (0..WRITTEN / block.len()).try_for_each(|_| file.write_all(&block))?;
    file.sync_data()?;
    Ok([(Metric::Bandwidth, gigabits(WRITTEN, start.elapsed()))].into())
}

fn record(folder: &Path, feed: &Feed, size: usize) -> Result<Measurements> {
    let (recorder, count) = (Recorder::start(folder)?, WRITTEN / size);
    let start = publish(feed, count)?;
    let memory = recorder.peak_memory()?;
    recorder.stop()?;
    let time = start.elapsed();
    let (mut checker, mut read) = (Checker::new(feed, 0), 0);
    for entry in Recording::open(folder)? {
        let Recorded::Message(message) = entry? else { bail!("the recording has a gap") };
        checker.check(message.topic().as_bytes(), message.value())?;
        read += 1;
    }
    ensure!(read == count, "{read} of {count} messages were recorded");
    let rate = count as f64 / time.as_secs_f64() / 1e6;
    Ok([
        (Metric::Rate, rate),
        (Metric::Bandwidth, gigabits(WRITTEN, time)),
        (Metric::RecorderMemory, memory),
    ]
    .into())
}

/// Times a new node from its start to the last message. The publisher has gone by then.
fn catch_up(folder: &Path, feed: &Feed) -> Result<Measurements> {
    let (recorder, since) = (Recorder::start(folder)?, SystemTime::now());
    publish(feed, CAUGHT_UP)?;
    let (mut checker, start) = (Checker::new(feed, 0), Instant::now());
    let node =
        Node::with_options(fanwire_node::inner::without_shared_memory(NodeOptions::new(CLUSTER)?))?;
    let mut receiver = node.catch_up(TopicFilter::prefix("px/"), Position::since(since))?;
    for _ in 0..CAUGHT_UP {
        let message = receiver.recv_timeout(TIMEOUT)?.message().context("a gap was reported")?;
        checker.check(message.topic().as_bytes(), message.value())?;
    }
    let rate = CAUGHT_UP as f64 / start.elapsed().as_secs_f64() / 1e6;
    Ok([(Metric::Rate, rate), (Metric::RecorderMemory, recorder.peak_memory()?)].into())
}

/// Gives the slowest of several starts, for each of which the files are taken out of the page cache.
fn start_at_times(folder: &Path, feed: &Feed, count: usize) -> Result<Measurements> {
    let recorder = Recorder::start(folder)?;
    publish(feed, count)?;
    let (first, last) = Recording::open(folder)?.times().context("nothing was recorded")?;
    let evict = || -> Result<()> {
        for file in Recording::open(folder)?.files().iter().map(File::open) {
            let file = file?;
            file.sync_data()?;
            fadvise(file, 0, None, Advice::DontNeed)?;
        }
        Ok(())
    };
    let (mut caught_up, mut read) = (Duration::ZERO, Duration::ZERO);
    for step in 1..=STARTS {
        let time = first + last.duration_since(first)? * step / (STARTS + 1);
        let is_near = |found: SystemTime| {
            found + Duration::from_secs(2) > time && found < time + Duration::from_secs(2)
        };
        evict()?;
        let start = Instant::now();
        let entry = Recording::open(folder)?
            .since(time)
            .into_iter()
            .next()
            .context("nothing was read")??;
        read = read.max(start.elapsed());
        ensure!(is_near(entry.log_time()), "the reader has started at another time");

        evict()?;
        let start = Instant::now();
        let node = Node::join(CLUSTER)?;
        let delivery = node
            .catch_up(TopicFilter::prefix("px/"), Position::since(time))?
            .recv_timeout(TIMEOUT)?;
        caught_up = caught_up.max(start.elapsed());
        ensure!(
            matches!(delivery, Delivery::Message(it) if is_near(it.time())),
            "the receiver has started at another time"
        );
    }
    let [caught_up, read] = [caught_up, read].map(|time| time.as_secs_f64() * 1e3);
    Ok([
        (Metric::FirstCaughtUp, caught_up),
        (Metric::FirstRead, read),
        (Metric::RecorderMemory, recorder.peak_memory()?),
    ]
    .into())
}

/// The recorder subscribes first, so that it has no advantage from the order in which subscribers are served.
fn time_live_subscriber(
    folder: Option<&Path>,
    feed: &Feed,
    size: usize,
    duration: Duration,
) -> Result<Measurements> {
    let recorder = folder.map(Recorder::start).transpose()?;
    let publisher = publisher(feed, NodeOptions::new(CLUSTER)?, recorder.iter().count())?;
    let (names, subscriber) = (feed.names(), Node::join(CLUSTER)?);
    let mut receiver = subscriber.receiver(TopicFilter::prefix("px/"))?;
    publisher.wait_for_subscribers(
        names.iter().next().context("the feed has no topic")?,
        1 + recorder.iter().count(),
        TIMEOUT,
    )?;
    let (warm_up, mut samples) = (5000, Samples::default());
    let count = warm_up + (2 * duration).div_duration_f64(PACE) as u64;
    thread::scope(|scope| {
        scope.spawn(|| {
            let (mut value, start) = (vec![0; size], clock::now());
            for (sequence, topic) in
                (0..count).zip(Vec::from_iter(names.iter()).into_iter().cycle())
            {
                clock::sleep_until(start + PACE * sequence as u32);
                Stamp { publisher: 0, sequence, sent: clock::now() }.fill(&mut value);
                publisher.publish(topic, &value).expect("the topic is registered");
            }
        });
        for index in 0..count {
            let message =
                receiver.recv_timeout(TIMEOUT)?.message().context("a gap was reported")?;
            let now = clock::now();
            let stamp = Stamp::verify(message.value()).context("a message was altered")?;
            if index >= warm_up {
                samples.record(now - stamp.sent);
            }
        }
        anyhow::Ok(())
    })?;
    publisher.close()?;
    recorder.map(Recorder::stop).transpose()?;
    Ok([(Metric::P50, samples.quantile(0.5)), (Metric::P99, samples.quantile(0.99))].into())
}

/// Publishes a feed to the recorder with no loss, and closes. Returns when the first message was sent.
fn publish(feed: &Feed, count: usize) -> Result<Instant> {
    let node =
        publisher(feed, NodeOptions::new(CLUSTER)?.overflow(Overflow::Block)?.linger(None), 1)?;
    let (mut source, start) = (Source::new(feed), Instant::now());
    for _ in 0..count {
        let message = source.message();
        node.publish(message.topic, message.value)?;
        source.advance();
    }
    ensure!(node.close()?.unconfirmed == 0, "the recorder has not confirmed every message");
    Ok(start)
}

fn publisher(feed: &Feed, options: NodeOptions, subscribers: usize) -> Result<Node> {
    let (node, names) = (Node::with_options(options)?, feed.names());
    names.iter().try_for_each(|topic| node.register_pub(topic))?;
    names.iter().try_for_each(|topic| node.wait_for_subscribers(topic, subscribers, TIMEOUT))?;
    Ok(node)
}

fn gigabits(bytes: usize, time: Duration) -> f64 {
    8.0 * bytes as f64 / time.as_secs_f64() / 1e9
}
