//! OMQ.rs (`omq-tokio`).
//!
//! Each call tries the non-blocking form first and enters the runtime only to wait, so a
//! synchronous caller pays nothing for the runtime while messages flow.

use std::sync::Arc;

use anyhow::Result;
use omq_tokio::options::WorkloadProfile;
use omq_tokio::{
    Context, Message, MessagePool, Options, Payload, Proxy, Socket, SocketType, TrySendError,
};
use tokio::runtime::{Builder, Runtime};

use super::topics::{PublishTopics, SubscribeTopics, TopicContender, Wanted, robot_mark};
use super::{Contender, Publish, Side, Subscribe, kernel_buffer};
use crate::job::{Job, TIMEOUT};
use crate::workload::{Pattern, Transport, Workload};

/// The most messages that one receive fetches.
const BATCH: usize = 256;
/// Messages of two parts take their tables of parts from a pool of this size.
const POOLED_TABLES: usize = 4096;

/// A context, and the runtime that callers wait in.
pub struct Omq {
    context: Context,
    runtime: Arc<Runtime>,
    workload: Workload,
}

/// A `PUB` socket.
pub struct Publisher {
    socket: Socket,
    runtime: Arc<Runtime>,
    pool: MessagePool,
}

/// A `SUB` socket that fetches messages in batches and hands them out singly.
pub struct Subscriber {
    socket: Socket,
    runtime: Arc<Runtime>,
    batch: Vec<Message>,
    next: usize,
}

impl Contender for Omq {
    const NAME: &str = "omq";
    const SIDE: Side = Side::Peer;
    type Publisher = Publisher;
    type Subscriber = Subscriber;

    fn supports(workload: Workload) -> bool {
        // With several subscribers, its run of frames on shared memory never ends.
        let stalls = workload.transport == Transport::Shm
            && workload.has_frames()
            && workload.subscribers > 1;
        !workload.is_multicast() && !workload.spins && !stalls
    }

    fn new(workload: Workload) -> Result<Self> {
        let mut builder = Builder::new_current_thread();
        if !needs_io_thread(workload) {
            builder.enable_io();
        }
        let runtime = Arc::new(builder.enable_time().build()?);
        let context = if needs_io_thread(workload) {
            Context::new()
        } else {
            runtime.block_on(async { Context::current() })
        };
        Ok(Self { context, runtime, workload })
    }

    fn publisher(&self, endpoint: &str) -> Result<Publisher> {
        let socket = self.socket(SocketType::Pub);
        self.runtime.block_on(socket.bind(&*own_spelling(endpoint)))?;
        let runtime = self.runtime.clone();
        Ok(Publisher { socket, runtime, pool: pool(self.workload) })
    }

    fn subscriber(&self, endpoint: &str, prefixes: &[&str]) -> Result<Subscriber> {
        let socket = self.socket(SocketType::Sub);
        self.runtime.block_on(async {
            socket.connect(&*own_spelling(endpoint)).await?;
            for prefix in prefixes {
                socket.subscribe(prefix.as_bytes().to_vec()).await?;
            }
            anyhow::Ok(())
        })?;
        Ok(Subscriber {
            socket,
            runtime: self.runtime.clone(),
            batch: Vec::with_capacity(BATCH),
            next: 0,
        })
    }

    fn proxy(&self, inbound: &str, outbound: &str) -> Result<()> {
        let (front, back) = (self.socket(SocketType::XSub), self.socket(SocketType::XPub));
        self.runtime.block_on(async {
            back.bind(outbound).await?;
            front.connect(inbound).await?;
            Proxy::new(front, back).run().await?;
            Ok(())
        })
    }
}

impl Omq {
    fn socket(&self, kind: SocketType) -> Socket {
        let _inside = self.runtime.enter();
        self.context.socket(kind, options(self.workload))
    }
}

impl Publish for Publisher {
    fn wait_for_subscribers(&mut self, count: usize, prefixes: &[&str]) -> Result<()> {
        let total = (count * prefixes.len()) as u64;
        let subscribed = self.socket.wait_subscribed(total, TIMEOUT);
        self.runtime.block_on(subscribed)?;
        Ok(())
    }

    #[inline]
    fn send(&mut self, message: &[u8]) -> Result<()> {
        self.send_message(Message::from_slice(message))
    }
}

impl Publisher {
    #[inline]
    fn send_message(&mut self, message: Message) -> Result<()> {
        match self.socket.try_send(message) {
            Err(TrySendError::Full(message)) => self.runtime.block_on(self.socket.send(message))?,
            outcome => outcome?,
        }
        Ok(())
    }
}

impl Subscribe for Subscriber {
    #[inline]
    fn recv<T>(&mut self, read: impl FnOnce(&[u8]) -> T) -> Result<T> {
        Ok(read(self.next_message()?.part_slice(0).unwrap_or_default()))
    }
}

impl Subscriber {
    #[inline]
    fn next_message(&mut self) -> Result<&Message> {
        if self.next == self.batch.len() {
            self.fetch()?;
        }
        self.next += 1;
        Ok(&self.batch[self.next - 1])
    }

    fn fetch(&mut self) -> Result<()> {
        let (socket, batch) = (&self.socket, &mut self.batch);
        batch.clear();
        self.next = 0;
        // The waiting call reports again any error other than "nothing yet".
        if socket.try_recv_many_into(BATCH, batch).is_err() {
            self.runtime.block_on(socket.recv_many_into(BATCH, batch))?;
        }
        Ok(())
    }
}

impl TopicContender for Omq {
    type TopicPublisher = Publisher;
    type TopicSubscriber = Subscriber;

    fn supports_topics(workload: Workload) -> bool {
        !workload.is_multicast()
    }

    fn topic_publisher(&self, job: &Job, _: &[&str]) -> Result<Publisher> {
        self.publisher(&job.outbound)
    }

    fn topic_subscriber(&self, job: &Job, prefix: &str) -> Result<Subscriber> {
        self.subscriber(&job.inbound, &[prefix])
    }

    fn named_subscriber(&self, job: &Job, topics: &[&str]) -> Result<Subscriber> {
        self.subscriber(&job.inbound, topics)
    }
}

impl PublishTopics for Publisher {
    fn wait_for(&mut self, wanted: &Wanted<'_>) -> Result<()> {
        Publish::wait_for_subscribers(self, wanted.subscribers_each, wanted.prefixes)
    }

    #[inline(always)]
    fn publish(&mut self, message: fanwire_workload::Message<'_>) -> Result<()> {
        let parts = [message.topic.as_bytes(), message.value].map(Payload::from_slice);
        self.send_message(self.pool.multipart_payloads(parts))
    }
}

impl SubscribeTopics for Subscriber {
    #[inline(always)]
    fn recv_topic<T>(&mut self, read: impl FnOnce(&[u8], &[u8]) -> T) -> Result<T> {
        let message = self.next_message()?;
        let [topic, value] = [0, 1].map(|index| message.part_slice(index).unwrap_or_default());
        Ok(read(topic, value))
    }
}

/// Its `shm://` takes the path of a Unix socket.
fn own_spelling(endpoint: &str) -> String {
    endpoint.replace("shm://", "shm://@")
}

fn pool(workload: Workload) -> MessagePool {
    MessagePool::new(if workload.has_topics() { POOLED_TABLES } else { 0 }, 2)
}

/// I/O on the caller's thread is faster, but stops while the caller sleeps outside the runtime.
fn needs_io_thread(workload: Workload) -> bool {
    matches!(workload.pattern, Pattern::Burst | Pattern::Idle | Pattern::Robot)
        || workload.transport == Transport::Inproc
}

fn options(workload: Workload) -> Options {
    let (mark, buffer) = (high_water_mark(workload), kernel_buffer::size(workload));
    let latency = matches!(workload.pattern, Pattern::RoundTrip | Pattern::Burst);
    Options {
        xpub_nodrop: workload.blocks(),
        recv_message_pool: workload.has_topics().then(|| pool(workload)),
        recv_batching: true,
        workload_profile: latency.then_some(WorkloadProfile::Latency),
        send_hwm: mark,
        recv_hwm: mark,
        send_buffer_size: buffer,
        recv_buffer_size: buffer,
        shm_max_memory: None,
        ..Options::default()
    }
}

/// The high-water mark. It is lower for large messages, since a long queue of them falls out of the cache.
fn high_water_mark(workload: Workload) -> u32 {
    match (workload.subscribers, workload.size) {
        _ if workload.pattern == Pattern::Robot => robot_mark(workload).into(),
        (2.., _) => 10_000,
        (_, ..=512) => 1000,
        (_, ..=8192) => 64,
        _ => 4,
    }
}
