//! The connections from a node to its publishers. There is one to each member that has a wanted
//! topic.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fanwire_core::Endpoint;

use crate::discovery::{Change, Member, Record};
use crate::output::{own_endpoint, shared_endpoint};
use crate::protocol::farewell;
use crate::protocol::request::Request;
use crate::protocol::{Batch, ConnId};
use crate::subscriber::{Review, Subscriber};
use crate::{NodeEvent, NodeId, NodeInfo, Output};

/// An address has this long to answer, besides its round trips. The time doubles with each round
/// over a member's addresses.
const DIAL_TIMEOUT: Duration = Duration::from_millis(1200);
const MAX_DIAL_TIMEOUT: Duration = Duration::from_secs(10);
/// TCP, ZMTP and CURVE take this many round trips before a node can say hello.
const HANDSHAKE_TRIPS: u32 = 6;
/// A connection is kept for this long after its publisher's goodbye, because the goodbye may
/// overtake the last data.
const GRACE: Duration = Duration::from_millis(500);
/// A connection that owes an answer is dialled again after this long. The time doubles with each
/// stall, in case the path is only slow.
const STALL: Duration = Duration::from_millis(1000);
/// The count of stalls starts over after this long without one.
const RECOVERED: Duration = Duration::from_secs(30);

type Outputs = VecDeque<Output>;

#[derive(Debug)]
pub(crate) struct Dialling {
    id: NodeId,
    members: BTreeMap<NodeId, Known>,
    outbounds: BTreeMap<NodeId, Outbound>,
    /// The members whose connections must be reviewed.
    stale: BTreeSet<NodeId>,
    review: Review,
    groups_have_changed: bool,
    /// Discovery has met the members that were there at the start.
    pub(crate) is_settled: bool,
}

#[derive(Debug)]
struct Known {
    member: Member,
    since: Instant,
    /// Shared memory reaches the member.
    is_local: bool,
}

#[derive(Debug, Default)]
struct Outbound {
    /// The endpoint that is being dialled. It is `None` if a newer member has taken over the
    /// address.
    endpoint: Option<Endpoint>,
    conn: Option<ConnId>,
    /// When the endpoint is given up for the next address. It is `None` once the member has
    /// answered.
    deadline: Option<Instant>,
    tries: u32,
    /// Whether any of the tries has led to a connection.
    has_connected: bool,
    round_trip: Duration,
    heard: Option<Instant>,
    /// When the connection counts as stalled, unless something arrives on it first.
    answer_due: Option<Instant>,
    /// When the connection last stalled, and how many times in a row it has.
    stalls: Option<(Instant, u32)>,
    /// The last record of a member that has said goodbye.
    leaving: Option<Arc<Record>>,
    /// The member's record has a wanted topic. If not, the connection stays only until its topics
    /// have ended.
    is_matched: bool,
    groups: Vec<(String, Option<SocketAddr>)>,
}

impl Outbound {
    fn timeout(&self, round: u32) -> Duration {
        MAX_DIAL_TIMEOUT.min(DIAL_TIMEOUT * (1 << round.min(4))) + HANDSHAKE_TRIPS * self.round_trip
    }

    /// Starts over with the member's first address, at the time `at`.
    fn restart(&mut self, at: Instant) {
        self.deadline = Some(at);
        self.tries = 0;
        self.has_connected = false;
    }

    /// Whether this is a TCP connection. Only those can drop everything silently.
    fn is_remote(&self) -> bool {
        self.endpoint.as_ref().is_some_and(|endpoint| endpoint.scheme() == "tcp")
    }

    fn expect_answer(&mut self, now: Instant) {
        if self.answer_due.is_none()
            && self.conn.is_some()
            && self.deadline.is_none()
            && self.is_remote()
        {
            self.stalls.take_if(|(last, _)| now > *last + RECOVERED);
            let timeout = STALL * (1 << self.stalls.map_or(0, |(_, count)| count.min(4)));
            self.answer_due = Some(now + timeout + 2 * self.round_trip);
        }
    }
}

impl Dialling {
    pub(crate) fn new(id: NodeId) -> Self {
        Self {
            id,
            members: Default::default(),
            outbounds: Default::default(),
            stale: Default::default(),
            review: Default::default(),
            groups_have_changed: false,
            is_settled: false,
        }
    }

    /// Whether any member is known besides the node itself.
    pub(crate) fn has_other_members(&self) -> bool {
        self.members.keys().any(|&node| node != self.id)
    }

    /// Returns a member's present record.
    pub(crate) fn record(&self, node: NodeId) -> Option<&Record> {
        self.members.get(&node).map(|known| &*known.member.record)
    }

    /// Returns when a member was last heard on its connection.
    pub(crate) fn heard(&self, node: NodeId) -> Option<Instant> {
        self.outbounds.get(&node)?.heard
    }

    /// Whether every needed publisher has been met, and has sent the kept values of the present
    /// filters.
    pub(crate) fn has_snapshot(&self, subscriber: &mut Subscriber) -> bool {
        self.is_settled
            && self.review.is_current(subscriber.version())
            && self.stale.is_empty()
            && self.outbounds.keys().all(|&node| subscriber.has_snapshot(node))
    }

    /// Dials all TCP connections again. This host has lost an address, and with it any connection
    /// that came from there.
    pub(crate) fn on_address_lost(&mut self, now: Instant) {
        let remote = self
            .outbounds
            .values_mut()
            .filter(|outbound| outbound.is_remote() && outbound.leaving.is_none());
        for outbound in remote {
            outbound.restart(now);
        }
    }

    pub(crate) fn on_change(
        &mut self,
        change: Change,
        is_local: bool,
        subscriber: &mut Subscriber,
        outputs: &mut Outputs,
        now: Instant,
    ) {
        match change {
            Change::Present(member) => {
                let node = member.id;
                let old = self.members.remove(&member.id);
                let has_moved = old
                    .as_ref()
                    .is_none_or(|old| old.member.addresses.first() != member.addresses.first());
                if let Some(outbound) = self.outbounds.get_mut(&node).filter(|_| has_moved) {
                    outbound.restart(now);
                }
                let record = old.as_ref().map(|old| &*old.member.record);
                subscriber.on_record(node, record, &member.record, now);
                self.members.insert(
                    node,
                    Known { member, since: old.map_or(now, |old| old.since), is_local },
                );
                self.stale.insert(node);
            }
            Change::Absent(node, reason) => {
                let record = self.members.remove(&node).map(|known| known.member.record);
                let may_return = farewell::may_return(&reason);
                match self
                    .outbounds
                    .get_mut(&node)
                    .filter(|outbound| !may_return && outbound.conn.is_some())
                {
                    Some(outbound) => {
                        outbound.deadline = Some(now + GRACE + outbound.round_trip);
                        outbound.leaving = record;
                    }
                    None => {
                        self.remove(node, subscriber, outputs);
                        subscriber.on_departure(node, record.as_deref(), may_return, now);
                    }
                }
            }
            Change::Ends(node, ends) => {
                subscriber.on_ends(node, self.members.contains_key(&node), ends, now)
            }
            Change::Farewell(node, farewell) => {
                subscriber.on_farewell(node, self.members.contains_key(&node), farewell, now)
            }
            Change::Nudge(node) => {
                if let Some(outbound) = self.outbounds.get_mut(&node) {
                    outbound.expect_answer(now);
                }
            }
            Change::Suspected(node) => self.send(node, &Request::Ping, outputs),
            Change::Settled => self.is_settled = true,
            Change::Leavers(leavers, told) => subscriber.on_leavers(leavers, told, now),
            Change::Greeted | Change::Refused(..) => {}
        }
    }

    pub(crate) fn on_connect(
        &mut self,
        conn: ConnId,
        endpoint: &Endpoint,
        subscriber: &mut Subscriber,
        now: Instant,
    ) {
        if let Some((&node, outbound)) = self
            .outbounds
            .iter_mut()
            .find(|(_, outbound)| outbound.endpoint.as_ref() == Some(endpoint))
        {
            outbound.conn = Some(conn);
            outbound.has_connected = true;
            let hello = now + outbound.timeout(0);
            outbound.deadline = outbound
                .deadline
                .map(|deadline| if deadline > now { deadline.max(hello) } else { deadline });
            subscriber.connect(node);
        }
    }

    /// Handles the end of a connection. The driver dials the same address again by itself.
    pub(crate) fn on_disconnect(
        &mut self,
        conn: ConnId,
        subscriber: &mut Subscriber,
        now: Instant,
    ) {
        if let Some((&node, outbound)) =
            self.outbounds.iter_mut().find(|(_, outbound)| outbound.conn == Some(conn))
        {
            outbound.conn = None;
            outbound.answer_due = None;
            if outbound.leaving.is_some() {
                outbound.deadline = Some(now);
            } else if outbound.deadline.is_none() {
                outbound.restart(now + outbound.timeout(0));
            }
            subscriber.disconnect(node);
        }
    }

    /// Whether a batch has come on its publisher's present connection. If so, it counts as an
    /// answer.
    pub(crate) fn admits(&mut self, conn: ConnId, batch: &Batch<'_>, now: Instant) -> bool {
        let Some(outbound) =
            self.outbounds.get_mut(&batch.publisher).filter(|outbound| outbound.conn == Some(conn))
        else {
            return false;
        };
        outbound.heard = Some(now);
        outbound.answer_due = None;
        if outbound.leaving.is_some() {
            outbound.deadline = Some(now + GRACE + outbound.round_trip);
        } else {
            // A deadline that has already passed is kept, so that the next turn dials again.
            outbound.deadline.take_if(|deadline| *deadline > now);
        }
        true
    }

    /// Dials the connections and sends the requests that are due. Returns when more will be due.
    pub(crate) fn turn(
        &mut self,
        subscriber: &mut Subscriber,
        outputs: &mut Outputs,
        now: Instant,
    ) -> Option<Instant> {
        for (&node, outbound) in &mut self.outbounds {
            if outbound.answer_due.take_if(|due| *due <= now).is_some()
                && outbound.leaving.is_none()
                && !subscriber.holds_back(node)
            {
                outbound.stalls = Some((now, outbound.stalls.map_or(1, |(_, count)| count + 1)));
                outbound.restart(now);
            }
            let is_due = outbound.deadline.is_some_and(|deadline| deadline <= now);
            let is_needed =
                outbound.is_matched || outbound.leaving.is_some() || subscriber.follows(node);
            if is_due || !is_needed {
                self.stale.insert(node);
            }
        }
        let topics =
            || self.members.values().map(|known| known.member.record.published.len() + 1).sum();
        if self.review.begin(subscriber.version(), topics, now) {
            self.stale.extend(self.members.keys());
        }
        while let Some(node) = self.stale.pop_first() {
            self.review_outbound(node, subscriber, outputs, now);
        }
        if std::mem::take(&mut self.groups_have_changed) {
            outputs.push_back(Output::Groups(
                self.outbounds.values().flat_map(|outbound| outbound.groups.clone()).collect(),
            ));
        }
        let next =
            subscriber.send_requests(now, |node, request| self.send(node, &request, outputs));
        for node in subscriber.unanswered() {
            if let Some(outbound) = self.outbounds.get_mut(&node) {
                outbound.expect_answer(now);
            }
        }
        let deadlines = self
            .outbounds
            .values()
            .flat_map(|outbound| outbound.deadline.into_iter().chain(outbound.answer_due));
        deadlines.chain(next).chain(self.review.deadline(subscriber.version())).min()
    }

    fn send(&self, node: NodeId, request: &Request, outputs: &mut Outputs) {
        if let Some(conn) = self.outbounds.get(&node).and_then(|outbound| outbound.conn) {
            outputs.push_back(Output::Send(conn, request.encode()));
        }
    }

    /// Opens or closes the connection to a member, depending on whether the member is needed.
    fn review_outbound(
        &mut self,
        node: NodeId,
        subscriber: &mut Subscriber,
        outputs: &mut Outputs,
        now: Instant,
    ) {
        let Some(Known { member, .. }) = self.members.get(&node) else {
            let is_due =
                |outbound: &&Outbound| outbound.deadline.is_none_or(|deadline| deadline <= now);
            if let Some(record) =
                self.outbounds.get(&node).filter(is_due).map(|outbound| outbound.leaving.clone())
            {
                self.remove(node, subscriber, outputs);
                let may_return = false;
                subscriber.on_departure(node, record.as_deref(), may_return, now);
            }
            return;
        };
        let (is_matched, groups) = member.record.wanted(|topic| subscriber.wants(topic));
        if !is_matched && !subscriber.follows(node) {
            subscriber.send_final_ack(node, now, |request| self.send(node, &request, outputs));
            self.remove(node, subscriber, outputs);
            return subscriber.release(node, now);
        }
        let outbound = self
            .outbounds
            .entry(node)
            .or_insert_with(|| Outbound { deadline: Some(now), ..Outbound::default() });
        let groups = Vec::from_iter(
            groups.into_iter().map(|group| (group, member.addresses.first().copied())),
        );
        self.groups_have_changed |= outbound.groups != groups;
        outbound.groups = groups;
        outbound.is_matched = is_matched;
        outbound.round_trip = member.round_trip;
        if outbound.deadline.is_some_and(|deadline| deadline <= now) {
            self.dial(node, subscriber, outputs, now);
        }
    }

    /// Tries a member's next address.
    fn dial(
        &mut self,
        node: NodeId,
        subscriber: &mut Subscriber,
        outputs: &mut Outputs,
        now: Instant,
    ) {
        self.hang_up(node, subscriber, outputs);
        let Some((Known { member, since, is_local }, outbound)) =
            self.members.get(&node).zip(self.outbounds.get_mut(&node))
        else {
            return;
        };
        let tcp = |address: &SocketAddr| format!("tcp://{address}").parse().ok();
        let count = member.addresses.len().max(1) as u32;
        let round = outbound.tries / count;
        let turn = outbound.tries % count;
        let endpoint = if node == self.id {
            Some(own_endpoint(node))
        } else if outbound.tries == 0 && *is_local {
            Some(shared_endpoint(node))
        } else {
            member.addresses.get(turn as usize).and_then(tcp)
        };
        outbound.deadline = Some(now + outbound.timeout(round));
        outbound.tries += 1;
        if outbound.tries == count.max(2) + 1 && !outbound.has_connected {
            outputs.push_back(Output::Event(NodeEvent::Unreachable { node: NodeInfo::of(member) }));
        }
        // A node that has restarted has the address of its previous run, and the newer member gets
        // that address.
        let holder = self
            .outbounds
            .iter()
            .find(|(_, outbound)| outbound.endpoint == endpoint)
            .map(|(&holder, _)| holder);
        let is_older =
            |holder| self.members.get(&holder).is_none_or(|other: &Known| other.since <= *since);
        let Some(endpoint) = endpoint.filter(|_| holder.is_none_or(is_older)) else { return };
        if let Some(holder) = holder {
            self.hang_up(holder, subscriber, outputs);
            if let Some(outbound) = self.outbounds.get_mut(&holder) {
                outbound.deadline = outbound.deadline.or(Some(now + DIAL_TIMEOUT));
            }
        }
        outputs.push_back(Output::Dial(endpoint.clone()));
        if let Some(outbound) = self.outbounds.get_mut(&node) {
            outbound.endpoint = Some(endpoint);
        }
    }

    fn hang_up(&mut self, node: NodeId, subscriber: &mut Subscriber, outputs: &mut Outputs) {
        let Some(outbound) = self.outbounds.get_mut(&node) else { return };
        outputs.extend(outbound.endpoint.take().map(Output::HangUp));
        outbound.conn = None;
        outbound.answer_due = None;
        subscriber.disconnect(node);
    }

    fn remove(&mut self, node: NodeId, subscriber: &mut Subscriber, outputs: &mut Outputs) {
        self.hang_up(node, subscriber, outputs);
        self.groups_have_changed |=
            self.outbounds.remove(&node).is_some_and(|outbound| !outbound.groups.is_empty());
    }
}
