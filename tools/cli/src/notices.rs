//! Logging the events of a socket or a node.

use std::collections::HashSet;
use std::io;
use std::thread::JoinHandle;
use std::time::Instant;

use fanwire::{Endpoint, Error, Event, Monitor, Node, NodeEvent, NodeMonitor, NodeOptions, Reason};
use fanwire_core::throttle::{Remark, Throttle};
use fanwire_node::inner::{About, describe, reason_name};

use crate::limits::spawn;

/// The number of refusals, and of brokers that are down, that are remembered.
const MAX_REMEMBERED: usize = 1000;

/// Logs the events that show a problem, at a limited rate. If it is verbose, it logs all events.
#[derive(Debug)]
pub(crate) struct EventLogger {
    verbose: bool,
    /// The reasons of failed handshakes, each of which is logged only once.
    refusals: HashSet<String>,
    /// The brokers that are down. Only their return is logged.
    down: HashSet<Endpoint>,
    throttle: Throttle<&'static str>,
}

impl EventLogger {
    pub(crate) fn new(verbose: bool) -> Self {
        Self {
            verbose,
            refusals: HashSet::new(),
            down: HashSet::new(),
            throttle: Throttle::default(),
        }
    }

    /// Logs a failure that has no event.
    pub(crate) fn log_failure(&mut self, text: &str) {
        if let Some(remark) = self.pass("failure") {
            notice!("{text}{remark}");
        }
    }

    pub(crate) fn log_event(&mut self, event: &NodeEvent) {
        let is_notable = match event {
            NodeEvent::Joined { .. } | NodeEvent::Left { reason: Reason::Closed, .. } => false,
            NodeEvent::BrokerUp { endpoint, .. } => self.down.remove(endpoint),
            NodeEvent::BrokerDown { endpoint, .. } => {
                if self.down.len() < MAX_REMEMBERED {
                    self.down.insert(endpoint.clone());
                }
                true
            }
            NodeEvent::Socket(event) => self.is_notable_socket_event(event),
            _ => true,
        };
        if !self.verbose && !is_notable {
            return;
        }
        let (kind, About { peer, node, endpoint, reason, count, topic, .. }) = describe(event);
        let Some(remark) = self.pass(kind) else { return };
        macro_rules! log_at {
            ($level:ident) => {
                $level!(
                    event = kind,
                    peer = peer.map(|peer| peer.address.as_str()),
                    node = node.map(|node| node.id.to_string()),
                    name = node.map(|node| node.name.as_str()),
                    endpoint = endpoint.map(Endpoint::to_string),
                    reason = reason.map(reason_name),
                    count,
                    topic,
                    "{event}{remark}"
                )
            };
        }
        let is_good_news = matches!(
            event,
            NodeEvent::BrokerUp { .. }
                | NodeEvent::Restored { .. }
                | NodeEvent::Socket(Event::KeysChanged { .. })
        );
        if is_notable && !is_good_news { log_at!(notice) } else { log_at!(inform) }
    }

    fn pass(&mut self, kind: &'static str) -> Option<Remark> {
        if self.verbose {
            Some(Remark::default())
        } else {
            self.throttle.pass(kind, Instant::now())
        }
    }

    fn is_notable_socket_event(&mut self, event: &Event) -> bool {
        match event {
            Event::Connected { .. } => false,
            Event::Disconnected { reason: Reason::Closed | Reason::Detached, .. } => false,
            Event::HandshakeFailed { reason, .. } => {
                if self.refusals.len() >= MAX_REMEMBERED {
                    self.refusals.clear();
                }
                self.refusals.insert(reason.to_string())
            }
            _ => true,
        }
    }
}

/// Starts a thread that logs a socket's events until the socket is closed.
pub(crate) fn watch(monitor: Monitor, verbose: bool) -> io::Result<JoinHandle<()>> {
    watch_with(monitor, verbose, |_| {})
}

/// Like [`watch`], and has `inspect` see each event.
pub(crate) fn watch_with(
    monitor: Monitor,
    verbose: bool,
    inspect: impl Fn(&Event) + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    log_all(move || monitor.recv().inspect(&inspect).map(NodeEvent::Socket), verbose)
}

/// Like [`watch`], for a node.
pub(crate) fn watch_node(monitor: NodeMonitor, verbose: bool) -> io::Result<JoinHandle<()>> {
    log_all(move || monitor.recv(), verbose)
}

/// Makes a node, and logs only the events that keep it from meeting the others.
pub(crate) fn join_quietly(options: NodeOptions) -> Result<Node, Error> {
    let node = Node::with_options(options)?;
    let monitor = node.monitor()?;
    let is_obstacle = |event: &NodeEvent| {
        matches!(event, NodeEvent::Refused { .. } | NodeEvent::BrokerDown { .. })
    };
    log_all(move || std::iter::from_fn(|| monitor.recv()).find(is_obstacle), false)?;
    Ok(node)
}

fn log_all(
    next: impl FnMut() -> Option<NodeEvent> + Send + 'static,
    verbose: bool,
) -> io::Result<JoinHandle<()>> {
    let mut logger = EventLogger::new(verbose);
    spawn(move || {
        for event in std::iter::from_fn(next) {
            logger.log_event(&event);
        }
    })
}
