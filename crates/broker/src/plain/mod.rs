//! Plain ZeroMQ sockets at a broker.
//!
//! Between themselves it is a proxy. To the nodes, one more node stands for them all: the gateway,
//! which starts when it is first needed. `inflow` publishes there what plain publishers send, and
//! `outflow` subscribes there to what plain subscribers want.

mod batch;
mod inflow;
mod last_values;
mod losses;
mod outflow;

use std::collections::BTreeSet;
use std::mem;
use std::task::Waker;
use std::time::{Duration, Instant};

use fanwire_node::{Node, NodeOptions, backstage};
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

/// The most prefixes of one plain subscriber, and the most bytes in them.
const MAX_PREFIXES: usize = 65_536;
const MAX_PREFIX_BYTES: usize = 1 << 20;
/// Past so many subscriptions of all clients, plain publishers are asked for everything, for good.
const MAX_SUBSCRIPTIONS: usize = 1_000_000;
/// A node subscribes before it says hello, and would meanwhile count as a plain subscriber.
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
    /// Those who have subscribed as nodes do, and when that is to count.
    possible_nodes: HashMap<PeerId, Instant>,
    /// The number and the size of all clients' subscriptions.
    subscriptions: usize,
    subscription_bytes: usize,
    asks_for_all: bool,
    losses: Losses,
    next_report: Instant,
    troubles: Vec<String>,
}

/// Whether a plain subscriber wants a prefix from now on.
type Change = (PeerId, bool, Box<[u8]>);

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
    /// The gateway connects to `inside`, and has `waker` woken when it has messages.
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
            next_report: Instant::now(),
            troubles: Vec::new(),
        }
    }

    /// A plain publisher has sent a message.
    #[inline]
    pub(crate) fn on_message(
        &mut self,
        message: Message<'_>,
        switch: &Switch<Sockets>,
        now: Instant,
    ) {
        let (frames, largest) = (frames_of(&message), self.gateway.largest);
        let is_too_large = frames.len() > largest && inflow::value_len(message) > largest;
        if is_too_large {
            self.out.put_gap(Gap::AtMost(1));
        } else if !self.subscribers.is_empty() || !self.changes.is_empty() {
            self.out.put(|all| all.extend_from_slice(frames));
        }
        let not_forwarded = self.inflow.publish(message, &mut self.gateway, switch, now).err();
        if let Some(loss) = is_too_large.then_some(Loss::Size).or(not_forwarded) {
            self.losses.add(loss, 1);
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
        self.out.put_gap(gap);
    }

    pub(crate) fn on_subscription(
        &mut self,
        peer: PeerId,
        wants: bool,
        prefix: &[u8],
        now: Instant,
    ) {
        if prefix == NODES_PREFIX && wants {
            self.possible_nodes.insert(peer, now + HELLO_TIME);
        } else if prefix != NODES_PREFIX || self.possible_nodes.remove(&peer).is_none() {
            self.changes.push((peer, wants, prefix.into()));
        }
    }

    /// Notes that one more client wants a prefix, or one fewer.
    pub(crate) fn on_demand_change(
        &mut self,
        socket: &mut AnySocket,
        wants: bool,
        prefix: &[u8],
    ) -> Result<(), Error> {
        if wants {
            return self.subscribe_upstream(socket, wants, prefix);
        }
        self.withdrawn.push(prefix.into());
        Ok(())
    }

    /// Tells the plain publishers of such a change.
    fn subscribe_upstream(
        &mut self,
        socket: &mut AnySocket,
        wants: bool,
        prefix: &[u8],
    ) -> Result<(), Error> {
        if self.asks_for_all {
            return Ok(());
        }
        if wants {
            self.subscriptions += 1;
            self.subscription_bytes += prefix.len();
        } else {
            self.subscriptions -= 1;
            self.subscription_bytes -= prefix.len();
        }
        self.asks_for_all = self.subscriptions > MAX_SUBSCRIPTIONS
            || self.subscription_bytes > 128 * MAX_SUBSCRIPTIONS;
        socket.subscribe(wants, if self.asks_for_all { b"" } else { prefix })
    }

    /// Acts on the changes of subscription, and sends what has come for the plain subscribers.
    pub(crate) fn turn(
        &mut self,
        socket: &mut AnySocket,
        switch: &mut Switch<Sockets>,
        now: Instant,
    ) -> Result<(), Error> {
        let plain = self.possible_nodes.extract_if(|_, due| now >= *due);
        self.changes.extend(plain.map(|(peer, _)| (peer, true, NODES_PREFIX.into())));
        let (changes, mut changed) = (mem::take(&mut self.changes), BTreeSet::new());
        let mut unwanted = Vec::new();
        for &(peer, wants, ref prefix) in lasting(&changes) {
            if self.account(peer, wants, prefix) {
                self.on_demand_change(socket, wants, prefix)?;
                let Some(text) = outflow::as_text(prefix) else { continue };
                if wants {
                    self.add_outflow(peer, (prefix, text), switch);
                } else {
                    unwanted.push(text);
                }
                changed.insert(text);
            }
        }
        unwanted.into_iter().for_each(|text| self.outflow.withdraw(text, &self.gateway));
        for prefix in mem::take(&mut self.withdrawn) {
            self.subscribe_upstream(socket, false, &prefix)?;
        }
        changed.into_iter().for_each(|text| switch.recount(text));
        self.outflow.deliver(&mut self.out, switch);
        self.out.flush();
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

    /// The broker is stopping. Like a proxy, it ends the subscribers' streams with a gap if a
    /// publisher is still there, since that may go on publishing.
    pub(crate) fn end_streams(&mut self, had_publishing_nodes: bool) {
        if had_publishing_nodes || self.out.sender.has_publishers() {
            self.out.put_gap(Gap::Unknown);
            self.out.flush();
        }
    }

    pub(crate) fn take_troubles(&mut self) -> Vec<String> {
        mem::take(&mut self.troubles)
    }

    pub(crate) fn gateway_node(&self) -> Option<Node> {
        self.gateway.node.clone()
    }

    /// Returns whether the change counts. A subscriber that goes past its limit is expelled.
    fn account(&mut self, peer: PeerId, wants: bool, prefix: &[u8]) -> bool {
        let Prefixes { all, bytes } = self.subscribers.entry(peer).or_default();
        let counts = if !wants {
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

/// Leaves out each subscription that is withdrawn again, with its withdrawal. One change can
/// concern every topic, and one read can bring thousands.
fn lasting(changes: &[Change]) -> impl Iterator<Item = &Change> {
    let (mut made, mut lasts) = (HashMap::default(), vec![true; changes.len()]);
    for (place, (peer, wants, prefix)) in changes.iter().enumerate() {
        if *wants {
            made.insert((peer, prefix), place);
        } else if let Some(start) = made.remove(&(peer, prefix)) {
            (lasts[start], lasts[place]) = (false, false);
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
                Node::with_options(backstage::gateway(options.max_message_bytes(self.largest)?))?
            }
        };
        Ok(self.node.insert(node))
    }
}
