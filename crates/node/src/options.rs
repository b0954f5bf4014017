//! The settings of a node and of its topics. A wrong value fails where it is set.

use std::time::Duration;

use fanwire_socket::compat::{check_connectable, refusal, within};
use fanwire_socket::{Endpoint, Error, OptionError, Options, Overflow, SharedKey};

#[cfg(feature = "zookeeper")]
use fanwire_zookeeper::{Login, Place};

use crate::protocol::BATCH;
use crate::topic::check_name;

const MIB: usize = 1 << 20;
const MAX_SEEDS: usize = 256;
const MAX_BROKERS: usize = 256;
const ANY_ADDRESS: &str = "0.0.0.0:0";

/// What Fanwire's own programs make of a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Ordinary,
    /// It stands for a broker's plain sockets.
    Gateway,
    /// Its queues hold back publishers only for a reader that nearly keeps up.
    Impatient,
}

/// The settings of a node. The defaults are meant to need no tuning.
///
/// [`Self::from_config`] and [`Self::from_env`] read them from a file and the environment.
#[derive(Debug, Clone)]
#[must_use]
pub struct NodeOptions {
    pub(crate) cluster: String,
    pub(crate) name: Option<String>,
    pub(crate) seeds: Vec<String>,
    pub(crate) listen: String,
    pub(crate) beacons: bool,
    pub(crate) shared_memory: bool,
    pub(crate) brokers: Vec<Endpoint>,
    #[cfg(feature = "zookeeper")]
    pub(crate) zookeeper: (Option<Place>, Option<Login>),
    pub(crate) role: Role,
    pub(crate) key: Option<SharedKey>,
    pub(crate) blocks: bool,
    pub(crate) queue_bytes: usize,
    pub(crate) history_bytes: usize,
    pub(crate) history_time: Duration,
    pub(crate) max_message_bytes: usize,
    pub(crate) linger: Option<Duration>,
    /// The multicast settings, which all of the node's sockets start from.
    pub(crate) socket: Options,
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
            cluster: String::new(),
            name: None,
            seeds: Vec::new(),
            listen: ANY_ADDRESS.into(),
            beacons: true,
            shared_memory: true,
            brokers: Vec::new(),
            #[cfg(feature = "zookeeper")]
            zookeeper: (None, None),
            role: Role::Ordinary,
            key: None,
            blocks: false,
            queue_bytes: 16 * MIB,
            history_bytes: 16 * MIB,
            history_time: Duration::from_secs(60),
            max_message_bytes: 64 * MIB,
            linger: Some(Duration::from_secs(1)),
            socket: Options::new(),
        }
    }

    /// Names the cluster, in the place of any that [a file](Self::from_config) has named.
    pub fn cluster(self, name: &str) -> Result<Self, OptionError> {
        check_name("a cluster's name", name).map(|()| Self { cluster: name.into(), ..self })
    }

    /// What the other members show for this node. Default: the host's name and the process's id.
    pub fn name(self, name: &str) -> Result<Self, OptionError> {
        check_name("a node's name", name).map(|()| Self { name: Some(name.into()), ..self })
    }

    /// Adds the `HOST:PORT` at which some member listens, for where beacons do not reach. Any member
    /// will do, and need not be running yet. A name stands for all of its addresses. At most 256.
    pub fn seed(mut self, address: impl ToString) -> Result<Self, OptionError> {
        let address = address.to_string();
        let exact = |port: u16| port != 0 && !address.starts_with('*');
        if !port_of(&address).is_some_and(exact) {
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
            Some(_) => Ok(Self { listen, ..self }),
            None => {
                Err(refusal("the address to listen at", listen, "HOST:PORT, such as 0.0.0.0:7400"))
            }
        }
    }

    /// Whether to send and answer beacons, by which the nodes of a subnet find each other. Default: on.
    pub fn beacon(self, on: bool) -> Self {
        Self { beacons: on, ..self }
    }

    /// Adds a broker, such as `tcp://10.0.0.5:7500`, which need not be running yet. The node then meets
    /// the others at its brokers instead of in the mesh, and listens at no port. At most 256.
    pub fn broker(mut self, endpoint: impl AsRef<str>) -> Result<Self, Error> {
        let endpoint: Endpoint = endpoint.as_ref().parse()?;
        if endpoint.is_multicast() {
            let allowed = "a tcp:// or ipc:// endpoint, such as tcp://10.0.0.5:7500";
            return Err(refusal("a broker", endpoint.as_ref(), allowed).into());
        }
        check_connectable(&endpoint)?;
        within("the number of brokers", self.brokers.len() + 1, 1..=MAX_BROKERS)?;
        self.brokers.push(endpoint);
        Ok(self)
    }

    /// Uses the brokers that register in ZooKeeper at `HOSTS/PATH`, such as `zk1:2181,zk2:2181/fanwire`.
    /// It needs the Cargo feature `zookeeper`.
    #[cfg(feature = "zookeeper")]
    pub fn zookeeper(mut self, place: &str) -> Result<Self, Error> {
        self.zookeeper.0 = Some(place.parse().map_err(misconfigured)?);
        Ok(self)
    }

    /// The name and password under which to read ZooKeeper, in its `digest` scheme. Default: none.
    #[cfg(feature = "zookeeper")]
    pub fn zookeeper_login(mut self, user: &str, password: &str) -> Result<Self, Error> {
        self.zookeeper.1 = Some(Login::new(user, password).map_err(misconfigured)?);
        Ok(self)
    }

    /// Authenticates and encrypts all that the node sends, and refuses nodes that lack the key.
    /// Default: none, so that anyone on the network can join, read and publish.
    pub fn key(self, key: SharedKey) -> Self {
        Self { key: Some(key), ..self }
    }

    /// What a full history or queue causes. With [`Overflow::DropOldest`], whoever is too slow gets a
    /// gap and holds up nobody. With [`Overflow::Block`], `publish` waits for the slowest
    /// subscriber, and a full queue holds back its publishers; set it at both ends to lose nothing.
    /// The other policies are refused. Default: `DropOldest`.
    pub fn overflow(self, policy: Overflow) -> Result<Self, OptionError> {
        match policy {
            Overflow::Block | Overflow::DropOldest => {
                Ok(Self { blocks: policy == Overflow::Block, ..self })
            }
            _ => Err(refusal(
                "a node's overflow policy",
                format_args!("another"),
                "block or drop-oldest",
            )),
        }
    }

    /// The size of the queue of each receiver, callback and plain subscriber. An empty queue admits
    /// any message. Default: 16 MiB.
    pub fn queue_bytes(self, bytes: usize) -> Result<Self, OptionError> {
        Ok(Self { queue_bytes: within("the queue size in bytes", bytes, 1..=1 << 40)?, ..self })
    }

    /// The size of the history, over all topics, from which subscribers are served and resume after a
    /// break. Default: 16 MiB.
    pub fn history_bytes(self, bytes: usize) -> Result<Self, OptionError> {
        Ok(Self {
            history_bytes: within("the history's size in bytes", bytes, 1024..=1 << 40)?,
            ..self
        })
    }

    /// How long a message stays in the history while there is room. Default: 60 s.
    pub fn history_time(self, time: Duration) -> Result<Self, OptionError> {
        let range = Duration::from_secs(1)..=Duration::from_secs(30 * 24 * 60 * 60);
        Ok(Self { history_time: within("the history's time", time, range)?, ..self })
    }

    /// The largest value to publish or receive, from 256 KiB to 1 GiB. A subscriber gets a gap in the
    /// place of a larger one. Default: 64 MiB.
    pub fn max_message_bytes(self, bytes: usize) -> Result<Self, OptionError> {
        Ok(Self {
            max_message_bytes: within("the largest message in bytes", bytes, BATCH..=1 << 30)?,
            ..self
        })
    }

    /// How long closing waits without progress for subscribers to confirm. `None` waits for as long
    /// as they live. Default: 1 s.
    pub fn linger(self, duration: Option<Duration>) -> Self {
        Self { linger: duration, ..self }
    }

    /// [`Options::rate`], for each group that the node puts topics on.
    pub fn rate(self, bits_per_second: u64) -> Result<Self, OptionError> {
        Ok(Self { socket: self.socket.rate(bits_per_second)?, ..self })
    }

    /// [`Options::recovery`], for the topics' groups.
    pub fn recovery(self, interval: Duration) -> Result<Self, OptionError> {
        Ok(Self { socket: self.socket.recovery(interval)?, ..self })
    }

    /// [`Options::hops`], for the topics' groups. Beacons never leave their subnet.
    pub fn hops(self, hops: u32) -> Result<Self, OptionError> {
        Ok(Self { socket: self.socket.hops(hops)?, ..self })
    }

    pub(crate) fn uses_brokers(&self) -> bool {
        #[cfg(feature = "zookeeper")]
        if self.zookeeper.0.is_some() {
            return true;
        }
        !self.brokers.is_empty()
    }

    /// Refuses settings that do not go together.
    pub(crate) fn check(&self) -> Result<(), Error> {
        let problem = match self.uses_brokers() {
            #[cfg(feature = "zookeeper")]
            _ if matches!(self.zookeeper, (None, Some(_))) => {
                "there is a login for ZooKeeper, but no ZooKeeper to use it at"
            }
            true if !self.seeds.is_empty() => "a node that uses brokers takes no seeds",
            true if self.listen != ANY_ADDRESS => "a node that uses brokers listens at no address",
            false if self.cluster.is_empty() => "a node needs a cluster's name, or brokers",
            _ => return Ok(()),
        };
        Err(misconfigured(problem))
    }
}

fn misconfigured(problem: impl ToString) -> Error {
    Error::Config(problem.to_string())
}

/// The port of a well-formed `HOST:PORT`, which is 0 for a wildcard.
fn port_of(address: &str) -> Option<u16> {
    format!("tcp://{address}")
        .parse::<Endpoint>()
        .ok()
        .filter(|_| !address.contains(char::is_whitespace))?;
    let (_, port) = address.rsplit_once(':')?;
    if port == "*" { Some(0) } else { port.parse().ok() }
}

/// How a node publishes one topic.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[must_use]
pub struct TopicOptions {
    pub(crate) keep_last: u32,
    pub(crate) group: Option<Endpoint>,
}

impl TopicOptions {
    /// The defaults: nothing is kept for late joiners, and each subscriber is served by TCP.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives each new subscriber the last `count` values first, however old they are. They are kept
    /// beyond the history's size. At most 1,000,000.
    pub fn keep_last(self, count: usize) -> Result<Self, OptionError> {
        Ok(Self {
            keep_last: within("the number of values to keep", count, 0..=1_000_000)? as u32,
            ..self
        })
    }

    /// Sends the topic once to a multicast group, such as `epgm://239.192.1.1:5555`. Subscribers join
    /// it by themselves, and those that it does not reach get the topic by TCP.
    pub fn group(self, endpoint: impl AsRef<str>) -> Result<Self, Error> {
        let endpoint: Endpoint = endpoint.as_ref().parse()?;
        check_name("a topic's group", endpoint.as_ref())?;
        if !endpoint.is_multicast() {
            let allowed = "a multicast endpoint, such as epgm://239.192.1.1:5555";
            return Err(refusal("a topic's group", endpoint.as_ref(), allowed).into());
        }
        Ok(Self { group: Some(endpoint), ..self })
    }
}
