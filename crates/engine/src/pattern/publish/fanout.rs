//! Handing messages to the subscribers that want them.

use bytes::Bytes;
use fanwire_zmtp::frame;
use smallvec::SmallVec;

use super::matches::{Matcher, MatchingRange};
use super::table::{Recipients, SubscriptionTable};
use crate::keys::PeerKey;
use crate::payload::Multipart;
use crate::payload::sealed::Parts;
use crate::peers::{Peer, Peers, Writing};
use crate::queue::Run;

/// A smaller run is as cheap to copy as to refer to.
const WORTH_SHARING: usize = 4096;
/// A peer counts as stalled while this many messages are in its queue.
const STALLED_AT: usize = 8;

/// A view of a publisher that decides who gets a message.
#[derive(Debug, Clone, Copy)]
pub(super) struct Fanout<'a> {
    pub(super) table: &'a SubscriptionTable,
    pub(super) eligible: Eligible,
    /// Whether a message is for those who have no prefix of it.
    pub(super) is_inverted: bool,
}

/// The peers that may get messages at all.
#[derive(Debug, Clone, Copy)]
pub(super) enum Eligible {
    All,
    /// With failover, only the active proxy does.
    Only(Option<PeerKey>),
}

impl Eligible {
    #[inline]
    pub(super) fn includes(self, key: PeerKey) -> bool {
        match self {
            Self::All => true,
            Self::Only(active) => active == Some(key),
        }
    }
}

impl Fanout<'_> {
    /// The peers that get a message on `topic`.
    pub(super) fn recipients(self, topic: &[u8], peers: &Peers) -> Recipients {
        let mut matching = self.table.matching(topic);
        matching.retain(|key| self.eligible.includes(*key));
        if !self.is_inverted {
            return matching;
        }
        let open = peers.keys_where(Peer::takes_messages).into_iter();
        open.filter(|key| !matching.contains(key)).collect()
    }

    pub(super) fn route(
        self,
        run: Run<'_>,
        writing: Writing,
        matcher: &mut Matcher,
        peers: &mut Peers,
    ) {
        if self.is_inverted {
            return self.route_singly(run, peers);
        }
        let on_threads = writing == Writing::AtOnce && peers.has_threads();
        // With several threads, all that is not written from the run itself is left to the flush, which uses them too.
        let writing = if on_threads { Writing::AtFlush } else { writing };
        if on_threads {
            let topic_len = |key, message: &[u8]| self.table.longest_match(key, message);
            let others = peers.offer_on_threads(run, &self.table.everything, topic_len);
            self.offer_whole(&others, run, writing, peers);
        } else {
            self.offer_whole(&self.table.everything, run, writing, peers);
        }
        if !self.table.index.is_empty() {
            self.route_filtered(run, writing, matcher, peers);
        }
    }

    /// Sends a message of `len` bytes that is too large for a run. For subscribers on this host, its large parts are
    /// first put into slots.
    pub(super) fn send_large(self, message: impl Parts, len: usize, peers: &mut Peers) {
        peers.context.tidy_later();
        let recipients = self.recipients(message.slices().next().unwrap_or_default(), peers);
        if peers.is_for_slots(&message, &recipients) && !peers.lies_in_slots(&message) {
            let buffers = peers.share(message, true);
            self.write_large(Multipart(buffers), len, recipients, peers);
        } else {
            self.write_large(message, len, recipients, peers);
        }
    }

    /// An idle peer gets the message from where it lies. Only if some peer cannot take it all is it turned into
    /// shared buffers, which for an owned message is no copy either.
    fn write_large(
        self,
        message: impl Parts,
        len: usize,
        recipients: Recipients,
        peers: &mut Peers,
    ) {
        let parts: SmallVec<[_; 4]> = message.slices().collect();
        peers.note_takers(len, recipients.iter().copied());
        let write = |key| Some((key, peers.write_large(key, &parts, len)?));
        let behind = Vec::from_iter(recipients.into_iter().filter_map(write));
        drop(parts);
        if !behind.is_empty() {
            let lender = &peers.context.lender;
            // A peer that has stalled must not keep the slots that the others need.
            let is_stalled =
                |&(key, _): &(PeerKey, _)| peers[key].send_queue.messages() >= STALLED_AT;
            let buffers =
                if lender.wants_slots() && behind.iter().any(is_stalled) && lender.is_scarce() {
                    message.slices().map(Bytes::copy_from_slice).collect()
                } else {
                    peers.share(message, false)
                };
            for (key, taken) in behind {
                peers.queue_large(key, &buffers, taken, |topic| {
                    self.table.longest_match(key, topic)
                });
            }
        }
    }

    /// Gives a whole run to some peers. Where their queues would each copy it, they share one copy.
    fn offer_whole(self, keys: &[PeerKey], run: Run<'_>, writing: Writing, peers: &mut Peers) {
        let len = run.bytes.len();
        let is_worth_sharing =
            len >= WORTH_SHARING && self.table.everything.len() > 2 && run.is_sparse();
        let mut copy = None;
        for &key in keys {
            let is_queued = |peer: &Peer| {
                !peer.can.has_pool && (writing == Writing::AtFlush || !peer.is_idle())
            };
            if is_worth_sharing && is_queued(&peers[key]) {
                let copy = copy.get_or_insert_with(|| Bytes::copy_from_slice(run.bytes));
                self.offer(key, Run::shared(copy, run.messages, len), writing, peers);
            } else {
                self.offer(key, run, writing, peers);
            }
        }
    }

    fn route_filtered(
        self,
        run: Run<'_>,
        writing: Writing,
        matcher: &mut Matcher,
        peers: &mut Peers,
    ) {
        let offer = |key: PeerKey,
                     MatchingRange { bytes, messages },
                     writing,
                     peers: &mut Peers| {
            if !peers[key].wants_everything {
                self.offer(key, Run { bytes: &run.bytes[bytes], messages, ..run }, writing, peers);
            }
        };
        let mut matched = 0;
        while matched < run.bytes.len() {
            matched = matcher.advance(self.table, run.bytes, matched);
            for (key, range) in matcher.ranges.ended.drain(..) {
                offer(key, range, Writing::AtFlush, peers);
            }
        }
        peers.note_takers(matched, matcher.ranges.wanting_all(matched));
        while let Some((key, range)) = matcher.ranges.pop_last() {
            offer(key, range, writing, peers);
        }
    }

    fn route_singly(self, run: Run<'_>, peers: &mut Peers) {
        for message in frame::messages(run.bytes) {
            for key in self.recipients(message.first, peers) {
                self.offer(key, Run::borrowed(message.bytes, 1), Writing::AtFlush, peers);
            }
        }
    }

    #[inline]
    fn offer(self, key: PeerKey, run: Run<'_>, writing: Writing, peers: &mut Peers) {
        if self.eligible.includes(key) {
            peers.offer(key, run, writing, |topic| self.table.longest_match(key, topic));
        }
    }
}
