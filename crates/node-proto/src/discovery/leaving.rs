//! Says goodbye to the members, and to the nodes that have been given up but may only be frozen.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use super::Destination;
use super::outbox::Outbox;
use super::packet::{Packet, count_fitting};
use super::peer::State;
use super::peers::Peers;
use super::search::Search;
use crate::Farewells;
use crate::protocol::farewell::{Farewell, TopicEnd};

/// A goodbye is not acknowledged, so it is sent this many times.
const GOODBYES: usize = 3;
/// The ends of a node's topics are repeated like the goodbye if they fit in this many packets.
/// Otherwise they are sent once.
const FEW_PACKETS: usize = 8;

pub(super) fn say_goodbye(
    farewells: &Farewells,
    search: &Search,
    peers: &Peers,
    outbox: &mut Outbox,
) {
    let known =
        peers.iter().filter(|(_, peer)| matches!(peer.state, State::Alive | State::Down(_)));
    let known = known.filter_map(|(node, peer)| Some((node, peer.route()?)));
    for (node, route) in BTreeMap::from_iter(search.lost().chain(known)) {
        let (farewell, ends) = farewells.of(node);
        let packets = packets_of(ends);
        let times = if packets.len() <= FEW_PACKETS { GOODBYES } else { 1 };
        for packet in std::iter::repeat_n(&packets, times).flatten() {
            outbox.send_unlimited(Destination::Node(route), packet);
        }
        send_bye(route, farewell, outbox);
    }
    // A node that has had our answer takes us for a member, even if its own answer is still on the way.
    let unverified =
        peers.iter().filter(|(_, it)| it.state == State::Unverified && it.heard.is_some());
    for (node, route) in unverified.filter_map(|(node, peer)| Some((node, peer.route()?))) {
        send_bye(route, farewells.of(node).0, outbox);
    }
}

fn send_bye(route: SocketAddr, farewell: Farewell, outbox: &mut Outbox) {
    for _ in 0..GOODBYES {
        outbox.send_unlimited(Destination::Node(route), &Packet::Bye(farewell));
    }
}

fn packets_of(mut ends: &[TopicEnd]) -> Vec<Packet<'static>> {
    let mut packets = Vec::new();
    while !ends.is_empty() {
        let (fitting, rest) = ends.split_at(count_fitting(ends.iter().map(TopicEnd::size)));
        packets.push(Packet::Ends(fitting.into()));
        ends = rest;
    }
    packets
}
