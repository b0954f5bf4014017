//! The flags that `throughput` and `latency` share, and the measurement that they describe.

use std::net::SocketAddr;
use std::time::Duration;

use clap::{ArgGroup, Args, ValueEnum, value_parser};
use fanwire::{Endpoint, NodeOptions, Options, Overflow};
use fanwire_workload::Feed;

use super::partner::Rendezvous;
use super::stream::SILENCE;
use super::topics::Topics;
use crate::cluster::{Cluster, needs_socket};
use crate::failure::{Failure, Outcome};
use crate::settings::Multicast;
use crate::units;

const MAX_SIZE: usize = 64 << 20;
/// This leaves room for the topic within the largest message.
const MAX_SIZE_WITH_TOPIC: usize = 63 << 20;

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("where").args(["endpoint", "cluster", "broker", "zookeeper"]).required(true).multiple(true))]
pub(super) struct Flags {
    /// Measure plain sockets: the publisher binds here, and the subscribers connect
    #[arg(long, value_name = "EP")]
    endpoint: Option<Endpoint>,
    /// Send on this many topics in turn [default: 1 for nodes, and no topic for plain sockets]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(Feed::MAX_TOPICS)))]
    topics: Option<u32>,
    /// The size of each message, without its topic
    #[arg(long, value_name = "BYTES", value_parser = units::size, default_value = "64")]
    size: usize,
    /// How long the publisher sends
    #[arg(long, value_name = "D", value_parser = units::duration, default_value = "3s")]
    duration: Duration,
    /// Run one end only, to measure between two hosts
    #[arg(long, ignore_case = true)]
    role: Option<Role>,
    /// Poll instead of sleeping, which keeps a core busy at each end
    #[arg(long)]
    spin: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// This end was started by the other one, which says here where to meet it.
    #[arg(long, hide = true, value_parser = |json: &str| serde_json::from_str::<Rendezvous>(json))]
    partner: Option<Rendezvous>,
    #[command(flatten)]
    cluster: Cluster,
    #[command(flatten)]
    multicast: Multicast,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum Role {
    Pub,
    Sub,
}

/// A measurement whose flags have been checked.
#[derive(Debug)]
pub(super) struct Setup {
    pub(super) route: Route,
    pub(super) size: usize,
    pub(super) duration: Duration,
    /// With no role, this process is the publisher and starts the other end.
    pub(super) role: Option<Role>,
    pub(super) json: bool,
    /// Where to find the other end, if that end has started this process.
    pub(super) rendezvous: Option<Rendezvous>,
}

/// What carries the messages. It has the default options, except that it blocks instead of dropping.
#[derive(Debug)]
pub(super) enum Route {
    Sockets(Box<Sockets>),
    Nodes(Box<Nodes>),
}

#[derive(Debug, Clone)]
pub(super) struct Sockets {
    pub(super) endpoint: Endpoint,
    pub(super) options: Options,
    /// Without topics, a message has one part.
    pub(super) topics: Option<Topics>,
}

#[derive(Debug)]
pub(super) struct Nodes {
    pub(super) options: NodeOptions,
    pub(super) topics: Topics,
}

impl Flags {
    pub(super) fn setup(&self) -> Outcome<Setup> {
        if self.duration.is_zero() {
            return Err(Failure::Usage("--duration must be longer than zero".into()));
        }
        let route = match self.cluster.options(self.multicast.key_file())? {
            Some(options) => Route::Nodes(Box::new(self.nodes(options)?)),
            None => Route::Sockets(Box::new(self.sockets()?)),
        };
        let is_partner = self.partner.is_some();
        Ok(Setup {
            route,
            size: self.size,
            duration: self.duration,
            role: if is_partner { Some(Role::Sub) } else { self.role },
            json: self.json || is_partner,
            rendezvous: self.partner.clone(),
        })
    }

    fn sockets(&self) -> Outcome<Sockets> {
        let endpoint = match &self.partner {
            Some(Rendezvous::Sockets { endpoint, .. }) => endpoint.parse()?,
            _ => self.endpoint.clone().expect("clap requires an endpoint where there is no node"),
        };
        let options = Options::new().spin(self.spin_time()).overflow(Overflow::Block);
        let options = self.multicast.apply(options, [&endpoint].into_iter())?;
        let topics = self.topics.map(|count| self.topics("bench/", count)).transpose()?;
        let sockets = Sockets { endpoint, options, topics };
        if self.size > MAX_SIZE {
            return Err(Failure::Usage("--size can be at most 64MiB, the largest message".into()));
        }
        if self.role.is_some() && sockets.is_inproc() {
            return Err(Failure::Usage(
                "inproc:// reaches no other process, so it has no --role".into(),
            ));
        }
        Ok(sockets)
    }

    fn nodes(&self, options: NodeOptions) -> Outcome<Nodes> {
        needs_socket([("--endpoint", self.endpoint.is_some())])?;
        needs_socket(self.multicast.flags().map(|(flag, _)| (flag, flag != "--key-file")))?;
        let mut options =
            options.overflow(Overflow::Block)?.linger(Some(SILENCE)).spin(self.spin_time());
        let prefix = match (&self.partner, self.role) {
            (Some(Rendezvous::Nodes { prefix, seed }), _) => {
                if let Some(seed) = seed {
                    // The port of `--listen` is taken by the end that started this one.
                    options = options.seed(seed)?.listen(SocketAddr::new(seed.ip(), 0))?;
                }
                prefix.clone()
            }
            (_, Some(_)) => "bench/pair/".into(),
            (_, None) => unique_prefix(),
        };
        Ok(Nodes { options, topics: self.topics(&prefix, self.topics.unwrap_or(1))? })
    }

    fn spin_time(&self) -> Duration {
        if self.spin { Duration::MAX } else { Duration::ZERO }
    }

    fn topics(&self, prefix: &str, count: u32) -> Outcome<Topics> {
        if !(Feed::HEADER_BYTES..=MAX_SIZE_WITH_TOPIC).contains(&self.size) {
            return Err(Failure::Usage(format!(
                "with --topics or between nodes, --size must be from {} bytes to 63MiB",
                Feed::HEADER_BYTES
            )));
        }
        Topics::new(prefix, count, self.size as u32)
    }
}

impl Setup {
    /// How long to wait for the other end. There is no limit if a person starts that end.
    pub(super) fn start_timeout(&self) -> Duration {
        if self.role.is_none() || self.rendezvous.is_some() { SILENCE } else { Duration::MAX }
    }

    /// The number of topics, which is zero if the messages have none.
    pub(super) fn topic_count(&self) -> u32 {
        match &self.route {
            Route::Sockets(sockets) => sockets.topics.as_ref().map_or(0, Topics::count),
            Route::Nodes(nodes) => nodes.topics.count(),
        }
    }

    /// What each message is, in the words of a result: "64 B", or "64 B on 20 topics".
    pub(super) fn describe_messages(&self) -> String {
        match self.topic_count() {
            0 => format!("{} B", self.size),
            1 => format!("{} B on 1 topic", self.size),
            count => format!("{} B on {count} topics", self.size),
        }
    }
}

impl Sockets {
    pub(super) fn is_inproc(&self) -> bool {
        self.endpoint.scheme() == "inproc"
    }
}

/// A random prefix, because other measurements may be running in the same cluster. It is short, so that
/// the names of 50,000 topics fit into the room that a node has for them.
fn unique_prefix() -> String {
    format!("bench/{}/", String::from_iter([(); 4].map(|()| fastrand::alphanumeric())))
}
