//! The command in each of its roles, with a good peer's stream going through it.

use std::thread;

use fanwire::{Delivery, Node, NodeOptions, Publisher, Receiver, Subscriber};
use fanwire_testkit::Process;

use crate::capped::{Cap, METRICS, Usage};
use crate::raw::{ADDRESS, ENDPOINT};
use crate::{MS, PATIENCE};

pub(crate) const CLUSTER: &str = "limits";
/// More than any flood may write to the log.
const MAX_LINES: usize = 150;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Subscriber,
    Publisher,
    /// The excess comes to its output.
    Proxy,
    Node,
    Broker,
}

impl Role {
    pub(crate) const ALL: [Self; 5] =
        [Self::Subscriber, Self::Publisher, Self::Proxy, Self::Node, Self::Broker];

    /// A type of socket that it talks to.
    pub(crate) fn partner(self) -> &'static str {
        if matches!(self, Self::Subscriber | Self::Broker) { "PUB" } else { "SUB" }
    }
}

pub(crate) struct Served {
    pub(crate) process: Process,
    source: Source,
    sink: Sink,
    passed: u64,
}

enum Source {
    Input,
    Socket(Box<Publisher>),
    Node(Node),
}

enum Sink {
    Output,
    Socket(Box<Subscriber>),
    Node { receiver: Box<Receiver>, _node: Node },
}

impl Served {
    /// It listens at [`ADDRESS`].
    pub(crate) fn new(role: Role, cap: Cap) -> Self {
        println!("{role:?}");
        let input = "tcp://127.0.0.1:7501";
        let arguments = match role {
            Role::Subscriber => format!("sub --bind {ENDPOINT} --topic t"),
            Role::Publisher => format!("pub --bind {ENDPOINT} --topic t --wait 1"),
            Role::Proxy => format!("proxy --in-bind {input} --out-bind {ENDPOINT}"),
            Role::Node => format!("pub --cluster {CLUSTER} --listen {ADDRESS} --topic t --wait 1"),
            Role::Broker => format!("broker --bind {ENDPOINT}"),
        };
        let process = cap.serve(&format!("{arguments} --metrics {METRICS}"));
        let brokered = || NodeOptions::unnamed().broker(ENDPOINT).unwrap();
        let sink = match role {
            Role::Subscriber => Sink::Output,
            Role::Publisher | Role::Proxy => Sink::socket(ENDPOINT),
            Role::Node => Sink::node(Node::join(CLUSTER).unwrap()),
            Role::Broker => Sink::node(Node::with_options(brokered()).unwrap()),
        };
        let source = match role {
            Role::Subscriber => Source::socket(ENDPOINT),
            Role::Publisher | Role::Node => Source::Input,
            Role::Proxy => Source::socket(input),
            Role::Broker => Source::node(Node::with_options(brokered()).unwrap()),
        };
        Self::start(process, source, sink)
    }

    /// A subscriber or a publisher at a multicast group.
    pub(crate) fn on_group(role: Role, group: &str, cap: Cap) -> Self {
        let start =
            |name| cap.start(&format!("{name} --connect {group} --topic t --metrics {METRICS}"));
        match role {
            Role::Subscriber => Self::start(start("sub"), Source::socket(group), Sink::Output),
            _ => Self::start(start("pub --wait 1"), Source::Input, Sink::socket(group)),
        }
    }

    fn start(process: Process, source: Source, sink: Sink) -> Self {
        let mut served = Self { process, source, sink, passed: 0 };
        served.pass(0);
        served
    }

    /// Sends the stream's next message, with so many further bytes, and sees that nothing else comes first.
    pub(crate) fn pass(&mut self, padding: usize) {
        self.passed += 1;
        let value = self.passed.to_string() + &".".repeat(padding);
        match &mut self.source {
            Source::Input => self.process.write(format!("{value}\n")),
            Source::Socket(publisher) => publisher.send(("t", value.as_str())).unwrap(),
            Source::Node(node) => node.publish("t", value.as_bytes()).unwrap(),
        }
        let arrived = match &mut self.sink {
            Sink::Output => Some(self.process.line().trim_start_matches("t ").into()),
            Sink::Socket(subscriber) => subscriber
                .recv_timeout(PATIENCE)
                .ok()
                .and_then(|next| Some(next.message()?.parts().last()?.to_vec())),
            Sink::Node { receiver, .. } => match receiver.recv_timeout(PATIENCE) {
                Ok(Delivery::Message(message)) => Some(message.value().to_vec()),
                _ => None,
            },
        };
        if arrived != Some(value.into_bytes()) {
            let said = format!("the end of its log, after message {} was lost", self.passed);
            self.process.wait_for_stderr(&said);
        }
    }

    /// Keeps the stream going until `excess` returns, and once more.
    pub(crate) fn during<T: Send>(&mut self, excess: impl FnOnce() -> T + Send) -> T {
        thread::scope(|scope| {
            let excess = scope.spawn(excess);
            while !excess.is_finished() {
                self.pass(0);
                thread::sleep(5 * MS);
            }
            self.pass(0);
            excess.join().unwrap()
        })
    }

    /// Waits for a line of its log.
    #[track_caller]
    pub(crate) fn says(&mut self, text: &str) {
        self.process.wait_for_stderr(text);
    }

    pub(crate) fn usage(&self) -> Usage {
        Usage::of(self.process.id())
    }

    /// Sees that the stream still flows, and that the log has stayed short.
    #[track_caller]
    pub(crate) fn finish(mut self) {
        self.pass(0);
        println!("{:?}", self.usage());
        let log = self.process.kill().stderr;
        assert!(log.lines().count() < MAX_LINES, "{} lines: {log:.2000}", log.lines().count());
    }
}

impl Source {
    fn socket(endpoint: &str) -> Self {
        let mut publisher = Publisher::new().unwrap();
        publisher.connect(endpoint).unwrap();
        publisher.wait_for_subscribers("t", 1, PATIENCE).unwrap();
        Self::Socket(Box::new(publisher))
    }

    fn node(node: Node) -> Self {
        node.register_pub("t").unwrap();
        node.wait_for_subscribers("t", 1, PATIENCE).unwrap();
        Self::Node(node)
    }
}

impl Sink {
    fn socket(endpoint: &str) -> Self {
        let mut subscriber = Subscriber::new().unwrap();
        subscriber.subscribe("t").unwrap();
        subscriber.connect(endpoint).unwrap();
        Self::Socket(Box::new(subscriber))
    }

    fn node(node: Node) -> Self {
        Self::Node { receiver: Box::new(node.receiver("t").unwrap()), _node: node }
    }
}
