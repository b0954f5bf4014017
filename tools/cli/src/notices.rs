//! Logging the events of a socket or a node.

use std::collections::HashSet;
use std::io;
use std::thread::JoinHandle;
use std::time::Instant;

use fanwire::{Endpoint, Error, Event, Monitor, Node, NodeEvent, NodeMonitor, NodeOptions, Reason};
use fanwire_core::throttle::Remark;
use fanwire_core::throttle::Throttle;
use fanwire_node::backstage::{About, describe, reason_name};

use crate::limits::spawn;

/// So many different refusals are remembered, to tell each only once.
const MAX_REMEMBERED: usize = 1000;

/// Prints troubles at a limited rate, or all events if it is verbose.
#[derive(Debug)]
pub(crate) struct Teller {
    verbose: bool,
    refusals: HashSet<String>,
    /// The brokers whose return is worth telling.
    down: HashSet<Endpoint>,
    throttle: Throttle<&'static str>,
}

impl Teller {
    pub(crate) fn new(verbose: bool) -> Self {
        Self {
            verbose,
            refusals: HashSet::new(),
            down: HashSet::new(),
            throttle: Throttle::default(),
        }
    }

    /// Tells of a trouble that is no event.
    pub(crate) fn trouble(&mut self, text: &str) {
        if let Some(remark) = self.pass("trouble") {
            notice!("{text}{remark}");
        }
    }

    pub(crate) fn node_event(&mut self, event: &NodeEvent) {
        let is_worth_telling = match event {
            NodeEvent::Joined { .. } | NodeEvent::Left { reason: Reason::Closed, .. } => false,
            NodeEvent::BrokerUp { endpoint, .. } => self.down.remove(endpoint),
            NodeEvent::BrokerDown { endpoint, .. } => {
                self.down.extend((self.down.len() < MAX_REMEMBERED).then(|| endpoint.clone()));
                true
            }
            NodeEvent::Socket(event) => self.is_trouble(event),
            _ => true,
        };
        if !self.verbose && !is_worth_telling {
            return;
        }
        let (kind, About { peer, node, endpoint, reason, count }) = describe(event);
        let Some(remark) = self.pass(kind) else { return };
        macro_rules! tell {
            ($level:ident) => {
                $level!(
                    event = kind,
                    peer = peer.map(|peer| peer.address.as_str()),
                    node = node.map(|node| node.id.to_string()),
                    name = node.map(|node| node.name.as_str()),
                    endpoint = endpoint.map(Endpoint::to_string),
                    reason = reason.map(reason_name),
                    count,
                    "{event}{remark}"
                )
            };
        }
        let is_relief = matches!(event, NodeEvent::BrokerUp { .. } | NodeEvent::Restored { .. });
        if is_worth_telling && !is_relief { tell!(notice) } else { tell!(inform) }
    }

    fn pass(&mut self, kind: &'static str) -> Option<Remark> {
        if self.verbose {
            Some(Remark::default())
        } else {
            self.throttle.pass(kind, Instant::now())
        }
    }

    fn is_trouble(&mut self, event: &Event) -> bool {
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

/// Tells of a socket until it is closed.
pub(crate) fn watch(monitor: Monitor, verbose: bool) -> io::Result<JoinHandle<()>> {
    watch_with(monitor, verbose, |_| {})
}

/// Like [`watch`], and has `inspect` see each event.
pub(crate) fn watch_with(
    monitor: Monitor,
    verbose: bool,
    inspect: impl Fn(&Event) + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    tell_all(move || monitor.recv().inspect(&inspect).map(NodeEvent::Socket), verbose)
}

/// Like [`watch`], for a node.
pub(crate) fn watch_node(monitor: NodeMonitor, verbose: bool) -> io::Result<JoinHandle<()>> {
    tell_all(move || monitor.recv(), verbose)
}

/// Makes a node, and tells only of what keeps it from meeting the others.
pub(crate) fn join_quietly(options: NodeOptions) -> Result<Node, Error> {
    let node = Node::with_options(options)?;
    let monitor = node.monitor()?;
    let is_obstacle = |event: &NodeEvent| {
        matches!(event, NodeEvent::Refused { .. } | NodeEvent::BrokerDown { .. })
    };
    tell_all(move || std::iter::from_fn(|| monitor.recv()).find(is_obstacle), false)?;
    Ok(node)
}

fn tell_all(
    next: impl FnMut() -> Option<NodeEvent> + Send + 'static,
    verbose: bool,
) -> io::Result<JoinHandle<()>> {
    let mut teller = Teller::new(verbose);
    spawn(move || std::iter::from_fn(next).for_each(|event| teller.node_event(&event)))
}
