//! What a node registers at its brokers: its record, in numbered versions.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use crate::discovery::Record;
use crate::protocol::relay::{Message, Register, Revision};
use crate::{Config, NodeId, Role};

/// At most this many versions are remembered while no broker answers them.
const MAX_UNLISTED: usize = 64;

#[derive(Debug)]
pub(super) struct Registration {
    id: NodeId,
    cluster: String,
    is_gateway: bool,
    largest: u32,
    pub(super) record: Arc<Record>,
    pub(super) version: u64,
    /// The node asks the brokers to name all members.
    pub(super) watches: bool,
    /// The last version that a broker has answered, and later ones.
    recent: VecDeque<Version>,
}

#[derive(Debug, Clone, Copy)]
struct Version {
    number: u64,
    /// The number of topics that the node had ever registered by then.
    registrations: u64,
}

impl Registration {
    pub(super) fn new(id: NodeId, config: &Config) -> Self {
        Self {
            id,
            cluster: config.cluster.clone(),
            is_gateway: config.role == Role::Gateway,
            largest: config.max_message_bytes as u32,
            record: Arc::default(),
            version: 0,
            watches: false,
            recent: VecDeque::new(),
        }
    }

    /// Starts the next version. Returns the delta from the previous one.
    pub(super) fn revise(&mut self, record: Arc<Record>) -> Vec<u8> {
        let delta = record.delta_from(&self.record);
        self.version += 1;
        self.recent.truncate(MAX_UNLISTED - 1);
        self.recent
            .push_back(Version { number: self.version, registrations: record.registrations });
        self.record = record;
        delta
    }

    /// Makes the message with the `deltas` that lead `from` a version to the present one, for a
    /// broker that is this `round_trip` away.
    pub(super) fn message<'a>(
        &'a self,
        from: u64,
        deltas: &'a [u8],
        round_trip: Duration,
    ) -> Message<'a> {
        Message::Register(Register {
            node: self.id,
            record: Revision { from, to: self.version, deltas, round_trip },
            watches: self.watches,
            is_gateway: self.is_gateway,
            largest: self.largest,
            cluster: &self.cluster,
        })
    }

    /// Notes that a broker has answered a version. Returns how many of the node's topic
    /// registrations that is known to cover.
    pub(super) fn on_listed(&mut self, version: u64) -> Option<u64> {
        while self.recent.get(1).is_some_and(|next| next.number <= version) {
            self.recent.pop_front();
        }
        let answered = self.recent.front().filter(|first| first.number <= version)?;
        Some(answered.registrations)
    }
}
