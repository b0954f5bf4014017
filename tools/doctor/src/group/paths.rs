//! What two doctors have learnt of the paths between them. Both judge it alike.

use std::net::IpAddr;

use fanwire_pgm::probe::{OWN_PORT, SHARED_PORT};
use fanwire_socket::inner::inspect::Site;
use fanwire_sys::host::Link;

use crate::chart::counted;
use crate::{Chart, Finding};

/// The paths from one sender to one listener, and back.
#[derive(Debug, Clone, Copy)]
pub(super) struct Paths {
    /// The other doctor's host.
    pub(super) other: IpAddr,
    /// The lowest TTL that got through, and the one that publishers use.
    pub(super) needed: u8,
    pub(super) hops: u8,
    /// The largest packet that got through, and the largest that publishers send.
    pub(super) largest: u16,
    pub(super) full_size: u16,
    /// The ways back that were tried, and those that work.
    pub(super) tried: u8,
    pub(super) open: u8,
}

impl Paths {
    /// Only the listener has a `link` to blame.
    pub(super) fn judge(self, site: &Site, link: Option<&Link>, chart: &mut Chart<'_>) {
        let Self { other, needed, hops, largest, full_size, .. } = self;
        let way = format!("{} {other}", if link.is_some() { "from" } else { "to" });
        let routers = counted(needed.saturating_sub(1), "router");
        match needed <= hops {
            true => chart.fact("hops", format!("multicast {way} crosses {routers}, and needs --hops {needed}")),
            false => chart.add(Finding::fault(
                "too-few-hops",
                format!("multicast {way} crosses {routers}, and a TTL of {hops} does not"),
                format!("Give the publisher --hops {needed}, the option of that name, or ZMQ_MULTICAST_HOPS."),
            )),
        }
        match largest >= full_size {
            true => chart.fact("path MTU", format!("full packets of {full_size} bytes {way} arrive")),
            false => chart.add(black_hole(
                format!("full packets of {full_size} bytes {way} vanish; the largest of those tried that arrived had {largest}"),
                link,
            )),
        }
        self.judge_way_back(site, link.is_some(), chart);
    }

    fn judge_way_back(self, site: &Site, listens: bool, chart: &mut Chart<'_>) {
        let (way, port) = (
            format!("{} {}", if listens { "to" } else { "from" }, self.other),
            site.address().port(),
        );
        let what =
            if site.is_raw() { "IP protocol 113".into() } else { format!("UDP to port {port}") };
        if self.open == SHARED_PORT {
            return chart.fact(
                "NAK path",
                format!("Fanwire's and libzmq's NAKs {way} arrive, at port {port} alone"),
            );
        }
        if self.open & OWN_PORT == 0 {
            let is_sure = site.is_raw() || self.tried & SHARED_PORT != 0;
            let doubt = if is_sure {
                String::new()
            } else {
                format!(
                    "Port {port} was not tried, as a program there has it. If it is blocked too, the following holds. "
                )
            };
            let finding = Finding::fault(
                "nak-path-blocked",
                format!(
                    "multicast arrives, but unicast back {way} does not. {doubt}Nothing lost is repaired, the publisher sees no subscriber, and an encrypted group delivers nothing"
                ),
                format!(
                    "Give the subscriber a route to the publisher, and have the firewalls on it allow {what}."
                ),
            );
            return chart.add(finding.fault_if(is_sure));
        }
        match (self.tried & SHARED_PORT != 0, self.open & SHARED_PORT != 0) {
            (true, false) => chart.add(Finding::warning(
                "libzmq-nak-path-blocked",
                format!("Fanwire's NAKs {way} arrive, but not those to port {port}, where libzmq's go"),
                format!("If either end is libzmq, allow UDP to port {port} of the publisher's host."),
            )),
            (false, _) if !site.is_raw() => chart.fact(
                "NAK path",
                format!("Fanwire's NAKs {way} arrive. libzmq's were not tried, as a program there has port {port}"),
            ),
            _ => chart.fact("NAK path", format!("Fanwire's and libzmq's NAKs {way} arrive")),
        }
    }
}

/// `link` is the listener's interface, if this end has it.
pub(super) fn black_hole(problem: String, link: Option<&Link>) -> Finding {
    let own = link.filter(|link| link.mtu < 1480);
    let own = own.map(|link| format!("{} here has an MTU of only {}. ", link.name, link.mtu));
    let remedy = "Raise the smallest MTU on the way, or lower the publisher's size with --packet-bytes, or \
                  ZMQ_MULTICAST_MAXTPDU for libzmq. A Fanwire publisher finds a size by itself only for \
                  Fanwire subscribers, and only after a stall.";
    Finding::fault("mtu-black-hole", problem, own.unwrap_or_default() + remedy)
}

/// For another doctor that went before there was enough to judge by.
pub(super) fn cut_short(other: IpAddr) -> Finding {
    Finding::warning(
        "cut-short",
        format!("the doctor at {other} was heard, but too briefly to judge the paths"),
        "Run both again, with a longer --timeout.",
    )
}
