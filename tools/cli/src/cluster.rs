//! The flags that make the command a node of a cluster.

use std::ffi::OsStr;
use std::fmt;
use std::path::Path;

use clap::Args;
use fanwire::{NodeOptions, Options};
use fanwire_node::config::{IN_MESH, Value};
use fanwire_node::inner;
use fanwire_zookeeper::Login;

use crate::config::Config;
use crate::failure::{Failure, Outcome};
use crate::flags::{ClusterFlags, SurveyFlags, Target};
use crate::settings;

#[derive(Debug, Args)]
#[group(skip)]
#[command(next_help_heading = "Cluster")]
pub(crate) struct Cluster {
    #[command(flatten)]
    flags: ClusterFlags,
}

impl Cluster {
    /// The node's options, if a cluster or a broker is named.
    pub(crate) fn options(&self, key_file: Option<&Path>) -> Outcome<Option<NodeOptions>> {
        let flags = &self.flags;
        if self.uses_brokers() {
            self.check_with_brokers()?;
        } else if !flags.has("cluster") {
            self.refuse_mesh_flags("needs --cluster")?;
            needs_cluster([("--name", flags.has("name"))])?;
            return Ok(None);
        } else if flags.has("no-beacon") && !flags.has("seed") && !flags.has("listen") {
            return Err(Failure::Usage(
                "with --no-beacon, a node needs --seed to find others, or --listen to be found"
                    .into(),
            ));
        }
        // The node is not to read the environment, because the settings that apply have become flags already.
        let mut options = flags.apply(inner::as_given(NodeOptions::unnamed()))?;
        if let Some(path) = flags.path("zookeeper-login") {
            settings::warn_if_readable(path);
        }
        if let Some(path) = key_file {
            options = options.key(settings::shared_key(path)?);
        }
        Ok(Some(options))
    }

    pub(crate) fn uses_brokers(&self) -> bool {
        self.flags.has("broker") || self.flags.has("zookeeper")
    }

    fn check_with_brokers(&self) -> Outcome {
        self.refuse_mesh_flags("is for the mesh, and cannot be used with --broker or --zookeeper")?;
        for broker in self.flags.values("broker") {
            if let Value::Endpoint(endpoint) = broker {
                settings::refuse_inproc(endpoint)?;
            }
        }
        Ok(())
    }

    fn refuse_mesh_flags(&self, why: &str) -> Outcome {
        match IN_MESH.into_iter().find(|name| self.flags.has(name)) {
            Some(name) => Err(Failure::Usage(format!("--{name} {why}"))),
            None => Ok(()),
        }
    }
}

impl fmt::Display for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.flags.value("cluster"), self.flags.value("zookeeper")) {
            (Some(Value::Text(name)), _) => write!(f, "cluster {name}"),
            (_, Some(Value::Text(place))) => write!(f, "brokers at {place}"),
            _ => f.write_str("all nodes at the brokers"),
        }
    }
}

/// The flags of a subcommand that is always a node, and neither publishes nor subscribes.
#[derive(Debug, Args)]
#[group(skip)]
pub(crate) struct Member {
    #[command(flatten)]
    pub(crate) cluster: Cluster,
    #[command(flatten)]
    flags: SurveyFlags,
    #[command(flatten)]
    config: Config,
}

impl Member {
    pub(crate) fn options(&self) -> Outcome<NodeOptions> {
        self.cluster.options(self.flags.path("key-file"))?.ok_or_else(|| {
            Failure::Usage("name the cluster, with --cluster, --broker, --zookeeper, FANWIRE_CLUSTER or --config".into())
        })
    }
}

pub(crate) fn zookeeper_login(path: &Path) -> Outcome<Login> {
    let login =
        Login::load(path).map_err(|error| Failure::Usage(format!("--zookeeper-login: {error}")))?;
    settings::warn_if_readable(path);
    Ok(login)
}

pub(crate) fn topic(topic: &OsStr) -> Outcome<&str> {
    topic.to_str().ok_or_else(|| Failure::Usage("in a cluster, a --topic is text in UTF-8".into()))
}

/// Refuses flags that a plain socket has no use for. Each comes with whether it was given.
pub(crate) fn needs_cluster(flags: impl IntoIterator<Item = (&'static str, bool)>) -> Outcome {
    refuse(flags, Options::REFUSAL)
}

/// Like [`needs_cluster`], for the flags that a node has no use for.
pub(crate) fn needs_socket<'a>(flags: impl IntoIterator<Item = (&'a str, bool)>) -> Outcome {
    refuse(flags, NodeOptions::REFUSAL)
}

fn refuse<'a>(flags: impl IntoIterator<Item = (&'a str, bool)>, why: &str) -> Outcome {
    match flags.into_iter().find(|&(_, is_given)| is_given) {
        Some((flag, _)) => Err(Failure::Usage(format!("{flag} {why}"))),
        None => Ok(()),
    }
}
