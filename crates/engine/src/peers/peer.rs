//! One peer: its link, its queues and its counters.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fanwire_core::{Event, PeerStats, Reason};
use fanwire_zmtp::Negotiated;

use crate::inbox::Inboxes;
use crate::keys::{InboxKey, PeerKey};
use crate::link::{Attachment, Capabilities, Context, Link, LinkContext, PoolReader, SessionLink};
use crate::queue::Queue;
use crate::reporter::Ends;

const OVERFLOW_EVENT_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug)]
/// A connection, or a link to a whole group.
pub struct Peer {
    /// Who it is, and those of its counters that no queue keeps.
    pub(crate) stats: PeerStats,
    /// The endpoint that it came through.
    pub(crate) attachment: Arc<Attachment>,
    pub(crate) ends: Ends,
    pub(crate) link: Box<dyn Link>,
    pub(crate) can: Capabilities,
    pub(crate) send_queue: Queue,
    pub(crate) inbox: Option<InboxKey>,
    /// Whether its link has opened, and the socket has accepted it.
    pub(crate) is_open: bool,
    /// The outcome of its handshake, once it is open.
    pub(crate) negotiated: Option<Negotiated>,
    /// Whether its endpoint has been detached, so that it only gets what was queued for it.
    pub(crate) is_parting: bool,
    /// Whether it is to be removed once nothing waits for it.
    pub(crate) is_hanging_up: bool,
    /// Whether it has subscribed to the empty prefix.
    pub(crate) wants_everything: bool,
    /// The number of our messages that its receive queue has dropped.
    pub(crate) dropped_there: u64,
    pub(super) removal: Option<Removal>,
    /// Whether it is on the list of peers to write to at the next flush.
    pub(super) is_marked: bool,
    /// The last round of routing in which its link was found full, and so was not tried again.
    pub(super) full_in_round: u64,
    /// When its losses were last announced, and their number then.
    announced: Option<(Instant, u64)>,
}

/// The decision to remove a peer. It is carried out after the present step, so that no loop loses its place.
#[derive(Debug)]
pub(super) struct Removal {
    pub(super) reason: Reason,
    /// Whether the removal may not be put off.
    pub(super) is_urgent: bool,
    /// Whether it has been put off, while the peer's subscriptions are withdrawn in steps.
    pub(super) is_deferred: bool,
}

impl Peer {
    pub(super) fn new(
        attachment: Arc<Attachment>,
        address: String,
        link: Box<dyn Link>,
        send_queue: Queue,
    ) -> Self {
        Self {
            stats: PeerStats::new(attachment.endpoint.clone(), address),
            attachment,
            ends: Ends::default(),
            can: link.capabilities(),
            link,
            send_queue,
            inbox: None,
            is_open: false,
            negotiated: None,
            is_parting: false,
            is_hanging_up: false,
            wants_everything: false,
            dropped_there: 0,
            removal: None,
            is_marked: false,
            full_in_round: 0,
            announced: None,
        }
    }

    /// Whether it is about to be removed.
    #[inline]
    pub(crate) fn is_leaving(&self) -> bool {
        self.removal.is_some()
    }

    /// Whether it may be given new messages.
    pub(crate) fn takes_messages(&self) -> bool {
        self.is_open && !self.is_parting
    }

    /// Whether it is a PUB, an XPUB or a RADIO.
    pub(crate) fn publishes(&self) -> bool {
        self.negotiated.is_some_and(|negotiated| negotiated.peer_publishes())
    }

    /// Whether nothing waits to go to it.
    #[inline]
    pub(crate) fn is_idle(&self) -> bool {
        self.send_queue.is_empty() && self.link.is_idle()
    }

    pub(super) fn pool_reader(&mut self) -> Option<&mut dyn PoolReader> {
        if self.is_leaving() { None } else { self.link.session_mut()?.pool_reader_mut() }
    }

    /// Whether a value in one of the socket's slots reaches it without being copied.
    pub(crate) fn takes_slots(&self) -> bool {
        let session =
            self.link.session().filter(|session| self.can.has_pool && session.is_verbatim());
        session.and_then(SessionLink::pool_reader).is_some_and(PoolReader::takes_slots)
    }

    /// Its link, and the context for a call on that.
    #[inline]
    pub(super) fn link_in<'a>(
        &'a mut self,
        key: PeerKey,
        socket: &'a mut Context,
    ) -> (&'a mut dyn Link, LinkContext<'a>) {
        let Self { attachment, stats, ends, inbox, send_queue, .. } = self;
        (
            &mut *self.link,
            LinkContext { socket, attachment, stats, ends, key, inbox: *inbox, send_queue },
        )
    }

    /// The messages for it that have been dropped, here or at its end.
    #[inline]
    pub(crate) fn lost(&self) -> u64 {
        let dropped = self.send_queue.dropped().saturating_add(self.dropped_there);
        if !self.can.has_pool {
            return dropped;
        }
        let reader = self.link.session().and_then(SessionLink::pool_reader);
        dropped.saturating_add(reader.map_or(0, |it| it.overwritten().min(self.stats.sent)))
    }

    /// All of its counters.
    pub(crate) fn full_stats(&self, inboxes: &Inboxes) -> PeerStats {
        let mut stats = self.stats.clone();
        stats.lost = self.lost().saturating_add(self.stats.lost);
        stats.queued_messages = self.send_queue.messages() as u64;
        stats.queued_bytes = self.send_queue.cost() as u64;
        self.link.count_into(&mut stats);
        if let Some(inbox) = self.inbox {
            inboxes.count_into(inbox, &mut stats);
        }
        stats
    }

    /// Announces its losses if they have grown. Fails if the policy is to drop such a peer.
    #[inline]
    pub(super) fn check_overflow(&mut self, socket: &mut Context) -> Result<(), Reason> {
        let lost = self.lost();
        if lost == self.announced.map_or(0, |(_, lost)| lost) {
            return Ok(());
        }
        if self.send_queue.has_failed() {
            return Err(Reason::Overflow);
        }
        // The event has the losses so far, so putting one off loses nothing.
        let is_due =
            self.announced.is_none_or(|(at, _)| socket.now >= at + OVERFLOW_EVENT_INTERVAL);
        if is_due && !socket.reporter.is_backed_up() {
            self.announced = Some((socket.now, lost));
            socket.reporter.emit(Event::overflow(self.full_stats(&socket.inboxes)));
        }
        Ok(())
    }
}
