//! What Fanwire's own programs need of a node beyond the stable API.

use fanwire_node_proto::Role;
pub use fanwire_node_proto::about::{About, describe, reason_name};
pub use fanwire_node_proto::make::refused;
pub use fanwire_node_proto::protocol::version_mismatch;
pub use fanwire_node_proto::status::{
    BrokerFigures, BrokerStatus, LagFigures, NodeFigures, NodeStatus, TopicFigures,
};
use fanwire_socket::Error;

pub use crate::runtime::Answers;
pub use crate::watcher::Watcher;
use crate::{Metrics, Node, NodeMonitor, NodeOptions};

/// For the node that stands for a broker's plain sockets. It does not get its own topics.
pub fn gateway(mut options: NodeOptions) -> NodeOptions {
    options.config.role = Role::Gateway;
    as_given(options)
}

/// For a node that takes neither a key nor a location from the environment, because it is part of a
/// program that has settled those itself.
pub fn as_given(options: NodeOptions) -> NodeOptions {
    NodeOptions { inherits: false, ..options }
}

/// With brokers, a queue that blocks drops its oldest instead, once its reader takes less than half of
/// it in a second, and until that has caught up.
pub fn impatient(mut options: NodeOptions) -> NodeOptions {
    if options.uses_brokers() {
        options.config.role = Role::Impatient;
    }
    options
}

/// Others reach the node by TCP even from its own host, as a benchmark of TCP needs.
pub fn without_shared_memory(options: NodeOptions) -> NodeOptions {
    NodeOptions { shared_memory: false, ..options }
}

/// Like [`Node::monitor`], but brokers are not asked to name every member.
pub fn troubles(node: &Node) -> Result<NodeMonitor, Error> {
    node.runtime.check_process().map(|()| node.runtime.monitor())
}

/// Has the others told, once the node closes, that its program has failed.
pub fn mark_failed(node: &Node) {
    node.runtime.mark_failed();
}

/// Like [`Metrics::add_node`], for a broker's nodes.
pub fn add_broker(metrics: &mut Metrics, figures: &BrokerFigures) {
    metrics.add_broker(figures);
}

/// Whether a node can have a topic of this name.
pub fn is_topic(name: &str) -> bool {
    fanwire_node_proto::is_name(name)
}

/// Has the subscribers of a registered topic get a gap of one message.
pub fn skip(node: &Node, topic: &str) -> Result<(), Error> {
    node.runtime.skip(topic)
}

/// Like [`NodeOptions::zookeeper`], with what has been parsed already.
#[cfg(feature = "zookeeper")]
pub fn zookeeper(
    options: NodeOptions,
    place: fanwire_zookeeper::Place,
    login: Option<fanwire_zookeeper::Login>,
) -> NodeOptions {
    NodeOptions { zookeeper: (Some(place), login), ..options }
}
