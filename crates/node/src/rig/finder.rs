//! Discovery.

use std::net::SocketAddr;
use std::time::Instant;

use crate::discovery::sign::SignReader;
use crate::discovery::{Change, Destination, Discovery, Offer, Record};
use crate::{NodeId, NodeInfo, TopicFilter};

const CLUSTER: &str = "rig";

/// One node's discovery.
#[expect(missing_debug_implementations, reason = "it holds the key")]
pub struct Finder {
    discovery: Discovery,
    signs: SignReader,
}

/// What the program is told.
#[derive(Debug)]
pub enum News {
    /// A member has come, or has changed.
    Present(NodeInfo),
    /// It has gone.
    Absent(u64),
}

impl Finder {
    /// It sends beacons, unless it has seeds.
    pub fn new(id: u64, key: Option<&[u8; 32]>, seeds: &[SocketAddr], now: Instant) -> Self {
        let mut discovery = Discovery::new(CLUSTER, key, NodeId(id), Record::default(), now);
        if seeds.is_empty() {
            discovery.start_beacons(now);
        }
        discovery.set_seeds(seeds, now);
        Self { discovery, signs: SignReader::new(CLUSTER, key) }
    }

    /// Gives it a new record, with so many topics of each kind.
    pub fn announce(&mut self, addresses: &[SocketAddr], topics: usize, now: Instant) {
        let names = || (0..topics).map(|number| format!("topic/{number}"));
        let record = Record {
            name: "a node".into(),
            addresses: addresses.into(),
            published: names()
                .map(|topic| Offer { topic, keep_last: 1, group: "g".into() })
                .collect(),
            subscribed: names().map(TopicFilter::prefix).collect(),
            ended: names().collect(),
        };
        self.discovery.set_record(record, now);
    }

    /// Takes a datagram, and shows it to the doctor's reader too.
    pub fn handle(&mut self, bytes: &mut [u8], from: SocketAddr, now: Instant) {
        self.signs.read(&mut bytes.to_vec());
        self.discovery.handle(bytes, from, now);
    }

    /// Does what is due. Returns when more will be.
    pub fn turn(&mut self, now: Instant) -> Option<Instant> {
        self.discovery.handle_timeout(now);
        self.discovery.deadline()
    }

    /// Says goodbye.
    pub fn leave(&mut self) {
        self.discovery.leave(|_| vec![(1, 7)]);
    }

    /// A datagram to send, with no address if it is a beacon.
    pub fn poll_transmit(&mut self) -> Option<(Option<SocketAddr>, Vec<u8>)> {
        let (to, bytes) = self.discovery.poll_transmit()?;
        Some((if let Destination::Node(address) = to { Some(address) } else { None }, bytes))
    }

    /// The next change among the members.
    pub fn poll_news(&mut self) -> Option<News> {
        std::iter::from_fn(|| self.discovery.poll_change()).find_map(|change| match change {
            Change::Present(member) => Some(News::Present(NodeInfo::of(&member))),
            Change::Absent(node, _) => Some(News::Absent(node.0)),
            _ => None,
        })
    }
}
