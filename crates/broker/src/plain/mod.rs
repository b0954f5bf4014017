//! Plain ZeroMQ sockets at a broker.
//!
//! Between themselves it is a proxy. To the nodes, one more node stands for them all: the gateway, which
//! starts when it is first needed. `inflow` publishes there what plain publishers send, and `outflow`
//! subscribes there to what plain subscribers want.

mod inflow;
mod last_values;
mod losses;
mod outflow;

use std::collections::BTreeSet;
use std::mem;
use std::task::Waker;
use std::time::{Duration, Instant};

use fanwire_node::relay::{Limits, NODES_PREFIX, Switch};
use fanwire_node::{Node, NodeOptions, backstage};
use fanwire_socket::compat::{AnySocket, Courier, frames_of};
use fanwire_socket::{Endpoint, Error, Gap, Message, PeerId};
use foldhash::{HashMap, HashSet};

use crate::ports::Sockets;
use inflow::Inflow;
use losses::{Loss, Losses};
use outflow::Outflow;

/// Messages for plain subscribers go in batches of up to this size.
const BATCH: usize = 256 * 1024;
/// The most prefixes of one plain subscriber, and the most bytes in them.
const MAX_PREFIXES: usize = 65_536;
const MAX_PREFIX_BYTES: usize = 1 << 20;
/// Past so many subscriptions of all clients, plain publishers are asked for everything, for good.
const MAX_WISHES: usize = 1_000_000;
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
    /// Those who have subscribed as nodes do, and when that is to count.
    strangers: HashMap<PeerId, Instant>,
    /// The number and the size of all clients' subscriptions.
    wishes: usize,
    wish_bytes: usize,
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

/// The messages that are about to go to the plain subscribers.
#[derive(Debug)]
struct Batch {
    courier: Courier,
    frames: Vec<u8>,
    messages: usize,
}

#[derive(Debug)]
struct Gateway {
    node: Option<Node>,
    endpoint: Endpoint,
    largest: usize,
}

impl Plain {
    /// The gateway connects to `inside`, and has `waker` woken when it has messages.
    pub(crate) fn new(courier: Courier, inside: Endpoint, limits: Limits, waker: Waker) -> Self {
        Self {
            out: Batch { courier, frames: Vec::new(), messages: 0 },
            gateway: Gateway { node: None, endpoint: inside, largest: limits.largest },
            inflow: Inflow::default(),
            outflow: Outflow::new(limits.queue, waker),
            subscribers: HashMap::default(),
            changes: Vec::new(),
            strangers: HashMap::default(),
            wishes: 0,
            wish_bytes: 0,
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
            self.out.put_gap(Some(1));
        } else if !self.subscribers.is_empty() || !self.changes.is_empty() {
            self.out.put(|all| all.extend_from_slice(frames));
        }
        let unheard = self.inflow.publish(message, &mut self.gateway, switch, now).err();
        if let Some(loss) = is_too_large.then_some(Loss::Size).or(unheard) {
            self.losses.add(loss, 1);
        }
    }

    pub(crate) fn on_gap(&mut self, gap: Gap) {
        match gap.lost() {
            Some(lost) => self.losses.add(Loss::Reported, lost),
            None => self.losses.add(Loss::Unknown, 1),
        }
        self.out.put_gap(gap.lost());
    }

    pub(crate) fn on_subscription(
        &mut self,
        peer: PeerId,
        wants: bool,
        prefix: &[u8],
        now: Instant,
    ) {
        if prefix == NODES_PREFIX && wants {
            self.strangers.insert(peer, now + HELLO_TIME);
        } else if prefix != NODES_PREFIX || self.strangers.remove(&peer).is_none() {
            self.changes.push((peer, wants, prefix.into()));
        }
    }

    /// Tells the plain publishers that one more client wants a prefix, or one fewer.
    pub(crate) fn pass_up(
        &mut self,
        socket: &mut AnySocket,
        wants: bool,
        prefix: &[u8],
    ) -> Result<(), Error> {
        if self.asks_for_all {
            return Ok(());
        }
        self.wishes = if wants { self.wishes + 1 } else { self.wishes - 1 };
        self.wish_bytes =
            if wants { self.wish_bytes + prefix.len() } else { self.wish_bytes - prefix.len() };
        self.asks_for_all = self.wishes > MAX_WISHES || self.wish_bytes > 128 * MAX_WISHES;
        socket.subscribe(wants, if self.asks_for_all { b"" } else { prefix })
    }

    /// Acts on the changes of subscription, and sends what has come for the plain subscribers.
    pub(crate) fn turn(
        &mut self,
        socket: &mut AnySocket,
        switch: &mut Switch<Sockets>,
        now: Instant,
    ) -> Result<(), Error> {
        let plain = self.strangers.extract_if(|_, due| now >= *due);
        self.changes.extend(plain.map(|(peer, _)| (peer, true, NODES_PREFIX.into())));
        let (changes, mut changed) = (mem::take(&mut self.changes), BTreeSet::new());
        for &(peer, wants, ref prefix) in lasting(&changes) {
            if self.account(peer, wants, prefix) {
                self.pass_up(socket, wants, prefix)?;
                if let Some(text) = outflow::as_text(prefix) {
                    self.change_outflow(peer, wants, (prefix, text), switch);
                    changed.insert(text);
                }
            }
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

    pub(crate) fn take_troubles(&mut self) -> Vec<String> {
        mem::take(&mut self.troubles)
    }

    pub(crate) fn gateway_node(&self) -> Option<Node> {
        self.gateway.node.clone()
    }

    /// Returns whether the change counts. A subscriber that goes past its limit is expelled.
    fn account(&mut self, peer: PeerId, wants: bool, prefix: &[u8]) -> bool {
        let Prefixes { all, bytes } = self.subscribers.entry(peer).or_default();
        let counts = match wants {
            true if all.len() >= MAX_PREFIXES || *bytes + prefix.len() > MAX_PREFIX_BYTES => {
                self.out
                    .courier
                    .expel(peer, "it has over 65,536 subscriptions, or over 1 MiB of them");
                false
            }
            true => all.insert(prefix.into()).then(|| *bytes += prefix.len()).is_some(),
            false => all.remove(prefix).then(|| *bytes -= prefix.len()).is_some(),
        };
        if all.is_empty() {
            self.subscribers.remove(&peer);
        }
        counts
    }

    fn change_outflow(
        &mut self,
        peer: PeerId,
        wants: bool,
        (prefix, text): (&[u8], &str),
        switch: &Switch<Sockets>,
    ) {
        if !wants {
            self.outflow.withdraw(text, &self.gateway);
        } else {
            let all = &self.subscribers[&peer].all;
            let is_new = |topic: &str| {
                let mut starts = (0..=topic.len()).map(|end| &topic.as_bytes()[..end]);
                topic.as_bytes().starts_with(prefix)
                    && !starts.any(|start| start != prefix && all.contains(start))
            };
            let frames = self
                .outflow
                .last_values(text, |topic| is_new(topic) && switch.keep_last(topic) > 0);
            if !frames.is_empty() {
                self.out.courier.send_to(peer, &frames);
            }
            if let Err(error) = self.outflow.add(text, &mut self.gateway) {
                self.out
                    .courier
                    .expel(peer, &format!("the gateway to the nodes has failed: {error}"));
            }
        }
    }

    fn report(&mut self, now: Instant) {
        self.troubles.extend(self.losses.take());
        self.next_report =
            now + if self.troubles.is_empty() { REPORT_PERIOD / 10 } else { REPORT_PERIOD };
    }
}

/// Leaves out each subscription that is withdrawn again, with its withdrawal. One change can concern
/// every topic, and one read can bring thousands.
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

impl Batch {
    /// `write` appends one message.
    #[inline]
    fn put(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        write(&mut self.frames);
        self.messages += 1;
        if self.frames.len() >= BATCH {
            self.flush();
        }
    }

    fn put_gap(&mut self, lost: Option<u64>) {
        self.flush();
        self.courier.publish_gap(lost);
    }

    fn flush(&mut self) {
        if self.messages > 0 {
            // A queue is charged for the messages, and so must not keep spare room alive.
            self.courier.publish(self.frames.clone().into(), mem::take(&mut self.messages));
            self.frames.clear();
            self.frames.shrink_to(2 * BATCH);
        }
    }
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
