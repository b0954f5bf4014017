//! A watcher's question to the brokers, and their answers.

use std::collections::BTreeMap;

use fanwire_node_proto::status::{BrokerStatus, NodeStatus};

use super::Runtime;
use crate::{NodeId, lock};

/// The latest of each that has answered.
#[derive(Debug, Default)]
pub struct Answers {
    /// Of the members.
    pub nodes: BTreeMap<NodeId, NodeStatus>,
    /// Of the brokers, by their endpoints.
    pub brokers: BTreeMap<String, BrokerStatus>,
}

impl Runtime {
    pub(crate) fn ask_brokers(&self) {
        lock(&self.answers).get_or_insert_default();
        lock(&self.core).inquire();
        self.exchange.flag.raise();
    }

    pub(crate) fn take_answers(&self) -> Answers {
        std::mem::take(lock(&self.answers).get_or_insert_default())
    }

    /// An answer that nobody has asked for is dropped.
    pub(super) fn note_answer(&self, add: impl FnOnce(&mut Answers)) {
        if let Some(answers) = &mut *lock(&self.answers) {
            add(answers);
        }
    }
}
