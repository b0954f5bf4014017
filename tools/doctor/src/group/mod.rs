//! Examines a multicast group. It first checks this host, and then either listens to the group or probes
//! the paths to another doctor.

mod interface;
mod kernel;
mod paths;
mod probing;
mod responder;
mod sockets;
mod traffic;

use std::io;
use std::time::{Duration, Instant};

use fanwire_socket::inner::inspect::GroupEndpoint;
use fanwire_sys::host::Link;

use crate::{DEFAULT_TIMEOUT, Finding, Listener, POLL_INTERVAL, Report, SocketConfig};
use kernel::Counters;
use responder::Responder;

/// How much longer the doctor listens once a sender's probes have begun to come.
const EXTRA_TIME: Duration = Duration::from_secs(3);

pub(crate) fn examine(
    group_endpoint: &GroupEndpoint,
    config: &SocketConfig,
    report: &mut Report<'_>,
) -> io::Result<()> {
    let protocol = if group_endpoint.is_raw() { "IP protocol 113" } else { "UDP" };
    let only =
        group_endpoint.source().map(|source| format!(", from {source} alone")).unwrap_or_default();
    report.fact("endpoint", format!("the group {}, in {protocol}{only}", group_endpoint.address()));
    let Some(link) = interface::check(group_endpoint, config.sends, report)? else { return Ok(()) };
    if !sockets::check(group_endpoint, config.sends, report) {
        return Ok(());
    }
    if config.sends {
        return probing::probe(group_endpoint, config, report);
    }
    match sockets::join(group_endpoint, &link, config, report) {
        Some(listener) => listen(listener, group_endpoint, &link, config, report),
        None => Ok(()),
    }
}

fn listen(
    mut listener: Listener,
    group_endpoint: &GroupEndpoint,
    link: &Link,
    config: &SocketConfig,
    report: &mut Report<'_>,
) -> io::Result<()> {
    let before = Counters::read(group_endpoint, link, report);
    let limit = config.timeout.unwrap_or(DEFAULT_TIMEOUT);
    let mut responder = Responder::new(group_endpoint);
    report.waiting("listening", limit);
    let start = Instant::now();
    while !responder.is_done() {
        let extra = if responder.has_begun() { EXTRA_TIME } else { Duration::ZERO };
        let Some(slice) = report.next_wait(start, limit.saturating_add(extra)) else { break };
        listener.listen_with(slice, |arrival, datagram| responder.hear(arrival.from, datagram))?;
        responder.answer(&listener.receiver);
    }
    let elapsed = start.elapsed().max(POLL_INTERVAL);

    let is_silent = listener.sources().next().is_none() && !responder.has_begun();
    let faults = report.faults();
    before.compare(group_endpoint, link, is_silent, report);
    traffic::judge(&listener, (group_endpoint.interface(false)?.0, link), elapsed, report);
    responder.judge(group_endpoint, link, report);
    if is_silent && report.faults() == faults {
        report.add(silence(link, elapsed));
    }
    Ok(())
}

fn silence(link: &Link, elapsed: Duration) -> Finding {
    let problem = format!(
        "no source was heard on {} in {elapsed:.1?}: nobody publishes, or the forward path is blocked",
        link.name
    );
    let remedy = if link.loopback {
        "Only publishers of this host that use loopback are heard here. For others, name the \
                 interface that leads to them, as in 'epgm://eth0;GROUP:PORT'."
    } else {
        "Run `fanwire doctor --send` on this group at the publisher's host while this one \
                  listens. If that too is not heard, it is the path: allow the group in both hosts' \
                  firewalls, give a snooping switch an IGMP querier, and have routers forward the \
                  group. An idle libzmq publisher speaks only every 30 s; try --timeout 35s."
    };
    Finding::fault("silence", problem, remedy)
}
