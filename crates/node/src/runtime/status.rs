//! Status inquiries: answering those of others, and collecting the answers to our own.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Instant;

use fanwire_node_proto::NodeId;
use fanwire_node_proto::status::{BrokerStatus, MAX_AGE, NodeStatus};
use fanwire_node_proto::witness::Testimony;
use fanwire_socket::PeerId;
use fanwire_socket::inner::PeerSender;

use crate::lock;

/// An inquiry goes unanswered if so many bytes wait on its connection. Data alone never queues that much.
pub(super) const MAX_BACKLOG: usize = 8 << 20;

/// The latest answer of each node and broker that has answered.
#[derive(Debug, Default)]
pub struct Answers {
    /// The status of each member.
    pub nodes: BTreeMap<NodeId, NodeStatus>,
    /// The status of each broker, by its endpoint.
    pub brokers: BTreeMap<String, BrokerStatus>,
    /// The testimony of each broker, by its identifier.
    pub(crate) testimonies: BTreeMap<NodeId, Testimony>,
}

/// The answers that have come through brokers. It holds nothing until the node has asked.
#[derive(Debug, Default)]
pub(crate) struct AnswerStore(Mutex<Option<Answers>>);

impl AnswerStore {
    /// Returns the answers that have come since the last call.
    pub(crate) fn take(&self) -> Answers {
        std::mem::take(lock(&self.0).get_or_insert_default())
    }

    pub(super) fn expect_answers(&self) {
        lock(&self.0).get_or_insert_default();
    }

    pub(super) fn add_node(&self, node: NodeId, status: NodeStatus) {
        if let Some(answers) = &mut *lock(&self.0) {
            answers.nodes.insert(node, status);
        }
    }

    pub(super) fn add_broker(&self, endpoint: String, status: BrokerStatus) {
        if let Some(answers) = &mut *lock(&self.0) {
            answers.brokers.insert(endpoint, status);
        }
    }

    pub(super) fn add_testimony(&self, broker: NodeId, testimony: Testimony) {
        if let Some(answers) = &mut *lock(&self.0) {
            answers.testimonies.insert(broker, testimony);
        }
    }
}

/// Answers inquiries. It reuses a recent status, so that many inquiries cost no more than one.
#[derive(Debug, Default)]
pub(super) struct Responder {
    /// The last status, and when it was made.
    cached: Option<(Instant, NodeStatus)>,
}

impl Responder {
    /// Sends `peer` an answer that names `node`.
    pub(super) fn answer(
        &mut self,
        sender: &PeerSender,
        peer: PeerId,
        node: NodeId,
        make_status: impl FnOnce() -> NodeStatus,
    ) {
        if sender.backlog(peer) > MAX_BACKLOG {
            return;
        }
        self.cached.take_if(|(made, _)| made.elapsed() > MAX_AGE);
        let (_, status) = self.cached.get_or_insert_with(|| {
            let status = make_status();
            (Instant::now(), status)
        });
        sender.send_to(peer, &status.answer(node));
    }
}
