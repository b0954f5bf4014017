//! `fanwire peers` and `fanwire topics`. They join as a node that wants nothing, so no data moves for them.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use clap::Args;
use fanwire::{Node, NodeEvent, NodeId, NodeInfo, NodeMonitor, TopicFilter};
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::config::Config;
use crate::failure::{Failure, Outcome};
use crate::flags::SurveyFlags;
use crate::output::{self, write_json};
use crate::stop::{SIGNAL_POLL_PERIOD, Stop};
use crate::units;

/// The list counts as complete after this long without a new member.
const QUIET_TIME: Duration = Duration::from_millis(400);
/// How long the first member is waited for.
const FIRST_MEMBER_TIMEOUT: Duration = Duration::from_secs(2);
/// The search ends after this long, even if members are still arriving.
const LONGEST_SEARCH: Duration = Duration::from_secs(10);

#[derive(Debug, Args)]
#[command(after_help = "Example:\n  fanwire peers --cluster fleet")]
pub(crate) struct Peers {
    /// Print each node as it joins or leaves, until Ctrl-C or --timeout
    #[arg(long)]
    follow: bool,
    #[command(flatten)]
    survey: Survey,
}

#[derive(Debug, Args)]
#[command(after_help = "Example:\n  fanwire topics --cluster fleet --seed 10.0.0.5:7400")]
pub(crate) struct Topics {
    #[command(flatten)]
    survey: Survey,
}

#[derive(Debug, Args)]
struct Survey {
    /// Look for this long [default: until no more nodes answer]
    #[arg(long, value_name = "D", value_parser = units::duration)]
    timeout: Option<Duration>,
    /// Print one object a line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    cluster: Cluster,
    #[command(flatten)]
    flags: SurveyFlags,
    #[command(flatten)]
    config: Config,
}

impl Peers {
    pub(crate) fn run(self, stop: &Stop) -> Outcome {
        if self.follow {
            return self.follow(stop);
        }
        let mut peers = self.survey.find_members(stop)?.peers()?;
        peers.sort_by(|a, b| a.name.cmp(&b.name));
        let row = |peer: &NodeInfo| {
            let exact = peer.subscribed.iter().map(TopicFilter::from);
            let address = list(peer.addresses.first());
            [
                peer.name.clone(),
                peer.id.to_string(),
                address,
                list(&peer.published),
                list(exact.chain(peer.prefixes.iter().map(TopicFilter::prefix))),
            ]
        };
        self.survey.print(
            &peers,
            describe,
            ["NAME", "ID", "ADDRESS", "PUBLISHES", "SUBSCRIBES"],
            row,
        )
    }

    fn follow(&self, stop: &Stop) -> Outcome {
        let (_node, monitor) = self.survey.join()?;
        let start = Instant::now();
        while self.survey.timeout.is_none_or(|timeout| start.elapsed() < timeout) {
            stop.check()?;
            output::check_reader()?;
            let Ok(event) = monitor.recv_timeout(SIGNAL_POLL_PERIOD) else { continue };
            let (word, node) = match &event {
                NodeEvent::Joined { node, .. } => ("joined", node),
                NodeEvent::Left { node, .. } => ("left", node),
                NodeEvent::BrokerUp { .. } => continue,
                _ => {
                    notice!("{event}");
                    continue;
                }
            };
            if self.survey.json {
                let mut object = describe(node);
                object["event"] = word.into();
                write_json(&mut io::stdout(), &object)?;
            } else {
                writeln!(io::stdout(), "{event}")?;
            }
        }
        Ok(())
    }
}

impl Topics {
    pub(crate) fn run(self, stop: &Stop) -> Outcome {
        let node = self.survey.find_members(stop)?;
        let topics = node.topics()?;
        let peers = node.peers()?;
        let name = |id: &NodeId| {
            peers
                .iter()
                .find(|peer| peer.id == *id)
                .map_or_else(|| id.to_string(), |peer| peer.name.clone())
        };
        let nodes = |ids: &[NodeId]| {
            Value::from_iter(ids.iter().map(|id| json!({ "id": id.to_string(), "name": name(id) })))
        };
        self.survey.print(
            &topics,
            |topic| {
                json!({
                    "topic": topic.name,
                    "publishers": nodes(&topic.publishers),
                    "subscribers": nodes(&topic.subscribers),
                    "keep_last": topic.keep_last,
                    "groups": topic.groups,
                })
            },
            ["TOPIC", "KEEP", "GROUP", "PUBLISHERS", "SUBSCRIBERS"],
            |topic| {
                let [publishers, subscribers] =
                    [&topic.publishers, &topic.subscribers].map(|ids| list(ids.iter().map(name)));
                [
                    topic.name.clone(),
                    topic.keep_last.to_string(),
                    list(&topic.groups),
                    publishers,
                    subscribers,
                ]
            },
        )
    }
}

impl Survey {
    fn join(&self) -> Outcome<(Node, NodeMonitor)> {
        let missing = || {
            Failure::Usage("name the cluster, with --cluster, --broker, --zookeeper, FANWIRE_CLUSTER or --config".into())
        };
        let node = Node::with_options(
            self.cluster.options(self.flags.path("key-file"))?.ok_or_else(missing)?,
        )?;
        let monitor = node.monitor()?;
        Ok((node, monitor))
    }

    /// Joins, and waits until the members are known.
    fn find_members(&self, stop: &Stop) -> Outcome<Node> {
        let (node, monitor) = self.join()?;
        let start = Instant::now();
        let mut search_time = FIRST_MEMBER_TIMEOUT;
        let mut has_broker = false;
        while let Some(left) = self.timeout.unwrap_or(search_time).checked_sub(start.elapsed()) {
            stop.check()?;
            match monitor.recv_timeout(left.min(SIGNAL_POLL_PERIOD)).ok() {
                Some(NodeEvent::Joined { .. }) => {
                    search_time = LONGEST_SEARCH.min(start.elapsed() + QUIET_TIME)
                }
                Some(NodeEvent::BrokerUp { .. }) => {
                    search_time = LONGEST_SEARCH.min(start.elapsed() + QUIET_TIME);
                    has_broker = true;
                }
                Some(NodeEvent::Left { .. }) | None => {}
                Some(event) => notice!("{event}"),
            }
        }
        if self.cluster.uses_brokers() && !has_broker {
            return Err(Failure::Runtime(
                "no broker answered; check its address and the key".into(),
            ));
        }
        if !has_broker && node.peers()?.is_empty() {
            notice!(
                "no node answered; check the cluster's name and key, and give --seed where beacons do not reach"
            );
        }
        Ok(node)
    }

    /// Prints a table, or objects. The names of nodes and topics have no control characters.
    fn print<T>(
        &self,
        items: &[T],
        object: impl Fn(&T) -> Value,
        heading: [&str; 5],
        row: impl Fn(&T) -> [String; 5],
    ) -> Outcome {
        let out = &mut io::stdout().lock();
        if self.json || items.is_empty() {
            return Ok(items.iter().try_for_each(|item| write_json(out, &object(item)))?);
        }
        Ok(output::write_table(out, heading, items.iter().map(row))?)
    }
}

fn describe(node: &NodeInfo) -> Value {
    json!({
        "id": node.id.to_string(),
        "name": node.name,
        "addresses": Value::from_iter(node.addresses.iter().map(ToString::to_string)),
        "published": node.published,
        "subscribed": node.subscribed,
        "prefixes": node.prefixes,
    })
}

fn list(items: impl IntoIterator<Item: ToString>) -> String {
    let texts: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if texts.is_empty() { "-".into() } else { texts.join(", ") }
}
