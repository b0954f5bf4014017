//! Watching a node: its events go to the logs and to each monitor.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use fanwire_core::throttle::Throttle;
use fanwire_node_proto::about::describe;
use fanwire_node_proto::make;
use fanwire_socket::inner::next_within;
use fanwire_socket::{Error, Event, Reason};

use crate::{NodeEvent, lock};

/// So many events wait in a monitor, beyond the members that it starts with.
const CAPACITY: usize = 4096;

const MAX_EARLY: usize = 16;

/// A node's events: first a [`NodeEvent::Joined`] for each present member, then whatever happens.
///
/// It can move to another thread. It holds up to 4,096 events; [`NodeEvent::Missed`] stands for any more.
#[derive(Debug)]
pub struct NodeMonitor(flume::Receiver<NodeEvent>);

impl NodeMonitor {
    /// Waits for the next event. `None` once the node is closed and all events are read.
    pub fn recv(&self) -> Option<NodeEvent> {
        self.0.recv().ok()
    }

    /// Like [`Self::recv`], but fails with [`Error::Timeout`] or [`Error::Closed`].
    pub fn recv_timeout(&self, timeout: Duration) -> Result<NodeEvent, Error> {
        next_within(&self.0, timeout)
    }

    /// The next event, if one is waiting.
    pub fn try_recv(&self) -> Option<NodeEvent> {
        self.0.try_recv().ok()
    }

    /// Like [`Self::recv`], on any executor. Cancel-safe.
    pub async fn recv_async(&self) -> Option<NodeEvent> {
        self.0.recv_async().await.ok()
    }
}

#[derive(Debug)]
pub(crate) struct Events {
    listeners: Mutex<Listeners>,
    throttle: Mutex<Throttle<&'static str>>,
}

#[derive(Debug)]
enum Listeners {
    /// There has been no monitor yet. The first gets the last of the events that may not come again.
    Awaited(Vec<NodeEvent>),
    /// Each one's queue, and the number of events that it has just missed.
    Monitors(Vec<(flume::Sender<NodeEvent>, u64)>),
    Closed,
}

impl Events {
    pub(crate) fn new() -> Self {
        Self { listeners: Mutex::new(Listeners::Awaited(Vec::new())), throttle: Mutex::default() }
    }

    pub(crate) fn monitor(&self, mut first: Vec<NodeEvent>) -> NodeMonitor {
        let (sender, receiver) = flume::bounded(CAPACITY + first.len());
        let listeners = &mut *lock(&self.listeners);
        if let Listeners::Awaited(troubles) = listeners {
            first.append(troubles);
            *listeners = Listeners::Monitors(Vec::new());
        }
        first.into_iter().for_each(|event| drop(sender.try_send(event)));
        if let Listeners::Monitors(monitors) = listeners {
            monitors.push((sender, 0));
        }
        NodeMonitor(receiver)
    }

    pub(crate) fn emit(&self, event: NodeEvent) {
        match &event {
            // Each retry would repeat it.
            NodeEvent::Socket(Event::HandshakeFailed { .. }) => tracing::info!("{event}"),
            NodeEvent::Joined { .. }
            | NodeEvent::Left { reason: Reason::Closed, .. }
            | NodeEvent::Restored { .. }
            | NodeEvent::BrokerUp { .. } => tracing::info!("{event}"),
            _ => {
                let remark = lock(&self.throttle).pass(describe(&event).0, Instant::now());
                match remark {
                    Some(remark) => tracing::warn!("{event}{remark}"),
                    None => tracing::debug!("{event}"),
                }
            }
        }
        let lasts = matches!(
            event,
            NodeEvent::Unavailable { .. }
                | NodeEvent::Restored { .. }
                | NodeEvent::Refused { .. }
                | NodeEvent::BrokerUp { .. }
                | NodeEvent::BrokerDown { .. }
        );
        match &mut *lock(&self.listeners) {
            Listeners::Awaited(troubles) if lasts => {
                troubles.drain(..troubles.len().saturating_sub(MAX_EARLY - 1));
                troubles.push(event)
            }
            Listeners::Monitors(monitors) => monitors.retain_mut(|(monitor, missed)| {
                let caught_up = *missed == 0 || monitor.try_send(make::missed(*missed)).is_ok();
                *missed = if caught_up {
                    monitor.try_send(event.clone()).is_err().into()
                } else {
                    *missed + 1
                };
                !monitor.is_disconnected()
            }),
            _ => {}
        }
    }

    pub(crate) fn finish(&self) {
        *lock(&self.listeners) = Listeners::Closed;
    }
}
