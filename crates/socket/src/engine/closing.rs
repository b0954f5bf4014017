//! Closing a socket: deliver what is queued while that makes progress, then account for the rest.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::state::peer::Link;
use super::{Engine, Shared, Timer};
use crate::{Closed, Reason};

/// Acknowledgements raise no event, so they are polled, ever less often.
const FIRST_LOOK: Duration = Duration::from_micros(200);
const SLOWEST_LOOK: Duration = Duration::from_millis(50);
/// After giving up, the background thread goes on for this long to tell stalled subscribers
/// exactly what they have lost.
const FAREWELL: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(super) struct Closing {
    began: Instant,
    /// The bytes not yet confirmed at the last look, and when that number last fell.
    outstanding: usize,
    progressed: Instant,
    unsent: u64,
    unconfirmed_bytes: u64,
    outcome: Option<Closed>,
    /// Keeps the socket alive after its owner has let go.
    keep: Option<Arc<Shared>>,
}

impl Closing {
    /// Notes what one peer has not got.
    pub(super) fn count(&mut self, unsent: u64, unconfirmed_bytes: u64) {
        self.unsent += unsent;
        self.unconfirmed_bytes += unconfirmed_bytes;
    }
}

/// When to see again how a delivery that `began` then is getting on.
pub(super) fn next_look(began: Instant, now: Instant, deadline: Option<Instant>) -> Instant {
    let look = now + ((now - began) / 4).clamp(FIRST_LOOK, SLOWEST_LOOK);
    deadline.map_or(look, |deadline| deadline.min(look))
}

impl Engine {
    /// Starts closing if that has not begun, and returns the outcome once there is one.
    pub(crate) fn close(&mut self) -> Option<Closed> {
        if self.closing.is_none() {
            self.begin_closing();
        }
        self.closing.as_ref()?.outcome.clone()
    }

    /// Whether it is closing, and has not yet delivered or given up on all that was queued.
    pub(crate) fn is_lingering(&self) -> bool {
        self.closing.as_ref().is_some_and(|closing| closing.outcome.is_none())
    }

    pub(crate) fn is_closing(&self) -> bool {
        self.closing.is_some()
    }

    fn begin_closing(&mut self) {
        self.stop_gathering();
        let (began, keep) = (self.now, self.me.upgrade());
        self.closing = Some(Closing {
            began,
            outstanding: usize::MAX,
            progressed: began,
            unsent: 0,
            unconfirmed_bytes: 0,
            outcome: None,
            keep,
        });
        self.abandon_strays();
        self.part_from_pipes();
        self.stop_attachments(true);
        self.stop_receiving();
        self.hand_over();
        self.continue_closing();
    }

    pub(super) fn continue_closing(&mut self) {
        let Some(began) = self.closing.as_ref().map(|closing| closing.began) else { return };
        self.continue_parting();
        let mut outstanding = 0;
        for key in self.lingering_peers() {
            match self.wind_down(key, began) {
                Some(bytes) => outstanding += bytes,
                None => self.doom(key, Reason::Detached),
            }
        }
        // A source that waits for its pace, or stays for repairs, is not stuck.
        let pacing = self
            .senders()
            .any(|sender| sender.is_pacing() || sender.is_needed(began, self.now, &self.options));
        self.reap();
        let done = !self.stop_attachments(true) && self.lingering_peers().is_empty();
        let strict = self.options.quirks.total_linger;

        let Some(closing) = &mut self.closing else { return };
        if std::mem::replace(&mut closing.outstanding, outstanding) > outstanding
            || (pacing && self.options.linger != Some(Duration::ZERO))
        {
            closing.progressed = self.now;
        }
        let patience =
            if closing.outcome.is_some() && !strict { Some(FAREWELL) } else { self.options.linger };
        let deadline =
            patience.map(|patience| if strict { began } else { closing.progressed } + patience);
        let over = done || deadline.is_some_and(|deadline| self.now >= deadline);
        match (over, closing.outcome.is_some()) {
            (true, false) => self.conclude(),
            (true, true) => self.end(),
            (false, _) => self.timers.set(Timer::Close, Some(next_look(began, self.now, deadline))),
        }
    }

    /// The peers that closing waits for.
    fn lingering_peers(&self) -> Vec<usize> {
        let peers =
            self.peers.iter().filter(|(_, peer)| !self.attachments[peer.origin].is_direct());
        peers.map(|(key, _)| key).collect()
    }

    /// Takes a peer a step towards its end. Returns the bytes outstanding, or none if it is done.
    pub(super) fn wind_down(&mut self, key: usize, began: Instant) -> Option<usize> {
        let awaited = self.is_awaited(self.peers[key].origin);
        let in_reserve = self.is_in_reserve(key);
        let (publishes, peer) = (self.publishes(), &mut self.peers[key]);
        if (awaited && !peer.is_open()) || (in_reserve && peer.is_open()) {
            return Some(0);
        }
        if peer.doomed || !peer.is_open() || (peer.info.sent == 0 && !publishes) {
            return None;
        }
        if peer.outbox.is_empty() {
            match &mut peer.link {
                Link::Stream(connection) => connection.say_goodbye(publishes),
                Link::Group(sender) => sender.finish(),
            }
        }
        self.write(key);
        let peer = &mut self.peers[key];
        let queued = if peer.outbox.is_empty() { 0 } else { peer.outbox.cost() + 1 };
        match &mut peer.link {
            Link::Stream(connection) => {
                Some(queued + connection.wind_down()).filter(|&bytes| bytes > 0)
            }
            Link::Group(sender) => Some(queued + sender.unconfirmed())
                .filter(|&bytes| bytes > 0 || sender.is_needed(began, self.now, &self.options)),
        }
    }

    /// Gives up on what is still queued, and writes the outcome.
    fn conclude(&mut self) {
        self.stop_attachments(false);
        for key in self.lingering_peers() {
            let peer = &mut self.peers[key];
            let unconfirmed = match &peer.link {
                Link::Stream(connection) => connection.unconfirmed(),
                Link::Group(sender) => sender.unconfirmed().max(sender.undeliverable()),
            };
            self.closing
                .iter_mut()
                .for_each(|closing| closing.count(peer.outbox.abandon(), unconfirmed as u64));
        }
        let stats = self.stats();
        self.reporter.finish();
        if let Some(closing) = &mut self.closing {
            let mut closed = Closed::default();
            (closed.unsent, closed.unconfirmed_bytes, closed.stats) =
                (closing.unsent, closing.unconfirmed_bytes, stats);
            closing.outcome = Some(closed);
            closing.progressed = self.now;
        }
        self.continue_closing();
    }

    fn end(&mut self) {
        for key in self.lingering_peers() {
            self.doom(key, Reason::Detached);
        }
        if self.attachments.iter().any(|(_, attachment)| attachment.is_direct()) {
            return;
        }
        // Whoever holds the lock holds the socket too, so this is not the last reference.
        self.closing.iter_mut().for_each(|closing| closing.keep = None);
    }
}
