//! Checks what the kernel drops while the doctor listens.

use fanwire_socket::inner::inspect::GroupEndpoint;
use fanwire_sys::host::{self, BoundSocket, Link};

use crate::report::{counted, list_some};
use crate::{Finding, Report};

const PGM: u8 = 113;

/// The kernel's counters before listening.
#[derive(Debug)]
pub(super) struct Counters {
    /// How many packets reverse-path filters have dropped, if the interface has such a filter.
    filtered: Option<u64>,
    holders: Option<Vec<BoundSocket>>,
}

impl Counters {
    pub(super) fn read(
        group_endpoint: &GroupEndpoint,
        link: &Link,
        report: &mut Report<'_>,
    ) -> Self {
        // IPv6 has no such setting.
        let filter = link.reverse_path_filter().ok().filter(|_| group_endpoint.address().is_ipv4());
        match filter {
            None => {}
            Some(0) => report.fact("rp_filter", "off"),
            Some(1) => report.fact(
                "rp_filter",
                format!("strict: the route to a publisher must lead through {}", link.name),
            ),
            Some(_) => report.fact("rp_filter", "loose: there must be some route to a publisher"),
        }
        let filtered =
            filter.filter(|&mode| mode > 0).and_then(|_| host::reverse_path_drops().ok());
        Self { filtered, holders: subscribers(group_endpoint) }
    }

    pub(super) fn compare(
        self,
        group_endpoint: &GroupEndpoint,
        link: &Link,
        is_silent: bool,
        report: &mut Report<'_>,
    ) {
        let filtered = self.filtered.zip(host::reverse_path_drops().ok());
        if let Some(count @ 1..) = filtered.map(|(before, after)| after.saturating_sub(before)) {
            // The counter covers all traffic, so it shows a fault only if nothing was heard.
            report.add(reverse_path(count, &link.name).fault_if(is_silent));
        }
        if let Some((before, after)) = self.holders.zip(subscribers(group_endpoint)) {
            compare_drops(&before, &after, report);
        }
    }
}

/// The sockets that get the group's packets, the doctor's included.
fn subscribers(group_endpoint: &GroupEndpoint) -> Option<Vec<BoundSocket>> {
    let group = group_endpoint.address();
    let mut holders = if group_endpoint.is_raw() {
        host::raw_holders(PGM).ok()?
    } else {
        host::udp_holders(group.port(), group.is_ipv4()).ok()?
    };
    holders.retain(|holder| holder.address == group.ip() || holder.address.is_unspecified());
    Some(holders)
}

fn compare_drops(before: &[BoundSocket], after: &[BoundSocket], report: &mut Report<'_>) {
    let growth = |now: &BoundSocket| {
        let then = before.iter().find(|then| then.inode == now.inode).map_or(0, |then| then.drops);
        now.drops.saturating_sub(then)
    };
    let dropping = Vec::from_iter(after.iter().filter(|holder| growth(holder) > 0));
    if dropping.is_empty() {
        let text = match after.iter().map(|holder| holder.drops).sum::<u64>() {
            0 => "no socket of the group has overflowed".into(),
            earlier => format!("none now, and {earlier} since the group's sockets were opened"),
        };
        return report.fact("drops", text);
    }
    report.add(Finding::fault(
        "kernel-drops",
        format!(
            "the kernel dropped {} for want of room in sockets of this host, with the inodes {}",
            counted(dropping.iter().copied().map(growth).sum::<u64>(), "packet"),
            list_some(dropping.iter().map(|holder| holder.inode)),
        ),
        "`ss -uwanpe` shows their programs, which are stopped or too slow. For bursts, run \
         `sysctl -w net.core.rmem_max=4194304` or more and restart them; else lower the publisher's --rate.",
    ));
}

fn reverse_path(count: u64, interface: &str) -> Finding {
    Finding::fault(
        "rp-filter",
        format!(
            "reverse-path filtering dropped {}, for want of a route back to their sender",
            counted(count, "packet")
        ),
        format!(
            "Run `ip route add PUBLISHER dev {interface}`, with a gateway if it needs one: NAKs need that \
             route too. Or set net.ipv4.conf.all.rp_filter and net.ipv4.conf.{interface}.rp_filter to 0."
        ),
    )
}
