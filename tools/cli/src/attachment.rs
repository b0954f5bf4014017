//! The flags of `pub` and `sub` that say where they attach, and how.

use clap::{ArgGroup, Args};
use fanwire::{NodeOptions, Options, Overflow};
use fanwire_node::backstage;

use crate::cluster::{Cluster, needs_socket};
use crate::config::Config;
use crate::curve::Curve;
use crate::failure::Outcome;
use crate::monitoring::Monitoring;
use crate::settings::{Multicast, Tuning, Where, set};

/// What `pub` and `sub` have in common: they are either a plain socket or a node.
#[derive(Debug, Args)]
#[command(group = ArgGroup::new("where").args(["bind", "connect", "cluster", "broker", "zookeeper"]).required(true).multiple(true))]
pub(crate) struct Attachment {
    #[command(flatten)]
    pub(crate) place: Where,
    #[command(flatten)]
    config: Config,
    #[command(flatten)]
    cluster: Cluster,
    #[command(flatten)]
    pub(crate) multicast: Multicast,
    #[command(flatten)]
    curve: Curve,
    #[command(flatten)]
    pub(crate) tuning: Tuning,
    #[command(flatten)]
    pub(crate) monitoring: Monitoring,
}

impl Attachment {
    /// The options, apart from the overflow policy.
    pub(crate) fn socket_options(&self) -> Outcome<Options> {
        let options = self.multicast.apply(self.tuning.options()?, self.place.endpoints())?;
        self.curve.apply(options, &self.place)
    }

    pub(crate) fn uses_brokers(&self) -> bool {
        self.cluster.uses_brokers()
    }

    /// The node's options, if a cluster or a broker is named.
    pub(crate) fn node_options(&self) -> Outcome<Option<NodeOptions>> {
        let Self { place, multicast, tuning, .. } = self;
        let Some(options) = self.cluster.options(multicast.key_file.as_deref())? else {
            return Ok(None);
        };
        needs_socket([
            ("--bind", !place.bind.is_empty()),
            ("--connect", !place.connect.is_empty()),
            ("--peer-repair", multicast.peer_repair),
            ("CURVE", self.curve.is_set()),
            ("--kernel-send-buffer", tuning.kernel_send_buffer.is_some()),
            ("--kernel-receive-buffer", tuning.kernel_receive_buffer.is_some()),
            ("--spin", tuning.spin),
            ("--shm-user", !tuning.shm_user.is_empty()),
        ])?;
        let options = set(options, "--rate", multicast.rate, NodeOptions::rate)?;
        let options = set(options, "--recovery", multicast.recovery, NodeOptions::recovery)?;
        let options = set(options, "--liveness", tuning.liveness, NodeOptions::liveness)?;
        let options = set(options, "--hops", multicast.hops, NodeOptions::hops)?;
        let options =
            set(options, "--packet-bytes", multicast.packet_bytes, NodeOptions::packet_bytes)?;
        let options = set(options, "--dscp", tuning.dscp, NodeOptions::dscp)?;
        let options = set(options, "--queue-bytes", tuning.queue_bytes, NodeOptions::queue_bytes)?;
        let options = set(
            options,
            "--max-message-bytes",
            tuning.max_message_bytes,
            NodeOptions::max_message_bytes,
        )?;
        let policy = tuning.overflow.map_or(Overflow::Block, Overflow::from);
        let options =
            if tuning.overflow.is_none() { backstage::impatient(options) } else { options };
        set(options, "--overflow", Some(policy), NodeOptions::overflow).map(Some)
    }
}
