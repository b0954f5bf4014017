//! A publisher: it gives each message to the peers that have subscribed to a prefix of it.

mod failover;
mod fanout;
mod match_cache;
mod matches;
mod renewals;
mod subscribers;
mod table;

use std::time::{Duration, Instant};

use fanwire_core::{Overflow, Reason};
use fanwire_sys::lending::LENT_FROM;
use fanwire_zmtp::{Command, Gap, Stall, frame};

use super::behaviour::{Behaviour, Credit, SubscriptionConfig, takes_at_once};
use crate::keys::PeerKey;
use crate::link::{Lifecycle, SubscriptionChange};
use crate::payload::sealed::Parts;
use crate::peers::{Peers, Writing};
use crate::queue::Run;
use crate::role::Role;
use failover::Failover;
use fanout::{Eligible, Fanout};
use matches::Matcher;
use subscribers::Subscribers;

/// A publisher that has had no room for this long is not merely following a slow subscriber.
const STALLED: Duration = Duration::from_secs(1);

/// The settings of a publisher.
#[derive(Debug, Clone, Default)]
pub struct PublishConfig {
    /// Whether it sends through only one of its proxies at a time.
    pub failover: bool,
    /// The message that each new subscriber is sent.
    pub welcome: Option<Vec<u8>>,
    /// Whether subscriptions are only shown to the program, which then makes its own.
    pub manual_subscriptions: bool,
    /// Whether an XPUB also accepts publishers, and is an XSUB to them. This cannot be changed later.
    pub two_way: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Publish {
    welcome: Option<Vec<u8>>,
    subscribers: Subscribers,
    matcher: Matcher,
    failover: Option<Failover>,
    blocked: Option<Blocked>,
}

/// A send has found no room since some time.
#[derive(Debug, Clone, Copy)]
struct Blocked {
    since: Instant,
    /// The peer whose queue had none, and the bytes that were to go.
    peer: PeerKey,
    len: usize,
}

impl Publish {
    pub(super) fn new(role: Role) -> Self {
        let subscribers =
            if role.matches_exactly() { Subscribers::exact() } else { Subscribers::default() };
        Self { subscribers, ..Self::default() }
    }

    /// The number of different prefixes that the subscribers have.
    pub(crate) fn count_prefixes(&self) -> usize {
        self.subscribers.table.len()
    }

    /// Sends whole messages on `topic` to one peer alone, if that has subscribed to it.
    pub(crate) fn send_to_one(&self, key: PeerKey, topic: &[u8], run: Run<'_>, peers: &mut Peers) {
        peers.begin_round(run.messages);
        if self.fanout().recipients(topic, peers).contains(&key) {
            peers.offer(key, run, Writing::AtOnce, |_| 0);
        }
    }

    pub(super) fn configure(&mut self, config: &PublishConfig, subscriptions: SubscriptionConfig) {
        self.welcome = config.welcome.clone();
        self.subscribers.config = subscriptions;
        self.subscribers.is_manual = config.manual_subscriptions;
        self.failover = config.failover.then(|| self.failover.take().unwrap_or_default());
    }

    /// Acts on a peer's request, or leaves that to an XPUB's program.
    pub(crate) fn on_request(
        &mut self,
        key: PeerKey,
        change: SubscriptionChange<'_>,
        peers: &mut Peers,
    ) {
        if !peers[key].takes_messages() {
            return;
        }
        if self.subscribers.is_manual {
            self.subscribers.pass_on(key, change, peers)
        } else {
            self.change(key, change, peers)
        }
    }

    /// Changes a peer's subscriptions.
    pub(crate) fn change(
        &mut self,
        key: PeerKey,
        change: SubscriptionChange<'_>,
        peers: &mut Peers,
    ) {
        if self.subscribers.change(key, change, peers)
            && let Some(failover) = &mut self.failover
        {
            failover.on_subscriptions(key, peers);
        }
    }

    /// Puts a gap between a forwarder's two subscriptions to a prefix, if it will pass on messages of both.
    pub(crate) fn on_renewal(&mut self, key: PeerKey, prefix: &[u8], read: u64, peers: &mut Peers) {
        if self.subscribers.renewals.leaves_hole(key, prefix, read) {
            peers[key].send_queue.push_gap(Gap::Resubscribed);
            peers.write(key);
        }
    }

    /// A broker has cancelled a prefix upstream. It may have been a node's, which no subscriber's leaving has shown.
    pub(crate) fn on_deserted(&mut self, prefix: &[u8], now: Instant) {
        self.subscribers.renewals.on_deserted(prefix, now);
    }

    /// Tells the subscribers that some of the messages that are forwarded to them are missing.
    pub(crate) fn forward_gap(&mut self, gap: Gap, peers: &mut Peers) {
        for key in peers.keys_where(|peer| peer.stats.subscriptions > 0 || gap == Gap::Resubscribed)
        {
            let own = match gap {
                Gap::Resubscribed => self.subscribers.renewals.gap_for(key, peers.context.now),
                _ => Some(gap.as_upper_bound()),
            };
            if let Some(own) = own.filter(|_| self.eligible().includes(key)) {
                peers[key].send_queue.push_gap(own);
                peers.mark(key);
            }
        }
    }

    /// Sends a message of `len` bytes that is too large for a run.
    pub(crate) fn send_large(&mut self, message: impl Parts, len: usize, peers: &mut Peers) {
        peers.begin_round(1);
        if let Some(failover) = &mut self.failover {
            failover.on_sending(1, peers);
        }
        self.subscribers.renewals.on_forwarded(len);
        self.fanout().send_large(message, len, peers);
    }

    /// The number of peers that get a message on `topic`.
    pub(crate) fn count_recipients(&self, topic: &[u8], peers: &Peers) -> usize {
        self.fanout().recipients(topic, peers).len()
    }

    /// Whether `count` subscribers are known to want `topic`, or to want anything if it is empty. If not, the
    /// subscribers in groups are asked.
    pub(crate) fn has_subscribers(&self, topic: &[u8], count: usize, peers: &mut Peers) -> bool {
        // A program that waits for thousands asks again as each one comes.
        if peers.len() < count && peers.groups().is_empty() {
            return false;
        }
        let mut connected = match topic {
            [] if !peers.context.role.matches_exactly() => {
                peers.keys_where(|peer| peer.stats.subscriptions > 0).into()
            }
            _ => self.subscribers.table.matching(topic),
        };
        connected.retain(|key| !peers[*key].can.is_group);
        if !connected.iter().any(|&key| self.eligible().includes(key)) {
            connected.clear();
        }
        let groups = peers.groups().to_vec();
        let in_groups = groups.iter().map(|&key| peers[key].link.count_subscribers(topic));
        let has_enough = connected.len() + in_groups.sum::<usize>() >= count;
        if !has_enough {
            let now = peers.context.now;
            for key in groups {
                peers[key].link.ask_subscribers(topic, now);
                peers.write(key);
            }
        }
        has_enough
    }

    /// Notes that a send has found room.
    #[inline]
    pub(crate) fn on_room(&mut self) {
        self.blocked = None;
    }

    /// Notes that a send of `len` bytes has found no room.
    pub(crate) fn on_blocked(&mut self, topic: Option<&[u8]>, len: usize, peers: &Peers) {
        let since = self.blocked.map_or(peers.context.now, |earlier| earlier.since);
        self.blocked = self.full_peer(topic, len, peers).map(|peer| Blocked { since, peer, len });
    }

    /// What a new subscriber is told of a publisher that has long been unable to send.
    pub(crate) fn stall(&self, peers: &Peers) -> Option<Stall> {
        let Blocked { since, peer, len } = self.blocked?;
        let peer = peers.get(peer).filter(|peer| !takes_at_once(&peer.send_queue, len))?;
        let time = peers.context.now.saturating_duration_since(since);
        (time >= STALLED).then(|| Stall { time, subscriber: peer.stats.address.parse().ok() })
    }

    pub(crate) fn has_failover(&self) -> bool {
        self.failover.is_some()
    }

    /// Whether a closing socket may yet need a proxy, to take over from the active one.
    pub(crate) fn is_in_reserve(&self, key: PeerKey, peers: &Peers) -> bool {
        let active = self.failover.as_ref().and_then(|failover| failover.active);
        active.is_some_and(|active| active != key)
            && peers.context.lifecycle == Lifecycle::Lingering
    }

    pub(crate) fn review_proxies(&mut self, peers: &mut Peers) {
        if let Some(failover) = &mut self.failover {
            failover.review(peers);
        }
    }

    /// Puts off the removal of a peer that has very many subscriptions. Returns whether it has.
    pub(crate) fn begin_retiring(&mut self, key: PeerKey, peers: &mut Peers) -> bool {
        self.subscribers.begin_retiring(key, peers)
    }

    pub(crate) fn continue_retiring(&mut self, peers: &mut Peers) {
        self.subscribers.continue_retiring(peers);
    }

    #[inline]
    fn eligible(&self) -> Eligible {
        self.failover.as_ref().map_or(Eligible::All, |failover| Eligible::Only(failover.active))
    }

    fn fanout(&self) -> Fanout<'_> {
        self.subscribers.fanout(self.eligible())
    }

    /// A subscriber of `topic` for which a message of `len` bytes would have to wait.
    fn full_peer(&self, topic: Option<&[u8]>, len: usize, peers: &Peers) -> Option<PeerKey> {
        let is_full = |&key: &PeerKey| !takes_at_once(&peers[key].send_queue, len);
        match topic {
            Some(topic) => self.fanout().recipients(topic, peers).into_iter().find(is_full),
            None => peers.iter().map(|(key, _)| key).find(is_full),
        }
    }
}

impl Behaviour for Publish {
    fn route(&mut self, run: Run<'_>, writing: Writing, peers: &mut Peers) {
        if let Some(failover) = &mut self.failover {
            failover.on_sending(run.messages, peers);
        }
        self.subscribers.renewals.on_forwarded(run.bytes.len());
        self.subscribers.fanout(self.eligible()).route(run, writing, &mut self.matcher, peers);
    }

    fn credit(&self, peers: &Peers) -> Credit {
        if peers.context.queues.overflow != Some(Overflow::Block) {
            return Credit::ENDLESS;
        }
        let each = peers.iter().map(|(_, peer)| Credit::of(&peer.send_queue));
        each.fold(Credit::of(&peers.context.send_queue()), |least, credit| Credit {
            bytes: least.bytes.min(credit.bytes),
            messages: least.messages.min(credit.messages),
        })
    }

    fn has_room(&self, topic: Option<&[u8]>, len: usize, peers: &Peers) -> bool {
        self.full_peer(topic, len, peers).is_none()
    }

    fn on_open(&mut self, key: PeerKey, peers: &mut Peers) {
        if peers[key].can.wants_everything {
            self.subscribers.add_to_everything(key, peers);
        }
        if let (Some(welcome), Some(session)) = (&self.welcome, peers[key].link.session_mut()) {
            session.put_greeting(welcome);
        }
    }

    /// A subscriber's message is a subscription in the form of ZMTP 3.0, or else is for an XPUB's program.
    fn on_messages(&mut self, key: PeerKey, run: Run<'_>, peers: &mut Peers) {
        for message in frame::messages(run.bytes) {
            match (Command::from_message(message), peers[key].inbox) {
                _ if peers[key].is_leaving() || peers.context.role.matches_exactly() => return,
                (Some(Command::Subscribe(prefix)), _) => {
                    self.on_request(key, SubscriptionChange::Subscribe(prefix), peers);
                }
                (Some(Command::Cancel(prefix)), _) => {
                    self.on_request(key, SubscriptionChange::Cancel(prefix), peers);
                }
                (_, Some(inbox)) if message.bytes.len() >= LENT_FROM => peers
                    .context
                    .inboxes
                    .push(inbox, Run { bytes: message.bytes, messages: 1, ..run }),
                (_, Some(inbox)) => {
                    peers.context.inboxes.push(inbox, Run::borrowed(message.bytes, 1))
                }
                (_, None) => {}
            }
        }
    }

    fn on_leaving(&mut self, key: PeerKey, reason: &Reason, peers: &mut Peers) {
        if let Some(failover) = &mut self.failover {
            failover.on_leaving(key, reason, peers);
        }
    }

    fn forget_peer(&mut self, key: PeerKey, peers: &mut Peers) {
        self.subscribers.forget(key, peers);
    }
}
