//! Asks the members for their [leavers](crate::discovery::leavers), and answers such questions.
//!
//! A node cannot always tell that it has been out of touch, and it cannot tell who else was. So it does not try. Some SWIM
//! messages have the [`Total`] of their sender's leavers. If that has grown by other leavers than the receiver's own total has, the
//! receiver asks for them. So nodes that see the same publishers go seldom ask. If a question or its answer is lost, a later
//! message prompts another.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::Change;
use super::leavers::{Leaver, MAX_LEAVERS, Total};
use super::local::LocalNode;
use super::packet::{LeaverPage, LeaverQuestion, Packet, count_fitting};
use super::peer::Peer;
use crate::NodeId;

/// One in this many SWIM messages has the total, which keeps an idle node's traffic low.
const TOTAL_ODDS: u8 = 4;
/// On average a node asks at most one question in this time, however large the cluster is.
const PAUSE: Duration = Duration::from_millis(250);
/// The questions for the further pages of an answer may be this far ahead of that pace.
const MAX_LEAD: Duration = Duration::from_secs(15);
/// An answer that takes longer than this and two round trips is ignored, because the ages in it are too uncertain.
const TIMEOUT: Duration = Duration::from_secs(1);
/// The node remembers this many members that it has given up.
const MAX_GIVEN_UP: usize = 64;

#[derive(Debug)]
pub(super) struct Questioning {
    /// No other member is asked before this time.
    next_question: Instant,
    /// The members that have been given up and have not answered since, each with the time at which it was last heard.
    given_up: VecDeque<(NodeId, Instant)>,
    /// How often the node's filters have changed since it had its first leaver.
    filter_changes: u32,
}

impl Questioning {
    pub(super) fn new(now: Instant) -> Self {
        Self { next_question: now, given_up: VecDeque::new(), filter_changes: 0 }
    }

    /// Makes the next comparison with each witness fail. A publisher that the node has given up may have gone on, and a
    /// new subscription has not been told of that.
    pub(super) fn on_new_filters(&mut self, local: &LocalNode) {
        self.filter_changes =
            self.filter_changes.wrapping_add((local.leavers.total().count > 0).into());
    }

    pub(super) fn on_given_up(&mut self, node: NodeId, heard: Instant) {
        if self.given_up.iter().all(|&(other, _)| other != node) {
            self.given_up.truncate(MAX_GIVEN_UP - 1);
            self.given_up.push_front((node, heard));
        }
    }

    /// Takes the total of a member's leavers, and asks for them if the node may have missed one.
    pub(super) fn on_total(
        &mut self,
        (node, peer): (NodeId, &mut Peer),
        total: Total,
        local: &mut LocalNode,
    ) {
        let cursor = &mut peer.leavers;
        let own = local.leavers.total().digest.wrapping_add(self.filter_changes);
        let difference = total.digest.wrapping_sub(own);
        if cursor.known >= cursor.compared && difference == cursor.difference {
            cursor.known = cursor.known.max(total.count);
        }
        (cursor.compared, cursor.difference) = (total.count, difference);
        if cursor.known >= total.count {
            self.given_up.retain(|&(other, _)| other != node);
        } else if local.now >= self.next_question && local.own.record.filters().next().is_some() {
            self.ask((node, peer), local);
        }
    }

    /// Takes a page of a member's leavers, and asks for the next one if there is one.
    pub(super) fn on_answer(
        &mut self,
        (node, peer): (NodeId, &mut Peer),
        LeaverPage { clock, last, has_more, leavers }: LeaverPage,
        local: &mut LocalNode,
    ) {
        let is_prompt = |delay| delay <= TIMEOUT + 2 * peer.round_trip;
        if last <= peer.leavers.known || !local.age().checked_sub(clock).is_some_and(is_prompt) {
            return;
        }
        peer.leavers.known = last;
        if !leavers.is_empty() {
            local.changes.push_back(Change::Leavers(leavers, local.now));
        }
        if has_more && self.next_question < local.now + MAX_LEAD {
            self.ask((node, peer), local);
        }
    }

    fn ask(&mut self, (node, peer): (NodeId, &Peer), local: &mut LocalNode) {
        let Some(route) = peer.listed.and(peer.route()) else { return };
        // A witness that has forgotten leavers causes a gap. So the node does not ask about a time since which it has itself
        // seen very many leave, unless it was parted from the witness then.
        let age = |time: Instant| local.now - time;
        let recent = local.leavers.time_of_latest(MAX_LEAVERS / 2).map_or(local.age(), age);
        let parted = self.given_up.iter().find(|&&(other, _)| other == node);
        let question = LeaverQuestion {
            clock: local.age(),
            span: parted.map_or(recent, |&(_, heard)| recent.max(age(heard))),
            after: peer.leavers.known,
            filters_version: local.own.record.filters_version,
        };
        local.send(route, &Packet::WhoLeft(question));
        self.next_question = self.next_question.max(local.now) + PAUSE;
    }
}

/// Returns the total of the node's leavers, if the next SWIM message is to have it.
pub(super) fn total_to_tell(local: &mut LocalNode) -> Option<Total> {
    Some(local.leavers.total())
        .filter(|total| total.count > 0 && local.random.u8(..TOTAL_ODDS) == 0)
}

/// Sends a member one page of the leavers that it has asked for, as far as they concern its filters. A member whose present
/// filters have not come yet gets no answer.
pub(super) fn answer(question: LeaverQuestion, asker: &Peer, local: &mut LocalNode) {
    let LeaverQuestion { clock, span, after, filters_version } = question;
    let record = asker.record.as_ref().filter(|record| record.filters_version >= filters_version);
    let Some((route, record)) = asker.route().zip(record) else { return };
    let all = local.leavers.of_last(span, after, record, |_, ()| true, local.now);
    let (numbers, mut leavers): (Vec<_>, Vec<_>) = all.unzip();
    leavers.truncate(count_fitting(leavers.iter().map(Leaver::size)));
    let first_left_out = numbers.get(leavers.len());
    let last = first_left_out.map_or(local.leavers.total().count, |number| number - 1);
    let has_more = first_left_out.is_some();
    local.send(route, &Packet::Leavers(LeaverPage { clock, last, has_more, leavers }));
}
