//! The flags that make the command a node of a cluster.

use std::ffi::OsStr;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use fanwire::{Endpoint, NodeOptions};
use fanwire_node::backstage;
use fanwire_zookeeper::{Login, Place};

use crate::failure::{Failure, Outcome};
use crate::settings::{self, set};
use crate::units;

#[derive(Debug, Args)]
#[command(next_help_heading = "Cluster")]
pub(crate) struct Cluster {
    /// Be a node of this cluster. Without --key-file, it is open to its network
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// Where some member listens, for where beacons do not reach; repeatable
    #[arg(long, value_name = "HOST:PORT")]
    seed: Vec<String>,
    /// Our address, for both UDP and TCP [default: 0.0.0.0:0]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
    /// Where others reach --listen from beyond a NAT, such as a container's host and its published port; repeatable
    #[arg(long, value_name = "HOST:PORT")]
    advertise: Vec<String>,
    /// Neither send nor answer beacons
    #[arg(long)]
    no_beacon: bool,
    /// Meet the other nodes at this broker instead of in the mesh, such as tcp://host:7500; repeatable
    #[arg(long, value_name = "EP")]
    broker: Vec<Endpoint>,
    /// Meet them at the brokers that register in ZooKeeper, such as at zk1:2181,zk2:2181/fanwire
    #[arg(long, value_name = "HOSTS/PATH")]
    zookeeper: Option<Place>,
    /// Log in to ZooKeeper with the USER:PASSWORD in this file
    #[arg(long, value_name = "F", requires = "zookeeper")]
    zookeeper_login: Option<PathBuf>,
    /// What other members show for this node [default: HOST/PID]
    #[arg(long)]
    name: Option<String>,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Cluster")]
pub(crate) struct History {
    /// How much is kept for subscribers to resume from [default: 16MiB]
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    history_bytes: Option<usize>,
    /// For how long [default: 60s]
    #[arg(long, value_name = "D", value_parser = units::duration)]
    history_time: Option<Duration>,
}

impl Cluster {
    /// The node's options, if a cluster or a broker is named.
    pub(crate) fn options(&self, key_file: Option<&Path>) -> Outcome<Option<NodeOptions>> {
        let of_mesh = [
            ("--seed", !self.seed.is_empty()),
            ("--listen", self.listen.is_some()),
            ("--advertise", !self.advertise.is_empty()),
            ("--no-beacon", self.no_beacon),
        ];
        let options = match &self.cluster {
            Some(cluster) => NodeOptions::new(cluster)
                .map_err(|error| Failure::Usage(format!("--cluster: {error}")))?,
            None if self.uses_brokers() => NodeOptions::unnamed(),
            None => {
                refuse(of_mesh, "needs --cluster")?;
                return needs_cluster([("--name", self.name.is_some())]).map(|()| None);
            }
        };
        // The settings that apply have become flags already.
        let options = backstage::as_given(options);
        let options = set(options, "--name", self.name.as_deref(), NodeOptions::name)?;
        let options = if self.uses_brokers() {
            refuse(of_mesh, "is for the mesh, and cannot be used with --broker or --zookeeper")?;
            self.at_brokers(options)?
        } else {
            self.in_mesh(options)?
        };
        Ok(Some(match key_file {
            Some(path) => options.key(settings::shared_key(path)?),
            None => options,
        }))
    }

    pub(crate) fn uses_brokers(&self) -> bool {
        !self.broker.is_empty() || self.zookeeper.is_some()
    }

    fn in_mesh(&self, options: NodeOptions) -> Outcome<NodeOptions> {
        let mut options = options.beacon(!self.no_beacon);
        for seed in &self.seed {
            options = set(options, "--seed", Some(seed), NodeOptions::seed)?;
        }
        for address in &self.advertise {
            options = set(options, "--advertise", Some(address), NodeOptions::advertise)?;
        }
        if self.no_beacon && self.seed.is_empty() && self.listen.is_none() {
            return Err(Failure::Usage(
                "with --no-beacon, a node needs --seed to find others, or --listen to be found"
                    .into(),
            ));
        }
        set(options, "--listen", self.listen.as_ref(), NodeOptions::listen)
    }

    fn at_brokers(&self, mut options: NodeOptions) -> Outcome<NodeOptions> {
        for broker in &self.broker {
            settings::refuse_inproc(broker)?;
            options = options
                .broker(broker)
                .map_err(|error| Failure::Usage(format!("--broker: {error}")))?;
        }
        let Some(place) = self.zookeeper.clone() else { return Ok(options) };
        let login = self.zookeeper_login.as_deref().map(zookeeper_login).transpose()?;
        Ok(backstage::zookeeper(options, place, login))
    }
}

impl fmt::Display for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.cluster, &self.zookeeper) {
            (Some(name), _) => write!(f, "cluster {name}"),
            (None, Some(place)) => write!(f, "brokers at {place}"),
            (None, None) => f.write_str("all nodes at the brokers"),
        }
    }
}

pub(crate) fn zookeeper_login(path: &Path) -> Outcome<Login> {
    let login =
        Login::load(path).map_err(|error| Failure::Usage(format!("--zookeeper-login: {error}")))?;
    settings::remark_if_readable(path);
    Ok(login)
}

impl History {
    pub(crate) fn flags(&self) -> [(&'static str, bool); 2] {
        [
            ("--history-bytes", self.history_bytes.is_some()),
            ("--history-time", self.history_time.is_some()),
        ]
    }

    pub(crate) fn apply(&self, options: NodeOptions) -> Outcome<NodeOptions> {
        let options =
            set(options, "--history-bytes", self.history_bytes, NodeOptions::history_bytes)?;
        set(options, "--history-time", self.history_time, NodeOptions::history_time)
    }
}

pub(crate) fn topic(topic: &OsStr) -> Outcome<&str> {
    topic.to_str().ok_or_else(|| Failure::Usage("in a cluster, a --topic is text in UTF-8".into()))
}

/// Refuses the first of these flags that was given.
pub(crate) fn needs_cluster(flags: impl IntoIterator<Item = (&'static str, bool)>) -> Outcome {
    refuse(flags, "needs --cluster, --broker or --zookeeper")
}

/// Like [`needs_cluster`], for the flags that a node has no use for.
pub(crate) fn needs_socket(flags: impl IntoIterator<Item = (&'static str, bool)>) -> Outcome {
    refuse(
        flags,
        "is for plain sockets, and cannot be used with --cluster, --broker or --zookeeper",
    )
}

fn refuse(flags: impl IntoIterator<Item = (&'static str, bool)>, why: &str) -> Outcome {
    let given = flags.into_iter().find(|&(_, given)| given);
    given.map_or(Ok(()), |(flag, _)| Err(Failure::Usage(format!("{flag} {why}"))))
}
