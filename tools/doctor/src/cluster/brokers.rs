//! Checks that a node's brokers answer, including those that ZooKeeper lists.

use std::thread;
use std::time::{Duration, Instant};

use fanwire_node::inspect::{Plan, without_cluster};
use fanwire_node::{Node, NodeEvent, NodeOptions};
use fanwire_socket::{Endpoint, Error, Reason};

use super::unavailable;
use crate::report::list_some;
use crate::stream::{self, Client, PeerKind};
use crate::{Finding, Report, quote};

/// The list of members counts as complete after this long without an event.
const QUIET: Duration = Duration::from_millis(400);

/// Returns the doctor's own node, if a broker has accepted it.
pub(super) fn examine(
    options: &NodeOptions,
    client: Client<'_>,
    report: &mut Report<'_>,
) -> Result<Option<Node>, Error> {
    let mut known = Plan::of(options).brokers.to_vec();
    let working = known.iter().filter(|endpoint| check(endpoint, client, report)).count();
    if working == 0 && !known.is_empty() {
        return Ok(None);
    }
    let node = Node::with_options(options.clone())?;
    let faults_before = report.faults();
    let monitor = node.monitor()?;
    let start = Instant::now();
    report.waiting("asking the brokers", client.limit);
    let mut limit = client.limit;
    let mut is_up = false;
    let mut from_zookeeper = Vec::new();
    while let Some(slice) = report.next_wait(start, limit) {
        let Ok(event) = monitor.recv_timeout(slice) else { continue };
        is_up |= matches!(event, NodeEvent::BrokerUp { .. });
        if let NodeEvent::BrokerDown {
            endpoint,
            reason: reason @ Reason::OtherVersion { .. },
            ..
        } = &event
        {
            report.add(Finding::of_refusal(&format!("the broker at {endpoint}"), reason));
        }
        match event {
            NodeEvent::BrokerUp { endpoint, .. } | NodeEvent::BrokerDown { endpoint, .. }
                if !known.contains(&endpoint) =>
            {
                known.push(endpoint.clone());
                from_zookeeper.push(endpoint);
            }
            NodeEvent::Unavailable { what, reason, .. } => report.add(unavailable(&what, &reason)),
            _ => {}
        }
        if is_up {
            limit = client.limit.min(start.elapsed() + QUIET);
        }
    }
    for endpoint in &from_zookeeper {
        check(endpoint, client, report);
    }
    if !is_up && report.faults() == faults_before {
        report.add(Finding::fault(
            "no-broker",
            format!("no broker has welcomed a node in {:?}", client.limit),
            "See the brokers' logs, and check that ZooKeeper can be reached. If they are only busy, raise --timeout.",
        ));
    }
    if is_up && node.peers()?.is_empty() && !Plan::of(options).cluster.is_empty() {
        look_for_others(options, &node, report)?;
    }
    Ok(is_up.then_some(node))
}

/// Looks for nodes of other clusters at the brokers. It uses a node with no cluster name, which meets them all.
fn look_for_others(
    options: &NodeOptions,
    ours: &Node,
    report: &mut Report<'_>,
) -> Result<(), Error> {
    let node = Node::with_options(without_cluster(options))?;
    let start = Instant::now();
    while let Some(slice) = report.next_wait(start, 2 * QUIET) {
        thread::sleep(slice);
    }
    let mut others = node.peers()?;
    let members = ours.peers()?;
    others.retain(|other| {
        other.id != ours.id() && members.iter().all(|member| member.id != other.id)
    });
    if !others.is_empty() {
        let names = list_some(others.iter().map(|other| quote(other.name.as_bytes())));
        report.add(Finding::fault(
            "wrong-name",
            format!(
                "the brokers have no node of {}, but some of another cluster: {names}",
                quote(Plan::of(options).cluster.as_bytes())
            ),
            "Compare --cluster with theirs, letter for letter.",
        ));
    }
    Ok(())
}

/// Returns whether a broker is there.
fn check(endpoint: &Endpoint, client: Client<'_>, report: &mut Report<'_>) -> bool {
    let kind = stream::identify(endpoint, client, report);
    if kind == PeerKind::Socket {
        report.add(Finding::fault(
            "not-a-broker",
            format!("{endpoint} is a plain socket or a node of the mesh, and no broker"),
            "Check the port, or run `fanwire broker` there. A socket takes --connect, and a mesh --cluster with --seed.",
        ));
    }
    kind == PeerKind::Broker
}
