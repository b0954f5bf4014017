//! Constructors for the public types that programs cannot make themselves.

use std::net::SocketAddr;

use fanwire_core::{Endpoint, Reason};

use crate::catch_up::StreamId;
use crate::delivery::{Label, Loss, OwnedName, TopicGap, TopicMessage};
use crate::discovery::Member;
use crate::headers::HAS_TRAILER;
use crate::{NodeEvent, NodeId, NodeInfo, TopicInfo};

/// Returns the identifier that has this number.
pub const fn node_id(number: u64) -> NodeId {
    NodeId(number)
}

/// Describes a member as programs see it.
pub fn node_info(member: &Member) -> NodeInfo {
    NodeInfo::of(member)
}

/// Lists the members' topics, sorted by name.
pub fn topic_infos(members: &[Member]) -> Vec<TopicInfo> {
    TopicInfo::list(members)
}

/// A [`NodeEvent::Joined`].
pub fn joined(member: &Member) -> NodeEvent {
    NodeEvent::Joined { node: NodeInfo::of(member) }
}

/// A [`NodeEvent::Left`].
pub fn left(member: &Member, reason: Reason) -> NodeEvent {
    NodeEvent::Left { node: NodeInfo::of(member), reason }
}

/// A [`NodeEvent::Refused`].
pub fn refused(address: SocketAddr, reason: Reason) -> NodeEvent {
    NodeEvent::Refused { address, reason }
}

/// A [`NodeEvent::Unavailable`].
pub fn unavailable(what: impl Into<String>, reason: impl Into<Reason>) -> NodeEvent {
    NodeEvent::Unavailable { what: what.into(), reason: reason.into(), is_one_path: false }
}

/// A [`NodeEvent::Unavailable`] for one of the paths that discovery's packets can take.
pub fn path_unavailable(what: impl Into<String>, reason: impl Into<Reason>) -> NodeEvent {
    NodeEvent::Unavailable { what: what.into(), reason: reason.into(), is_one_path: true }
}

/// A [`NodeEvent::Restored`].
pub fn restored(what: impl Into<String>) -> NodeEvent {
    NodeEvent::Restored { what: what.into() }
}

/// A [`NodeEvent::BrokerUp`].
pub fn broker_up(endpoint: Endpoint) -> NodeEvent {
    NodeEvent::BrokerUp { endpoint }
}

/// A [`NodeEvent::BrokerDown`].
pub fn broker_down(endpoint: Endpoint, reason: Reason) -> NodeEvent {
    NodeEvent::BrokerDown { endpoint, reason }
}

/// A [`NodeEvent::CallbackPanicked`].
pub fn callback_panicked(topic: impl Into<String>) -> NodeEvent {
    NodeEvent::CallbackPanicked { topic: topic.into() }
}

/// A [`NodeEvent::TopicAdded`].
pub fn topic_added(topic: &str, publisher: NodeId) -> NodeEvent {
    NodeEvent::TopicAdded { topic: topic.into(), publisher }
}

/// A [`NodeEvent::TopicRemoved`].
pub fn topic_removed(topic: &str, publisher: NodeId) -> NodeEvent {
    NodeEvent::TopicRemoved { topic: topic.into(), publisher }
}

/// A [`NodeEvent::Missed`].
pub fn missed(events: u64) -> NodeEvent {
    NodeEvent::Missed { events }
}

/// Makes a gap, or a note.
pub fn gap(publisher: NodeId, topic: &str, loss: Loss) -> TopicGap {
    TopicGap::new(publisher, topic, loss)
}

/// Returns all that a gap or a note says.
pub fn loss_of(gap: &TopicGap) -> Loss {
    gap.loss()
}

/// Returns when a message was published, in nanoseconds since 1970.
#[inline]
pub fn nanos_of(message: &TopicMessage) -> u64 {
    message.label().time & !HAS_TRAILER
}

/// Returns a message's value followed by its trailer, and whether it has a trailer.
#[inline]
pub fn bytes_of(message: &TopicMessage) -> (&[u8], bool) {
    (message.bytes(), message.has_trailer())
}

/// Makes a message of a stream, as a test of a recorder needs.
pub fn message(stream: StreamId, topic: &str, sequence: u64, value: &[u8]) -> TopicMessage {
    let StreamId { publisher, registration } = stream;
    let label = Label { publisher, registration, sequence, time: sequence, is_kept: false };
    TopicMessage::large(
        label,
        OwnedName::from(topic).as_name(),
        bytes::Bytes::copy_from_slice(value),
    )
}
