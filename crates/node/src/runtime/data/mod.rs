//! The thread that moves a node's data. A receiver that waits takes a part of that work over, as the `leader`.

pub(super) mod broker_names;
mod groups;
mod leader;
mod path;
mod poller;
mod server;
#[cfg(feature = "zookeeper")]
pub(super) mod zookeeper;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Instant;

use fanwire_node_proto::discovery::{Change, Hint};
use fanwire_node_proto::{Farewells, NodeStats};
use fanwire_socket::inner::AnySocket;
use fanwire_socket::{Endpoint, Error};

use super::Runtime;
use super::signal::WakingSender;
use crate::logic::brokers::{BrokerTable, Lookup};
pub(super) use leader::SharedPath;
use path::{DataPath, Ready};
use poller::{Poller, Source};
pub(super) use server::Server;

/// What other threads send to the data thread.
#[derive(Debug)]
pub(super) enum Input {
    /// Discovery has seen a member come, change or go.
    Member(Change),
    /// The node's own addresses have changed.
    Addresses(Vec<SocketAddr>),
    /// ZooKeeper has a new list, with the endpoints of each broker.
    #[cfg_attr(not(feature = "zookeeper"), expect(dead_code))]
    Brokers(Vec<Vec<Endpoint>>),
    /// A broker's name has been looked up.
    Lookup(Lookup),
    /// The node could not be started, so the thread is to end.
    Abort,
}

/// How the node meets the others.
pub(super) enum Topology {
    Mesh {
        server: Box<Server>,
        /// What the core tells the discovery thread.
        hints: WakingSender<Hint>,
    },
    Brokers(Box<BrokerTable>),
}

pub(super) struct DataThread {
    runtime: Arc<Runtime>,
    poller: Poller,
    path: Arc<SharedPath>,
}

impl DataThread {
    pub(super) fn new(
        runtime: Arc<Runtime>,
        client: AnySocket,
        topology: Topology,
        inputs: Receiver<Input>,
    ) -> Result<Self, Error> {
        let poller = Poller::new(&runtime.data_signal, runtime.publishing.timer())?;
        if let Topology::Mesh { server, .. } = &topology {
            poller.add_server(&server.socket)?;
        }
        let client_watch = poller.add_client(&client)?;
        let path = DataPath::new(Arc::clone(&runtime), client, topology, inputs)?;
        let path = Arc::new(SharedPath::new(Arc::clone(&runtime), path, client_watch));
        runtime.data_path.get_or_init(|| Arc::downgrade(&path));
        Ok(Self { runtime, poller, path })
    }

    /// Runs until the node has closed. Returns the final counters, and what discovery is to say as it leaves.
    pub(super) fn run(mut self) -> (NodeStats, Farewells) {
        let outcome = self.run_until_closed();
        let mut path = self.path.take();
        if let Err(error) = outcome {
            path.fail(&error);
        }
        path.finish()
    }

    fn run_until_closed(&mut self) -> Result<(), Error> {
        let (mut next, mut bytes_read) = (Some(Instant::now()), 0);
        while let Some(deadline) = next {
            self.poller.wait(deadline, bytes_read)?;
            if self.poller.is_ready(Source::Timer) {
                self.runtime.publishing.on_timer(&self.runtime.bus);
            }
            let ready = Ready {
                inputs: self.poller.is_ready(Source::Signal),
                server: self.poller.is_ready(Source::Server),
                client: self.poller.is_ready(Source::Client),
            };
            if ready.inputs {
                self.runtime.data_signal.lower();
            }
            if ready != Ready::default() || Instant::now() >= deadline {
                let turn = self.path.turn_as_data_thread(ready);
                (next, bytes_read) = (turn.next, turn.bytes_read);
            }
        }
        Ok(())
    }
}
