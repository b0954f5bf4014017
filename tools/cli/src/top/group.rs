//! A multicast group, from what is heard on it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use fanwire::{Endpoint, SharedKey};
use fanwire_doctor::{Listener, Source, Tsi};

use super::Subject;
use super::sheet::{Cell, Row, Table, Trend};
use crate::failure::Outcome;

/// A source that has been silent for this long is left out. An idle libzmq is heard every 30 s.
const GONE: Duration = Duration::from_secs(40);
/// A source that has ended is left out sooner. It is still heard while it waits for a subscriber.
const ENDED: Duration = Duration::from_secs(2);
/// A subscriber is slow once it is behind by what is sent in so many seconds.
const LAG: f64 = 0.25;

const SOURCES: &[(&str, &str)] = &[
    ("SOURCES", "source"),
    ("MSG/s", "messages_per_second"),
    ("B/s", "bytes_per_second"),
    ("SUBS", "subscribers"),
    ("QUEUE", "queued"),
    ("DROPS", "dropped"),
    ("MISSED", "missed_packets"),
    ("REPAIRS", "repairs"),
];
const TOPICS: &[(&str, &str)] =
    &[("TOPICS", "topic"), ("MSG/s", "messages_per_second"), ("TOTAL", "messages")];

pub(super) struct Group {
    listener: Listener,
    start: Instant,
    sources: HashMap<(IpAddr, Tsi), Trends>,
    topics: HashMap<Vec<u8>, Trend>,
    told: HashSet<String>,
}

#[derive(Default)]
struct Trends {
    messages: Trend,
    bytes: Trend,
    drops: Trend,
    /// The losses of the source's slowest subscriber.
    lost: Trend,
}

impl Group {
    pub(super) fn open(group: &Endpoint, key: Option<SharedKey>) -> Outcome<Self> {
        Ok(Self {
            listener: Listener::open(group, key)?,
            start: Instant::now(),
            sources: HashMap::new(),
            topics: HashMap::new(),
            told: HashSet::new(),
        })
    }
}

impl Subject for Group {
    fn wait(&mut self, time: Duration) -> Outcome {
        Ok(self.listener.listen(time)?)
    }

    fn tables(&mut self) -> Outcome<Vec<Table>> {
        let time = self.start.elapsed();
        let mut before = std::mem::take(&mut self.sources);
        let mut rows = Vec::new();
        let mut slow = Vec::new();
        for source in self.listener.sources().filter(|source| {
            source.last_heard.elapsed() < if source.finished { ENDED } else { GONE }
        }) {
            let key = (source.address, source.identity);
            let trends = self.sources.entry(key).or_insert(before.remove(&key).unwrap_or_default());
            trends.add(time, source);
            rows.push(trends.row(source));
            slow.extend(trends.slowest(source));
        }
        let topics = topics(&mut self.topics, &self.listener, time);
        Ok(vec![
            Table { columns: super::SLOW, rows: slow },
            Table { columns: SOURCES, rows },
            Table { columns: TOPICS, rows: topics },
        ])
    }

    fn warnings(&mut self) -> Vec<String> {
        let refusals = self.listener.refusals().iter();
        let refusals = refusals.map(|refusal| {
            format!("packets from {} cannot be read: {}", refusal.address, refusal.why)
        });
        let overrun = (self.listener.overruns() > 0)
            .then(|| "top does not keep up, so it misses packets that others may get".into());
        refusals.chain(overrun).filter(|text| self.told.insert(text.clone())).collect()
    }
}

impl Trends {
    fn add(&mut self, time: Duration, source: &Source) {
        self.messages.add(time, source.messages);
        self.bytes.add(time, source.bytes);
        if let Some(health) = source.health {
            self.drops.add(time, health.dropped.saturating_add(health.lost));
            self.lost.add(time, health.slowest.map_or(0, |slowest| slowest.lost));
        }
    }

    fn row(&self, source: &Source) -> Row {
        let cells = vec![
            format!("{}{}", source.address, if source.fanwire { "" } else { " libzmq" }).into(),
            (&self.messages).into(),
            (&self.bytes).into(),
            Cell::Count(source.members.map(u64::from)),
            Cell::Count(source.health.map(|health| health.queued)),
            Cell::Count(source.health.map(|health| health.dropped.saturating_add(health.lost))),
            source.missed.into(),
            source.repairs.into(),
        ];
        Row { cells, is_troubled: self.drops.is_growing(), id: None }
    }

    fn slowest(&self, source: &Source) -> Option<Row> {
        let slowest = source.health?.slowest?;
        let lags = slowest.lag as f64 > (LAG * self.messages.rate()?).max(1.0);
        (lags || self.lost.is_growing()).then(|| {
            super::slow(
                slowest.address.to_string(),
                format!("behind {}", source.address),
                Some(slowest.lag),
                Some(slowest.lost),
            )
        })
    }
}

fn topics(trends: &mut HashMap<Vec<u8>, Trend>, listener: &Listener, time: Duration) -> Vec<Row> {
    let mut counts = BTreeMap::<&[u8], u64>::new();
    for topic in listener.sources().flat_map(Source::topics) {
        *counts.entry(topic.name).or_default() += topic.messages;
    }
    let mut before = std::mem::take(trends);
    let rows = counts.into_iter().map(|(name, count)| {
        let trend = trends.entry(name.into()).or_insert(before.remove(name).unwrap_or_default());
        trend.add(time, count);
        let cells =
            vec![String::from_utf8_lossy(name).into_owned().into(), (&*trend).into(), count.into()];
        Row { cells, is_troubled: false, id: None }
    });
    rows.collect()
}
