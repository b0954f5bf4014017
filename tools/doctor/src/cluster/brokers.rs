//! Whether a node's brokers answer, those in ZooKeeper too.

use std::thread;
use std::time::{Duration, Instant};

use fanwire_node::inspect::{Plan, without_cluster};
use fanwire_node::{Node, NodeEvent, NodeOptions};
use fanwire_socket::{Endpoint, Error, Reason};

use super::unavailable;
use crate::chart::sample;
use crate::stream::{self, Caller};
use crate::{Chart, Finding, quote};

/// The members are taken as all there after this long without news.
const QUIET: Duration = Duration::from_millis(400);

/// The doctor's node, if some broker has answered.
pub(super) fn examine(
    options: &NodeOptions,
    caller: Caller<'_>,
    chart: &mut Chart<'_>,
) -> Result<Option<Node>, Error> {
    let mut called = Plan::of(options).brokers.to_vec();
    let working = called.iter().filter(|endpoint| check(endpoint, caller, chart)).count();
    if working == 0 && !called.is_empty() {
        return Ok(None);
    }
    let (node, faults) = (Node::with_options(options.clone())?, chart.faults());
    let (monitor, start) = (node.monitor()?, Instant::now());
    chart.waiting("asking the brokers", caller.limit);
    let (mut enough, mut is_up, mut listed) = (caller.limit, false, Vec::new());
    while let Some(slice) = chart.slice(start, enough) {
        let Ok(event) = monitor.recv_timeout(slice) else { continue };
        is_up |= matches!(event, NodeEvent::BrokerUp { .. });
        if let NodeEvent::BrokerDown {
            endpoint,
            reason: reason @ Reason::OtherVersion { .. },
            ..
        } = &event
        {
            chart.add(Finding::of_refusal(&format!("the broker at {endpoint}"), reason));
        }
        match event {
            NodeEvent::BrokerUp { endpoint, .. } | NodeEvent::BrokerDown { endpoint, .. }
                if !called.contains(&endpoint) =>
            {
                called.push(endpoint.clone());
                listed.push(endpoint);
            }
            NodeEvent::Unavailable { what, reason, .. } => chart.add(unavailable(&what, &reason)),
            _ => {}
        }
        if is_up {
            enough = caller.limit.min(start.elapsed() + QUIET);
        }
    }
    for endpoint in &listed {
        check(endpoint, caller, chart);
    }
    if !is_up && chart.faults() == faults {
        chart.add(Finding::fault(
            "no-broker",
            format!("no broker has welcomed a node in {:?}", caller.limit),
            "See the brokers' logs, and check that ZooKeeper can be reached. If they are only busy, raise --timeout.",
        ));
    }
    if is_up && node.peers()?.is_empty() && !Plan::of(options).cluster.is_empty() {
        look_for_others(options, &node, chart)?;
    }
    Ok(is_up.then_some(node))
}

/// A node with no cluster's name meets those of every name.
fn look_for_others(options: &NodeOptions, ours: &Node, chart: &mut Chart<'_>) -> Result<(), Error> {
    let (node, start) = (Node::with_options(without_cluster(options))?, Instant::now());
    while let Some(slice) = chart.slice(start, 2 * QUIET) {
        thread::sleep(slice);
    }
    let (mut others, met) = (node.peers()?, ours.peers()?);
    others.retain(|other| other.id != ours.id() && met.iter().all(|met| met.id != other.id));
    if !others.is_empty() {
        let names = sample(others.iter().map(|other| quote(other.name.as_bytes())));
        chart.add(Finding::fault(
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
fn check(endpoint: &Endpoint, caller: Caller<'_>, chart: &mut Chart<'_>) -> bool {
    let is_broker = stream::meet(endpoint, caller, chart);
    if is_broker == Some(false) {
        chart.add(Finding::fault(
            "not-a-broker",
            format!("{endpoint} is a plain socket or a node of the mesh, and no broker"),
            "Check the port, or run `fanwire broker` there. A socket takes --connect, and a mesh --cluster with --seed.",
        ));
    }
    is_broker == Some(true)
}
