//! Throughput on many topics.

use std::process;
use std::time::Instant;

use anyhow::{Result, ensure};
use fanwire_workload::{Checker, Source};

use super::context::{JobContext, ready, report};
use super::stream::{measure, repeat, sample};
use crate::contenders::topics::{PublishTopics, SubscribeTopics, TopicContender, Wanted};
use crate::job::TIMEOUT;
use crate::metric::{Measurements, Metric};
use crate::usage;
use crate::workload::Topics;

/// While a subscriber waits for every topic, it checks for silent ones after this many messages.
const MESSAGES_BETWEEN_CHECKS: usize = 1024;

/// Sends the feed as fast as it is received.
pub fn publish<C: TopicContender>(context: &JobContext<C>, topics: Topics) -> Result<()> {
    let workload = context.job.workload;
    let (feed, subscribers) = (topics.feed(workload.size)?, workload.subscribers as u32);
    let mut source = Source::new(&feed);
    let prefixes = Vec::from_iter((0..subscribers.min(topics.shares)).map(|n| feed.prefix(n)));
    let (published, prefixes) = (
        Vec::from_iter(source.names().iter()),
        Vec::from_iter(prefixes.iter().map(String::as_str)),
    );
    let mut publisher = open(
        context,
        &Wanted {
            published: &published,
            prefixes: if topics.is_named { &published } else { &prefixes },
            subscribers_each: workload.subscribers / prefixes.len(),
        },
    )?;
    let deliveries_each: f64 = (0..subscribers).map(|subscriber| feed.portion(subscriber)).sum();
    let send = || {
        publisher.publish(source.message())?;
        source.advance();
        Ok(1)
    };
    measure(context.job, send, |_, cpu| {
        Ok(Measurements::from([
            (Metric::CpuEach, cpu / deliveries_each),
            (Metric::PublisherMemory, usage::peak_memory_mib(process::id())?),
        ]))
    })
}

/// Opens a publisher, lets the next worker start, and waits for every subscription.
pub fn open<C: TopicContender>(
    context: &JobContext<C>,
    wanted: &Wanted<'_>,
) -> Result<C::TopicPublisher> {
    let mut publisher = context.library.topic_publisher(context.job, wanted.published)?;
    ready()?;
    publisher.wait_for(wanted)?;
    Ok(publisher)
}

/// Receives and checks its share, and reports the rate of the whole feed that this amounts to.
pub fn subscribe<C: TopicContender>(context: &JobContext<C>, topics: Topics) -> Result<()> {
    let job = context.job;
    let feed = topics.feed(job.workload.size)?;
    let (portion, subscribers) = (feed.portion(job.subscriber), job.workload.subscribers as f64);
    let mut reader = FeedReader {
        subscriber: match topics.is_named {
            true => context.library.named_subscriber(job, &Vec::from_iter(feed.names().iter()))?,
            false => context.library.topic_subscriber(job, &feed.prefix(job.subscriber))?,
        },
        checker: Checker::new(&feed, job.subscriber),
    };
    ready()?;
    // A topic's first message may cost more than the others, so those come before the warm-up.
    reader.wait_for_every_topic()?;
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
    reader.wait_for_every_topic()?;
    report(figures)?;
    repeat(job, TIMEOUT, &mut || reader.recv()).map(drop)
}

/// A subscriber whose every message is checked.
struct FeedReader<S> {
    subscriber: S,
    checker: Checker,
}

impl<S: SubscribeTopics> FeedReader<S> {
    /// Receives one message, and returns that count.
    #[inline(always)]
    fn recv(&mut self) -> Result<usize> {
        self.subscriber.recv_topic(|topic, value| self.checker.check(topic, value))??;
        Ok(1)
    }

    /// Receives until each wanted topic has had one more message.
    fn wait_for_every_topic(&mut self) -> Result<()> {
        self.checker.forget_activity();
        self.recv()?;
        let start = Instant::now();
        while let Some(topic) = self.checker.silent_topic() {
            // This fails at half the runner's timeout, so that the runner is still waiting and shows the error.
            ensure!(start.elapsed() < TIMEOUT / 2, "nothing comes on {topic}");
            for _ in 0..MESSAGES_BETWEEN_CHECKS {
                self.recv()?;
            }
        }
        Ok(())
    }
}
