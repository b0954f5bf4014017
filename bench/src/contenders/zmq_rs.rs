//! zmq.rs (`zeromq`), on the caller's thread. Its XPUB writes each message at once, and waits rather than drops.

use std::sync::Arc;

use anyhow::Result;
use tokio::runtime::{Builder, Runtime};
use zeromq::{Socket, SocketOptions, SocketRecv, SocketSend, SubSocket, XPubSocket};

use super::{Contender, Publish, Side, Subscribe};
use crate::workload::{Pattern, Workload};

/// The runtime that callers wait in.
pub struct ZmqRs(Arc<Runtime>);

impl Contender for ZmqRs {
    const NAME: &str = "zmq.rs";
    const SIDE: Side = Side::Peer;
    type Publisher = (XPubSocket, Arc<Runtime>);
    type Subscriber = (SubSocket, Arc<Runtime>);

    fn supports(workload: Workload) -> bool {
        workload.is_plain_pair() && (workload.size > 8192 || workload.pattern == Pattern::RoundTrip)
    }

    fn new(_: Workload) -> Result<Self> {
        Ok(Self(Arc::new(Builder::new_current_thread().enable_all().build()?)))
    }

    fn publisher(&self, endpoint: &str) -> Result<Self::Publisher> {
        let _inside = self.0.enter();
        let mut socket = XPubSocket::new();
        self.0.block_on(socket.bind(endpoint))?;
        Ok((socket, self.0.clone()))
    }

    fn subscriber(&self, endpoint: &str, _: &[&str]) -> Result<Self::Subscriber> {
        let (_inside, mut options) = (self.0.enter(), SocketOptions::default());
        options.read_buffer(8192, 256 * 1024, 3);
        let mut socket = SubSocket::with_options(options);
        self.0.block_on(async {
            socket.connect(endpoint).await?;
            socket.subscribe("").await
        })?;
        Ok((socket, self.0.clone()))
    }
}

impl Publish for (XPubSocket, Arc<Runtime>) {
    fn wait_for_subscribers(&mut self, count: usize, _: &[&str]) -> Result<()> {
        Ok((0..count).try_for_each(|_| self.1.block_on(self.0.recv()).map(drop))?)
    }

    fn send(&mut self, message: &[u8]) -> Result<()> {
        Ok(self.1.block_on(self.0.send(message.to_vec().into()))?)
    }
}

impl Subscribe for (SubSocket, Arc<Runtime>) {
    fn recv<T>(&mut self, read: impl FnOnce(&[u8]) -> T) -> Result<T> {
        let message = self.1.block_on(self.0.recv())?;
        Ok(read(message.get(0).map_or(&[], |part| part)))
    }
}
