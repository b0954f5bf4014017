//! Handing runs of messages to the peers that want them.

use bytes::Bytes;
use fanwire_zmtp::{Gap, frame};

use super::stretches::Stretch;
use crate::engine::Engine;
use crate::engine::state::attachment::{Attachment, Role};
use crate::engine::state::peer::Peer;
use crate::queue::{Backing, Run};

/// A smaller run is as cheap to copy as to refer to.
const WORTH_SHARING: usize = 4096;

impl Engine {
    /// With `write`, an idle peer gets its messages straight from `run`.
    pub(super) fn route(&mut self, run: Run<'_>, write: bool) {
        self.reporter.totals.sent += run.messages as u64;
        self.audience.round += 1;
        if self.deals() {
            return self.deal(run, write);
        }
        self.note_outage(run.messages);
        if self.options.quirks.invert_matching {
            return self.route_singly(run);
        }
        let has_crew = self.has_crew();
        if write && has_crew {
            self.offer_together(run);
        } else {
            let mut copy = None;
            for index in 0..self.audience.everything.len() {
                self.offer_in_common(self.audience.everything[index], run, write, &mut copy);
            }
        }
        if !self.audience.index.is_empty() {
            self.route_filtered(run, write && !has_crew);
        }
    }

    /// Like [`Self::offer`] for a run that many get. Where their queues would each copy it, they share one `copy`.
    pub(super) fn offer_in_common(
        &mut self,
        key: usize,
        run: Run<'_>,
        write: bool,
        copy: &mut Option<Bytes>,
    ) {
        let (peer, len) = (&self.peers[key], run.bytes.len());
        let is_common =
            len >= WORTH_SHARING && self.audience.everything.len() > 2 && run.is_sparse();
        if !is_common || (write && peer.is_idle()) || peer.shared().is_some() {
            return self.offer(key, run, write);
        }
        let copy = copy.get_or_insert_with(|| Bytes::copy_from_slice(run.bytes));
        self.offer(key, Run { bytes: copy, backing: Backing::Buffer(copy, len), ..run }, write);
    }

    fn route_singly(&mut self, run: Run<'_>) {
        for message in frame::messages(run.bytes) {
            for key in self.recipients(message.first) {
                self.offer(key, Run::borrowed(message.bytes, 1), false);
            }
        }
    }

    fn route_filtered(&mut self, run: Run<'_>, write: bool) {
        let offer = |engine: &mut Self, (key, Stretch { bytes, messages }): (usize, _), write| {
            if !engine.peers[key].wants.everything {
                engine.offer(key, Run { bytes: &run.bytes[bytes], messages, ..run }, write);
            }
        };
        let mut matched = 0;
        while matched < run.bytes.len() {
            matched = self.audience.stretches.advance(&self.audience.index, run.bytes, matched);
            let mut ended = std::mem::take(&mut self.audience.stretches.ended);
            ended.drain(..).for_each(|stretch| offer(self, stretch, false));
            self.audience.stretches.ended = ended;
        }
        self.sharing
            .note_takers((self.audience.round, matched), self.audience.stretches.whole(matched));
        while let Some(stretch) = self.audience.stretches.pop_last() {
            offer(self, stretch, write);
        }
    }

    /// Gives one peer its messages. It tries to write before it lets the queue overflow.
    pub(in crate::engine) fn offer(&mut self, key: usize, mut run: Run<'_>, write: bool) {
        if self.stands_by(key) {
            return;
        }
        let peer = &mut self.peers[key];
        peer.info.sent += run.messages as u64;
        let stuck = peer.stuck_in == self.audience.round;
        let fits = run.bytes.len() <= peer.outbox.room() && run.messages <= peer.outbox.slots();
        // Shared memory takes no system call, and a queue would make a copy for each peer.
        let write = write || peer.shared().is_some();
        let tries = !peer.doomed && ((write && peer.is_idle()) || (!stuck && !fits));
        let mut result = Ok(());
        if tries {
            if !peer.is_idle() {
                result = peer.link.drain(&mut peer.outbox);
            }
            if peer.is_idle() {
                let rest = self.lend_run(key, run).and_then(|is_lent| match is_lent {
                    true => Ok(Run { bytes: &[], messages: 0, ..run }),
                    false => self.peers[key].link.write_run(run),
                });
                result = rest.map(|rest| run = rest);
            }
            if run.messages > 0 {
                self.peers[key].stuck_in = self.audience.round;
            }
        }
        if run.messages > 0 {
            self.peers[key].outbox.push(run, |topic| self.audience.longest_match(key, topic));
            self.check_overflow(key);
        }
        if tries { self.after_write(key, result) } else { self.mark_dirty(key) }
    }

    /// Publishes messages that another socket has received, from where they lie. Declines if any
    /// of them might have to wait.
    pub(crate) fn forward(&mut self, frames: &Bytes, messages: usize, pinned: usize) -> bool {
        self.route_staged(false);
        let accepted = self.credit().covers(frames.len(), messages);
        if accepted && messages > 0 {
            self.route_buffer(frames, messages, pinned);
        }
        accepted
    }

    pub(crate) fn route_buffer(&mut self, frames: &Bytes, messages: usize, pinned: usize) {
        self.route(Run { bytes: frames, messages, backing: Backing::Buffer(frames, pinned) }, true);
        self.flush();
    }

    /// Tells every peer that gets our messages that some, of unknown topics, are missing here.
    pub(crate) fn forward_gap(&mut self, gap: Gap) {
        self.route_staged(false);
        let listens = |peer: &Peer| match gap {
            Gap::Resubscribed => peer.inherits > Some(self.now),
            _ => peer.wants.len() > 0 || (peer.is_open() && !self.publishes()),
        };
        for key in self
            .peers
            .iter()
            .filter(|&(key, peer)| listens(peer) && !self.stands_by(key))
            .map(|(key, _)| key)
            .collect::<Vec<_>>()
        {
            self.peers[key].outbox.push_gap(gap.as_upper_bound());
            self.mark_dirty(key);
        }
        self.flush();
    }

    /// Sends one message from an XSUB to all of its publishers, and keeps it for those that it is dialling.
    pub(crate) fn send_upstream(&mut self, frames: &[u8]) {
        self.reporter.totals.sent += 1;
        self.audience.round += 1;
        let open = self.peers.iter().filter(|(_, peer)| self.takes_messages(peer));
        let (keys, origins): (Vec<_>, Vec<_>) = open.map(|(key, peer)| (key, peer.origin)).unzip();
        keys.into_iter().for_each(|key| self.offer(key, Run::borrowed(frames, 1), false));
        for origin in (0..self.attachments.capacity()).filter(|origin| !origins.contains(origin)) {
            let empty = self.send_queue();
            if let Some(Attachment { role: Role::Dialer(_), held, options, .. }) =
                self.attachments.get_mut(origin).filter(|attachment| !attachment.is_parting())
                && !options.quirks.immediate
            {
                held.get_or_insert(empty).push(Run::borrowed(frames, 1), |_| 0);
            }
        }
    }
}
