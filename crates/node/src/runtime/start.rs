//! Starting a node: opening its sockets, and starting the threads for the mesh or for brokers.

use std::io;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex, OnceLock};
use std::task::Waker;
use std::time::Instant;

use fanwire_node_proto::{Config, Core, Farewells, HostClock, NodeStats, Publisher, make};
use fanwire_socket::Error;
use fanwire_socket::inner::{AnySocket, PeerSender, WeakSocket};
use fanwire_sys::monotonic;
use fanwire_sys::process::{ProcessMark, spawn_service};

use super::data::{DataThread, Input, Server, Topology, broker_names};
use super::directory::Directory;
use super::discovery::{self, DiscoveryInputs, DiscoveryThread};
use super::publish::{Outbound, Publishing};
use super::signal::Signal;
use super::sockets::{Mesh, Sockets};
use super::status::AnswerStore;
use super::{Runtime, Threads};
use crate::NodeOptions;
use crate::delivery::CallbackPool;
use crate::logic::brokers::BrokerTable;
use crate::monitor::Events;

/// Where the data thread sends its result.
type ResultSender = Sender<(NodeStats, Farewells)>;

pub(crate) fn start(options: &NodeOptions) -> Result<Arc<Runtime>, Error> {
    options.check()?;
    let id = make::node_id(getrandom::u64().map_err(io::Error::from)?);
    let Sockets { client, groups, mesh } = Sockets::open(id, options)?;
    let events = Arc::new(Events::new());
    let data_signal = Signal::new()?;
    let waker = Waker::from(Arc::clone(&data_signal));
    let (started, host_clock) = read_clocks();
    let config = Config { host_clock, ..options.config() };

    let sender = PeerSender::of(mesh.as_ref().map_or(&client, |mesh| &mesh.server));
    let outbound = Outbound::new(sender, waker.clone(), groups);
    let publisher = Publisher::new(id, &config, outbound, started);
    let (result_sender, data_result) = mpsc::channel();
    let discovery = mesh.is_some().then(discovery::handle).transpose()?;
    let (discovery_handle, discovery_inputs) = discovery.unzip();
    let core = Core::new(id, &config, waker, started);
    let runtime = Arc::new(Runtime {
        id,
        incarnation: ProcessMark::current(),
        publishing: Publishing::new(publisher, &config, &data_signal, &events)?,
        directory: Directory::new(id, Arc::clone(&events)),
        callbacks: CallbackPool::new(Arc::clone(&events)),
        answers: AnswerStore::default(),
        bus: Arc::clone(core.bus()),
        core: Mutex::new(core),
        events,
        client: WeakSocket::of(&client),
        data_signal,
        data_path: OnceLock::new(),
        spin: options.spin,
        linger: config.linger,
        threads: Mutex::new(Threads::Running { data: data_result, discovery: discovery_handle }),
    });
    match mesh.zip(discovery_inputs) {
        Some((mesh, inputs)) => {
            start_in_mesh(&runtime, options, client, mesh, inputs, result_sender)?
        }
        None => start_with_brokers(&runtime, options, client, result_sender)?,
    }
    Ok(runtime)
}

/// Returns the present moment, and where it lies on the clock that this host's processes share.
fn read_clocks() -> (Instant, Option<HostClock>) {
    let before = monotonic::now();
    let now = Instant::now();
    let after = monotonic::now();
    (now, monotonic::identity().map(|identity| HostClock { identity, between: (before, after) }))
}

fn start_in_mesh(
    runtime: &Arc<Runtime>,
    options: &NodeOptions,
    client: AnySocket,
    mesh: Mesh,
    discovery_inputs: DiscoveryInputs,
    result: ResultSender,
) -> Result<(), Error> {
    let (to_data, inputs) = runtime.data_signal.channel();
    let (hint_sender, hints) = discovery_inputs.signal.channel();
    let server = Box::new(Server::new(mesh.server)?);
    let topology = Topology::Mesh { server, hints: hint_sender };
    let data = DataThread::new(Arc::clone(runtime), client, topology, inputs)?;
    let discovery = DiscoveryThread::new(
        Arc::clone(runtime),
        options,
        mesh.datagrams,
        discovery_inputs,
        hints,
        to_data.clone(),
    )?;
    spawn_service("fanwire-data", move || drop(result.send(data.run())))?;
    if let Err(error) = spawn_service("fanwire-mesh", move || discovery.run()) {
        to_data.send(Input::Abort);
        return Err(error.into());
    }
    Ok(())
}

fn start_with_brokers(
    runtime: &Arc<Runtime>,
    options: &NodeOptions,
    client: AnySocket,
    result: ResultSender,
) -> Result<(), Error> {
    let (to_data, inputs) = runtime.data_signal.channel();
    let brokers = Box::new(BrokerTable::new(options.brokers.clone(), Instant::now()));
    let data = DataThread::new(Arc::clone(runtime), client, Topology::Brokers(brokers), inputs)?;
    broker_names::watch(&options.brokers, to_data.clone())?;
    #[cfg(feature = "zookeeper")]
    let zookeeper = super::data::zookeeper::watch(options, Arc::clone(&runtime.events), to_data)?;
    spawn_service("fanwire-data", move || {
        let outcome = data.run();
        #[cfg(feature = "zookeeper")]
        drop(zookeeper);
        drop(result.send(outcome));
    })?;
    Ok(())
}
