//! `nats-server` with its Rust client, on a runtime of one thread.
//!
//! Replies come to one inbox with no table of requests, and workers are a queue group that acknowledges nothing. Those are the
//! fastest ways, and the second loses what a dead or slow worker has been sent.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use anyhow::{Context as _, Result};
use async_nats::{Client, ConnectOptions, Subject, Subscriber};
use futures_lite::StreamExt;
use tokio::runtime::{Builder, Runtime};

use super::{Bus, GROUP, TOPIC};
use crate::job::{Job, Role};
use crate::workload::{Pattern, Service};

const INBOX: &str = "inbox";

pub struct Nats {
    runtime: Runtime,
    client: Client,
    inbound: Subscriber,
}

impl Bus for Nats {
    const HAS_RELAY: bool = true;

    fn relay(_: &Job) -> Result<()> {
        Err(Command::new("/usr/sbin/nats-server").args(["--addr", "127.0.0.1"]).exec().into())
    }

    fn open(job: &Job) -> Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let (client, inbound) = runtime.block_on(async {
            let options = ConnectOptions::new()
                .retry_on_initial_connect()
                .reconnect_delay_callback(|_| Duration::from_millis(10));
            let client = options.connect("127.0.0.1:4222").await?;
            let inbound = match (job.role, job.workload.pattern) {
                (Role::Publisher, _) => client.subscribe(INBOX).await?,
                (_, Pattern::Bus(Service::Workers)) => {
                    client.queue_subscribe(TOPIC, GROUP.into()).await?
                }
                _ => client.subscribe(TOPIC).await?,
            };
            // The server has the subscription once it has said that nobody answers this.
            let _ = client.request("nobody", "".into()).await;
            anyhow::Ok((client, inbound))
        })?;
        Ok(Self { runtime, client, inbound })
    }

    fn echo(mut self) -> Result<()> {
        self.runtime.block_on(async {
            while let Some(request) = self.inbound.next().await {
                let inbox = request.reply.context("a request has no inbox")?;
                self.client.publish(inbox, request.payload).await?;
            }
            Ok(())
        })
    }

    #[inline]
    fn start_request(&mut self, value: &[u8]) -> Result<()> {
        let [topic, inbox] = [TOPIC, INBOX].map(Subject::from_static);
        Ok(run(&self.runtime, self.client.publish_with_reply(topic, inbox, value.to_vec().into()))?)
    }

    #[inline]
    fn finish_request<T>(&mut self, read: impl FnOnce(&[u8]) -> T) -> Result<T> {
        self.next_job(read)
    }

    #[inline]
    fn publish(&mut self, value: &[u8]) -> Result<()> {
        let topic = Subject::from_static(TOPIC);
        Ok(run(&self.runtime, self.client.publish(topic, value.to_vec().into()))?)
    }

    #[inline]
    fn next_job<T>(&mut self, read: impl FnOnce(&[u8]) -> T) -> Result<T> {
        Ok(read(&run(&self.runtime, self.inbound.next()).context("the server has gone")?.payload))
    }
}

/// Enters the runtime only if the future has to wait, so that a call costs no more than it would in a task.
#[inline]
fn run<T>(runtime: &Runtime, future: impl Future<Output = T>) -> T {
    let mut future = std::pin::pin!(future);
    match future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(outcome) => outcome,
        Poll::Pending => runtime.block_on(future),
    }
}
