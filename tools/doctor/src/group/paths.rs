//! What two doctors have learnt about the paths between them. Both come to the same findings.

use std::net::IpAddr;

use fanwire_pgm::probe::{OWN_PORT, SHARED_PORT};
use fanwire_socket::inner::inspect::GroupEndpoint;
use fanwire_sys::host::Link;

use crate::report::counted;
use crate::{Finding, Report};

/// The paths from one sender to one listener, and back.
#[derive(Debug, Clone, Copy)]
pub(super) struct Paths {
    /// The other doctor's host.
    pub(super) other: IpAddr,
    /// The lowest TTL that got through.
    pub(super) needed: u8,
    /// The TTL that publishers use.
    pub(super) hops: u8,
    /// The size of the largest packet that got through.
    pub(super) largest: u16,
    /// The size of the largest packet that publishers send.
    pub(super) full_size: u16,
    /// The return paths that were tried, as a set of [`OWN_PORT`] and [`SHARED_PORT`].
    pub(super) tried: u8,
    /// The return paths that work.
    pub(super) open: u8,
}

impl Paths {
    /// Reports on the paths. The listener passes its interface as `link`, and the sender passes `None`.
    pub(super) fn judge(
        self,
        group_endpoint: &GroupEndpoint,
        link: Option<&Link>,
        report: &mut Report<'_>,
    ) {
        let Self { other, needed, hops, largest, full_size, .. } = self;
        let way = format!("{} {other}", if link.is_some() { "from" } else { "to" });
        let routers = counted(needed.saturating_sub(1), "router");
        if needed <= hops {
            report.fact(
                "hops",
                format!("multicast {way} crosses {routers}, and needs --hops {needed}"),
            );
        } else {
            report.add(Finding::fault(
                "too-few-hops",
                format!("multicast {way} crosses {routers}, and a TTL of {hops} does not"),
                format!("Give the publisher --hops {needed}, the option of that name, or ZMQ_MULTICAST_HOPS."),
            ));
        }
        if largest >= full_size {
            report.fact("path MTU", format!("full packets of {full_size} bytes {way} arrive"));
        } else {
            report.add(black_hole(
                format!("full packets of {full_size} bytes {way} vanish; the largest of those tried that arrived had {largest}"),
                link,
            ));
        }
        self.judge_way_back(group_endpoint, link.is_some(), report);
    }

    fn judge_way_back(
        self,
        group_endpoint: &GroupEndpoint,
        listens: bool,
        report: &mut Report<'_>,
    ) {
        let way = format!("{} {}", if listens { "to" } else { "from" }, self.other);
        let port = group_endpoint.address().port();
        let what = if group_endpoint.is_raw() {
            "IP protocol 113".into()
        } else {
            format!("UDP to port {port}")
        };
        if self.open == SHARED_PORT {
            return report.fact(
                "NAK path",
                format!("Fanwire's and libzmq's NAKs {way} arrive, at port {port} alone"),
            );
        }
        if self.open & OWN_PORT == 0 {
            let is_sure = group_endpoint.is_raw() || self.tried & SHARED_PORT != 0;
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
            return report.add(finding.fault_if(is_sure));
        }
        match (self.tried & SHARED_PORT != 0, self.open & SHARED_PORT != 0) {
            (true, false) => report.add(Finding::warning(
                "libzmq-nak-path-blocked",
                format!("Fanwire's NAKs {way} arrive, but not those to port {port}, where libzmq's go"),
                format!("If either end is libzmq, allow UDP to port {port} of the publisher's host."),
            )),
            (false, _) if !group_endpoint.is_raw() => report.fact(
                "NAK path",
                format!("Fanwire's NAKs {way} arrive. libzmq's were not tried, as a program there has port {port}"),
            ),
            _ => report.fact("NAK path", format!("Fanwire's and libzmq's NAKs {way} arrive")),
        }
    }
}

/// The finding for large packets that vanish. `link` is the listener's interface, if this end is the listener.
pub(super) fn black_hole(problem: String, link: Option<&Link>) -> Finding {
    let own = link.filter(|link| link.mtu < 1480);
    let own = own.map(|link| format!("{} here has an MTU of only {}. ", link.name, link.mtu));
    let remedy = "Raise the smallest MTU on the way, or lower the publisher's size with --packet-bytes, or \
                  ZMQ_MULTICAST_MAXTPDU for libzmq. A Fanwire publisher finds a size by itself only for \
                  Fanwire subscribers, and only after a stall.";
    Finding::fault("mtu-black-hole", problem, own.unwrap_or_default() + remedy)
}

/// The finding for another doctor that left before the paths could be judged.
pub(super) fn cut_short(other: IpAddr) -> Finding {
    Finding::warning(
        "cut-short",
        format!("the doctor at {other} was heard, but too briefly to judge the paths"),
        "Run both again, with a longer --timeout.",
    )
}
