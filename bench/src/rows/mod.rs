//! The workloads, the figures shown for each, and Fanwire's targets.

mod bus;
mod clusters;
mod feeds;
mod frames;
mod multicast;
mod programs;
mod recordings;
mod robot;
mod sockets;

use crate::metric::Metric::{self, CpuEach, PublisherMemory, SubscriberMemory};
use crate::target::Target;
use crate::workload::{Link, Pattern::Proxied, Transport::Inproc, Workload};

/// One table of the output.
pub struct Row {
    /// What `--only` matches.
    pub name: &'static str,
    /// The table's heading.
    pub title: &'static str,
    /// The contender that the targets are for.
    pub subject: &'static str,
    /// The traffic.
    pub workload: Workload,
    /// The metrics to show, each with its targets.
    pub figures: &'static [(Metric, &'static [Target])],
}

impl Row {
    /// The row's metrics and their targets. Most rows also show their cost in processor time and memory.
    pub fn shown(&self) -> impl Iterator<Item = (Metric, &'static [Target])> {
        let Workload { link, pattern, transport, brokered, .. } = self.workload;
        // The costs would be wrong with a process in the middle, or with both ends in one process.
        let is_costed =
            link == Link::Open && pattern != Proxied && transport != Inproc && !brokered;
        let is_new =
            move |cost: &Metric| is_costed && self.figures.iter().all(|(metric, _)| metric != cost);
        let costs = [CpuEach, PublisherMemory, SubscriberMemory].into_iter().filter(is_new);
        self.figures.iter().copied().chain(costs.map(|cost| (cost, &[][..])))
    }
}

/// Every row, in the order they run. The clusters come last, since the switch floods to their many hosts.
pub fn all() -> impl Iterator<Item = &'static Row> {
    [
        feeds::ROWS,
        frames::ROWS,
        robot::ROWS,
        sockets::ROWS,
        multicast::ROWS,
        programs::ROWS,
        bus::ROWS,
        recordings::ROWS,
        clusters::ROWS,
    ]
    .into_iter()
    .flatten()
}
