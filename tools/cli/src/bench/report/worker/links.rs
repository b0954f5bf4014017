//! The two ends of each route: plain sockets, or nodes where there is a broker.
//!
//! All have the default options, apart from blocking rather than dropping.

use fanwire::{
    Delivery, Endpoint, Error, Node, NodeOptions, Options, Overflow, Publisher, Received, Receiver,
    Subscriber,
};

use crate::bench::report::plan::Route;
use crate::bench::report::protocol::Order;
use crate::bench::stream::SILENCE;
use crate::failure::{Failure, Outcome};

pub(super) const ANY_PORT: &str = "tcp://127.0.0.1:*";

pub(super) enum Outlet<'a> {
    Socket(Box<Publisher>, &'a str),
    Node(Node, &'a str),
}

pub(super) enum Inlet<'a> {
    Socket(Box<Subscriber>, &'a str),
    /// The receiver takes just the one topic, and lasts as long as its node.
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

impl<'a> Outlet<'a> {
    /// Returns once all subscribers are there.
    pub(super) fn open(order: &'a Order) -> Outcome<Self> {
        let (topic, count) = (&*order.topic, order.run.subscribers);
        let absent = || timed_out("the subscribers were not all found in");
        if order.run.route == Route::Broker {
            let node = node(order)?;
            node.register_pub(topic)?;
            node.wait_for_subscribers(topic, count, SILENCE).map_err(absent())?;
            return Ok(Self::Node(node, topic));
        }
        let mut publisher = Publisher::with_options(Options::new().overflow(Overflow::Block))?;
        order.endpoints.iter().try_for_each(|endpoint| publisher.connect(endpoint))?;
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

impl<'a> Inlet<'a> {
    /// Also returns where publishers are to connect, if they connect to it.
    pub(super) fn open(order: &'a Order) -> Outcome<(Self, Option<Endpoint>)> {
        if order.run.route == Route::Broker {
            let node = node(order)?;
            let receiver = Box::new(node.receiver(&*order.topic)?);
            return Ok((Self::Node { receiver, _node: node }, None));
        }
        let mut subscriber = Subscriber::new()?;
        subscriber.subscribe(&order.topic)?;
        order.endpoints.iter().try_for_each(|group| subscriber.connect(group))?;
        let bound = (order.run.route == Route::Direct).then(|| subscriber.bind(ANY_PORT));
        Ok((Self::Socket(Box::new(subscriber), &order.topic), bound.transpose()?))
    }

    /// Waits for what comes next, and shows it to `read`.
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

fn node(order: &Order) -> Outcome<Node> {
    let options =
        fanwire_node::backstage::as_given(NodeOptions::unnamed()).overflow(Overflow::Block)?;
    Ok(Node::with_options(order.endpoints.iter().try_fold(options, NodeOptions::broker)?)?)
}

fn timed_out(what: &'static str) -> impl FnOnce(Error) -> Failure {
    move |error| match error {
        Error::Timeout => Failure::Runtime(format!("{what} {} s", SILENCE.as_secs())),
        _ => error.into(),
    }
}
