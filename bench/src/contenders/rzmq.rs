//! rzmq, on the caller's thread, with its throttle off.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use rzmq::socket::{self, AdaptiveThrottleSocketConfig};
use rzmq::{Context, Msg, Socket, SocketType};
use tokio::runtime::{Builder, Runtime};

use super::{Contender, Publish, Side, Subscribe, kernel_buffer};
use crate::workload::{Pattern, Workload};

/// It has no XPUB, so its publisher allows this long for subscriptions.
const SETTLING: Duration = Duration::from_millis(400);

/// A context, and the runtime that callers wait in.
pub struct Rzmq {
    context: Context,
    runtime: Arc<Runtime>,
    workload: Workload,
}

/// Either kind of socket.
pub struct End(Socket, Arc<Runtime>);

impl Contender for Rzmq {
    const NAME: &str = "rzmq";
    const SIDE: Side = Side::Peer;
    type Publisher = End;
    type Subscriber = End;

    fn supports(workload: Workload) -> bool {
        // Its round trip of frames never ends.
        let suits = match workload.pattern {
            Pattern::RoundTrip => !workload.has_frames(),
            _ => workload.size > 512,
        };
        workload.is_plain_pair() && suits
    }

    fn new(workload: Workload) -> Result<Self> {
        let runtime = Arc::new(Builder::new_current_thread().enable_all().build()?);
        Ok(Self { context: runtime.block_on(async { Context::new() })?, runtime, workload })
    }

    fn publisher(&self, endpoint: &str) -> Result<End> {
        self.runtime.block_on(async {
            let end = self.socket(SocketType::Pub).await?;
            end.0.set_option(socket::XPUB_NODROP, 1).await?;
            end.0.bind(endpoint).await?;
            Ok(end)
        })
    }

    fn subscriber(&self, endpoint: &str, _: &[&str]) -> Result<End> {
        self.runtime.block_on(async {
            let end = self.socket(SocketType::Sub).await?;
            end.0.set_option(socket::RECONNECT_IVL, 10).await?;
            end.0.set_option(socket::SUBSCRIBE, "").await?;
            end.0.connect(endpoint).await?;
            Ok(end)
        })
    }
}

impl Rzmq {
    async fn socket(&self, kind: SocketType) -> Result<End> {
        let made = self.context.socket(kind)?;
        let throttle = AdaptiveThrottleSocketConfig { enabled: false, ..Default::default() };
        made.set_option(socket::ADAPTIVE_THROTTLE, throttle).await?;
        let mark = if self.workload.size <= 8192 { 64 } else { 4 };
        for option in [socket::SNDHWM, socket::RCVHWM] {
            made.set_option(option, mark).await?;
        }
        if let Some(size) = kernel_buffer::size(self.workload) {
            for option in [socket::SNDBUF, socket::RCVBUF] {
                made.set_option(option, size as i32).await?;
            }
        }
        Ok(End(made, self.runtime.clone()))
    }
}

impl Publish for End {
    fn wait_for_subscribers(&mut self, _: usize, _: &[&str]) -> Result<()> {
        self.1.block_on(async { tokio::time::sleep(SETTLING).await });
        Ok(())
    }

    fn send(&mut self, message: &[u8]) -> Result<()> {
        Ok(self.1.block_on(self.0.send(Msg::from_vec(message.to_vec())))?)
    }
}

impl Subscribe for End {
    fn recv<T>(&mut self, read: impl FnOnce(&[u8]) -> T) -> Result<T> {
        Ok(read(self.1.block_on(self.0.recv())?.data().unwrap_or_default()))
    }
}
