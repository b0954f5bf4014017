//! Fanwire's `Node` and its broker, with default options apart from blocking on overflow.

use std::sync::OnceLock;
use std::time::Duration;

use anyhow::Result;
use fanwire::{Node, NodeOptions, Overflow, Receiver};
use fanwire_broker::{Broker, BrokerOptions};

use super::node::Topic;
use super::{Contender, Side};
use crate::workload::Workload;

/// Its name, and that of the same nodes with no broker between them.
pub const NAME: &str = "broker";
pub const DIRECT: &str = Node::NAME;
/// Where a run's one broker listens.
pub const ENDPOINT: &str = "tcp://127.0.0.1:7500";

/// The process of the broker itself has no node.
pub struct Brokered(OnceLock<Node>);

impl Brokered {
    fn node(&self) -> Result<&Node> {
        if let Some(node) = self.0.get() {
            return Ok(node);
        }
        let node = Node::with_options(
            NodeOptions::unnamed().broker(ENDPOINT)?.overflow(Overflow::Block)?,
        )?;
        Ok(self.0.get_or_init(|| node))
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

    fn new(_: Workload) -> Result<Self> {
        Ok(Self(OnceLock::new()))
    }

    fn publisher(&self, endpoint: &str) -> Result<Topic> {
        self.node()?.publisher(endpoint)
    }

    fn subscriber(&self, endpoint: &str, prefixes: &[&str]) -> Result<Receiver> {
        self.node()?.subscriber(endpoint, prefixes)
    }

    fn proxy(&self, _: &str, outbound: &str) -> Result<()> {
        let mut broker = Broker::new(&BrokerOptions::default())?;
        broker.bind(&outbound.parse()?)?;
        loop {
            broker.run_for(Duration::from_millis(100), &mut drop)?;
        }
    }
}
