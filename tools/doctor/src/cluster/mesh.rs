//! Whom a node finds by beacons and seeds, and whom it hears but cannot join.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use fanwire_node::inspect::{BEACONS, BeaconListener, Kinship, Plan, is_packet_path};
use fanwire_node::{Node, NodeEvent, NodeId, NodeOptions};
use fanwire_socket::{Error, Reason};

use super::{ports, unavailable};
use crate::chart::{counted, sample};
use crate::stream::Caller;
use crate::{Chart, Finding, PATIENCE, quote};

/// How long a node whose beacon has come has to answer: time for five greetings.
const ANSWER_TIME: Duration = Duration::from_millis(1500);
/// Another cluster does not answer us. Its own beacons come at random, about one a second.
const LONELY_PATIENCE: Duration = Duration::from_secs(7);
const MAX_NODES: usize = 8192;

#[derive(Debug, Default)]
struct Survey {
    /// The nodes of our cluster whose beacons came, from where and first when.
    beaconing: BTreeMap<NodeId, (SocketAddr, Instant)>,
    /// Those that have been members at any time.
    joined: BTreeSet<NodeId>,
    foreign: BTreeMap<NodeId, SocketAddr>,
    refused: BTreeMap<SocketAddr, Reason>,
}

/// The doctor's node, if it has met any member.
pub(super) fn examine(
    options: &NodeOptions,
    caller: Caller<'_>,
    timeout: Option<Duration>,
    chart: &mut Chart<'_>,
) -> Result<Option<Node>, Error> {
    let plan = Plan::of(options);
    // If the beacons' port cannot be had, the node says so.
    let beacons = plan.beacons.then(|| BeaconListener::open(plan).ok()).flatten();
    let node = visit(options, chart)?;
    let with = if plan.key.is_some() { "with" } else { "without" };
    chart.fact("cluster", format!("{}, {with} a key", quote(plan.cluster.as_bytes())));
    let faults = chart.faults();
    let survey = Survey::take(&node, beacons.as_ref(), timeout, chart)?;
    survey.judge(chart);
    if !survey.joined.is_empty() {
        if chart.faults() == faults {
            // The others may all be on this side of a router. A seed that answers by TCP is taken for one of them.
            let findings = plan.seeds.iter().map(|seed| ports::diagnose_seed(seed, caller));
            findings
                .filter(|finding| finding.code != "wrong-name")
                .for_each(|finding| chart.add(finding.fault_if(false)));
        }
        ports::check_members(&node, caller, chart)?;
        return Ok(Some(node));
    }
    if chart.faults() == faults {
        plan.seeds.iter().for_each(|seed| chart.add(ports::diagnose_seed(seed, caller)));
        if plan.seeds.is_empty() {
            chart.add(survey.loneliness(plan));
        }
    }
    Ok(None)
}

/// Where the settings are those of a node that is running, that has the port, and will do as a seed.
fn visit(options: &NodeOptions, chart: &mut Chart<'_>) -> Result<Node, Error> {
    let listen = Plan::of(options).listen;
    match (Node::with_options(options.clone()), listen.rsplit_once(':')) {
        (Err(Error::Unavailable { cause, .. }), Some((host, port)))
            if cause.kind() == io::ErrorKind::AddrInUse =>
        {
            chart.fact(
                "port",
                format!(
                    "{listen} is in use, so the doctor takes another, and asks there as at a seed"
                ),
            );
            let local = if ["0.0.0.0", "*", "[::]"].contains(&host) { "127.0.0.1" } else { host };
            Node::with_options(
                options.clone().listen(format!("{host}:0"))?.seed(format!("{local}:{port}"))?,
            )
        }
        (node, _) => node,
    }
}

impl Survey {
    fn take(
        node: &Node,
        beacons: Option<&BeaconListener>,
        timeout: Option<Duration>,
        chart: &mut Chart<'_>,
    ) -> Result<Self, Error> {
        let (mut survey, monitor, start) = (Self::default(), node.monitor()?, Instant::now());
        chart.waiting("looking for nodes", timeout.unwrap_or(LONELY_PATIENCE));
        loop {
            let limit =
                timeout.unwrap_or(if survey.is_empty() { LONELY_PATIENCE } else { PATIENCE });
            let extra = survey.strangers().next().map_or(Duration::ZERO, |_| ANSWER_TIME);
            let Some(slice) = chart.slice(start, limit.saturating_add(extra)) else {
                return Ok(survey);
            };
            let rest = std::iter::from_fn(|| monitor.try_recv()).take(MAX_NODES);
            monitor
                .recv_timeout(slice)
                .into_iter()
                .chain(rest)
                .for_each(|event| survey.on_event(event, chart));
            let heard = beacons.into_iter().flat_map(|beacons| beacons.take(MAX_NODES));
            for (sender, from, kinship) in heard.filter(|(sender, ..)| *sender != node.id()) {
                survey.on_beacon(sender, from, kinship);
            }
        }
    }

    fn on_event(&mut self, event: NodeEvent, chart: &mut Chart<'_>) {
        match event {
            NodeEvent::Joined { node, .. } => _ = self.joined.insert(node.id),
            NodeEvent::Refused { address, reason, .. } => {
                self.refused.insert(address, reason);
            }
            // If this keeps the nodes apart, a later finding says so and has the remedy.
            NodeEvent::Unavailable { ref what, .. } if is_packet_path(what) => {
                chart.fact("discovery", event.to_string())
            }
            NodeEvent::Unavailable { what, reason, .. } => chart.add(unavailable(&what, &reason)),
            _ => {}
        }
    }

    /// The doctor's own node hears of other keys and versions too, by beacons or not.
    fn on_beacon(&mut self, sender: NodeId, from: SocketAddr, kinship: Kinship) {
        match kinship {
            _ if self.beaconing.len() + self.foreign.len() >= MAX_NODES => {}
            Kinship::Same => _ = self.beaconing.entry(sender).or_insert((from, Instant::now())),
            Kinship::Foreign => _ = self.foreign.entry(sender).or_insert(from),
            Kinship::Refused(_) | Kinship::OtherVersion(_) => {}
        }
    }

    fn is_empty(&self) -> bool {
        self.joined.is_empty()
            && self.beaconing.is_empty()
            && self.foreign.is_empty()
            && self.refused.is_empty()
    }

    fn strangers(&self) -> impl Iterator<Item = &(SocketAddr, Instant)> {
        self.beaconing
            .iter()
            .filter(|(node, _)| !self.joined.contains(node))
            .map(|(_, heard)| heard)
    }

    fn judge(&self, chart: &mut Chart<'_>) {
        if !self.beaconing.is_empty() || !self.foreign.is_empty() {
            let (ours, others) = (counted(self.beaconing.len(), "node"), self.foreign.len());
            chart.fact("beacons", format!("from {ours} of this cluster, and {others} of others"));
        }
        // A node of this host is heard by loopback too.
        let is_repeat = |one: &SocketAddr| {
            let is_same =
                |other: &SocketAddr| other.port() == one.port() && !other.ip().is_loopback();
            one.ip().is_loopback() && self.refused.keys().any(is_same)
        };
        for (address, reason) in self.refused.iter().filter(|(address, _)| !is_repeat(address)) {
            chart.add(Finding::of_refusal(&format!("the node at {address}"), reason));
        }
        for (address, _) in self.strangers().filter(|(_, since)| since.elapsed() >= ANSWER_TIME) {
            chart.add(Finding::fault(
                "discovery-blocked",
                format!("the node at {address} sends beacons of this cluster, but does not answer"),
                "Give each node a fixed --listen port, and allow UDP and TCP to it at both hosts.",
            ));
        }
    }

    fn loneliness(&self, plan: Plan<'_>) -> Finding {
        if !self.foreign.is_empty() {
            return Finding::fault(
                "wrong-name",
                format!(
                    "no node of {} was heard, but nodes of another cluster were, at {}",
                    quote(plan.cluster.as_bytes()),
                    sample(self.foreign.values())
                ),
                "Compare --cluster with theirs, letter for letter. A beacon shows only a hash of the name.",
            );
        }
        let problem = match plan.beacons {
            true => {
                "no beacon of any cluster came: no node runs on this host's subnets, or multicast is blocked"
            }
            false => "beacons are off, there is no seed, and no node has called",
        };
        Finding::fault(
            "no-beacons",
            problem,
            format!(
                "Allow UDP to {BEACONS}. Across routers, VPNs and clouds, give some node a fixed --listen port and the others that as --seed. A --timeout under {LONELY_PATIENCE:?} can miss the beacons of another name or key."
            ),
        )
    }
}
