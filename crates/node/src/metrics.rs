//! Counters in the OpenMetrics text format.

use std::collections::BTreeMap;
use std::fmt::{self, Write};

use fanwire_node_proto::status::BrokerFigures;
use fanwire_socket::{Error, PeerStats, Stats};

use crate::Node;

/// The counters of some sockets and nodes. Its `Display` form is OpenMetrics text, for Prometheus.
///
/// No label names a peer, and a node lists at most 256 topics, so the number of series is bounded.
///
/// ```
/// # use fanwire_node::Metrics;
/// # use fanwire_socket::Publisher;
/// let mut publisher = Publisher::new()?;
/// publisher.send("hello")?;
///
/// let mut metrics = Metrics::new();
/// metrics.add_socket("feed", &publisher.stats()?);
/// assert!(metrics.to_string().contains("fanwire_socket_sent_messages_total{socket=\"feed\"} 1\n"));
/// # Ok::<(), fanwire_socket::Error>(())
/// ```
#[derive(Debug, Clone, Default)]
pub struct Metrics(BTreeMap<String, Family>);

#[derive(Debug, Clone)]
struct Family {
    kind: Kind,
    help: &'static str,
    /// The value of each sample, by its labels.
    samples: BTreeMap<String, u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    Counter,
    Gauge,
}

use Kind::{Counter, Gauge};

/// A family's kind, its name without the prefix, the sample's value, and the family's help.
type Sample = (Kind, &'static str, u64, &'static str);

impl Metrics {
    /// What an HTTP server is to send as the `Content-Type`.
    pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

    /// Makes an empty set of counters. Make a new one for each scrape.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a socket, with `name` as its label `socket`. It replaces one of the same name.
    #[rustfmt::skip]
    pub fn add_socket(&mut self, name: &str, stats: &Stats) {
        let each = |figure: fn(&PeerStats) -> u64| stats.peers.iter().map(figure);
        let sum = |figure| each(figure).fold(0, u64::saturating_add);
        self.add("socket", &[("socket", name)], &[
            (Counter, "sent_messages", stats.sent, "Sent by the program."),
            (Counter, "offered_messages", stats.offered, "Sent, once for each peer or group that wanted them."),
            (Counter, "received_messages", stats.received, "Arrived."),
            (Counter, "lost_messages", stats.lost, "Known to be lost, once for each peer."),
            (Counter, "unknown_gaps", stats.unknown_gaps, "Gaps of unknown size."),
            (Counter, "naks", stats.naks, "Multicast packets that were asked for again."),
            (Counter, "repairs", stats.repairs, "Multicast packets that were repaired."),
            (Counter, "bad_connections", stats.bad_connections, "Dropped for their handshake, the protocol or a limit."),
            (Counter, "bad_datagrams", stats.bad_datagrams, "Malformed or over a limit."),
            (Counter, "wrong_key_datagrams", stats.wrong_key_datagrams, "Refused for their key."),
            (Counter, "replayed_datagrams", stats.replayed_datagrams, "Refused as replays."),
            (Gauge, "peers", stats.peers.len() as u64, "Connections, groups, and their sources or subscribers."),
            (Gauge, "queued_messages", sum(|peer| peer.queued_messages), "Waiting, to or from all peers."),
            (Gauge, "queued_bytes", sum(|peer| peer.queued_bytes), "The memory that they hold."),
            (Gauge, "max_lag_messages", each(|peer| peer.queued_messages).max().unwrap_or(0), "Waiting, to or from the slowest peer."),
        ]);
    }

    /// Adds a node, with `name` as its label `node`, and the 256 topics that it has had registered longest.
    #[rustfmt::skip]
    pub fn add_node(&mut self, name: &str, node: &Node) -> Result<(), Error> {
        node.runtime.check_process()?;
        let (stats, status) = node.runtime.status();
        let lag = status.laggards.iter().map(|(_, lag)| lag.behind).max().unwrap_or(0);
        self.add("node", &[("node", name)], &[
            (Counter, "published_messages", stats.published, "Published by the program."),
            (Counter, "transmitted_messages", stats.transmitted, "Sent, once for each subscriber or group, and again after a break."),
            (Counter, "overrun_messages", stats.overrun, "Lost to subscribers that were slow or away."),
            (Counter, "stranded_messages", stats.stranded, "Lost while there was no broker."),
            (Counter, "received_messages", stats.received, "Arrived."),
            (Counter, "received_by_multicast_messages", stats.received_by_multicast, "Arrived by multicast."),
            (Counter, "lost_messages", stats.lost, "Reported in gaps."),
            (Counter, "naks", status.figures.naks, "Multicast packets that were asked for again."),
            (Counter, "repairs", status.figures.repairs, "Multicast packets that were repaired."),
            (Counter, "bad_messages", stats.bad_messages, "Malformed."),
            (Counter, "bad_datagrams", stats.bad_datagrams, "Discovery packets that were malformed or over a limit."),
            (Counter, "wrong_key_datagrams", stats.wrong_key_datagrams, "Discovery packets refused for their key."),
            (Counter, "replayed_datagrams", stats.replayed_datagrams, "Discovery packets refused as replays."),
            (Gauge, "unconfirmed_messages", stats.unconfirmed, "Not confirmed yet, once for each subscriber."),
            (Gauge, "max_lag_messages", lag, "Not confirmed by the slowest subscriber that is behind."),
            (Gauge, "queued_messages", status.figures.queued, "Waiting for the program."),
            (Gauge, "subscribers", stats.subscribers as u64, "Nodes that are connected as subscribers."),
            (Gauge, "unreached_subscribers", stats.unreached_subscribers as u64, "Nodes that want a topic and have not connected."),
            (Gauge, "publishers", stats.publishers as u64, "Nodes that it is connected to as a subscriber."),
        ]);
        for (topic, figures) in &status.topics {
            self.add("topic", &[("node", name), ("topic", topic)], &[
                (Counter, "published_messages", figures.published, "Published since it was registered."),
                (Gauge, "unconfirmed_messages", figures.unconfirmed, "Not confirmed yet, once for each subscriber."),
                (Gauge, "subscribers", figures.subscribers, "Nodes that it is being sent to."),
            ]);
        }
        Ok(())
    }

    #[rustfmt::skip]
    pub(crate) fn add_broker(&mut self, figures: &BrokerFigures) {
        self.add("broker", &[], &[
            (Counter, "received_bytes", figures.bytes_in, "Of messages from nodes."),
            (Counter, "sent_bytes", figures.bytes_out, "Of messages to nodes."),
            (Counter, "overflows", figures.overflows, "Times that a node's queue was full."),
            (Counter, "evictions", figures.evictions, "Nodes that have gone with no goodbye."),
            (Gauge, "nodes", figures.nodes, "Registered."),
            (Gauge, "queued_bytes", figures.queued_bytes, "Waiting for nodes."),
            (Gauge, "kept_bytes", figures.kept_bytes, "Of last values."),
        ]);
    }

    fn add(&mut self, prefix: &str, labels: &[(&str, &str)], samples: &[Sample]) {
        let pairs = labels.iter().map(|(label, text)| format!("{label}=\"{}\"", Quoted(text)));
        let pairs = Vec::from_iter(pairs).join(",");
        let labels = if pairs.is_empty() { pairs } else { format!("{{{pairs}}}") };
        for &(kind, name, value, help) in samples {
            let family = self.0.entry(format!("fanwire_{prefix}_{name}"));
            let family = family.or_insert_with(|| Family { kind, help, samples: BTreeMap::new() });
            family.samples.insert(labels.clone(), value);
        }
    }
}

impl fmt::Display for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, Family { kind, help, samples }) in &self.0 {
            let (kind, suffix) =
                if *kind == Counter { ("counter", "_total") } else { ("gauge", "") };
            writeln!(f, "# TYPE {name} {kind}\n# HELP {name} {help}")?;
            for (labels, value) in samples {
                writeln!(f, "{name}{suffix}{labels} {value}")?;
            }
        }
        f.write_str("# EOF\n")
    }
}

/// A label's value. The format has no escape for most control characters, so they are spelt out.
struct Quoted<'a>(&'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| match c {
            '"' | '\\' => write!(f, "\\{c}"),
            '\n' => f.write_str("\\n"),
            _ if c.is_control() => write!(f, "\\\\x{:02x}", u32::from(c)),
            _ => f.write_char(c),
        })
    }
}
