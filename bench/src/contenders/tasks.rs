//! Fanwire's async calls on tokio, with the `tokio` feature.
//!
//! A call that need not wait is polled once, as it would be in a task. The runtime is entered only to wait.

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use anyhow::{Result, bail};
use fanwire::{Publisher, Received, Subscriber};
use tokio::runtime::{Builder, Runtime};

use super::fanwire::Fanwire;
use super::{Contender, Publish, Side, Subscribe};
use crate::workload::{Pattern, Transport, Workload};

/// The sockets' options, and the runtime of the whole process.
pub struct Tasks(Fanwire<false>, &'static Runtime);

/// A socket that is used on a runtime.
pub struct OnTokio<S>(S, &'static Runtime);

impl Contender for Tasks {
    const NAME: &str = "tokio";
    const SIDE: Side = Side::Reference;
    type Publisher = OnTokio<Publisher>;
    type Subscriber = OnTokio<Subscriber>;

    fn supports(workload: Workload) -> bool {
        [Pattern::Stream, Pattern::RoundTrip]
            .map(|pattern| Workload::new(pattern, Transport::Tcp, 64))
            .contains(&workload)
    }

    fn new(workload: Workload) -> Result<Self> {
        let runtime: &Runtime =
            Box::leak(Builder::new_current_thread().enable_all().build()?.into());
        // The thread stays in the runtime's context, as a task's does.
        std::mem::forget(runtime.enter());
        Ok(Self(Fanwire::new(workload)?, runtime))
    }

    fn publisher(&self, endpoint: &str) -> Result<Self::Publisher> {
        Ok(OnTokio(self.0.publisher(endpoint)?, self.1))
    }

    fn subscriber(&self, endpoint: &str, prefixes: &[&str]) -> Result<Self::Subscriber> {
        Ok(OnTokio(self.0.subscriber(endpoint, prefixes)?, self.1))
    }
}

impl Publish for OnTokio<Publisher> {
    fn wait_for_subscribers(&mut self, count: usize, prefixes: &[&str]) -> Result<()> {
        Publish::wait_for_subscribers(&mut self.0, count, prefixes)
    }

    #[inline]
    fn send(&mut self, message: &[u8]) -> Result<()> {
        Ok(complete(self.1, self.0.send_async(message))?)
    }
}

impl Subscribe for OnTokio<Subscriber> {
    #[inline(always)]
    fn recv<T>(&mut self, read: impl FnOnce(&[u8]) -> T) -> Result<T> {
        match complete(self.1, self.0.recv_async())? {
            Received::Message(message) => Ok(read(message.first())),
            Received::Gap(gap) => bail!("gap reported: {gap:?}"),
        }
    }
}

#[inline(always)]
fn complete<T>(runtime: &Runtime, future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    match future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(outcome) => outcome,
        Poll::Pending => runtime.block_on(future),
    }
}
