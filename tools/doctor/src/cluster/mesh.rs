//! Checks which nodes are found by beacons and seeds, and which are heard but cannot be joined.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use fanwire_core::endpoint::parse_host_and_port;
use fanwire_node::inspect::{BEACONS, BeaconListener, Plan, Relation};
use fanwire_node::{Node, NodeEvent, NodeId, NodeOptions};
use fanwire_socket::{Error, Reason};

use super::{ports, unavailable};
use crate::report::{counted, list_some};
use crate::stream::Client;
use crate::{DEFAULT_TIMEOUT, Finding, Report, Severity, quote};

/// How long a node has to answer after its beacon has come. Our node sends it about five hellos in that time.
const ANSWER_TIME: Duration = Duration::from_millis(1500);
/// How long to listen while no node has been heard. A node of another cluster does not answer ours, so the
/// doctor must wait for its beacons, which come at random about once a second.
const SILENT_TIMEOUT: Duration = Duration::from_secs(7);
const MAX_NODES: usize = 8192;

/// What the doctor's node has heard of other nodes.
#[derive(Debug, Default)]
struct Survey {
    /// The nodes of our cluster whose beacons came, each with its address and the time of its first beacon.
    beaconing: BTreeMap<NodeId, (SocketAddr, Instant)>,
    /// The nodes that have been members at any time.
    joined: BTreeSet<NodeId>,
    /// The nodes of other clusters whose beacons came.
    foreign: BTreeMap<NodeId, SocketAddr>,
    /// The addresses whose packets our node has refused, each with the reason.
    refused: BTreeMap<SocketAddr, Reason>,
}

/// Joins the mesh with a node of the doctor's own, and reports which nodes it hears and what keeps them apart. Returns
/// that node for further checks, unless it has met no member.
pub(super) fn examine(
    options: &NodeOptions,
    client: Client<'_>,
    timeout: Option<Duration>,
    report: &mut Report<'_>,
) -> Result<Option<Node>, Error> {
    let plan = Plan::of(options);
    // If the beacons' port cannot be opened, the node reports that as an event.
    let beacons = plan.beacons.then(|| BeaconListener::open(plan).ok()).flatten();
    let node = start_node(options, report)?;
    let with = if plan.key.is_some() { "with" } else { "without" };
    report.fact("cluster", format!("{}, {with} a key", quote(plan.cluster.as_bytes())));
    let faults = report.faults();
    let survey = Survey::take(&node, beacons.as_ref(), timeout, report)?;
    survey.judge(report);
    if !survey.joined.is_empty() {
        if report.faults() == faults {
            // The members may all be on this side of a router, so the seeds are checked too. `diagnose_seed` assumes
            // that a seed is silent on UDP, and so says `wrong-name` of any node that answers by TCP. Here such a seed
            // is probably one of the members, so that finding is left out.
            for seed in plan.seeds {
                let finding = ports::diagnose_seed(seed, client);
                if finding.code != "wrong-name" {
                    report.add(Finding { severity: Severity::Warning, ..finding });
                }
            }
        }
        ports::check_members(&node, client, report)?;
        return Ok(Some(node));
    }
    if report.faults() == faults {
        for seed in plan.seeds {
            report.add(ports::diagnose_seed(seed, client));
        }
        if plan.seeds.is_empty() {
            report.add(survey.explain_no_members(plan));
        }
    }
    Ok(None)
}

/// Starts the doctor's node. If its port is in use, the settings are probably those of a running node.
/// The doctor then takes another port, and uses that node as a seed.
fn start_node(options: &NodeOptions, report: &mut Report<'_>) -> Result<Node, Error> {
    let listen = Plan::of(options).listen;
    match (Node::with_options(options.clone()), parse_host_and_port(listen)) {
        (Err(Error::Unavailable { cause, .. }), Ok((host, port)))
            if cause.kind() == io::ErrorKind::AddrInUse =>
        {
            report.fact(
                "port",
                format!(
                    "{listen} is in use, so the doctor takes another, and asks there as at a seed"
                ),
            );
            let local = if host.is_unspecified() { "127.0.0.1".into() } else { host.to_string() };
            Node::with_options(
                options.clone().listen(format!("{host}:0"))?.seed(format!("{local}:{port}"))?,
            )
        }
        (node, _) => node,
    }
}

impl Survey {
    /// Listens to the node's events and to beacons until the time is up, and returns what has been heard.
    fn take(
        node: &Node,
        beacons: Option<&BeaconListener>,
        timeout: Option<Duration>,
        report: &mut Report<'_>,
    ) -> Result<Self, Error> {
        let mut survey = Self::default();
        let monitor = node.monitor()?;
        let start = Instant::now();
        report.waiting("looking for nodes", timeout.unwrap_or(SILENT_TIMEOUT));
        loop {
            let limit =
                timeout.unwrap_or(if survey.is_empty() { SILENT_TIMEOUT } else { DEFAULT_TIMEOUT });
            let extra =
                if survey.unjoined().next().is_some() { ANSWER_TIME } else { Duration::ZERO };
            let Some(slice) = report.next_wait(start, limit.saturating_add(extra)) else {
                return Ok(survey);
            };
            let rest = std::iter::from_fn(|| monitor.try_recv()).take(MAX_NODES);
            for event in monitor.recv_timeout(slice).into_iter().chain(rest) {
                survey.on_event(event, report);
            }
            let heard = beacons.into_iter().flat_map(|beacons| beacons.take(MAX_NODES));
            for (sender, from, relation) in heard.filter(|(sender, ..)| *sender != node.id()) {
                survey.on_beacon(sender, from, relation);
            }
        }
    }

    fn on_event(&mut self, event: NodeEvent, report: &mut Report<'_>) {
        match event {
            NodeEvent::Joined { node, .. } => {
                self.joined.insert(node.id);
            }
            NodeEvent::Refused { address, reason, .. } => {
                self.refused.insert(address, reason);
            }
            // One failed interface or socket is no fault by itself. If it keeps the nodes apart, a later finding says
            // so and has the remedy.
            NodeEvent::Unavailable { is_one_path: true, .. } => {
                report.fact("discovery", event.to_string())
            }
            NodeEvent::Unavailable { what, reason, .. } => report.add(unavailable(&what, &reason)),
            _ => {}
        }
    }

    /// Notes who has sent a beacon. Beacons of other keys and versions are ignored, because the doctor's node reports
    /// those as events.
    fn on_beacon(&mut self, sender: NodeId, from: SocketAddr, relation: Relation) {
        match relation {
            _ if self.beaconing.len() + self.foreign.len() >= MAX_NODES => {}
            Relation::Same => {
                self.beaconing.entry(sender).or_insert((from, Instant::now()));
            }
            Relation::Foreign => {
                self.foreign.entry(sender).or_insert(from);
            }
            Relation::Refused(_) | Relation::OtherVersion(_) => {}
        }
    }

    fn is_empty(&self) -> bool {
        self.joined.is_empty()
            && self.beaconing.is_empty()
            && self.foreign.is_empty()
            && self.refused.is_empty()
    }

    /// The nodes of our cluster whose beacons came, but which have not joined.
    fn unjoined(&self) -> impl Iterator<Item = &(SocketAddr, Instant)> {
        self.beaconing
            .iter()
            .filter(|(node, _)| !self.joined.contains(node))
            .map(|(_, heard)| heard)
    }

    /// Reports the beacons, the nodes that were refused, and the nodes that send beacons but do not answer.
    fn judge(&self, report: &mut Report<'_>) {
        if !self.beaconing.is_empty() || !self.foreign.is_empty() {
            let (ours, others) = (counted(self.beaconing.len(), "node"), self.foreign.len());
            report.fact("beacons", format!("from {ours} of this cluster, and {others} of others"));
        }
        // A node on this host is heard twice, the second time by loopback.
        let is_repeat = |one: &SocketAddr| {
            let is_same =
                |other: &SocketAddr| other.port() == one.port() && !other.ip().is_loopback();
            one.ip().is_loopback() && self.refused.keys().any(is_same)
        };
        for (address, reason) in self.refused.iter().filter(|(address, _)| !is_repeat(address)) {
            report.add(Finding::of_refusal(&format!("the node at {address}"), reason));
        }
        for (address, _) in self.unjoined().filter(|(_, since)| since.elapsed() >= ANSWER_TIME) {
            report.add(Finding::fault(
                "discovery-blocked",
                format!("the node at {address} sends beacons of this cluster, but does not answer"),
                "Give each node a fixed --listen port, and allow UDP and TCP to it at both hosts.",
            ));
        }
    }

    fn explain_no_members(&self, plan: Plan<'_>) -> Finding {
        if !self.foreign.is_empty() {
            return Finding::fault(
                "wrong-name",
                format!(
                    "no node of {} was heard, but nodes of another cluster were, at {}",
                    quote(plan.cluster.as_bytes()),
                    list_some(self.foreign.values())
                ),
                "Compare --cluster with theirs, letter for letter. A beacon shows only a hash of the name.",
            );
        }
        let problem = if plan.beacons {
            "no beacon of any cluster came: no node runs on this host's subnets, or multicast is blocked"
        } else {
            "beacons are off, there is no seed, and no node has called"
        };
        Finding::fault(
            "no-beacons",
            problem,
            format!(
                "Allow UDP to {BEACONS}. Across routers, VPNs and clouds, give some node a fixed --listen port and the others that as --seed. A --timeout under {SILENT_TIMEOUT:?} can miss the beacons of another name or key."
            ),
        )
    }
}
