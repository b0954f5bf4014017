//! Saying goodbye: to the members, and to those that have been given up and may only be frozen.

use std::collections::BTreeMap;

use super::packet::{PAYLOAD, Packet};
use super::peer::State;
use super::{Destination, Discovery};
use crate::Farewells;

/// A goodbye is not answered, so it is said this often.
const GOODBYES: usize = 3;
/// The ends of a node's topics are said as often if they fit in so many packets, and otherwise once.
const FEW_PACKETS: usize = 8;

impl Discovery {
    /// Says goodbye. Nothing is to be called afterwards but [`Self::poll_transmit`].
    pub fn leave(&mut self, farewells: &Farewells) {
        let lost = self.search.lost.iter().rev().map(|&(address, _, node)| (node, address));
        let known =
            self.peers.iter().filter(|(_, it)| matches!(it.state, State::Alive | State::Down(_)));
        let known = known.filter_map(|(&node, peer)| Some((node, peer.route()?)));
        for (node, route) in BTreeMap::from_iter(lost.chain(known)) {
            let (farewell, mut ends) = farewells.of(node);
            let mut packets = Vec::new();
            while !ends.is_empty() {
                let mut size = 0;
                let fitting = ends.iter().take_while(|end| {
                    size += end.size();
                    size <= PAYLOAD
                });
                let part;
                (part, ends) = ends.split_at(fitting.count());
                packets.push(Packet::Ends(part.into()));
            }
            let times = if packets.len() <= FEW_PACKETS { GOODBYES } else { 1 };
            let goodbyes = [(); GOODBYES].map(|()| Packet::Bye(farewell));
            for packet in packets.iter().cycle().take(times * packets.len()).chain(&goodbyes) {
                self.transmit(Destination::Node(route), packet);
            }
        }
        self.run_swim(|swim, effects| swim.leave_cluster(effects));
    }
}
