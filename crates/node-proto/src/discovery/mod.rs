//! Who is in the cluster, where, and with which topics. It does no I/O: packets and the time go in, and
//! packets, changes and the next deadline come out.
//!
//! `search` finds a first address, by beacons and seeds. `greeting` makes a member of whoever answers,
//! and `transfer` gets its record. `membership` runs SWIM among the members, to find the dead.
//! `comparison` repairs what lost packets have left different between two nodes, and `leaving` says goodbye.

mod codec;
mod comparison;
mod envelope;
#[cfg(test)]
mod golden;
mod greeting;
mod journal;
mod leaving;
mod membership;
mod own_record;
mod packet;
mod partial;
mod peer;
mod record;
mod search;
mod settling;
pub mod sign;
#[cfg(test)]
mod simulation;
mod transfer;

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fanwire_core::Reason;

use crate::NodeId;
use crate::config::LIVENESS;
use crate::protocol::farewell::{Farewell, TopicEnd};
use crate::protocol::version_mismatch;
use codec::Identity;
use comparison::Comparison;
use envelope::{Envelope, Refusal};
pub use journal::Journal;
use membership::{Alarm, Swim};
use own_record::OwnRecord;
use packet::Packet;
use peer::{Peer, State};
pub use record::{MAX_ADDRESSES, MAX_GROUPS, Offer, Record};
use search::Search;
pub(crate) use settling::DISCOVERY;

/// The most other nodes that are known at once, strangers and the recently dead included.
const MAX_PEERS: usize = 8192;
/// While so many of them are no members, only a node that has answered gets an entry.
const MAX_OUTSIDERS: usize = 2048;
/// Apart from SWIM's, packets go at most this often, in bursts of at most a quarter of a second's worth.
const PACKET_INTERVAL: Duration = Duration::from_micros(200);
const BURST: Duration = Duration::from_millis(250);

/// One node's part in discovery.
pub struct Discovery {
    id: NodeId,
    created: Instant,
    now: Instant,
    random: fastrand::Rng,
    envelope: Envelope,
    liveness: Duration,
    own: OwnRecord,
    /// When the record's version last changed, and when the last new member was met.
    revised: Option<Instant>,
    met: Option<Instant>,

    peers: BTreeMap<NodeId, Peer>,
    /// The size of their records, whole or in part.
    record_bytes: usize,
    swim: Swim,
    alarm: Alarm,
    search: Search,
    comparison: Comparison,

    /// By time, and then in the order of their making.
    tasks: BTreeMap<(Instant, u64), Task>,
    scheduled: u64,
    /// When the packets so far would have gone, one interval apart.
    spent: Instant,
    /// When the next of a series of packets to many nodes can go.
    slot: Instant,
    transmits: VecDeque<(Destination, Vec<u8>)>,
    changes: VecDeque<Change>,
    counters: Counters,
}

/// Where a packet goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Destination {
    /// One node.
    Node(SocketAddr),
    /// The beacons' group, on every interface.
    Subnets,
}

/// A node of the cluster.
#[derive(Debug, Clone)]
pub struct Member {
    /// Its identifier.
    pub id: NodeId,
    /// What it says of itself.
    pub record: Arc<Record>,
    /// Where it is. The address that has answered comes first, or else one that it advertises on that host.
    pub addresses: Vec<SocketAddr>,
    /// About how long its answers take.
    pub round_trip: Duration,
}

impl Member {
    /// A member that is not reached at an address: the node itself, or one at a broker.
    pub fn unplaced(id: NodeId, record: Arc<Record>) -> Self {
        Self { id, record, addresses: Vec::new(), round_trip: Duration::ZERO }
    }
}

/// News of the cluster.
#[derive(Debug, Clone)]
pub enum Change {
    /// A new member, or one with a new record, address or round trip.
    Present(Member),
    /// The node has no members, and a node that may become one has spoken to it.
    Greeted,
    /// The node has met the members that were there at its start. This comes once.
    Settled,
    /// A member seems dead, so any other way to hear from it is to be tried.
    Doubted(NodeId),
    /// A member waits for an answer on this node's connection to it.
    Nudge(NodeId),
    /// A node is about to leave, and some of its topics end here.
    Ends(NodeId, Vec<TopicEnd>),
    /// Those were all. If the node is still a member, its departure follows.
    Farewell(NodeId, Farewell),
    /// A member is gone.
    Absent(NodeId, Reason),
    /// A packet of this cluster was refused for its key or its version.
    Refused(SocketAddr, Reason),
}

/// What the rest of a node tells discovery.
#[derive(Debug, Clone)]
pub enum Hint {
    /// The node has a new record.
    Record(Arc<Record>),
    /// A member that is doubted was heard on a connection at this time.
    Heard(NodeId, Instant),
    /// A subscriber has not answered on its connection for too long.
    Stalled(NodeId),
}

/// The packets that were dropped.
#[derive(Debug, Clone, Copy, Default)]
pub struct Counters {
    /// As malformed, or over a limit.
    pub malformed: u64,
    /// For their key.
    pub wrong_key: u64,
    /// Because they came twice.
    pub replayed: u64,
}

#[derive(Debug)]
enum Task {
    Beacon,
    Search,
    Settle,
    Pursue(NodeId),
    /// Tell a member of our new record.
    Tell(NodeId),
    /// Tell them all again, if this is still its version.
    Remind(u32),
    Compare(NodeId),
    AskAround,
    /// Suspect those who have not answered a roll call. SWIM's timers have this token.
    CountHeads(foca::TimerToken),
    Swim(foca::Timer<Identity>),
    Doubt(Identity, u16),
    /// See whether a node that has been down since then is to be reported, or forgotten.
    Mourn(NodeId, Instant),
}

impl fmt::Debug for Discovery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Discovery").field(&self.id).finish()
    }
}

impl Discovery {
    /// It sends nothing until it has beacons or seeds, or is greeted.
    pub fn new(
        cluster: &str,
        secret: Option<&[u8; 32]>,
        id: NodeId,
        record: Record,
        now: Instant,
    ) -> Self {
        let mut discovery = Self {
            id,
            created: now,
            now,
            random: fastrand::Rng::with_seed(id.0),
            envelope: Envelope::new(cluster, secret, id),
            liveness: LIVENESS,
            own: OwnRecord::new(record),
            revised: None,
            met: None,
            peers: BTreeMap::new(),
            record_bytes: 0,
            swim: membership::start(id),
            alarm: Alarm::default(),
            search: Search::default(),
            comparison: Comparison::new(now),
            tasks: BTreeMap::new(),
            scheduled: 0,
            spent: now,
            slot: now,
            transmits: VecDeque::new(),
            changes: VecDeque::new(),
            counters: Counters::default(),
        };
        discovery.schedule(DISCOVERY, Task::Settle);
        discovery
    }

    /// Says how long a member may be silent, not counting its round trips, before it is given up.
    pub fn set_liveness(&mut self, liveness: Duration) {
        self.liveness = liveness;
    }

    /// Takes what the node's data connections have to tell.
    pub fn on_hint(&mut self, hint: Hint, now: Instant) {
        self.now = now;
        match hint {
            Hint::Record(record) => self.set_record(record, now),
            Hint::Heard(node, then) => {
                self.peers.entry(node).and_modify(|peer| peer.heard = peer.heard.max(Some(then)));
            }
            Hint::Stalled(node) => {
                let route = self.peers.get(&node).and_then(Peer::route);
                route.into_iter().for_each(|route| self.send(route, &Packet::Nudge));
            }
        }
    }

    /// The packets that it has dropped.
    pub fn counters(&self) -> Counters {
        self.counters
    }

    /// Has the members told of the node's record, if that has changed.
    pub fn set_record(&mut self, record: impl Into<Arc<Record>>, now: Instant) {
        let record = record.into();
        if record != self.own.record {
            self.now = now;
            self.revise(record);
        }
    }

    /// Takes a packet.
    pub fn handle(&mut self, bytes: &mut [u8], from: SocketAddr, now: Instant) {
        self.now = now;
        match self.envelope.open(bytes) {
            Ok((sender, _, packet)) if sender == self.id => self.search.on_own(self.id, &packet),
            // A beacon comes once for each interface, and proves nothing.
            Ok((sender, _, Packet::Beacon { version })) => self.on_beacon(sender, version, from),
            Ok((sender, counter, packet)) => self.dispatch(sender, counter, packet, from),
            Err(Refusal::Foreign) => {}
            Err(Refusal::Version(theirs)) => {
                self.changes.push_back(Change::Refused(from, version_mismatch(theirs)));
            }
            Err(Refusal::Malformed) => self.counters.malformed += 1,
            Err(Refusal::Key(reason)) => {
                self.counters.wrong_key += 1;
                self.changes.push_back(Change::Refused(from, reason));
            }
        }
    }

    fn dispatch(&mut self, sender: NodeId, counter: u64, packet: Packet<'_>, from: SocketAddr) {
        if let Packet::Hello { ask, answer, .. } = packet {
            self.pick_from_crowd(sender, ask, answer, from);
        }
        let now = self.now;
        let Some(peer) = self.peer(sender) else { return };
        if !peer.replay_window.admit(counter) {
            self.counters.replayed += 1;
            return;
        }
        peer.add_address(from);
        peer.heard = Some(now);
        // Long answers go only to an address that has answered.
        let route = peer.route().unwrap_or(from);
        match (packet, peer.state) {
            (_, State::Left(_)) | (Packet::Beacon { .. } | Packet::Unknown, _) => {}
            (Packet::Hello { generation, ask, answer, page }, _) => {
                self.on_hello(Identity { node: sender, generation }, ask, answer, page, from);
            }
            (Packet::Ends(ends), _) => self.changes.push_back(Change::Ends(sender, ends)),
            (Packet::Bye(farewell), _) => {
                self.changes.push_back(Change::Farewell(sender, farewell));
                self.dismiss(sender, farewell.reason());
            }
            (Packet::Doubt { node, generation, incarnation }, _) if node == self.id => {
                self.on_doubt(sender, generation, incarnation, from);
            }
            (_, State::Unverified) | (Packet::Doubt { .. }, _) => {}
            (Packet::Nudge, _) => self.changes.push_back(Change::Nudge(sender)),
            (Packet::Fetch { has, begun, offset }, _) => self.on_fetch(has, begun, offset, route),
            (Packet::Page(page), _) => self.on_page(sender, page),
            (Packet::Swim { digest, message }, _) => {
                self.on_swim(sender, message);
                self.on_digest(digest, sender);
            }
            (Packet::Compare { buckets }, _) => self.on_compare(&buckets, route),
            (Packet::MemberList(entries), _) => self.on_roster(entries, from),
        }
        self.pursue_after(sender, greeting::RETRY);
    }

    /// Does what is due.
    pub fn handle_timeout(&mut self, now: Instant) {
        self.now = now;
        while let Some(entry) = self.tasks.first_entry().filter(|entry| entry.key().0 <= now) {
            match entry.remove_entry() {
                ((due, _), Task::Beacon) => self.beacon(due),
                (_, Task::Search) => self.search(),
                (_, Task::Settle) => self.settle(),
                ((due, _), Task::Pursue(node)) => self.pursue(node, due),
                (_, Task::Tell(node)) => self.tell(node),
                (_, Task::Remind(version)) if version == self.own.version => self.tell_everyone(),
                (_, Task::Remind(_)) => {}
                (_, Task::Compare(node)) => self.compare(node),
                (_, Task::AskAround) => self.ask_next(),
                (_, Task::CountHeads(token)) => self.count_heads(token),
                (_, Task::Swim(timer)) => self.on_swim_timer(timer),
                (_, Task::Doubt(suspect, incarnation)) => self.doubt(suspect, incarnation),
                (_, Task::Mourn(node, since)) => self.mourn(node, since),
            }
        }
    }

    /// When more is due.
    pub fn deadline(&self) -> Option<Instant> {
        self.tasks.first_key_value().map(|(&(due, _), _)| due)
    }

    /// The next packet to send.
    pub fn poll_transmit(&mut self) -> Option<(Destination, Vec<u8>)> {
        self.transmits.pop_front()
    }

    /// The next news.
    pub fn poll_change(&mut self) -> Option<Change> {
        self.changes.pop_front()
    }

    /// The entry of a node, which is new if there is room. A new one has to be pursued.
    fn peer(&mut self, node: NodeId) -> Option<&mut Peer> {
        let room =
            (self.peers.len() < MAX_PEERS && !self.is_crowded()) || self.peers.contains_key(&node);
        room.then(|| self.peers.entry(node).or_insert_with(Peer::new))
    }

    /// Whether more nodes are heard of than can be greeted, as in a flood of beacons.
    fn is_crowded(&self) -> bool {
        self.peers.len() >= self.swim.num_members() + MAX_OUTSIDERS
    }

    /// Whether no more than this part of a burst has gone.
    fn has_spent_at_most(&self, divisor: u32) -> bool {
        self.spent <= self.now + BURST / divisor
    }

    fn forget(&mut self, node: NodeId) {
        self.record_bytes -= self.peers.remove(&node).map_or(0, |peer| peer.record_bytes);
    }

    fn schedule(&mut self, delay: Duration, task: Task) -> Instant {
        self.scheduled += 1;
        self.tasks.insert((self.now + delay, self.scheduled), task);
        self.now + delay
    }

    /// The delay that spreads packets to many nodes over time, leaving room for the answers.
    fn next_slot(&mut self) -> Duration {
        self.slot = self.slot.max(self.now) + 3 * PACKET_INTERVAL;
        self.slot - self.now
    }

    /// Sends a packet unless too many have gone. Whatever matters is asked for again.
    fn send(&mut self, to: SocketAddr, packet: &Packet<'_>) {
        if self.has_spent_at_most(1) {
            self.spent = self.spent.max(self.now) + PACKET_INTERVAL;
            self.transmit(Destination::Node(to), packet);
        }
    }

    fn transmit(&mut self, to: Destination, packet: &Packet<'_>) {
        self.transmits.extend(self.envelope.close(packet).map(|bytes| (to, bytes)));
    }
}
