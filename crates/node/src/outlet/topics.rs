//! The topics that a node publishes, and the last values that they keep.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fanwire_socket::Error;
use foldhash::{HashMap, HashSet};

use crate::discovery::Offer;
use crate::protocol::Item;
use crate::topic::Quota;
use crate::wire::TopicId;
use crate::{NodeId, TopicOptions};

/// So many unregistered topics are remembered, for subscribers that have yet to get their end.
const MAX_ENDED: usize = 4096;
/// For this long they are still offered, to subscribers that have yet to get their start.
const LAST_CALL: Duration = Duration::from_secs(3);

#[derive(Debug, Default)]
pub(super) struct Topics {
    pub(super) by_id: HashMap<TopicId, Topic>,
    /// Those that are registered.
    pub(super) ids: HashMap<Arc<str>, TopicId>,
    ended: VecDeque<TopicId>,
    last_id: TopicId,
    quota: Quota,
    /// The messages that have left the history while no broker could say who wants them.
    pub(super) stranded: u64,
}

#[derive(Debug)]
pub(super) struct Topic {
    pub(super) name: Arc<str>,
    pub(super) options: TopicOptions,
    pub(super) born: Instant,
    pub(super) ended: bool,
    /// Until when it is offered after its end, and who has had all of it.
    pub(super) last_call: Option<(Instant, HashSet<NodeId>)>,
    /// The number of its next message, and of the first that is still in the history.
    pub(super) next: u64,
    pub(super) oldest: u64,
    /// The values just before `oldest` that are among the last to keep, each as the body of a run.
    pub(super) kept: VecDeque<Box<[u8]>>,
    /// No broker has said who wants the messages from this one on.
    pub(super) unheard: Option<u64>,
    /// The number of plain subscribers behind some brokers' gateways.
    pub(super) crowds: Vec<(NodeId, u32)>,
}

impl Topics {
    pub(super) fn add(
        &mut self,
        name: &str,
        options: TopicOptions,
        is_relayed: bool,
        now: Instant,
    ) -> Result<TopicId, Error> {
        self.quota.take(weight(name, &options))?;
        self.last_id = self.last_id.wrapping_add(1);
        while self.by_id.contains_key(&self.last_id) {
            self.last_id = self.last_id.wrapping_add(1);
        }
        let name = Arc::<str>::from(name);
        self.ids.insert(Arc::clone(&name), self.last_id);
        let topic = Topic {
            name,
            options,
            born: now,
            ended: false,
            last_call: None,
            next: 0,
            oldest: 0,
            kept: VecDeque::new(),
            unheard: is_relayed.then_some(0),
            crowds: Vec::new(),
        };
        self.by_id.insert(self.last_id, topic);
        Ok(self.last_id)
    }

    pub(super) fn end(&mut self, name: &str, now: Instant) -> Result<TopicId, Error> {
        let id = self.ids.remove(name).ok_or_else(|| not_registered(name))?;
        if let Some(topic) = self.by_id.get_mut(&id) {
            self.quota.give_back(weight(name, &topic.options));
            (topic.ended, topic.kept, topic.options.keep_last) = (true, VecDeque::new(), 0);
            topic.last_call = (topic.next > 0).then(|| (now + LAST_CALL, HashSet::default()));
        }
        self.ended.push_back(id);
        Ok(id)
    }

    /// Forgets the first topic to have ended if there are too many. Returns it and its length.
    pub(super) fn forget(&mut self) -> Option<(TopicId, u64)> {
        let id = (self.ended.len() > MAX_ENDED).then(|| self.ended.pop_front())??;
        Some((id, self.by_id.remove(&id)?.next))
    }

    /// Ends the last calls that are over. Returns whether there were any.
    pub(super) fn expire(&mut self, now: Instant, is_awaited: impl Fn(&Topic) -> bool) -> bool {
        let is_over = |topic: &&mut Topic| {
            let is_late = topic.last_call.as_ref().is_some_and(|(until, _)| *until <= now);
            is_late && topic.unheard.is_none() && !is_awaited(topic)
        };
        let expire = |id: &&TopicId| {
            self.by_id
                .get_mut(id)
                .filter(is_over)
                .and_then(|topic| topic.last_call.take())
                .is_some()
        };
        self.ended.iter().filter(expire).count() > 0
    }

    /// Nobody knows who wants the messages from now on.
    pub(super) fn doubt(&mut self) {
        self.by_id.values_mut().for_each(|topic| _ = topic.unheard.get_or_insert(topic.next));
    }

    /// It is known who wants the topics that were registered by `time`.
    pub(super) fn vouch(&mut self, time: Instant, now: Instant) {
        for topic in self.by_id.values_mut().filter(|topic| topic.born <= time) {
            if topic.unheard.take().is_some() {
                topic.last_call.iter_mut().for_each(|(until, _)| *until = now + LAST_CALL);
            }
        }
    }

    /// The messages of which nobody knows who wants them.
    pub(super) fn unheard(&self) -> u64 {
        self.by_id.values().filter_map(|topic| Some(topic.next - topic.unheard?)).sum()
    }

    /// The names of the ended topics that are still offered, in order.
    pub(super) fn last_calls(&self) -> Vec<String> {
        let offered =
            self.ended.iter().map(|id| &self.by_id[id]).filter(|topic| topic.last_call.is_some());
        Vec::from_iter(BTreeSet::from_iter(offered.map(|topic| topic.name.to_string())))
    }

    pub(super) fn find(&self, name: &str) -> Result<(TopicId, &Topic), Error> {
        self.ids.get(name).map(|id| (*id, &self.by_id[id])).ok_or_else(|| not_registered(name))
    }

    /// By name.
    pub(super) fn offers(&self) -> Vec<Offer> {
        let offer = |Topic { name, options, .. }: &Topic| Offer {
            topic: name.to_string(),
            keep_last: options.keep_last,
            group: options.group.iter().map(ToString::to_string).collect(),
        };
        let mut offers: Vec<_> = self.ids.values().map(|id| offer(&self.by_id[id])).collect();
        offers.sort_unstable_by(|a, b| a.topic.cmp(&b.topic));
        offers
    }

    /// A run is leaving the history.
    pub(super) fn evict(&mut self, run: Item<'_>) {
        let Some(topic) = self.by_id.get_mut(&run.topic) else { return };
        let first = topic.first_to_keep();
        self.stranded += topic
            .unheard
            .map_or(0, |from| run.end().min(first).saturating_sub(from.max(run.sequence)));
        if first < run.end() {
            let framed =
                |value: &[u8]| [&(value.len() as u32).to_be_bytes(), value].concat().into();
            topic.kept.extend(run.from(first).values().map(framed));
        }
        topic.oldest = run.end();
        let surplus = topic.kept.len().saturating_sub(topic.oldest.saturating_sub(first) as usize);
        topic.kept.drain(..surplus);
    }
}

impl Topic {
    /// Whether a node that is not being sent it could still start.
    pub(super) fn is_offered_to(&self, node: NodeId) -> bool {
        !self.ended || self.last_call.as_ref().is_some_and(|(_, done)| !done.contains(&node))
    }

    pub(super) fn first_to_keep(&self) -> u64 {
        self.next.saturating_sub(self.options.keep_last.into())
    }

    /// The first message that can still be sent.
    pub(super) fn first_held(&self) -> u64 {
        self.oldest - self.kept.len() as u64
    }
}

fn weight(name: &str, options: &TopicOptions) -> usize {
    name.len() + options.group.as_ref().map_or(0, |group| group.as_ref().len())
}

fn not_registered(name: &str) -> Error {
    Error::NotRegistered(name[..name.floor_char_boundary(300)].into())
}
