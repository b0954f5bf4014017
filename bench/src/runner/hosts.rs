//! The hosts that workers run on, and the state of the links between them.

use fanwire_testkit::{Host, Lab};

use crate::workload::{LINK_MEGABITS, Link, Workload};

const RECEIVERS: usize = 4;
/// The kernel's default for `gso_max_segs`. With it, TCP crosses the switch in segments as large as on loopback.
const DEFAULT_GSO_SEGMENTS: u32 = 65_535;

pub(super) struct Hosts {
    /// The host of the runner and of the switch. The rows on one host run here.
    pub(super) local: Host,
    /// The publisher's host in the rows between hosts.
    pub(super) source: Host,
    /// The subscribers' hosts in those rows. A narrow link leads to the first.
    pub(super) receivers: [Host; RECEIVERS],
    /// A host that reaches the first receiver through a router.
    pub(super) far: Host,
}

/// Whether a row of topics over TCP runs its subscribers and its publisher on different hosts.
///
/// Python's rows do, because its nodes cannot turn shared memory off and so use TCP only between hosts.
pub(super) fn crosses_switch(workload: Workload) -> bool {
    let needs_hosts = workload.link != Link::Open || workload.program.is_some();
    workload.has_topics() && !workload.is_multicast() && needs_hosts
}

impl Hosts {
    pub(super) fn new(lab: &Lab) -> Self {
        let far = lab.host();
        let router = lab.host();
        let receivers: [Host; RECEIVERS] = std::array::from_fn(|_| lab.host());
        far.flood(false);
        router.flood(false);
        router.sh("cd /proc/sys/net/ipv4; echo 1 > ip_forward; echo 0 | tee conf/*/send_redirects");
        far.sh(&format!("ip route add {} via {}", receivers[0].address(), router.address()));
        Self { local: lab.local(), source: lab.host(), receivers, far }
    }

    /// Sets the link's speed and the loss for a multicast run, and floods only the receivers that take part.
    pub(super) fn prepare_multicast(&self, workload: Workload) {
        self.receivers[0].cap((workload.link != Link::Open).then_some(LINK_MEGABITS));
        for (index, host) in self.receivers.iter().enumerate() {
            host.flood(index < workload.subscribers);
        }
        for host in self.receivers[..workload.subscribers].iter().chain([&self.source]) {
            host.heal();
            host.lose(workload.loss_per_mille);
        }
    }

    /// Sets up the link from the source to the first receiver for a run over TCP.
    pub(super) fn prepare_tcp_link(&self, link: Link) {
        let receiver = &self.receivers[0];
        let is_narrow = link != Link::Open;
        self.source.heal();
        receiver.heal();
        receiver.cap(is_narrow.then_some(LINK_MEGABITS));
        self.limit_gso_segments(if is_narrow { 1 } else { DEFAULT_GSO_SEGMENTS });
        // Most hosts use CUBIC. It fills the link's queue, which BBR would hide.
        self.source.sh(&format!("ip route add {} dev eth0 congctl cubic", receiver.address()));
    }

    /// Undoes [`Self::prepare_tcp_link`], and leaves the link as the multicast rows expect it.
    pub(super) fn reset_tcp_link(&self) {
        self.source.sh(&format!("ip route del {} dev eth0", self.receivers[0].address()));
        self.limit_gso_segments(1);
        self.receivers[0].cap(None);
    }

    fn limit_gso_segments(&self, most: u32) {
        self.source.sh(&format!("ip link set eth0 gso_max_segs {most}"));
        self.local.sh(&format!("ip link set {} gso_max_segs {most}", self.receivers[0].name()));
    }
}
