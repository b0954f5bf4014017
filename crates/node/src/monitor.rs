//! Watching a node: its events go to the logs and to each monitor.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use fanwire_core::monitor::{EventReceiver, Monitored, Monitors};
use fanwire_core::throttle::Throttle;
use fanwire_node_proto::about::describe;
use fanwire_node_proto::discovery::{Member, Offer};
use fanwire_node_proto::make;
use fanwire_socket::{Error, Event, Reason};

use itertools::{EitherOrBoth, Itertools};

use crate::{NodeEvent, NodeId, TopicFilter, lock};

/// The number of events that are kept for the first monitor.
const MAX_EARLY_EVENTS: usize = 16;

/// A node's events: first a [`NodeEvent::Joined`] for each present member, then whatever happens. A
/// [monitor of topics](crate::Node::monitor_topics) has only the events of those.
///
/// It can move to another thread. It holds up to 4,096 events; [`NodeEvent::Missed`] stands for any more.
#[derive(Debug)]
pub struct NodeMonitor(EventReceiver<Queued>);

impl NodeMonitor {
    /// Waits for the next event. Returns `None` once the node is closed and all events have been read.
    pub fn recv(&self) -> Option<NodeEvent> {
        self.0.recv().map(|queued| queued.0)
    }

    /// Like [`Self::recv`], but fails with [`Error::Timeout`] or [`Error::Closed`].
    pub fn recv_timeout(&self, timeout: Duration) -> Result<NodeEvent, Error> {
        self.0.recv_timeout(timeout).map(|queued| queued.0)
    }

    /// Returns the next event, if one is waiting. After `None`, [`Self::is_closed`] tells whether more can come.
    pub fn try_recv(&self) -> Option<NodeEvent> {
        self.0.try_recv().map(|queued| queued.0)
    }

    /// Like [`Self::recv`], on any executor. Cancel-safe.
    pub async fn recv_async(&self) -> Option<NodeEvent> {
        self.0.recv_async().await.map(|queued| queued.0)
    }

    /// Whether all events have been read and no more will come, because the node is closed.
    pub fn is_closed(&self) -> bool {
        self.0.is_closed()
    }
}

/// An event in a monitor's queue.
#[derive(Debug, Clone)]
struct Queued(NodeEvent);

impl Monitored for Queued {
    fn missed(count: u64) -> Self {
        Self(make::missed(count))
    }
}

/// The monitors of topics that come and go, each with its filter.
#[derive(Debug, Default)]
pub(crate) struct TopicMonitors {
    all: Vec<(TopicFilter, Monitors<Queued>)>,
    is_closed: bool,
}

impl TopicMonitors {
    /// Makes a monitor that starts with the topics which some members have now.
    pub(crate) fn add<'a>(
        &mut self,
        filter: TopicFilter,
        members: impl Iterator<Item = &'a Member>,
    ) -> NodeMonitor {
        let offers = members.flat_map(|member| {
            member.record.published.iter().map(|offer| (&offer.topic, member.id))
        });
        let matched = offers.filter(|(topic, _)| filter.matches(topic));
        let mut monitors = Monitors::default();
        let monitor = monitors
            .add(matched.map(|(topic, node)| Queued(make::topic_added(topic, node))).collect());
        self.all.extend((!self.is_closed).then_some((filter, monitors)));
        NodeMonitor(monitor)
    }

    /// Reports how a node's sorted topics have changed.
    pub(crate) fn on_change(&mut self, node: NodeId, old: &[Offer], new: &[Offer]) {
        self.all.retain_mut(|(filter, monitors)| {
            for pair in old.iter().merge_join_by(new, |old, new| old.topic.cmp(&new.topic)) {
                match pair {
                    EitherOrBoth::Left(old) if filter.matches(&old.topic) => {
                        monitors.send(&Queued(make::topic_removed(&old.topic, node)))
                    }
                    EitherOrBoth::Right(new) if filter.matches(&new.topic) => {
                        monitors.send(&Queued(make::topic_added(&new.topic, node)))
                    }
                    _ => {}
                }
            }
            !monitors.is_empty()
        });
    }

    pub(crate) fn close(&mut self) {
        *self = Self { all: Vec::new(), is_closed: true };
    }
}

/// Where all parts of a node report their events.
#[derive(Debug)]
pub(crate) struct Events {
    state: Mutex<State>,
    throttle: Mutex<Throttle<&'static str>>,
}

#[derive(Debug)]
enum State {
    /// No monitor has been made yet. These events may not be repeated, so the first monitor gets them.
    Unmonitored(VecDeque<NodeEvent>),
    Monitored(Monitors<Queued>),
    Closed,
}

impl Events {
    pub(crate) fn new() -> Self {
        Self { state: Mutex::new(State::Unmonitored(VecDeque::new())), throttle: Mutex::default() }
    }

    /// Makes a monitor that starts with the `first` events.
    pub(crate) fn monitor(&self, mut first: Vec<NodeEvent>) -> NodeMonitor {
        let state = &mut *lock(&self.state);
        if let State::Unmonitored(early) = state {
            first.extend(early.drain(..));
            *state = State::Monitored(Monitors::default());
        }
        let first = first.into_iter().map(Queued).collect();
        NodeMonitor(match state {
            State::Monitored(monitors) => monitors.add(first),
            // The sending side is dropped at once, so this monitor ends after its first events.
            _ => Monitors::default().add(first),
        })
    }

    pub(crate) fn emit(&self, event: NodeEvent) {
        self.log(&event);
        match &mut *lock(&self.state) {
            State::Unmonitored(early) if is_kept_for_first_monitor(&event) => {
                if early.len() == MAX_EARLY_EVENTS {
                    early.pop_front();
                }
                early.push_back(event);
            }
            State::Monitored(monitors) => monitors.send(&Queued(event)),
            _ => {}
        }
    }

    /// Closes all monitors. They can still read the events that they hold.
    pub(crate) fn close(&self) {
        *lock(&self.state) = State::Closed;
    }

    fn log(&self, event: &NodeEvent) {
        match event {
            // A failed handshake is no warning, because each retry would repeat it.
            NodeEvent::Socket(Event::HandshakeFailed { .. } | Event::KeysChanged { .. })
            | NodeEvent::Joined { .. }
            | NodeEvent::Left { reason: Reason::Closed, .. }
            | NodeEvent::Restored { .. }
            | NodeEvent::BrokerUp { .. } => tracing::info!("{event}"),
            _ => {
                let (kind, _) = describe(event);
                let remark = lock(&self.throttle).pass(kind, Instant::now());
                match remark {
                    Some(remark) => tracing::warn!("{event}{remark}"),
                    None => tracing::debug!("{event}"),
                }
            }
        }
    }
}

fn is_kept_for_first_monitor(event: &NodeEvent) -> bool {
    matches!(
        event,
        NodeEvent::Unavailable { .. }
            | NodeEvent::Restored { .. }
            | NodeEvent::Refused { .. }
            | NodeEvent::BrokerUp { .. }
            | NodeEvent::BrokerDown { .. }
            | NodeEvent::Socket(Event::KeysKept { .. })
    )
}
