//! Finds out which nodes are in the cluster, where they are, and which topics they have.
//!
//! Discovery does no I/O. Packets and the time go in, and packets, changes and the next deadline
//! come out. [`Discovery`] hands each packet and timer to one of these parts:
//!
//! - `search` finds a first address of another node, by beacons and seeds.
//! - `handshake` makes a member of a node that answers.
//! - `transfer` sends this node's record to the members, and fetches theirs.
//! - `failure_detector` runs SWIM among the members, to find the dead.
//! - `comparison` repairs the differences that lost packets have left between two nodes.
//! - `settling` decides when a new node has met everyone, and `leaving` says goodbye.
//! - `questioning` asks the members which publishers have left, in case the node has missed one.
//!
//! The parts share two things: `local` is this node's own side, and `peers` is the table of the
//! other nodes.

pub mod beacon_reader;
mod codec;
mod comparison;
mod digest;
mod envelope;
mod failure_detector;
#[cfg(test)]
mod golden;
mod handshake;
mod journal;
pub mod leavers;
mod leaving;
mod local;
mod outbox;
mod own_record;
mod packet;
mod partial;
mod peer;
mod peers;
mod questioning;
mod record;
mod search;
mod settling;
#[cfg(test)]
mod simulation;
mod timers;
mod transfer;

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fanwire_core::Reason;

use crate::protocol::farewell::{Farewell, TopicEnd};
use crate::protocol::version_mismatch;
use crate::{Farewells, NodeId};
use codec::Identity;
use comparison::Comparison;
use envelope::{Envelope, Refusal};
use failure_detector::FailureDetector;
use handshake::Hello;
pub use journal::Journal;
use leavers::Leaver;
use local::LocalNode;
use packet::Packet;
use peer::{Peer, State};
use peers::{FIRST_RETRY, Peers};
use questioning::Questioning;
pub use record::{MAX_ADDRESSES, MAX_GROUPS, MAX_WORKERS, Offer, Record, WorkerEntry};
use search::Search;
pub(crate) use settling::DISCOVERY;
use timers::Timer;

/// One node's part in discovery.
pub struct Discovery {
    local: LocalNode,
    peers: Peers,
    search: Search,
    detector: FailureDetector,
    comparison: Comparison,
    questioning: Questioning,
}

/// Where a packet goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Destination {
    /// The packet goes to one node.
    Node(SocketAddr),
    /// The packet goes to the beacons' multicast group, on every interface.
    Subnets,
}

/// A node of the cluster.
#[derive(Debug, Clone)]
pub struct Member {
    /// The node's identifier.
    pub id: NodeId,
    /// What the node says about itself.
    pub record: Arc<Record>,
    /// The node's addresses, in the order in which to connect to them.
    pub addresses: Vec<SocketAddr>,
    /// An estimate of how long the node takes to answer.
    pub round_trip: Duration,
}

impl Member {
    /// Makes a member that has no address, such as the node itself or a node behind a broker.
    pub fn without_address(id: NodeId, record: Arc<Record>) -> Self {
        Self { id, record, addresses: Vec::new(), round_trip: Duration::ZERO }
    }
}

/// Something that discovery has found out.
#[derive(Debug, Clone)]
pub enum Change {
    /// A member is new, or has a new record, address or round trip.
    Present(Member),
    /// This node has no members yet, and a node that may become one has sent it a hello.
    Greeted,
    /// This node has met the members that were there at its start. This comes once.
    Settled,
    /// A member has named publishers that have left, and that the node may have missed. Their ages count from this time.
    Leavers(Vec<Leaver>, Instant),
    /// A member seems dead, so the node should try every other way to hear from it.
    Suspected(NodeId),
    /// A member is waiting for an answer on this node's connection to it.
    Nudge(NodeId),
    /// A node is about to leave, and says where some of its topics end.
    Ends(NodeId, Vec<TopicEnd>),
    /// A node has sent all its topic ends. If it is still a member, `Absent` follows.
    Farewell(NodeId, Farewell),
    /// A member is gone.
    Absent(NodeId, Reason),
    /// A packet of this cluster was refused because of its key or its version.
    Refused(SocketAddr, Reason),
}

/// What the rest of a node tells discovery.
#[derive(Debug, Clone)]
pub enum Hint {
    /// The node has a new record.
    Record(Arc<Record>),
    /// A member that seems dead was heard on a data connection at this time.
    Heard(NodeId, Instant),
    /// A subscriber has not answered on its connection for too long.
    Stalled(NodeId),
}

/// The numbers of packets that were dropped.
#[derive(Debug, Clone, Copy, Default)]
pub struct Counters {
    /// Packets that were malformed or over a limit.
    pub malformed: u64,
    /// Packets that had a wrong or missing key.
    pub wrong_key: u64,
    /// Packets that had come before.
    pub replayed: u64,
}

impl fmt::Debug for Discovery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Discovery").field(&self.local.id).finish()
    }
}

impl Discovery {
    /// Starts discovery. It sends nothing until it has beacons or seeds, or gets a packet.
    pub fn new(
        cluster: &str,
        secret: Option<&[u8; 32]>,
        id: NodeId,
        record: Record,
        now: Instant,
    ) -> Self {
        let mut local = LocalNode::new(id, Envelope::new(cluster, secret, id), record, now);
        local.schedule(DISCOVERY, Timer::Settle);
        Self {
            local,
            peers: Peers::default(),
            search: Search::default(),
            detector: FailureDetector::new(id),
            comparison: Comparison::new(now),
            questioning: Questioning::new(now),
        }
    }

    /// Sets how long a member may be silent, not counting its round trips, before it is given up.
    pub fn set_liveness(&mut self, liveness: Duration) {
        self.detector.liveness = liveness;
    }

    /// Replaces the secrets of a cluster that has a key. The first is used, and all are accepted.
    pub fn set_secrets<'a>(&mut self, secrets: impl Iterator<Item = &'a [u8; 32]>) {
        self.local.outbox.envelope.set_secrets(secrets);
    }

    /// Sends beacons from now on, at first in quick succession.
    pub fn start_beacons(&mut self, now: Instant) {
        self.local.advance(now);
        self.search.start_beacons(&mut self.local);
    }

    /// Announces that [`Self::set_seeds`] will be called once the seeds' names have been resolved.
    pub fn expect_seeds(&mut self) {
        self.search.expect_seeds();
    }

    /// Sets the addresses at which some member may be listening.
    pub fn set_seeds(&mut self, addresses: &[SocketAddr], now: Instant) {
        self.local.advance(now);
        self.search.set_seeds(addresses, &mut self.local);
    }

    /// Sends the node's record to the members, if it has changed.
    pub fn set_record(&mut self, record: impl Into<Arc<Record>>, now: Instant) {
        let record = record.into();
        if record.filters_version != self.local.own.record.filters_version {
            self.questioning.on_new_filters(&self.local);
        }
        if record != self.local.own.record {
            self.local.advance(now);
            transfer::publish(record, &mut self.peers, &mut self.local);
        }
    }

    /// Acts on something that the rest of the node has found out.
    pub fn on_hint(&mut self, hint: Hint, now: Instant) {
        self.local.advance(now);
        match hint {
            Hint::Record(record) => self.set_record(record, now),
            Hint::Heard(node, then) => {
                if let Some(peer) = self.peers.get_mut(node) {
                    peer.heard = peer.heard.max(Some(then));
                }
            }
            Hint::Stalled(node) => {
                if let Some(route) = self.peers.get(node).and_then(Peer::route) {
                    self.local.send(route, &Packet::Nudge);
                }
            }
        }
    }

    /// Returns the numbers of packets that were dropped.
    pub fn counters(&self) -> Counters {
        self.local.counters
    }

    /// Handles a packet that has arrived.
    pub fn handle(&mut self, bytes: &mut [u8], from: SocketAddr, now: Instant) {
        let Self { local, peers, search, .. } = self;
        local.advance(now);
        match local.outbox.envelope.open(bytes) {
            Ok((sender, _, packet)) if sender == local.id => search.on_own_packet(sender, &packet),
            // A beacon arrives once for each interface and proves nothing, so it skips the check
            // for replays.
            Ok((sender, _, Packet::Beacon { version })) => {
                search::on_beacon(sender, version, from, peers, local)
            }
            Ok((sender, counter, packet)) => self.dispatch(sender, counter, packet, from),
            Err(Refusal::Foreign) => {}
            Err(Refusal::Version(theirs)) => {
                local.changes.push_back(Change::Refused(from, version_mismatch(theirs)))
            }
            Err(Refusal::Malformed) => local.counters.malformed += 1,
            Err(Refusal::Key(reason)) => {
                local.counters.wrong_key += 1;
                local.changes.push_back(Change::Refused(from, reason));
            }
        }
        self.comparison.notice_new_members(&mut self.peers, &mut self.local);
    }

    /// Runs the timers that are due.
    pub fn handle_timeout(&mut self, now: Instant) {
        let Self { local, peers, search, detector, comparison, questioning } = self;
        local.advance(now);
        while let Some((due, timer)) = local.timers.pop_due(now) {
            match timer {
                Timer::Beacon => search.send_beacon(due, peers, local),
                Timer::Search => search.try_addresses(peers, local),
                Timer::Settle => settling::check(search, detector.liveness, peers, local),
                Timer::Contact(node) => handshake::contact(node, due, peers, local),
                Timer::SendRecord(node) => transfer::send_record(node, peers, local),
                Timer::RepeatRecord(version) if version == local.own.version => {
                    transfer::schedule_for_all(peers, local)
                }
                Timer::RepeatRecord(_) => {}
                Timer::Compare(node) => comparison.compare(node, peers, local),
                Timer::CompareRound => comparison.next_round(detector, peers, local),
                Timer::EndRollCall(token) => detector.end_roll_call(token, peers, local),
                Timer::Swim(timer) => detector.on_timer(timer, peers, local),
                Timer::WarnSuspect(suspect, incarnation) => {
                    detector.warn_suspect(suspect, incarnation, peers, local)
                }
                Timer::CheckDead(node, since) => {
                    let last = peers.get(node).and_then(|it| it.record.clone().zip(it.heard));
                    if let Some(address) = detector.check_dead(node, since, peers, local) {
                        search.remember_lost(node, address, local);
                        if let Some((record, heard)) = last {
                            questioning.on_given_up(node, heard);
                            local.add_leaver((node, &record), None, heard);
                        }
                    }
                }
            }
            comparison.notice_new_members(peers, local);
        }
    }

    /// Returns when [`Self::handle_timeout`] is next due.
    pub fn deadline(&self) -> Option<Instant> {
        self.local.timers.deadline()
    }

    /// Returns the next packet to send.
    pub fn poll_transmit(&mut self) -> Option<(Destination, Vec<u8>)> {
        self.local.outbox.pop()
    }

    /// Returns the next change in the cluster.
    pub fn poll_change(&mut self) -> Option<Change> {
        self.local.changes.pop_front()
    }

    /// Says goodbye to the cluster. Only [`Self::poll_transmit`] may be called afterwards.
    pub fn leave(&mut self, farewells: &Farewells) {
        leaving::say_goodbye(farewells, &self.search, &self.peers, &mut self.local.outbox);
        self.detector.leave(&mut self.peers, &mut self.local);
    }

    fn dispatch(&mut self, sender: NodeId, counter: u64, packet: Packet<'_>, from: SocketAddr) {
        let Self { local, peers, search, detector, comparison, questioning } = self;
        if let Packet::Hello { ask, answer, .. } = packet {
            handshake::screen_in_flood(sender, ask, answer, from, peers, local);
        }
        let Some(peer) = peers.entry(sender) else { return };
        if !peer.replay_window.admit(counter) {
            local.counters.replayed += 1;
            return;
        }
        peer.add_address(from);
        peer.heard = Some(local.now);
        // Long answers go only to an address that has answered, so they cannot be aimed at a third
        // party.
        let route = peer.route().unwrap_or(from);
        match (packet, peer.state) {
            (_, State::Left(_)) | (Packet::Beacon { .. } | Packet::Unknown, _) => {}
            (Packet::Hello { generation, ask, answer, page }, _) => {
                let hello = Hello {
                    sender: Identity { node: sender, generation },
                    from,
                    ask,
                    answer,
                    page,
                };
                let verified = handshake::on_hello(hello, detector, peers, local);
                if verified.is_some_and(|address| search.on_answer(sender, address)) {
                    comparison::schedule(sender, local);
                }
            }
            (Packet::Ends(ends), _) => local.changes.push_back(Change::Ends(sender, ends)),
            (Packet::Bye(farewell), _) => {
                if let Some(record) = &peer.record {
                    local.add_leaver((sender, record), Some(farewell), local.now);
                }
                local.changes.push_back(Change::Farewell(sender, farewell));
                detector.on_goodbye(sender, farewell.reason(), peers, local);
            }
            (Packet::Doubt { node, generation, incarnation }, _) if node == local.id => {
                detector.refute((sender, from), generation, incarnation, peers, local)
            }
            (_, State::Unverified) | (Packet::Doubt { .. }, _) => {}
            (Packet::Nudge, _) => local.changes.push_back(Change::Nudge(sender)),
            (Packet::WhoLeft(question), _) => questioning::answer(question, peer, local),
            (Packet::Leavers(page), _) => questioning.on_answer((sender, peer), page, local),
            (Packet::Fetch { has, begun, offset }, _) => {
                transfer::on_fetch(has, begun, offset, route, local)
            }
            (Packet::Page(page), _) => transfer::on_page(sender, page, peers, local),
            (Packet::Swim { digest, leavers, message }, _) => {
                if let Some(total) = leavers {
                    questioning.on_total((sender, peer), total, local);
                }
                detector.on_message(sender, message, peers, local);
                comparison.on_digest(digest, sender, peers, local);
            }
            (Packet::Compare { buckets }, _) => {
                comparison::on_compare(&buckets, route, peers, local)
            }
            (Packet::MemberList(entries), _) => {
                comparison::on_member_list(entries, from, peers, local)
            }
        }
        peers.contact_after(sender, FIRST_RETRY, local);
    }
}
