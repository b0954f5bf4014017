//! Examining a multicast group: this host, then what it hears, or else the paths to another doctor.

mod answering;
mod interface;
mod kernel;
mod paths;
mod probing;
mod sockets;
mod traffic;

use std::io;
use std::time::{Duration, Instant};

use fanwire_socket::inner::inspect::Site;
use fanwire_sys::host::Link;

use crate::{Chart, Finding, GLANCE, Listener, PATIENCE, Patient};
use answering::Answering;
use kernel::Counters;

/// How much longer it listens, if a sender's probes have only just begun to come.
const OVERTIME: Duration = Duration::from_secs(3);

pub(crate) fn examine(site: &Site, patient: &Patient, chart: &mut Chart<'_>) -> io::Result<()> {
    let carriage = if site.is_raw() { "IP protocol 113" } else { "UDP" };
    let only = site.source().map(|source| format!(", from {source} alone")).unwrap_or_default();
    chart.fact("endpoint", format!("the group {}, in {carriage}{only}", site.address()));
    let Some(link) = interface::check(site, patient.sends, chart)? else { return Ok(()) };
    if !sockets::check(site, patient.sends, chart) {
        return Ok(());
    }
    if patient.sends {
        return probing::probe(site, patient, chart);
    }
    match sockets::join(site, &link, patient, chart) {
        Some(listener) => listen(listener, site, &link, patient, chart),
        None => Ok(()),
    }
}

fn listen(
    mut listener: Listener,
    site: &Site,
    link: &Link,
    patient: &Patient,
    chart: &mut Chart<'_>,
) -> io::Result<()> {
    let before = Counters::read(site, link, chart);
    let (limit, mut answering) = (patient.timeout.unwrap_or(PATIENCE), Answering::new(site));
    chart.waiting("listening", limit);
    let start = Instant::now();
    while !answering.is_done() {
        let extra = if answering.has_begun() { OVERTIME } else { Duration::ZERO };
        let Some(slice) = chart.slice(start, limit.saturating_add(extra)) else { break };
        listener.listen_with(slice, |arrival, datagram| answering.hear(arrival.from, datagram))?;
        answering.answer(&listener.ear);
    }
    let elapsed = start.elapsed().max(GLANCE);

    let is_silent = listener.sources().next().is_none() && !answering.has_begun();
    let faults = chart.faults();
    before.compare(site, link, is_silent, chart);
    traffic::judge(&listener, (site.interface(false)?.0, link), elapsed, chart);
    answering.judge(site, link, chart);
    if is_silent && chart.faults() == faults {
        chart.add(silence(link, elapsed));
    }
    Ok(())
}

fn silence(link: &Link, elapsed: Duration) -> Finding {
    let problem = format!(
        "no source was heard on {} in {elapsed:.1?}: nobody publishes, or the forward path is blocked",
        link.name
    );
    let remedy = match link.loopback {
        true => {
            "Only publishers of this host that use loopback are heard here. For others, name the \
                 interface that leads to them, as in 'epgm://eth0;GROUP:PORT'."
        }
        false => {
            "Run `fanwire doctor --send` on this group at the publisher's host while this one \
                  listens. If that too is not heard, it is the path: allow the group in both hosts' \
                  firewalls, give a snooping switch an IGMP querier, and have routers forward the \
                  group. An idle libzmq publisher speaks only every 30 s; try --timeout 35s."
        }
    };
    Finding::fault("silence", problem, remedy)
}
