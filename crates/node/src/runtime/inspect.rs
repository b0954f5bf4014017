//! What the doctor needs to know of a node's settings, and of the beacons around it.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4, UdpSocket};

use fanwire_core::keys::cluster_keys;
pub use fanwire_node_proto::discovery::sign::Kinship;
use fanwire_node_proto::discovery::sign::SignReader;
use fanwire_socket::{Endpoint, SharedKey};

use super::beacons;
pub use super::troubles::is_packet_path;
use crate::{NodeId, NodeOptions};

/// Where beacons go.
pub const BEACONS: SocketAddrV4 = beacons::GROUP;

/// How a node looks for the others.
#[derive(Debug, Clone, Copy)]
pub struct Plan<'a> {
    /// The cluster's name, which with brokers can be empty.
    pub cluster: &'a str,
    /// The cluster's key.
    pub key: Option<&'a SharedKey>,
    /// Where it listens.
    pub listen: &'a str,
    /// Whether it sends beacons.
    pub beacons: bool,
    /// Its seeds, as they were given.
    pub seeds: &'a [String],
    /// Whether it uses brokers, and not the mesh.
    pub uses_brokers: bool,
    /// The brokers that it was given, apart from those in ZooKeeper.
    pub brokers: &'a [Endpoint],
}

impl<'a> Plan<'a> {
    /// That of a node with these options.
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

/// The same options with no cluster's name, for a node that meets all others at a broker.
pub fn without_cluster(options: &NodeOptions) -> NodeOptions {
    let mut options = options.clone();
    options.config.cluster.clear();
    options
}

/// Hears the beacons of every cluster on this host's subnets, and sends nothing.
#[derive(Debug)]
pub struct BeaconListener {
    listener: beacons::Listener,
    reader: SignReader,
}

impl BeaconListener {
    /// Listens on every interface that is up.
    pub fn open(plan: Plan<'_>) -> io::Result<Self> {
        let secret = plan.key.map(|key| cluster_keys(key).0);
        // A node reports the interfaces that cannot be heard.
        let (listener, _) =
            beacons::Listener::open(&beacons::interfaces(Ipv4Addr::UNSPECIFIED.into())?)?;
        Ok(Self { listener, reader: SignReader::new(plan.cluster, secret.as_deref()) })
    }

    /// The senders of the beacons that wait, of so many datagrams at `most`.
    pub fn take(&self, most: usize) -> Vec<(NodeId, SocketAddr, Kinship)> {
        let mut buffer = [0; 2048];
        let next = || {
            let receive = |socket: &UdpSocket| socket.recv_from(&mut buffer).ok();
            let (len, from) = self.listener.sockets.iter().find_map(receive)?;
            Some(self.reader.read(&mut buffer[..len]).map(|(node, kinship)| (node, from, kinship)))
        };
        std::iter::from_fn(next).take(most).flatten().collect()
    }
}
