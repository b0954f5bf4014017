//! iceoryx2, with slices of bytes and no overflow. Its subscribers always spin, which is its fastest way to wait.

use std::process::Command;
use std::time::{Duration, Instant};
use std::{hint, thread};

use anyhow::{Result, ensure};
use iceoryx2::port::publisher::Publisher;
use iceoryx2::port::subscriber::Subscriber;
use iceoryx2::port::update_connections::UpdateConnections;
use iceoryx2::prelude::*;
use iceoryx2::service::port_factory::publish_subscribe::PortFactory as Topic;

use super::{Contender, Publish, Side, Subscribe};
use crate::job::TIMEOUT;
use crate::workload::{Transport, Workload};

/// A subscriber that shares its core yields it after this many empty polls.
const POLLS_BEFORE_YIELDING: u32 = 64;

/// The workload. A node cannot be shared among threads, so each port has its own.
pub struct Iceoryx2(Workload);

/// A publisher or a subscriber, and what it needs to stay alive.
pub struct Port<P> {
    port: P,
    topic: Topic<ipc::Service, [u8], ()>,
    shares_core: bool,
    _node: Node<ipc::Service>,
}

/// Gives the lab folders of its own for the files that iceoryx2 leaves behind.
pub fn mount_folders() -> Result<()> {
    let script =
        "mkdir -p /tmp/iceoryx2; mount -t tmpfs lab /tmp/iceoryx2; mount -t tmpfs lab /dev/shm";
    ensure!(
        Command::new("sh").args(["-ec", script]).status()?.success(),
        "cannot mount iceoryx2's folders"
    );
    Ok(())
}

/// Frees the memory of the workers that have been killed.
pub fn clear_folders() -> Result<()> {
    let script = "rm -rf /tmp/iceoryx2/* /dev/shm/iox2*";
    ensure!(
        Command::new("sh").args(["-ec", script]).status()?.success(),
        "cannot clear iceoryx2's folders"
    );
    Ok(())
}

impl Iceoryx2 {
    fn port<P>(
        &self,
        endpoint: &str,
        make: impl FnOnce(&Topic<ipc::Service, [u8], ()>) -> Result<P>,
    ) -> Result<Port<P>> {
        let node =
            NodeBuilder::new().signal_handling_mode(SignalHandlingMode::Disabled).create()?;
        let topic = node
            .service_builder(&endpoint.try_into()?)
            .publish_subscribe::<[u8]>()
            .enable_safe_overflow(false)
            .history_size(0)
            .max_subscribers(self.0.subscribers)
            .subscriber_max_buffer_size(if self.0.has_frames() { 4 } else { 1024 })
            .open_or_create()?;
        Ok(Port { port: make(&topic)?, topic, shares_core: self.0.subscribers > 1, _node: node })
    }
}

impl Contender for Iceoryx2 {
    const NAME: &str = "iceoryx2";
    const SIDE: Side = Side::Peer;
    type Publisher = Port<Publisher<ipc::Service, [u8], ()>>;
    type Subscriber = Port<Subscriber<ipc::Service, [u8], ()>>;

    fn supports(workload: Workload) -> bool {
        workload.transport == Transport::Shm
    }

    fn new(workload: Workload) -> Result<Self> {
        set_log_level(LogLevel::Error);
        Ok(Self(workload))
    }

    fn publisher(&self, endpoint: &str) -> Result<Self::Publisher> {
        self.port(endpoint, |topic| {
            let builder = topic.publisher_builder().initial_max_slice_len(self.0.size);
            Ok(builder.backpressure_strategy(BackpressureStrategy::RetryUntilDelivered).create()?)
        })
    }

    fn subscriber(&self, endpoint: &str, _: &[&str]) -> Result<Self::Subscriber> {
        self.port(endpoint, |topic| Ok(topic.subscriber_builder().create()?))
    }
}

impl Publish for Port<Publisher<ipc::Service, [u8], ()>> {
    fn wait_for_subscribers(&mut self, count: usize, _: &[&str]) -> Result<()> {
        let start = Instant::now();
        while self.topic.dynamic_config().number_of_subscribers() < count {
            ensure!(start.elapsed() < TIMEOUT, "the subscribers have not come");
            thread::sleep(Duration::from_millis(1));
        }
        self.port.update_connections()?;
        // It drops what finds no room before a subscriber has taken up the connection.
        thread::sleep(Duration::from_millis(50));
        Ok(())
    }

    #[inline]
    fn send(&mut self, message: &[u8]) -> Result<()> {
        self.port.loan_slice_uninit(message.len())?.write_from_slice(message).send()?;
        Ok(())
    }

    #[inline]
    #[allow(unsafe_code)]
    fn send_borrowed(&mut self, size: usize, number: [u8; 8]) -> Result<()> {
        let mut sample = self.port.loan_slice_uninit(size)?;
        sample.payload_mut()[size - number.len()..].write_copy_of_slice(&number);
        // SAFETY: the other bytes are shared memory that the kernel has zeroed, or that an earlier sample has left.
        unsafe { sample.assume_init() }.send()?;
        Ok(())
    }
}

impl Subscribe for Port<Subscriber<ipc::Service, [u8], ()>> {
    #[inline]
    fn recv<T>(&mut self, read: impl FnOnce(&[u8]) -> T) -> Result<T> {
        loop {
            for _ in 0..POLLS_BEFORE_YIELDING {
                if let Some(sample) = self.port.receive()? {
                    return Ok(read(sample.payload()));
                }
                hint::spin_loop();
            }
            if self.shares_core {
                thread::yield_now();
            }
        }
    }
}
