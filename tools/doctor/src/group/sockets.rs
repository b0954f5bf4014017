//! Checks that this host lets a socket join a group: the capability, the port, the membership and the buffer.

use std::io;

use fanwire_socket::inner::inspect::GroupEndpoint;
use fanwire_sys::host::{self, Link};

use crate::report::{counted, list_some};
use crate::{Finding, Listener, Report, SocketConfig};

/// Returns whether a socket can be opened and bound.
pub(super) fn check(group_endpoint: &GroupEndpoint, sends: bool, report: &mut Report<'_>) -> bool {
    let (port, outcome) = (group_endpoint.address().port(), group_endpoint.try_socket(sends));
    match (&outcome, group_endpoint.is_raw()) {
        (Ok(()), true) => report.fact("privilege", "this process has CAP_NET_RAW"),
        (Ok(()), false) => report.fact("port", format!("UDP port {port} can be bound")),
        (Err(error), true) if error.kind() == io::ErrorKind::PermissionDenied => {
            report.add(Finding::fault(
                "no-net-raw",
                "pgm:// needs the capability CAP_NET_RAW, which this process lacks",
                "Use epgm:// at every member, or run `setcap cap_net_raw+ep PROGRAM`.",
            ))
        }
        (Err(error), _) if error.kind() == io::ErrorKind::AddrInUse => report.add(Finding::fault(
            "port-held",
            error.to_string(),
            format!("`ss -uanp sport = :{port}` shows who. Choose another port; libzmq shares its own only with the same user."),
        )),
        (Err(error), _) => report.add(Finding::fault(
            "no-socket",
            format!("a socket for the group cannot be opened: {error}"),
            "A port below 1024 needs CAP_NET_BIND_SERVICE, and a new IPv6 address a moment to settle.",
        )),
    }
    outcome.is_ok()
}

/// Joins the group, unless that fails or would do harm.
pub(super) fn join(
    group_endpoint: &GroupEndpoint,
    link: &Link,
    config: &SocketConfig,
    report: &mut Report<'_>,
) -> Option<Listener> {
    let members = host::memberships(group_endpoint.address().ip()).ok();
    let joined = match members.as_deref() {
        Some([]) if has_wildcard_holder(group_endpoint) => Err(port_shared(group_endpoint)),
        _ => Listener::join(group_endpoint, &config.options, config.key.as_ref(), &config.topics)
            .map_err(|error| cannot_join(group_endpoint, &error)),
    };
    let listener = match joined {
        Ok(listener) => listener,
        Err(finding) => {
            report.add(finding);
            return None;
        }
    };
    if let Some(members) = members {
        check_members(&members, link, report);
    }
    check_buffer(listener.receiver.buffer(), config.receive_buffer, report);
    Some(listener)
}

/// Whether a socket has the group's port on all addresses. Linux gives such a socket the packets of
/// every group that any socket on the host has joined.
fn has_wildcard_holder(group_endpoint: &GroupEndpoint) -> bool {
    let holders =
        host::udp_holders(group_endpoint.address().port(), group_endpoint.address().is_ipv4());
    !group_endpoint.is_raw()
        && holders.unwrap_or_default().iter().any(|holder| holder.address.is_unspecified())
}

fn port_shared(group_endpoint: &GroupEndpoint) -> Finding {
    let port = group_endpoint.address().port();
    Finding::fault(
        "port-shared",
        format!(
            "a program here, such as libzmq in another group, has UDP port {port} on all addresses. It \
             would get this group's packets too once anything joins, so the doctor has not"
        ),
        format!("Give each group a port of its own. `ss -uanp sport = :{port}` shows the program."),
    )
}

fn cannot_join(group_endpoint: &GroupEndpoint, error: &io::Error) -> Finding {
    let limit =
        if group_endpoint.address().is_ipv4() { "net.ipv4.igmp_max_memberships and " } else { "" };
    Finding::fault(
        "cannot-join",
        format!("the group cannot be joined: {error}"),
        format!("Linux limits memberships by {limit}net.core.optmem_max; raise that with sysctl."),
    )
}

/// `members` has the index of each interface, and how many sockets had joined on it before the doctor did.
fn check_members(members: &[(u32, u32)], link: &Link, report: &mut Report<'_>) {
    let here =
        members.iter().find(|(index, _)| *index == link.index).map_or(0, |(_, count)| *count);
    report.fact(
        "membership",
        format!("joined on {}, beside {}", link.name, counted(here, "other socket")),
    );
    if here == 0 && !members.is_empty() {
        let names =
            members.iter().filter_map(|(index, _)| Link::at(*index).ok()).map(|link| link.name);
        report.add(Finding::warning(
            "joined-elsewhere",
            format!("this host's programs have joined the group on {}, and none on {}", list_some(names), link.name),
            "A subscriber hears only the interface that it has joined on. Name the right one in its endpoint.",
        ));
    }
}

/// Warns only about a size that the user has asked for. The kernel's usual limit is below Fanwire's default
/// size, but is enough for most streams. If it is too little, the check of drops shows that.
fn check_buffer(granted: usize, wanted: Option<usize>, report: &mut Report<'_>) {
    match wanted.filter(|&wanted| granted < wanted) {
        None => {
            report.fact("buffer", format!("a subscriber's socket holds {} KiB", granted / 1024))
        }
        Some(wanted) => report.add(Finding::warning(
            "buffer-capped",
            format!(
                "Linux grants {granted} bytes of the {wanted} that the socket's buffer is to have"
            ),
            format!("Run `sysctl -w net.core.rmem_max={wanted}`, and restart the subscribers."),
        )),
    }
}
