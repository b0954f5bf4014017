//! Fanwire's `Node`, with its default options apart from blocking on overflow where the row is lossless.
//!
//! In the rows with no named topics, an endpoint serves as the topic.

use std::time::Duration;

use anyhow::{Result, bail};
use fanwire::{
    Delivery, Endpoint, Node, NodeOptions, Overflow, Receiver, TopicFilter, TopicOptions,
};
use fanwire_node::inner;
use fanwire_workload::Message;

use super::topics::{Gap, PublishTopics, SubscribeTopics, TopicContender, Wanted};
use super::{Contender, Publish, Side, Subscribe};
use crate::job::{Job, TIMEOUT};
use crate::workload::{Pattern, Transport, Workload};

pub struct Topic(Node, String);

impl Contender for Node {
    const NAME: &str = "node";
    const SIDE: Side = Side::Reference;
    type Publisher = Topic;
    type Subscriber = Receiver;

    fn supports(workload: Workload) -> bool {
        matches!(workload.transport, Transport::Tcp | Transport::Shm)
            && (workload.size == 64 || workload.has_frames())
            && (workload.sockets, workload.borrows) == (1, false)
            && matches!(workload.pattern, Pattern::Stream | Pattern::RoundTrip)
    }

    fn new(workload: Workload) -> Result<Self> {
        let options = with_policy(NodeOptions::new("bench")?, workload)?;
        let options = options.spin(if workload.spins { Duration::MAX } else { Duration::ZERO });
        Ok(Self::with_options(match workload.transport {
            Transport::Shm => options,
            _ => inner::without_shared_memory(options),
        })?)
    }

    fn publisher(&self, endpoint: &str) -> Result<Topic> {
        self.register_pub(endpoint)?;
        Ok(Topic(self.clone(), endpoint.into()))
    }

    fn subscriber(&self, endpoint: &str, _: &[&str]) -> Result<Receiver> {
        Ok(self.receiver(endpoint)?)
    }
}

impl TopicContender for Node {
    type TopicPublisher = Self;
    type TopicSubscriber = Receiver;

    fn supports_topics(workload: Workload) -> bool {
        !workload.brokered
    }

    fn topic_publisher(&self, job: &Job, topics: &[&str]) -> Result<Self> {
        // Subscribers learn the group's endpoint, so it must not name the publisher's interface.
        let endpoint: Endpoint = job.outbound.parse()?;
        let options = match endpoint.socket_addr() {
            Some(group) if endpoint.is_multicast() => {
                TopicOptions::new().group(format!("epgm://{group}"))?
            }
            _ => TopicOptions::new(),
        };
        for topic in topics {
            self.register_pub_with(topic, options.clone())?;
        }
        Ok(self.clone())
    }

    fn topic_subscriber(&self, _: &Job, prefix: &str) -> Result<Receiver> {
        Ok(self.receiver(TopicFilter::prefix(prefix))?)
    }

    fn named_subscriber(&self, _: &Job, topics: &[&str]) -> Result<Receiver> {
        topics.iter().try_for_each(|&topic| self.register_sub(topic))?;
        Ok(self.default_receiver()?)
    }
}

/// Makes a node block on overflow, unless the row is to run with the defaults.
pub fn with_policy(options: NodeOptions, workload: Workload) -> Result<NodeOptions> {
    Ok(if workload.blocks() { options.overflow(Overflow::Block)? } else { options })
}

impl Publish for Topic {
    fn wait_for_subscribers(&mut self, count: usize, _: &[&str]) -> Result<()> {
        Ok(self.0.wait_for_subscribers(&self.1, count, TIMEOUT)?)
    }

    #[inline]
    fn send(&mut self, message: &[u8]) -> Result<()> {
        Ok(self.0.publish(&self.1, message)?)
    }
}

impl Subscribe for Receiver {
    #[inline(always)]
    fn recv<T>(&mut self, read: impl FnOnce(&[u8]) -> T) -> Result<T> {
        match Receiver::recv(self)? {
            Delivery::Message(message) => Ok(read(message.value())),
            Delivery::Gap(gap) => bail!("gap reported: {gap}"),
        }
    }
}

impl PublishTopics for Node {
    fn wait_for(&mut self, wanted: &Wanted<'_>) -> Result<()> {
        for topic in wanted.topics() {
            self.wait_for_subscribers(topic, wanted.subscribers_each, TIMEOUT)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn publish(&mut self, message: Message<'_>) -> Result<()> {
        Ok(Self::publish(self, message.topic, message.value)?)
    }
}

impl SubscribeTopics for Receiver {
    #[inline(always)]
    fn recv_topic<T>(&mut self, read: impl FnOnce(&[u8], &[u8]) -> T) -> Result<T> {
        match Receiver::recv(self)? {
            Delivery::Message(message) => Ok(read(message.topic().as_bytes(), message.value())),
            Delivery::Gap(gap) => bail!(Gap(gap.to_string())),
        }
    }
}
