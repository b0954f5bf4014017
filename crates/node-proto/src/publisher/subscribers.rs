//! The nodes that subscribe to a publisher: their connections, their requests, and what is kept
//! while they have no connection.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::log::Place;
use super::packer::{Packer, Transport};
use super::peer::{Alias, Peer, PeerIndex, Route};
use super::store::Store;
use super::subscribing;
use super::tally::Tally;
use crate::config::connecting_time;
use crate::delivery::Loss;
use crate::protocol::relay::{Circuit, MAX_CLIENTS, Message};
use crate::protocol::request::{Ack, Request, Subscribe};
use crate::protocol::{BATCH, ConnId};
use crate::{Config, NodeId};

/// The losses of this many former subscribers are remembered, so that no loss counts twice if one
/// comes back.
const MAX_FORMER: usize = 1024;
/// A subscriber that owes an answer and is silent for this long is asked whether its connection
/// still works.
const STALLED: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub(super) struct Subscribers {
    connections: HashMap<NodeId, Connection>,
    /// A node's peer outlasts its connection, until the node subscribes anew or is gone.
    peers: HashMap<NodeId, PeerIndex>,
    /// The node uses brokers. Every member can connect through those, so a member is waited for
    /// however long a full queue or an outage lasts.
    is_relayed: bool,
    liveness: Duration,
    former: VecDeque<Former>,
    /// The number of messages that former subscribers have lost.
    pub(super) lost: u64,
}

/// What a subscriber had lost when its peer was removed.
#[derive(Debug, Clone, Copy)]
struct Former {
    node: NodeId,
    lost: u64,
    unreported: Unreported,
}

/// A loss on forgotten topics that a peer was never told of, and the version of its filters at that
/// time.
#[derive(Debug, Clone, Copy, Default)]
struct Unreported {
    count: u64,
    version: u64,
}

#[derive(Debug, Clone, Copy)]
struct Connection {
    via: Via,
    largest: usize,
    has_subscribed: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Via {
    Direct(ConnId),
    Broker(Alias),
}

impl Subscribers {
    pub(super) fn new(config: &Config) -> Self {
        let is_relayed = config.uses_brokers;
        let liveness = config.liveness;
        Self {
            connections: Default::default(),
            peers: Default::default(),
            is_relayed,
            liveness,
            former: Default::default(),
            lost: 0,
        }
    }

    pub(super) fn connected(&self) -> usize {
        self.connections.values().filter(|connection| connection.has_subscribed).count()
    }

    pub(super) fn peer(&self, node: NodeId) -> Option<PeerIndex> {
        self.peers.get(&node).copied()
    }

    /// Returns until when a blocking history waits for a member that is expected from now on.
    /// `None` means that there is no limit.
    pub(super) fn patience(&self, round_trip: Duration, now: Instant) -> Option<Instant> {
        (!self.is_relayed).then(|| now + connecting_time(self.liveness, round_trip))
    }

    /// Returns the directly connected subscribers that have not answered for too long.
    pub(super) fn stalled(&self, store: &Store, now: Instant) -> Vec<NodeId> {
        let is_stalled = |peer: &&Peer| {
            matches!(peer.route, Route::Direct(_)) && peer.window.is_stalled(STALLED, now)
        };
        let peers = store.table.peers.iter().map(|(_, peer)| peer);
        peers.filter(is_stalled).filter_map(|peer| peer.node).collect()
    }

    /// Pings a member that seems dead. If its connection has ended too, it gets only the usual time
    /// to make another.
    pub(super) fn on_suspicion(
        &self,
        node: NodeId,
        store: &mut Store,
        out: &mut Packer<impl Transport>,
    ) {
        self.ping(node, out);
        let patience = connecting_time(self.liveness, store.members.round_trip(node));
        if let Some(Route::Away { since, held_until }) =
            self.peer(node).map(|index| &mut store.table.peers[index].route)
        {
            *held_until = Some(*since + patience);
        }
    }

    /// Sends a node an empty batch, which is a sign of life and asks for one in return.
    fn ping(&self, node: NodeId, out: &mut Packer<impl Transport>) {
        if let Some(connection) = self.connections.get(&node) {
            out.put_empty(&connection.via.route());
        }
    }

    /// Handles a hello on a direct connection, which replaces the node's present one.
    pub(super) fn greet(
        &mut self,
        node: NodeId,
        conn: ConnId,
        largest: u32,
        store: &mut Store,
        out: &mut Packer<impl Transport>,
    ) {
        self.disconnect(node, store, out);
        self.welcome(node, Via::Direct(conn), largest as usize, out);
    }

    /// Handles a request that has come through a broker. A hello on a later circuit replaces the
    /// node's present circuit.
    pub(super) fn on_ask(
        &mut self,
        (broker, circuit): (ConnId, Circuit),
        request: Request,
        store: &mut Store,
        out: &mut Packer<impl Transport>,
    ) {
        let Circuit { node, serial } = circuit;
        let alias = self.alias(node);
        let has_room = self.connections.len() < MAX_CLIENTS;
        match request {
            Request::Hello(hello) if alias.map_or(has_room, |alias| alias.serial < serial) => {
                self.disconnect(node, store, out);
                let Some(uplink) = out.uplinks.get_mut(&broker) else { return };
                let alias = Alias { broker, number: uplink.alias(circuit), serial };
                self.welcome(
                    node,
                    Via::Broker(alias),
                    uplink.largest.min(hello.largest as usize),
                    out,
                );
            }
            _ if alias.is_some_and(|alias| (alias.broker, alias.serial) == (broker, serial)) => {
                self.on_request(node, request, store, out);
            }
            _ => out.put_message(broker, Message::HangUp { circuit, to_publisher: false }),
        }
    }

    pub(super) fn on_request(
        &mut self,
        node: NodeId,
        request: Request,
        store: &mut Store,
        out: &mut Packer<impl Transport>,
    ) {
        let Some(connection) = self.connections.get(&node).copied() else { return };
        match (request, self.peer(node).filter(|_| connection.has_subscribed)) {
            (Request::Subscribe(subscribe), peer) => {
                self.subscribe(node, (connection, peer), subscribe, store, out)
            }
            (Request::Ack(ack), Some(index)) => acknowledge(index, &ack, store, out.now),
            (Request::Want(wants), Some(index)) => {
                store.seal(out);
                store.serve_by_topic([index]);
                for want in wants {
                    store.table.want(index, want, &store.history);
                }
            }
            (Request::Replay(replays), Some(index)) => {
                store.table.peers[index].replays.add(replays);
                store.table.peers.replaying.insert(index);
            }
            (Request::Ping, _) => self.ping(node, out),
            _ => {}
        }
    }

    /// Handles the end of a node's connection. The node will say where it was when it comes back.
    pub(super) fn disconnect(
        &mut self,
        node: NodeId,
        store: &mut Store,
        out: &mut Packer<impl Transport>,
    ) {
        let Some(connection) = self.connections.remove(&node) else { return };
        store.seal(out);
        if let Via::Broker(alias) = connection.via
            && let Some(uplink) = out.uplinks.get_mut(&alias.broker)
        {
            uplink.free_alias(alias.number);
        }
        if let Some(index) = self.peer(node).filter(|_| connection.has_subscribed) {
            store.serve_by_topic([index]);
            let peer = &mut store.table.peers[index];
            // A member that has connected once can do so again, so it is waited for as long as it
            // lives.
            let patience = connecting_time(self.liveness, peer.window.round_trip());
            let held_until = (!store.members.has(node)).then(|| out.now + patience);
            peer.route = Route::Away { since: out.now, held_until };
            peer.replays = Default::default();
            self.drop_if_uninterested(node, store);
        }
    }

    /// Ends a node's circuit through a broker. If a `serial` number is given, only that circuit is
    /// ended.
    pub(super) fn on_hang_up(
        &mut self,
        (broker, node, serial): (ConnId, NodeId, Option<u64>),
        store: &mut Store,
        out: &mut Packer<impl Transport>,
    ) {
        let is_meant = |alias: Alias| {
            alias.broker == broker && serial.is_none_or(|serial| serial == alias.serial)
        };
        if self.alias(node).is_some_and(is_meant) {
            self.disconnect(node, store, out);
        }
    }

    pub(super) fn on_broker_lost(
        &mut self,
        broker: ConnId,
        store: &mut Store,
        out: &mut Packer<impl Transport>,
    ) {
        for node in Vec::from_iter(self.connections.keys().copied()) {
            self.on_hang_up((broker, node, None), store, out);
        }
    }

    /// Removes a node that has left the cluster. If it may come back, the history favours its
    /// topics for the time `missed_for`. Returns the number of messages that it has not confirmed.
    pub(super) fn on_departure(
        &mut self,
        node: NodeId,
        missed_for: Option<Duration>,
        store: &mut Store,
        out: &mut Packer<impl Transport>,
    ) -> u64 {
        // A broker that has yet to hear of the departure may still carry the circuit.
        if let Some(Alias { broker, serial, .. }) = self.alias(node) {
            out.put_message(
                broker,
                Message::HangUp { circuit: Circuit { node, serial }, to_publisher: false },
            );
        }
        self.disconnect(node, store, out);
        store.members.remove(node, missed_for.map(|time| out.now + time));
        let Some(index) = self.peer(node) else { return 0 };
        if let Some(time) = missed_for {
            for id in store.table.topics_of(index) {
                store.table.topics[id].extras.get_or_insert_default().missed_until =
                    Some(out.now + time);
            }
        }
        self.remove(node, store).unconfirmed
    }

    /// Removes a node that is not connected, if its record no longer asks for any topic that it
    /// could still get messages of.
    pub(super) fn drop_if_uninterested(&mut self, node: NodeId, store: &mut Store) {
        let Some(index) =
            self.peer(node).filter(|&index| !store.table.peers[index].is_connected_node())
        else {
            return;
        };
        let ids = store.table.topics_of(index);
        let is_wanted = |&id: &_| store.members.wants(node, &store.table.topics[id].name);
        // A node that has dropped some topics does not come back for one that has ended with no
        // message.
        let is_void =
            |&id: &_| store.table.topics[id].end().is_some() && store.history.track(id).next == 0;
        let has_lost_interest =
            !ids.iter().all(is_wanted) && ids.iter().all(|id| !is_wanted(id) || is_void(id));
        if ids.is_empty() || (store.members.has(node) && has_lost_interest) {
            if ids.is_empty() && store.table.knows_all_owed(index) {
                store.members.on_served(node, store.table.peers[index].version);
            }
            self.remove(node, store);
        }
    }

    /// Removes the nodes that are neither connected nor members, once their time is over.
    pub(super) fn drop_expired(&mut self, store: &mut Store, now: Instant) {
        let is_over = |(&node, &index): (&NodeId, &PeerIndex)| {
            let is_late = matches!(store.table.peers[index].route, Route::Away { held_until: Some(until), .. } if until <= now);
            (is_late && !store.members.has(node)).then_some(node)
        };
        for node in Vec::from_iter(self.peers.iter().filter_map(is_over)) {
            self.remove(node, store);
        }
    }

    /// Holds the messages from `place` on for a member, unless it has already sent the filters of
    /// its record.
    pub(super) fn expect(&self, node: NodeId, place: Place, store: &mut Store, now: Instant) {
        let peer = self.peer(node).map(|index| &store.table.peers[index]);
        let sent = peer.filter(|peer| peer.is_connected_node()).map(|peer| peer.version);
        let patience = self.patience(store.members.round_trip(node), now);
        store.members.expect(node, sent, place, patience);
    }

    fn alias(&self, node: NodeId) -> Option<Alias> {
        if let Via::Broker(alias) = self.connections.get(&node)?.via { Some(alias) } else { None }
    }

    fn welcome(
        &mut self,
        node: NodeId,
        via: Via,
        largest: usize,
        out: &mut Packer<impl Transport>,
    ) {
        self.connections
            .insert(node, Connection { via, largest: largest.max(BATCH), has_subscribed: false });
        out.put_empty(&via.route());
    }

    fn subscribe(
        &mut self,
        node: NodeId,
        (connection, peer): (Connection, Option<PeerIndex>),
        subscribe: Subscribe,
        store: &mut Store,
        out: &mut Packer<impl Transport>,
    ) {
        store.seal(out);
        let mut unreported = Unreported::default();
        let index = peer.unwrap_or_else(|| {
            // The node now reports itself what it has lost, so that part must not count twice.
            let former = self.former.iter().position(|former| former.node == node);
            let former = former.and_then(|place| self.former.remove(place));
            let counted = former.map_or(0, |former| former.lost);
            let has_positions = !subscribe.resume.positions.is_empty();
            self.lost -= if has_positions { counted } else { counted.min(subscribe.resume.lost) };
            let earlier = self.peers.remove(&node).map(|earlier| store.table.remove_peer(earlier));
            unreported = earlier
                .as_ref()
                .map(Unreported::of)
                .or(former.map(|former| former.unreported))
                .unwrap_or_default();
            let mut peer = Peer::new(
                Some(node),
                connection.via.route(),
                connection.largest,
                store.history.log.end(),
            );
            if let Some(earlier) = &earlier {
                peer.window = earlier.window.successor();
            }
            peer.announced = earlier.map_or(counted, |earlier| earlier.announced);
            self.connections.insert(node, Connection { has_subscribed: true, ..connection });
            store.table.peers.add(peer)
        });
        self.peers.insert(node, index);
        store.serve_by_topic(store.table.groups.clone().into_iter().chain([index]));
        store.members.on_subscribe(node, subscribe.version);
        let count = if unreported.version == subscribe.version { unreported.count } else { 0 };
        subscribing::apply(index, subscribe, peer.is_none(), &mut store.table, &mut store.history);
        let peer = &mut store.table.peers[index];
        peer.notices.loss.add(Loss::exactly(count));
        peer.skipped += count;
    }

    fn remove(&mut self, node: NodeId, store: &mut Store) -> Tally {
        let Some(index) = self.peers.remove(&node) else { return Tally::default() };
        let tally = Tally::of(index, &store.table, &mut store.history);
        let unreported = Unreported::of(&store.table.remove_peer(index));
        if tally.lost > 0 {
            self.lost = self.lost.saturating_add(tally.lost);
            self.former.push_front(Former { node, lost: tally.lost, unreported });
            self.former.truncate(MAX_FORMER);
        }
        tally
    }
}

impl Unreported {
    fn of(peer: &Peer) -> Self {
        Self { count: peer.notices.loss.count, version: peer.version }
    }
}

impl Via {
    fn route(self) -> Route {
        match self {
            Self::Direct(conn) => Route::Direct(conn),
            Self::Broker(alias) => Route::Relayed(alias),
        }
    }
}

fn acknowledge(index: PeerIndex, ack: &Ack, store: &mut Store, now: Instant) {
    let peer = &mut store.table.peers[index];
    peer.window.on_ack(ack, now);
    for listening in &mut peer.groups {
        if let Some(&(_, batch)) = ack.groups.iter().find(|(group, _)| *group == listening.group) {
            listening.confirmed = listening.confirmed.max(batch);
        }
    }
    store.table.confirm_ends(index);
}
