//! The system's libzmq, which must have been built with PGM.

mod ffi;

use anyhow::Result;
use fanwire_workload::Message;

use self::ffi::{Context, Kind, Setting, Socket};
use super::topics::{PublishTopics, SubscribeTopics, TopicContender, Wanted, robot_mark};
use super::{Contender, Publish, Side, Subscribe, kernel_buffer};
use crate::job::Job;
use crate::workload::{Link, Pattern, Transport, Workload};

/// libzmq's multicast rate does not adapt, so the benchmark sets it. These are kbit/s on an open and a narrow link.
const OPEN_RATE: i32 = 4_000_000;
const NARROW_RATE: i32 = 95_000;
/// At the open rate, this makes a repair window of 333,000 packets.
const RECOVERY_MS: i32 = 1000;

/// A context with one I/O thread.
pub struct Libzmq {
    context: Context,
    workload: Workload,
}

impl Contender for Libzmq {
    const NAME: &str = "libzmq";
    const SIDE: Side = Side::Peer;
    type Publisher = Socket;
    type Subscriber = Socket;

    fn supports(workload: Workload) -> bool {
        (workload.transport != Transport::Shm || workload.has_frames()) && !workload.spins
    }

    fn new(workload: Workload) -> Result<Self> {
        Ok(Self { context: Context::new()?, workload })
    }

    fn publisher(&self, endpoint: &str) -> Result<Socket> {
        let mut socket = self.socket(Kind::XPub)?;
        // This also matters on epgm, where it holds the caller to the pace of the I/O thread.
        socket.set(Setting::NoDrop, self.workload.blocks().into())?;
        // The publisher counts the subscriptions of every subscriber, including repeated ones.
        socket.set(Setting::Verbose, 1)?;
        socket.set(Setting::SendMark, self.high_water_mark())?;
        socket.set(Setting::ReceiveMark, 0)?;
        socket.bind(&without_shm(endpoint))?;
        Ok(socket)
    }

    fn subscriber(&self, endpoint: &str, prefixes: &[&str]) -> Result<Socket> {
        let mut socket = self.receiver(Kind::Sub, endpoint)?;
        for prefix in prefixes {
            socket.subscribe(prefix.as_bytes())?;
        }
        Ok(socket)
    }

    fn proxy(&self, inbound: &str, outbound: &str) -> Result<()> {
        let mut publisher = self.publisher(outbound)?;
        self.receiver(Kind::XSub, inbound)?.proxy(&mut publisher)
    }
}

impl Libzmq {
    fn receiver(&self, kind: Kind, endpoint: &str) -> Result<Socket> {
        let mut socket = self.socket(kind)?;
        socket.set(Setting::ReceiveMark, self.high_water_mark())?;
        // Subscriptions beyond the mark would be dropped silently.
        socket.set(Setting::SendMark, 0)?;
        socket.connect(&without_shm(endpoint))?;
        Ok(socket)
    }

    fn socket(&self, kind: Kind) -> Result<Socket> {
        let mut socket = self.context.socket(kind)?;
        if let Some(size) = kernel_buffer::size(self.workload) {
            socket.set(Setting::SendBuffer, size.try_into()?)?;
            socket.set(Setting::ReceiveBuffer, size.try_into()?)?;
        }
        if self.workload.is_multicast() {
            let rate = if self.workload.link == Link::Open { OPEN_RATE } else { NARROW_RATE };
            socket.set(Setting::Rate, rate)?;
            socket.set(Setting::RecoveryInterval, RECOVERY_MS * (OPEN_RATE / rate))?;
        }
        Ok(socket)
    }

    /// The high-water mark. It is lower for large messages, since a long queue of them falls out of the cache.
    fn high_water_mark(&self) -> i32 {
        match (self.workload.transport, self.workload.size) {
            _ if self.workload.pattern == Pattern::Robot => robot_mark(self.workload).into(),
            (Transport::Inproc, _) => 1000,
            _ if self.workload.sockets > 1 => 1000,
            (_, ..=512) => 10_000,
            (_, ..=8192) => 1000,
            _ => 8,
        }
    }
}

/// libzmq has no shared memory, so it carries frames on one host over a Unix socket.
fn without_shm(endpoint: &str) -> String {
    endpoint.replace("shm://", "ipc://@")
}

impl Publish for Socket {
    fn wait_for_subscribers(&mut self, count: usize, prefixes: &[&str]) -> Result<()> {
        (0..count * prefixes.len()).try_for_each(|_| Socket::recv(self).map(drop))
    }

    #[inline]
    fn send(&mut self, message: &[u8]) -> Result<()> {
        Socket::send(self, message)
    }
}

impl Subscribe for Socket {
    #[inline]
    fn recv<T>(&mut self, read: impl FnOnce(&[u8]) -> T) -> Result<T> {
        Socket::recv(self).map(read)
    }
}

impl TopicContender for Libzmq {
    type TopicPublisher = Socket;
    type TopicSubscriber = Socket;

    fn supports_topics(workload: Workload) -> bool {
        !workload.is_multicast()
    }

    fn topic_publisher(&self, job: &Job, _: &[&str]) -> Result<Socket> {
        self.publisher(&job.outbound)
    }

    fn topic_subscriber(&self, job: &Job, prefix: &str) -> Result<Socket> {
        self.subscriber(&job.inbound, &[prefix])
    }

    fn named_subscriber(&self, job: &Job, topics: &[&str]) -> Result<Socket> {
        self.subscriber(&job.inbound, topics)
    }
}

impl PublishTopics for Socket {
    fn wait_for(&mut self, wanted: &Wanted<'_>) -> Result<()> {
        Publish::wait_for_subscribers(self, wanted.subscribers_each, wanted.prefixes)
    }

    #[inline(always)]
    fn publish(&mut self, message: Message<'_>) -> Result<()> {
        self.send_pair(message.topic.as_bytes(), message.value)
    }
}

impl SubscribeTopics for Socket {
    #[inline(always)]
    fn recv_topic<T>(&mut self, read: impl FnOnce(&[u8], &[u8]) -> T) -> Result<T> {
        self.recv_pair().map(|(topic, value)| read(topic, value))
    }
}
