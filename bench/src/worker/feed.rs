//! Throughput on many topics.

use std::process;
use std::time::Instant;

use anyhow::{Result, ensure};
use fanwire_workload::{Checker, Source};

use super::session::{Session, ready, report};
use super::stream::{measure, repeat, sample};
use crate::contenders::topical::{PublishTopics, SubscribeTopics, Topical, Wanted};
use crate::job::PATIENCE;
use crate::metric::{Measurements, Metric};
use crate::usage;
use crate::workload::Topics;

/// While it waits for every topic, a subscriber looks for silent ones after this many messages.
const BETWEEN_LOOKS: usize = 1024;

/// Sends the feed as fast as it is taken.
pub fn publish<C: Topical>(session: &Session<C>, topics: Topics) -> Result<()> {
    let workload = session.job.workload;
    let (feed, subscribers) = (topics.feed(workload.size)?, workload.subscribers as u32);
    let mut source = Source::new(&feed);
    let prefixes = Vec::from_iter((0..subscribers.min(topics.shares)).map(|n| feed.prefix(n)));
    let mut publisher = open(
        session,
        &Wanted {
            published: &Vec::from_iter(source.names().iter()),
            prefixes: &Vec::from_iter(prefixes.iter().map(String::as_str)),
            subscribers_each: workload.subscribers / prefixes.len(),
        },
    )?;
    let deliveries_each: f64 = (0..subscribers).map(|subscriber| feed.portion(subscriber)).sum();
    let send = || {
        publisher.publish(source.message())?;
        source.advance();
        Ok(1)
    };
    measure(session.job, send, |_, cpu| {
        Ok(Measurements::from([
            (Metric::CpuEach, cpu / deliveries_each),
            (Metric::PublisherMemory, usage::peak_memory_mib(process::id())?),
        ]))
    })
}

/// Opens a publisher, lets the next worker start, and waits for every subscription.
pub fn open<C: Topical>(session: &Session<C>, wanted: &Wanted<'_>) -> Result<C::TopicPublisher> {
    let mut publisher = session.library.topic_publisher(session.job, wanted.published)?;
    ready();
    publisher.wait_for(wanted)?;
    Ok(publisher)
}

/// Receives and checks its share, and reports the rate of the whole feed that this amounts to.
pub fn subscribe<C: Topical>(session: &Session<C>, topics: Topics) -> Result<()> {
    let job = session.job;
    let feed = topics.feed(job.workload.size)?;
    let (portion, subscribers) = (feed.portion(job.subscriber), job.workload.subscribers as f64);
    let mut reader = Reader {
        subscriber: session.library.topic_subscriber(job, &feed.prefix(job.subscriber))?,
        checker: Checker::new(&feed, job.subscriber),
    };
    ready();
    // A topic's first message may cost more than the others, so those come before the warm-up.
    reader.hear_every_topic()?;
    let [group_before, all_before] = usage::received_bytes()?;
    let mut figures = sample(job, &mut || reader.recv(), |received_per_second, cpu| {
        Ok(Measurements::from([
            (Metric::Rate, received_per_second / portion / 1e6),
            (Metric::CpuEach, cpu / subscribers),
            (Metric::SubscriberMemory, usage::peak_memory_mib(process::id())?),
        ]))
    })?;
    if job.workload.is_multicast() {
        let [group, all] = usage::received_bytes()?;
        figures.insert(Metric::GroupShare, 100.0 * (group - group_before) / (all - all_before));
    }
    // A loss shows only at its topic's next message.
    reader.hear_every_topic()?;
    report(figures)?;
    repeat(job, PATIENCE, &mut || reader.recv()).map(drop)
}

/// A subscriber whose every message is checked.
struct Reader<S> {
    subscriber: S,
    checker: Checker,
}

impl<S: SubscribeTopics> Reader<S> {
    /// Receives one message, and returns that count.
    #[inline(always)]
    fn recv(&mut self) -> Result<usize> {
        self.subscriber.recv_topic(|topic, value| self.checker.check(topic, value))??;
        Ok(1)
    }

    /// Receives until each wanted topic has had one more message.
    fn hear_every_topic(&mut self) -> Result<()> {
        self.checker.forget_activity();
        self.recv()?;
        let start = Instant::now();
        while let Some(topic) = self.checker.silent_topic() {
            // The runner must still be listening when this fails.
            ensure!(start.elapsed() < PATIENCE / 2, "nothing comes on {topic}");
            for _ in 0..BETWEEN_LOOKS {
                self.recv()?;
            }
        }
        Ok(())
    }
}
