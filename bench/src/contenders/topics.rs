//! What a library implements to run the rows in which each message has a topic's name.

use std::fmt;

use anyhow::{Result, bail};
use fanwire_workload::Message;

use super::Contender;
use crate::job::Job;
use crate::workload::{Link, Workload};

/// A library that can publish by topic and subscribe by prefix.
pub trait TopicContender: Contender {
    /// Its sending end.
    type TopicPublisher: PublishTopics;
    /// Its receiving end.
    type TopicSubscriber: SubscribeTopics;

    /// Whether it can run `workload`, which has named topics.
    fn supports_topics(workload: Workload) -> bool;

    /// Opens a publisher of `topics`, which are in the order of their indexes.
    fn topic_publisher(&self, job: &Job, topics: &[&str]) -> Result<Self::TopicPublisher>;

    /// Opens a subscriber of the topics that start with `prefix`.
    fn topic_subscriber(&self, job: &Job, prefix: &str) -> Result<Self::TopicSubscriber>;

    /// Opens a subscriber with a subscription for each of `topics`.
    fn named_subscriber(&self, _job: &Job, _topics: &[&str]) -> Result<Self::TopicSubscriber> {
        bail!("{} is not measured with named subscriptions", Self::NAME)
    }
}

/// The sending role.
pub trait PublishTopics {
    /// Returns once the subscribers would get all that they want.
    fn wait_for(&mut self, wanted: &Wanted<'_>) -> Result<()>;

    /// Sends one message, which the caller may overwrite afterwards.
    fn publish(&mut self, message: Message<'_>) -> Result<()>;
}

/// The receiving role.
pub trait SubscribeTopics {
    /// Waits for one message and shows its topic and value to `read`. A reported loss is a [`Gap`].
    fn recv_topic<T>(&mut self, read: impl FnOnce(&[u8], &[u8]) -> T) -> Result<T>;
}

/// The subscriptions that a publisher waits for.
pub struct Wanted<'a> {
    /// All the publisher's topics.
    pub published: &'a [&'a str],
    /// The distinct prefixes that have subscribers.
    pub prefixes: &'a [&'a str],
    /// How many subscribers each prefix has.
    pub subscribers_each: usize,
}

/// The error for a loss that a library has reported. Receiving can go on after it.
#[derive(Debug)]
pub struct Gap(pub String);

impl Wanted<'_> {
    /// The topics that have subscribers.
    pub fn topics(&self) -> impl Iterator<Item = &str> {
        let is_wanted = |topic: &&str| self.prefixes.iter().any(|prefix| topic.starts_with(prefix));
        self.published.iter().copied().filter(is_wanted)
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "gap reported: {}", self.0)
    }
}

/// The high-water mark of a ZeroMQ peer under the robot's traffic.
///
/// On a link that is too narrow, a long queue saves no message and delays them all. Sixteen messages
/// are two frames and the telemetry between them.
pub fn robot_mark(workload: Workload) -> u16 {
    if workload.link == Link::Open { 1000 } else { 16 }
}
