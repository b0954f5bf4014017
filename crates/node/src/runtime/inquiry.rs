//! A watcher's question to the brokers, and their answers.

use std::collections::BTreeMap;

use super::Runtime;
use crate::status::{BrokerStatus, NodeStatus};
use crate::{NodeId, lock};

/// The latest of each that has answered.
#[derive(Debug, Default)]
pub struct Answers {
    /// Of the members.
    pub nodes: BTreeMap<NodeId, NodeStatus>,
    /// Of the brokers, by their endpoints.
    pub brokers: BTreeMap<String, BrokerStatus>,
}

/// What a watcher shares with the thread that talks to the brokers.
#[derive(Debug, Default)]
pub(super) struct Inquiry {
    pub(super) is_due: bool,
    pub(super) answers: Answers,
}

impl Runtime {
    pub(crate) fn ask_brokers(&self) {
        lock(&self.inquiry).get_or_insert_default().is_due = true;
        self.exchange.flag.raise();
    }

    pub(crate) fn take_answers(&self) -> Answers {
        std::mem::take(&mut lock(&self.inquiry).get_or_insert_default().answers)
    }
}
