//! What Fanwire's own programs need of a node beyond the stable API.

use std::time::Duration;

use fanwire_node_proto::Role;
pub use fanwire_node_proto::about::{About, describe, reason_name};
use fanwire_node_proto::catch_up::{Entry, OVERHEAD, PAGE, Start};
pub use fanwire_node_proto::make::refused;
pub use fanwire_node_proto::protocol::version_mismatch;
pub use fanwire_node_proto::status::{
    BrokerFigures, BrokerStatus, LagFigures, NodeFigures, NodeStatus, TopicFigures,
};
use fanwire_socket::Error;

pub use crate::delivery::Waiter;
pub use crate::runtime::Answers;
pub use crate::watcher::Watcher;
pub use crate::witnesses::{Finding, ask_witnesses};
use crate::{
    Delivery, Metrics, Node, NodeMonitor, NodeOptions, Position, Receiver, ReceiverOptions,
    TopicFilter,
};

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

/// Gives back the calling thread's jobs, for a thread that is about to wait while another closes the node.
pub fn give_back_jobs(node: &Node) -> Result<(), Error> {
    node.bus.call(|bus| bus.give_back_jobs_of_this_thread(std::time::Instant::now()))
}

/// Adds a broker's counters, as [`Metrics::add_node`] adds a node's.
pub fn add_broker(metrics: &mut Metrics, figures: &BrokerFigures) {
    metrics.add_broker(figures);
}

/// Whether a node can have a topic of this name.
pub fn is_topic(name: &str) -> bool {
    fanwire_node_proto::is_name(name) && !fanwire_node_proto::topic::is_reserved(name)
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

/// Makes the options those of a recorder. Its node must take the fetches, and send a page with the largest value.
pub fn for_recorder(mut options: NodeOptions) -> NodeOptions {
    options.config.max_message_bytes = options.config.max_message_bytes.max(PAGE) + OVERHEAD;
    options.config.is_patient = true;
    options.config.policy = fanwire_node_proto::Policy::DropOldest;
    options
}

/// Like [`Node::register_pub`], also for a reserved topic.
pub fn register_reserved(node: &Node, topic: &str) -> Result<(), Error> {
    node.runtime.publishing.register(topic, None)
}

/// Like [`Node::receiver_with`], also for reserved topics.
pub fn reserved_receiver(
    node: &Node,
    filter: &TopicFilter,
    options: ReceiverOptions,
) -> Result<Receiver, Error> {
    node.add_receiver(filter, options)
}

/// Like [`Node::catch_up_with`], from any start.
pub fn catch_up(node: &Node, filters: &[TopicFilter], start: Start) -> Result<Receiver, Error> {
    node.add_catching_up(filters, start, ReceiverOptions::new())
}

/// Waits for the next message, gap or note of a receiver that catches up.
#[inline(always)]
pub fn recv_entry(receiver: &mut Receiver, timeout: Duration) -> Result<Entry, Error> {
    receiver.recv_entry(timeout)
}

/// Whether a receiver waits for nothing that a recorder may have.
pub fn is_live(receiver: &Receiver) -> bool {
    receiver.is_live()
}

/// Whether other recorders record all that a receiver subscribes to.
pub fn is_recorded(receiver: &Receiver) -> bool {
    receiver.is_recorded()
}

/// Returns when a node may have missed a publisher, if it may have since the last call.
pub fn take_absence(node: &Node) -> Option<fanwire_node_proto::Absence> {
    node.runtime.take_absence()
}

/// Whether a receiver may hold messages back until its node has met everybody. That takes 10 s at most.
pub fn is_withholding(receiver: &Receiver) -> bool {
    receiver.is_withholding()
}

/// Refuses a filter that a program could not subscribe to.
pub fn check_filter(filter: &TopicFilter) -> Result<(), Error> {
    Ok(filter.check().and(fanwire_node_proto::topic::check_unreserved(filter.as_str()))?)
}

/// Takes the last delivery out of a receiver's position, for a binding that has read that ahead.
pub fn position_before(mut position: Position, last: &Delivery) -> Position {
    if let Some(position) = &mut position.0 {
        position.undo(last);
    }
    position
}

/// Returns the servers of a request to all that was made at `start`, each with its options. Returns `None` while the node may
/// have yet to hear of some.
pub fn servers_for_all(
    node: &Node,
    topic: &str,
    options: &crate::RequestOptions,
    start: std::time::Instant,
) -> Result<Option<Vec<(crate::NodeId, crate::RequestOptions)>>, Error> {
    crate::request::for_each_server(&node.bus, topic, options, start)
}
