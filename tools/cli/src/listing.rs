//! `fanwire peers` and `fanwire topics`. They join as a node that wants nothing, so no data moves for them.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use clap::Args;
use fanwire::{Node, NodeEvent, NodeId, NodeInfo, NodeMonitor, TopicFilter};
use serde_json::{Value, json};

use crate::cluster::Member;
use crate::failure::{Failure, Outcome};
use crate::output::{self, write_json};
use crate::stop::{SIGNAL_POLL_PERIOD, Stop};
use crate::{notices, units};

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
    /// Print each topic as a node starts or stops publishing it, until Ctrl-C or --timeout
    #[arg(long)]
    follow: bool,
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
    member: Member,
}

impl Peers {
    pub(crate) fn run(self, stop: &Stop) -> Outcome {
        if self.follow {
            return self.follow(stop);
        }
        let mut peers = self.survey.find_members(stop)?.peers()?;
        peers.sort_by(|a, b| a.name.cmp(&b.name));
        let row = |peer: &NodeInfo| {
            let workers = peer.workers.iter().map(|(group, filter)| format!("{filter} in {group}"));
            let served = peer.served.iter().map(|topic| format!("requests on {topic}"));
            let address = list(peer.addresses.first());
            [
                peer.name.clone(),
                peer.id.to_string(),
                address,
                list(&peer.published),
                list(
                    subscriptions_of(peer)
                        .map(|filter| filter.to_string())
                        .chain(workers)
                        .chain(served),
                ),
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
        self.survey.follow(&monitor, stop, |event| {
            let (word, node) = match event {
                NodeEvent::Joined { node, .. } => ("joined", node),
                NodeEvent::Left { node, .. } => ("left", node),
                _ => return None,
            };
            let mut object = describe(node);
            object["event"] = word.into();
            Some(object)
        })
    }
}

impl Topics {
    pub(crate) fn run(self, stop: &Stop) -> Outcome {
        if self.follow {
            return self.follow(stop);
        }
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

    fn follow(&self, stop: &Stop) -> Outcome {
        let node = notices::join_quietly(self.survey.member.options()?)?;
        self.survey.follow(&node.monitor_topics(TopicFilter::prefix(""))?, stop, |event| {
            let (word, topic, publisher) = match event {
                NodeEvent::TopicAdded { topic, publisher, .. } => ("added", topic, publisher),
                NodeEvent::TopicRemoved { topic, publisher, .. } => ("removed", topic, publisher),
                _ => return None,
            };
            Some(json!({ "topic": topic, "publisher": publisher.to_string(), "event": word }))
        })
    }
}

impl Survey {
    /// Prints each event for which there is an `object`, and logs the others.
    fn follow(
        &self,
        monitor: &NodeMonitor,
        stop: &Stop,
        object: impl Fn(&NodeEvent) -> Option<Value>,
    ) -> Outcome {
        let start = Instant::now();
        while self.timeout.is_none_or(|timeout| start.elapsed() < timeout) {
            stop.check()?;
            output::check_reader()?;
            let Ok(event) = monitor.recv_timeout(SIGNAL_POLL_PERIOD) else { continue };
            match object(&event) {
                Some(object) if self.json => write_json(&mut io::stdout(), &object)?,
                Some(_) => writeln!(io::stdout(), "{event}")?,
                None if matches!(event, NodeEvent::BrokerUp { .. }) => {}
                None => notice!("{event}"),
            }
        }
        Ok(())
    }

    fn join(&self) -> Outcome<(Node, NodeMonitor)> {
        let node = Node::with_options(self.member.options()?)?;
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
        if self.member.cluster.uses_brokers() && !has_broker {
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
        "patterns": node.patterns,
        "served": node.served,
        "workers": Value::from_iter(node.workers.iter().map(|(group, filter)| {
            json!({ "group": group, "filter": filter.to_string() })
        })),
    })
}

fn subscriptions_of(node: &NodeInfo) -> impl Iterator<Item = TopicFilter> {
    let exact = node.subscribed.iter().map(TopicFilter::from);
    let prefixes = node.prefixes.iter().map(TopicFilter::prefix);
    exact.chain(prefixes).chain(node.patterns.iter().map(TopicFilter::pattern))
}

/// Returns the filters of a node's subscriptions and of its workers.
pub(crate) fn filters_of(node: &NodeInfo) -> impl Iterator<Item = TopicFilter> {
    subscriptions_of(node).chain(node.workers.iter().map(|(_, filter)| filter.clone()))
}

fn list(items: impl IntoIterator<Item: ToString>) -> String {
    let texts: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if texts.is_empty() { "-".into() } else { texts.join(", ") }
}
