//! A subscriber: it tells its publishers what it wants, and its program what a broken connection may have cost.
//!
//! Subscriptions are state, outside any queue, and each new publisher gets them all.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use fanwire_core::limits::MAX_PREFIX;
use fanwire_core::{Error, Reason};
use fanwire_zmtp::{Command, Gap, SocketType};

use super::behaviour::{Behaviour, SubscriptionConfig};
use super::cancelled::{Cancelled, Progress};
use crate::keys::{EndpointKey, PeerKey};
use crate::link::{Attachment, Opened, Side, SubscriptionChange};
use crate::peers::{Peer, Peers, Writing};
use crate::queue::{Queue, Run};

#[derive(Debug, Default)]
pub(crate) struct Subscribe {
    config: SubscriptionConfig,
    /// Whether a new `connect` is to have no queue until it has a peer.
    immediate: bool,
    /// The open peers that are told the subscriptions.
    publishers: BTreeSet<PeerKey>,
    /// The endpoints that are being dialled, and that keep an XSUB's messages for their next peer.
    dialled: BTreeMap<EndpointKey, Dialled>,
    /// The endpoints whose publisher left in good order. If one comes back, it may have sent something meanwhile.
    interrupted: HashSet<EndpointKey>,
    /// The prefixes that a forwarder with groups has lately cancelled.
    cancelled: Cancelled<Progress>,
}

#[derive(Debug, Default)]
struct Dialled {
    held: Option<Queue>,
    is_parting: bool,
}

impl Subscribe {
    pub(super) fn configure(&mut self, config: SubscriptionConfig, immediate: bool) {
        self.config = config;
        self.immediate = immediate;
    }

    pub(crate) fn has_publishers(&self) -> bool {
        !self.publishers.is_empty()
    }

    pub(crate) fn subscribe(&mut self, prefix: &[u8], peers: &mut Peers) -> Result<(), Error> {
        let filter = &mut peers.context.inboxes.filter;
        let is_new = !filter.repeat(prefix);
        if is_new {
            let (count, bytes) = (filter.len() + 1, filter.bytes() + prefix.len());
            Error::check_limit("the prefix's size in bytes", prefix.len(), MAX_PREFIX)?;
            Error::check_limit("the number of subscriptions", count, self.config.max_count)?;
            Error::check_limit("the subscriptions' size in bytes", bytes, self.config.max_bytes())?;
            filter.insert(prefix);
        }
        if is_new || self.config.repeats {
            self.tell_publishers(SubscriptionChange::Subscribe(prefix), peers);
        }
        Ok(())
    }

    /// Undoes one subscription, and returns whether it was the prefix's last.
    pub(crate) fn unsubscribe(&mut self, prefix: &[u8], peers: &mut Peers) -> Result<bool, Error> {
        let left = peers.context.inboxes.filter.remove_once(prefix);
        if left == Some(0) || (self.config.repeats_cancels && prefix.len() <= MAX_PREFIX) {
            self.tell_publishers(SubscriptionChange::Cancel(prefix), peers);
        }
        Ok(left.ok_or(Error::NotSubscribed)? == 0)
    }

    /// Sends one message of an XSUB to all of its publishers, and keeps it for those that it is dialling.
    pub(crate) fn send_upstream(&mut self, frames: &[u8], peers: &mut Peers) {
        let message = Run::borrowed(frames, 1);
        peers.begin_round(1);
        let mut reached = HashSet::new();
        for key in peers.keys_where(Peer::takes_messages) {
            reached.insert(peers[key].attachment.key);
            peers.offer(key, message, Writing::AtFlush, |_| 0);
        }
        for (endpoint, dialled) in &mut self.dialled {
            if !dialled.is_parting && !reached.contains(endpoint) {
                dialled.held.get_or_insert_with(|| peers.context.send_queue()).push(message, |_| 0);
            }
        }
    }

    /// Tells all publishers that some of the messages that are forwarded to them are missing.
    pub(crate) fn forward_gap(&mut self, gap: Gap, peers: &mut Peers) {
        if gap != Gap::Resubscribed {
            for &key in &self.publishers {
                peers[key].send_queue.push_gap(gap.as_upper_bound());
                peers.mark(key);
            }
        }
    }

    fn tell_publishers(&mut self, change: SubscriptionChange<'_>, peers: &mut Peers) {
        // A plain subscriber's program knows of the pause between its subscriptions, and a forwarder's does not.
        let forwards =
            !matches!(peers.context.role.socket_type, SocketType::Sub | SocketType::Dish);
        let may_renew =
            forwards && change.is_subscribe() && peers.context.inboxes.filter.has_shrunk();
        for &key in &self.publishers {
            if !peers.is_live(key) {
                continue;
            }
            if may_renew {
                announce_renewal(key, change.prefix(), peers);
            }
            let (link, mut context) = peers.link(key);
            link.send_subscription(change, &mut context);
            // If changes pile up for a publisher that is not reading, it is cheaper to make a new connection,
            // which gets only the present set.
            if let Some(session) = peers[key].link.session()
                && session.backlog() > 2 * self.config.max_bytes() + session.max_message_bytes()
            {
                peers.drop_peer(key, Reason::Overflow);
            }
            peers.mark(key);
        }
        if forwards && !peers.groups().is_empty() {
            self.mark_holes_in_groups(change, peers);
        }
        for index in 0..peers.groups().len() {
            let key = peers.groups()[index];
            let (link, mut context) = peers.link(key);
            link.send_subscription(change, &mut context);
        }
    }

    /// A group's link drops a prefix for as long as that is cancelled. If a forwarder subscribes again before it has
    /// read the messages from before, its new subscriber gets those and then a hole, so a gap goes behind them.
    fn mark_holes_in_groups(&mut self, change: SubscriptionChange<'_>, peers: &mut Peers) {
        let now =
            Progress { time: peers.context.now, bytes: peers.context.inboxes.received_bytes() };
        if !change.is_subscribe() {
            self.cancelled.note(change.prefix(), now.after_flight());
        } else if self.cancelled.precedes(change.prefix(), now) {
            for key in peers.groups().to_vec() {
                let endpoint = peers[key].attachment.id;
                peers.context.inboxes.push_gap_behind_unread(endpoint, Gap::Resubscribed);
            }
        }
    }

    /// Whether a peer is one of several proxies. Messages may then go on through another, so what its end has
    /// cost cannot wait to be told until it is back.
    fn has_stand_in(&self, key: PeerKey, peers: &Peers) -> bool {
        let is_proxy = |key: PeerKey| {
            let peer = &peers[key];
            peer.attachment.side == Side::Dialling
                && peer.negotiated.is_some_and(|it| it.peer.socket_type == SocketType::XPub)
        };
        is_proxy(key) && self.publishers.iter().any(|&other| other != key && is_proxy(other))
    }
}

/// Tells a Fanwire publisher how far a forwarder has read, before that subscribes to a prefix. The publisher can
/// then tell whether messages from an earlier subscription to it are still on their way.
fn announce_renewal(key: PeerKey, prefix: &[u8], peers: &mut Peers) {
    let Some(inbox) = peers[key].inbox.filter(|_| peers[key].stats.fanwire) else { return };
    // At a broker, a subscription counts from the poll that has brought it. So the messages that the broker has
    // read since that poll still go to the new subscriber.
    let read = match peers.context.role.publishes() {
        true => peers.context.inboxes.read_before_poll(inbox),
        false => peers.context.inboxes.read(inbox),
    };
    if let Some(session) = peers[key].link.session_mut() {
        session.put_command(Command::Renew { read, prefix });
    }
}

impl Behaviour for Subscribe {
    fn admit(&mut self, key: PeerKey, _: &mut Opened, peers: &mut Peers) -> Result<(), Reason> {
        let peer = &mut peers[key];
        if let Some(held) = self.dialled.get_mut(&peer.attachment.key).and_then(|it| it.held.take())
        {
            peer.stats.sent = held.messages() as u64 + held.dropped();
            peer.send_queue = held;
        }
        Ok(())
    }

    fn on_open(&mut self, key: PeerKey, peers: &mut Peers) {
        self.publishers.insert(key);
        if let Some((session, context)) = peers.session(key) {
            session.put_subscriptions(&context);
        }
        if let Some(inbox) = peers[key].inbox
            && self.interrupted.remove(&peers[key].attachment.key)
            && !peers.context.inboxes.filter.is_empty()
        {
            peers.context.inboxes.push_gap(inbox, Gap::Unknown);
        }
    }

    fn on_leaving(&mut self, key: PeerKey, reason: &Reason, peers: &mut Peers) {
        let (peer, inboxes) = (&peers[key], &peers.context.inboxes);
        let (Some(session), Some(inbox)) = (peer.link.session(), peer.inbox) else { return };
        // With no subscription a break costs nothing, unless messages from before it are waiting, which a new
        // subscription would let through.
        if *reason == Reason::Detached || (inboxes.filter.is_empty() && !inboxes.is_busy(inbox)) {
            return;
        }
        // A stock publisher never says goodbye. The nearest that it comes is to close between two messages.
        let is_stock_close =
            !peer.stats.fanwire && *reason == Reason::Closed && !self.has_stand_in(key, peers);
        if !is_stock_close && !session.heard_goodbye() {
            peers.context.inboxes.push_gap(inbox, Gap::Unknown);
        } else if is_stock_close || peer.attachment.side == Side::Dialling {
            self.interrupted.insert(peer.attachment.key);
        }
    }

    fn forget_peer(&mut self, key: PeerKey, _: &mut Peers) {
        self.publishers.remove(&key);
    }

    fn on_dialling(&mut self, attachment: &Attachment, _: &mut Peers) {
        if !self.immediate {
            self.dialled.entry(attachment.key).or_default();
        }
    }

    fn on_parting(&mut self, endpoint: EndpointKey, _: &mut Peers) {
        if let Some(dialled) = self.dialled.get_mut(&endpoint) {
            dialled.is_parting = true;
        }
    }

    fn on_dialling_ended(&mut self, endpoint: EndpointKey, peers: &mut Peers) {
        if let Some(Dialled { held: Some(held), is_parting: true }) = self.dialled.remove(&endpoint)
        {
            peers.context.reporter.count_unsent(held.messages() as u64);
        }
    }

    fn forget_endpoint(&mut self, endpoint: EndpointKey) {
        self.interrupted.remove(&endpoint);
    }

    fn awaits_peer(&self, endpoint: EndpointKey, _: &Peers) -> bool {
        let parting = self.dialled.get(&endpoint).filter(|dialled| dialled.is_parting);
        parting.and_then(|dialled| dialled.held.as_ref()).is_some_and(|held| held.messages() > 0)
    }

    fn update_queues(&mut self, model: &Queue) {
        for held in self.dialled.values_mut().filter_map(|dialled| dialled.held.as_mut()) {
            held.follow(model);
        }
    }
}
