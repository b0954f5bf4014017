//! The connections to a node's publishers: one to each member that has a topic that is wanted.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fanwire_socket::compat::{AnySocket, Courier, is_shared};
use fanwire_socket::{Endpoint, Error, Event, Monitor, PeerId, Reason};
use foldhash::HashMap;

use super::groups::{self, Groups};
use super::sockets::{own_endpoint, shared_endpoint};
use super::{Runtime, clocks};
use crate::discovery::{Change, Member};
use crate::intake::Intake;
use crate::protocol::{Batch, Request, Unread};
use crate::{NodeEvent, NodeId, NodeInfo, lock};

/// How long an address has to answer. It doubles with each round over a member's addresses.
const PATIENCE: Duration = Duration::from_millis(1200);
const LONGEST_PATIENCE: Duration = Duration::from_secs(10);
/// A goodbye may overtake the last data.
const GRACE: Duration = Duration::from_millis(500);
/// The share of its time that the node gives to a stream of changes in its filters is one in this.
const THRIFT: u32 = 10;

pub(super) struct Dialling {
    runtime: Arc<Runtime>,
    pub(super) socket: AnySocket,
    courier: Courier,
    monitor: Monitor,
    /// Each with the time that it became known.
    members: HashMap<NodeId, (Member, Instant)>,
    lines: HashMap<NodeId, Line>,
    groups: Groups,
    /// The members to look at again.
    stale: BTreeSet<NodeId>,
    /// The version of the filters that the lines are for, and when they may next follow a change.
    version: u64,
    next_review: Instant,
    pub(super) bytes_read: u64,
}

#[derive(Debug, Default)]
struct Line {
    /// What is being dialled, unless all of the member's addresses are taken by newer members.
    endpoint: Option<Endpoint>,
    peer: Option<PeerId>,
    /// When it is given up for the next address. None once the member has answered.
    deadline: Option<Instant>,
    tries: u32,
    /// The member's record has a wanted topic. If not, the line only waits for a topic's end.
    matched: bool,
    groups: Vec<Endpoint>,
}

impl Dialling {
    pub(super) fn new(runtime: Arc<Runtime>, socket: AnySocket) -> Result<Self, Error> {
        let (courier, monitor) = (socket.courier(), socket.monitor()?);
        let (members, lines, groups, stale) = Default::default();
        Ok(Self {
            runtime,
            socket,
            courier,
            monitor,
            members,
            lines,
            groups,
            stale,
            version: 0,
            next_review: Instant::now(),
            bytes_read: 0,
        })
    }

    pub(super) fn on_change(&mut self, change: Change, now: Instant) {
        match change {
            Change::Present(member) => {
                let node = member.id;
                let (old, since) = self.members.remove(&node).unzip();
                let has_moved =
                    old.is_none_or(|old| old.addresses.first() != member.addresses.first());
                if let Some(line) = self.lines.get_mut(&node).filter(|_| has_moved) {
                    (line.deadline, line.tries) = (Some(now), 0);
                }
                self.members.insert(node, (member, since.unwrap_or(now)));
                self.stale.insert(node);
            }
            Change::Absent(node, reason) => {
                self.members.remove(&node);
                let may_return = reason != Reason::Closed;
                match self.lines.get_mut(&node).filter(|line| !may_return && line.peer.is_some()) {
                    Some(line) => line.deadline = Some(now + GRACE),
                    None => {
                        self.release(node, may_return, &mut lock(&Arc::clone(&self.runtime).intake))
                    }
                }
            }
            Change::Ends(node, ends) => lock(&self.runtime.intake).on_ends(node, ends),
            Change::Refused(..) => {}
        }
    }

    /// Reads what has come if the socket is `active`, and does what is due. Returns when more will be.
    pub(super) fn turn(&mut self, active: bool) -> Result<Option<Instant>, Error> {
        if active {
            self.socket.look()?;
        }
        let runtime = Arc::clone(&self.runtime);
        let (intake, now) = (&mut *lock(&runtime.intake), Instant::now());
        if intake.sweep() {
            runtime.announce();
        }
        // A connection's last messages come before the news of its end.
        self.read(intake, now)?;
        while let Some(event) = self.monitor.try_recv() {
            self.on_event(event, intake, now);
        }
        let is_due = |line: &Line| line.deadline.is_some_and(|deadline| deadline <= now);
        let due = self
            .lines
            .iter()
            .filter(|&(&node, line)| is_due(line) || !(line.matched || intake.follows(node)));
        self.stale.extend(due.map(|(&node, _)| node));
        let is_reviewing = now >= self.next_review;
        let has_changed =
            is_reviewing && std::mem::replace(&mut self.version, intake.version()) != self.version;
        if has_changed {
            self.stale.extend(self.members.keys());
        }
        self.review(intake, now);
        let say = |node, request: Request| {
            let peer = self.lines.get(&node).and_then(|line| line.peer);
            peer.into_iter().for_each(|peer| _ = self.courier.send_to(peer, &request.encode()));
        };
        intake.tell(is_reviewing, clocks, say);
        let next = intake.speak(now, say);
        if has_changed {
            self.next_review = now + now.elapsed() * THRIFT;
        }
        intake.wake_readers();
        let review = (self.version != intake.version()).then_some(self.next_review);
        Ok(self.lines.values().filter_map(|line| line.deadline).chain(next).chain(review).min())
    }

    fn read(&mut self, intake: &mut Intake, now: Instant) -> Result<(), Error> {
        while let Some((message, _)) = self.socket.recv_ready()? {
            self.bytes_read += message.first().len() as u64;
            let is_sound = match Batch::parse(message.first()) {
                Ok(batch) if batch.by_group => intake.handle(batch, now),
                Ok(batch) => {
                    let line = self
                        .lines
                        .get_mut(&batch.publisher)
                        .filter(|line| line.peer == Some(message.peer()));
                    let Some(line) = line else { continue };
                    // A deadline that has passed, or is for a member that has left, stands.
                    if line.tries > 0 && self.members.contains_key(&batch.publisher) {
                        line.deadline = None;
                    }
                    intake.handle(batch, now)
                }
                Err(unread) => unread == Unread::Newer,
            };
            if !is_sound {
                self.runtime.count_bad_message();
            }
        }
        Ok(())
    }

    fn on_event(&mut self, event: Event, intake: &mut Intake, now: Instant) {
        match &event {
            Event::Connected { peer, .. } => {
                let mut lines = self.lines.iter_mut();
                if let Some((&node, line)) =
                    lines.find(|(_, line)| line.endpoint.as_ref() == Some(&peer.endpoint))
                {
                    line.peer = Some(peer.id);
                    intake.connect(node);
                }
            }
            Event::Disconnected { peer, .. } => {
                if let Some((&node, line)) =
                    self.lines.iter_mut().find(|(_, line)| line.peer == Some(peer.id))
                {
                    // The socket dials the same address again by itself.
                    line.peer = None;
                    if line.deadline.is_none() {
                        (line.deadline, line.tries) = (Some(now + PATIENCE), 0);
                    }
                    intake.disconnect(node);
                }
            }
            Event::Unavailable { endpoint, .. } if !endpoint.is_multicast() => {}
            Event::HandshakeFailed { reason: Reason::Closed | Reason::Detached, .. } => {}
            _ => self.runtime.events.emit(NodeEvent::Socket(event)),
        }
    }

    /// Opens and closes the lines of the stale members, and joins and leaves their groups.
    fn review(&mut self, intake: &mut Intake, now: Instant) {
        let any = !self.stale.is_empty();
        while let Some(node) = self.stale.pop_first() {
            let Some((member, _)) = self.members.get(&node) else {
                self.release(node, false, intake);
                continue;
            };
            let (matched, groups) = member.record.wanted(|topic| intake.wants(topic));
            if !matched && !intake.follows(node) {
                self.release(node, false, intake);
                continue;
            }
            let localise =
                |group: &String| groups::localise(group, member.addresses.first().copied());
            let line = self
                .lines
                .entry(node)
                .or_insert_with(|| Line { deadline: Some(now), ..Line::default() });
            line.groups = groups.iter().filter_map(localise).collect();
            line.matched = matched;
            if line.deadline.is_some_and(|deadline| deadline <= now) {
                self.dial(node, intake, now);
            }
        }
        if any {
            self.join_groups();
        }
    }

    fn join_groups(&mut self) {
        let wanted = self.lines.values().flat_map(|line| &line.groups).collect();
        self.groups.set(&wanted, &mut self.socket, &self.runtime.events);
    }

    /// Tries a member's next address.
    fn dial(&mut self, node: NodeId, intake: &mut Intake, now: Instant) {
        self.hang_up(node, intake);
        let Some(((member, since), line)) = self.members.get(&node).zip(self.lines.get_mut(&node))
        else {
            return;
        };
        let tcp = |address: &SocketAddr| format!("tcp://{address}").parse().ok();
        let count = member.addresses.len().max(1) as u32;
        let (round, turn) = (line.tries / count, line.tries % count);
        let endpoint = if node == self.runtime.id {
            Some(own_endpoint(node))
        } else if line.tries == 0 && is_shared(&shared_endpoint(node)) {
            Some(shared_endpoint(node))
        } else {
            member.addresses.get(turn as usize).and_then(tcp)
        };
        (line.deadline, line.tries) =
            (Some(now + LONGEST_PATIENCE.min(PATIENCE * (1 << round.min(4)))), line.tries + 1);
        if line.tries == count.max(2) + 1 {
            self.runtime.events.emit(NodeEvent::Unreachable { node: NodeInfo::of(member) });
        }
        // A node that has restarted is at the address of its former self.
        let holder = self
            .lines
            .iter()
            .find(|(_, line)| line.endpoint == endpoint)
            .map(|(&holder, _)| holder);
        let is_older = |holder| self.members.get(&holder).is_none_or(|(_, other)| other <= since);
        let Some(endpoint) = endpoint.filter(|_| holder.is_none_or(is_older)) else { return };
        if let Some(holder) = holder {
            self.hang_up(holder, intake);
            self.lines
                .entry(holder)
                .and_modify(|line| line.deadline = line.deadline.or(Some(now + PATIENCE)));
        }
        if self.socket.connect(&endpoint).is_ok() {
            self.lines.entry(node).and_modify(|line| line.endpoint = Some(endpoint));
        }
    }

    fn hang_up(&mut self, node: NodeId, intake: &mut Intake) {
        let Some(line) = self.lines.get_mut(&node) else { return };
        line.endpoint.take().into_iter().for_each(|endpoint| drop(self.socket.detach(&endpoint)));
        line.peer = None;
        intake.disconnect(node);
    }

    fn release(&mut self, node: NodeId, may_return: bool, intake: &mut Intake) {
        self.hang_up(node, intake);
        intake.release(node, may_return);
        if self.lines.remove(&node).is_some_and(|line| !line.groups.is_empty()) {
            self.join_groups();
        }
    }
}
