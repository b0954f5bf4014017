//! Fanwire's `Node` and its broker, with default options apart from blocking on overflow where the row is lossless.

use std::sync::OnceLock;
use std::time::Duration;

use anyhow::Result;
use fanwire::{Node, NodeOptions, Receiver};
use fanwire_broker::{Broker, BrokerOptions};

use super::node::{Topic, with_policy};
use super::topics::TopicContender;
use super::{Contender, Side};
use crate::job::Job;
use crate::workload::Workload;

/// This contender's name.
pub const NAME: &str = "broker";
/// The name of the contender that has the same nodes with no broker between them.
pub const DIRECT: &str = Node::NAME;
/// Where a run's one broker listens, in the rows with no named topics.
pub const ENDPOINT: &str = "tcp://127.0.0.1:7500";

/// The node is created on first use, because the broker's own process needs none.
pub struct Brokered {
    node: OnceLock<Node>,
    workload: Workload,
}

impl Brokered {
    fn node(&self, broker: &str) -> Result<&Node> {
        if let Some(node) = self.node.get() {
            return Ok(node);
        }
        let node = Node::with_options(with_policy(
            NodeOptions::unnamed().broker(broker)?,
            self.workload,
        )?)?;
        Ok(self.node.get_or_init(|| node))
    }
}

impl Contender for Brokered {
    const NAME: &str = NAME;
    const SIDE: Side = Side::Reference;
    type Publisher = Topic;
    type Subscriber = Receiver;

    fn supports(workload: Workload) -> bool {
        workload.brokered
    }

    fn new(workload: Workload) -> Result<Self> {
        Ok(Self { node: OnceLock::new(), workload })
    }

    fn publisher(&self, endpoint: &str) -> Result<Topic> {
        self.node(ENDPOINT)?.publisher(endpoint)
    }

    fn subscriber(&self, endpoint: &str, prefixes: &[&str]) -> Result<Receiver> {
        self.node(ENDPOINT)?.subscriber(endpoint, prefixes)
    }

    fn proxy(&self, _: &str, outbound: &str) -> Result<()> {
        let mut broker = Broker::new(&BrokerOptions::default())?;
        broker.bind(&outbound.parse()?)?;
        loop {
            broker.run_for(Duration::from_millis(100), &mut drop)?;
        }
    }
}

impl TopicContender for Brokered {
    type TopicPublisher = Node;
    type TopicSubscriber = Receiver;

    fn supports_topics(workload: Workload) -> bool {
        workload.brokered
    }

    fn topic_publisher(&self, job: &Job, topics: &[&str]) -> Result<Node> {
        self.node(&job.inbound)?.topic_publisher(job, topics)
    }

    fn topic_subscriber(&self, job: &Job, prefix: &str) -> Result<Receiver> {
        self.node(&job.inbound)?.topic_subscriber(job, prefix)
    }
}
