//! Serves plain ZeroMQ sockets at a broker.
//!
//! Between plain sockets, the broker is a proxy. Towards the nodes, one more node stands for all
//! plain sockets. That is the **gateway**, which starts when it is first needed. Through it,
//! `inflow` publishes what plain publishers send, and `outflow` subscribes to what plain
//! subscribers want.

mod batch;
mod inflow;
mod last_values;
mod losses;
mod outflow;

use std::collections::BTreeSet;
use std::mem;
use std::task::Waker;
use std::time::{Duration, Instant};

use fanwire_node::{Node, NodeOptions, inner};
use fanwire_node_proto::protocol::NODES_PREFIX;
use fanwire_socket::inner::{AnySocket, PeerSender, frames_of, size_of_gap};
use fanwire_socket::{Endpoint, Error, Message, PeerId};
use fanwire_zmtp::Gap;
use foldhash::{HashMap, HashSet};

use crate::ports::Sockets;
use crate::switch::{Limits, Switch};
use batch::Batch;
use inflow::Inflow;
use losses::{Loss, Losses};
use outflow::Outflow;

/// The most prefixes of one plain subscriber.
const MAX_PREFIXES: usize = 65_536;
/// The most bytes in the prefixes of one plain subscriber.
const MAX_PREFIX_BYTES: usize = 1 << 20;
/// Once all clients together have more subscriptions than this, plain publishers are asked for
/// everything from then on.
const MAX_SUBSCRIPTIONS: usize = 1_000_000;
/// A client that subscribes like a node has this long to say hello. After that it counts as a plain
/// subscriber.
const HELLO_TIME: Duration = Duration::from_secs(1);
const REPORT_PERIOD: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(crate) struct Plain {
    out: Batch,
    gateway: Gateway,
    inflow: Inflow,
    outflow: Outflow,
    subscribers: HashMap<PeerId, Prefixes>,
    /// The changes of subscription that have come in this turn.
    changes: Vec<Change>,
    /// The prefixes that clients have withdrawn in this turn. Publishers hear of those last, so
    /// that the stream has no hole where one client takes a prefix over from another.
    withdrawn: Vec<Box<[u8]>>,
    /// The clients that have subscribed like nodes, each with the time at which it counts as a
    /// plain subscriber.
    possible_nodes: HashMap<PeerId, Instant>,
    /// The number of all clients' subscriptions.
    subscriptions: usize,
    /// The size of all clients' subscriptions.
    subscription_bytes: usize,
    asks_for_all: bool,
    losses: Losses,
    /// Whether messages of unknown topics have been lost in this turn, of which the nodes have yet to be told.
    has_untold_loss: bool,
    next_report: Instant,
    troubles: Vec<String>,
}

/// Whether a client starts or stops wanting a prefix.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Demand {
    Subscribe,
    Unsubscribe,
}

/// A change in one plain subscriber's prefixes.
type Change = (PeerId, Demand, Box<[u8]>);

#[derive(Debug, Default)]
struct Prefixes {
    all: HashSet<Box<[u8]>>,
    bytes: usize,
}

#[derive(Debug)]
struct Gateway {
    node: Option<Node>,
    endpoint: Endpoint,
    largest: usize,
}

impl Plain {
    /// The gateway will connect to `inside`, and will wake `waker` when it has messages.
    pub(crate) fn new(sender: PeerSender, inside: Endpoint, limits: Limits, waker: Waker) -> Self {
        Self {
            out: Batch::new(sender),
            gateway: Gateway { node: None, endpoint: inside, largest: limits.largest },
            inflow: Inflow::default(),
            outflow: Outflow::new(limits.queue, waker),
            subscribers: HashMap::default(),
            changes: Vec::new(),
            withdrawn: Vec::new(),
            possible_nodes: HashMap::default(),
            subscriptions: 0,
            subscription_bytes: 0,
            asks_for_all: false,
            losses: Losses::default(),
            has_untold_loss: false,
            next_report: Instant::now(),
            troubles: Vec::new(),
        }
    }

    /// Forwards a message that a plain publisher has sent.
    #[inline]
    pub(crate) fn on_message(
        &mut self,
        message: Message<'_>,
        switch: &mut Switch<Sockets>,
        now: Instant,
    ) {
        let frames = frames_of(&message);
        let largest = self.gateway.largest;
        let is_too_large = frames.len() > largest && inflow::value_len(message) > largest;
        if is_too_large {
            self.out.put_gap(Gap::AtMost(1));
        } else if !self.subscribers.is_empty() || !self.changes.is_empty() {
            self.out.put(|all| all.extend_from_slice(frames));
        }
        let not_forwarded = self.inflow.publish(message, &mut self.gateway, switch, now).err();
        if let Some(loss) = is_too_large.then_some(Loss::Size).or(not_forwarded) {
            self.losses.add(loss, 1);
            self.has_untold_loss |= loss == Loss::Topics;
        }
    }

    pub(crate) fn on_gap(&mut self, gap: fanwire_socket::Gap) {
        let gap = size_of_gap(gap);
        match gap {
            Gap::Exact(lost) | Gap::AtMost(lost) => self.losses.add(Loss::Reported, lost),
            Gap::Unknown => self.losses.add(Loss::Unknown, 1),
            // The publisher has lost nothing. It was not asked for the messages in between.
            Gap::Resubscribed => {}
        }
        self.has_untold_loss |= gap != Gap::Resubscribed;
        self.out.put_gap(gap);
    }

    pub(crate) fn on_subscription(
        &mut self,
        peer: PeerId,
        demand: Demand,
        prefix: &[u8],
        now: Instant,
    ) {
        if prefix == NODES_PREFIX && demand == Demand::Subscribe {
            self.possible_nodes.insert(peer, now + HELLO_TIME);
        } else if prefix != NODES_PREFIX || self.possible_nodes.remove(&peer).is_none() {
            self.changes.push((peer, demand, prefix.into()));
        }
    }

    /// Notes that one more client wants a prefix, or one fewer.
    pub(crate) fn on_demand_change(
        &mut self,
        socket: &mut AnySocket,
        demand: Demand,
        prefix: &[u8],
    ) -> Result<(), Error> {
        if demand == Demand::Subscribe {
            return self.subscribe_upstream(socket, demand, prefix);
        }
        self.withdrawn.push(prefix.into());
        Ok(())
    }

    /// Tells the plain publishers that one more client wants a prefix, or one fewer.
    fn subscribe_upstream(
        &mut self,
        socket: &mut AnySocket,
        demand: Demand,
        prefix: &[u8],
    ) -> Result<(), Error> {
        if self.asks_for_all {
            return Ok(());
        }
        if demand == Demand::Subscribe {
            self.subscriptions += 1;
            self.subscription_bytes += prefix.len();
        } else {
            self.subscriptions -= 1;
            self.subscription_bytes -= prefix.len();
        }
        self.asks_for_all = self.subscriptions > MAX_SUBSCRIPTIONS
            || self.subscription_bytes > 128 * MAX_SUBSCRIPTIONS;
        socket.subscribe(demand == Demand::Subscribe, if self.asks_for_all { b"" } else { prefix })
    }

    /// Acts on the changes of subscription, and sends what has come for the plain subscribers.
    pub(crate) fn turn(
        &mut self,
        socket: &mut AnySocket,
        switch: &mut Switch<Sockets>,
        now: Instant,
    ) -> Result<(), Error> {
        let plain = self.possible_nodes.extract_if(|_, due| now >= *due);
        self.changes.extend(plain.map(|(peer, _)| (peer, Demand::Subscribe, NODES_PREFIX.into())));
        let changes = mem::take(&mut self.changes);
        let mut changed = BTreeSet::new();
        let mut unwanted = Vec::new();
        for &(peer, demand, ref prefix) in lasting(&changes) {
            if self.account(peer, demand, prefix) {
                self.on_demand_change(socket, demand, prefix)?;
                let Some(text) = outflow::as_text(prefix) else { continue };
                if demand == Demand::Subscribe {
                    self.add_outflow(peer, (prefix, text), switch);
                } else {
                    unwanted.push(text);
                }
                changed.insert(text);
            }
        }
        for text in unwanted {
            self.outflow.withdraw(text, &self.gateway);
        }
        for prefix in mem::take(&mut self.withdrawn) {
            self.subscribe_upstream(socket, Demand::Unsubscribe, &prefix)?;
        }
        for text in changed {
            switch.recount(text);
        }
        self.outflow.deliver(&mut self.out, switch);
        self.out.flush();
        if mem::take(&mut self.has_untold_loss)
            && let Some(node) = &self.gateway.node
        {
            // This fails only if the gateway has closed, which gives its subscribers an open gap too.
            drop(inner::report_unknown_loss(node));
        }
        if now >= self.next_report {
            self.report(now);
            self.inflow.expire(&self.gateway, now);
        }
        Ok(())
    }

    /// Whether a node that is connected to the gateway publishes what plain subscribers want.
    pub(crate) fn has_publishing_nodes(&self) -> bool {
        let stats = self.gateway.node.as_ref().and_then(|node| node.stats().ok());
        stats.is_some_and(|stats| stats.publishers > 0)
    }

    /// Ends the plain subscribers' streams because the broker is stopping. Like a proxy, it sends a
    /// gap if a publisher is still there, since that may go on publishing.
    pub(crate) fn end_streams(&mut self, had_publishing_nodes: bool) {
        if had_publishing_nodes || self.out.sender.has_publishers() {
            self.out.put_gap(Gap::Unknown);
            self.out.flush();
        }
    }

    pub(crate) fn on_subscribers_message(&mut self) {
        self.losses.add(Loss::FromSubscriber, 1);
    }

    pub(crate) fn take_troubles(&mut self) -> Vec<String> {
        mem::take(&mut self.troubles)
    }

    pub(crate) fn gateway_node(&self) -> Option<Node> {
        self.gateway.node.clone()
    }

    /// Records a change in a subscriber's prefixes, and returns whether anything changed. A
    /// subscriber that goes past its limit is expelled.
    fn account(&mut self, peer: PeerId, demand: Demand, prefix: &[u8]) -> bool {
        let Prefixes { all, bytes } = self.subscribers.entry(peer).or_default();
        let counts = if demand == Demand::Unsubscribe {
            let was_subscribed = all.remove(prefix);
            if was_subscribed {
                *bytes -= prefix.len();
            }
            was_subscribed
        } else if all.len() >= MAX_PREFIXES || *bytes + prefix.len() > MAX_PREFIX_BYTES {
            self.out.sender.expel(peer, "it has over 65,536 subscriptions, or over 1 MiB of them");
            false
        } else {
            let is_new = all.insert(prefix.into());
            if is_new {
                *bytes += prefix.len();
            }
            is_new
        };
        if all.is_empty() {
            self.subscribers.remove(&peer);
        }
        counts
    }

    fn add_outflow(
        &mut self,
        peer: PeerId,
        (prefix, text): (&[u8], &str),
        switch: &Switch<Sockets>,
    ) {
        let all = &self.subscribers[&peer].all;
        let is_new = |topic: &str| {
            let mut starts = (0..=topic.len()).map(|end| &topic.as_bytes()[..end]);
            topic.as_bytes().starts_with(prefix)
                && !starts.any(|start| start != prefix && all.contains(start))
        };
        let frames =
            self.outflow.last_values(text, |topic| is_new(topic) && switch.keep_last(topic) > 0);
        if !frames.is_empty() {
            self.out.sender.send_to(peer, &frames);
        }
        if let Err(error) = self.outflow.add(text, &mut self.gateway) {
            self.out.sender.expel(peer, &format!("the gateway to the nodes has failed: {error}"));
        }
    }

    fn report(&mut self, now: Instant) {
        self.troubles.extend(self.losses.take());
        self.next_report =
            now + if self.troubles.is_empty() { REPORT_PERIOD / 10 } else { REPORT_PERIOD };
    }
}

/// Leaves out each subscription that is withdrawn again, together with its withdrawal. This saves
/// much work, because one change can concern every topic and one read can bring thousands of
/// changes.
fn lasting(changes: &[Change]) -> impl Iterator<Item = &Change> {
    let mut made = HashMap::default();
    let mut lasts = vec![true; changes.len()];
    for (place, (peer, demand, prefix)) in changes.iter().enumerate() {
        if *demand == Demand::Subscribe {
            made.insert((peer, prefix), place);
        } else if let Some(start) = made.remove(&(peer, prefix)) {
            lasts[start] = false;
            lasts[place] = false;
        }
    }
    changes.iter().zip(lasts).filter_map(|(change, lasts)| lasts.then_some(change))
}

impl Gateway {
    fn node(&mut self) -> Result<&Node, Error> {
        let node = match self.node.take() {
            Some(node) => node,
            None => {
                let options =
                    NodeOptions::unnamed().name("plain sockets")?.broker(&self.endpoint)?;
                Node::with_options(inner::gateway(options.max_message_bytes(self.largest)?))?
            }
        };
        Ok(self.node.insert(node))
    }
}
