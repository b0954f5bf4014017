//! The thread that moves a node's data. It drives the core with the node's sockets and the system's clock.

pub(super) mod broker_names;
mod groups;
mod poller;
mod server;
#[cfg(feature = "zookeeper")]
pub(super) mod zookeeper;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Instant;

use fanwire_node_proto::discovery::{Change, Hint};
use fanwire_node_proto::protocol::version_mismatch;
use fanwire_node_proto::{
    ConnKey, Core, Farewells, NodeEvent, NodeId, NodeStats, Output, make, shared_endpoint,
};
use fanwire_socket::inner::{AnySocket, EventQueue, PeerSender, is_shared};
use fanwire_socket::{Endpoint, Error, Event, PeerId, Reason};

use super::Runtime;
use super::signal::WakingSender;
use super::status::Responder;
use crate::lock;
use crate::logic::brokers::{Action, BrokerTable, Lookup};
use crate::logic::failures;
use groups::JoinedGroups;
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
    /// The socket that dials publishers or brokers, and joins groups.
    client: AnySocket,
    client_sender: PeerSender,
    client_events: EventQueue,
    topology: Topology,
    groups: JoinedGroups,
    responder: Responder,
    inputs: Receiver<Input>,
    bytes_read: u64,
    /// The final counters and farewells, once the core has closed.
    result: Option<(NodeStats, Farewells)>,
    is_aborted: bool,
    /// Whether this turn has served subscribers. Those who wait for that are woken once the core is unlocked.
    has_served: bool,
}

impl DataThread {
    pub(super) fn new(
        runtime: Arc<Runtime>,
        client: AnySocket,
        topology: Topology,
        inputs: Receiver<Input>,
    ) -> Result<Self, Error> {
        let poller = Poller::new(&runtime.data_signal, runtime.publishing.timer())?;
        poller.add_socket(&client, Source::Client)?;
        if let Topology::Mesh { server, .. } = &topology {
            poller.add_socket(&server.socket, Source::Server)?;
        }
        Ok(Self {
            runtime,
            poller,
            client_sender: PeerSender::of(&client),
            client_events: EventQueue::of(&client)?,
            client,
            topology,
            groups: JoinedGroups::default(),
            responder: Responder::default(),
            inputs,
            bytes_read: 0,
            result: None,
            is_aborted: false,
            has_served: false,
        })
    }

    /// Runs until the node has closed. Returns the final counters, and what discovery is to say as it leaves.
    pub(super) fn run(mut self) -> (NodeStats, Farewells) {
        if let Err(error) = self.run_until_closed() {
            self.runtime.events.emit(failures::sockets_failed(&error));
        }
        let (mut stats, farewells) = self.result.unwrap_or_else(|| self.runtime.abort());
        drop(self.client.finish());
        if let Topology::Mesh { server, .. } = self.topology {
            stats.unconfirmed += server.socket.finish().map_or(0, |closed| closed.unsent);
        }
        (stats, farewells)
    }

    fn run_until_closed(&mut self) -> Result<(), Error> {
        let runtime = Arc::clone(&self.runtime);
        let mut deadline = Instant::now();
        while self.result.is_none() && !self.is_aborted {
            self.poller.wait(deadline, self.bytes_read)?;
            if self.poller.is_ready(Source::Timer) {
                runtime.publishing.on_timer();
            }
            if self.poller.is_ready(Source::Signal) {
                runtime.data_signal.lower();
            }
            let sources = [Source::Signal, Source::Server, Source::Client];
            let has_work = sources.into_iter().any(|source| self.poller.is_ready(source));
            if has_work || Instant::now() >= deadline {
                deadline = self.turn(&mut lock(&runtime.core))?;
            }
            if std::mem::take(&mut self.has_served) {
                runtime.publishing.notify();
            }
        }
        Ok(())
    }

    /// Does all work that is due, and returns when the next turn is due.
    fn turn(&mut self, core: &mut Core) -> Result<Instant, Error> {
        if self.poller.is_ready(Source::Signal) {
            self.take_inputs(core);
        }
        self.read_client(core)?;
        let mut plain_change = None;
        if let Topology::Mesh { server, .. } = &mut self.topology {
            let is_ready = self.poller.is_ready(Source::Server);
            plain_change = server.read(is_ready, core, &self.runtime.events)?;
        }
        self.drive_core(core);
        if plain_change.is_some() || core.needs_publisher(Instant::now()) {
            self.serve_subscribers(core, plain_change);
            self.drive_core(core);
        }
        let now = Instant::now();
        let mut deadline =
            if core.needs_publisher(now) { now } else { core.deadline().unwrap_or(now) };
        if let Topology::Brokers(brokers) = &mut self.topology {
            brokers.handle_timeout(now);
            deadline = deadline.min(brokers.deadline());
            self.carry_out_broker_actions();
        }
        Ok(deadline)
    }

    fn take_inputs(&mut self, core: &mut Core) {
        if self.runtime.publishing.take_topics_changed() {
            core.on_offers_changed();
        }
        for input in self.inputs.try_iter() {
            match (input, &mut self.topology) {
                (Input::Member(change), _) => {
                    let is_local = match &change {
                        Change::Present(member) => is_shared(&shared_endpoint(member.id)),
                        _ => false,
                    };
                    core.on_change(change, is_local, Instant::now());
                }
                (Input::Addresses(addresses), _) => core.set_addresses(addresses, Instant::now()),
                (Input::Brokers(listed), Topology::Brokers(brokers)) => {
                    brokers.set_listed(listed, Instant::now());
                }
                (Input::Lookup(lookup), Topology::Brokers(brokers)) => {
                    brokers.on_lookup(lookup, Instant::now());
                }
                (Input::Brokers(_) | Input::Lookup(_), Topology::Mesh { .. }) => {}
                (Input::Abort, _) => self.is_aborted = true,
            }
        }
    }

    fn read_client(&mut self, core: &mut Core) -> Result<(), Error> {
        if self.poller.is_ready(Source::Client) {
            self.client.poll_io()?;
        }
        // The events are taken first and handled last, so that a connection's end follows all of its messages.
        let events = self.client_events.take();
        while let Some((message, _)) = self.client.recv_ready()? {
            self.bytes_read += message.first().len() as u64;
            core.on_message(
                ConnKey::Dialled(message.peer().into()),
                message.first(),
                Instant::now(),
            );
        }
        for event in events {
            self.on_client_event(event, core);
        }
        Ok(())
    }

    fn on_client_event(&mut self, event: Event, core: &mut Core) {
        let now = Instant::now();
        match &event {
            Event::Connected { peer, .. } if !peer.endpoint.is_multicast() => {
                core.on_connect(peer.id.into(), &peer.endpoint, now);
            }
            Event::Disconnected { peer, .. } => {
                core.on_disconnect(ConnKey::Dialled(peer.id.into()), now);
            }
            _ => {}
        }
        if let Topology::Brokers(brokers) = &mut self.topology {
            brokers.on_socket_event(event, now);
            self.carry_out_broker_actions();
        } else if failures::is_client_event_reported(&event) {
            self.runtime.events.emit(NodeEvent::Socket(event));
        }
    }

    /// Passes the subscribers' requests on to the publisher.
    fn serve_subscribers(&mut self, core: &mut Core, plain_change: Option<isize>) {
        let mut state = self.runtime.publishing.lock();
        if let Some(change) = plain_change {
            state.publisher.transport().on_plain_change(change);
        }
        core.serve(&mut state.publisher, Instant::now());
        let group_failures = state.publisher.transport().take_group_failures();
        self.runtime.publishing.unlock(state);
        self.has_served = true;
        for event in group_failures {
            self.runtime.events.emit(NodeEvent::Socket(event));
        }
    }

    /// Gives the core a turn, and does what it asks for.
    fn drive_core(&mut self, core: &mut Core) {
        core.turn(Instant::now());
        while let Some(output) = core.poll_output() {
            self.carry_out(output, core);
        }
    }

    fn carry_out(&mut self, output: Output, core: &Core) {
        let runtime = &*self.runtime;
        match (output, &mut self.topology) {
            (Output::Dial(endpoint), _) => {
                // The core dials again if this attempt brings no answer.
                if let Err(error) = self.client.connect(&endpoint) {
                    let what = format!("the address {endpoint}");
                    let reason = Reason::Protocol(error.to_string());
                    runtime.events.emit(make::unavailable(what, reason));
                }
            }
            (Output::HangUp(endpoint), _) => drop(self.client.detach(&endpoint)),
            (Output::Send(conn, frames), _) => {
                self.client_sender.send_to(PeerId::from_number(conn), &frames);
            }
            (Output::Expel(conn, why), Topology::Mesh { server, .. }) => {
                server.sender.expel(PeerId::from_number(conn), why);
            }
            (Output::Groups(wanted), _) => {
                let wanted = wanted.iter().filter_map(|(group, at)| groups::localise(group, *at));
                self.groups.set(wanted.collect(), &mut self.client, &runtime.events);
            }
            (Output::Event(event), _) => runtime.events.emit(event),
            (Output::Hint(hint), Topology::Mesh { hints, .. }) => {
                hints.send(hint);
            }
            (Output::Change(change), _) => runtime.directory.apply(&change),
            (Output::Welcomed(conn), Topology::Brokers(brokers)) => {
                brokers.on_welcome(PeerId::from_number(conn));
                self.carry_out_broker_actions();
            }
            (Output::OtherVersion(conn, theirs), Topology::Brokers(brokers)) => {
                brokers.on_refusal(PeerId::from_number(conn), version_mismatch(theirs));
                self.carry_out_broker_actions();
            }
            (Output::Inquiry(conn_key, node), _) => self.answer_inquiry(conn_key, node, core),
            (Output::NodeStatus(node, status), _) => runtime.answers.add_node(node, status),
            (Output::BrokerStatus(conn, status), Topology::Brokers(brokers)) => {
                if let Some(endpoint) = brokers.endpoint(PeerId::from_number(conn)) {
                    runtime.answers.add_broker(endpoint.to_string(), status);
                }
            }
            (Output::Closed(stats, farewells), _) => self.result = Some((stats, farewells)),
            // The core asks only for what its topology has.
            _ => {}
        }
    }

    fn answer_inquiry(&mut self, conn_key: ConnKey, node: NodeId, core: &Core) {
        let (sender, conn) = match (conn_key, &self.topology) {
            (ConnKey::Accepted(conn), Topology::Mesh { server, .. }) => (&server.sender, conn),
            (ConnKey::Dialled(conn), _) => (&self.client_sender, conn),
            _ => return,
        };
        let make_status = || self.runtime.status_of(core).1;
        self.responder.answer(sender, PeerId::from_number(conn), node, make_status);
    }

    fn carry_out_broker_actions(&mut self) {
        let Topology::Brokers(brokers) = &mut self.topology else { return };
        while let Some(action) = brokers.poll_action() {
            match action {
                Action::Dial(endpoint) => {
                    if let Err(error) = self.client.connect(&endpoint) {
                        brokers.on_dial_error(&endpoint, &error);
                    }
                }
                Action::HangUp(endpoint) => drop(self.client.detach(&endpoint)),
                Action::Report(event) => self.runtime.events.emit(*event),
            }
        }
    }
}
