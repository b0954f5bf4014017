//! What the doctor needs to know of a node's settings, and of the beacons around it.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4, UdpSocket};

use fanwire_core::keys::Secret;
use fanwire_node_proto::discovery::beacon_reader::BeaconReader;
pub use fanwire_node_proto::discovery::beacon_reader::Relation;
use fanwire_socket::{Endpoint, SharedKey};

use super::discovery::beacons;
use crate::{NodeId, NodeOptions};

/// The multicast group to which beacons are sent.
pub const BEACONS: SocketAddrV4 = beacons::GROUP;

/// How a node looks for the others.
#[derive(Debug, Clone, Copy)]
pub struct Plan<'a> {
    /// The cluster's name, which with brokers can be empty.
    pub cluster: &'a str,
    /// The cluster's key.
    pub key: Option<&'a SharedKey>,
    /// The `HOST:PORT` at which the node listens.
    pub listen: &'a str,
    /// Whether the node sends beacons.
    pub beacons: bool,
    /// The node's seeds, as they were given.
    pub seeds: &'a [String],
    /// Whether the node uses brokers instead of the mesh.
    pub uses_brokers: bool,
    /// The brokers that the node was given, apart from those in ZooKeeper.
    pub brokers: &'a [Endpoint],
}

impl<'a> Plan<'a> {
    /// Returns the plan of a node with these options.
    pub fn of(options: &'a NodeOptions) -> Self {
        Self {
            cluster: &options.config.cluster,
            key: options.key.as_ref(),
            listen: &options.listen,
            beacons: options.beacons,
            seeds: &options.seeds,
            uses_brokers: options.uses_brokers(),
            brokers: &options.brokers,
        }
    }
}

/// Returns the same options with no cluster's name, for a node that meets all others at a broker.
pub fn without_cluster(options: &NodeOptions) -> NodeOptions {
    let mut options = options.clone();
    options.config.cluster.clear();
    options
}

/// Hears the beacons of every cluster on this host's subnets, and sends nothing.
#[derive(Debug)]
pub struct BeaconListener {
    listener: beacons::Listener,
    reader: BeaconReader,
}

impl BeaconListener {
    /// Listens on every interface that is up.
    pub fn open(plan: Plan<'_>) -> io::Result<Self> {
        let secrets =
            Vec::from_iter(plan.key.iter().flat_map(|key| key.secrets()).map(|it| it.discovery()));
        let mut reader = BeaconReader::new(plan.cluster, secrets.first().map(Secret::bytes));
        reader.set_secrets(secrets.iter().map(Secret::bytes));
        // The interfaces that cannot be heard are ignored here, since the doctor's own node reports them.
        let (listener, _) =
            beacons::Listener::open(&beacons::interfaces(Ipv4Addr::UNSPECIFIED.into())?)?;
        Ok(Self { listener, reader })
    }

    /// Reads at `most` so many waiting datagrams, and returns the senders of those that are beacons.
    pub fn take(&self, most: usize) -> Vec<(NodeId, SocketAddr, Relation)> {
        let mut buffer = [0; 2048];
        let mut senders = Vec::new();
        for _ in 0..most {
            let receive = |socket: &UdpSocket| socket.recv_from(&mut buffer).ok();
            let Some((len, from)) = self.listener.sockets.iter().find_map(receive) else { break };
            if let Some((node, relation)) = self.reader.read(&mut buffer[..len]) {
                senders.push((node, from, relation));
            }
        }
        senders
    }
}
