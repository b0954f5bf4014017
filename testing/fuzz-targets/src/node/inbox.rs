//! A program's subscriptions and receive queues.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;
use std::time::Instant;

use fanwire_node_proto::delivery::{Delivery, Reader};
use fanwire_node_proto::discovery::Change;
use fanwire_node_proto::{Core, NodeId, Policy, QueueConfig, TopicFilter};

use super::audit::{Audit, Fate, KnownMember};
use super::ledger::Ledger;
use crate::{Choices, Unstructured, assert_printable};

const MOST_QUEUES: usize = 3;

/// The programs use the first three of these topics most.
pub(super) static TOPICS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let many = (0..125).map(|number| format!("a/{number}"));
    ["a", "ab", "b"].map(String::from).into_iter().chain(many).collect()
});

pub(super) struct Inbox {
    /// Nothing is forged, so the queues are audited.
    is_unforged: bool,
    subscribed: BTreeSet<TopicFilter>,
    general: Queue,
    queues: Vec<(TopicFilter, Queue)>,
    members: BTreeMap<NodeId, KnownMember>,
}

struct Queue {
    reader: Reader,
    audit: Audit,
}

pub(super) fn policy(input: &mut Unstructured<'_>) -> Policy {
    input.pick(&[Policy::DropOldest, Policy::Block, Policy::LatestPerTopic])
}

pub(super) fn queue_config(input: &mut Unstructured<'_>) -> QueueConfig {
    QueueConfig { bytes: input.pick(&[1 << 16, 1024, 1 << 20, 1]), policy: policy(input) }
}

impl Inbox {
    /// A new inbox subscribes to the topics that begin with `a`.
    pub(super) fn new(core: &mut Core, is_unforged: bool, ledger: &Ledger, now: Instant) -> Self {
        let general = Queue { reader: core.general_reader(), audit: Audit::default() };
        let mut inbox = Self {
            is_unforged,
            subscribed: BTreeSet::new(),
            general,
            queues: Vec::new(),
            members: BTreeMap::new(),
        };
        inbox.toggle(TopicFilter::prefix("a"), core, ledger, now);
        inbox
    }

    /// Adds or removes a subscription or a queue. The publisher has been flushed.
    pub(super) fn change(
        &mut self,
        core: &mut Core,
        ledger: &Ledger,
        now: Instant,
        input: &mut Unstructured<'_>,
    ) {
        let filter = if input.one_in(2) {
            TopicFilter::prefix(input.pick(&["a", "ab", "a/", "a/1", ""]))
        } else {
            TopicFilter::from(&TOPICS[input.below(4)])
        };
        if !input.one_in(2) {
            return self.toggle(filter, core, ledger, now);
        }
        let place = input.below(MOST_QUEUES);
        if place < self.queues.len() {
            return self.reroute(ledger, now, |inbox| drop(inbox.queues.remove(place)));
        }
        self.add_queue(filter, queue_config(input), core, ledger, now);
    }

    /// Adds a queue for the busiest topics. The oldest queue goes if there is no room.
    pub(super) fn renew_queue(
        &mut self,
        core: &mut Core,
        ledger: &Ledger,
        now: Instant,
        input: &mut Unstructured<'_>,
    ) {
        if self.queues.len() >= MOST_QUEUES {
            self.reroute(ledger, now, |inbox| drop(inbox.queues.remove(0)));
        }
        self.add_queue(TopicFilter::prefix("a"), queue_config(input), core, ledger, now);
    }

    pub(super) fn add_queue(
        &mut self,
        filter: TopicFilter,
        config: QueueConfig,
        core: &mut Core,
        ledger: &Ledger,
        now: Instant,
    ) {
        let reader = core.add_queue(&filter, config, now).unwrap();
        let mut audit = Audit::default();
        for topic in TOPICS.iter().filter(|topic| filter.matches(topic)) {
            audit.begin(topic, ledger, now);
        }
        self.queues.push((filter, Queue { reader, audit }));
    }

    /// The audit of the queue that was added last.
    pub(super) fn latest_audit(&self) -> &Audit {
        &self.queues.last().expect("a queue has been added").1.audit
    }

    /// Notes which members the node has been told of.
    pub(super) fn on_change(&mut self, change: &Change, now: Instant) {
        match change {
            Change::Present(member) => {
                let registrations = member.record.registrations;
                self.members.insert(member.id, KnownMember { registrations, left: None });
            }
            Change::Absent(node, _) => {
                self.members.entry(*node).and_modify(|it| it.left = it.left.or(Some(now)));
            }
            _ => {}
        }
    }

    pub(super) fn known_member(&self, node: NodeId) -> Option<KnownMember> {
        self.members.get(&node).copied()
    }

    /// Takes up to so many deliveries from each queue.
    pub(super) fn read(&mut self, most: usize, ledger: &Ledger, now: Instant) {
        let own = self.queues.iter_mut().map(|(_, queue)| queue);
        for queue in own.chain([&mut self.general]) {
            queue.read(most, self.is_unforged.then_some(ledger), now);
        }
    }

    /// Each queue that wants a topic must have had all its messages, or gaps for them.
    pub(super) fn assert_complete(
        &mut self,
        publisher: NodeId,
        topic: &str,
        fate: Fate,
        ledger: &Ledger,
    ) {
        let is_general = self.is_general(topic);
        let own = self.queues.iter_mut().filter(|(filter, _)| filter.matches(topic));
        for queue in own.map(|(_, queue)| queue).chain(is_general.then_some(&mut self.general)) {
            queue.audit.end(publisher, topic, fate, ledger);
        }
    }

    fn toggle(&mut self, filter: TopicFilter, core: &mut Core, ledger: &Ledger, now: Instant) {
        self.reroute(ledger, now, |inbox| {
            if inbox.subscribed.remove(&filter) {
                core.unsubscribe(&filter).unwrap();
                inbox.queues.retain(|(other, _)| *other != filter);
            } else {
                core.subscribe(&filter, now).unwrap();
                inbox.subscribed.insert(filter);
            }
        });
    }

    /// Makes a change. The general queue is audited afresh only for the topics that newly go there.
    fn reroute(&mut self, ledger: &Ledger, now: Instant, change: impl FnOnce(&mut Self)) {
        let others = Vec::from_iter(TOPICS.iter().filter(|topic| !self.is_general(topic)));
        change(self);
        let new = Vec::from_iter(others.into_iter().filter(|topic| self.is_general(topic)));
        if self.is_unforged && !new.is_empty() {
            self.general.read(usize::MAX, Some(ledger), now);
            new.into_iter().for_each(|topic| self.general.audit.begin(topic, ledger, now));
        }
    }

    fn is_general(&self, topic: &str) -> bool {
        self.subscribed.iter().any(|filter| filter.matches(topic))
            && !self.queues.iter().any(|(filter, _)| filter.matches(topic))
    }
}

impl Queue {
    fn read(&mut self, most: usize, ledger: Option<&Ledger>, now: Instant) {
        for _ in 0..most {
            let Some(delivery) = self.reader.try_next(now) else { return };
            assert_printable(delivery.topic());
            match &delivery {
                Delivery::Gap(gap) => assert!(gap.lost() > 0 || gap.is_open(), "a gap is empty"),
                Delivery::Message(message) => _ = (message.value(), message.time()),
            }
            if let Some(ledger) = ledger {
                self.audit.take(&delivery, ledger);
            }
        }
    }
}
