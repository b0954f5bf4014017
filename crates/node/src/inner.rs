//! What Fanwire's own programs need of a node beyond the stable API.

use fanwire_node_proto::Role;
pub use fanwire_node_proto::about::{About, describe, reason_name};
pub use fanwire_node_proto::make::refused;
pub use fanwire_node_proto::protocol::version_mismatch;
pub use fanwire_node_proto::status::{
    BrokerFigures, BrokerStatus, LagFigures, NodeFigures, NodeStatus, TopicFigures,
};
use fanwire_socket::Error;

pub use crate::delivery::Waiter;
pub use crate::runtime::Answers;
pub use crate::watcher::Watcher;
use crate::{Metrics, Node, NodeMonitor, NodeOptions};

/// Makes the options those of a gateway: the node that stands for a broker's plain sockets. A gateway does not
/// receive its own topics.
pub fn gateway(mut options: NodeOptions) -> NodeOptions {
    options.config.role = Role::Gateway;
    as_given(options)
}

/// Keeps a node from taking its key or its location from the environment, for a program that has read those itself.
pub fn as_given(options: NodeOptions) -> NodeOptions {
    NodeOptions { inherits: false, ..options }
}

/// With brokers, makes a blocking queue drop its oldest messages once its reader takes less than half of the
/// queue in a second. The queue blocks again when the reader has caught up.
pub fn impatient(mut options: NodeOptions) -> NodeOptions {
    if options.uses_brokers() {
        options.config.role = Role::Impatient;
    }
    options
}

/// Makes others reach the node by TCP even from its own host, as a benchmark of TCP needs.
pub fn without_shared_memory(options: NodeOptions) -> NodeOptions {
    NodeOptions { shared_memory: false, ..options }
}

/// Like [`Node::monitor`], but brokers are not asked to name every member.
pub fn passive_monitor(node: &Node) -> Result<NodeMonitor, Error> {
    node.runtime.check_process()?;
    Ok(node.runtime.directory.monitor())
}

/// Makes the node tell the others, when it closes, that its program has failed.
pub fn mark_failed(node: &Node) {
    node.runtime.mark_failed();
}

/// Adds a broker's counters, as [`Metrics::add_node`] adds a node's.
pub fn add_broker(metrics: &mut Metrics, figures: &BrokerFigures) {
    metrics.add_broker(figures);
}

/// Whether a node can have a topic of this name.
pub fn is_topic(name: &str) -> bool {
    fanwire_node_proto::is_name(name)
}

/// Gives the subscribers of a registered topic a gap of one message.
pub fn skip(node: &Node, topic: &str) -> Result<(), Error> {
    node.runtime.publishing.skip(topic)
}

/// What a receiver of this node waits with, for a binding that has a wait of its own.
pub fn waiter(node: &Node) -> Waiter {
    node.runtime.waiter()
}

/// Gives all of a node's subscribers an open and coarse gap.
pub fn report_unknown_loss(node: &Node) -> Result<(), Error> {
    node.runtime.publishing.report_unknown_loss()
}
