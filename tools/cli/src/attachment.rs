//! The flags of `pub` and `sub` that say where they attach, and how.

use clap::{ArgGroup, Args};
use fanwire::{NodeOptions, Options};

use crate::cluster::{Cluster, needs_socket};
use crate::config::Config;
use crate::curve;
use crate::failure::Outcome;
use crate::flags::{CurveFlags, WhereFlags};
use crate::monitoring::Monitoring;
use crate::settings::{Multicast, Tuning, Where};

/// What `pub` and `sub` have in common: they are either a plain socket or a node.
#[derive(Debug, Args)]
#[command(group = ArgGroup::new("where").args(["bind", "connect", "cluster", "broker", "zookeeper"]).required(true).multiple(true))]
pub(crate) struct Attachment {
    #[command(flatten, next_help_heading = "Where")]
    place: WhereFlags,
    #[command(flatten)]
    config: Config,
    #[command(flatten)]
    cluster: Cluster,
    #[command(flatten)]
    pub(crate) multicast: Multicast,
    #[command(flatten, next_help_heading = "CURVE")]
    curve: CurveFlags,
    #[command(flatten)]
    pub(crate) tuning: Tuning,
    #[command(flatten)]
    pub(crate) monitoring: Monitoring,
}

impl Attachment {
    pub(crate) fn place(&self) -> Where {
        Where::of(&self.place)
    }

    /// A socket's options, apart from the overflow policy.
    pub(crate) fn socket_options(&self) -> Outcome<Options> {
        let options = self.multicast.apply(self.tuning.options()?, self.place().endpoints())?;
        curve::apply(&self.curve, options, &self.place())
    }

    pub(crate) fn uses_brokers(&self) -> bool {
        self.cluster.uses_brokers()
    }

    /// The node's options, if a cluster or a broker is named.
    pub(crate) fn node_options(&self) -> Outcome<Option<NodeOptions>> {
        let Self { place, multicast, tuning, .. } = self;
        let Some(options) = self.cluster.options(multicast.key_file())? else {
            return Ok(None);
        };
        needs_socket([
            ("--bind", place.has("bind")),
            ("--connect", place.has("connect")),
            ("CURVE", !self.curve.is_empty()),
        ])?;
        tuning.apply_to_node(multicast.apply_to_node(options)?).map(Some)
    }
}
