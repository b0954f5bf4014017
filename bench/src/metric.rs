//! The quantities that a run yields.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// What one worker, or one whole run, measured.
pub type Measurements = BTreeMap<Metric, f64>;

/// A quantity, in the unit that its [`label`](Metric::label) gives.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    /// Published messages a second, going by what the slowest subscriber receives.
    Rate,
    /// Messages received a second, by all subscribers together.
    Deliveries,
    /// Processor time of both ends for each message and subscriber.
    CpuEach,
    /// The publisher's processor time for each message, however many subscribers it has.
    PublisherCpu,
    /// The payload of the published messages.
    Bandwidth,
    /// The bandwidth as a share of a narrow link.
    LinkShare,
    /// The payload of a competing TCP flow, as a share of that link.
    TcpShare,
    /// Median latency.
    P50,
    /// 99th percentile of latency.
    P99,
    /// The publisher's peak resident memory.
    PublisherMemory,
    /// The largest subscriber's peak resident memory.
    SubscriberMemory,
    /// Heap allocations for a message, at both ends together.
    Allocations,
    /// Processor time of both ends together, with all their threads.
    Cpu,
    /// From the last node's start until each has a message from each of its publishers.
    Converged,
    /// From a newcomer's start until it and its subscribers have all their first messages.
    Welcomed,
    /// From a node's death until the last of the others reports it.
    Noticed,
    /// What the busiest idle node sends and receives.
    IdleTraffic,
    /// The largest node's peak resident memory.
    NodeMemory,
    /// Reports that a living node has left.
    FalseDepartures,
    /// Half of the median round trip through a broker or proxy, less half of that without.
    AddedLatency,
    /// The longest pause in one publisher's messages when a broker is killed.
    PauseAtDeath,
    /// The longest pause in one publisher's messages when a broker is frozen.
    PauseAtFreeze,
    /// The traffic of the busiest broker, over the mean.
    Imbalance,
    /// A broker's peak resident memory.
    BrokerMemory,
    /// A broker's processor time.
    BrokerCpu,
    /// Of the bytes that reached a subscriber's host, the share that came by multicast.
    GroupShare,
    /// The robot's telemetry messages that did not arrive.
    TelemetryLost,
    /// The 99th percentile of the delay of the telemetry that arrived, counted from when each message was due.
    TelemetryP99,
    /// The robot's frames that arrived in each second.
    Frames,
    /// The peak resident memory of a recorder, or of a peer's server.
    RecorderMemory,
    /// From a node's start until it has the first message since some time.
    FirstCaughtUp,
    /// From opening a recording until its first message since some time has been read.
    FirstRead,
    /// The jobs that a group's workers finish in each second, together.
    Jobs,
    /// From the first of a node's subscriptions until it has a message on every topic that they match.
    Subscribed,
}

impl Metric {
    /// The name and unit.
    pub fn label(self) -> &'static str {
        match self {
            Self::Rate => "M msg/s",
            Self::Deliveries => "M deliveries/s",
            Self::CpuEach => "CPU ns a message and subscriber",
            Self::PublisherCpu => "publisher's CPU, µs a message",
            Self::Bandwidth => "Gbit/s",
            Self::LinkShare => "goodput, % of the link",
            Self::TcpShare => "TCP's goodput, % of the link",
            Self::P50 => "p50, µs",
            Self::P99 => "p99, µs",
            Self::PublisherMemory => "publisher's peak RSS, MiB",
            Self::SubscriberMemory => "subscriber's peak RSS, MiB",
            Self::Allocations => "allocations a message",
            Self::Cpu => "% of a core, both ends",
            Self::Converged => "all receive, ms after the last start",
            Self::Welcomed => "a newcomer's first messages, ms",
            Self::Noticed => "all have noticed a death, ms",
            Self::IdleTraffic => "an idle node, kB/s in and out",
            Self::NodeMemory => "a node's peak RSS, MiB",
            Self::FalseDepartures => "false departures",
            Self::AddedLatency => "added to p50 one way, µs",
            Self::PauseAtDeath => "longest pause at a broker's death, ms",
            Self::PauseAtFreeze => "longest pause at a broker's freezing, ms",
            Self::Imbalance => "the busiest broker, times its share",
            Self::BrokerMemory => "the broker's peak RSS, MiB",
            Self::BrokerCpu => "the broker, % of a core",
            Self::GroupShare => "bytes that came by multicast, %",
            Self::TelemetryLost => "telemetry messages lost",
            Self::TelemetryP99 => "telemetry p99, ms",
            Self::Frames => "frames delivered a second",
            Self::RecorderMemory => "the recorder's peak RSS, MiB",
            Self::FirstCaughtUp => "a new node's first message, ms",
            Self::FirstRead => "a reader's first message, ms",
            Self::Jobs => "M jobs/s, all workers together",
            Self::Subscribed => "until every wanted topic has come, ms",
        }
    }

    /// Whether a larger value is the better one.
    pub fn more_is_better(self) -> bool {
        matches!(
            self,
            Self::Rate
                | Self::Deliveries
                | Self::Bandwidth
                | Self::LinkShare
                | Self::TcpShare
                | Self::GroupShare
                | Self::Frames
                | Self::Jobs
        )
    }

    fn combine(self, one: f64, other: f64) -> f64 {
        match self {
            Self::Allocations | Self::Cpu | Self::CpuEach | Self::Jobs => one + other,
            _ if self.more_is_better() => one.min(other),
            _ => one.max(other),
        }
    }
}

/// Adds a worker's figures to those of its run. Costs add up. For other metrics, the worst worker counts.
pub fn merge(run: &mut Measurements, worker: Measurements) {
    for (metric, value) in worker {
        run.entry(metric)
            .and_modify(|known| *known = metric.combine(*known, value))
            .or_insert(value);
    }
}

#[cfg(test)]
mod tests {
    use super::{Metric::*, *};

    #[test]
    fn the_slowest_counts_and_costs_add_up() {
        let mut run = Measurements::from([(Rate, 2.0), (Cpu, 1.0), (P99, 5.0)]);
        merge(&mut run, [(Rate, 3.0), (Cpu, 1.0), (P99, 6.0)].into());
        assert_eq!(run, [(Rate, 2.0), (Cpu, 2.0), (P99, 6.0)].into());
    }
}
