//! `fanwire bench throughput`.

use std::io::{self, Write};
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use clap::Args;
use fanwire::{Publisher, Subscriber, TopicFilter};
use serde_json::json;

use super::partner::{self, Partner, Rendezvous};
use super::setup::{Flags, Nodes, Role, Route, Setup, Sockets};
use super::stream::{self, Tally};
use super::topics::{self, SendTopics};
use crate::failure::{Failure, Outcome};
use crate::limits::spawn;
use crate::notices::join_quietly;
use crate::stop::Stop;
use crate::{output, publishing};

/// A call that waits for one subscriber's result.
type Pending = Box<dyn FnOnce() -> Outcome<Tally> + Send>;

#[derive(Debug, Args)]
#[command(after_help = "Examples:
  fanwire bench throughput --endpoint tcp://127.0.0.1:5555 --size 64
  fanwire bench throughput --endpoint 'epgm://lo;239.192.1.1:5555' --subscribers 4 --json
  fanwire bench throughput --cluster trial --topics 2000 --subscribers 4
  fanwire bench throughput --broker tcp://127.0.0.1:7500 --topics 2000

Between two hosts, with the first at 10.0.0.1:
  fanwire bench throughput --endpoint tcp://10.0.0.1:5555 --role pub
  fanwire bench throughput --endpoint tcp://10.0.0.1:5555 --role sub")]
pub(crate) struct Throughput {
    /// How many subscribers to start, or with --role pub to wait for
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=1000))]
    subscribers: u16,
    #[command(flatten)]
    flags: Flags,
}

impl Throughput {
    pub(super) fn run(self, stop: &'static Stop) -> Outcome {
        let setup = &self.flags.setup()?;
        if setup.role == Some(Role::Sub) {
            return self.report(setup, "received", &[self.receive(setup, stop)?]);
        }
        let (sent, pending) = match &setup.route {
            Route::Sockets(sockets) => self.send_on_socket(setup, sockets, stop)?,
            Route::Nodes(nodes) => self.send_on_node(setup, nodes, stop)?,
        };
        if setup.role.is_some() {
            return self.report(setup, "sent", &[sent]);
        }
        let received = pending.into_iter().map(|result| result()).collect::<Outcome<Vec<_>>>()?;
        self.report(setup, "received", &received)
    }

    fn receive(&self, setup: &Setup, stop: &'static Stop) -> Outcome<Tally> {
        if self.subscribers > 1 && setup.rendezvous.is_none() {
            return Err(Failure::Usage(
                "--role sub is one subscriber; give --subscribers to the publisher".into(),
            ));
        }
        let consume = match &setup.route {
            Route::Sockets(sockets) => subscribe_socket(setup, sockets, stop)?,
            Route::Nodes(nodes) => subscribe_node(nodes, setup.start_timeout(), stop)?,
        };
        partner::announce(setup.rendezvous.as_ref())?;
        consume()
    }

    /// Returns what was sent, and the subscribers that this process has started.
    fn send_on_socket(
        &self,
        setup: &Setup,
        sockets: &Sockets,
        stop: &'static Stop,
    ) -> Outcome<(Tally, Vec<Pending>)> {
        let mut publisher = Publisher::with_options(sockets.options.clone().linger(None))?;
        let endpoint = publisher.bind(&sockets.endpoint)?;
        let rendezvous =
            Rendezvous::Sockets { endpoint: endpoint.to_string(), reply_endpoint: None };
        let pending = self.start_subscribers(setup, endpoint.as_ref(), || {
            if sockets.is_inproc() {
                in_thread(subscribe_socket(setup, sockets, stop)?)
            } else {
                in_process(&rendezvous)
            }
        })?;
        publisher.await_subscribers("", self.subscribers.into(), setup.start_timeout(), stop)?;
        let start = Instant::now();
        let messages = match &sockets.topics {
            Some(topics) => topics::produce(&mut publisher, topics, setup.duration, stop)?,
            None => stream::produce(&mut publisher, setup.size, setup.duration, stop)?,
        };
        let seconds = start.elapsed().as_secs_f64();
        let lost = publishing::close(publisher, stop)?.stats.lost;
        Ok((Tally { messages, lost, seconds }, pending))
    }

    /// Like [`Self::send_on_socket`], in the mesh or through brokers.
    fn send_on_node(
        &self,
        setup: &Setup,
        Nodes { options, topics }: &Nodes,
        stop: &Stop,
    ) -> Outcome<(Tally, Vec<Pending>)> {
        let mut node = join_quietly(options.clone())?;
        topics.register(&node)?;
        let rendezvous = Rendezvous::for_node(&node, topics.prefix())?;
        let pending = self.start_subscribers(setup, topics.prefix(), || in_process(&rendezvous))?;
        topics.await_subscribers(
            &mut node,
            self.subscribers.into(),
            setup.start_timeout(),
            stop,
        )?;
        let start = Instant::now();
        let messages = topics::produce(&mut node, topics, setup.duration, stop)?;
        let seconds = start.elapsed().as_secs_f64();
        let stats = node.close()?;
        Ok((Tally { messages, lost: stats.overrun + stats.stranded, seconds }, pending))
    }

    /// Starts each subscriber. With `--role` a person starts them, so it only says at which `place` it waits.
    fn start_subscribers(
        &self,
        setup: &Setup,
        place: &str,
        start: impl Fn() -> Outcome<Pending>,
    ) -> Outcome<Vec<Pending>> {
        if setup.role.is_some() {
            notice!("waiting for {} subscribers on {place}", self.subscribers);
            return Ok(Vec::new());
        }
        (0..self.subscribers).map(|_| start()).collect()
    }

    fn report(&self, setup: &Setup, measured: &str, tallies: &[Tally]) -> Outcome {
        let slowest = tallies
            .iter()
            .copied()
            .min_by(|a, b| a.rate().total_cmp(&b.rate()))
            .unwrap_or_default();
        let (size, lost) = (setup.size, tallies.iter().map(|tally| tally.lost).sum::<u64>());
        let gigabits = slowest.rate() * size as f64 * 8e-9;
        let mut out = io::stdout();
        if !setup.json {
            let (rate, messages) = (slowest.rate().round(), setup.describe_messages());
            return Ok(writeln!(
                out,
                "{rate} messages/s of {messages} {measured} ({gigabits:.2} Gbit/s), {lost} lost"
            )?);
        }
        let result = json!({
            "messages_per_second": slowest.rate(),
            "lost": lost,
            "gigabits_per_second": gigabits,
            "messages": slowest.messages,
            "seconds": slowest.seconds,
            "size": size,
            "topics": setup.topic_count(),
            "subscribers": self.subscribers,
            "measured": measured,
        });
        Ok(output::write_json(&mut out, &result)?)
    }
}

/// Subscribes now, and returns the call that receives the whole stream.
fn subscribe_socket(setup: &Setup, sockets: &Sockets, stop: &'static Stop) -> Outcome<Pending> {
    let mut subscriber = Subscriber::with_options(sockets.options.clone())?;
    subscriber.subscribe("")?;
    subscriber.connect(&sockets.endpoint)?;
    let (topics, size, timeout) = (sockets.topics.clone(), setup.size, setup.start_timeout());
    Ok(Box::new(move || match &topics {
        Some(topics) => topics::consume(&mut subscriber, topics, timeout, stop),
        None => stream::consume(&mut subscriber, size, timeout, &AtomicU64::new(0), stop),
    }))
}

/// Like [`subscribe_socket`], for a node.
fn subscribe_node(nodes: &Nodes, timeout: Duration, stop: &'static Stop) -> Outcome<Pending> {
    let (node, topics) = (join_quietly(nodes.options.clone())?, nodes.topics.clone());
    let mut receiver = node.receiver(TopicFilter::prefix(topics.prefix()))?;
    Ok(Box::new(move || {
        let tally = topics::consume(&mut receiver, &topics, timeout, stop)?;
        node.close()?;
        Ok(tally)
    }))
}

fn in_thread(consume: Pending) -> Outcome<Pending> {
    let thread = spawn(consume)?;
    Ok(Box::new(move || thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))))
}

fn in_process(rendezvous: &Rendezvous) -> Outcome<Pending> {
    let partner = Partner::start(rendezvous)?;
    Ok(Box::new(move || partner.result()))
}
