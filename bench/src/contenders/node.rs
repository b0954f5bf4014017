//! Fanwire's `Node`, with its default options apart from blocking on overflow. An endpoint serves as a topic.

use anyhow::{Result, bail};
use fanwire::{Delivery, Node, NodeOptions, Overflow, Receiver};
use fanwire_node::backstage;

use super::{Contender, Publish, Side, Subscribe};
use crate::job::PATIENCE;
use crate::workload::{Pattern, Transport, Workload};

pub struct Topic(Node, String);

impl Contender for Node {
    const NAME: &str = "node";
    const SIDE: Side = Side::Reference;
    type Publisher = Topic;
    type Subscriber = Receiver;

    fn supports(workload: Workload) -> bool {
        matches!(workload.transport, Transport::Tcp | Transport::Shm)
            && (workload.size, workload.spins, workload.sockets) == (64, false, 1)
            && matches!(workload.pattern, Pattern::Stream | Pattern::RoundTrip)
    }

    fn new(workload: Workload) -> Result<Self> {
        let options = NodeOptions::new("bench")?.overflow(Overflow::Block)?;
        Ok(Self::with_options(match workload.transport {
            Transport::Shm => options,
            _ => backstage::without_shared_memory(options),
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

impl Publish for Topic {
    fn wait_for_subscribers(&mut self, count: usize, _: &[&str]) -> Result<()> {
        Ok(self.0.wait_for_subscribers(&self.1, count, PATIENCE)?)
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
