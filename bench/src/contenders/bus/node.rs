//! Fanwire's nodes, with their default options apart from blocking on overflow.

use std::collections::VecDeque;
use std::thread;

use anyhow::{Context, Result};
use fanwire::{
    Node, NodeOptions, Overflow, PendingReply, Receiver, ReceiverOptions, RequestOptions,
};
use fanwire_node::inner;

use super::{Bus, GROUP, TOPIC};
use crate::contenders::broker::{Brokered, ENDPOINT};
use crate::contenders::{Contender, Subscribe};
use crate::job::{Job, Role, TIMEOUT};
use crate::workload::{Pattern, Service};

/// Nodes as they meet on one host, in shared memory.
pub const NAME: &str = "bus";
/// The same on TCP, as between hosts.
pub const TCP: &str = "bus-tcp";
/// The same at a broker.
pub const BROKERED: &str = "bus-broker";

pub struct NodeBus<const IS_BROKERED: bool> {
    node: Node,
    options: RequestOptions,
    pending: VecDeque<PendingReply>,
    worker: Option<Receiver>,
}

impl<const IS_BROKERED: bool> Bus for NodeBus<IS_BROKERED> {
    const HAS_RELAY: bool = IS_BROKERED;

    fn relay(job: &Job) -> Result<()> {
        Brokered::new(job.workload)?.proxy("", ENDPOINT)
    }

    fn open(job: &Job) -> Result<Self> {
        let options = NodeOptions::new("bench")?.overflow(Overflow::Block)?;
        let node = Node::with_options(match job.contender.as_str() {
            BROKERED => options.broker(ENDPOINT)?,
            TCP => inner::without_shared_memory(options),
            _ => options,
        })?;
        let mut worker = None;
        match (job.role, job.workload.pattern == Pattern::Bus(Service::Workers)) {
            (Role::Publisher, true) => {
                node.register_pub(TOPIC)?;
                node.wait_for_subscribers(TOPIC, job.workload.subscribers, TIMEOUT)?;
            }
            (_, true) => {
                worker =
                    Some(node.receiver_with(TOPIC, ReceiverOptions::new().worker_group(GROUP)?)?);
            }
            (Role::Publisher, false) => drop(node.wait_for_servers(TOPIC, 1, TIMEOUT)?),
            (_, false) => node.serve(TOPIC, |request| Ok(request.value().to_vec()))?,
        }
        Ok(Self { node, options: RequestOptions::new(TIMEOUT), pending: VecDeque::new(), worker })
    }

    fn echo(self) -> Result<()> {
        loop {
            thread::park();
        }
    }

    #[inline]
    fn start_request(&mut self, value: &[u8]) -> Result<()> {
        self.pending.push_back(self.node.start_request(TOPIC, value, &self.options)?);
        Ok(())
    }

    #[inline]
    fn finish_request<T>(&mut self, read: impl FnOnce(&[u8]) -> T) -> Result<T> {
        Ok(read(self.pending.pop_front().context("no request is under way")?.wait()?.value()))
    }

    #[inline]
    fn publish(&mut self, value: &[u8]) -> Result<()> {
        Ok(self.node.publish(TOPIC, value)?)
    }

    #[inline]
    fn next_job<T>(&mut self, read: impl FnOnce(&[u8]) -> T) -> Result<T> {
        Subscribe::recv(self.worker.as_mut().context("this is no worker")?, read)
    }
}
