//! What is sent, how, and to how many.

use fanwire_workload::{Feed, FeedError, Popularity};
use serde::{Deserialize, Serialize};

/// The speed of a narrow link, in megabits a second.
pub const LINK_MEGABITS: u32 = 100;

/// The traffic of one row.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub struct Workload {
    /// When messages are sent.
    pub pattern: Pattern,
    /// What carries them.
    pub transport: Transport,
    /// Bytes in a message, or their mean where they vary.
    pub size: usize,
    /// Subscriber processes.
    pub subscribers: usize,
    /// Subscriber sockets in each of them.
    pub sockets: usize,
    /// The prefixes of a filtered stream.
    pub prefixes: usize,
    /// Datagrams of every thousand that each host drops on arrival.
    pub loss_per_mille: u16,
    /// What lies between the hosts.
    pub link: Link,
    /// Receivers poll instead of sleeping.
    pub spins: bool,
    /// Senders borrow their library's buffer, and write only the number into it.
    pub borrows: bool,
    /// It passes through a broker, or through a peer's proxy.
    pub brokered: bool,
    /// In a row of another language, what its program does.
    pub program: Option<Program>,
}

/// A worker that is not written in Rust.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum Program {
    /// A program that is linked against libzmq's ABI.
    C(CSockets),
    /// A program on Fanwire's package or on pyzmq.
    Python(Style),
}

/// How the Python program calls its library.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum Style {
    /// Once for each message.
    Calls,
    /// Once for each batch, if the library has batches.
    Batches,
    /// Once for each message, in a task.
    Asyncio,
    /// In round trips.
    Echo,
    /// Once for each NumPy frame, which the sender fills and the receiver checks at both ends.
    Frames,
}

/// What the C program can do.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum CSockets {
    /// PUB to SUB.
    Publish,
    /// The same, encrypted.
    Curve,
    /// PUSH to PULL.
    Pipeline,
    /// REQ to REP, and back.
    Request,
    /// The same, from each of a thousand REQ sockets in turn, which one poller watches.
    Poller,
    /// The same with CLIENT and SERVER, which are thread-safe.
    SharedPoller,
    /// RADIO to DISH.
    Radio,
    /// The same on `udp://`, where only the messages that arrive count.
    Udp,
    /// PUB to SUB on `ws://`.
    WebSocket,
}

/// The way from the switch to a subscriber's host.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum Link {
    /// As fast as the machine.
    Open,
    /// [`LINK_MEGABITS`], with a queue of 20 ms.
    Narrow,
    /// The same, shared with a TCP flow under CUBIC that comes through a router and fills the queue.
    BesideFarCubic,
    /// The flow comes from the publisher's host. In a lab, its packets count against its socket's buffer
    /// until they arrive. So it keeps the link's queue short, and loses to any flow that fills the queue.
    BesideCubic,
    /// The same, under BBR.
    BesideBbr,
}

impl Link {
    /// The congestion control of the competing TCP flow, if the link has one.
    pub fn competing_tcp(self) -> Option<&'static str> {
        match self {
            Self::Open | Self::Narrow => None,
            Self::BesideFarCubic | Self::BesideCubic => Some("cubic"),
            Self::BesideBbr => Some("bbr"),
        }
    }
}

/// When messages are sent.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum Pattern {
    /// Messages are sent as fast as they are received.
    Stream,
    /// A stream on many topics, of which the subscriber wants half.
    Filtered,
    /// A stream through a proxy.
    Proxied,
    /// Each message is sent after the echo of the one before.
    RoundTrip,
    /// Ten messages are sent at once, followed by a millisecond of sleep.
    Burst,
    /// 10,000 messages are sent each second, evenly spaced.
    Paced,
    /// The ends connect and then stay idle.
    Idle,
    /// Fifty nodes each send twenty messages a second, while one node joins and one dies.
    Cluster,
    /// The same nodes under loss, with every core busy.
    ClusterUnderLoss,
    /// Ninety nodes each send a hundred messages a second, through three brokers that die and freeze.
    Outages,
    /// Two thousand nodes stay idle at one broker.
    IdleNodes,
    /// A stream on many topics, each message with its topic's name.
    Feed(Topics),
    /// Large frames beside telemetry, in real time. Nothing blocks, so messages may be lost.
    Robot,
    /// Something is done with a recorder.
    Recording(Trial),
    /// Something is done with requests, workers or patterns.
    Bus(Service),
}

/// What is measured of a service bus.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum Service {
    /// Each request is sent after the reply to the one before.
    RoundTrip,
    /// Many requests are under way at once.
    Pipelined,
    /// The subscribers share the messages.
    Workers,
    /// The subscriber has many filters.
    Patterns,
}

/// What is measured of a recorder.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum Trial {
    /// How fast it takes messages from a publisher that blocks.
    Write,
    /// How fast a receiver gets them from it.
    CatchUp,
    /// How long it takes to find a time in a large recording.
    Start,
    /// How it affects a live subscriber.
    Latency,
}

/// The topics of a feed.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub struct Topics {
    /// The number of topics.
    pub count: u32,
    /// Each subscriber wants one of this many equal parts of them.
    pub shares: u32,
    /// Whether the one subscriber names each topic, and not a prefix of them all.
    pub is_named: bool,
    /// Whether their popularity follows Zipf's law. Otherwise they take turns.
    pub is_zipf: bool,
    /// How far a value's size may lie on either side of the mean.
    pub size_spread: u32,
}

impl Topics {
    /// Topics that take turns, with values of one size, and that every subscriber wants.
    pub const fn in_turn(count: u32) -> Self {
        Self { count, shares: 1, is_named: false, is_zipf: false, size_spread: 0 }
    }

    /// Their feed, with values of this mean size.
    pub fn feed(self, size: usize) -> Result<Feed, FeedError> {
        let sizes = size as u32 - self.size_spread..=size as u32 + self.size_spread;
        let popularity = if self.is_zipf { Popularity::Zipf } else { Popularity::InTurn };
        Ok(Feed::new("px/", self.count, sizes)?.shares(self.shares)?.popularity(popularity))
    }
}

/// What carries the messages.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum Transport {
    /// TCP on loopback.
    Tcp,
    /// A Unix socket.
    Ipc,
    /// Memory, between two processes.
    Shm,
    /// Memory, between two threads.
    Inproc,
    /// PGM in UDP, between two hosts of the lab.
    Epgm,
}

impl Workload {
    /// Lossless traffic to one subscriber.
    pub const fn new(pattern: Pattern, transport: Transport, size: usize) -> Self {
        Self {
            pattern,
            transport,
            size,
            subscribers: 1,
            sockets: 1,
            prefixes: 0,
            loss_per_mille: 0,
            link: Link::Open,
            brokered: false,
            spins: false,
            borrows: false,
            program: None,
        }
    }

    /// Messages of 64 B through brokers.
    pub const fn brokered(pattern: Pattern) -> Self {
        Self { brokered: true, ..Self::new(pattern, Transport::Tcp, 64) }
    }

    /// The C program's traffic, over TCP.
    pub const fn in_c(sockets: CSockets, size: usize) -> Self {
        Self {
            program: Some(Program::C(sockets)),
            ..Self::new(Pattern::Stream, Transport::Tcp, size)
        }
    }

    /// The Python program's traffic: 64 B over TCP.
    pub const fn in_python(style: Style) -> Self {
        Self {
            program: Some(Program::Python(style)),
            ..Self::new(Pattern::Stream, Transport::Tcp, 64)
        }
    }

    /// How many rounds to run. The idle rows and the cluster under loss are measured only once, but for longer.
    pub fn rounds(self, requested: u32) -> u32 {
        match self.pattern {
            Pattern::Idle
            | Pattern::ClusterUnderLoss
            | Pattern::IdleNodes
            | Pattern::Recording(Trial::Start) => 1,
            _ => requested,
        }
    }

    /// Whether it measures a whole cluster, which only Fanwire has.
    pub fn is_cluster(self) -> bool {
        matches!(
            self.pattern,
            Pattern::Cluster | Pattern::ClusterUnderLoss | Pattern::Outages | Pattern::IdleNodes
        )
    }

    /// Whether it is a row of recordings.
    pub fn has_recording(self) -> bool {
        matches!(self.pattern, Pattern::Recording(_))
    }

    /// Whether it is a row of recordings or of the bus, in which the sockets' contenders have no part.
    pub fn has_own_contenders(self) -> bool {
        matches!(self.pattern, Pattern::Recording(_) | Pattern::Bus(_))
    }

    /// Whether it is also measured at a tenth of its size.
    pub fn is_scaled(self) -> bool {
        self.sockets > 1 || self.prefixes > 100_000
    }

    /// The same with a tenth of the sockets and prefixes.
    pub fn tenth(self) -> Self {
        Self { sockets: self.sockets.div_ceil(10), prefixes: self.prefixes / 10, ..self }
    }

    /// Whether it is a stream or a round trip between two sleeping sockets over TCP, with nothing else to it.
    #[cfg(any(feature = "rzmq", feature = "zenoh", feature = "zmq-rs"))]
    pub fn is_plain_pair(self) -> bool {
        let plain = |pattern| Self::new(pattern, Transport::Tcp, self.size);
        [Pattern::Stream, Pattern::RoundTrip].map(plain).contains(&self)
    }

    /// Whether its messages are as large as a camera's frames.
    pub fn has_frames(self) -> bool {
        self.size >= 64_000
    }

    /// Whether each message has a topic's name beside its value.
    pub fn has_topics(self) -> bool {
        matches!(self.pattern, Pattern::Feed(_) | Pattern::Robot)
    }

    /// Whether publishers wait for their subscribers rather than drop.
    pub fn blocks(self) -> bool {
        self.pattern != Pattern::Robot
    }

    /// Whether it runs on a group, between hosts of the lab.
    pub fn is_multicast(self) -> bool {
        self.transport == Transport::Epgm
    }
}
