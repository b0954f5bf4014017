//! Where the workers of a row with named topics run, and the link between them.

use std::iter;

use super::{Placement, Runner};
use crate::job::Role;
use crate::metric::Measurements;
use crate::workload::{LINK_MEGABITS, Link, Workload};

/// The kernel's default, with which TCP crosses the switch in runs as long as on loopback.
const WHOLE_RUNS: u32 = 65_535;

/// Whether a row of topics over TCP has its subscribers on another host than its publisher.
///
/// Python's nodes have no option against shared memory, and use TCP only between hosts.
pub(super) fn crosses_switch(workload: Workload) -> bool {
    let needs_hosts = workload.link != Link::Open || workload.program.is_some();
    workload.has_topics() && !workload.is_multicast() && needs_hosts
}

impl Runner<'_> {
    /// Sets the link up for one run, and leaves it as the multicast rows expect it.
    pub(super) fn run_across_switch(
        &mut self,
        contender: &str,
        workload: Workload,
    ) -> Result<Measurements, String> {
        let (local, source, receiver) =
            (self.local.clone(), self.source.clone(), self.receivers[0].clone());
        let is_narrow = workload.link != Link::Open;
        let segments = |most| {
            source.sh(&format!("ip link set eth0 gso_max_segs {most}"));
            local.sh(&format!("ip link set {} gso_max_segs {most}", receiver.name()));
        };
        let route = format!("{} dev eth0", receiver.address());
        source.heal();
        receiver.heal();
        receiver.cap(is_narrow.then_some(LINK_MEGABITS));
        segments(if is_narrow { 1 } else { WHOLE_RUNS });
        // Most hosts use CUBIC. It fills the link's queue, which BBR would hide.
        source.sh(&format!("ip route add {route} congctl cubic"));
        let figures = self.run_workers(contender, workload);
        source.sh(&format!("ip route del {route}"));
        segments(1);
        receiver.cap(None);
        figures
    }

    /// A broker or proxy is on the publisher's host. It starts first, since some clients cannot open without it.
    pub(super) fn place_topics(&mut self, workload: Workload) -> Vec<Placement> {
        let [first, second] = [(); 2].map(|()| self.endpoint(workload.transport));
        let (near, far, first, second) = match crosses_switch(workload) {
            true => {
                let address = self.source.address().to_string();
                let [first, second] = [first, second].map(|at| at.replace("127.0.0.1", &address));
                (&self.source, &self.receivers[0], first, second)
            }
            false => (&self.local, &self.local, first, second),
        };
        let place = |role, inbound: &str, outbound: &str| Placement {
            host: if role == Role::Subscriber { far.clone() } else { near.clone() },
            role,
            inbound: inbound.into(),
            outbound: outbound.into(),
        };
        let middle = workload.brokered.then(|| place(Role::Proxy, &first, &second));
        let upstream = if workload.brokered { &second } else { &first };
        let subscribers = iter::repeat_with(|| place(Role::Subscriber, upstream, ""));
        (middle.into_iter())
            .chain([place(Role::Publisher, &second, &first)])
            .chain(subscribers.take(workload.subscribers))
            .collect()
    }
}
