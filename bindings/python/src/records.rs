//! Gaps, events and counters, as the data classes of `fanwire.records`.

use std::time::UNIX_EPOCH;

use fanwire::{
    Closed, Damage, Gap, NodeEvent, NodeInfo, NodeStats, PeerStats, RecordedGap, Stats, TopicGap,
    TopicInfo,
};
use fanwire_node::inner::{About, describe, reason_name};
use pyo3::prelude::*;
use pyo3::types::PyDict;

type Record<'py> = PyResult<Bound<'py, PyAny>>;

/// The fields before the semicolon are taken as they are.
macro_rules! record {
    ($py:ident, $class:literal $(, $source:ident: $($same:ident)*)?; $($name:ident = $value:expr),*) => {{
        let fields = PyDict::new($py);
        $($(fields.set_item(stringify!($same), &$source.$same)?;)*)?
        $(fields.set_item(stringify!($name), $value)?;)*
        $py.import("fanwire.records")?.getattr($class)?.call((), Some(&fields))
    }};
}

pub(crate) fn gap(py: Python<'_>, gap: Gap) -> Record<'_> {
    record!(py, "Gap"; lost = gap.lost(), upper_bound = gap.is_upper_bound(), peer = u64::from(gap.peer()))
}

pub(crate) fn topic_gap<'py>(py: Python<'py>, gap: &TopicGap) -> Record<'py> {
    record!(py, "TopicGap"; lost = gap.lost(), topic = gap.topic(), publisher = gap.publisher().to_string(),
        is_open = gap.is_open(), is_coarse = gap.is_coarse())
}

pub(crate) fn recorded_gap<'py>(py: Python<'py>, gap: &RecordedGap) -> Record<'py> {
    let log_time = gap.log_time().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
    record!(py, "RecordedGap"; lost = gap.lost(), topic = gap.topic(), is_open = gap.is_open(),
        publisher = gap.publisher().map(|id| id.to_string()), upper_bound = gap.is_upper_bound(),
        log_time = log_time, text = gap.to_string())
}

pub(crate) fn damage<'py>(py: Python<'py>, damage: &Damage) -> Record<'py> {
    record!(py, "Damage"; path = damage.path(), start = damage.bytes().start, end = damage.bytes().end,
        text = damage.to_string())
}

pub(crate) fn stats<'py>(py: Python<'py>, stats: &Stats) -> Record<'py> {
    let peers =
        stats.peers.iter().map(|peer| peer_stats(py, peer)).collect::<PyResult<Vec<_>>>()?;
    record!(py, "Stats",
        stats: sent offered received lost unknown_gaps naks repairs bad_connections bad_datagrams wrong_key_datagrams
            replayed_datagrams;
        peers = peers)
}

pub(crate) fn closed<'py>(py: Python<'py>, closed: &Closed) -> Record<'py> {
    record!(py, "Closed", closed: unsent unconfirmed_bytes; stats = stats(py, &closed.stats)?)
}

pub(crate) fn node_stats<'py>(py: Python<'py>, stats: &NodeStats) -> Record<'py> {
    record!(py, "NodeStats",
        stats: published transmitted unconfirmed overrun stranded subscribers unreached_subscribers publishers received
            received_by_multicast lost bad_datagrams wrong_key_datagrams replayed_datagrams bad_messages;)
}

pub(crate) fn node_info<'py>(py: Python<'py>, info: &NodeInfo) -> Record<'py> {
    record!(py, "NodeInfo", info: name published subscribed prefixes patterns served;
        workers = Vec::from_iter(info.workers.iter().map(|(group, filter)| (group, filter.to_string()))),
        id = info.id.to_string(), addresses = texts(&info.addresses))
}

pub(crate) fn topic_info<'py>(py: Python<'py>, info: &TopicInfo) -> Record<'py> {
    record!(py, "TopicInfo", info: name keep_last groups;
        publishers = texts(&info.publishers), subscribers = texts(&info.subscribers))
}

pub(crate) fn event<'py>(py: Python<'py>, event: &NodeEvent) -> Record<'py> {
    let (kind, About { peer, node, endpoint, reason, count, topic, publisher }) = describe(event);
    record!(py, "Event";
        kind = kind, text = event.to_string(), count = count, topic = topic,
        publisher = publisher.map(|id| id.to_string()),
        peer = peer.map(|peer| peer_stats(py, peer)).transpose()?,
        node = node.map(|node| node_info(py, node)).transpose()?,
        endpoint = endpoint.map(ToString::to_string), reason = reason.map(reason_name))
}

fn peer_stats<'py>(py: Python<'py>, peer: &PeerStats) -> Record<'py> {
    record!(py, "PeerStats",
        peer: address user fanwire sent received lost unknown_gaps queued_messages queued_bytes unconfirmed_bytes
            subscriptions naks repairs peer_repairs rate;
        id = u64::from(peer.id), endpoint = peer.endpoint.to_string(),
        round_trip = peer.round_trip.map(|time| time.as_secs_f64()))
}

fn texts<T: ToString>(items: &[T]) -> Vec<String> {
    items.iter().map(T::to_string).collect()
}
