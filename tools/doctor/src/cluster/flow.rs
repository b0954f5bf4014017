//! Checks that messages flow among the members, by asking each publisher for its status.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use fanwire_node::inner::{NodeStatus, Watcher};
use fanwire_node::{NodeId, NodeInfo};
use fanwire_socket::Error;

use crate::report::list_some;
use crate::{Finding, Report, quote};

/// How long the publishers have to answer.
const ANSWER_TIME: Duration = Duration::from_secs(1);
/// A publisher that has been blocked for this long is stalled, and not merely slowed down by a subscriber.
const STALLED: Duration = Duration::from_secs(1);

pub(super) fn examine(
    mut watcher: Watcher,
    members: &[NodeInfo],
    report: &mut Report<'_>,
) -> Result<(), Error> {
    let publishers = || members.iter().filter(|member| !member.published.is_empty());
    let mut answers = BTreeMap::new();
    let start = Instant::now();
    while publishers().any(|member| !answers.contains_key(&member.id))
        && let Some(slice) = report.next_wait(start, ANSWER_TIME)
    {
        watcher.ask()?;
        thread::sleep(slice);
        answers.extend(watcher.answers()?.nodes);
    }
    let name = |id: NodeId| {
        let member = members.iter().find(|member| member.id == id);
        member.map_or_else(|| format!("node {id}"), |member| quote(member.name.as_bytes()))
    };
    for (&publisher, status) in &answers {
        let findings = [stalled(publisher, status, name), unreached(publisher, status, name)];
        for finding in findings.into_iter().flatten() {
            report.add(finding);
        }
    }
    Ok(())
}

fn stalled(
    publisher: NodeId,
    status: &NodeStatus,
    name: impl Fn(NodeId) -> String,
) -> Option<Finding> {
    let time = Duration::from_millis(status.figures.blocked);
    if time < STALLED {
        return None;
    }
    let culprit = match status.laggards.first().filter(|(_, lag)| lag.behind > 0) {
        Some((node, lag)) => format!("{}, which is {} messages behind", name(*node), lag.behind),
        None => "a subscriber that is away or is a plain socket, or for a broker".into(),
    };
    Some(Finding::fault(
        "stalled",
        format!(
            "{} has been unable to publish for {} s, so all of its subscribers get nothing. It waits for {culprit}",
            name(publisher),
            time.as_secs()
        ),
        "See that the subscriber reads all of its receivers, or do not use the overflow policy `block` there.",
    ))
}

fn unreached(
    publisher: NodeId,
    status: &NodeStatus,
    name: impl Fn(NodeId) -> String,
) -> Option<Finding> {
    let unreached = status.laggards.iter().filter(|(_, lag)| lag.unreached_groups > 0);
    let names = list_some(unreached.map(|(node, _)| name(*node)));
    if names.is_empty() {
        return None;
    }
    Some(Finding::warning(
        "group-blocked",
        format!(
            "a multicast group of {} does not reach {names}. Its topics go there by TCP instead",
            name(publisher)
        ),
        "Run `fanwire doctor` on the group at both hosts, with --send at the publisher's. `fanwire topics` shows the group.",
    ))
}
