//! The connections to a node's publishers: one to each member that has a topic that is wanted.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use fanwire_socket::{Endpoint, Reason};

use crate::discovery::{Change, Member};
use crate::output::{own_endpoint, shared_endpoint};
use crate::protocol::request::Request;
use crate::protocol::{Batch, ConnId};
use crate::subscriber::{Review, Subscriber};
use crate::{NodeEvent, NodeId, NodeInfo, Output};

/// How long an address has to answer. It doubles with each round over a member's addresses.
const PATIENCE: Duration = Duration::from_millis(1200);
const LONGEST_PATIENCE: Duration = Duration::from_secs(10);
/// A goodbye may overtake the last data.
const GRACE: Duration = Duration::from_millis(500);

type Outputs = VecDeque<Output>;

#[derive(Debug)]
pub(crate) struct Dialling {
    id: NodeId,
    members: BTreeMap<NodeId, Known>,
    lines: BTreeMap<NodeId, Line>,
    /// The members to look at again.
    stale: BTreeSet<NodeId>,
    review: Review,
    groups_have_changed: bool,
}

#[derive(Debug)]
struct Known {
    member: Member,
    since: Instant,
    /// It can be reached through shared memory.
    is_local: bool,
}

#[derive(Debug, Default)]
struct Line {
    /// What is being dialled, unless all of the member's addresses are taken by newer members.
    endpoint: Option<Endpoint>,
    conn: Option<ConnId>,
    /// When it is given up for the next address. None once the member has answered.
    deadline: Option<Instant>,
    tries: u32,
    /// The member's record has a wanted topic. If not, the line only waits for a topic's end.
    is_matched: bool,
    groups: Vec<(String, Option<SocketAddr>)>,
}

impl Dialling {
    pub(crate) fn new(id: NodeId) -> Self {
        let (members, lines, stale, review) = Default::default();
        Self { id, members, lines, stale, review, groups_have_changed: false }
    }

    /// Whether any member is known besides the node itself.
    pub(crate) fn has_company(&self) -> bool {
        self.members.keys().any(|&node| node != self.id)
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
                let (node, old) = (member.id, self.members.remove(&member.id));
                let has_moved = old
                    .as_ref()
                    .is_none_or(|old| old.member.addresses.first() != member.addresses.first());
                if let Some(line) = self.lines.get_mut(&node).filter(|_| has_moved) {
                    (line.deadline, line.tries) = (Some(now), 0);
                }
                self.members.insert(
                    node,
                    Known { member, since: old.map_or(now, |old| old.since), is_local },
                );
                self.stale.insert(node);
            }
            Change::Absent(node, reason) => {
                self.members.remove(&node);
                let may_return = reason != Reason::Closed;
                match self.lines.get_mut(&node).filter(|line| !may_return && line.conn.is_some()) {
                    Some(line) => line.deadline = Some(now + GRACE),
                    None => self.release(node, may_return, subscriber, outputs),
                }
            }
            Change::Ends(node, ends) => subscriber.on_ends(node, ends),
            Change::Refused(..) => {}
        }
    }

    pub(crate) fn on_connect(
        &mut self,
        conn: ConnId,
        endpoint: &Endpoint,
        subscriber: &mut Subscriber,
    ) {
        if let Some((&node, line)) =
            self.lines.iter_mut().find(|(_, line)| line.endpoint.as_ref() == Some(endpoint))
        {
            line.conn = Some(conn);
            subscriber.connect(node);
        }
    }

    /// The driver dials the same address again by itself.
    pub(crate) fn on_disconnect(
        &mut self,
        conn: ConnId,
        subscriber: &mut Subscriber,
        now: Instant,
    ) {
        if let Some((&node, line)) = self.lines.iter_mut().find(|(_, line)| line.conn == Some(conn))
        {
            line.conn = None;
            if line.deadline.is_none() {
                (line.deadline, line.tries) = (Some(now + PATIENCE), 0);
            }
            subscriber.disconnect(node);
        }
    }

    /// Whether a batch has come on its publisher's present connection.
    pub(crate) fn admits(&mut self, conn: ConnId, batch: &Batch<'_>) -> bool {
        let Some(line) =
            self.lines.get_mut(&batch.publisher).filter(|line| line.conn == Some(conn))
        else {
            return false;
        };
        // A deadline that has passed, or is for a member that has left, stands.
        if line.tries > 0 && self.members.contains_key(&batch.publisher) {
            line.deadline = None;
        }
        true
    }

    /// Dials and says what is due. Returns when more will be.
    pub(crate) fn turn(
        &mut self,
        subscriber: &mut Subscriber,
        outputs: &mut Outputs,
        now: Instant,
    ) -> Option<Instant> {
        let is_due = |line: &Line| line.deadline.is_some_and(|deadline| deadline <= now);
        let due = self.lines.iter().filter(|&(&node, line)| {
            is_due(line) || !(line.is_matched || subscriber.follows(node))
        });
        self.stale.extend(due.map(|(&node, _)| node));
        let topics =
            || self.members.values().map(|known| known.member.record.published.len() + 1).sum();
        if self.review.begin(subscriber.version(), topics, now) {
            self.stale.extend(self.members.keys());
        }
        while let Some(node) = self.stale.pop_first() {
            self.review_line(node, subscriber, outputs, now);
        }
        if std::mem::take(&mut self.groups_have_changed) {
            outputs.push_back(Output::Groups(
                self.lines.values().flat_map(|line| line.groups.clone()).collect(),
            ));
        }
        let next = subscriber.speak(now, |node, request| self.say(node, &request, outputs));
        let deadlines = self.lines.values().filter_map(|line| line.deadline);
        deadlines.chain(next).chain(self.review.deadline(subscriber.version())).min()
    }

    fn say(&self, node: NodeId, request: &Request, outputs: &mut Outputs) {
        let conn = self.lines.get(&node).and_then(|line| line.conn);
        outputs.extend(conn.map(|conn| Output::Send(conn, request.encode())));
    }

    /// Opens or closes the line of a member.
    fn review_line(
        &mut self,
        node: NodeId,
        subscriber: &mut Subscriber,
        outputs: &mut Outputs,
        now: Instant,
    ) {
        let Some(Known { member, .. }) = self.members.get(&node) else {
            return self.release(node, false, subscriber, outputs);
        };
        let (is_matched, groups) = member.record.wanted(|topic| subscriber.wants(topic));
        if !is_matched && !subscriber.follows(node) {
            subscriber.take_leave(node, now, |request| self.say(node, &request, outputs));
            return self.release(node, true, subscriber, outputs);
        }
        let line = self
            .lines
            .entry(node)
            .or_insert_with(|| Line { deadline: Some(now), ..Line::default() });
        let groups = Vec::from_iter(
            groups.into_iter().map(|group| (group, member.addresses.first().copied())),
        );
        self.groups_have_changed |= line.groups != groups;
        (line.groups, line.is_matched) = (groups, is_matched);
        if line.deadline.is_some_and(|deadline| deadline <= now) {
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
        let Some((Known { member, since, is_local }, line)) =
            self.members.get(&node).zip(self.lines.get_mut(&node))
        else {
            return;
        };
        let tcp = |address: &SocketAddr| format!("tcp://{address}").parse().ok();
        let count = member.addresses.len().max(1) as u32;
        let (round, turn) = (line.tries / count, line.tries % count);
        let endpoint = if node == self.id {
            Some(own_endpoint(node))
        } else if line.tries == 0 && *is_local {
            Some(shared_endpoint(node))
        } else {
            member.addresses.get(turn as usize).and_then(tcp)
        };
        line.deadline = Some(now + LONGEST_PATIENCE.min(PATIENCE * (1 << round.min(4))));
        line.tries += 1;
        if line.tries == count.max(2) + 1 {
            outputs.push_back(Output::Event(NodeEvent::Unreachable { node: NodeInfo::of(member) }));
        }
        // A node that has restarted is at the address of its former self.
        let holder = self
            .lines
            .iter()
            .find(|(_, line)| line.endpoint == endpoint)
            .map(|(&holder, _)| holder);
        let is_older =
            |holder| self.members.get(&holder).is_none_or(|other: &Known| other.since <= *since);
        let Some(endpoint) = endpoint.filter(|_| holder.is_none_or(is_older)) else { return };
        if let Some(holder) = holder {
            self.hang_up(holder, subscriber, outputs);
            self.lines
                .entry(holder)
                .and_modify(|line| line.deadline = line.deadline.or(Some(now + PATIENCE)));
        }
        outputs.push_back(Output::Dial(endpoint.clone()));
        self.lines.entry(node).and_modify(|line| line.endpoint = Some(endpoint));
    }

    fn hang_up(&mut self, node: NodeId, subscriber: &mut Subscriber, outputs: &mut Outputs) {
        let Some(line) = self.lines.get_mut(&node) else { return };
        outputs.extend(line.endpoint.take().map(Output::HangUp));
        line.conn = None;
        subscriber.disconnect(node);
    }

    fn release(
        &mut self,
        node: NodeId,
        may_return: bool,
        subscriber: &mut Subscriber,
        outputs: &mut Outputs,
    ) {
        self.hang_up(node, subscriber, outputs);
        subscriber.release(node, may_return);
        self.groups_have_changed |=
            self.lines.remove(&node).is_some_and(|line| !line.groups.is_empty());
    }
}
