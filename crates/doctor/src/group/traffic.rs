//! What the sources that were heard show to be wrong.

use std::collections::BTreeSet;
use std::time::Duration;

use fanwire_socket::Reason;
use fanwire_sys::host::Link;

use super::paths::black_hole;
use crate::chart::{counted, sample};
use crate::{Chart, Entry, Finding, Listener, PacketError, Refusal, Source, quote};

/// Repairs hide less than one lost packet in so many, and fewer than `LEAST_MISSED` prove nothing.
const TOLERABLE_LOSS: u64 = 100;
const LEAST_MISSED: u64 = 5;

pub(super) fn judge(listener: &Listener, link: &Link, elapsed: Duration, chart: &mut Chart<'_>) {
    listener.sources().for_each(|source| chart.enter(Entry::Source(source, elapsed)));
    for source in listener.sources() {
        // What the doctor's own socket has dropped is among the kernel's drops, and no fault of the path.
        let loss = loss(source, link).filter(|_| listener.overruns() == 0);
        loss.into_iter().chain(health(source)).for_each(|finding| chart.add(finding));
    }
    judge_refusals(listener.refusals(), chart);
    if listener.sources().next().is_some() {
        for (prefix, count) in listener.matches() {
            match count {
                0 => chart.add(no_match(prefix, listener)),
                _ => chart.fact(
                    "topic",
                    format!("{} started with {}", counted(count, "message"), quote(prefix)),
                ),
            }
        }
    }
}

fn loss(source: &Source, link: &Link) -> Option<Finding> {
    let Source { address, packets, missed, .. } = *source;
    let sent = packets + missed;
    if missed < LEAST_MISSED || missed < sent / TOLERABLE_LOSS {
        return None;
    }
    if packets == 0 {
        let problem = format!(
            "the heartbeats of {address} arrive, and none of its {missed} larger data packets did"
        );
        return Some(black_hole(problem, Some(link)));
    }
    Some(Finding::warning(
        "loss",
        format!(
            "{missed} of the {sent} packets of {address} did not arrive at their first sending"
        ),
        "Repairs cover this, at a cost in delay. Look for a full or faulty link (`ip -s link`), set a \
         lower --rate at the publisher, and rule out the MTU with `fanwire doctor --send` there.",
    ))
}

/// What has grown worse while the doctor listened, by the source's own word.
fn health(source: &Source) -> Vec<Finding> {
    let Some((first, last)) = source.first_health.zip(source.health) else { return Vec::new() };
    let (address, mut findings) = (source.address, Vec::new());
    if last.dropped > first.dropped {
        findings.push(Finding::fault(
            "publisher-drops",
            format!("the queue of {address} is full, and dropped {} unsent", counted(last.dropped - first.dropped, "message")),
            "It publishes faster than it may send. Raise its --rate or its --queue, or have it wait, with --overflow block.",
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

fn judge_refusals(refusals: &[Refusal], chart: &mut Chart<'_>) {
    let mut strangers = BTreeSet::new();
    for &Refusal { address, why, .. } in refusals {
        let reason = match why {
            PacketError::Encrypted => Reason::MissingKey,
            PacketError::WrongKey => Reason::WrongKey,
            PacketError::NotEncrypted => Reason::NotEncrypted,
            // The network may repeat a packet, and the bound on sources is the doctor's own.
            PacketError::Replayed | PacketError::TooManySources => continue,
            _ => {
                strangers.insert(address);
                continue;
            }
        };
        chart.add(Finding::of_key(&format!("what {address} sends"), &reason));
    }
    if !strangers.is_empty() {
        chart.add(Finding::warning(
            "not-pgm",
            format!("datagrams that are not ZeroMQ's PGM come from {}", sample(strangers)),
            "Another program uses this group and port, or something damages packets. Choose another group.",
        ));
    }
}

/// It is a fault only if other messages came, and no source could be hiding the topic.
fn no_match(prefix: &[u8], listener: &Listener) -> Finding {
    let topics = listener.sources().flat_map(Source::topics).map(|topic| quote(topic.name));
    let (heard, problem) = (sample(topics), format!("no message started with {}", quote(prefix)));
    let excuse = if listener.sources().any(|source| source.on_demand) {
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
    Finding::warning("no-match", problem, excuse)
}
