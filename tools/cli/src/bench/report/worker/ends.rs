//! The two ends of each route: plain sockets, or nodes where there is a broker.
//!
//! All have the default options, except that they block instead of dropping.

use fanwire::{
    Delivery, Endpoint, Error, Node, NodeOptions, Options, Overflow, Publisher, Received, Receiver,
    Subscriber,
};

use crate::bench::report::plan::Route;
use crate::bench::report::protocol::Job;
use crate::bench::stream::SILENCE;
use crate::failure::{Failure, Outcome};

pub(super) const ANY_PORT: &str = "tcp://127.0.0.1:*";

/// A publisher's last value. Both markers are shorter than any numbered message.
pub(super) const END_MARKER: &[u8] = b"end";
/// The value that ends the warm-up of a run at full speed.
pub(super) const WARM_MARKER: &[u8] = b"warm";

/// The sending end, with its topic.
pub(super) enum Writer<'a> {
    Socket(Box<Publisher>, &'a str),
    Node(Node, &'a str),
}

/// The receiving end.
pub(super) enum Reader<'a> {
    Socket(Box<Subscriber>, &'a str),
    /// The receiver takes only the one topic. It works as long as its node exists.
    Node {
        receiver: Box<Receiver>,
        _node: Node,
    },
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Arrival<'a> {
    Value(&'a [u8]),
    Lost(u64),
}

impl<'a> Writer<'a> {
    /// Opens the sending end, and returns once all subscribers have subscribed.
    pub(super) fn open(job: &'a Job) -> Outcome<Self> {
        let (topic, count) = (&*job.topic, job.run.subscribers);
        let absent = || timed_out("the subscribers were not all found in");
        if job.run.route == Route::Broker {
            let node = node(job)?;
            node.register_pub(topic)?;
            node.wait_for_subscribers(topic, count, SILENCE).map_err(absent())?;
            return Ok(Self::Node(node, topic));
        }
        let mut publisher = Publisher::with_options(Options::new().overflow(Overflow::Block))?;
        for endpoint in &job.endpoints {
            publisher.connect(endpoint)?;
        }
        publisher.wait_for_subscribers(topic, count, SILENCE).map_err(absent())?;
        Ok(Self::Socket(Box::new(publisher), topic))
    }

    #[inline]
    pub(super) fn send(&mut self, value: &[u8]) -> Outcome {
        Ok(match self {
            Self::Socket(publisher, topic) => publisher.send((*topic, value)),
            Self::Node(node, topic) => node.publish(topic, value),
        }?)
    }
}

impl<'a> Reader<'a> {
    /// Opens the receiving end. If publishers connect to it directly, it also returns the endpoint for them.
    pub(super) fn open(job: &'a Job) -> Outcome<(Self, Option<Endpoint>)> {
        if job.run.route == Route::Broker {
            let node = node(job)?;
            let receiver = Box::new(node.receiver(&*job.topic)?);
            return Ok((Self::Node { receiver, _node: node }, None));
        }
        let mut subscriber = Subscriber::new()?;
        subscriber.subscribe(&job.topic)?;
        for group in &job.endpoints {
            subscriber.connect(group)?;
        }
        let bound = (job.run.route == Route::Direct).then(|| subscriber.bind(ANY_PORT));
        Ok((Self::Socket(Box::new(subscriber), &job.topic), bound.transpose()?))
    }

    /// Waits for the next message or gap, and passes it to `read`.
    #[inline]
    pub(super) fn next<T>(&mut self, read: impl FnOnce(Arrival<'_>) -> Outcome<T>) -> Outcome<T> {
        let silent = timed_out("nothing came for");
        match self {
            Self::Socket(socket, topic) => match socket.recv_timeout(SILENCE).map_err(silent)? {
                Received::Message(message) => match message.part(1) {
                    Some(value) if message.first() == topic.as_bytes() => {
                        read(Arrival::Value(value))
                    }
                    _ => Err(Failure::Runtime("a message came on another topic".into())),
                },
                Received::Gap(gap) => {
                    let lost = gap.lost().ok_or_else(|| Failure::Runtime(gap.to_string()))?;
                    read(Arrival::Lost(lost))
                }
            },
            Self::Node { receiver, .. } => match receiver.recv_timeout(SILENCE).map_err(silent)? {
                Delivery::Message(message) => read(Arrival::Value(message.value())),
                Delivery::Gap(gap) if gap.is_open() => Err(Failure::Runtime(gap.to_string())),
                Delivery::Gap(gap) => read(Arrival::Lost(gap.lost())),
            },
        }
    }
}

fn node(job: &Job) -> Outcome<Node> {
    let options =
        fanwire_node::inner::as_given(NodeOptions::unnamed()).overflow(Overflow::Block)?;
    Ok(Node::with_options(job.endpoints.iter().try_fold(options, NodeOptions::broker)?)?)
}

fn timed_out(what: &'static str) -> impl FnOnce(Error) -> Failure {
    move |error| match error {
        Error::Timeout => Failure::Runtime(format!("{what} {} s", SILENCE.as_secs())),
        _ => error.into(),
    }
}
