//! `fanwire bench latency`. The `pub` end sends and times; the `sub` end answers each message.

use std::io::{self, Write};
use std::time::Duration;

use clap::Args;
use fanwire::{Endpoint, TopicFilter};
use fanwire_core::endpoint::Target;
use fanwire_workload::Samples;
use fanwire_workload::run::time_each;
use serde_json::json;

use super::echo::SocketPair;
use super::partner::{self, Partner, Rendezvous};
use super::setup::{Flags, Nodes, Role, Route, Setup, Sockets};
use super::stream::SILENCE;
use super::topics::{Exchange, ReceiveTopics, SendTopics};
use crate::cluster::needs_socket;
use crate::failure::{Failure, Outcome};
use crate::limits::spawn;
use crate::notices::join_quietly;
use crate::output;
use crate::stop::Stop;

const WARM_UP: Duration = Duration::from_millis(100);

#[derive(Debug, Args)]
#[command(after_help = "Examples:
  fanwire bench latency --endpoint tcp://127.0.0.1:5555 --size 64
  fanwire bench latency --endpoint ipc:///tmp/bench --spin --json
  fanwire bench latency --cluster trial --topics 2000
  fanwire bench latency --broker tcp://127.0.0.1:7500

Between two hosts, with the first at 10.0.0.1:
  fanwire bench latency --endpoint tcp://10.0.0.1:5555 --role pub
  fanwire bench latency --endpoint tcp://10.0.0.1:5555 --role sub")]
pub(crate) struct Latency {
    /// The way back, which the pub end binds too [default: the next port, or the path with .reply]
    #[arg(long, value_name = "EP")]
    reply_endpoint: Option<Endpoint>,
    #[command(flatten)]
    flags: Flags,
}

impl Latency {
    pub(super) fn run(self, stop: &'static Stop) -> Outcome {
        let setup = &self.flags.setup()?;
        match (&setup.route, setup.role) {
            (Route::Sockets(sockets), Some(Role::Sub)) => {
                let end = SocketPair::new(&sockets.options, stop)?;
                end.connect(&sockets.endpoint, &self.reply_endpoint(setup, sockets)?)?;
                partner::announce(setup.rendezvous.as_ref())?;
                answer_on_sockets(end, sockets, setup.start_timeout(), stop)
            }
            (Route::Sockets(sockets), _) => {
                report(setup, &self.time_sockets(setup, sockets, stop)?)
            }
            (Route::Nodes(nodes), role) => {
                needs_socket([("--reply-endpoint", self.reply_endpoint.is_some())])?;
                match role {
                    Some(Role::Sub) => answer_on_node(setup, nodes, stop),
                    _ => report(setup, &time_nodes(setup, nodes, stop)?),
                }
            }
        }
    }

    fn time_sockets(
        &self,
        setup: &Setup,
        sockets: &Sockets,
        stop: &'static Stop,
    ) -> Outcome<Samples> {
        let mut end = SocketPair::new(&sockets.options, stop)?;
        let (requests, replies) =
            end.bind(&sockets.endpoint, &self.reply_endpoint(setup, sockets)?)?;
        let _partner = match setup.role {
            Some(_) => {
                notice!("waiting for the other end on {requests} and {replies}");
                None
            }
            None if sockets.is_inproc() => {
                let other = SocketPair::new(&sockets.options, stop)?;
                other.connect(&requests, &replies)?;
                let sockets = sockets.clone();
                spawn(move || answer_on_sockets(other, &sockets, SILENCE, stop))?;
                None
            }
            None => Some(Partner::start(&Rendezvous::Sockets {
                endpoint: requests.to_string(),
                reply_endpoint: Some(replies.to_string()),
            })?),
        };
        if let Some(topics) = &sockets.topics {
            let (publisher, subscriber) = end.into_sockets();
            let exchange = Exchange::new(publisher, topics, subscriber, &topics.replies()?, stop);
            return time_topics(setup, exchange);
        }
        end.greet(setup.start_timeout())?;
        let mut ping = vec![0; setup.size];
        let mut number = 0;
        let samples = time_each(WARM_UP, setup.duration, || {
            number += 1;
            end.round_trip(&mut ping, number)
        })?;
        end.finish()?;
        Ok(samples)
    }

    fn reply_endpoint(&self, setup: &Setup, sockets: &Sockets) -> Outcome<Endpoint> {
        if let Some(Rendezvous::Sockets { reply_endpoint: Some(bound), .. }) = &setup.rendezvous {
            return Ok(bound.parse()?);
        }
        if let Some(given) = &self.reply_endpoint {
            return Ok(given.clone());
        }
        let requests = &sockets.endpoint;
        let next = |port: u16| {
            let problem = "no port follows 65535; give --reply-endpoint";
            port.checked_add(1).ok_or_else(|| Failure::Usage(problem.into()))
        };
        let replies = match requests.target().clone() {
            target if requests.is_wildcard() => target,
            Target::Tcp { host, .. } if setup.role.is_none() => Target::Tcp { host, port: 0 },
            Target::Tcp { host, port } => Target::Tcp { host, port: next(port)? },
            Target::Multicast(mut group) => {
                group.address.set_port(next(group.address.port())?);
                Target::Multicast(group)
            }
            _ => {
                let usage = |error| Failure::Usage(format!("{error}; give --reply-endpoint"));
                return format!("{requests}.reply").parse().map_err(usage);
            }
        };
        Ok(replies.into())
    }
}

fn time_nodes(setup: &Setup, nodes: &Nodes, stop: &'static Stop) -> Outcome<Samples> {
    let (pings, replies) = (&nodes.topics, &nodes.topics.replies()?);
    let node = join_quietly(nodes.options.clone())?;
    pings.register(&node)?;
    let receiver = node.receiver(TopicFilter::prefix(replies.prefix()))?;
    let partner = match setup.role {
        Some(_) => {
            notice!("waiting for the other end on {}", pings.prefix());
            None
        }
        None => Some(Partner::start(&Rendezvous::for_node(&node, pings.prefix())?)?),
    };
    let samples = time_topics(setup, Exchange::new(node, pings, receiver, replies, stop))?;
    if let Some(partner) = partner {
        partner.finish()?;
    }
    Ok(samples)
}

fn time_topics(
    setup: &Setup,
    mut exchange: Exchange<impl SendTopics, impl ReceiveTopics>,
) -> Outcome<Samples> {
    exchange.await_other_end(setup.start_timeout())?;
    let samples = time_each(WARM_UP, setup.duration, || exchange.round_trip())?;
    exchange.finish()?;
    Ok(samples)
}

fn answer_on_sockets(
    mut end: SocketPair,
    sockets: &Sockets,
    timeout: Duration,
    stop: &'static Stop,
) -> Outcome {
    let Some(pings) = &sockets.topics else { return end.echo(timeout) };
    let (publisher, subscriber) = end.into_sockets();
    Exchange::new(publisher, &pings.replies()?, subscriber, pings, stop).answer(timeout)
}

fn answer_on_node(setup: &Setup, nodes: &Nodes, stop: &'static Stop) -> Outcome {
    let (pings, replies) = (&nodes.topics, &nodes.topics.replies()?);
    let node = join_quietly(nodes.options.clone())?;
    replies.register(&node)?;
    let receiver = node.receiver(TopicFilter::prefix(pings.prefix()))?;
    partner::announce(setup.rendezvous.as_ref())?;
    Exchange::new(node, replies, receiver, pings, stop).answer(setup.start_timeout())
}

fn report(setup: &Setup, samples: &Samples) -> Outcome {
    let [p50, p99, p999] = [0.5, 0.99, 0.999].map(|quantile| samples.quantile(quantile));
    let (count, size) = (samples.count(), setup.size);
    let mut out = io::stdout();
    if setup.json {
        let result = json!({
            "p50_us": p50,
            "p99_us": p99,
            "p999_us": p999,
            "round_trips": count,
            "size": size,
            "topics": setup.topic_count(),
        });
        return Ok(output::write_json(&mut out, &result)?);
    }
    let messages = setup.describe_messages();
    Ok(writeln!(
        out,
        "{count} round trips of {messages}: p50 {p50:.1} µs, p99 {p99:.1} µs, p99.9 {p999:.1} µs"
    )?)
}
