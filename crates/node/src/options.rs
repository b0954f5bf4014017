//! The settings of a node and of its receivers. A wrong value fails where it is set.

use std::net::SocketAddr;
use std::time::Duration;

use arrayvec::ArrayString;
use fanwire_core::endpoint::{Host, parse_host_and_port};
use fanwire_core::limits::{refusal, within};
use fanwire_node_proto::discovery::MAX_ADDRESSES;
use fanwire_node_proto::protocol::BATCH;
use fanwire_node_proto::{Config, Policy, QueueConfig, check_name};
use fanwire_socket::{Endpoint, Error, OptionError, Options, Overflow, SharedKey};

#[cfg(feature = "zookeeper")]
use fanwire_zookeeper::{Login, Place};

const MAX_SEEDS: usize = 256;
/// A record has room for twice as many addresses, and the rest is for the node's own.
const MAX_ADVERTISED: usize = MAX_ADDRESSES / 2;
const MAX_BROKERS: usize = 256;
const ANY_ADDRESS: &str = "0.0.0.0:0";

/// The settings of a node. The defaults are meant to need no tuning.
///
/// Unless the program sets its own, a node takes its key and its cluster's location (brokers, ZooKeeper and
/// seeds) from variables such as `FANWIRE_KEY_FILE`, or from the file that `FANWIRE_CONFIG` names. Setting
/// [`Self::listen`] keeps it in the mesh. [`Self::from_config`] and [`Self::from_env`] read all other
/// settings too.
#[derive(Debug, Clone)]
#[must_use]
pub struct NodeOptions {
    /// The settings as they were given. [`Self::config`] adds the default name, and whether brokers are used.
    pub(crate) config: Config,
    pub(crate) seeds: Vec<String>,
    pub(crate) listen: String,
    /// Whether the program has set `listen`, and so has chosen the mesh.
    pub(crate) is_listen_set: bool,
    pub(crate) advertised: Vec<String>,
    pub(crate) beacons: bool,
    pub(crate) shared_memory: bool,
    pub(crate) spin: Duration,
    pub(crate) brokers: Vec<Endpoint>,
    #[cfg(feature = "zookeeper")]
    pub(crate) zookeeper: Option<Place>,
    #[cfg(feature = "zookeeper")]
    pub(crate) zookeeper_login: Option<Login>,
    pub(crate) key: Option<SharedKey>,
    /// The settings that all of the node's sockets start from.
    pub(crate) socket: Options,
    /// Whether the node has yet to take its key and its location from the environment.
    pub(crate) inherits: bool,
}

impl NodeOptions {
    /// The defaults, for a member of this cluster. Names have 1 to 255 bytes and no control characters.
    pub fn new(cluster: &str) -> Result<Self, OptionError> {
        Self::unnamed().cluster(cluster)
    }

    /// The defaults, for a node that uses [brokers](Self::broker) and names no cluster. It meets every
    /// node there, whereas two that name different clusters do not meet.
    pub fn unnamed() -> Self {
        Self {
            config: Config::default(),
            seeds: Vec::new(),
            listen: ANY_ADDRESS.into(),
            is_listen_set: false,
            advertised: Vec::new(),
            beacons: true,
            shared_memory: true,
            spin: Duration::ZERO,
            brokers: Vec::new(),
            #[cfg(feature = "zookeeper")]
            zookeeper: None,
            #[cfg(feature = "zookeeper")]
            zookeeper_login: None,
            key: None,
            socket: Options::new(),
            inherits: true,
        }
    }

    /// Names the cluster, in the place of any that [a file](Self::from_config) has named.
    pub fn cluster(mut self, name: &str) -> Result<Self, OptionError> {
        check_name("a cluster's name", name)?;
        self.config.cluster = name.into();
        Ok(self)
    }

    /// What the other members show for this node. Default: the host's name and the process's id.
    pub fn name(mut self, name: &str) -> Result<Self, OptionError> {
        check_name("a node's name", name)?;
        self.config.name = name.into();
        Ok(self)
    }

    /// Adds the `HOST:PORT` at which some member listens, for where beacons do not reach. Any member
    /// will do, and need not be running yet. A name stands for all of its addresses. At most 256.
    pub fn seed(mut self, address: impl ToString) -> Result<Self, OptionError> {
        let address = address.to_string();
        if !is_exact(&address) {
            return Err(refusal(
                "a seed",
                address,
                "HOST:PORT, such as 10.0.0.5:7400 or node1.example.com:7400",
            ));
        }
        within("the number of seeds", self.seeds.len() + 1, 1..=MAX_SEEDS)?;
        self.seeds.push(address);
        Ok(self)
    }

    /// The `HOST:PORT` for both discovery (UDP) and data (TCP). The host is an address, a name, an
    /// interface, `0.0.0.0`, or `[::]` for IPv6 too; port 0 is any. With one address, beacons use its
    /// interface alone. Default: `0.0.0.0:0`.
    pub fn listen(self, address: impl ToString) -> Result<Self, OptionError> {
        let listen = address.to_string();
        match port_of(&listen) {
            Some(_) => Ok(Self { listen, is_listen_set: true, ..self }),
            None => {
                Err(refusal("the address to listen at", listen, "HOST:PORT, such as 0.0.0.0:7400"))
            }
        }
    }

    /// Adds a `HOST:PORT` at which others reach this node from beyond a NAT, such as a container's host and the
    /// port that it forwards there, for both UDP and TCP. It needs a fixed port in [`Self::listen`]. A name is
    /// looked up once, when the node starts. At most 4.
    pub fn advertise(mut self, address: impl ToString) -> Result<Self, OptionError> {
        let address = address.to_string();
        let is_wildcard =
            address.parse().is_ok_and(|address: SocketAddr| address.ip().is_unspecified());
        if !is_exact(&address) || is_wildcard {
            return Err(refusal(
                "the address to advertise",
                address,
                "HOST:PORT, such as 10.0.0.5:17400",
            ));
        }
        within(
            "the number of advertised addresses",
            self.advertised.len() + 1,
            1..=MAX_ADVERTISED,
        )?;
        self.advertised.push(address);
        Ok(self)
    }

    /// Whether to send and answer beacons, by which the nodes of a subnet find each other. Default: on.
    pub fn beacon(self, on: bool) -> Self {
        Self { beacons: on, ..self }
    }

    /// Adds a broker, such as `tcp://10.0.0.5:7500`, which need not be running yet. The node then meets
    /// the others at its brokers instead of in the mesh, and listens at no port. A name stands for
    /// the brokers at all of its addresses. At most 256.
    pub fn broker(mut self, endpoint: impl AsRef<str>) -> Result<Self, Error> {
        let endpoint: Endpoint = endpoint.as_ref().parse()?;
        if endpoint.is_multicast() {
            let allowed = "a tcp:// or ipc:// endpoint, such as tcp://10.0.0.5:7500";
            return Err(refusal("a broker", endpoint.as_ref(), allowed).into());
        }
        endpoint.check_connectable()?;
        within("the number of brokers", self.brokers.len() + 1, 1..=MAX_BROKERS)?;
        self.brokers.push(endpoint);
        Ok(self)
    }

    /// Uses the brokers that register in ZooKeeper at `HOSTS/PATH`, such as `zk1:2181,zk2:2181/fanwire`.
    /// It needs the Cargo feature `zookeeper`.
    #[cfg(feature = "zookeeper")]
    pub fn zookeeper(mut self, place: &str) -> Result<Self, Error> {
        self.zookeeper = Some(place.parse().map_err(misconfigured)?);
        Ok(self)
    }

    /// The name and password under which to read ZooKeeper, in its `digest` scheme. Default: none.
    #[cfg(feature = "zookeeper")]
    pub fn zookeeper_login(mut self, user: &str, password: &str) -> Result<Self, Error> {
        self.zookeeper_login = Some(Login::new(user, password).map_err(misconfigured)?);
        Ok(self)
    }

    /// Authenticates and encrypts all that the node sends, and refuses nodes that lack the key.
    /// Default: the key that the environment names. With none, anyone on the network can join, read and
    /// publish.
    pub fn key(self, key: SharedKey) -> Self {
        Self { key: Some(key), ..self }
    }

    /// What a full history or queue causes. Default: [`Overflow::DropOldest`].
    ///
    /// - With `DropOldest`, whoever is too slow gets a gap and holds up nobody. The topic that holds the
    ///   most loses its oldest messages.
    /// - With [`Overflow::Block`], `publish` waits for the slowest subscriber, and a full queue holds back its
    ///   publishers. Set it at both ends to lose nothing.
    /// - With [`Overflow::LatestPerTopic`], a queue keeps only the newest waiting message of each topic, full
    ///   or not, and a subscriber that is behind is sent only that. The others are a gap.
    ///
    /// The other policies are refused. A receiver can have [a policy of its own](ReceiverOptions).
    pub fn overflow(mut self, policy: Overflow) -> Result<Self, OptionError> {
        let policy = Policy::try_from(policy)?;
        self.config.policy = policy;
        self.config.queue.policy = policy;
        Ok(self)
    }

    /// The size of the queue of each receiver, callback and plain subscriber. An empty queue admits
    /// any message. Default: 16 MiB.
    pub fn queue_bytes(mut self, bytes: usize) -> Result<Self, OptionError> {
        self.config.queue.bytes = queue_size(bytes)?;
        Ok(self)
    }

    /// The size of the history, over all topics, from which subscribers are served and resume after a
    /// break. Its two largest values do not count. Default: 16 MiB.
    pub fn history_bytes(mut self, bytes: usize) -> Result<Self, OptionError> {
        self.config.history_bytes = within("the history's size in bytes", bytes, 1024..=1 << 40)?;
        Ok(self)
    }

    /// How long a message stays in the history while there is room. Default: 60 s.
    pub fn history_time(mut self, time: Duration) -> Result<Self, OptionError> {
        let range = Duration::from_secs(1)..=Duration::from_secs(30 * 24 * 60 * 60);
        self.config.history_time = within("the history's time", time, range)?;
        Ok(self)
    }

    /// The largest value to publish or receive, from 256 KiB to 1 GiB. A subscriber gets a gap in the
    /// place of a larger one. Default: 64 MiB.
    pub fn max_message_bytes(mut self, bytes: usize) -> Result<Self, OptionError> {
        self.config.max_message_bytes =
            within("the largest message in bytes", bytes, BATCH..=1 << 30)?;
        Ok(self)
    }

    /// How long closing waits without progress for subscribers to confirm. `None` waits for as long
    /// as they live. Default: 1 s.
    pub fn linger(mut self, duration: Option<Duration>) -> Self {
        self.config.linger = duration;
        self
    }

    /// How long another node or a broker may give no sign of life before it is given up, from 1 s to an hour.
    /// A few of its round trips come on top. Its topics then get an open gap, and a history that blocks no
    /// longer waits for it. Default: 3 s.
    pub fn liveness(mut self, time: Duration) -> Result<Self, OptionError> {
        let range = Duration::from_secs(1)..=Duration::from_secs(60 * 60);
        self.config.liveness = within("a node's liveness time", time, range)?;
        Ok(self)
    }

    /// How long a [receiver](crate::Receiver)'s blocking call polls before it sleeps. That saves the time of waking
    /// up, and keeps a core busy. Callbacks and tasks do not spin. Default: zero.
    pub fn spin(self, spin: Duration) -> Self {
        Self { spin, ..self }
    }

    /// [`Options::in_place`], for the values that nodes on one host send to each other.
    pub fn in_place(self, on: bool) -> Self {
        Self { socket: self.socket.in_place(on), ..self }
    }

    /// [`Options::rate`], for each group that the node puts topics on.
    pub fn rate(self, bits_per_second: u64) -> Result<Self, OptionError> {
        Ok(Self { socket: self.socket.rate(bits_per_second)?, ..self })
    }

    /// [`Options::recovery`], for the topics' groups.
    pub fn recovery(self, interval: Duration) -> Result<Self, OptionError> {
        Ok(Self { socket: self.socket.recovery(interval)?, ..self })
    }

    /// [`Options::packet_bytes`], for the topics' groups.
    pub fn packet_bytes(self, bytes: usize) -> Result<Self, OptionError> {
        Ok(Self { socket: self.socket.packet_bytes(bytes)?, ..self })
    }

    /// [`Options::dscp`], for the node's connections, its groups and its discovery.
    pub fn dscp(self, code_point: u32) -> Result<Self, OptionError> {
        Ok(Self { socket: self.socket.dscp(code_point)?, ..self })
    }

    /// [`Options::hops`], for the topics' groups. Beacons never leave their subnet.
    pub fn hops(self, hops: u32) -> Result<Self, OptionError> {
        Ok(Self { socket: self.socket.hops(hops)?, ..self })
    }

    pub(crate) fn uses_brokers(&self) -> bool {
        #[cfg(feature = "zookeeper")]
        if self.zookeeper.is_some() {
            return true;
        }
        !self.brokers.is_empty()
    }

    /// The settings for the node's logic.
    pub(crate) fn config(&self) -> Config {
        let name =
            if self.config.name.is_empty() { default_name() } else { self.config.name.clone() };
        Config { name, uses_brokers: self.uses_brokers(), ..self.config.clone() }
    }

    /// Refuses settings that do not go together.
    pub(crate) fn check(&self) -> Result<(), Error> {
        let problem = match self.uses_brokers() {
            #[cfg(feature = "zookeeper")]
            _ if self.zookeeper.is_none() && self.zookeeper_login.is_some() => {
                "there is a login for ZooKeeper, but no ZooKeeper to use it at"
            }
            true if !self.seeds.is_empty() => "a node that uses brokers takes no seeds",
            true if self.listen != ANY_ADDRESS => "a node that uses brokers listens at no address",
            true if !self.advertised.is_empty() => "a node that uses brokers advertises no address",
            false if !self.advertised.is_empty() && port_of(&self.listen) == Some(0) => {
                "a node that advertises an address must listen at a fixed port, to which that address leads"
            }
            false if self.config.cluster.is_empty() => "a node needs a cluster's name, or brokers",
            _ => return Ok(()),
        };
        Err(misconfigured(problem))
    }
}

fn default_name() -> String {
    let host = fanwire_sys::host::name();
    format!("{:.200}/{}", host, std::process::id())
}

fn queue_size(bytes: usize) -> Result<usize, OptionError> {
    within("the queue size in bytes", bytes, 1..=1 << 40)
}

pub(crate) fn misconfigured(problem: impl ToString) -> Error {
    Error::Config(problem.to_string())
}

/// Whether the address is a `HOST:PORT` with no `*` and no port 0.
fn is_exact(address: &str) -> bool {
    parse_host_and_port(address).is_ok_and(|(host, port)| host != Host::Any && port != 0)
}

/// The port of a well-formed `HOST:PORT`, which is 0 for a wildcard.
fn port_of(address: &str) -> Option<u16> {
    parse_host_and_port(address).ok().map(|(_, port)| port)
}

/// The settings of one receiver's or callback's queue. Whatever is not set here is as for its node.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[must_use]
pub struct ReceiverOptions {
    policy: Option<Policy>,
    bytes: Option<usize>,
    worker_group: Option<ArrayString<255>>,
}

impl ReceiverOptions {
    /// The settings of the node.
    pub fn new() -> Self {
        Self::default()
    }

    /// Like [`NodeOptions::overflow`], for this queue alone. While a queue that blocks is full, it holds back
    /// all of its publishers' topics to the node.
    pub fn overflow(self, policy: Overflow) -> Result<Self, OptionError> {
        Ok(Self { policy: Some(policy.try_into()?), ..self })
    }

    /// Like [`NodeOptions::queue_bytes`], for this queue alone.
    pub fn queue_bytes(self, bytes: usize) -> Result<Self, OptionError> {
        Ok(Self { bytes: Some(queue_size(bytes)?), ..self })
    }

    /// Makes the receiver or callback a member of a worker group. Each message then goes to one member, by who has room, and
    /// other subscribers still get everything.
    ///
    /// A message is finished when its callback ends, or at the receiver's [`done`](crate::Receiver::done) or its next receiving call.
    /// What a worker leaves unfinished goes to another, [marked](crate::TopicMessage::is_redelivered). The messages wait at their
    /// publishers, so a worker has no queue settings.
    pub fn worker_group(self, name: &str) -> Result<Self, OptionError> {
        check_name("a worker group's name", name)?;
        Ok(Self { worker_group: ArrayString::from(name).ok(), ..self })
    }

    /// Returns the worker group, if there is one. It fails if a queue's settings are given too.
    pub(crate) fn group(&self) -> Result<Option<&str>, Error> {
        if self.worker_group.is_some() && (self.policy.is_some() || self.bytes.is_some()) {
            let text = "a worker's messages wait at their publishers, so it takes no overflow policy and no queue size";
            return Err(Error::Config(text.into()));
        }
        Ok(self.worker_group.as_deref())
    }

    pub(crate) fn apply(self, to: QueueConfig) -> QueueConfig {
        QueueConfig {
            bytes: self.bytes.unwrap_or(to.bytes),
            policy: self.policy.unwrap_or(to.policy),
        }
    }
}
