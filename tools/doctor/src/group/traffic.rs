//! Finds faults in what was heard from a group's sources.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};
use std::time::Duration;

use fanwire_pgm::Health;
use fanwire_socket::Reason;
use fanwire_sys::host::Link;

use super::paths::black_hole;
use crate::report::{counted, list_some};
use crate::{Entry, Finding, Listener, PacketError, Refusal, Report, Source, quote};

/// Loss is reported from one packet in this many. Repairs hide any less.
const TOLERABLE_LOSS: u64 = 100;
/// Fewer missed packets than this prove nothing.
const LEAST_MISSED: u64 = 5;

/// `here` is our address on the link.
pub(super) fn judge(
    listener: &Listener,
    (here, link): (IpAddr, &Link),
    elapsed: Duration,
    report: &mut Report<'_>,
) {
    for source in listener.sources() {
        report.write_entry(Entry::Source(source, elapsed));
    }
    for source in listener.sources() {
        // Packets that the doctor's own socket has dropped are reported as kernel drops, and not as loss on the path.
        let loss = loss(source, here, link).filter(|_| listener.overruns() == 0);
        let findings = loss.into_iter().chain(way_back(source.address)).chain(health(source));
        for finding in findings {
            report.add(finding);
        }
    }
    judge_refusals(listener.refusals(), report);
    if listener.sources().next().is_some() {
        for (prefix, count) in listener.matches() {
            match count {
                0 => report.add(no_match(prefix, listener)),
                _ => report.fact(
                    "topic",
                    format!("{} started with {}", counted(count, "message"), quote(prefix)),
                ),
            }
        }
    }
}

fn loss(source: &Source, here: IpAddr, link: &Link) -> Option<Finding> {
    let Source { address, packets, missed, repairs, .. } = *source;
    let sent = packets + missed;
    let is_notable = missed >= LEAST_MISSED && missed >= sent / TOLERABLE_LOSS;
    if packets == 0 && is_notable {
        let problem = format!(
            "the heartbeats of {address} arrive, and none of its {missed} larger data packets did"
        );
        return Some(black_hole(problem, Some(link)));
    }
    // A subscriber of this host has missed the same packets, and must have asked for them.
    let lag = |health: Option<Health>| {
        health?.slowest.filter(|slowest| slowest.address == here).map(|slowest| slowest.lag)
    };
    if let Some((first, last)) = lag(source.first_health).zip(lag(source.health))
        && missed > 1
        && repairs == 0
        && last > first
    {
        return Some(Finding::fault(
            "no-repairs",
            format!(
                "{missed} packets of {address} did not arrive, nor did any repair, and a subscriber here is {last} behind"
            ),
            "Either large packets are dropped on the way, or NAKs on the way back. `fanwire doctor --send` at the publisher's host tells which.",
        ));
    }
    if !is_notable {
        return None;
    }
    Some(Finding::warning(
        "loss",
        format!(
            "{missed} of the {sent} packets of {address} did not arrive at their first sending"
        ),
        "As long as repairs arrive, this only costs time. Look for a full or faulty link (`ip -s link`), set a \
         lower --rate at the publisher, and rule out the MTU with `fanwire doctor --send` there.",
    ))
}

/// Checks that this host has a route to `source`. Connecting a UDP socket looks it up and sends nothing.
fn way_back(source: IpAddr) -> Option<Finding> {
    let any = if source.is_ipv4() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED)
    } else {
        Ipv6Addr::UNSPECIFIED.into()
    };
    let failure = UdpSocket::bind((any, 0)).ok()?.connect((source, 1)).err()?;
    matches!(failure.kind(), ErrorKind::NetworkUnreachable | ErrorKind::HostUnreachable).then(|| Finding::fault(
        "nak-path-blocked",
        format!("this host has no route to {source}. Nothing lost is repaired, the publisher sees no subscriber, and an encrypted group delivers nothing"),
        format!("Add one, with `ip route add {source} via ROUTER`."),
    ))
}

/// The findings from the source's own reports of its health, where that grew worse while the doctor listened.
fn health(source: &Source) -> Vec<Finding> {
    let Some((first, last)) = source.first_health.zip(source.health) else { return Vec::new() };
    let address = source.address;
    let mut findings = Vec::new();
    if last.dropped > first.dropped {
        findings.push(Finding::fault(
            "publisher-drops",
            format!("the queue of {address} is full, and dropped {} unsent", counted(last.dropped - first.dropped, "message")),
            "It publishes faster than it may send. Raise its --rate or its --queue-bytes, or have it wait, with --overflow block.",
        ));
    }
    let is_stalled = first.queued > 0 && last.queued > 0 && source.packets + source.missed == 0;
    if let Some(slowest) = last.slowest.filter(|slowest| is_stalled && slowest.lag > 0) {
        findings.push(Finding::fault(
        "stalled",
        format!("{address} sends nothing to anyone, with {} queued, while it waits for the subscriber at {}, which is {} behind", last.queued, slowest.address, slowest.lag),
        "See why that program does not read. To have the publisher leave it behind instead, give either end another --overflow than block.",
    ));
    }
    if let Some(slowest) = last.slowest.filter(|_| last.lost > first.lost) {
        findings.push(Finding::fault(
            "slow-subscriber",
            format!(
                "subscribers of {address} lost {}. The slowest, at {}, is {} behind and has lost {} in all",
                counted(last.lost - first.lost, "message"), slowest.address, slowest.lag, slowest.lost
            ),
            "Run the doctor at that host, and speed up its program. To have the publisher wait instead, give both ends --overflow block.",
        ));
    }
    findings
}

fn judge_refusals(refusals: &[Refusal], report: &mut Report<'_>) {
    let mut foreign_hosts = BTreeSet::new();
    for &Refusal { address, why, .. } in refusals {
        let reason = match why {
            PacketError::Encrypted => Reason::MissingKey,
            PacketError::WrongKey => Reason::WrongKey,
            PacketError::NotEncrypted => Reason::NotEncrypted,
            // The network may repeat a packet, and the bound on sources is the doctor's own.
            PacketError::Replayed | PacketError::TooManySources => continue,
            _ => {
                foreign_hosts.insert(address);
                continue;
            }
        };
        report.add(Finding::of_refusal(&format!("what {address} sends"), &reason));
    }
    if !foreign_hosts.is_empty() {
        report.add(Finding::warning(
            "not-pgm",
            format!("datagrams that are not ZeroMQ's PGM come from {}", list_some(foreign_hosts)),
            "Another program uses this group and port, or something damages packets. Choose another group.",
        ));
    }
}

/// The finding for a prefix that no message had. It is a fault only if other messages came, and no source
/// could be hiding the topic.
fn no_match(prefix: &[u8], listener: &Listener) -> Finding {
    let topics = listener.sources().flat_map(Source::topics).map(|topic| quote(topic.name));
    let heard = list_some(topics);
    let problem = format!("no message started with {}", quote(prefix));
    let explanation = if listener.sources().any(|source| source.on_demand) {
        "A source sends on demand, and the doctor asks for nothing. Run it while a subscriber does."
    } else if listener.sources().any(|source| source.batches > 0) {
        "A cluster's node sends to this group, and its topics show only with --cluster."
    } else if heard.is_empty() {
        "No message came at all: the sources are idle. Listen for longer, with --timeout."
    } else {
        return Finding::fault(
            "no-match",
            format!("{problem}; the topics were {heard}"),
            "A subscription is a prefix of the first part, byte for byte. For a rare topic, raise --timeout.",
        );
    };
    Finding::warning("no-match", problem, explanation)
}
