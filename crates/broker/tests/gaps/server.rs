//! A broker that works only while a test waits for something.

use std::time::{Duration, Instant};

use fanwire_broker::{Broker, BrokerOptions};
use fanwire_node::{Node, NodeOptions, inner};
use fanwire_socket::{Endpoint, Publisher, Received, Subscriber};

use crate::link::Link;

pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) struct Server {
    pub(crate) broker: Broker,
    pub(crate) endpoint: Endpoint,
    /// The publisher's way to the broker.
    pub(crate) link: Link,
}

impl Server {
    pub(crate) fn new() -> Self {
        let options = BrokerOptions::default().liveness(PATIENCE).unwrap();
        let broker = Broker::new(&options).unwrap();
        let endpoint = broker.bind(&"tcp://127.0.0.1:*".parse().unwrap()).unwrap();
        Self { broker, link: Link::to(endpoint.as_ref()), endpoint }
    }

    #[track_caller]
    pub(crate) fn run_until(&mut self, mut condition: impl FnMut() -> bool) {
        let start = Instant::now();
        while !condition() {
            assert!(start.elapsed() < PATIENCE, "the condition never held");
            self.link.carry();
            self.broker.run_for(Duration::from_millis(1), &mut drop).unwrap();
        }
    }

    /// A plain publisher behind the link.
    pub(crate) fn publisher(&self) -> Publisher {
        let publisher = Publisher::new().unwrap();
        publisher.connect(self.link.endpoint()).unwrap();
        publisher
    }

    /// A plain subscriber that is connected, and has no subscription yet.
    pub(crate) fn subscriber(&mut self) -> Subscriber {
        let subscriber = Subscriber::new().unwrap();
        subscriber.connect(&self.endpoint).unwrap();
        self.run_until(|| !subscriber.stats().unwrap().peers.is_empty());
        subscriber
    }

    pub(crate) fn node(&self) -> Node {
        Node::with_options(node_options(self.endpoint.as_ref())).unwrap()
    }

    /// Waits until the broker asks a publisher for so many prefixes.
    #[track_caller]
    pub(crate) fn asks(&mut self, publisher: &Publisher, prefixes: u64) {
        let peers = || publisher.stats().unwrap().peers;
        self.run_until(|| peers().first().is_some_and(|peer| peer.subscriptions == prefixes));
    }

    /// A subscriber's messages and gaps as text, up to and with the `last`.
    #[track_caller]
    pub(crate) fn receive(&mut self, subscriber: &mut Subscriber, last: &str) -> Vec<String> {
        let mut all = Vec::new();
        self.run_until(|| {
            while let Some(received) = subscriber.try_recv().unwrap() {
                all.push(text(received));
                if all.last().is_some_and(|text| text == last) {
                    return true;
                }
            }
            false
        });
        all
    }
}

pub(crate) fn node_options(broker: &str) -> NodeOptions {
    inner::as_given(NodeOptions::unnamed()).broker(broker).unwrap()
}

/// A message's first part, or a gap's size.
pub(crate) fn text(received: Received<'_>) -> String {
    match received {
        Received::Message(message) => String::from_utf8_lossy(message.first()).into(),
        Received::Gap(gap) => gap.lost().map_or("lost ?".into(), |count| format!("lost {count}")),
    }
}

/// Asking a socket for its counters makes it write what it has gathered.
pub(crate) fn subscribe(subscriber: &mut Subscriber, prefix: &str) {
    subscriber.subscribe(prefix).unwrap();
    subscriber.stats().unwrap();
}

pub(crate) fn unsubscribe(subscriber: &mut Subscriber, prefix: &str) {
    subscriber.unsubscribe(prefix).unwrap();
    subscriber.stats().unwrap();
}

pub(crate) fn send(publisher: &mut Publisher, message: &str) {
    publisher.send(message).unwrap();
    publisher.stats().unwrap();
}
