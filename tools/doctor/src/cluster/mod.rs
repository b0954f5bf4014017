//! Examines a cluster by joining it as a node that neither publishes nor subscribes.

mod brokers;
mod flow;
mod mesh;
mod ports;

use std::collections::BTreeSet;
use std::time::Duration;

use fanwire_node::inner::Watcher;
use fanwire_node::inspect::Plan;
use fanwire_node::{NodeInfo, NodeOptions};
use fanwire_socket::inner::inspect::mechanism;
use fanwire_socket::{Error, Options, Reason};

use crate::report::{counted, list_some};
use crate::stream::Client;
use crate::{DEFAULT_TIMEOUT, Finding, Report, quote};

/// Reports what a node with these options would find, and who publishes `topics`.
pub fn examine_cluster(
    options: &NodeOptions,
    topics: &[Vec<u8>],
    timeout: Option<Duration>,
    report: &mut Report<'_>,
) -> Result<(), Error> {
    let plan = Plan::of(options);
    let socket = match plan.key.map(|key| key.cluster_client()) {
        Some((own, server)) => Options::new().curve_key(&own).curve_server_key(server)?,
        None => Options::new(),
    };
    let client = Client {
        mechanism: mechanism(&socket),
        publishes: false,
        limit: timeout.unwrap_or(DEFAULT_TIMEOUT),
    };
    let node = if plan.uses_brokers {
        brokers::examine(options, client, report)?
    } else {
        mesh::examine(options, client, timeout, report)?
    };
    if let Some(node) = node {
        let members = node.peers()?;
        let names = list_some(members.iter().map(|member| quote(member.name.as_bytes())));
        let colon = if members.is_empty() { "" } else { ": " };
        report.fact("members", format!("{}{colon}{names}", counted(members.len(), "other node")));
        for prefix in topics {
            find_topic(prefix, &members, plan, report);
        }
        flow::examine(Watcher::through(node, options.clone())?, &members, report)?;
    }
    Ok(())
}

fn find_topic(prefix: &[u8], members: &[NodeInfo], plan: Plan<'_>, report: &mut Report<'_>) {
    let matches = |topic: &String| topic.as_bytes().starts_with(prefix);
    let all = BTreeSet::from_iter(members.iter().flat_map(|member| &member.published));
    let listed =
        |topics: Vec<&&String>| list_some(topics.into_iter().map(|topic| quote(topic.as_bytes())));
    let (found, others): (Vec<_>, _) = all.iter().partition(|topic| matches(topic));
    if !found.is_empty() {
        let publishers = members.iter().filter(|member| member.published.iter().any(matches));
        let publishers = list_some(publishers.map(|member| quote(member.name.as_bytes())));
        return report.fact("topic", format!("{}, published by {publishers}", listed(found)));
    }
    let others = if others.is_empty() { "none".into() } else { listed(others) };
    let problem =
        format!("no node publishes a topic that starts with {}; there are {others}", quote(prefix));
    report.add(if plan.uses_brokers {
        Finding::warning("no-match", problem, "Check its spelling. A plain socket's topics are not listed; the broker's endpoint, with --topic, looks for those.")
    } else {
        Finding::fault("no-match", problem, "Check its spelling, and that its publisher is among the members.")
    });
}

fn unavailable(what: &str, reason: &Reason) -> Finding {
    Finding::fault(
        "unavailable",
        format!("{what} cannot be used: {reason}"),
        "Check its name and its port, and that it runs. A node goes on without it, and keeps trying.",
    )
}
