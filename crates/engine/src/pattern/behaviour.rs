//! What every pattern is told and asked, and the settings that several share.

use std::time::Duration;

use fanwire_core::limits::MAX_PREFIX;
use fanwire_core::{Overflow, Reason};

use crate::keys::{EndpointKey, PeerKey};
use crate::link::{Attachment, Opened};
use crate::peers::{Peers, Writing};
use crate::queue::{Queue, Run};
use crate::timers::Timer;

/// How soon a publisher learns of messages that our receive queue has dropped.
const REPORT_DELAY: Duration = Duration::from_millis(100);

/// The calls that every pattern takes. The defaults are those of a socket that only receives.
pub(crate) trait Behaviour {
    /// Hands messages that the program has sent to the peers that are to get them.
    fn route(&mut self, _run: Run<'_>, _writing: Writing, _peers: &mut Peers) {}

    /// How much can be sent, on any topics, before a send may have to wait.
    fn credit(&self, _peers: &Peers) -> Credit {
        Credit::ENDLESS
    }

    /// Whether a message of `len` bytes can go now. With no `topic`, whether one on any topic can.
    fn has_room(&self, _topic: Option<&[u8]>, _len: usize, _peers: &Peers) -> bool {
        false
    }

    /// Decides whether the socket accepts a peer whose link has opened.
    fn admit(
        &mut self,
        _key: PeerKey,
        _opened: &mut Opened,
        _peers: &mut Peers,
    ) -> Result<(), Reason> {
        Ok(())
    }

    /// A peer has been accepted, and has its inbox.
    fn on_open(&mut self, _key: PeerKey, _peers: &mut Peers) {}

    /// Messages have come from a peer.
    fn on_messages(&mut self, key: PeerKey, run: Run<'_>, peers: &mut Peers) {
        deliver(key, run, peers);
    }

    /// A peer is about to be closed, and still has its queue.
    fn on_leaving(&mut self, _key: PeerKey, _reason: &Reason, _peers: &mut Peers) {}

    /// A peer is to get no new messages, because it has been closed or its endpoint has been detached.
    fn forget_peer(&mut self, _key: PeerKey, _peers: &mut Peers) {}

    /// The socket has begun to dial an endpoint.
    fn on_dialling(&mut self, _attachment: &Attachment, _peers: &mut Peers) {}

    /// An endpoint has been detached, and is to get only what is queued for it.
    fn on_parting(&mut self, _endpoint: EndpointKey, _peers: &mut Peers) {}

    /// An endpoint will be dialled no more. What waits for its next peer is lost.
    fn on_dialling_ended(&mut self, _endpoint: EndpointKey, _peers: &mut Peers) {}

    /// An endpoint has gone, and so have all of its peers.
    fn forget_endpoint(&mut self, _endpoint: EndpointKey) {}

    /// Whether messages wait for an endpoint's next peer, so that closing has to go on dialling.
    fn awaits_peer(&self, _endpoint: EndpointKey, _peers: &Peers) -> bool {
        false
    }

    /// Has the queues that no peer holds [follow](Queue::follow) `model`.
    fn update_queues(&mut self, _model: &Queue) {}
}

/// Puts a peer's messages into its inbox.
#[inline]
pub(super) fn deliver(key: PeerKey, run: Run<'_>, peers: &mut Peers) {
    let Some(inbox) = peers[key].inbox else { return };
    let socket = &mut peers.context;
    let dropped = socket.inboxes.queue(inbox).dropped();
    socket.inboxes.push(inbox, run);
    let queue = socket.inboxes.queue(inbox);
    if queue.has_failed() {
        peers.drop_peer(key, Reason::Overflow);
    } else if queue.dropped() > dropped {
        socket.timers.fire_by(Timer::Sweep, socket.now + REPORT_DELAY);
    }
}

/// Whether a send of `len` bytes to this queue would not have to wait.
pub(super) fn takes_at_once(queue: &Queue, len: usize) -> bool {
    queue.policy() != Overflow::Block || queue.admits(len)
}

/// How much can be sent before a send may have to wait.
#[derive(Debug, Clone, Copy)]
pub struct Credit {
    /// The bytes, as ZMTP frames.
    pub bytes: usize,
    /// The number of messages.
    pub messages: usize,
}

impl Credit {
    pub(super) const NONE: Self = Self { bytes: 0, messages: 0 };
    pub(super) const ENDLESS: Self = Self { bytes: usize::MAX, messages: usize::MAX };

    pub(super) fn of(queue: &Queue) -> Self {
        match queue.policy() {
            Overflow::Block => Self { bytes: queue.room(), messages: queue.room_in_messages() },
            _ => Self::ENDLESS,
        }
    }

    pub(crate) fn covers(self, bytes: usize, messages: usize) -> bool {
        self.bytes >= bytes && self.messages >= messages
    }
}

/// The settings for subscriptions, at a publisher and at a subscriber.
#[derive(Debug, Clone, Copy)]
pub struct SubscriptionConfig {
    /// The most different prefixes of one subscriber.
    pub max_count: usize,
    /// Whether a message is for those who have no prefix of it.
    pub is_inverted: bool,
    /// Whether a subscriber tells its publishers of a prefix that it has already, and an XPUB shows that.
    pub repeats: bool,
    /// Whether a subscriber tells its publishers of each cancellation, and an XPUB shows each, even if it changes nothing.
    pub repeats_cancels: bool,
    /// Whose messages a subscriber matches against its subscriptions once more.
    pub refiltering: Refiltering,
}

/// The publishers whose messages a subscriber filters itself, rather than rely on them to have done so.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Refiltering {
    /// It filters the messages of all publishers.
    Always,
    /// It filters those of publishers that are not Fanwire.
    StockPeers,
    /// It filters none.
    Never,
}

impl Default for SubscriptionConfig {
    fn default() -> Self {
        Self {
            max_count: 2_000_000,
            is_inverted: false,
            repeats: false,
            repeats_cancels: false,
            refiltering: Refiltering::StockPeers,
        }
    }
}

impl SubscriptionConfig {
    /// The most bytes in all prefixes of one subscriber.
    pub(super) fn max_bytes(&self) -> usize {
        MAX_PREFIX + 128 * self.max_count
    }
}
