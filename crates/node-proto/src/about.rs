//! Describes events in one flat form, for Python and for logs.

use fanwire_core::{Endpoint, Event, PeerStats, Reason};

use crate::{NodeEvent, NodeId, NodeInfo};

/// The fields of an event that programs may want to tell apart.
#[derive(Debug, Default)]
#[expect(missing_docs, reason = "they are those of the events")]
pub struct About<'a> {
    pub peer: Option<&'a PeerStats>,
    pub node: Option<&'a NodeInfo>,
    pub endpoint: Option<&'a Endpoint>,
    pub reason: Option<&'a Reason>,
    pub count: Option<u64>,
    pub topic: Option<&'a str>,
    pub publisher: Option<NodeId>,
}

/// Makes an event's kind and an [`About`] that has the named fields.
macro_rules! about {
    ($kind:literal $(, $field:ident $(= $value:expr)?)*) => {
        ($kind, About { $($field: Some(about!(@ $field $($value)?)),)* ..About::default() })
    };
    (@ $field:ident) => { $field };
    (@ $field:ident $value:expr) => { $value };
}

/// Returns an event's kind in snake case, and its fields.
pub fn describe(event: &NodeEvent) -> (&'static str, About<'_>) {
    match event {
        NodeEvent::Joined { node, .. } => about!("joined", node),
        NodeEvent::Left { node, reason, .. } => about!("left", node, reason),
        NodeEvent::Refused { reason, .. } => about!("refused", reason),
        NodeEvent::Unreachable { node, .. } => about!("unreachable", node),
        NodeEvent::Unavailable { reason, .. } => about!("unavailable", reason),
        NodeEvent::Restored { .. } => about!("restored"),
        NodeEvent::BrokerUp { endpoint, .. } => about!("broker_up", endpoint),
        NodeEvent::BrokerDown { endpoint, reason, .. } => about!("broker_down", endpoint, reason),
        NodeEvent::Stranded { lost, .. } => about!("stranded", count = *lost),
        NodeEvent::Overrun { lost, .. } => about!("overrun", count = *lost),
        NodeEvent::Missed { events, .. } => about!("missed", count = *events),
        NodeEvent::Socket(event) => match event {
            Event::Connected { peer, .. } => about!("connected", peer),
            Event::Disconnected { peer, reason, .. } => about!("disconnected", peer, reason),
            Event::HandshakeFailed { peer, reason, .. } => about!("handshake_failed", peer, reason),
            Event::Unavailable { endpoint, reason, .. } => about!("unavailable", endpoint, reason),
            Event::Switched { peer, .. } => about!("switched", peer),
            Event::Overflow { peer, .. } => about!("overflow", peer, count = peer.lost),
            Event::Stalled { peer, .. } => about!("stalled", peer),
            Event::Lagging { peer, .. } => about!("lagging", peer),
            Event::Refused { endpoint, reason, .. } => about!("refused", endpoint, reason),
            Event::BufferTooSmall { endpoint, .. } => about!("buffer_too_small", endpoint),
            Event::SmallerPackets { peer, bytes, .. } => {
                about!("smaller_packets", peer, count = *bytes as u64)
            }
            Event::KeysChanged { keys, .. } => about!("keys_changed", count = *keys as u64),
            Event::KeysKept { .. } => about!("keys_kept"),
            Event::Missed { events, .. } => about!("missed", count = *events),
            _ => about!("other"),
        },
        NodeEvent::TopicAdded { topic, publisher } => {
            about!("topic_added", topic = topic.as_str(), publisher = *publisher)
        }
        NodeEvent::TopicRemoved { topic, publisher } => {
            about!("topic_removed", topic = topic.as_str(), publisher = *publisher)
        }
        NodeEvent::CallbackPanicked { .. } => about!("callback_panicked"),
    }
}

/// Returns the name of a reason's variant in snake case.
pub fn reason_name(reason: &Reason) -> &'static str {
    match reason {
        Reason::Closed => "closed",
        Reason::Failed => "failed",
        Reason::Detached => "detached",
        Reason::TimedOut => "timed_out",
        Reason::Overflow => "overflow",
        Reason::Denied => "denied",
        Reason::MissingKey => "missing_key",
        Reason::WrongKey => "wrong_key",
        Reason::NotEncrypted => "not_encrypted",
        Reason::Replayed => "replayed",
        Reason::Unproven => "unproven",
        Reason::OtherVersion { .. } => "other_version",
        Reason::Protocol(_) => "protocol",
        Reason::System(..) => "system",
        _ => "other",
    }
}
