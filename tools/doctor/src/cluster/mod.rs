//! Examining a cluster, as a node of it that publishes nothing and wants nothing.

mod brokers;
mod flow;
mod mesh;
mod ports;

use std::collections::BTreeSet;
use std::time::Duration;

use fanwire_node::backstage::Watcher;
use fanwire_node::inspect::Plan;
use fanwire_node::{NodeInfo, NodeOptions};
use fanwire_socket::inner::inspect::mechanism;
use fanwire_socket::{Error, Options, Reason};

use crate::chart::{counted, sample};
use crate::stream::Caller;
use crate::{Chart, Finding, PATIENCE, quote};

/// Finds what a node with these options would find, and who publishes `topics`.
pub fn examine_cluster(
    options: &NodeOptions,
    topics: &[Vec<u8>],
    timeout: Option<Duration>,
    chart: &mut Chart<'_>,
) -> Result<(), Error> {
    let plan = Plan::of(options);
    let socket = match plan.key.map(|key| key.cluster_client()) {
        Some((own, server)) => Options::new().curve_key(&own).curve_server_key(server)?,
        None => Options::new(),
    };
    let caller = Caller {
        mechanism: mechanism(&socket),
        publishes: false,
        limit: timeout.unwrap_or(PATIENCE),
    };
    let node = match plan.uses_brokers {
        true => brokers::examine(options, caller, chart)?,
        false => mesh::examine(options, caller, timeout, chart)?,
    };
    if let Some(node) = node {
        let members = node.peers()?;
        let names = sample(members.iter().map(|member| quote(member.name.as_bytes())));
        let colon = if members.is_empty() { "" } else { ": " };
        chart.fact("members", format!("{}{colon}{names}", counted(members.len(), "other node")));
        topics.iter().for_each(|prefix| find_topic(prefix, &members, plan, chart));
        flow::examine(Watcher::through(node, options.clone())?, &members, chart)?;
    }
    Ok(())
}

fn find_topic(prefix: &[u8], members: &[NodeInfo], plan: Plan<'_>, chart: &mut Chart<'_>) {
    let matches = |topic: &String| topic.as_bytes().starts_with(prefix);
    let all = BTreeSet::from_iter(members.iter().flat_map(|member| &member.published));
    let listed =
        |topics: Vec<&&String>| sample(topics.into_iter().map(|topic| quote(topic.as_bytes())));
    let (found, others): (Vec<_>, _) = all.iter().partition(|topic| matches(topic));
    if !found.is_empty() {
        let publishers = members.iter().filter(|member| member.published.iter().any(matches));
        let publishers = sample(publishers.map(|member| quote(member.name.as_bytes())));
        return chart.fact("topic", format!("{}, published by {publishers}", listed(found)));
    }
    let others = if others.is_empty() { "none".into() } else { listed(others) };
    let problem =
        format!("no node publishes a topic that starts with {}; there are {others}", quote(prefix));
    chart.add(match plan.uses_brokers {
        true => Finding::warning("no-match", problem, "Check its spelling. A plain socket's topics are not listed; the broker's endpoint, with --topic, looks for those."),
        false => Finding::fault("no-match", problem, "Check its spelling, and that its publisher is among the members."),
    });
}

fn unavailable(what: &str, reason: &Reason) -> Finding {
    Finding::fault(
        "unavailable",
        format!("{what} cannot be used: {reason}"),
        "Check its name and its port, and that it runs. A node goes on without it, and keeps trying.",
    )
}
