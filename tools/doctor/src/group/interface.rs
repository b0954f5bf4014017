//! Checks the interface that a socket would use for a group, and the group's route.

use std::io;

use fanwire_socket::inner::inspect::GroupEndpoint;
use fanwire_sys::host::Link;

use crate::{Finding, Report};

/// Returns the interface, unless it cannot be used.
pub(super) fn check(
    group_endpoint: &GroupEndpoint,
    sends: bool,
    report: &mut Report<'_>,
) -> io::Result<Option<Link>> {
    let (address, link) = match group_endpoint.interface(sends) {
        Ok((address, index)) => (address, Link::at(index)?),
        Err(error) => {
            report.add(unusable(group_endpoint, &error));
            return Ok(None);
        }
    };
    if let Some(finding) = down(&link) {
        report.add(finding);
        return Ok(None);
    }
    let Link { name, mtu, .. } = &link;
    let reach = match (link.loopback, link.multicast) {
        (true, _) => ", and reaches this host alone",
        (false, true) => ", and carries multicast",
        (false, false) => "",
    };
    report.fact("interface", format!("{name} ({address}) is up, has an MTU of {mtu}{reach}"));
    if !link.loopback && !link.multicast {
        report.add(Finding::warning(
            "no-multicast",
            format!("{name} is not marked as carrying multicast, as many tunnels are not"),
            format!("If it can, run `ip link set {name} multicast on`. Otherwise cross it by TCP, with `fanwire proxy`."),
        ));
    }
    report.fact("route", route(group_endpoint, &link));
    Ok(Some(link))
}

fn route(group_endpoint: &GroupEndpoint, link: &Link) -> String {
    match group_endpoint.route().and_then(|index| Link::at(index).ok()) {
        Some(routed) if routed.index == link.index => {
            format!("the group is routed to {}", link.name)
        }
        Some(routed) => format!(
            "the group is routed to {}, which an endpoint without an interface would use instead",
            routed.name
        ),
        None => "the group has none, and needs none while the endpoint names its interface".into(),
    }
}

fn down(link: &Link) -> Option<Finding> {
    let name = &link.name;
    match (link.up, link.running) {
        (true, true) => None,
        (false, _) => Some(Finding::fault(
            "interface-down",
            format!("{name} is down"),
            format!("Run `ip link set {name} up`, or name another interface."),
        )),
        (true, false) => Some(Finding::fault(
            "no-carrier",
            format!("{name} is up, but has no carrier"),
            "Check its cable, and the port at the other end.",
        )),
    }
}

fn unusable(group_endpoint: &GroupEndpoint, error: &io::Error) -> Finding {
    let group = group_endpoint.address().ip();
    let family = if group.is_ipv4() { 4 } else { 6 };
    // An interface that is down loses its IPv6 addresses, so being down is reported before a missing address.
    match group_endpoint.interface_name().and_then(|name| Link::named(name).ok()) {
        Some(link) if group_endpoint.interface(false).is_err() => {
            down(&link).unwrap_or_else(|| {
                Finding::fault(
                    "no-address",
                    format!("{} has no IPv{family} address", link.name),
                    format!("Give it one, with `ip address add ADDRESS/BITS dev {}`.", link.name),
                )
            })
        }
        _ if group_endpoint.is_routed() && group_endpoint.interface(false).is_err() => {
            Finding::fault(
                "no-route",
                error.to_string(),
                format!(
                    "Name an interface in the endpoint, or run `ip route add {group} dev INTERFACE`."
                ),
            )
        }
        _ => Finding::fault(
            "no-interface",
            error.to_string(),
            "Name one of this host's interfaces before the semicolon. Only the host before an @ can publish.",
        ),
    }
}
